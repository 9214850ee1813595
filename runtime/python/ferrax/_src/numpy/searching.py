"""Finding positions: of nonzero elements, in sorted arrays, and between flat and full indices."""

import math
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, operand, promote
from ferrax._src.array.narrowing import ENABLE_X64, counting_dtype
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert, exceeds, is_listed, to_shape
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape, ShapeSpec
from ferrax._src.lax.common import (
    INT32,
    default_int,
    describe,
    filled,
    flat,
    kind,
    limits,
    pick,
    positions,
    scalar,
    static,
    static_int,
    truth,
    with_rank,
)
from ferrax._src.numpy import reductions
from ferrax._src.numpy.arithmetic import clip
from ferrax._src.numpy.joining import stack
from ferrax._src.transforms.fused import fused

__all__ = [
    "argwhere", "digitize", "flatnonzero", "nonzero", "ravel_multi_index", "searchsorted",
    "unravel_index",
]  # fmt: skip

_METHODS = ("scan", "scan_unrolled", "sort", "compare_all")


def result_size(mask: Array, size: int | None, function: str) -> int:
    """`size`, or else how many elements of `mask` hold, which must not be traced."""
    if size is None:
        return int(static(reductions.sum(mask), f"the size of {function}, given no `size=`"))
    size = static_int(size, f"the `size` of {function}")
    if isinstance(size, int) and size < 0:
        raise ValueError(f"{function} needs a `size` that is not negative, but got {size}.")
    return size


@fused("size")
def true_positions(mask: Array, size: int) -> tuple[Array, Array]:
    """The first `size` places where a vector holds, padded with zeros, and which are real."""
    slots = pick(mask, reductions.cumsum(mask) - 1, size)
    # The rest go to a spare slot, since dropping them would fail an index check.
    found = filled((size + 1,), 0, default_int()).at[slots].set(positions(mask.size), mode="clip")
    return found[:size], positions(size) < reductions.sum(mask)


@fused("size")
def _nonzero(mask: Array, size: int, fills: Sequence[ArrayLike] | None) -> tuple[Array, ...]:
    found, valid = true_positions(flat(mask), size)
    indices = _digits(found, mask.shape) if mask.size != 0 else [found] * mask.ndim
    if fills is None:
        return tuple(indices)
    return tuple(pick(valid, index, fill) for index, fill in zip(indices, fills, strict=True))


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The positions of the nonzero elements, as an array of indices for each axis.

    Under jit, give the length of the result as `size`. It is padded with `fill_value`, or zero.

    >>> nonzero(jnp.array([0, 5, 0, 7]), size=3, fill_value=-1)
    (Array([ 1,  3, -1], dtype=int32),)
    """
    mask = truth(a, "nonzero")
    if mask.ndim == 0:
        raise ValueError("nonzero needs an array with axes.\nFix: use jnp.atleast_1d.")
    fills: Any = None
    if fill_value is not None:
        fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * mask.ndim
        if len(fills) != mask.ndim or any(operand(x, "nonzero").ndim for x in fills):
            raise ValueError(f"nonzero needs one fill value or {mask.ndim}, not {fill_value}.")
    return _nonzero(mask, result_size(mask, size, "nonzero"), fills)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The positions of the nonzero elements in the flattened array. See `nonzero`."""
    return nonzero(flat(operand(a, "flatnonzero")), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """A row of indices for each nonzero element. See `nonzero`."""
    x = operand(a, "argwhere")
    return stack(nonzero(with_rank(x, 1), size=size, fill_value=fill_value), 1)[:, : x.ndim]


def _sorts_before(a: Array, b: Array) -> Array:
    return (a < b) | ((b != b) & (a == a)) if kind(a) in "fc" else a < b


@fused("side", "method")
def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> Array:
    """Where each of `v` would go in the sorted vector `a`: on the `side` of any equal elements.

    Every `method` gives the same result, by the same binary search.

    >>> searchsorted(jnp.array([1, 3, 5]), jnp.array([3, 4]))
    Array([1, 2], dtype=int32)
    """
    if side not in ("left", "right") or method not in _METHODS:
        raise ValueError(
            f'searchsorted needs the side "left" or "right" and a method among {_METHODS}, '
            f"but got {side!r} and {method!r}."
        )
    a, v = promote("searchsorted", a, v)
    if a.ndim != 1:
        raise ValueError(f"searchsorted needs a vector to search, but got the shape {a.shape}.")
    a = a if sorter is None else a[operand(sorter, "searchsorted")]
    count = filled(v.shape, 0, counting_dtype(a.size, "searchsorted"))

    def passes(position: Array) -> Array:
        probe = a.at[position].get(mode="promise_in_bounds", wrap_negative_indices=False)
        if side == "left":
            return _sorts_before(probe, v)
        # For real numbers, a NaN in `v` is seen to at the end.
        return ~_sorts_before(v, probe) if kind(a) == "c" else probe <= v

    if isinstance(a.size, int):
        # The answer lies between `count` and `count + span`, so no probe misses the vector.
        span = a.size
        while span:
            step = (span + 1) // 2
            count, span = pick(passes(count + (step - 1)), count + step, count), span - step
    else:
        for bit in reversed(range(31)):
            trial = count + (1 << bit)
            count = pick(passes(trial - 1) & (trial <= a.size), trial, count)
    return pick(v != v, a.size, count) if side == "right" and kind(a) == "f" else count


@fused("right", "method")
def digitize(
    x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None
) -> Array:
    """The bin that each element falls in, given edges that rise or fall. With `right`, a bin
    includes its greater edge instead of its lesser."""
    edges = operand(bins, "digitize")
    if edges.ndim != 1:
        raise ValueError(f"digitize needs a vector of edges, but got the shape {edges.shape}.")
    side, method = "left" if right else "right", method or "scan"
    if edges.size == 0:
        return searchsorted(edges, x, side, method=method)
    rises = edges[-1] >= edges[0]
    found = searchsorted(pick(rises, edges, edges[::-1]), x, side, method=method)
    return pick(rises, found, edges.size - found)


def _digits(index: Array, shape: Shape) -> list[Array]:
    """The full indices of flat ones that are in range."""
    digits = []
    for size in shape[:0:-1]:
        index, digit = divmod(index, size)
        digits.append(digit)
    return [index, *digits[::-1]][: len(shape)]


def unravel_index(indices: ArrayLike, shape: ShapeSpec) -> tuple[Array, ...]:
    """Flat indices as an index for each axis of `shape`. Those out of range are clamped.

    The sizes may be traced."""
    index = operand(indices, "unravel_index")
    sizes: Any = list(shape) if is_listed(shape) else [shape]  # type: ignore[arg-type]
    if any(isinstance(size, Array) for size in sizes):
        return _unravel_by_arrays(index, sizes)
    return _unravel(index, to_shape(sizes, "unravel_index"))


def _at_least_32_bits(index: Array) -> Array:
    return convert(index, INT32) if index.dtype.itemsize < 4 else index


def _clamped_digits(index: Array, sizes: Sequence[Any]) -> list[Array]:
    # The number of elements may not fit the dtype, so the range is judged from the first digit.
    turns, *digits = _digits(index, (1, *sizes))
    is_below = (turns < 0) & (turns + 1 != 0)
    pairs = zip(digits, sizes, strict=True)
    return [pick(turns > 0, size - 1, pick(is_below, 0, digit)) for digit, size in pairs]


@fused()
def _unravel_by_arrays(index: Array, sizes: list[Array]) -> tuple[Array, ...]:
    if any(size.ndim or kind(size) not in "iu" for size in sizes):
        raise TypeError(f"unravel_index needs integers for sizes, but got {describe(*sizes)}.")
    like = promote("unravel_index", index, *sizes)[0]
    wide = _at_least_32_bits(like)
    found = _clamped_digits(wide, [convert(size, wide.dtype) for size in sizes])
    return tuple(convert(x, like.dtype, like.weak_type) for x in found)


@fused("shape")
def _unravel(index: Array, shape: Shape) -> tuple[Array, ...]:
    wide = _at_least_32_bits(index)
    for size in (size for size in shape if exceeds(size, limits(wide.dtype)[1])):
        wide = convert(wide, counting_dtype(size, "unravel_index"))
    found = _clamped_digits(wide, shape)
    fits = not any(exceeds(size - 1, limits(index.dtype)[1]) for size in shape)
    return tuple(convert(x, index.dtype, index.weak_type) if fits else x for x in found)


def within(index: Array, size: int, mode: str, function: str) -> Array:
    """Indices brought into range by the mode "clip" or "wrap", or checked by "raise"."""
    if index.dtype.kind not in "iu":
        raise TypeError(f"{function} needs integers for indices, but got {index.dtype}.")
    if exceeds(size, limits(index.dtype)[1]) or index.dtype.itemsize < 4:
        index = convert(index, counting_dtype(size, function))
    if mode == "raise":
        outside = (index < 0) | (index >= size)
        use = f'the check that {function} makes with mode="raise"'
        if static(reductions.any(outside), use):
            first = static(index, use)[static(outside, use)][0]
            raise ValueError(
                f"invalid entry {first} among the indices of {function}, which must be in "
                f'range({size}).\nFix: pass mode="clip" or mode="wrap", if that is meant.'
            )
        return index
    if mode not in ("clip", "wrap"):
        raise ValueError(f'{function} needs the mode "raise", "wrap" or "clip", but got {mode!r}.')
    return clip(index, 0, size - 1) if mode == "clip" else index % size


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: DTypeLike = None,
) -> Array:
    """An index for each axis of the shape `dims`, as flat indices.

    Under jit, `mode` must be "clip", "wrap", or "ignore" to leave indices out of range as they are.
    """
    name = "ravel_multi_index"
    sizes = to_shape(dims, name)
    if len(multi_index) != len(sizes) or order not in ("C", "F"):
        raise ValueError(f'{name} needs an index for each of {sizes}, and the order "C" or "F".')
    indices = [operand(given, name) for given in multi_index]
    dtype = dtypes.requested(dtype, name, dtypes.result_type(int, *indices))
    if dtype.kind in "iu" and exceeds(math.prod(sizes) - 1, limits(dtype)[1]):
        raise ValueError(
            f"{name} cannot number the elements of {sizes} in {dtype}.\n"
            f"{ENABLE_X64}, and use int64."
        )
    result = scalar(0, dtype)
    for index, size in list(zip(indices, sizes, strict=True))[:: 1 if order == "C" else -1]:
        index = index if mode == "ignore" else within(index, size, mode, name)
        result = result * size + convert(index, dtype)
    return result
