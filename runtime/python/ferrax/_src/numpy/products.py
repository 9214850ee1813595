"""Matrix and tensor products. Those that sum are each one `dot_general`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrax._core import Array, operand, promote
from ferrax._src.array.placement import typed_sharding
from ferrax._src.base.shapes import broadcast_shapes, permute, reshape, to_axes
from ferrax._src.base.strictness import is_callers
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.common import (
    OutSharding,
    describe,
    flat,
    no_out,
    with_rank,
)
from ferrax._src.lax.contraction import contract
from ferrax._src.numpy.arithmetic import conj
from ferrax._src.numpy.joining import stack
from ferrax._src.numpy.shaping import moveaxis
from ferrax._src.transforms.fused import fused

__all__ = [
    "cross", "dot", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot", "vecdot",
    "vecmat",
]  # fmt: skip


def _mismatch(function: str, a: Array, b: Array, sizes: tuple[Any, Any]) -> str:
    return (
        f"{function} cannot multiply {describe(a, b)}: "
        f"the sizes to sum over, {sizes[0]} and {sizes[1]}, differ."
    )


def _refuse_ambiguity(function: str, a: Array, b: Array, out_sharding: OutSharding) -> None:
    """For a product as `_over_last` takes it, where types do not decide the result's sharding."""
    left, right = typed_sharding(a.aval), typed_sharding(b.aval)
    if out_sharding is not None or not left or not right:
        return
    is_divided = left.spec[-1] is not None and right.spec[max(b.ndim - 2, 0)] is not None
    if is_divided and is_callers(function, (a, b)):
        raise TypeError(
            f"{function} of {a.aval} and {b.aval} sums over an axis that both divide, so its "
            "result could be laid out in several ways.\n"
            f"Fix: choose one, as in jnp.{function}(a, b, out_sharding=P())."
        )


def _over_last(function: str, a: Array, b: Array, precision: Any, preferred: DTypeLike) -> Array:
    """Sum over the last axis of `a` and the last but one, or the only one, of `b`."""
    axis = max(b.ndim - 2, 0)
    if a.shape[-1] != b.shape[axis]:
        raise TypeError(_mismatch(function, a, b, (a.shape[-1], b.shape[axis])))
    return contract(a, b, ([a.ndim - 1], [axis]), ((), ()), precision, preferred)


@fused("precision", "preferred", "out_sharding")
def _matmul(
    a: Array, b: Array, precision: Any, preferred: DTypeLike, out_sharding: OutSharding = None
) -> Array:
    a, b = promote("matmul", a, b)
    if not a.ndim or not b.ndim:
        raise ValueError(f"matmul needs arrays with axes, but got {describe(a, b)}.\nFix: use *.")
    _refuse_ambiguity("matmul", a, b, out_sharding)
    if a.ndim == 1 or b.ndim <= 2:
        return _over_last("matmul", a, b, precision, preferred)
    if a.shape[-1] != b.shape[-2]:
        raise TypeError(_mismatch("matmul", a, b, (a.shape[-1], b.shape[-2])))
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"matmul cannot broadcast the batches of {describe(a, b)}.") from None
    # An axis that only one side has joins its rows or columns. Broadcasting the other side along
    # it would make that side's gradient a matrix for each example, before they are summed.
    rank = len(batch)
    a, b = with_rank(a, rank + 2), with_rank(b, rank + 2)
    shared = [axis for axis in range(rank) if a.shape[axis] == b.shape[axis]]
    own = [axis for axis in range(rank) if axis not in shared]
    places = [*shared, *own, rank, *own, rank + 1]
    product = contract(a, b, ([rank + 1], [rank]), (shared, shared), precision, preferred)
    product = permute(product, sorted(range(len(places)), key=places.__getitem__))
    return reshape(product, (*batch, a.shape[-2], b.shape[-1]))


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: OutSharding = None,
) -> Array:
    """`a @ b`. Leading axes are batches that broadcast, and a vector is a row or a column.

    >>> matmul(jnp.ones((5, 2, 3)), jnp.ones((3, 4))).shape
    (5, 2, 4)
    """
    return _matmul(a, b, precision, preferred_element_type, out_sharding)  # type: ignore[arg-type]


@fused("precision", "preferred_element_type", "out_sharding")
def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Sum products over the last axis of `a` and the last but one of `b`. Scalars multiply."""
    a, b = promote("dot", a, b)
    if a.ndim and b.ndim:
        _refuse_ambiguity("dot", a, b, out_sharding)
        return _over_last("dot", a, b, precision, preferred_element_type)
    return contract(a, b, ((), ()), ((), ()), precision, preferred_element_type)


@fused("axes", "precision", "preferred_element_type", "out_sharding")
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Sum products over the last `axes` of `a` and the first of `b`, or over two lists of axes."""
    a, b = promote("tensordot", a, b)
    if not isinstance(axes, Sequence):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise TypeError(f"tensordot cannot sum over {axes} axes of {describe(a, b)}.")
        axes = range(a.ndim - axes, a.ndim), range(axes)
    if len(axes) != 2 or np.size(axes[0]) != np.size(axes[1]):
        raise TypeError(
            f"tensordot needs a count, or two equally long lists, for `axes`, but got {axes!r}."
        )
    left, right = to_axes(axes[0], a.ndim), to_axes(axes[1], b.ndim)
    sizes = [a.shape[axis] for axis in left], [b.shape[axis] for axis in right]
    if sizes[0] != sizes[1]:
        raise TypeError(_mismatch("tensordot", a, b, sizes))
    return contract(a, b, (left, right), ((), ()), precision, preferred_element_type)


@fused("precision", "preferred_element_type")
def inner(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    """Sum products over the last axis of each. Scalars multiply."""
    a, b = promote("inner", a, b)
    axes = (-1, -1) if a.ndim and b.ndim else 0
    return tensordot(a, b, axes, precision=precision, preferred_element_type=preferred_element_type)


@fused("precision", "preferred_element_type")
def vdot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    """The inner product of two flattened arrays, the first conjugated."""
    a, b = promote("vdot", a, b)
    return dot(
        flat(conj(a)), flat(b), precision=precision, preferred_element_type=preferred_element_type
    )


@fused("axis", "precision", "preferred_element_type")
def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """Inner products along `axis`, with `x1` conjugated. The other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in promote("vecdot", x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(_mismatch("vecdot", a, b, (a.shape[-1], b.shape[-1])))
    product = _matmul(conj(a)[..., None, :], b[..., None], precision, preferred_element_type)
    return product[..., 0, 0]


def _check_ranks(function: str, matrices: Array, vectors: Array) -> None:
    if matrices.ndim < 2 or vectors.ndim < 1:
        shapes = describe(matrices, vectors)
        raise ValueError(f"{function} needs matrices and vectors, but got {shapes}.")


@fused()
def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices times vectors. Leading axes broadcast."""
    matrices, vectors = promote("matvec", x1, x2)
    _check_ranks("matvec", matrices, vectors)
    return matmul(matrices, vectors[..., None])[..., 0]


@fused()
def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Conjugated vectors times matrices. Leading axes broadcast."""
    vectors, matrices = promote("vecmat", x1, x2)
    _check_ranks("vecmat", matrices, vectors)
    return matmul(conj(vectors)[..., None, :], matrices)[..., 0, :]


@fused()
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The matrix of every element of `a` times every element of `b`."""
    no_out(out, "outer")
    a, b = promote("outer", a, b)
    return flat(a)[:, None] * flat(b)[None, :]


@fused()
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block for each element of `a`, which is that element times `b`."""
    a, b = promote("kron", a, b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    coarse = reshape(a, [n for size in a.shape for n in (size, 1)])
    fine = reshape(b, [n for size in b.shape for n in (1, size)])
    return reshape(coarse * fine, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@fused("axisa", "axisb", "axisc", "axis")
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross product of vectors of three elements. Two vectors of two give only its last."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promote("cross", a, b)
    a, b = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if len(a) not in (2, 3) or len(b) not in (2, 3):
        raise ValueError(f"cross needs vectors of 2 or 3 elements, but got {len(a)} and {len(b)}.")
    u, v = [*a, 0][:3], [*b, 0][:3]
    pairs = [(0, 1)] if len(a) == len(b) == 2 else [(1, 2), (2, 0), (0, 1)]
    parts: list[Any] = [u[i] * v[j] - u[j] * v[i] for i, j in pairs]
    return stack(parts, axisc) if len(parts) > 1 else operand(parts[0], "cross")
