"""Calling Python from compiled code. Callbacks run on the calling thread, in program order."""

import builtins
import contextlib
import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, ShapedArray
from ferrax._src.array.abstract import abstract_type
from ferrax._src.base.runtime_error import reported
from ferrax._src.base.shapes import convert, reshape
from ferrax._src.base.sites import here, name_of
from ferrax._src.base.types import PyTree, Shape
from ferrax._src.transforms.staging import check_callable, flatten_arrays, types_of

_VMAP_METHODS = {
    None: "none",
    "sequential": "sequential",
    "sequential_unrolled": "sequential",
    "expand_dims": "expand_dims",
    "broadcast_all": "broadcast_all",
    "legacy_vectorized": "expand_dims",
}


def _strong(leaf: Any) -> Any:
    """As in JAX, no array that a callback gets is weak."""
    return convert(leaf, leaf.dtype, False) if isinstance(leaf, Array) and leaf.weak_type else leaf


def _unexpanded(array: Array, rank: int, examples: Shape) -> Array:
    """Without the leading axes that `vmap` gave to an array of this `rank`, but did not map."""
    added = zip(array.shape[: array.ndim - rank], examples, strict=False)
    kept = [size for size, count in added if size == count]
    return reshape(array, (*kept, *array.shape[array.ndim - rank :]))


def _call(
    callback: Callable[..., Any],
    shapes: PyTree,
    arguments: Any,
    *,
    effects: bool,
    batching: str,
    expands: bool = True,
) -> PyTree:
    check_callable(callback, "a callback")
    arrays, tree = flatten_arrays(arguments, "arguments")
    structs, out_tree = _core.flatten(shapes)

    ranks = [array.ndim for array in arrays]

    def run(values: list[Array], results: list[ShapedArray]) -> Sequence[Array]:
        if results and not expands:
            pairs = zip(values, ranks, strict=True)
            values = [_unexpanded(x, rank, results[0].shape) for x, rank in pairs]
        args, kwargs = tree.unflatten(map(_strong, values))
        returned = flatten_arrays(callback(*args, **kwargs), f"{name_of(callback)}'s result")[0]
        # The runtime would object too, but not with an error of the callback's.
        if len(returned) != len(results) or not all(
            map(ShapedArray._matches, types_of(returned), results)
        ):
            raise ValueError(
                f"the callback `{name_of(callback)}` was declared to return "
                f"({', '.join(map(str, results))}), but returned "
                f"({', '.join(map(str, types_of(returned)))})."
            )
        return returned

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
    "expand_dims" or "broadcast_all" for one call with a leading axis. With "legacy_vectorized",
    arguments that are not mapped get none.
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
        expands=vmap_method != "legacy_vectorized",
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

    It runs once for each example of a vmap, so no condition around it may differ between them. One
    that is `ordered` cannot be mapped. A `checkpoint` around it keeps its intermediates, rather
    than call it again.
    """
    batching = "ordered" if ordered else "io"
    return _call(callback, result_shape_dtypes, (args, kwargs), effects=True, batching=batching)


def without_values(struct: Any) -> Array:
    """An array that can be traced, as by `eval_shape`, but whose computing is an error."""
    place = here()

    def refuse() -> None:
        raise TypeError(
            f"{place}{struct} has no values to compute with.\nFix: pass an array in its place."
        )

    array: Array = pure_callback(refuse, struct)
    return convert(array, array.dtype, struct.weak_type)


def when_known(function: Callable[[PyTree], Any], values: PyTree) -> None:
    """Call `function(values)` once the traced leaves have values. Other leaves stay as they are."""
    traced, rebuild = split_traced(values)

    def run(arrays: list[Array], _: list[ShapedArray]) -> list[Array]:
        function(rebuild(arrays))
        return []

    _core.callback(reported(run), traced, [], True, "sequential")


def split_traced(values: PyTree) -> tuple[list[Array], Callable[[Sequence[Array]], PyTree]]:
    """The traced leaves, and a function that puts their values in their place."""
    leaves, tree = _core.flatten(values)
    traced = [position for position, leaf in enumerate(leaves) if isinstance(leaf, _core.Symbol)]
    constant = [None if isinstance(leaf, _core.Symbol) else leaf for leaf in leaves]

    def rebuild(arrays: Sequence[Array]) -> PyTree:
        given = dict(zip(traced, arrays, strict=True))
        return tree.unflatten(_strong(given.get(i, leaf)) for i, leaf in enumerate(constant))

    return [leaves[position] for position in traced], rebuild


def _as_array(leaf: Any) -> Any:
    if type(leaf) in (bool, int, float, complex, np.ndarray) or isinstance(leaf, np.generic):
        # Text, or an integer that fits no dtype.
        with contextlib.suppress(TypeError, OverflowError):
            return _core.operand(leaf, "debug.callback")
    return leaf


def callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Call a Python function for its side effects when the arrays in `args` have values.

    Numbers arrive as arrays, and other objects as they are. It works under every transformation,
    always in order. Given only options, it returns a function that takes the rest.
    """
    if callback is None and not args and not kwargs:
        return _callback
    return _callback(callback, *args, **kwargs)


def _callback(function: Any, /, *args: Any, **kwargs: Any) -> None:
    check_callable(function, "debug.callback")
    leaves, tree = _core.flatten((args, kwargs))
    when_known(lambda now: function(*now[0], **now[1]), tree.unflatten(map(_as_array, leaves)))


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


def _say(
    write: Callable[[str], Any], is_checked: bool, fmt: str, /, *args: Any, **kwargs: Any
) -> None:
    if is_checked:
        _StrictFormatter().format(fmt, *args, **kwargs)
    options = np.get_printoptions()

    def say(now: PyTree) -> None:
        with np.printoptions(**options):
            write(fmt.format(*now[0], **now[1]))

    when_known(say, (args, kwargs))


def print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Print `fmt.format(*args, **kwargs)` when the arrays have values, even under jit.

    Given only options, it returns a function that takes the rest.

    >>> _ = fx.jit(lambda x: print("x is {}", x))(2.0)
    x is 2.0
    """
    say = functools.partial(_say, builtins.print, not skip_format_check)
    if fmt is None and (args or kwargs):
        raise TypeError("debug.print got values, but no format for them.")
    return say if fmt is None else say(fmt, *args, **kwargs)


def log(
    fmt: str, *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> None:
    """Like `print`, to the logger `ferrax` at the level INFO."""
    import logging

    _say(logging.getLogger("ferrax").info, True, fmt, *args, **kwargs)


def effects_barrier() -> None:
    """Wait for callbacks to finish, which they have by the time their function returns."""
