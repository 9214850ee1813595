"""Operations across the examples of a named vmap axis."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.base import pytrees
from ferrax._src.base.shapes import convert, move_axis, reshape, to_axis
from ferrax._src.base.types import PyTree
from ferrax._src.lax.common import narrow, widen
from ferrax._src.transforms.vmap import axis_key


def _keys(axis_name: Hashable) -> list[str]:
    return [
        axis_key(name)
        for name in (axis_name if isinstance(axis_name, tuple | list) else [axis_name])
    ]


def _each(function: Callable[[Array], Array], x: PyTree, name: str, groups: Any) -> PyTree:
    if groups is not None:
        raise NotImplementedError(f"{name} does not support axis_index_groups.")
    return pytrees.tree_map(lambda leaf: function(_core.operand(leaf, name)), x)


def axis_size(axis_name: Hashable) -> int:
    """The number of examples along a named axis, or along several together."""
    return math.prod(map(_core.Context().axis_size, _keys(axis_name)))


def axis_index(axis_name: Hashable) -> Array:
    """The position of this example along a named axis, or along several in row-major order."""
    index: Any = 0
    for key in _keys(axis_name):
        index = index * _core.Context().axis_size(key) + bind("axis_index", axis=key)
    return _core.operand(index, "axis_index")


def psum(x: PyTree, axis_name: Hashable, *, axis_index_groups: Any = None) -> PyTree:
    """The sum of `x` over all examples of a named axis.

    >>> fx.vmap(lambda x: x / psum(x, "i"), axis_name="i")(jnp.array([1.0, 3.0]))
    Array([0.25, 0.75], dtype=float32)
    """
    size = axis_size(axis_name)
    if type(x) in (int, float) and axis_index_groups is None:
        return x * size  # Stays a Python number, so that it can be used in a shape.

    def total(array: Array) -> Array:
        array = _core.promote("psum", array, to="numeric")[0]
        for key in _keys(axis_name):
            array = bind("psum", array, axis=key)
        return array

    return _each(total, x, "psum", axis_index_groups)


def pmean(x: PyTree, axis_name: Hashable, *, axis_index_groups: Any = None) -> PyTree:
    """The mean of `x` over all examples of a named axis."""

    def mean(leaf: Any) -> Any:
        wide = widen(leaf) if isinstance(leaf, Array) else leaf
        share = psum(wide, axis_name, axis_index_groups=axis_index_groups) / axis_size(axis_name)
        return narrow(share, leaf) if isinstance(leaf, Array) else share

    return pytrees.tree_map(mean, x)


def _gathered(array: Array, axis_name: Hashable) -> Array:
    shape = array.shape
    for key in reversed(_keys(axis_name)):
        array = bind("all_gather", array, axis=key, size=_core.Context().axis_size(key))
    return reshape(array, (axis_size(axis_name), *shape))


def _extreme(combine: str, x: PyTree, axis_name: Hashable, groups: Any) -> PyTree:
    def extreme(array: Array) -> Array:
        return bind("reduce", _gathered(array, axis_name), combine=combine, axes=(0,))

    return _each(extreme, x, f"p{combine}", groups)


def pmax(x: PyTree, axis_name: Hashable, *, axis_index_groups: Any = None) -> PyTree:
    """The greatest `x` among the examples of a named axis."""
    return _extreme("max", x, axis_name, axis_index_groups)


def pmin(x: PyTree, axis_name: Hashable, *, axis_index_groups: Any = None) -> PyTree:
    """The least `x` among the examples of a named axis."""
    return _extreme("min", x, axis_name, axis_index_groups)


def _placed(stacked: Array, axis: int, tiled: bool) -> Array:
    """Move the leading axis to `axis`, or with `tiled` merge it into the axis there."""
    axis = to_axis(axis, stacked.ndim - tiled)
    moved = move_axis(stacked, 0, axis)
    shape = moved.shape
    return (
        reshape(moved, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))
        if tiled
        else moved
    )


def _own_part(array: Array, axis: int, axis_name: Hashable, tiled: bool) -> Array:
    """This example's share of `axis`: one position, or with `tiled` an equal block."""
    size, shape = axis_size(axis_name), array.shape
    if shape[axis] % size if tiled else shape[axis] != size:
        raise ValueError(f"cannot share an axis of size {shape[axis]} among {size} examples.")
    if tiled:
        array = reshape(array, (*shape[:axis], size, shape[axis] // size, *shape[axis + 1 :]))
    return array[(slice(None),) * axis + (axis_index(axis_name),)]


def all_gather(
    x: PyTree,
    axis_name: Hashable,
    *,
    axis_index_groups: Any = None,
    axis: int = 0,
    tiled: bool = False,
) -> PyTree:
    """The `x` of all examples, stacked on a new `axis`, or with `tiled` joined along it."""
    return _each(
        lambda a: _placed(_gathered(a, axis_name), axis, tiled), x, "all_gather", axis_index_groups
    )


def psum_scatter(
    x: PyTree,
    axis_name: Hashable,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: Any = None,
    tiled: bool = False,
) -> PyTree:
    """Like `psum`, but each example keeps only its own share of `scatter_dimension`."""

    def share(array: Array) -> Array:
        return _own_part(
            psum(array, axis_name), to_axis(scatter_dimension, array.ndim), axis_name, tiled
        )

    return _each(share, x, "psum_scatter", axis_index_groups)


def all_to_all(
    x: PyTree,
    axis_name: Hashable,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: Any = None,
    tiled: bool = False,
) -> PyTree:
    """Deal `split_axis` out among the examples, and put what each receives on `concat_axis`."""

    def exchange(array: Array) -> Array:
        received = _own_part(
            _gathered(array, axis_name), to_axis(split_axis, array.ndim) + 1, axis_name, tiled
        )
        return _placed(received, concat_axis, tiled)

    return _each(exchange, x, "all_to_all", axis_index_groups)


def ppermute(x: PyTree, axis_name: Hashable, perm: Sequence[tuple[int, int]]) -> PyTree:
    """Send `x` between examples along `(source, destination)` pairs. The others get zeros."""
    size = axis_size(axis_name)
    if any(len({end % size for end in ends}) != len(perm) for ends in zip(*perm, strict=True)):
        raise ValueError(f"ppermute needs distinct sources and destinations, but got {perm}.")
    sources = np.full(size, -1, "int32")
    for source, destination in perm:
        sources[destination % size] = source % size
    own = _core.operand(sources, "ppermute")[axis_index(axis_name)]

    def receive(array: Array) -> Array:
        zero = convert(_core.operand(False, "ppermute"), array.dtype, array.weak_type)
        return bind("select", own >= 0, _gathered(array, axis_name)[own], zero)

    return _each(receive, x, "ppermute", None)


def pshuffle(x: PyTree, axis_name: Hashable, perm: Sequence[int]) -> PyTree:
    """Give example `i` the `x` of example `perm[i]`."""
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(f"pshuffle needs a permutation, but got {perm}.")
    return ppermute(x, axis_name, [(source, i) for i, source in enumerate(perm)])
