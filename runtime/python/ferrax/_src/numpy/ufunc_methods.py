"""The methods of ufuncs: as one operation where there is one, and otherwise as a loop."""

import math
from collections.abc import Callable
from typing import Any, cast

from ferrax._core import Array, bind, operand
from ferrax._src.array.conversion import to_array
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert, reshape, to_axes
from ferrax._src.base.types import ArrayLike, Axes, DType, DTypeLike
from ferrax._src.lax.common import (
    BOOL,
    INT32,
    along,
    filled,
    flat,
    join,
    narrow,
    pick,
    positions,
    scalar,
    widen,
    with_slopes,
)
from ferrax._src.lax.reductions import fold
from ferrax._src.lax.special import full
from ferrax._src.numpy import arithmetic, reductions
from ferrax._src.numpy.mapping import vectorize as vectorize
from ferrax._src.numpy.shaping import broadcast_to, moveaxis
from ferrax._src.numpy.ufuncs import Builtin, F, ufunc
from ferrax._src.transforms.control_flow import scan, while_loop
from ferrax._src.transforms.fused import fused

# The reduction, and the update of `.at[]`, that each of these amounts to.
_COMBINES = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_LOG_BASES = {"logaddexp": 1.0, "logaddexp2": math.log(2)}
# Shorter sums of exponentials go in pairs.
_LONG_SUM = 64
_ON_BOOLS = {"logical_and": "min", "logical_or": "max", "bitwise_and": "min", "bitwise_or": "max"}


def _fused_for_builtins(*static: str) -> Callable[[F], F]:
    """A user's function may have state or close over traced arrays, so no trace of it is kept."""

    def decorate(method: F) -> F:
        compiled = fused("function", *static)(method)

        def call(function: ufunc, *args: Any, **kwargs: Any) -> Any:
            run = compiled if isinstance(function, Builtin) else method
            return run(function, *args, **kwargs)

        return cast(F, call)

    return decorate


def _combine(function: ufunc, x: Array) -> str | None:
    name = function.__name__ if isinstance(function, Builtin) else ""
    return _COMBINES.get(name) or (_ON_BOOLS.get(name) if x.dtype == BOOL else None)


def _is_primitive(combine: str, x: Array) -> bool:
    """Scatters and running totals do not order complex numbers."""
    return x.dtype.kind != "c" or combine not in ("max", "min")


def _working(function: ufunc, a: ArrayLike, dtype: DTypeLike, *, widens: bool) -> Array:
    """`a` in the dtype that combining its elements gives. Sums widen integers if `widens`."""
    name, x = function.__name__, operand(a, function.__name__)
    if _combine(function, x) in ("add", "mul"):
        return reductions.for_totals(x, dtype, name, widens)
    if dtype is not None:
        return convert(x, dtypes.requested(dtype, name))
    zero = filled((), 0, x.dtype)
    return convert(x, function(zero, zero).dtype)


def _for_steps(function: ufunc, x: Array) -> Array:
    """A running total of half floats would round its later terms away."""
    return widen(x) if isinstance(function, Builtin) else x


# Zero with a slope of one, even at an infinity.
_only_slope = with_slopes(lambda x: full(x, 0), lambda _, x: [full(x, 1)])


def _log_of_sum(rows: Array, log_base: float) -> Array:
    """One row that stands for all, with an exponential for each term and no logarithm."""
    peak = bind("stop_gradient", reductions.max(rows, 0, keepdims=True))
    # The peaks are counted apart, so that a result near zero keeps its digits.
    is_peak = rows == peak
    gaps = pick(is_peak, _only_slope(rows), rows - peak)
    others = reductions.sum(bind("exp", gaps * log_base) - is_peak, 0, keepdims=True)
    ties = reductions.sum(convert(is_peak, rows.dtype), 0, keepdims=True) - 1
    return peak + bind("log1p", others + ties) / log_base


def _step(function: ufunc, total: Array, x: Array) -> Array:
    return convert(function(total, x), x.dtype)


@_fused_for_builtins("axis", "dtype", "keepdims")
def reduce(
    function: ufunc,
    a: ArrayLike,
    axis: Axes,
    dtype: DTypeLike,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
) -> Array:
    x, name = _working(function, a, dtype, widens=True), function.__name__
    if combine := _combine(function, x):
        initial = function.identity if initial is None and name in _ON_BOOLS else initial
        return reductions.reduce(combine, combine, x, axis, keepdims, initial, where)
    axes = to_axes(axis, x.ndim)

    def merged(array: Array) -> Array:
        array = moveaxis(array, axes, tuple(range(len(axes))))
        return reshape(array, (math.prod(array.shape[: len(axes)]), *array.shape[len(axes) :]))

    rows, mask = merged(x), merged(broadcast_to(True if where is None else where, x.shape))
    if mask.dtype != BOOL:
        raise ValueError(f"{name}.reduce needs bools for `where`, but got {mask.dtype}.")
    start = function.identity if initial is None else initial
    if start is not None:
        first = filled(rows.shape[1:], start, x.dtype)
    elif where is None and len(rows):
        first, rows, mask = rows[0], rows[1:], mask[1:]
    else:
        raise ValueError(f"{name} has no identity, so `where` or an empty axis needs `initial`.")

    if isinstance(function, Builtin) and function.identity is not None:
        # These are associative, and one by one a long logaddexp would round its terms away.
        rows = pick(mask, rows, scalar(function.identity, x.dtype))
        if name in _LOG_BASES and x.dtype.kind == "f" and len(rows) >= _LONG_SUM:
            rows = narrow(_log_of_sum(widen(rows), _LOG_BASES[name]), x)
        [total] = fold([rows], [first], lambda a, b: [_step(function, *a, *b)], [0])
        return reductions.keep_axes(total, x, axes, keepdims)

    def include(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        return pick(row[1], _step(function, total, row[0]), total), None

    total, _ = scan(include, _for_steps(function, first), (_for_steps(function, rows), mask))
    return reductions.keep_axes(narrow(total, x), x, axes, keepdims)


@_fused_for_builtins("axis", "dtype")
def accumulate(function: ufunc, a: ArrayLike, axis: int, dtype: DTypeLike) -> Array:
    if axis is None:
        raise ValueError(f"{function.__name__}.accumulate needs one axis.")
    x = _working(function, a, dtype, widens=False)
    if (combine := _combine(function, x)) and _is_primitive(combine, x):
        return reductions.running(combine, x, axis)
    rows = moveaxis(_for_steps(function, x), axis, 0)
    if not len(rows):
        return x
    _, totals = scan(lambda total, row: (_step(function, total, row),) * 2, rows[0], rows[1:])
    return moveaxis(narrow(join([rows[:1], totals]), x), 0, axis)


def reduceat(function: ufunc, a: ArrayLike, indices: Any, axis: int, dtype: DTypeLike) -> Array:
    name = f"{function.__name__}.reduceat"
    x, starts = operand(a, name), to_array(indices, None, name)
    if starts.ndim != 1 or not isinstance(axis, int):
        raise ValueError(f"{name} needs a vector of indices and one axis.")
    return _reduce_runs(function, x, starts, axis, dtypes.requested(dtype, name, x.dtype))


@_fused_for_builtins("axis", "result")
def _reduce_runs(function: ufunc, x: Array, starts: Array, axis: int, result: DType) -> Array:
    rows = moveaxis(_for_steps(function, convert(x, result)), axis, 0)
    starts = convert(starts, INT32)
    stops = join([starts[1:], filled((min(starts.size, 1),), len(rows), INT32)])

    def extend(state: tuple[Array, Array]) -> tuple[Array, Array]:
        following, totals = state
        is_open = along(following < stops, 0, rows.ndim)
        return following + 1, pick(is_open, _step(function, totals, rows[following]), totals)

    state = (starts + 1, rows[starts])
    _, totals = while_loop(lambda state: reductions.any(state[0] < stops), extend, state)
    return moveaxis(convert(totals, result), 0, axis)


def _update(combine: str, x: Array, indices: Any, operands: tuple[ArrayLike, ...]) -> Array:
    result: Array = getattr(x.at[indices], combine)(*operands)
    return result


_fused_update = fused("combine")(_update)


def at(function: ufunc, a: ArrayLike, indices: Any, *operands: ArrayLike) -> Array:
    x = operand(a, f"{function.__name__}.at")
    combine = _combine(function, x) if function.__name__ in _COMBINES else None
    combine = "subtract" if function is arithmetic.subtract else combine
    if combine and _is_primitive(combine, x):
        is_plain = isinstance(indices, Array) and indices.dtype.kind in "iu"
        return (_fused_update if is_plain else _update)(combine, x, indices, operands)
    targets = reshape(positions(x.size), x.shape).at[indices].get(mode="fill", fill_value=x.size)
    return _one_by_one(function, x, targets, operands)


@_fused_for_builtins()
def _one_by_one(
    function: ufunc, x: Array, targets: Array, operands: tuple[ArrayLike, ...]
) -> Array:
    values = [flat(broadcast_to(value, targets.shape)) for value in operands]

    def update(elements: Array, item: list[Array]) -> tuple[Array, None]:
        changed = function(elements[item[0]], *item[1:])
        return elements.at[item[0]].set(convert(changed, x.dtype)), None

    return reshape(scan(update, flat(x), [flat(targets), *values])[0], x.shape)


def outer(function: ufunc, A: ArrayLike, B: ArrayLike) -> Any:
    a, b = operand(A, "outer"), operand(B, "outer")
    return function(reshape(a, a.shape + (1,) * b.ndim), reshape(b, (1,) * a.ndim + b.shape))
