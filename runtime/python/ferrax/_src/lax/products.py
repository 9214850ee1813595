"""Contractions, each as one `dot_general`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.base.shapes import convert, iota, to_shape
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.basics import checked_axes, insert_axis
from ferrax._src.lax.common import INT32, pick
from ferrax._src.lax.contraction import contract
from ferrax._src.lax.options import PrecisionLike, check_unsharded
from ferrax._src.transforms.fused import fused

DotDimensionNumbers: TypeAlias = tuple[
    tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]
]


@fused("numbers", "precision", "preferred")
def _contract(
    lhs: ArrayLike, rhs: ArrayLike, numbers: Any, precision: PrecisionLike, preferred: DTypeLike
) -> Array:
    a, b = _core.promote("dot_general", lhs, rhs)
    checked_axes("dot_general", numbers[0] + numbers[2], a.ndim)
    checked_axes("dot_general", numbers[1] + numbers[3], b.ndim)
    return contract(a, b, numbers[:2], numbers[2:], precision, preferred)


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Multiply, and sum over pairs of axes given as `((lhs_summed, rhs_summed), (lhs_batch,
    rhs_batch))`. The result has the batch axes, then the rest of `lhs`, then the rest of `rhs`.

    >>> lax.dot_general(jnp.ones((5, 2, 3)), jnp.ones((3, 4, 5)), (([2], [0]), ([0], [2]))).shape
    (5, 2, 4)
    """
    check_unsharded("dot_general", out_sharding)
    numbers = tuple(to_shape(axes, "dot_general") for pair in dimension_numbers for axes in pair)
    return _contract(lhs, rhs, numbers, precision, preferred_element_type)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: Any = None,
) -> Array:
    """The product of vectors or matrices, or with `dimension_numbers` any `dot_general`."""
    a, b = _core.operand(lhs, "dot"), _core.operand(rhs, "dot")
    if dimension_numbers is None:
        if {a.ndim, b.ndim} - {1, 2} or a.shape[-1] != b.shape[0]:
            raise ValueError(f"dot cannot multiply {a.aval} by {b.aval} without dimension_numbers.")
        dimension_numbers = ((a.ndim - 1,), (0,)), ((), ())
    return dot_general(
        a, b, dimension_numbers, precision, preferred_element_type, out_sharding=out_sharding
    )


def batch_matmul(lhs: Array, rhs: Array, precision: PrecisionLike = None) -> Array:
    """The products of two stacks of matrices, which have the same leading axes."""
    if lhs.ndim != rhs.ndim or lhs.ndim < 2:
        raise ValueError(f"batch_matmul needs one rank of 2 or more: {lhs.shape} and {rhs.shape}.")
    batch = range(lhs.ndim - 2)
    return dot_general(lhs, rhs, (([lhs.ndim - 1], [lhs.ndim - 2]), (batch, batch)), precision)


@fused("precision", "preferred_element_type", "out_sharding")
def ragged_dot(
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    group_offset: Array | None = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply consecutive groups of the rows of `lhs`, each by its own matrix from `rhs`. Rows
    past the last group give zeros. It costs as much as multiplying every row by every matrix."""
    if group_offset is not None:
        raise NotImplementedError("ragged_dot does not support group_offset.")
    if (lhs.ndim, rhs.ndim) != (2, 3) or group_sizes.shape != rhs.shape[:1]:
        shapes = lhs.shape, rhs.shape, group_sizes.shape
        raise TypeError(f"ragged_dot needs shapes (m, k), (g, k, n) and (g,), but got {shapes}.")
    sizes = convert(group_sizes, INT32)
    ends = bind("cumulative", sizes, combine="add", axis=0, reverse=False)
    row = iota(INT32, (lhs.shape[0], 1), 0)
    is_member = insert_axis((row >= ends - sizes) & (row < ends), 2)
    return dot_general(
        pick(is_member, insert_axis(lhs, 1), 0),
        rhs,
        (((1, 2), (0, 1)), ((), ())),
        precision,
        preferred_element_type,
        out_sharding=out_sharding,
    )
