"""BCOO and BCSR, the formats with batch and dense axes."""

import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ferrax._core import Array, Symbol, bind
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.base import dtypes
from ferrax._src.base.pytree_nodes import register_pytree_node_class
from ferrax._src.base.shapes import broadcast, convert
from ferrax._src.base.sites import here, warn, warn_unless_library
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape
from ferrax._src.lax.basics import INT64
from ferrax._src.lax.common import INT32, filled, resized, stacked, static_int
from ferrax._src.lax.layout import unstack
from ferrax._src.numpy import api as jnp
from ferrax._src.sparse import dense, duplicates
from ferrax._src.sparse.base import JAXSparse, SparseEfficiencyError, SparseEfficiencyWarning
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.layout import with_layout
from ferrax._src.sparse.positions import owners, put, running_count
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.shaped_nodes import SHAPED_NODES


def as_column(indices: Array, size: int) -> Array:
    """In a dtype that can index. A negative index counts from the end."""
    column = convert(indices, INT64 if indices.dtype.itemsize == 8 else INT32)
    if indices.dtype.kind == "u":
        return column
    return bind("select", (column < 0) & (column >= -size), column + size, column)


def as_indices(x: Array, dtype: DTypeLike, largest: int) -> Array:
    """In the dtype that was asked for, or a wider one if that cannot hold `largest`."""
    asked = dtypes.requested(dtype, "sparse arrays", INT32)
    if asked.kind not in "iu":
        raise TypeError(f"{here()}the indices of a sparse array must be integers, not {asked}.")
    fits = largest <= np.iinfo(asked).max
    return convert(x, asked if fits else counting_dtype(largest, "a sparse array"))


def check_layout(shape: Shape, n_batch: int, n_dense: int) -> None:
    if min(n_batch, n_dense) < 0 or n_batch + n_dense > len(shape):
        raise ValueError(
            f"{here()}an array of shape {shape} cannot have {n_batch} batch axes and {n_dense} "
            "dense ones."
        )


def _entry_count(nse: int | None, slots: Array, function: str) -> int:
    """What was asked for, or else as many as are needed."""
    use = f"the number of entries to store, as {function} got no static nse"
    if nse is None:
        return static_int(duplicates.slots_used(slots), use)
    if (nse := static_int(nse, use)) < 0:
        raise ValueError(f"{here()}{function} needs an nse of 0 or more, but got {nse}.")
    if not isinstance(slots, Symbol) and (used := int(duplicates.slots_used(slots))) > nse:
        warn_unless_library(f"{function} drops entries: there are {used}, and nse is {nse}.")
    return nse


def entries_of_dense(mat: ArrayLike, nse: int | None, n_batch: int, n_dense: int) -> Entries:
    x = jnp.asarray(mat)
    check_layout(x.shape, n_batch, n_dense)
    slots = dense.nonzero_slots(x, n_batch, n_dense)
    return dense.from_dense(x, slots, _entry_count(nse, slots, "fromdense"), n_batch, n_dense)


class _Batched(JAXSparse):
    """An array whose axes are batch, then sparse, then dense."""

    indices: Array
    indices_sorted: bool
    unique_indices: bool
    _buffer_names: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        args: Sequence[ArrayLike],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)
        if not isinstance(args, tuple | list) or len(args) != len(self._buffer_names):
            name = type(self).__name__
            raise ValueError(
                f"{here()}{name} takes the tuple ({', '.join(self._buffer_names)}).\n"
                f"Fix: for a dense array, use {name}.fromdense."
            )
        vars(self).update(zip(self._buffer_names, map(jnp.asarray, args), strict=True))
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices
        self._check()

    def tree_flatten(self) -> tuple[tuple[Any, ...], Any]:
        """The buffers, and the shape with the promises about the indices."""
        buffers = operator.attrgetter(*self._buffer_names)(self)
        return buffers, (self.shape, self.indices_sorted, self.unique_indices)

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> Self:
        """Nothing is checked, since transformations put anything in the place of the buffers."""
        self = object.__new__(cls)
        vars(self).update(zip(cls._buffer_names, children, strict=True))
        self.shape, self.indices_sorted, self.unique_indices = aux_data
        return self

    @property
    def n_batch(self) -> int:
        """The number of leading axes that have a list of entries for each index."""
        raise NotImplementedError

    @property
    def n_sparse(self) -> int:
        """The number of axes that the entries have indices for."""
        raise NotImplementedError

    @property
    def n_dense(self) -> int:
        """The number of trailing axes that each entry holds whole."""
        return self.data.ndim - 1 - self.n_batch

    @property
    def nse(self) -> int:
        """The number of entries in each member of the batch, padding and duplicates included."""
        return self.indices.shape[self.n_batch]

    def _index_shapes(self) -> list[Shape]:
        """What the index arrays must have after their batch axes."""
        raise NotImplementedError

    def _check(self) -> None:
        _, *indices = buffers = self.tree_flatten()[0]
        name, n_batch = type(self).__name__, self.n_batch
        if any(x.dtype.kind not in "iu" for x in indices):
            raise TypeError(f"{here()}the indices of a {name} must be integers: {indices[0].aval}.")
        if 0 <= n_batch <= self.ndim - self.n_sparse:
            rests = [(self.nse, *self.shape[n_batch + self.n_sparse :]), *self._index_shapes()]
            if [x.shape[n_batch:] for x in buffers] == rests and all(
                x.shape[axis] in (1, self.shape[axis]) for x in buffers for axis in range(n_batch)
            ):
                return
        given = ", ".join(f"{k} {x.shape}" for k, x in zip(self._buffer_names, buffers))  # noqa: B905
        raise ValueError(
            f"{here()}a {name} of shape {self.shape} cannot have {given}.\n"
            f"Fix: give {self._expected}."
        )

    _expected: ClassVar[str]

    def _listed(self, columns: Sequence[Array], given: Sequence[Array], format: str) -> Entries:
        # Without indices, all the entries of a member are at one place.
        is_unique = self.unique_indices and (bool(columns) or self.nse < 2)
        flags = bool(self.indices_sorted), bool(is_unique)
        m = Entries(self.data, tuple(columns), self.shape, self.n_batch, *flags)
        is_plain = self.ndim == self.n_sparse == 2 and all(x.dtype is INT32 for x in given)
        return m.replace(given=tuple(given), format=format) if is_plain else m

    def _details(self) -> str:
        self._check()
        counts = {"n_batch": self.n_batch, "n_dense": self.n_dense}
        return ", ".join([f"nse={self.nse}", *(f"{k}={n}" for k, n in counts.items() if n)])

    def _check_mapped(self, axis: int) -> None:
        if not 0 <= axis < self.n_batch:
            raise ValueError(
                f"{here()}vmap maps only the batch axes of a sparse array, counted from the front, "
                f"and axis {axis} is none.\nFix: make the array with n_batch, or give None for it."
            )

    def _as_example(self, axis: int) -> Self:
        """For `vmap`: the shape of one example, and buffers that have all of them on `axis`."""
        self._check_mapped(axis)
        buffers, (shape, *flags) = self.tree_flatten()
        whole = [broadcast(x, resized(x.shape, axis, shape[axis])) for x in buffers]
        return self.tree_unflatten((resized(shape, axis), *flags), whole)

    def _as_batch(self, axis: int) -> Self:
        """Undoes `_as_example`."""
        self._check_mapped(axis)
        buffers, (shape, *flags) = self.tree_flatten()
        shape = (*shape[:axis], self.data.shape[axis], *shape[axis:])
        return self.tree_unflatten((shape, *flags), buffers)

    @classmethod
    def fromdense(
        cls,
        mat: ArrayLike,
        *,
        nse: int | None = None,
        index_dtype: DTypeLike = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> Self:
        """The elements that are not zero. Under `jit` and `vmap`, `nse` must say how many to store:
        padding makes up the number, and any beyond it are dropped."""
        result = cls._from_entries(entries_of_dense(mat, nse, n_batch, n_dense), index_dtype)
        result.unique_indices = True
        return result

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> Self:
        """Sorted, with one entry for each place. `nse` is as for `fromdense`. With `remove_zeros`,
        entries that are zero are dropped first."""
        m = duplicates.without_zeros(self._entries()) if remove_zeros else self._entries()
        slots = duplicates.sorted_slots(m)
        m = duplicates.merge(m, slots, _entry_count(nse, slots, "sum_duplicates"))
        return self._from_entries(m.replace(is_unique=True), self._index_dtype)


def _check_scipy(mat: Any, name: str, n_batch: int, n_dense: int) -> None:
    if not hasattr(mat, "tocoo"):
        raise TypeError(
            f"{here()}from_scipy_sparse needs a SciPy sparse array, not {type(mat).__name__}.\n"
            f"Fix: for a dense array, use {name}.fromdense."
        )
    if n_batch or n_dense:
        raise NotImplementedError(
            f"{here()}from_scipy_sparse makes no batch or dense axes.\n"
            "Fix: call update_layout on a BCOO."
        )


def _host_indices(x: Any, dtype: DTypeLike, largest: int) -> Array:
    return as_indices(jnp.asarray(x, counting_dtype(largest, "a sparse array")), dtype, largest)


@fused("sizes")
def _columns(indices: Sequence[Array], sizes: Shape) -> list[Array]:
    return list(map(as_column, indices, sizes))


@fused("dtype")
def _stacked(m: Entries, dtype: DTypeLike) -> Array:
    columns = [as_indices(c, dtype, max(m.sparse_shape)) for c in m.columns]
    if columns:
        return stacked(columns, -1)
    return as_indices(filled((*m.data.shape[: m.n_batch + 1], 0), 0, INT32), dtype, 0)


@register_pytree_node_class
class BCOO(_Batched):
    """A sparse array as a list of entries: `BCOO((data, indices), shape=shape)`.

    `data` has the shape `(*batch, nse, *dense)`, and `indices` has `(*batch, nse, n_sparse)`.
    Entries at one place add up, and one with an index out of range is padding. `unique_indices` is
    a promise that saves work. `indices_sorted` is only passed on.

    >>> a = BCOO((jnp.array([1.0, 2.0]), jnp.array([[0, 1], [1, 2]])), shape=(2, 3))
    >>> a @ jnp.arange(3.0)
    Array([1., 4.], dtype=float32)
    """

    _buffer_names = ("data", "indices")
    _expected = "data of shape (*batch, nse, *dense) and indices of shape (*batch, nse, n_sparse)"

    @property
    def n_batch(self) -> int:
        """The number of leading axes that have a list of entries for each index."""
        return self.indices.ndim - 2

    @property
    def n_sparse(self) -> int:
        """The number of axes that the entries have indices for."""
        return self.indices.shape[-1]

    def _index_shapes(self) -> list[Shape]:
        return [(self.nse, self.n_sparse)]

    def _entries(self) -> Entries:
        self._check()
        sizes = self.shape[self.n_batch : self.n_batch + self.n_sparse]
        given = unstack(self.indices, -1)
        return self._listed(_columns(given, sizes), given, "coo")

    @staticmethod
    def _can_hold(m: Entries) -> bool:
        return True

    @classmethod
    def _from_entries(cls, m: Entries, index_dtype: DTypeLike) -> Self:
        buffers = m.data, _stacked(m, index_dtype)
        return cls.tree_unflatten((m.shape, m.is_sorted, m.is_unique), buffers)

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: DTypeLike = None, n_dense: int = 0, n_batch: int = 0
    ) -> Self:
        """A copy of a SciPy sparse array or matrix of any format."""
        _check_scipy(mat, "BCOO", n_batch, n_dense)
        coo = mat.tocoo()
        places = np.stack(getattr(coo, "coords", None) or (coo.row, coo.col), -1)
        return cls((coo.data, _host_indices(places, index_dtype, max(coo.shape))), shape=coo.shape)

    def sort_indices(self) -> Self:
        """With the entries in row-major order."""
        result = self._from_entries(duplicates.sort_entries(self._entries()), self._index_dtype)
        result.unique_indices = self.unique_indices
        return result

    def update_layout(
        self,
        *,
        n_batch: int | None = None,
        n_dense: int | None = None,
        on_inefficient: str | None = "error",
    ) -> Self:
        """The same array with other numbers of batch and dense axes. More of either multiplies the
        stored values, so it is an "error", unless `on_inefficient` is "warn" or None."""
        if on_inefficient not in ("error", "warn", None):
            raise ValueError(f'on_inefficient must be "error", "warn" or None: {on_inefficient!r}.')
        n_batch = self.n_batch if n_batch is None else operator.index(n_batch)
        n_dense = self.n_dense if n_dense is None else operator.index(n_dense)
        check_layout(self.shape, n_batch, n_dense)
        new = self.shape[self.n_batch : n_batch]
        new += self.shape[self.ndim - n_dense : self.ndim - self.n_dense]
        if on_inefficient and any(size > 1 for size in new):
            message = (
                f"n_batch={n_batch} and n_dense={n_dense} store many zeros for {self!r}.\n"
                "Fix: pass on_inefficient=None if that is meant."
            )
            if on_inefficient == "error":
                raise SparseEfficiencyError(f"{here()}{message}")
            warn(message, SparseEfficiencyWarning)
        m = with_layout(self._entries(), n_batch, n_dense)
        return self._from_entries(m, self._index_dtype)


@fused("width")
def _expand_rows(indices: Array, indptr: Array, width: int) -> list[Array]:
    """The row and the column of each entry."""
    rows = owners(convert(indptr[..., 1:], INT32), indices.shape[-1])
    return jnp.broadcast_arrays(rows, as_column(indices, width))


@fused("dtype")
def _compress_rows(m: Entries, dtype: DTypeLike) -> tuple[Array, Array, Array]:
    """The data, the indices and the row pointers."""
    m = duplicates.sort_entries(m.keeping(m.inside()))
    (rows, columns), (height, width) = m.columns, m.sparse_shape
    indptr = running_count(put(filled(rows.shape, 1, INT32), rows + 1, height + 1))
    largest = max(width, m.nse)
    return m.data, as_indices(columns, dtype, largest), as_indices(indptr, dtype, largest)


@register_pytree_node_class
class BCSR(_Batched):
    """A sparse array with compressed rows: `BCSR((data, indices, indptr), shape=shape)`.

    It has two sparse axes. Row `i` has the entries from `indptr[..., i]` to `indptr[..., i + 1]`,
    and `indices` has their columns. Those after the last row are padding. The rest is as in `BCOO`.

    >>> BCSR.fromdense(jnp.array([[0, 1, 2], [0, 0, 3]])).indptr
    Array([0, 2, 3], dtype=int32)
    """

    indptr: Array
    _buffer_names = ("data", "indices", "indptr")
    _expected = "the shapes (*batch, nse, *dense), (*batch, nse) and (*batch, rows + 1)"

    @property
    def n_batch(self) -> int:
        """The number of leading axes that have a list of entries for each index."""
        return self.indices.ndim - 1

    @property
    def n_sparse(self) -> int:
        """Always 2."""
        return 2

    def _index_shapes(self) -> list[Shape]:
        return [(self.nse,), (self.shape[self.n_batch] + 1,)]

    def _entries(self) -> Entries:
        self._check()
        columns = _expand_rows(self.indices, self.indptr, self.shape[self.n_batch + 1])
        return self._listed(columns, (self.indptr, self.indices), "csr")

    @staticmethod
    def _can_hold(m: Entries) -> bool:
        return len(m.columns) == 2

    @classmethod
    def _from_entries(cls, m: Entries, index_dtype: DTypeLike) -> Self:
        if not cls._can_hold(m):
            raise ValueError(
                f"{here()}a BCSR has two sparse axes, but this array would have {len(m.columns)}."
                "\nFix: make the others batch or dense axes, or use BCOO."
            )
        return cls.tree_unflatten((m.shape, True, m.is_unique), _compress_rows(m, index_dtype))

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: DTypeLike = None, n_dense: int = 0, n_batch: int = 0
    ) -> Self:
        """A copy of a SciPy sparse array or matrix of any format."""
        _check_scipy(mat, "BCSR", n_batch, n_dense)
        csr = mat.tocsr()
        largest = max(csr.shape[-1], csr.nnz)
        indices = (_host_indices(x, index_dtype, largest) for x in (csr.indices, csr.indptr))
        return cls((csr.data, *indices), shape=csr.shape)

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> Self:
        """From a BCOO that has two sparse axes."""
        return cls._from_entries(arr._entries(), arr._index_dtype)

    def to_bcoo(self) -> BCOO:
        """The same entries, each with its row."""
        return BCOO._from_entries(self._entries(), self._index_dtype)


JAXSparse._general = BCOO
SHAPED_NODES.update([BCOO, BCSR])
