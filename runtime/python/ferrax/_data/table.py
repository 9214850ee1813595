"""The Table class."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, overload

import numpy as np

from ferrax import _dtypes
from ferrax._core import Array
from ferrax._data import display
from ferrax._data.schema import FeatureType, Key, Labels, Schema, listed, translate
from ferrax._data.storage import (
    Columns,
    Host,
    Matrix,
    Rows,
    Sparse,
    Store,
    as_columns,
    first_rounded,
    read_only,
    share,
)
from ferrax._sites import warn
from ferrax._types import DTypeLike


class Table:
    """Rows of numbers, with a name, a type and perhaps category labels for each column.

    `ferrax.data.table` makes one, and it never changes. A missing value is NaN, and a category is
    its code.

    >>> t = fx.data.table([[1, 0.5], [2, None], [3, 4.0]], feature_names=["id", "size"])
    >>> t["size"]
    Array([0.5, nan, 4. ], dtype=float32)
    >>> t[1:].drop("size").values
    Array([[2.],
           [3.]], dtype=float32)
    """

    # Pickles name the class, so they get its public name.
    __module__ = "ferrax.data"

    def __init__(self, store: Store, schema: Schema, beside: "Table | None" = None) -> None:
        self._store, self._schema = store, schema
        # Columns that go with the rows but are not features: "label" and "qid".
        self._beside = beside

    def __getstate__(self) -> tuple[Any, ...]:
        """Plain data, so that pickles outlive the private modules."""
        store, schema = (
            {field.name: getattr(part, field.name) for field in fields(part)}
            for part in (self._store, self._schema)
        )
        return type(self._store).__name__, store, schema, self._beside

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        kind, store, schema, self._beside = state
        self._store = {"Matrix": Matrix, "Columns": Columns, "Sparse": Sparse}[kind](**store)
        self._schema = Schema(**schema)

    @property
    def shape(self) -> tuple[int, int]:
        """How many rows and columns there are."""
        return self._store.shape

    def __len__(self) -> int:
        return self._store.shape[0]

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns' names, or None if the source had none."""
        return self._schema.names

    @property
    def feature_types(self) -> tuple[FeatureType, ...]:
        """For each column: "int", "float", "i" (boolean), "q" (quantity) or "c" (category)."""
        return self._schema.types

    @property
    def categories(self) -> dict[Key, Labels]:
        """The labels of each category column, by its name or else its position.

        Code `k` stands for the label at `k`.
        """
        return dict(self._schema.categories)

    @property
    def _labels(self) -> Mapping[int, Labels]:
        return self._schema.labels

    @property
    def is_sparse(self) -> bool:
        """Whether only the entries that are present are stored."""
        return isinstance(self._store, Sparse)

    @property
    def nbytes(self) -> int:
        """The size of the stored columns."""
        return self._store.nbytes

    @property
    def label(self) -> Array | None:
        """The column that `label=` took out, or the labels of a LIBSVM file."""
        return None if self._beside is None else self._beside["label"]

    @property
    def label_categories(self) -> Labels | None:
        """What the codes in `label` stand for, if it is a category."""
        return None if self._beside is None else self._beside._labels.get(0)

    @property
    def qid(self) -> Array | None:
        """The query of each row, if a LIBSVM file gave it."""
        return self._beside["qid"] if self._beside is not None and "qid" in self._beside else None

    @cached_property
    def values(self) -> Array:
        """All columns as one float32 matrix. It warns if that rounds an integer."""
        return share(self._matrix(np.dtype(np.float32)))

    def to_array(self, dtype: DTypeLike = None) -> Array:
        """All columns as one matrix, of float32 or, if x64 is enabled, of float64."""
        target = _dtypes.requested(dtype, "to_array") if dtype is not None else _default(float)
        if target == np.float32:
            return self.values
        if target.kind not in "biufc":
            return self.values.astype(target)
        return share(self._matrix(target))

    def __ferrax_array__(self, dtype: DTypeLike = None, name: str | None = None) -> Array:
        if self._labels and name == "an operation":
            raise TypeError(
                "a table with categories is not an array: its codes would lose their labels.\n"
                "Fix: pass table.values for its own codes, or forest.encode(table) for a forest's."
            )
        return self.to_array(dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        if dtype is None or np.dtype(dtype) == np.float32:
            return np.array(self.values, copy=copy)
        return np.array(read_only(self._matrix(np.dtype(dtype))), copy=copy)

    def _matrix(self, dtype: np.dtype[Any]) -> Host:
        store = self._store
        if dtype.kind == "f":
            self._warn_of_rounding(dtype)
            return _narrowed(store.matrix, dtype)
        if dtype.kind == "c":
            return self._matrix(np.finfo(dtype).dtype).astype(dtype)
        if dtype.kind not in "biu":
            return self._matrix(np.dtype(np.float64)).astype(dtype)
        if isinstance(store, Columns):
            return Columns([_exactly(x, dtype) for x in store.arrays], len(self)).matrix(dtype)
        if isinstance(store, Matrix):
            return _exactly(store.array, dtype)
        if len(store.data) < len(self) * store.width:
            raise ValueError(f"the table has absent entries, which {dtype} cannot mark as missing.")
        return _exactly(store.data.reshape(self.shape), dtype)

    def _warn_of_rounding(self, dtype: np.dtype[Any]) -> None:
        store, schema = self._store, self._schema
        if isinstance(store, Sparse):
            is_int = schema.usual_type == "int"
            unusual = [at for at, kind in schema.other_types.items() if (kind == "int") != is_int]
            if is_int or unusual:
                entries = np.isin(store.indices, unusual, invert=is_int)
                _check_rounding(store.data[entries], dtype, "the table")
        elif isinstance(store, Matrix) and not schema.other_types:
            if schema.usual_type == "int":
                _check_rounding(store.array, dtype, "the table")
        else:
            for position, kind in enumerate(schema.types):
                if kind == "int":
                    _check_rounding(store.column(position), dtype, schema.subject(position))

    def csr(self) -> tuple[Host, Host, Host]:
        """The float32 values, int32 columns and int64 row starts of a sparse table, read-only."""
        if not isinstance(store := self._store, Sparse):
            raise ValueError("this table is dense.\nFix: use its .values.")
        self._warn_of_rounding(np.dtype(np.float32))
        data = _narrowed(lambda dtype: np.asarray(store.data, dtype), np.dtype(np.float32))
        return read_only(data), read_only(store.indices), read_only(store.indptr)

    def to_scipy(self) -> Any:
        """A sparse table as a SciPy `csr_array`, in which absent entries read as zeros."""
        from scipy.sparse import csr_array  # type: ignore[import-untyped]

        data, indices, indptr = self.csr()
        # SciPy would otherwise widen the indices to match.
        starts = indptr.astype(np.int32) if indptr[-1] < 2**31 else indptr
        return csr_array((data, indices, starts), shape=self.shape)

    def to_pandas(self) -> Any:
        """A copy as a pandas frame, with labels for codes and with no number rounded."""
        import pandas as pd  # type: ignore[import-untyped]

        def convert(position: int) -> Any:
            if (labels := self._labels.get(position)) is None:
                return self._typed(position)
            codes = np.nan_to_num(self._store.column(position), nan=-1).astype(np.int32)
            return pd.Categorical.from_codes(codes, list(labels))

        columns = {self._schema.key(at): convert(at) for at in range(self.shape[1])}
        return pd.DataFrame(columns, index=range(len(self)))

    def _typed(self, position: int) -> Host:
        """A column as integers or bools if its type says so and it has no gaps."""
        numbers, kind = self._store.column(position), self._schema.type(position)
        if kind in ("float", "q"):
            return numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)
        if numbers.dtype.kind != "f":
            return numbers
        with np.errstate(invalid="ignore"):
            whole = numbers.astype(bool if kind == "i" else np.int64)
        return whole if np.array_equal(whole, numbers) else numbers

    def column(self, key: Key) -> Array:
        """One column, by name or position.

        Integers, codes and booleans come as such, or as floats if one of them is missing.
        """
        position = self._schema.position(key)
        numbers, subject = self._typed(position), self._schema.subject(position)
        dtype = _default(numbers.dtype)
        if dtype.kind == "f":
            if self._schema.type(position) == "int":
                _check_rounding(numbers, dtype, subject)
            return share(_narrowed(lambda dtype: np.ascontiguousarray(numbers, dtype), dtype))
        narrow = np.ascontiguousarray(numbers, dtype)
        if dtype != numbers.dtype and len(lost := numbers[narrow != numbers]):
            raise OverflowError(
                f"{subject} holds {lost[0]}, which does not fit {dtype}.\n"
                'Fix: call config.update("jax_enable_x64", True), or use .to_pandas().'
            )
        return share(narrow)

    def select(self, *columns: Key | Sequence[Key]) -> "Table":
        """These columns, in this order."""
        return self._columns(self._schema.positions(_flattened(columns)))

    def drop(self, *columns: Key | Sequence[Key]) -> "Table":
        """All columns but these."""
        dropped = self._schema.positions(_flattened(columns))
        return self._columns(np.delete(np.arange(self.shape[1]), dropped))

    def split(self, label: Key) -> tuple["Table", Array]:
        """The other columns, and this one as an array.

        >>> features, y = fx.data.table([[0.5, 1], [1.5, 0]]).split(-1)
        >>> features.shape, y
        ((2, 1), Array([1, 0], dtype=int32))
        """
        return self.drop(label), self.column(label)

    def recode(self, categories: Mapping[Key, Sequence[Any]]) -> "Table":
        """The same table with its codes following other labels, such as a training set's.

        A label of this table that the others lack is an error, even if no row uses it. Columns
        that have no labels stay as they are.
        """
        schema, store = self._schema, self._store
        wanted = {schema.position(key): tuple(labels) for key, labels in categories.items()}
        changed = {at: new for at, new in wanted.items() if schema.labels.get(at, new) != new}
        if not changed or isinstance(store, Sparse):
            return self
        columns = as_columns(store)
        for position, labels in changed.items():
            codes = {label: code for code, label in enumerate(labels)}
            if unseen := [label for label in schema.labels[position] if label not in codes]:
                raise ValueError(
                    f"{schema.subject(position)} has the unseen category {listed(unseen)}. "
                    f"The known ones are {listed(labels)}.\n"
                    "Fix: read unseen labels as gaps with missing=[...]."
                )
            new_codes = [codes[label] for label in schema.labels[position]]
            columns[position] = translate(columns[position], new_codes)
        recoded = replace(schema, labels={**schema.labels, **changed})
        return Table(Columns(columns, len(self)), recoded, self._beside)

    def _columns(self, positions: Host) -> "Table":
        return Table(self._store.columns(positions), self._schema.select(positions), self._beside)

    def _rows(self, rows: Rows) -> "Table":
        beside = None if self._beside is None else self._beside._rows(rows)
        return Table(self._store.rows(rows), self._schema, beside)

    def __contains__(self, name: object) -> bool:
        return name in (self._schema.names or ())

    @overload
    def __getitem__(self, key: str | tuple[Any, Key]) -> Array: ...
    @overload
    def __getitem__(self, key: Any) -> "Table": ...
    def __getitem__(self, key: Any) -> "Array | Table":
        """A name gives a column, and names a table. Anything else chooses rows.

        `table[rows, columns]` does both.
        """
        if isinstance(key, str):
            return self.column(key)
        if isinstance(key, tuple):
            if len(key) != 2 or isinstance(key[0], str):
                raise IndexError("a table takes [rows, columns].\nFix: put names in a list.")
            part, columns = self._rows(_rows_of(key[0], len(self))), key[1]
            if isinstance(columns, slice):
                return part._columns(np.arange(*columns.indices(self.shape[1])))
            return part.select(columns) if np.ndim(columns) else part.column(columns)
        if isinstance(key, list) and key and isinstance(key[0], str):
            return self.select(key)
        return self._rows(_rows_of(key, len(self)))

    def __repr__(self) -> str:
        return display.text(self)

    def _repr_html_(self) -> str:
        return display.html(self)


def _default(dtype: Any) -> np.dtype[Any]:
    return _dtypes.canonicalize_dtype(_dtypes.to_dtype(dtype))


def _check_rounding(whole_numbers: Host, dtype: np.dtype[Any], subject: str) -> None:
    if lost := first_rounded(whole_numbers, dtype):
        warn(
            f"{subject} holds integers such as {lost}, which {dtype} rounds.\n"
            'Fix: drop it if it is an identifier, or accept this with the feature type "float".'
        )


def _narrowed(cast: Any, dtype: np.dtype[Any]) -> Host:
    overflows: list[str] = []
    with np.errstate(over="call", call=lambda kind, _: overflows.append(kind)):
        result: Host = cast(dtype)
    if overflows:
        warn(f"the table holds numbers too large for {dtype}, which become infinite.")
    return result


def _exactly(numbers: Host, dtype: np.dtype[Any]) -> Host:
    with np.errstate(invalid="ignore"):
        cast = numbers.astype(dtype, order="C")
    # A float this large may stand for an integer that was rounded.
    is_coarse = numbers.dtype.kind == "f" and abs(numbers) >= 2**53
    if len(lost := numbers[(cast != numbers) | is_coarse]):
        raise ValueError(f"the table holds {lost[0]}, which does not convert exactly to {dtype}.")
    return cast


def _flattened(keys: Iterable[Any]) -> list[Key]:
    return [key for item in keys for key in (item if np.ndim(item) else [item])]


def _rows_of(key: Any, length: int) -> Rows:
    if isinstance(key, slice):
        return key
    rows = np.atleast_1d(np.asarray(key))
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise IndexError(
            f"rows are chosen by a slice, positions or a mask, not {rows.dtype}{list(rows.shape)}."
        )
    if rows.dtype.kind == "b":
        if len(rows) != length:
            raise IndexError(f"the mask has {len(rows)} entries, but there are {length} rows.")
        return np.flatnonzero(rows)
    if len(outside := rows[(rows < -length) | (rows >= length)]):
        raise IndexError(f"there is no row {outside[0]} among {length}.")
    rows = rows.astype(np.intp)
    return np.where(rows < 0, rows + length, rows)
