"""Diagonals, triangles and their indices."""

from collections.abc import Callable

from ferrax._core import Array, NamedSize, ShapedArray, bind, operand
from ferrax._src.base.dtypes import requested
from ferrax._src.base.shapes import convert, reshape, slice_along, to_shape, zeros_of
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, Shape
from ferrax._src.lax.common import (
    diagonal_offsets,
    flat,
    no_out,
    pick,
    positions,
    static_int,
    to_diagonal,
)
from ferrax._src.numpy import reductions
from ferrax._src.numpy.creation import ones
from ferrax._src.numpy.searching import nonzero
from ferrax._src.numpy.shaping import moveaxis, shape
from ferrax._src.transforms.fused import fused

__all__ = [
    "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "fill_diagonal",
    "mask_indices", "trace", "tri", "tril", "tril_indices", "tril_indices_from", "triu",
    "triu_indices", "triu_indices_from", "vander",
]  # fmt: skip


def _matrices(m: ArrayLike, function: str) -> Array:
    x = operand(m, function)
    if x.ndim < 2:
        raise ValueError(f"{function} needs at least two axes, but got the shape {x.shape}.")
    return x


def _zero(x: Array) -> Array:
    return zeros_of(ShapedArray((), x.dtype, x.weak_type))


@fused("sides", "dtype")
def _tri(sides: Shape, k: ArrayLike, dtype: DType) -> Array:
    return convert(diagonal_offsets(*sides) <= to_diagonal(k, "tri"), dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Array:
    """An `N` by `M` matrix with ones on and below diagonal `k`, and zeros above."""
    sides = to_shape((N, N if M is None else M), "tri")
    return _tri(sides, k, requested(dtype, "tri", "float32"))


@fused()
def tril(m: ArrayLike, k: int = 0) -> Array:
    """Each matrix with zeros above diagonal `k`, which is counted upwards from the main one."""
    x = _matrices(m, "tril")
    return pick(diagonal_offsets(*x.shape[-2:]) <= to_diagonal(k, "tril"), x, _zero(x))


@fused()
def triu(m: ArrayLike, k: int = 0) -> Array:
    """Each matrix with zeros below diagonal `k`, which is counted upwards from the main one."""
    x = _matrices(m, "triu")
    return pick(diagonal_offsets(*x.shape[-2:]) >= to_diagonal(k, "triu"), x, _zero(x))


@fused("offset", "axis1", "axis2")
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal of two axes, `offset` above the main one, as a new last axis."""
    x = moveaxis(_matrices(a, "diagonal"), (axis1, axis2), (-2, -1))
    *batch, rows, columns = x.shape
    offset = static_int(offset, "the `offset` of diagonal")
    row, column = max(-offset, 0), max(offset, 0)
    if isinstance(columns, NamedSize) or isinstance(rows, NamedSize):
        index = positions(min(rows - row, columns - column))
        return x[..., index + row, index + column]
    count = max(min(rows - row, columns - column), 0)
    start = row * columns + column if count else 0
    return slice_along(reshape(x, (*batch, rows * columns)), len(batch), start, count, columns + 1)


@fused("axis1", "axis2", "dtype")
def trace(
    a: ArrayLike,
    offset: ArrayLike = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike = None,
    out: None = None,
) -> Array:
    """The sum of the diagonal of two axes, `offset` above the main one."""
    no_out(out, "trace")
    x = moveaxis(_matrices(a, "trace"), (axis1, axis2), (-2, -1))
    rows, columns = x.shape[-2:]
    if columns == 0:
        return reductions.sum(x, (-2, -1), dtype)
    column = positions(rows) + offset
    inside = (column >= 0) & (column < columns)
    return reductions.sum(x[..., positions(rows), column], -1, dtype, where=inside)


@fused("k")
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The square matrix that has the elements of `v`, flattened, on diagonal `k`."""
    x, k = flat(operand(v, "diagflat")), static_int(k, "the `k` of diag")
    side = x.size + abs(k)
    if x.size == 0:
        return zeros_of(ShapedArray((side, side), x.dtype))
    if isinstance(side, NamedSize):
        index = positions(x.size)
        empty = zeros_of(ShapedArray((side, side), x.dtype, x.weak_type))
        return empty.at[index + max(-k, 0), index + max(k, 0)].set(x)
    start = k if k >= 0 else -k * side
    spread = bind("pad", x, _zero(x), starts=[start], steps=[side + 1], shape=[side * side])
    return reshape(spread, (side, side))


def diag(v: ArrayLike, k: int = 0) -> Array:
    """Diagonal `k` of a matrix, or the matrix that has a vector there.

    >>> diag(jnp.array([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    x = operand(v, "diag")
    if x.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, but got the shape {x.shape}.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size `n`."""
    n, ndim = (
        static_int(n, "the `n` of diag_indices"),
        static_int(ndim, "the `ndim` of diag_indices"),
    )
    if n < 0 or ndim < 0:
        raise ValueError(f"diag_indices needs numbers that are not negative, but got {n}, {ndim}.")
    return (positions(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The index of the main diagonal of `arr`, whose axes must have one size."""
    x = _matrices(arr, "diag_indices_from")
    if len(set(x.shape)) > 1:
        raise ValueError(f"a main diagonal needs axes of one size, but got the shape {x.shape}.")
    return diag_indices(x.shape[0], x.ndim)


def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    """`a` with `val`, repeated as needed, on its main diagonal. `inplace=False` is required."""
    if inplace or wrap:
        raise NotImplementedError("fill_diagonal supports only inplace=False and wrap=False.")
    x, values = _matrices(a, "fill_diagonal"), operand(val, "fill_diagonal")
    index = diag_indices(min(x.shape)) if x.ndim == 2 else diag_indices_from(x)
    return x.at[index].set(flat(values)[index[0] % values.size] if values.ndim else values)


def _triangle(n: int, k: int, m: int | None, lower: bool) -> tuple[Array, ...]:
    rows, columns, k = (static_int(x, "a triangle's size") for x in (n, n if m is None else m, k))
    k = max(-rows, min(k, columns))
    below = sum(min(max(row + k + lower, 0), columns) for row in range(rows))
    offsets = diagonal_offsets(rows, columns)
    if lower:
        return nonzero(offsets <= k, size=below)
    return nonzero(offsets >= k, size=rows * columns - below)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns that are on and below diagonal `k` of an `n` by `m` matrix."""
    return _triangle(n, k, m, lower=True)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and columns that are on and above diagonal `k` of an `n` by `m` matrix."""
    return _triangle(n, k, m, lower=False)


def _sides(arr: ArrayLike, function: str) -> tuple[int, ...]:
    if len(sides := shape(arr)) != 2:
        raise ValueError(f"{function} needs a matrix, but got the shape {sides}.")
    return sides


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = _sides(arr, "tril_indices_from")
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = _sides(arr, "triu_indices_from")
    return triu_indices(rows, k, columns)


def mask_indices(
    n: int, mask_func: Callable[[Array, int], Array], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The rows and columns that `mask_func(matrix, k)`, such as `triu`, keeps of a square."""
    return nonzero(mask_func(ones((n, n), int), k), size=size)


@fused("N", "increasing")
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """A row for each element of a vector, holding its first `N` powers, the highest first."""
    x = operand(x, "vander")
    count = x.size if N is None else static_int(N, "the `N` of vander")
    if x.ndim != 1 or count < 0:
        raise ValueError(f"vander needs a vector and N >= 0, but got {x.shape} and {N}.")
    exponents = positions(count) if increasing else count - 1 - positions(count)
    return convert(x[:, None] ** exponents, x.dtype)
