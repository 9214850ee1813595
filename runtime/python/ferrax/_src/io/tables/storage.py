"""The three ways that a table holds its numbers. NumPy only moves and casts them.

Each keeps the source's own dtypes, so nothing is rounded before an array is asked for. NaN is the
only mark of a missing value, as NaT is among times, and nobody writes to a stored array.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ferrax import _core

Host: TypeAlias = NDArray[Any]
Rows: TypeAlias = slice | Host
"""A slice, or positions that are in range and not negative."""

MOST_SPARSE_COLUMNS = 2**31 - 1
TIME_UNITS = ("s", "ms", "us", "ns")
# Columns are interleaved in blocks that stay in the cache.
_BLOCK_CELLS = 1 << 16


def read_only(x: Host) -> Host:
    view = x.view()
    view.flags.writeable = False
    return view


def share(x: Host) -> _core.Array:
    """An array over the same memory, with the same dtype."""
    return _core.from_dlpack(x.__dlpack__(max_version=(1, 0)), None)


def _count(rows: Rows, length: int) -> int:
    return len(range(length)[rows]) if isinstance(rows, slice) else len(rows)


@dataclass(frozen=True)
class Matrix:
    """A 2-D array with any strides."""

    array: Host

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.array), self.array.shape[1]

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def rows(self, rows: Rows) -> "Matrix":
        return Matrix(self.array[rows])

    def columns(self, positions: Host) -> "Matrix":
        if len(positions) and (np.diff(positions) == 1).all():
            return Matrix(self.array[:, positions[0] : positions[-1] + 1])
        return Matrix(self.array[:, positions])

    def column(self, position: int) -> Host:
        return self.array[:, position]

    def matrix(self, dtype: Any) -> Host:
        return np.ascontiguousarray(self.array, dtype)


@dataclass(frozen=True)
class Columns:
    """A 1-D array for each column."""

    arrays: Sequence[Host]
    length: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, len(self.arrays)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def rows(self, rows: Rows) -> "Columns":
        return Columns([array[rows] for array in self.arrays], _count(rows, self.length))

    def columns(self, positions: Host) -> "Columns":
        return Columns([self.arrays[position] for position in positions], self.length)

    def column(self, position: int) -> Host:
        return self.arrays[position]

    def matrix(self, dtype: Any) -> Host:
        if len(self.arrays) == 1:
            return np.ascontiguousarray(self.arrays[0][:, None], dtype)
        result = np.empty(self.shape, dtype)
        step = max(1024, _BLOCK_CELLS // max(1, len(self.arrays)))
        for start in range(0, self.length, step):
            block = result[start : start + step]
            for position, array in enumerate(self.arrays):
                block[:, position] = array[start : start + step]
        return result


@dataclass(frozen=True)
class Sparse:
    """Compressed rows. A row's indices ascend, and an absent entry is missing."""

    data: Host
    indices: Host
    indptr: Host
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.width

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def _row_of_each_entry(self) -> Host:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def rows(self, rows: Rows) -> "Sparse":
        if isinstance(rows, slice):
            span = range(self.shape[0])[rows]
            if span.step == 1:
                indptr = self.indptr[span.start : span.start + len(span) + 1]
                kept = slice(indptr[0], indptr[-1])
                return Sparse(self.data[kept], self.indices[kept], indptr - indptr[0], self.width)
            rows = np.arange(span.start, span.stop, span.step)
        starts = self.indptr[rows]
        lengths = self.indptr[rows + 1] - starts
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
        return Sparse(self.data[entries], self.indices[entries], indptr, self.width)

    def columns(self, positions: Host) -> "Sparse":
        order = np.argsort(positions)
        ascending = np.append(positions[order], -1)
        slots = np.searchsorted(ascending[:-1], self.indices)
        entries = np.flatnonzero(ascending[slots] == self.indices)
        indices, indptr = order[slots[entries]], np.searchsorted(entries, self.indptr)
        if (np.diff(order) < 0).any():
            within_rows = np.lexsort((indices, self._row_of_each_entry()[entries]))
            entries, indices = entries[within_rows], indices[within_rows]
        return Sparse(self.data[entries], indices.astype(np.int32), indptr, len(positions))

    def column(self, position: int) -> Host:
        entries = np.flatnonzero(self.indices == position)
        if len(entries) == self.shape[0]:
            return self.data[entries]
        result = np.full(self.shape[0], np.nan, with_room_for_nan(self.data.dtype))
        result[np.searchsorted(self.indptr, entries, "right") - 1] = self.data[entries]
        return result

    def matrix(self, dtype: Any) -> Host:
        result = np.full(self.shape, np.nan, dtype)
        result[self._row_of_each_entry(), self.indices] = self.data
        return result


Store: TypeAlias = Matrix | Columns | Sparse


def with_room_for_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float32)


def with_gaps(values: Host, gaps: Any, subject: str) -> Host:
    """`values` with NaN wherever `gaps` is true. It is copied only if there is a gap."""
    if not gaps.any():
        return values
    if values.dtype.kind == "M":
        return np.where(gaps, np.array("NaT", values.dtype), values)
    result = values.astype(with_room_for_nan(values.dtype))
    result[gaps] = np.nan
    if values.dtype.kind in "iu" and (lost := first_rounded(values[~gaps], np.float64)):
        raise ValueError(
            f"{subject} has gaps, so it is held as float64, which cannot hold {lost} exactly.\n"
            "Fix: convert it to floats or to categories first, or leave it out with drop=."
        )
    return result


def first_rounded(whole_numbers: Host, dtype: Any) -> int | None:
    """The first of these that a float dtype cannot hold exactly. Gaps are ignored."""
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    if whole_numbers.dtype.kind == "b" or whole_numbers.dtype == dtype:
        return None
    large = whole_numbers[(whole_numbers > limit) | (whole_numbers < -limit)]
    with np.errstate(all="ignore"):
        lost = large[large.astype(dtype).astype(large.dtype) != large]
    return int(lost[0]) if len(lost) else None


def as_columns(store: Matrix | Columns) -> list[Host]:
    return [store.column(position) for position in range(store.shape[1])]


def stack(stores: Sequence[Store]) -> Store:
    """The rows of all, which have one width and are all sparse or all dense."""
    if sparse := [store for store in stores if isinstance(store, Sparse)]:
        starts = np.cumsum([0, *(len(store.data) for store in sparse)])
        ends = [store.indptr[1:] + start for store, start in zip(sparse, starts, strict=False)]
        data = join([store.data for store in sparse])
        indices = np.concatenate([store.indices for store in sparse])
        return Sparse(data, indices, np.concatenate([[0], *ends]), sparse[0].width)
    if len(arrays := [store.array for store in stores if isinstance(store, Matrix)]) == len(stores):
        return Matrix(join(arrays))
    columns = [join([store.column(at) for store in stores]) for at in range(stores[0].shape[1])]
    return Columns(columns, sum(store.shape[0] for store in stores))


def _join_times(parts: list[Host]) -> Host:
    """In the finest of their units that holds them all."""
    for dtype in sorted({part.dtype for part in parts}, reverse=True):
        with contextlib.suppress(OverflowError):
            cast = [part.astype(dtype, copy=False) for part in parts]
            pairs = (pair for pair in zip(cast, parts, strict=True) if pair[0] is not pair[1])
            if all(np.array_equal(new.astype(old.dtype), old, True) for new, old in pairs):
                return np.concatenate(cast)
    raise ValueError(
        "a column has nanoseconds in one part, and in another a year outside 1678 to 2261.\n"
        'Fix: give it the type "float" in feature_types=, or leave it out with drop=.'
    )


def join(parts: list[Host]) -> Host:
    if parts[0].dtype.kind == "M":
        return _join_times(parts)
    joined = np.concatenate(parts)
    for part in parts if joined.dtype.kind == "f" else ():
        if part.dtype.kind in "iu" and (lost := first_rounded(part, joined.dtype)):
            raise ValueError(
                f"a column has gaps or fractions in some rows, so it is held as {joined.dtype}, "
                f"which cannot hold {lost} exactly.\n"
                "Fix: convert it to floats or to categories first, or leave it out with drop=."
            )
    return joined
