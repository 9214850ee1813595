"""Calling Python from compiled code. Callbacks run on the calling thread, in program order."""

import builtins
import string
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, ShapedArray
from ferrax._src.array.abstract import abstract_type
from ferrax._src.base.runtime_error import reported
from ferrax._src.base.sites import name_of
from ferrax._src.base.types import PyTree
from ferrax._src.transforms.staging import check_callable, flatten_arrays

_VMAP_METHODS = {
    None: "none",
    "sequential": "sequential",
    "sequential_unrolled": "sequential",
    "expand_dims": "expand_dims",
    "broadcast_all": "broadcast_all",
}


def _call(
    callback: Callable[..., Any], shapes: PyTree, arguments: Any, *, effects: bool, batching: str
) -> PyTree:
    check_callable(callback, "a callback")
    arrays, tree = flatten_arrays(arguments, "arguments")
    structs, out_tree = _core.flatten(shapes)

    def run(values: list[Array], _: list[ShapedArray]) -> Sequence[Array]:
        args, kwargs = tree.unflatten(values)
        return flatten_arrays(callback(*args, **kwargs), f"{name_of(callback)}'s result")[0]

    types = [ShapedArray(ty.shape, ty.dtype) for ty in map(abstract_type, structs)]
    return out_tree.unflatten(_core.callback(reported(run), arrays, types, effects, batching))


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: PyTree,
    *args: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> PyTree:
    """Call a Python function without side effects on the values of `args`, even under jit.

    `result_shape_dtypes` has the shapes and dtypes that it returns. It is skipped if its results
    are not used. Under vmap, `vmap_method` is "sequential" for one call for each example, or
    "expand_dims" or "broadcast_all" for one call with a leading axis.
    """
    if vmap_method not in _VMAP_METHODS:
        raise ValueError(
            f"vmap_method must be one of {list(_VMAP_METHODS)}, but got {vmap_method!r}."
        )
    return _call(
        callback,
        result_shape_dtypes,
        (args, kwargs),
        effects=False,
        batching=_VMAP_METHODS[vmap_method],
    )


def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: PyTree,
    *args: Any,
    sharding: Any = None,
    ordered: bool = False,
    **kwargs: Any,
) -> PyTree:
    """Like `pure_callback`, for a function with side effects: it always runs, and in order.

    It runs once for each example of a vmap, so no condition around it may differ between them. A
    `checkpoint` around it keeps its intermediates, rather than call it again.
    """
    return _call(callback, result_shape_dtypes, (args, kwargs), effects=True, batching="io")


def callback(
    callback: Callable[..., Any],
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> None:
    """Call a Python function for its side effects when the arrays in `args` have values.

    Other arguments are passed as they are. It works under every transformation, always in order.
    """
    check_callable(callback, "debug.callback")
    leaves, tree = _core.flatten((args, kwargs))
    traced = [position for position, leaf in enumerate(leaves) if isinstance(leaf, _core.Symbol)]
    constant = [None if isinstance(leaf, _core.Symbol) else leaf for leaf in leaves]

    def run(values: list[Array], _: list[ShapedArray]) -> list[Array]:
        given = dict(zip(traced, values, strict=True))
        now_args, now_kwargs = tree.unflatten(given.get(i, leaf) for i, leaf in enumerate(constant))
        callback(*now_args, **now_kwargs)
        return []

    _core.callback(reported(run), [leaves[at] for at in traced], [], True, "sequential")


class _StrictFormatter(string.Formatter):
    """Refuses unused arguments, which usually mean that an f-string was passed."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(
        self, used_args: set[int | str], args: Sequence[Any], kwargs: Any
    ) -> None:
        if unused := {*range(len(args)), *kwargs} - used_args:
            raise ValueError(
                f"debug.print's format does not use the arguments {sorted(unused, key=str)}.\n"
                'Fix: write debug.print("{x}", x=x), not an f-string.'
            )


def print(
    fmt: str,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> None:
    """Print `fmt.format(*args, **kwargs)` when the arrays have values, even under jit.

    >>> _ = fx.jit(lambda x: print("x is {}", x))(2.0)
    x is 2.0
    """
    if not skip_format_check:
        _StrictFormatter().format(fmt, *args, **kwargs)
    callback(lambda *a, **k: builtins.print(fmt.format(*a, **k)), *args, **kwargs)


def effects_barrier() -> None:
    """Wait for callbacks to finish, which they have by the time their function returns."""
