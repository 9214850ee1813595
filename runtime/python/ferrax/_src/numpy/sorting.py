"""Sorting and partitioning. Every sort is stable, and puts NaN last."""

import itertools
from collections.abc import Sequence

from ferrax._core import Array, NamedSize, bind, bind_many, operand
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert, iota, to_axis
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.common import axis_or_flat, default_int, join, part, refuse_complex
from ferrax._src.numpy.shaping import flip
from ferrax._src.transforms.fused import fused

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex"]


def _no_kind(function: str, kind: None, order: None) -> None:
    if kind is not None or order is not None:
        raise TypeError(f"{function} does not support `kind` or `order`. It is always stable.")


def _sorted(arrays: Sequence[Array], axis: int, keys: int, descending: bool = False) -> list[Array]:
    if descending:
        # Reversing before as well as after keeps ties in their order.
        return [flip(x, axis) for x in _sorted([flip(x, axis) for x in arrays], axis, keys)]
    return bind_many("sort", *arrays, axis=axis, keys=keys)


def with_order(x: Array, axis: int = 0) -> list[Array]:
    """`x` sorted, and where each element came from."""
    return _sorted([x, iota(default_int(), x.shape, axis)], axis, 1)


@fused("axis", "kind", "order", "stable", "descending")
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The elements in order along `axis`, or flattened if it is None. NaN counts as greatest.

    >>> sort(jnp.array([3, 1, 2]), descending=True)
    Array([3, 2, 1], dtype=int32)
    """
    _no_kind("sort", kind, order)
    x, axis = axis_or_flat(operand(a, "sort"), axis)
    return _sorted([x], axis, 1, descending)[0]


@fused("axis", "kind", "order", "stable", "descending", "dtype")
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike = None,
) -> Array:
    """The positions that would sort `a` along `axis`. Equal elements keep their order."""
    _no_kind("argsort", kind, order)
    x, axis = axis_or_flat(operand(a, "argsort"), axis)
    indices = iota(dtypes.requested(dtype, "argsort", int), x.shape, axis)
    return _sorted([x, indices], axis, 1, descending)[1]


@fused()
def sort_complex(a: ArrayLike) -> Array:
    """Sort along the last axis by real part, then imaginary part, as complex numbers."""
    ordered = sort(a)
    return convert(ordered, dtypes.result_type(ordered.dtype, 1j))


@fused("axis")
def lexsort(keys: ArrayLike | Sequence[ArrayLike], axis: int = -1) -> Array:
    """The positions that would sort by several keys, of which the last matters most."""
    listed = keys if isinstance(keys, Sequence) else operand(keys, "lexsort")
    columns = [operand(key, "lexsort") for key in listed]
    if not columns:
        raise TypeError("lexsort needs at least one key.")
    if len(shapes := {key.shape for key in columns}) > 1:
        raise ValueError(f"lexsort needs keys of one shape, but got {sorted(shapes)}.")
    if columns[0].ndim == 0:
        return convert(operand(0, "lexsort"), default_int())
    axis = to_axis(axis, columns[0].ndim)
    indices = iota(default_int(), columns[0].shape, axis)
    return _sorted([*columns[::-1], indices], axis, len(columns))[-1]


def _pivot(function: str, a: ArrayLike, kth: int, axis: int) -> tuple[Array, int, int]:
    x = operand(a, function)
    refuse_complex(function, x, error=NotImplementedError)
    axis = to_axis(axis, x.ndim)
    if isinstance(size := x.shape[axis], NamedSize):
        return x, axis, (kth + size if kth < 0 else kth) + 1
    return x, axis, to_axis(kth, x.shape[axis]) + 1


def _least(ordered: Array, axis: int, count: int) -> list[Array]:
    """The first `count`. If that is named and turns out to be 0, the pivot's slice is refused."""
    cuts = (0, count - 1, count) if isinstance(count, NamedSize) else (0, count)
    return [part(ordered, axis, *ends) for ends in itertools.pairwise(cuts)]


@fused("kth", "axis")
def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Reorder so that position `kth` is as if sorted, with nothing greater before it."""
    x, axis, count = _pivot("partition", a, kth, axis)
    ordered = sort(x, axis)
    rest = flip(part(ordered, axis, count, x.shape[axis]), axis)
    return join([*_least(ordered, axis, count), rest], axis)


@fused("kth", "axis")
def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The positions that would partition `a`: those of the `kth + 1` least elements come first."""
    x, axis, count = _pivot("argpartition", a, kth, axis)
    order = argsort(x, axis, dtype="int32")
    rest = bind("sort", part(order, axis, count, x.shape[axis]), axis=axis, keys=1)
    return join([*_least(order, axis, count), rest], axis)
