"""Tables from arrays, nested lists, SciPy matrices and pandas."""

import datetime
import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from ferrax._core import Symbol
from ferrax._src.array.conversion import _resolve
from ferrax._src.io.tables import times
from ferrax._src.io.tables.labels import are_answers
from ferrax._src.io.tables.options import Choice, ReadOptions
from ferrax._src.io.tables.schema import (
    FeatureType,
    Labels,
    Schema,
    check_count,
    encode,
    translate,
    type_of,
)
from ferrax._src.io.tables.storage import (
    MOST_SPARSE_COLUMNS,
    Columns,
    Host,
    Matrix,
    Sparse,
    Store,
    join,
    with_gaps,
)
from ferrax._src.io.tables.table import Table


class Column(NamedTuple):
    values: Host
    type: FeatureType
    labels: Labels | None = None
    zone: str | None = None
    habit: str | None = None
    is_guessed: bool | None = None


def assemble(columns: Sequence[Column], rows: int, choice: Choice, options: ReadOptions) -> Table:
    def having(name: str) -> dict[int, Any]:
        details = [getattr(column, name) for column in columns]
        return {at: detail for at, detail in enumerate(details) if detail is not None}

    schema = Schema(
        len(columns),
        other_types={at: x.type for at, x in enumerate(columns) if x.type != "float"},
        labels=having("labels"),
        zones=having("zone"),
        habits=having("habit"),
        guessed=having("is_guessed"),
    )
    return options.finish(choice, Columns([column.values for column in columns], rows), schema)


def is_instance(x: Any, module: str, *classes: str) -> bool:
    """Whether `x` is of one of these classes. It imports nothing."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(x, tuple(getattr(loaded, name) for name in classes))


def from_text(codes: Host, labels: Labels, choice: Choice, at: int, *, in_file: bool) -> Column:
    """Text in memory must be declared, unless it is the label or says yes and no."""
    declared = choice.declared.get(at)
    is_plain = in_file or choice.is_label(at) or not labels or are_answers(labels)
    if declared not in ("c", "i", "time") and not (is_plain and (declared is None or in_file)):
        raise ValueError(
            f"{choice.subject(at)} holds strings, which are not numbers.\n"
            'Fix: make it categorical, give it the type "c" in feature_types=, or leave it out '
            "with drop=."
        )
    return Column(codes, "c", labels, is_guessed=True if declared is None else None)


def from_times(values: Host, gaps: Any, zone: str | None, subject: str) -> Column:
    """Durations become seconds."""
    if values.dtype.kind == "m":
        return Column(with_gaps(times.seconds(values), gaps, subject), "float")
    return Column(with_gaps(times.exact(values, subject), gaps, subject), "time", zone=zone)


def _chosen(store: Store, schema: Schema, options: ReadOptions) -> Table:
    choice = options.choose(schema.width, schema.names)
    if choice.positions is not None:
        store, schema = store.columns(choice.positions), schema.select(choice.positions)
    return options.finish(choice, store, schema)


def from_table(x: Table, options: ReadOptions) -> Table:
    result = _chosen(x._store, x._schema, options)
    return result if options.label is not None else Table(result._store, result._schema, x._beside)


def _is_frozen(x: Any) -> bool:
    """Whether nothing can write to this array's memory."""
    while isinstance(x, np.ndarray):
        if x.flags.writeable:
            return False
        x = x.base
    if isinstance(x, memoryview) and x.obj is not None:
        return _is_frozen(x.obj)
    try:
        return x is None or memoryview(x).readonly
    except (TypeError, BufferError):
        return False


def _numbers(x: Host, subject: str, *, shared: bool = False) -> Host:
    """`x` in a dtype that tables store, and in memory that nothing else writes."""
    if x.dtype.kind == "c":
        raise ValueError(f"{subject} holds complex numbers, which tables do not.")
    dtype = x.dtype.newbyteorder("=")
    if dtype.kind not in "biu" and dtype not in (np.float32, np.float64):
        dtype = np.dtype(np.float32 if dtype.itemsize < 4 else np.float64)
    return np.array(x, dtype, copy=None if shared or _is_frozen(x) else True)


def _check_rank(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        fix = "\nFix: use x[:, None] for one column, or x[None] for one row." * (len(shape) == 1)
        raise ValueError(f"a table is 2-D, but got the shape {shape}.{fix}")


def from_array(x: Any, options: ReadOptions) -> Table:
    resolved = None if isinstance(x, Mapping | bytes) else _resolve(x, None, "table")
    if isinstance(resolved, Symbol):
        raise TypeError("a table needs values, but got a traced array.\nFix: make it outside jit.")
    if resolved is None:
        fix = "\nFix: make a pandas or Arrow table of it first." * isinstance(x, Mapping)
        raise TypeError(f"cannot make a table from a {type(x).__name__}.{fix}")
    array, mask = np.asarray(resolved), np.ma.getmask(resolved)
    if array.dtype.names and array.ndim == 1:
        return _from_columns([resolved[name] for name in array.dtype.names], array, options)
    _check_rank(array.shape)
    if array.dtype.kind in "OUSTMm":
        return _from_columns(list(resolved.T), array, options)
    # A view that another library lends is read-only even when that library can write to it.
    immutable = type(x).__module__.startswith(("ferrax", "jax"))
    lent = resolved is not x and not immutable
    values = _numbers(array.copy() if lent else array, "the array", shared=lent or immutable)
    store = Matrix(values if mask is np.ma.nomask else with_gaps(values, mask, "the array"))
    return _chosen(store, Schema(array.shape[1], None, type_of(array.dtype)), options)


def _from_columns(columns: list[Host], whole: Host, options: ReadOptions) -> Table:
    choice = options.choose(len(columns), whole.dtype.names)
    read = [
        _column(np.asarray(columns[old]), np.ma.getmaskarray(columns[old]), choice, at)
        for at, old in enumerate(choice)
    ]
    return assemble(read, len(whole), choice, options)


def _column(values: Host, gaps: Host, choice: Choice, at: int) -> Column:
    subject = choice.subject(at)
    if values.ndim != 1:
        raise ValueError(f"{subject} holds arrays, not numbers.")
    if values.dtype.kind in "OUST":
        cells = (values.astype(str) if values.dtype.kind == "S" else values).tolist()
        present = [None if gap else cell for cell, gap in zip(cells, gaps, strict=True)]
        return from_cells(present, choice, at)
    if values.dtype.kind in "Mm":
        return from_times(values.copy(), gaps, None, subject)
    return Column(with_gaps(_numbers(values, subject), gaps, subject), type_of(values.dtype))


def from_cells(cells: Sequence[Any], choice: Choice, at: int, *, in_file: bool = False) -> Column:
    """A column of Python objects, among which None and NaN are gaps."""
    subject = choice.subject(at)
    if not set(map(type, cells)) <= {int, float, bool}:
        cells = [_plain(cell, subject) for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if any(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
        return _from_moments(cells, subject)
    if str in kinds or (not kinds and choice.declared.get(at) == "c"):
        codes, labels = encode([None if cell is None else str(cell) for cell in cells], subject)
        return from_text(codes, labels, choice, at, in_file=in_file)
    if float in kinds or not kinds:
        return Column(np.array(cells, np.float64), "float")
    gaps = np.array([cell is None for cell in cells])
    try:
        values = np.array([cell or 0 for cell in cells], np.int64 if int in kinds else bool)
    except OverflowError:
        raise OverflowError(f"{subject} holds an integer that does not fit 64 bits.") from None
    return Column(with_gaps(values, gaps, subject), type_of(values.dtype))


def _from_moments(cells: Sequence[Any], subject: str) -> Column:
    present = [cell for cell in cells if cell is not None]
    if wrong := [cell for cell in present if not isinstance(cell, datetime.date | np.datetime64)]:
        raise ValueError(f"{subject} holds times, and also {wrong[0]!r}.\nFix: make that None.")
    moments, zones = zip(*map(times.moment, present), strict=True)
    if None in zones and any(zones):
        raise ValueError(f"{subject} holds times with a zone, and times without one.")
    # Left to NumPy, mixed units could overflow.
    units = dict.fromkeys(moment.dtype for moment in moments)
    groups = [[n for n, moment in enumerate(moments) if moment.dtype == unit] for unit in units]
    joined = join([times.exact(np.array([moments[n] for n in each]), subject) for each in groups])
    values = np.full(len(cells), np.datetime64("NaT", "s"), joined.dtype)
    values[np.flatnonzero([cell is not None for cell in cells])[np.concatenate(groups)]] = joined
    return Column(values, "time", zone=zones[0] if len(set(zones)) == 1 else "UTC")


def _plain(cell: Any, subject: str) -> Any:
    if cell is None or cell is np.ma.masked or type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, datetime.date | np.datetime64):
        return cell
    if isinstance(cell, datetime.time) and cell.tzinfo is None:
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        span = getattr(cell, "to_timedelta64", lambda: np.timedelta64(cell))()
        return _plain(float(times.seconds(np.asarray(span))), subject)
    if getattr(cell, "ndim", None) == 0:
        return _plain(cell.item(), subject)
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, numbers.Integral):
        return cell if isinstance(cell, bool) else int(cell)
    if isinstance(cell, numbers.Real | Decimal):
        return None if math.isnan(cell) else float(cell)
    raise ValueError(f"{subject} holds a {type(cell).__name__}, which is not a number.")


def _holds_times(row: Any) -> bool:
    return isinstance(row, np.ndarray) and row.dtype.kind in "Mm"


def from_rows(rows: Sequence[Any], options: ReadOptions) -> Table:
    for number, row in enumerate(rows):
        if isinstance(row, Mapping):
            raise TypeError("cannot make a table from dicts.\nFix: make a pandas frame first.")
        if not (isinstance(row, list | tuple | range) or getattr(row, "ndim", 0) > 0):
            raise ValueError(
                f"a table is 2-D, but row {number} is a {type(row).__name__}.\n"
                "Fix: give a list of rows, such as [[1, 2, 3]]."
            )
        if len(row) != len(rows[0]):
            raise ValueError(f"row {number} has {len(row)} values, but row 0 has {len(rows[0])}.")
    if not rows and options.feature_names is None:
        raise ValueError("an empty list has no columns.\nFix: give feature_names=.")
    # NumPy would list nanoseconds as integers.
    lists = [
        row.tolist() if hasattr(row, "tolist") and not _holds_times(row) else row for row in rows
    ]
    cells = list(zip(*lists, strict=True)) if rows else [() for _ in options.feature_names or ()]
    choice = options.choose(len(cells), None)
    columns = [from_cells(cells[old], choice, at) for at, old in enumerate(choice)]
    return assemble(columns, len(rows), choice, options)


def from_scipy(x: Any, options: ReadOptions) -> Table:
    _check_rank(x.shape)
    if x.shape[1] > MOST_SPARSE_COLUMNS:
        raise ValueError(
            f"a table has at most {MOST_SPARSE_COLUMNS:,} columns, not {x.shape[1]:,}."
        )
    rows = x.tocsr(copy=True)
    rows.check_format(full_check=True)
    rows.sum_duplicates()
    data = _numbers(rows.data, "the matrix", shared=True)
    indices, indptr = np.asarray(rows.indices, np.int32), np.asarray(rows.indptr, np.int64)
    schema = Schema(x.shape[1], None, type_of(x.dtype))
    return _chosen(Sparse(data, indices, indptr, x.shape[1]), schema, options)


def from_pandas(x: Any, options: ReadOptions) -> Table:
    frame = x.to_frame() if x.ndim == 1 else x
    names = [
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    choice = options.choose(len(names), names)
    series = [column for _, column in frame.items()]
    columns = [_from_series(series[old], choice, at) for at, old in enumerate(choice)]
    return assemble(columns, len(frame), choice, options)


def _from_series(series: Any, choice: Choice, at: int) -> Column:
    dtype = series.dtype
    if dtype.name == "category":
        check_count(len(dtype.categories), choice.subject(at))
        labels = tuple(
            label if isinstance(label, str | int | float) else str(label)
            for label in dtype.categories.tolist()
        )
        return Column(translate(series.array.codes, np.arange(len(labels))), "c", labels)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return Column(_numbers(series.to_numpy(), choice.subject(at)), type_of(dtype))
    gaps = np.asarray(series.isna())
    if hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type"):
        return _from_series(series.array.__arrow_array__().to_pandas(), choice, at)
    if dtype.kind in "Mm" and hasattr(dtype, "pyarrow_dtype"):
        plain = series.array.__arrow_array__().to_pandas(date_as_object=False)
        return _from_series(plain, choice, at)
    if dtype.name.startswith("period"):
        return _from_series(series.dt.to_timestamp(), choice, at)
    if zone := times.zone_name(getattr(dtype, "tz", None)):
        return _from_series(series.dt.tz_convert(None), choice, at)._replace(zone=zone)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        values = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
    else:
        values = series.to_numpy()
    return _column(values, gaps, choice, at)
