"""The functions named for a format. Most are those of `lax`, sparsified, and take any format."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ferrax._core import Array
from ferrax._src.base.shapes import broadcast_shapes, to_shape
from ferrax._src.base.sites import here
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape
from ferrax._src.lax import api as lax
from ferrax._src.lax.basics import checked_axes
from ferrax._src.lax.common import filled
from ferrax._src.lax.products import DotDimensionNumbers
from ferrax._src.numpy import api as jnp
from ferrax._src.sparse import products, shaping
from ferrax._src.sparse.base import JAXSparse, sparsify
from ferrax._src.sparse.dense import read_places
from ferrax._src.sparse.duplicates import is_first_at_its_place
from ferrax._src.sparse.formats import BCOO, BCSR
from ferrax._src.sparse.positions import masked
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.inspection import eval_shape

Batched = TypeVar("Batched", BCOO, BCSR)


def bcoo_fromdense(
    mat: ArrayLike,
    *,
    nse: int | None = None,
    n_batch: int = 0,
    n_dense: int = 0,
    index_dtype: DTypeLike = np.int32,
) -> BCOO:
    """`BCOO.fromdense`."""
    return BCOO.fromdense(mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype)


def bcsr_fromdense(
    mat: ArrayLike,
    *,
    nse: int | None = None,
    n_batch: int = 0,
    n_dense: int = 0,
    index_dtype: DTypeLike = np.int32,
) -> BCSR:
    """`BCSR.fromdense`."""
    return BCSR.fromdense(mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype)


def bcoo_todense(mat: JAXSparse) -> Array:
    """`mat.todense()`."""
    return mat.todense()


def bcoo_sort_indices(mat: BCOO) -> BCOO:
    """`mat.sort_indices()`."""
    return mat.sort_indices()


def bcoo_sum_duplicates(mat: Batched, nse: int | None = None) -> Batched:
    """`mat.sum_duplicates`, which here keeps entries that are zero."""
    return mat.sum_duplicates(nse, remove_zeros=False)


def bcoo_eliminate_zeros(mat: Batched, nse: int | None = None) -> Batched:
    """`mat.sum_duplicates`, which drops entries that are zero."""
    return mat.sum_duplicates(nse)


def bcoo_update_layout(
    mat: BCOO,
    *,
    n_batch: int | None = None,
    n_dense: int | None = None,
    on_inefficient: str | None = "error",
) -> BCOO:
    """`mat.update_layout`."""
    return mat.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=on_inefficient)


@fused("assume_unique")
def _extracted(sparr: BCOO | BCSR, x: Array, assume_unique: bool) -> Array:
    m = sparr._entries()
    values = read_places(m, x)
    return values if assume_unique else masked(is_first_at_its_place(m), values)


def bcoo_extract(sparr: BCOO, arr: ArrayLike, *, assume_unique: bool | None = None) -> BCOO:
    """The elements of `arr` at the indices of `sparr`. Of duplicates only the first gets a value,
    unless `assume_unique`, which by default is what `sparr` promises."""
    if not isinstance(sparr, BCOO):
        raise TypeError(f"{here()}bcoo_extract needs a BCOO first, not {type(sparr).__name__}.")
    if (x := jnp.asarray(arr)).shape != sparr.shape:
        raise ValueError(f"{here()}bcoo_extract cannot read {x.aval} at the indices of {sparr!r}.")
    is_unique = sparr.unique_indices if assume_unique is None else assume_unique
    return sparr._with_data(_extracted(sparr, x, bool(is_unique)))


def _pattern(format: type[Batched], indices: Sequence[Any], n_batch: int, shape: Shape) -> Batched:
    """Zeros at these indices."""
    first = jnp.asarray(indices[0])
    n_sparse = first.shape[-1] if format is BCOO else 2
    data = filled(first.shape[: n_batch + 1] + shape[n_batch + n_sparse :], False, np.dtype(bool))
    return format((data, *indices), shape=shape)


def bcsr_extract(indices: ArrayLike, indptr: ArrayLike, mat: ArrayLike) -> Array:
    """The elements of `mat` at the indices of a BCSR."""
    x = jnp.asarray(mat)
    return _extracted(_pattern(BCSR, (indices, indptr), jnp.ndim(indices) - 1, x.shape), x, True)


def _frozen(numbers: DotDimensionNumbers) -> Any:
    return tuple(tuple(to_shape(axes, "dot_general") for axes in pair) for pair in numbers)


def _dot(lhs: Any, rhs: Any, numbers: Any, preferred: DTypeLike) -> Any:
    return sparsify(lambda a, b: lax.dot_general(a, b, numbers, None, preferred))(lhs, rhs)


_compiled_dot = fused("numbers", "preferred")(_dot)


def bcoo_dot_general(
    lhs: JAXSparse | ArrayLike,
    rhs: JAXSparse | ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: Any = None,
) -> Any:
    """As `lax.dot_general`. The result is sparse if both factors are."""
    # The size of a sparse result may come from the indices.
    is_sparse = isinstance(lhs, JAXSparse) and isinstance(rhs, JAXSparse)
    dot = _dot if is_sparse else _compiled_dot
    return dot(lhs, rhs, _frozen(dimension_numbers), preferred_element_type)


@fused("numbers")
def _sampled(a: Array, b: Array, indices: Array, numbers: Any) -> Array:
    result = eval_shape(lambda a, b: lax.dot_general(a, b, numbers), a, b)
    m = _pattern(BCOO, [indices], indices.ndim - 2, result.shape)._entries()
    return products.sampled_dot(a.astype(result.dtype), b.astype(result.dtype), m, numbers)


def bcoo_dot_general_sampled(
    A: ArrayLike, B: ArrayLike, indices: ArrayLike, *, dimension_numbers: DotDimensionNumbers
) -> Array:
    """The `dot_general` of dense arrays at the `indices` of a BCOO, without computing the rest."""
    a, b, places = map(jnp.asarray, (A, B, indices))
    return _sampled(a, b, places, _frozen(dimension_numbers))


def bcoo_multiply_dense(sp_mat: BCOO, v: ArrayLike) -> Array:
    """The `data` of the elementwise product, which has the indices of `sp_mat`."""
    if broadcast_shapes(sp_mat.shape, jnp.shape(v)) != sp_mat.shape:
        raise ValueError(f"{here()}the shape {jnp.shape(v)} does not broadcast to {sp_mat!r}.")
    data: Array = (sp_mat * v).data
    return data


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> Any:
    """The elementwise product."""
    return lhs * rhs


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over these axes. It is sparse even if it has none left."""
    m = shaping.reduce_sum(mat._entries(), checked_axes("bcoo_reduce_sum", axes, mat.ndim))
    return BCOO._from_entries(m, mat._index_dtype)


def bcoo_transpose(mat: JAXSparse, *, permutation: Sequence[int]) -> Any:
    """As `lax.transpose`."""
    return sparsify(lax.transpose)(mat, permutation=permutation)


def bcoo_broadcast_in_dim(
    mat: JAXSparse,
    *,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    sharding: Any = None,
) -> Any:
    """As `lax.broadcast_in_dim`."""
    return sparsify(lambda x: lax.broadcast_in_dim(x, shape, broadcast_dimensions))(mat)


def bcoo_concatenate(operands: Sequence[JAXSparse], *, dimension: int) -> Any:
    """As `lax.concatenate`."""
    return sparsify(lax.concatenate)(list(operands), dimension=dimension)


def bcoo_reshape(
    mat: JAXSparse,
    *,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    sharding: Any = None,
) -> Any:
    """As `lax.reshape`."""
    return sparsify(lax.reshape)(mat, new_sizes=new_sizes, dimensions=dimensions)


def bcoo_rev(operand: JAXSparse, dimensions: Sequence[int]) -> Any:
    """As `lax.rev`."""
    return sparsify(lax.rev)(operand, dimensions=dimensions)


def bcoo_squeeze(arr: JAXSparse, *, dimensions: Sequence[int]) -> Any:
    """As `lax.squeeze`."""
    return sparsify(lax.squeeze)(arr, dimensions=dimensions)


def bcoo_slice(
    mat: JAXSparse,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Any:
    """As `lax.slice`."""
    return sparsify(lambda x: lax.slice(x, start_indices, limit_indices, strides))(mat)


def bcoo_dynamic_slice(mat: JAXSparse, start_indices: Any, slice_sizes: Sequence[int]) -> Any:
    """As `lax.dynamic_slice`."""
    return sparsify(lambda x: lax.dynamic_slice(x, start_indices, slice_sizes))(mat)


def bcoo_gather(
    operand: JAXSparse,
    start_indices: ArrayLike,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    **options: Any,
) -> Any:
    """As `lax.gather`."""
    numbers = {"dimension_numbers": dimension_numbers, "slice_sizes": slice_sizes}
    return sparsify(lax.gather)(operand, start_indices, **numbers, **options)


def bcoo_conv_general_dilated(
    lhs: JAXSparse | ArrayLike, rhs: JAXSparse | ArrayLike, **options: Any
) -> Any:
    """As `lax.conv_general_dilated`, without groups. The result is sparse."""
    return sparsify(lax.conv_general_dilated)(lhs, rhs, **options)


bcsr_broadcast_in_dim, bcsr_concatenate = bcoo_broadcast_in_dim, bcoo_concatenate
bcsr_dot_general = bcoo_dot_general
bcsr_eliminate_zeros, bcsr_sum_duplicates = bcoo_eliminate_zeros, bcoo_sum_duplicates
bcsr_todense = coo_todense = csr_todense = bcoo_todense
