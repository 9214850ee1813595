"""Contractions, each as one `dot_general`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ferrax import _core
from ferrax._core import Array
from ferrax._src.array.placement import laid_out
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert, reshape, to_shape
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.basics import checked_axes
from ferrax._src.lax.contraction import contract, in_one_dtype
from ferrax._src.lax.options import PrecisionLike
from ferrax._src.transforms.fused import fused

DotDimensionNumbers: TypeAlias = tuple[
    tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]
]


@fused("numbers", "precision", "preferred")
def _contract(
    lhs: ArrayLike, rhs: ArrayLike, numbers: Any, precision: PrecisionLike, preferred: DTypeLike
) -> Array:
    a, b, preferred = in_one_dtype("dot_general", lhs, rhs, preferred)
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
    Of two dtypes it has the broader.

    >>> lax.dot_general(jnp.ones((5, 2, 3)), jnp.ones((3, 4, 5)), (([2], [0]), ([0], [2]))).shape
    (5, 2, 4)
    """
    numbers = tuple(to_shape(axes, "dot_general") for pair in dimension_numbers for axes in pair)
    return laid_out(_contract(lhs, rhs, numbers, precision, preferred_element_type), out_sharding)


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


def _of_matrices(rank: int) -> DotDimensionNumbers:
    return ([rank - 1], [rank - 2]), (range(rank - 2), range(rank - 2))


def batch_matmul(lhs: Array, rhs: Array, precision: PrecisionLike = None) -> Array:
    """The products of two stacks of matrices, which have the same leading axes."""
    if lhs.ndim != rhs.ndim or lhs.ndim < 2:
        raise ValueError(f"batch_matmul needs one rank of 2 or more: {lhs.shape} and {rhs.shape}.")
    return dot_general(lhs, rhs, _of_matrices(lhs.ndim), precision)


def _scaled(x: Array, scale: Array | None, summed: Sequence[int]) -> Array:
    """`x` in bfloat16, with each block along the `summed` axes multiplied by its scale."""
    half = dtypes.from_name("bfloat16")
    if scale is None:
        return convert(x, half)
    if scale.ndim != x.ndim or not all(
        0 < 2 * count <= size and size % count == 0 if axis in summed else count == size
        for axis, (count, size) in enumerate(zip(scale.shape, x.shape, strict=True))
    ):
        raise TypeError(
            f"scaled_dot cannot scale {x.aval} by {scale.aval}.\nFix: give one scale for each "
            f"block of 2 or more along the axes {tuple(summed)}, and keep the other sizes."
        )
    pairs = list(zip(scale.shape, x.shape, strict=True))
    blocks = reshape(x, [n for count, size in pairs for n in (count, size // max(count, 1))])
    scale = reshape(scale, [n for count, _ in pairs for n in (count, 1)])
    return reshape(convert(blocks, half) * convert(scale, half), x.shape)


@fused("dimension_numbers", "preferred_element_type")
def scaled_dot(
    lhs: Array,
    rhs: Array,
    *,
    lhs_scale: Array | None = None,
    rhs_scale: Array | None = None,
    dimension_numbers: DotDimensionNumbers | None = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The `dot_general` of quantized operands, which have a scale for each block of the axes that
    are summed over. They are scaled in bfloat16. By default they are stacks of matrices."""
    a, b = _core.operand(lhs, "scaled_dot"), _core.operand(rhs, "scaled_dot")
    if a.ndim != b.ndim or (dimension_numbers is None and a.ndim < 2):
        raise TypeError(f"scaled_dot needs matrices of one rank, but got {a.aval} and {b.aval}.")
    numbers = dimension_numbers or _of_matrices(a.ndim)
    a, b = _scaled(a, lhs_scale, numbers[0][0]), _scaled(b, rhs_scale, numbers[0][1])
    return dot_general(a, b, numbers, None, preferred_element_type)
