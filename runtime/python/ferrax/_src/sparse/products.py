"""Products with a sparse factor. The factors have one dtype."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ferrax._core import Array, bind
from ferrax._src.array.narrowing import INT32_MAX
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast_shapes, convert, move_axis, permute, reshape
from ferrax._src.base.types import Shape
from ferrax._src.lax.basics import inverse
from ferrax._src.lax.common import INT32, narrow, widen
from ferrax._src.lax.contraction import contract
from ferrax._src.sparse import shaping
from ferrax._src.sparse.dense import accumulate
from ferrax._src.sparse.duplicates import merge, sorted_slots
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.layout import in_one_layout, with_layout
from ferrax._src.sparse.matching import multiply, products, room
from ferrax._src.sparse.positions import masked, read_at
from ferrax._src.transforms.fused import fused

Numbers: TypeAlias = tuple[tuple[Shape, Shape], tuple[Shape, Shape]]
"""The `dimension_numbers` of `dot_general`."""


def _others(rank: int, *taken: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in axes for axes in taken)]


def _at_entries(x: Array, m: Entries, partners: dict[int, int]) -> tuple[Array, dict[int, int]]:
    """For each entry, the part of `x` that it meets. `partners` leads from axes of `m` to those of
    `x`. Also gives where the axes that are left of `x` are in the result."""
    looked_up = sorted(axis for axis in partners if axis < m.first_dense)
    leading = [partners[axis] for axis in looked_up]
    rest = _others(x.ndim, leading)
    coordinates = [m.coordinates()[axis] for axis in looked_up]
    parts = read_at(permute(x, leading + rest), coordinates, m.positions)
    return masked(m.inside(), parts), {axis: at for at, axis in enumerate(rest, m.n_batch + 1)}


def _is_plain_matrix(m: Entries) -> bool:
    """Whether the operation `sparse_matmul` takes it."""
    sizes = (m.nse, *m.shape)
    return (
        len(m.shape) == len(m.columns) == 2
        and dtypes.is_inexact(m.data.dtype)
        and all(type(size) is not int or 0 < size < INT32_MAX for size in sizes)
    )


def _matrix_dot_dense(m: Entries, x: Array, axis: int, x_axis: int) -> Array:
    m, x = shaping.transpose(m, (1 - axis, axis)), move_axis(x, x_axis, 0)
    # An index that int32 cannot hold stays out of range.
    indices = m.given or [convert(c, INT32) for c in m.keeping(m.inside()).columns]
    matrix = reshape(widen(x), (x.shape[0], math.prod(x.shape[1:])))
    params = {"format": m.format, "height": m.shape[0]}
    product = bind("sparse_matmul", widen(m.data), *indices, matrix, **params)
    return narrow(reshape(product, (m.shape[0], *x.shape[1:])), m.data)


@fused("numbers")
def sparse_dot_dense(m: Entries, x: Array, numbers: Numbers) -> Array:
    (summed, x_summed), (batch, x_batch) = numbers
    if len(summed) == 1 and not batch and _is_plain_matrix(m) and 0 not in x.shape:
        return _matrix_dot_dense(m, x, summed[0], x_summed[0])
    partners = dict(zip(summed + batch, x_summed + x_batch, strict=True))
    parts, places = _at_entries(widen(x), m, partners)
    values, listed = widen(m.values()), list(range(m.n_batch + 1))

    def dense_pairs(axes: Shape, first: list[int]) -> tuple[list[int], list[int]]:
        dense = [axis for axis in axes if axis >= m.first_dense]
        own = [axis - m.first_dense + len(listed) for axis in dense]
        return first + own, first + [places[partners[axis]] for axis in dense]

    if m.n_dense:
        terms = contract(values, parts, dense_pairs(summed, []), dense_pairs(batch, listed))
    else:
        terms = multiply(reshape(values, m.positions + (1,) * len(places)), parts)
    leading = _others(m.first_dense, summed)
    result, own = accumulate(m, terms, leading), _others(len(m.shape), summed, batch)
    found = leading + [axis for axis in (*batch, *own) if axis >= m.first_dense]
    order = [*map(found.index, (*batch, *own)), *range(len(found), result.ndim)]
    return narrow(permute(result, order), m.data)


@fused("numbers")
def dense_dot_sparse(x: Array, m: Entries, numbers: Numbers) -> Array:
    (x_summed, summed), (x_batch, batch) = numbers
    result = sparse_dot_dense(m, x, ((summed, x_summed), (batch, x_batch)))
    first, middle = len(batch), len(m.shape) - len(summed)
    return permute(result, [*range(first), *range(middle, result.ndim), *range(first, middle)])


@fused("numbers")
def sampled_dot(a: Array, b: Array, m: Entries, numbers: Numbers) -> Array:
    """The product of dense arrays, at the places of the entries alone."""
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    a_axes = [*a_batch, *_others(a.ndim, a_summed, a_batch)]
    b_axes = dict(enumerate(_others(b.ndim, b_summed, b_batch), len(a_axes)))
    a, a_places = _at_entries(a, m, dict(enumerate(a_axes)))
    b, b_places = _at_entries(b, m, dict(enumerate(b_batch)) | b_axes)

    def moved(axes: Shape, places: dict[int, int]) -> list[int]:
        return [places[axis] for axis in axes if axis in places]

    listed = list(range(m.n_batch + 1))
    summed = moved(a_summed, a_places), moved(b_summed, b_places)
    batch = listed + moved(a_batch, a_places), listed + moved(b_batch, b_places)
    return contract(a, b, summed, batch)


def _summed(m: Entries) -> Entries:
    slots = sorted_slots(m)
    copies = math.prod(slots.shape[:-1])
    return merge(m, slots, room(min(m.nse, m.sparse_size), copies, slots, lambda x: x + 1))


def _with_batch_axes(m: Entries, axis: int, count: int) -> Entries:
    """New ones of size 1."""

    def widened(shape: Shape) -> Shape:
        return shape[:axis] + (1,) * count + shape[axis:]

    data, *columns = (reshape(x, widened(x.shape)) for x in (m.data, *m.columns))
    return m.replace(
        data=data, columns=tuple(columns), shape=widened(m.shape), n_batch=m.n_batch + count
    )


def sparse_dot_sparse(a: Entries, b: Entries, numbers: Numbers) -> Entries:
    (a_summed, b_summed), (a_batch, b_batch) = numbers
    a_count, b_count = min((a.n_batch, *a_summed)), min((b.n_batch, *b_summed))
    is_stored = max(a_batch, default=-1) < a_count and max(b_batch, default=-1) < b_count
    shared = len(a_batch) * is_stored

    def arranged(m: Entries, count: int, batch: Shape, summed: Shape) -> tuple[Entries, int]:
        """The axes go: shared batch, own batch, those to match, the other sparse ones."""
        m, own = with_layout(m, count * is_stored, 0), _others(len(m.shape), batch, summed)
        cut = m.n_batch - shared
        order = [*batch[:shared], *own[:cut], *batch[shared:], *summed, *own[cut:]]
        return shaping.transpose(m, order), cut

    a, a_own = arranged(a, a_count, a_batch, a_summed)
    b, b_own = arranged(b, b_count, b_batch, b_summed)
    a, b = _with_batch_axes(a, a.n_batch, b_own), _with_batch_axes(b, shared, a_own)
    kept, keys = len(a_batch) - shared, len(a_batch) - shared + len(a_summed)
    pairs = products(a, b, range(keys), range(keys))
    columns = (*pairs.left[:kept], *pairs.left[keys:], *pairs.right[keys:])
    sparse_shape = a.sparse_shape[:kept] + a.sparse_shape[keys:] + b.sparse_shape[keys:]
    shape = broadcast_shapes(a.batch_shape, b.batch_shape) + sparse_shape
    result = _summed(Entries(pairs.data, columns, shape, a.n_batch).keeping(pairs.inside))
    # The own batch axes of `b` belong after all the axes of `a`.
    first, last = shared + a_own, len(shape) - len(b.columns) + keys
    order = [*range(first), *range(a.n_batch, last), *range(first, a.n_batch)]
    return shaping.transpose(result, [*order, *range(last, len(shape))])


def sparse_times_sparse(a: Entries, b: Entries) -> Entries:
    """Elementwise, with broadcasting."""
    shape = broadcast_shapes(a.shape, b.shape)
    a, b = in_one_layout([_with_batch_axes(m, 0, len(shape) - len(m.shape)) for m in (a, b)])
    sizes = list(zip(a.sparse_shape, b.sparse_shape, strict=True))
    keys = [axis for axis, (left, right) in enumerate(sizes) if left == right]
    pairs = products(a, b, keys, keys)
    columns = tuple((pairs.right if n == 1 else pairs.left)[k] for k, (n, _) in enumerate(sizes))
    return Entries(pairs.data, columns, shape, a.n_batch, is_unique=True).keeping(pairs.inside)


def convolve(x: Entries, kernel: Entries, shape: Shape, params: dict[str, Any]) -> Entries:
    """`params` are those of the operation `conv`, without groups."""
    x = shaping.transpose(with_layout(x, 0, 0), params["lhs_spec"])
    kernel = shaping.transpose(with_layout(kernel, 0, 0), params["rhs_spec"])
    pairs = products(x, kernel, [1], [1])
    keep, columns = pairs.inside, [pairs.left[0], pairs.right[0]]
    for axis, (low, _) in enumerate(params["padding"]):
        start = pairs.left[axis + 2] * params["lhs_dilation"][axis] + low
        start -= pairs.right[axis + 2] * params["rhs_dilation"][axis]
        keep &= start % params["window_strides"][axis] == 0
        columns.append(start // params["window_strides"][axis])
    result = Entries(pairs.data, tuple(columns), tuple(shape[a] for a in params["out_spec"]), 0)
    return shaping.transpose(_summed(result.keeping(keep)), inverse(params["out_spec"]))
