"""The private names of JAX that have no counterpart of the same shape in ferrax."""

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Set
from typing import Any

from ferrax._src.base import pytrees
from ferrax._src.base.pytree_nodes import REGISTRY, keyed_children
from ferrax._src.transforms.jit import Names, Positions, select_arguments
from ferrax._src.transforms.primitives.lowering import apply_primitive
from ferrax._src.transforms.primitives.primitive import Primitive

ONE_PROCESS = types.SimpleNamespace(
    client=None, coordinator_address=None, num_processes=1, process_id=0, service=None
)
_BUILT_IN = frozenset[type]([tuple, list, dict, type(None)])


class _NodeTypes(Set[type]):
    """The types of pytree nodes, with those that are registered later."""

    def __contains__(self, kind: object) -> bool:
        return kind in REGISTRY or kind in _BUILT_IN

    def __iter__(self) -> Iterator[type]:
        return iter([*_BUILT_IN, *REGISTRY])

    def __len__(self) -> int:
        return len(_BUILT_IN) + len(REGISTRY)


NODE_TYPES = _NodeTypes()


def infer_argnums_and_argnames(
    sig: inspect.Signature, argnums: Positions, argnames: Names
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Given only positions or only names of arguments, add the others, as `jit` does."""

    def function() -> None: ...

    described: Any = function
    described.__signature__ = sig
    return select_arguments(function, "static", argnums, argnames)


def simple_impl(prim: Primitive) -> None:
    """Have `prim` evaluated by its lowering."""
    prim.def_impl(functools.partial(apply_primitive, prim))


def prefix_errors(prefix: Any, tree: Any, path: str = "") -> list[Callable[[str], ValueError]]:
    """For each place where `prefix` is no prefix of `tree`, what makes an error of its name."""
    if (expected := keyed_children(prefix)) is None:
        return []
    first, second = pytrees.one_level(prefix), pytrees.one_level(tree)
    if first != second:
        return [
            lambda name: ValueError(f"{name}{path} is {first}, but the tree has {second} there.")
        ]
    pairs = zip(expected, keyed_children(tree) or (), strict=True)
    return [error for (key, a), (_, b) in pairs for error in prefix_errors(a, b, f"{path}{key}")]
