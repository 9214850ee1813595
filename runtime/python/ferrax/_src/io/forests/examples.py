"""Tables with their labels, as the matrices that XGBoost trains on."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ferrax._core import Array
from ferrax._src.array.conversion import from_numpy
from ferrax._src.io.forests.labels import allowed_names
from ferrax._src.io.forests.schema import ForestSchema
from ferrax._src.io.tables import sources
from ferrax._src.io.tables.batches import Batches
from ferrax._src.io.tables.labels import codes_among
from ferrax._src.io.tables.schema import Labels, listed
from ferrax._src.io.tables.storage import Host
from ferrax._src.io.tables.table import Table
from ferrax._src.io.tables.times import seconds

# XGBoost's default, and so the most values of a column that a forest usually tells apart.
_BINS = 256


def _numbers(x: Any, what: str) -> Host:
    if np.ma.is_masked(x):
        raise ValueError(f"{what} has masked entries.\nFix: drop those rows.")
    array = seconds(np.asarray(x))
    if array.dtype.kind not in "biuf":
        try:
            if array.dtype.kind in "USc":
                raise TypeError
            array = array.astype(np.float32)
        except (TypeError, ValueError):
            raise TypeError(
                f"{what} must hold real numbers, but holds {array.dtype}.\n"
                "Fix: for classes given as text, keep them in the table and pass the column's name."
            ) from None
    return array


def _check_finite(array: Host, what: str, first_row: int = 0) -> None:
    if not (finite := np.isfinite(array)).all():
        place = tuple(np.argwhere(~finite)[0])
        raise ValueError(
            f"{what} is {array[place]} in row {first_row + place[0]}.\nFix: drop or fill such rows."
        )


class _Resolution:
    """Checks that float32, whose step is two minutes today, can tell a column's times apart."""

    def __init__(self) -> None:
        # By column, up to `_BINS` of its different times, and of their roundings.
        self._seen: dict[str | int, list[Host]] = {}

    def add(self, table: Table) -> None:
        for at in (at for at, kind in table._schema.other_types.items() if kind == "time"):
            seen = self._seen.setdefault(table._schema.key(at), [np.zeros(0), np.zeros(0)])
            if len(seen[1]) < _BINS:
                exact = seconds(table._store.column(at))
                exact = exact[~np.isnan(exact)]
                more = exact, exact.astype(np.float32)
                seen[:] = (np.union1d(*pair)[:_BINS] for pair in zip(seen, more, strict=True))

    def check(self) -> None:
        for key, (exact, rounded) in self._seen.items():
            # Among events at random times, a few are always close.
            if 0 < 2 * len(rounded) <= len(exact):
                raise ValueError(
                    f"the times of column {key!r} lie too close for a forest, which compares their "
                    f"seconds since 1970 in float32.\nFix: use .drop({key!r}), give the seconds "
                    "from the start as a column, or accept this with "
                    f'feature_types={{{key!r}: "float"}}.'
                )


class Examples:
    """A table or batches of them, with labels. Those for evaluation follow the `training` set."""

    def __init__(self, source: Any, label: Any, weight: Any, training: "Examples | None") -> None:
        if isinstance(source, Iterator):
            raise TypeError(
                "training reads its data several times, which an iterator does not allow.\n"
                "Fix: pass a table, or ferrax.data.batches(source, batch_size)."
            )
        self.is_streamed = isinstance(source, Batches)
        if isinstance(label, str) and not isinstance(source, Batches | Table):
            # A frame's column of text is read only if it is known to be the label.
            source, label = sources.table(source, label=label), None
        self._tables: Iterable[Table] = source if self.is_streamed else [sources.table(source)]
        self._rows = source.shape[0] if self.is_streamed else len(next(iter(self._tables)))
        if not self._rows:
            raise ValueError("the table has no rows.")
        is_column = label is None or isinstance(label, str)
        self._label = label if is_column else self._for_rows(label, "the label", (1, 2))
        self._weight = None if weight is None else self._for_rows(weight, "weight", (1,))
        if self._weight is not None:
            _check_finite(self._weight, "weight")
        self._labels: dict[int, Host] = {}
        self._is_training = training is None
        self.schema: ForestSchema
        self._classes: Labels | None
        if training is None:
            table, _, self._classes = self._split(next(iter(self._tables)), 0)
            names = table.feature_names
            types = tuple("float" if kind == "time" else kind for kind in table.feature_types)
            self.schema = ForestSchema(table.shape[1], names, types, table._labels)
        else:
            self.schema, self._classes = training.schema, training._classes

    def _for_rows(self, x: Any, what: str, ranks: tuple[int, ...]) -> Host:
        array = _numbers(x, what)
        if array.ndim not in ranks or len(array) != self._rows:
            raise ValueError(
                f"the table has {self._rows} rows, but {what} has shape {array.shape}."
            )
        return array[:, 0] if array.shape[1:] == (1,) else array

    def _split(self, table: Table, first_row: int) -> tuple[Table, Host, Labels | None]:
        """The features, the label, and what its codes stand for if it is a category."""
        if isinstance(self._label, str):
            features, column = table.split(self._label)
            return features, np.asarray(column), table.categories.get(self._label)
        if self._label is not None:
            return table, self._label[first_row : first_row + len(table)], None
        if table.label is None:
            raise ValueError("the table has no label of its own.\nFix: pass an array or a name.")
        return table, np.asarray(table.label), table.label_categories

    def _recode(self, label: Host, classes: Labels | None) -> Host:
        if classes is None or classes == self._classes:
            return label
        codes = [-1 if code is None else code for code in codes_among(classes, self._classes or ())]
        recoded = np.array(codes, np.int32)[label.astype(np.intp)]
        if unseen := [classes[int(code)] for code in np.unique(label[recoded < 0])]:
            raise ValueError(f"the label has the class {listed(unseen)}, which training lacks.")
        return recoded

    def parts(self) -> Iterator[tuple[Any, Host, dict[str, Any]]]:
        """For each table: views of its values and its label, and what else XGBoost is told."""
        first_row, resolution = 0, _Resolution()
        for whole in self._tables:
            table, label, classes = self._split(whole, first_row)
            _check_finite(label, "the label", first_row)
            self._labels[first_row] = label = self._recode(label, classes)
            if self._is_training:
                resolution.add(table)
            table = self.schema.conform(table)
            rows = slice(first_row, first_row + len(table))
            details = {
                "weight": None if self._weight is None else self._weight[rows],
                "qid": None if whole.qid is None else np.asarray(whole.qid),
                "feature_names": self.schema.names and list(allowed_names(self.schema).values()),
                "feature_types": self.schema.types and list(self.schema.types),
            }
            yield self._values(table, first_row), label, details
            first_row = rows.stop
        resolution.check()

    def _values(self, table: Table, first_row: int) -> Any:
        values: Any = table.to_scipy() if table.is_sparse else np.asarray(table.values)
        stored = values.data if table.is_sparse else values
        # These reductions skip NaN, and need no array the size of the table.
        if stored.size and np.isinf([f.reduce(stored, None) for f in (np.fmin, np.fmax)]).any():
            at = int(np.isinf(stored).argmax())
            row, column = divmod(at, table.shape[1])
            if table.is_sparse:
                row = int(np.searchsorted(values.indptr, at, "right")) - 1
                column = values.indices[at]
            raise ValueError(
                f"column {self.schema.key(int(column))!r} is infinite in row {first_row + row}, "
                "which XGBoost cannot train on.\nFix: clip such values, or make them NaN."
            )
        return values

    @cached_property
    def targets(self) -> tuple[Array, Array | None]:
        """The labels and the weights of all rows, once `parts` has been through them."""
        weights = None if self._weight is None else from_numpy(self._weight, np.dtype(np.float32))
        return from_numpy(np.concatenate(list(self._labels.values()))), weights

    def matrix(
        self, xgboost: Any, binning: dict[str, Any] | None, shown: Callable[[Host], Host]
    ) -> Any:
        """A QuantileDMatrix with the options in `binning`, else a DMatrix, which copies values.

        XGBoost is given `shown(label)`.
        """
        if not self.is_streamed:
            ((values, label, details),) = self.parts()
            make = xgboost.DMatrix if binning is None else xgboost.QuantileDMatrix
            return make(values, shown(label), enable_categorical=True, **details, **(binning or {}))
        if binning is None:
            raise ValueError(
                'batches need tree_method="hist", which keeps only the bins of their values.\n'
                "Fix: leave tree_method and updater out, or pass one table."
            )
        start = self.parts

        class Feed(xgboost.DataIter):  # type: ignore[misc]
            parts = start()

            def reset(self) -> None:
                self.parts = start()

            def next(self, take: Callable[..., None]) -> bool:
                for values, label, details in self.parts:
                    take(data=values, label=shown(label), **details)
                    return True
                return False

        return xgboost.QuantileDMatrix(Feed(), enable_categorical=True, **binning)
