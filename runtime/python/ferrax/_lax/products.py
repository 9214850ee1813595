"""Contractions, each as one matrix product."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ferrax import _core, _dtypes
from ferrax._core import Array, bind
from ferrax._fused import fused
from ferrax._lax.basics import BOOL, FLOAT32, INT32, checked_axes, insert_axis, where
from ferrax._lax.options import PrecisionLike, check_precision, check_unsharded
from ferrax._shapes import convert, iota, permute, reshape, to_shape
from ferrax._types import ArrayLike, DTypeLike

DotDimensionNumbers: TypeAlias = tuple[
    tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]
]


def factors(function: str, lhs: Array, rhs: Array, preferred: DTypeLike) -> list[Array]:
    """Both in a dtype that holds them and the preferred result."""
    dtypes = [(x.dtype, False) for x in (lhs, rhs)]
    if preferred is not None:
        dtypes.append((_dtypes.requested(preferred, function), False))
    if len(set(dtypes)) == 1:
        return [lhs, rhs]
    dtype, _ = _core.result_type(function, dtypes)
    return [convert(lhs, dtype), convert(rhs, dtype)]


def as_preferred(x: Array, preferred: DTypeLike) -> Array:
    return x if preferred is None else convert(x, _dtypes.canonicalize_dtype(preferred))


def matmul(a: Array, b: Array) -> Array:
    if a.dtype is BOOL:
        return bind("matmul", convert(a, FLOAT32), convert(b, FLOAT32)) > 0
    return bind("matmul", a, b)


@fused("numbers", "preferred")
def _contract(lhs: ArrayLike, rhs: ArrayLike, numbers: Any, preferred: DTypeLike) -> Array:
    name = "dot_general"
    a, b = factors(name, _core.operand(lhs, name), _core.operand(rhs, name), preferred)
    a_summed, b_summed, a_batch, b_batch = numbers
    checked_axes(name, a_summed + a_batch, a.ndim)
    checked_axes(name, b_summed + b_batch, b.ndim)
    a_free = tuple(axis for axis in range(a.ndim) if axis not in a_summed + a_batch)
    b_free = tuple(axis for axis in range(b.ndim) if axis not in b_summed + b_batch)

    def sizes(x: Array, axes: Sequence[int]) -> list[int]:
        return [x.shape[axis] for axis in axes]

    for role, left, right in (("contracting", a_summed, b_summed), ("batch", a_batch, b_batch)):
        if sizes(a, left) != sizes(b, right):
            raise TypeError(
                f"dot_general needs {role} dimensions of the same sizes, but got the axes {left} "
                f"of {a.aval} and {right} of {b.aval}."
            )
    batch, rows, columns = sizes(a, a_batch), sizes(a, a_free), sizes(b, b_free)
    depth = math.prod(sizes(a, a_summed))
    a = reshape(permute(a, a_batch + a_free + a_summed), (*batch, math.prod(rows), depth))
    b = reshape(permute(b, b_batch + b_summed + b_free), (*batch, depth, math.prod(columns)))
    return as_preferred(reshape(matmul(a, b), (*batch, *rows, *columns)), preferred)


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
    check_precision(precision)
    check_unsharded("dot_general", out_sharding)
    numbers = tuple(to_shape(axes, "dot_general") for pair in dimension_numbers for axes in pair)
    return _contract(lhs, rhs, numbers, preferred_element_type)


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
        where(is_member, insert_axis(lhs, 1), 0),
        rhs,
        (((1, 2), (0, 1)), ((), ())),
        precision,
        preferred_element_type,
        out_sharding=out_sharding,
    )
