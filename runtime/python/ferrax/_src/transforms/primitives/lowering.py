"""What a defined primitive compiles to. There is no MLIR here: a lowering is a traced function."""

import dataclasses
from typing import Any

from ferrax._src.base.devices import default_backend
from ferrax._src.transforms.primitives.protocol import Bindable, Rule


@dataclasses.dataclass(frozen=True)
class Lowering:
    function: Rule
    multiple_results: bool


# By primitive and platform. A rule that emits MLIR is not kept.
_LOWERINGS: dict[tuple[Bindable, str | None], Lowering] = {}
_EMIT_MLIR: set[Bindable] = set()
_GPU_PLATFORMS = ("cuda", "gpu")


def lower_fun(fun: Rule, multiple_results: bool = True) -> Lowering:
    """A lowering that is `fun(*operands, **params)`, written with array operations."""
    return Lowering(fun, multiple_results)


def register_lowering(
    prim: Bindable, rule: Any, platform: str | None = None, **options: Any
) -> Any:
    """Say what `prim` compiles to. Unless `rule` comes from `lower_fun`, that is its `impl`."""
    if isinstance(rule, Lowering):
        _LOWERINGS[prim, "gpu" if platform in _GPU_PLATFORMS else platform] = rule
    else:
        _EMIT_MLIR.add(prim)
    return rule


def lowering_of(primitive: Bindable) -> Lowering | None:
    return _LOWERINGS.get((primitive, default_backend())) or _LOWERINGS.get((primitive, None))


def entries(primitive: Bindable) -> list[tuple[dict[Any, Any], Any]]:
    """The table and the key of each lowering that it may have."""
    return [(_LOWERINGS, (primitive, platform)) for platform in (None, "cpu", "gpu")]


def emits_mlir(primitive: Bindable) -> bool:
    return primitive in _EMIT_MLIR


def apply_primitive(prim: Bindable, /, *args: Any, **params: Any) -> Any:
    """Evaluate `prim` by its lowering."""
    if (lowering := lowering_of(prim)) is None:
        raise NotImplementedError(
            f"the primitive '{prim.name}' has no lowering that ferrax can run.\n"
            "Fix: register one that mlir.lower_fun makes, or give it a function with def_impl."
        )
    results = lowering.function(*args, **params)
    if lowering.multiple_results == prim.multiple_results:
        return results
    return results[0] if lowering.multiple_results else [results]
