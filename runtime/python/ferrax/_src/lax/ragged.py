"""Products in which each group of rows has a matrix of its own, as in a mixture of experts.

The sizes of the groups are data. So each group is padded to whole blocks of a fixed height, and
one batched product multiplies every block by the matrix of its group. Three groups, of 3, 1 and 2:

    rows   a a a b c c     =>     blocks   [a a] [a 0] [b 0] [c c]
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.array.placement import laid_out
from ferrax._src.base.shapes import broadcast, convert, move_axis, permute, reshape, to_shape
from ferrax._src.base.types import DTypeLike, Shape
from ferrax._src.lax.basics import check_kind, checked_axes, clip, like
from ferrax._src.lax.common import INT32, limits, narrow, pick, positions, widened
from ferrax._src.lax.contraction import as_preferred, contract, in_one_dtype, product_dtype
from ferrax._src.lax.options import PrecisionLike
from ferrax._src.lax.products import DotDimensionNumbers, dot_general
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.vmap import vmap

_NAME = "ragged_dot_general"
# Copying a matrix takes about as long as multiplying this many rows by it.
_COPY_IN_ROWS = 32


@dataclasses.dataclass(frozen=True)
class RaggedDotDimensionNumbers:
    """The axes of a `dot_general`, the one axis of `lhs` that is cut into groups, and the axis of
    `rhs`, if any, that runs over the groups."""

    dot_dimension_numbers: DotDimensionNumbers
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]

    def __post_init__(self) -> None:
        pairs = tuple(
            tuple(to_shape(axes, _NAME) for axes in pair) for pair in self.dot_dimension_numbers
        )
        vars(self).update(
            dot_dimension_numbers=pairs,
            lhs_ragged_dimensions=to_shape(self.lhs_ragged_dimensions, _NAME),
            rhs_group_dimensions=to_shape(self.rhs_group_dimensions, _NAME),
        )


def _running_sums(x: Array, axis: int) -> Array:
    return bind("cumulative", x, combine="add", axis=axis, reverse=False)


def _row_sums(x: Array) -> Array:
    return bind("reduce", x, combine="add", axes=[1])


class _Blocks:
    """Where each row goes, given whether it belongs to each group. A row of no group goes to one
    more block at the end, which is never multiplied."""

    def __init__(self, is_member: Array, count: int, height: int) -> None:
        self.count, self.height = count, height
        ranks = _running_sums(convert(is_member, INT32), 0)
        spans = (ranks[-1] + (height - 1)) // height
        ends = _running_sums(spans, 0)
        shifted = _row_sums(pick(is_member, (ends - spans) * height + ranks, 0))
        self.places = pick(shifted > 0, shifted - 1, count * height)
        passed = convert(positions(count, INT32)[:, None] >= ends, INT32)
        self.groups = clip(_row_sums(passed), 0, ends.size - 1)

    @classmethod
    def if_quicker(cls, is_member: Array) -> "_Blocks | None":
        """None where it is as quick to multiply every row by every matrix."""
        rows, groups = is_member.shape
        if type(rows) is not int or type(groups) is not int or not rows * groups:
            return None
        # At most three blocks for each group, which bounds the memory for copies of the matrices.
        height = -(-rows // (2 * groups))
        count = (rows + min(rows, groups) * (height - 1)) // height
        is_quicker = count * (height + _COPY_IN_ROWS) < groups * (rows + _COPY_IN_ROWS)
        return cls(is_member, count, height) if is_quicker else None

    def pack(self, x: Array) -> Array:
        zeros = broadcast(like(x, 0), (self.count * self.height, x.shape[1]))
        packed = zeros.at[self.places].set(x, mode="drop", unique_indices=True)
        return reshape(packed, (self.count, self.height, x.shape[1]))

    def unpack(self, blocks: Array) -> Array:
        rows = reshape(blocks, (self.count * self.height, blocks.shape[2]))
        return rows.at[self.places].get(mode="fill", fill_value=0)


def _masked(x: Array, is_member: Array) -> Array:
    """A copy of each row for each group, which is zero in all but its own."""
    return bind("select", is_member[:, :, None], x[:, None], like(x, 0))


def _by_rows(x: Array, w: Array, is_member: Array, precision: Any, dtype: DTypeLike) -> Array:
    """`[m, k]` and `[g, k, n]` give `[m, n]`."""
    if (blocks := _Blocks.if_quicker(is_member)) is None:
        return contract(_masked(x, is_member), w, ((1, 2), (0, 1)), ((), ()), precision, dtype)
    factors = blocks.pack(x), w[blocks.groups]
    return blocks.unpack(contract(*factors, ((2,), (1,)), ((0,), (0,)), precision, dtype))


def _by_terms(x: Array, y: Array, is_member: Array, precision: Any, dtype: DTypeLike) -> Array:
    """`[k, m]` and `[k, n]` give `[g, m, n]`."""
    if (blocks := _Blocks.if_quicker(is_member)) is None:
        factors = _masked(x, is_member), _masked(y, is_member)
        return contract(*factors, ((0,), (0,)), ((1,), (1,)), precision, dtype)
    factors = blocks.pack(x), blocks.pack(y)
    wide = widened(product_dtype(_NAME, x.dtype, dtype))
    parts = contract(*factors, ((1,), (1,)), ((0,), (0,)), precision, wide)
    zeros = broadcast(like(parts, 0), (is_member.shape[1], *parts.shape[1:]))
    sums = zeros.at[blocks.groups].add(parts)
    return narrow(sums, x) if dtype is None else as_preferred(sums, dtype)


def _sizes(x: Array, axes: Sequence[int]) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def _merged(x: Array, batch: Sequence[int], *sets: Sequence[int]) -> Array:
    """The batch axes, and then one axis for each set of axes."""
    ordered = permute(x, [*batch, *(axis for axes in sets for axis in axes)])
    return reshape(ordered, (*_sizes(x, batch), *(math.prod(_sizes(x, axes)) for axes in sets)))


def _check_sizes(sizes: Array, outer: Shape) -> None:
    check_kind(_NAME, sizes, "iu", "integers for group_sizes")
    if not sizes.ndim or (sizes.ndim > 1 and sizes.shape[:-1] != outer):
        raise TypeError(
            f"{_NAME} needs a vector of group_sizes, or one for each position of the axes {outer} "
            f"that come before the ragged one, but got {sizes.aval}."
        )


def _membership(x: Array, sizes: Array, batch: Shape, axes: Shape, ragged: int) -> Array:
    """Whether each position of `axes`, merged, is in each group: `[batch.., rows, g]`."""
    place = len(batch) + axes.index(ragged)
    shape = _sizes(x, batch + axes)
    _check_sizes(sizes, shape[:place])
    # No group is longer than the axis, so that neither the sizes nor their sums wrap around.
    sizes = convert(clip(sizes, 0, min(limits(sizes.dtype)[1], limits(INT32)[1])), INT32)
    sizes = bind("min", sizes, convert(_core.operand(shape[place], _NAME), INT32))
    sizes = sizes[(..., *[None] * (len(shape) - place), slice(None))]
    ends = _running_sums(sizes, sizes.ndim - 1)
    row = positions(shape[place], INT32)[(slice(None), *[None] * (len(shape) - place))]
    whole = broadcast((row >= ends - sizes) & (row < ends), (*shape, sizes.shape[-1]))
    return reshape(whole, (*shape[: len(batch)], math.prod(_sizes(x, axes)), sizes.shape[-1]))


@fused("numbers", "precision", "dtype")
def _ragged(
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike,
    dtype: DTypeLike,
) -> Array:
    a, b, dtype = in_one_dtype(_NAME, lhs, rhs, dtype)
    sizes = _core.operand(group_sizes, _NAME)
    (a_summed, b_summed), (a_batch, b_batch) = (
        map(tuple, pair) for pair in numbers.dot_dimension_numbers
    )
    group = tuple(numbers.rhs_group_dimensions)
    a_used = checked_axes(_NAME, a_summed + a_batch, a.ndim)
    b_used = checked_axes(_NAME, b_summed + b_batch + group, b.ndim)
    a_free = tuple(axis for axis in range(a.ndim) if axis not in a_used)
    b_free = tuple(axis for axis in range(b.ndim) if axis not in b_used)
    if (_sizes(a, a_summed), _sizes(a, a_batch)) != (_sizes(b, b_summed), _sizes(b, b_batch)):
        raise TypeError(f"{_NAME} cannot pair the axes of {a.aval} and {b.aval} by {numbers}.")
    if len(numbers.lhs_ragged_dimensions) != 1:
        raise TypeError(f"{_NAME} needs one ragged axis, but got {numbers}.")
    [ragged] = checked_axes(_NAME, numbers.lhs_ragged_dimensions, a.ndim)
    if _sizes(b, group) != (sizes.shape[-1:] if ragged in a_free else ()):
        raise TypeError(
            f"{_NAME} got {b.aval} with the group axes {group} for the group_sizes {sizes.aval}.\n"
            "Fix: give rhs one axis with an entry for each group, or none if the ragged axis is "
            "summed over or is a batch axis."
        )
    if ragged in a_batch:
        _check_sizes(sizes, _sizes(a, a_batch[: a_batch.index(ragged)]))
        return dot_general(a, b, numbers.dot_dimension_numbers, precision, dtype)

    is_free = ragged in a_free
    cut, other = (a_free, a_summed) if is_free else (a_summed, a_free)
    is_member = _membership(a, sizes, a_batch, cut, ragged)
    x = _merged(a, a_batch, cut, other)
    y = _merged(b, b_batch, *[group] * is_free, b_summed, b_free)

    def multiply(x: Array, y: Array, is_member: Array) -> Array:
        if x.ndim > 2:
            examples: Array = vmap(multiply)(x, y, is_member)
            return examples
        return (_by_rows if is_free else _by_terms)(x, y, is_member, precision, dtype)

    product, shape = multiply(x, y, is_member), _sizes(a, a_batch + a_free) + _sizes(b, b_free)
    if is_free:
        return reshape(product, shape)
    return reshape(move_axis(product, len(a_batch), 0), (sizes.shape[-1], *shape))


def ragged_dot_general(
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    group_offset: Array | None = None,
    out_sharding: Any = None,
) -> Array:
    """A `dot_general` in which one axis of `lhs` is cut into consecutive groups of these sizes.

    If that axis is kept, each group is multiplied by its own entry of `rhs`. If it is summed over,
    each group gives its own sum, along a new first axis. What lies past the last group counts as
    zero. Groups along a batch axis change nothing.

    >>> numbers = lax.RaggedDotDimensionNumbers((([0], [0]), ([], [])), [0], [])
    >>> lax.ragged_dot_general(jnp.arange(4), jnp.arange(4), jnp.array([3, 1]), numbers)
    Array([5, 9], dtype=int32)
    """
    if group_offset is not None:
        raise NotImplementedError(f"{_NAME} does not support group_offset.")
    numbers = ragged_dot_dimension_numbers
    return laid_out(
        _ragged(lhs, rhs, group_sizes, numbers, precision, preferred_element_type), out_sharding
    )


_MATRICES = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))


def ragged_dot(
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    group_offset: Array | None = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply consecutive groups of the rows of `lhs`, each by its own matrix from `rhs`. The
    shapes are `(m, k)`, `(g, k, n)` and `(g,)`. Rows past the last group give zeros."""
    options = precision, preferred_element_type, group_offset, out_sharding
    return ragged_dot_general(lhs, rhs, group_sizes, _MATRICES, *options)
