"""The Table class."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any, overload

import numpy as np

from ferrax._core import Array
from ferrax._src import hooks
from ferrax._src.base import dtypes
from ferrax._src.base.types import DTypeLike
from ferrax._src.io.tables import casts
from ferrax._src.io.tables.codes import Codes
from ferrax._src.io.tables.labels import LabelError, codes_among
from ferrax._src.io.tables.schema import (
    FeatureType,
    Key,
    Labels,
    Schema,
    listed,
    numbered,
    translate,
)
from ferrax._src.io.tables.storage import (
    Columns,
    Host,
    Matrix,
    Rows,
    Sparse,
    Store,
    as_columns,
    read_only,
    share,
)
from ferrax._src.io.tables.times import Times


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
        schema = {name: value for name, value in schema.items() if value != {}}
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
        """Of each column: "int", "float", "i" (boolean), "q" (quantity), "c" (category), "time"."""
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
    def _schemas(self) -> tuple[Schema, Schema | None]:
        return self._schema, None if self._beside is None else self._beside._schema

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

    @property
    def values(self) -> Array:
        """All columns as one float32 matrix. Rounding an integer warns, and a time is an error."""
        # A new object, so that donating it leaves the table its own.
        return copy.copy(self._values)

    @cached_property
    def _values(self) -> Array:
        return share(self._matrix(np.dtype(np.float32)))

    def _for_trees(self) -> "Table":
        """With integers and times that may be rounded, since trees only compare their features."""
        exact = {self._schema.usual_type, *self._schema.other_types.values()} & {"int", "time"}
        return self._rounded if exact else self

    @cached_property
    def _rounded(self) -> "Table":
        def loose(kind: FeatureType) -> FeatureType:
            return "float" if kind in ("int", "time") else kind

        types = {at: loose(kind) for at, kind in self._schema.other_types.items()}
        schema = replace(self._schema, usual_type=loose(self._schema.usual_type), other_types=types)
        return Table(casts.in_seconds(self._store), replace(schema, zones={}), self._beside)

    def to_array(self, dtype: DTypeLike = None) -> Array:
        """All columns as one matrix, of float32 or, if x64 is enabled, of float64."""
        target = dtypes.requested(dtype, "to_array") if dtype is not None else _default(float)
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
        return casts.matrix(self._store, self._schema, dtype)

    def csr(self) -> tuple[Host, Host, Host]:
        """The float32 values, int32 columns and int64 row starts of a sparse table, read-only."""
        if not isinstance(store := self._store, Sparse):
            raise ValueError("this table is dense.\nFix: use its .values.")
        cast = partial(np.asarray, store.data)
        data = casts.to_floats(cast, store, self._schema, np.dtype(np.float32))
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
            if zone := self._schema.zones.get(position):
                return pd.DatetimeIndex(self._typed(position), tz="UTC").tz_convert(zone).array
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

    def column(self, key: Key) -> Any:
        """One column, by name or position: an array, or `Times`.

        Integers, codes and booleans come as such, or as floats if one of them is missing. Codes
        can be compared with their labels.
        """
        position, schema = self._schema.position(key), self._schema
        if schema.type(position) == "time":
            return Times(self._store.column(position), schema.zones.get(position))
        numbers = self._typed(position)
        array = share(casts.column(numbers, schema, position, _default(numbers.dtype)))
        if position in schema.labels or schema.type(position) == "i":
            return Codes.of(array, schema.labels.get(position), schema)
        return array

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

        A row whose label the others lack is an error. A column of booleans or numbers becomes
        codes too, if it has a name and its values are among the labels.
        """
        wanted = {self._schema.position(key): tuple(labels) for key, labels in categories.items()}
        table = self
        for position in wanted.keys() - self._labels.keys():
            table = table._as_labels(position, wanted[position])
        return table._recoded({at: new for at, new in wanted.items() if at in table._labels})

    def _recoded(self, wanted: Mapping[int, Labels]) -> "Table":
        table = self
        for position, known in wanted.items():
            if (labels := self._labels[position]) == known:
                continue
            codes, new_codes = self._store.column(position), codes_among(labels, known)
            absent = [code for code, new in enumerate(new_codes) if new is None]
            if unseen := [labels[code] for code in np.compress(np.isin(absent, codes), absent)]:
                raise LabelError(
                    f"{self._schema.subject(position)} has the unseen category {listed(unseen)}. "
                    f"The known ones are {listed(known)}.\n"
                    "Fix: read unseen labels as gaps with missing=[...].",
                    unseen[0],
                )
            table = table._with_codes(position, translate(codes, np.array(new_codes, float)), known)
        return table

    def _as_labels(self, position: int, known: Labels) -> "Table":
        """A file that happens to hold only 8001, or only yes, does not show that it is a label."""
        kind = self._schema.type(position)
        if self.feature_names is None or self.is_sparse or kind in ("c", "time"):
            return self
        table = self._numbered(position)
        labels = table._labels[position]
        codes = codes_among(labels, known)
        if None in codes:
            return self
        if kind != "i" and codes != list(labels) and set(labels) <= set(range(len(known))):
            raise ValueError(
                f"{self._schema.subject(position)} holds numbers such as {labels[0]}, which could "
                "be labels or codes.\nFix: if they are labels, read it with like= or the feature "
                'type "c", or use .astype("category") in pandas. If they are codes, pass a plain '
                "array."
            )
        return table

    def _numbered(self, position: int) -> "Table":
        """With a column's numbers as its labels."""
        values, subject = self._store.column(position), self._schema.subject(position)
        codes, labels = numbered(values, np.False_, subject)
        is_boolean = self._schema.type(position) == "i"
        return self._with_codes(position, codes, tuple(map(bool, labels)) if is_boolean else labels)

    def _with_codes(self, position: int, codes: Host, labels: Labels) -> "Table":
        if isinstance(self._store, Sparse):
            raise ValueError("a sparse table has no labels.\nFix: pass its codes, with no names.")
        columns, old = as_columns(self._store), self._schema
        columns[position] = codes
        types = {**old.other_types, position: "c"}
        schema = replace(old, other_types=types, labels={**old.labels, position: labels})
        return Table(Columns(columns, len(self)), schema, self._beside)

    def _columns(self, positions: Host) -> "Table":
        return Table(self._store.columns(positions), self._schema.select(positions), self._beside)

    def _rows(self, rows: Rows) -> "Table":
        beside = None if self._beside is None else self._beside._rows(rows)
        return Table(self._store.rows(rows), self._schema, beside)

    def __contains__(self, name: object) -> bool:
        return name in (self._schema.names or ())

    @overload
    def __getitem__(self, key: str | tuple[Any, Key]) -> Any: ...
    @overload
    def __getitem__(self, key: Any) -> "Table": ...
    def __getitem__(self, key: Any) -> Any:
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
        return hooks.table_text(self)

    def _repr_html_(self) -> str:
        return hooks.table_html(self)


def _default(dtype: Any) -> np.dtype[Any]:
    return dtypes.canonicalize_dtype(dtypes.to_dtype(dtype))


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
