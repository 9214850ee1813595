"""COO, CSR and CSC: plain matrices, without batch or dense axes."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ferrax._core import Array
from ferrax._src.base.pytree_nodes import register_pytree_node_class
from ferrax._src.base.sites import here
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.numpy import api as jnp
from ferrax._src.sparse import shaping
from ferrax._src.sparse.base import JAXSparse
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.formats import BCOO, BCSR, entries_of_dense


class _Matrix(JAXSparse):
    _buffer_names: ClassVar[tuple[str, ...]] = ("data", "indices", "indptr")

    def __init__(self, args: Sequence[ArrayLike], *, shape: Sequence[int]) -> None:
        super().__init__(args, shape=shape)
        vars(self).update(zip(self._buffer_names, map(jnp.asarray, args), strict=True))

    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        """The buffers, and the shape."""
        return tuple(getattr(self, name) for name in self._buffer_names), self.shape

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> Self:
        """Undoes `tree_flatten`."""
        self = object.__new__(cls)
        vars(self).update(zip(cls._buffer_names, children, strict=True), shape=aux_data)
        return self

    @classmethod
    def fromdense(
        cls, mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32
    ) -> Self:
        """As `BCOO.fromdense`."""
        return cls._from_entries(entries_of_dense(mat, nse, 0, 0), index_dtype)

    @classmethod
    def _from_entries(cls, m: Entries, index_dtype: DTypeLike) -> Self:
        if not cls._can_hold(m):
            raise ValueError(
                f"{here()}a {cls.__name__} is a plain matrix, so it cannot have the shape "
                f"{m.shape}, or batch or dense axes.\nFix: use BCOO."
            )
        return cls.tree_unflatten(m.shape, cls._buffers_of(m, index_dtype))

    @staticmethod
    def _buffers_of(m: Entries, index_dtype: DTypeLike) -> Sequence[Array]:
        return BCSR._from_entries(m, index_dtype).tree_flatten()[0]


@register_pytree_node_class
class COO(_Matrix):
    """A matrix as a list of entries: `COO((data, row, col), shape=shape)`."""

    row: Array
    col: Array
    _buffer_names = ("data", "row", "col")

    def __init__(
        self,
        args: Sequence[ArrayLike],
        *,
        shape: Sequence[int],
        rows_sorted: bool = False,
        cols_sorted: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)

    def _entries(self) -> Entries:
        return BCOO((self.data, jnp.stack([self.row, self.col], -1)), shape=self.shape)._entries()

    @staticmethod
    def _buffers_of(m: Entries, index_dtype: DTypeLike) -> Sequence[Array]:
        return m.data, *BCOO._from_entries(m, index_dtype).indices.T


@register_pytree_node_class
class CSR(_Matrix):
    """A matrix with compressed rows: `CSR((data, indices, indptr), shape=shape)`."""

    indices: Array
    indptr: Array

    def _entries(self) -> Entries:
        return BCSR(self.tree_flatten()[0], shape=self.shape)._entries()

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        """A CSC with the same buffers."""
        if axes is not None:
            return super().transpose(axes)
        return CSC(self.tree_flatten()[0], shape=self.shape[::-1])


@register_pytree_node_class
class CSC(_Matrix):
    """A matrix with compressed columns: `CSC((data, indices, indptr), shape=shape)`."""

    indices: Array
    indptr: Array

    def _entries(self) -> Entries:
        return shaping.transpose(self.T._entries(), (1, 0))

    @staticmethod
    def _buffers_of(m: Entries, index_dtype: DTypeLike) -> Sequence[Array]:
        return _Matrix._buffers_of(shaping.transpose(m, (1, 0)), index_dtype)

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        """A CSR with the same buffers."""
        if axes is not None:
            return super().transpose(axes)
        return CSR(self.tree_flatten()[0], shape=self.shape[::-1])


def _product(mat: JAXSparse, x: ArrayLike, transpose: bool, rank: int) -> Array:
    if jnp.ndim(x) != rank:
        raise ValueError(f"{here()}the dense factor needs {rank} axes, but has {jnp.ndim(x)}.")
    product: Array = (mat.T if transpose else mat) @ x
    return product


def coo_fromdense(
    mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32
) -> COO:
    """`COO.fromdense`."""
    return COO.fromdense(mat, nse=nse, index_dtype=index_dtype)


def csr_fromdense(
    mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32
) -> CSR:
    """`CSR.fromdense`."""
    return CSR.fromdense(mat, nse=nse, index_dtype=index_dtype)


def coo_matvec(mat: COO | CSR, v: ArrayLike, transpose: bool = False) -> Array:
    """`mat @ v`, or `mat.T @ v`, for a vector."""
    return _product(mat, v, transpose, 1)


def coo_matmat(mat: COO | CSR, B: ArrayLike, *, transpose: bool = False) -> Array:
    """`mat @ B`, or `mat.T @ B`, for a dense matrix."""
    return _product(mat, B, transpose, 2)


csr_matvec, csr_matmat = coo_matvec, coo_matmat
