"""Tracing flat functions into jaxprs, in whole or only where they depend on unknown inputs."""

from collections.abc import Sequence
from typing import Any, Self

from ferrax import _core
from ferrax._core import Array, ShapedArray, Symbol
from ferrax._src.array.abstract import abstract_type
from ferrax._src.base.sites import Subject
from ferrax._src.base.traces import find_top_trace
from ferrax._src.transforms.jaxprs.jaxpr import Jaxpr, split_consts
from ferrax._src.transforms.linear_util import WrappedFun
from ferrax._src.transforms.staging import to_arrays

Flags = bool | Sequence[bool]


def each_flag(flags: Flags, count: int, name: str) -> list[bool]:
    listed = [flags] * count if isinstance(flags, bool) else [bool(flag) for flag in flags]
    if len(listed) != count:
        raise ValueError(f"`{name}` must have {count} flags, but has {len(listed)}.")
    return listed


class PartialVal(tuple[ShapedArray | None, Any]):
    """`(None, value)` for a known value, or `(type, None)` for an unknown one."""

    __slots__ = ()

    @classmethod
    def known(cls, const: Any) -> Self:
        """One whose value is `const`."""
        return cls((None, const))

    @classmethod
    def unknown(cls, aval: ShapedArray) -> Self:
        """One of which only the type is known."""
        return cls((aval, None))

    def is_known(self) -> bool:
        """Whether it has a value."""
        return self[0] is None

    def get_known(self) -> Any:
        """Its value, or None."""
        return self[1]

    def get_aval(self) -> ShapedArray:
        """Its type."""
        return abstract_type(self[1]) if self[0] is None else self[0]


def _results(fun: WrappedFun, results: Sequence[Any]) -> list[Array]:
    return to_arrays(results, lambda position: f"result {position} of `{fun.__name__}`")


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: Flags = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """Run what depends only on known inputs, and trace the rest.

    Returns the jaxpr from the unknown inputs to the unknown results, a `PartialVal` for every
    result, and the jaxpr's constants. Results in `instantiate` count as unknown in any case.
    """
    outputs: list[PartialVal] = []

    def run(unknowns: list[Array]) -> list[Array]:
        rest, here = iter(unknowns), find_top_trace().main
        results = list(fun.call_wrapped(*(x if ty is None else next(rest) for ty, x in pvals)))
        waiting = []
        for x, forced in zip(
            results, each_flag(instantiate, len(results), "instantiate"), strict=True
        ):
            if forced or (isinstance(x, Symbol) and x._trace.main is here):
                waiting.append(x)
                outputs.append(PartialVal.unknown(abstract_type(x)))
            else:
                outputs.append(PartialVal.known(x))
        return _results(fun, waiting)

    types = [abstract_type(ty) for ty, _ in pvals if ty is not None]
    jaxpr, consts = split_consts(_core.record(Subject("partial evaluation", fun), run, types))
    return jaxpr, outputs, consts


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Any]]:
    """Trace all of `fun`. Returns the jaxpr, the types of its results, and its constants."""
    program = _core.trace(
        Subject("jit", fun),
        lambda arrays: _results(fun, fun.call_wrapped(*arrays)),
        [abstract_type(ty) for ty in in_avals],
    )
    jaxpr, consts = split_consts(program)
    return jaxpr, program.out_types, consts
