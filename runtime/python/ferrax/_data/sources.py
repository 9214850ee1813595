"""`table`, and the choice of a reader for each kind of source."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ferrax._data import arrow, memory
from ferrax._data.files import is_file
from ferrax._data.joining import joined
from ferrax._data.memory import is_instance
from ferrax._data.options import Options
from ferrax._data.progress import Progress
from ferrax._data.readers import Misread, reader_for
from ferrax._data.schema import Key
from ferrax._data.table import Table
from ferrax._types import DataType, FeatureNames, FeatureTypes

T = TypeVar("T")


def is_files(x: Any) -> bool:
    return is_file(x) or (isinstance(x, list | tuple) and bool(x) and all(map(is_file, x)))


def is_parts(x: Any) -> bool:
    """Whether this is a list of tables, and not of rows."""
    return isinstance(x, list | tuple) and bool(x) and len(getattr(x[0], "shape", ())) == 2


class Files:
    """One file or several, read in turn under one progress bar."""

    def __init__(self, source: Any, options: Options, progress: bool) -> None:
        sources = [source] if is_file(source) else source
        self._readers = [reader_for(source, options) for source in sources]
        self._shows_progress = progress

    def _progress(self, verb: str) -> Progress:
        files = [reader.file for reader in self._readers]
        name = os.path.basename(files[0].name) if len(files) == 1 else f"{len(files)} files"
        total = sum(file.size for file in files)
        return Progress(f"{verb} {name}", total, enabled=self._shows_progress)

    def first_pass(self, digest: Callable[[Iterator[Table]], T], *, whole: bool) -> list[T]:
        """What `digest` makes of each file's pieces, once they are known to be read rightly."""
        results: list[T] = []
        with self._progress("Reading" if whole else "Surveying") as progress:
            start = 0
            for done, reader in enumerate(self._readers):
                while len(results) == done:
                    with contextlib.suppress(Misread):
                        pieces = progress.track(reader.steps(whole), start, reader.file.size)
                        results.append(digest(pieces))
                start += reader.file.size
        return results

    def pieces(self) -> Iterator[Table]:
        with self._progress("Reading") as progress:
            start = 0
            for reader in self._readers:
                try:
                    yield from progress.track(reader.steps(False), start, reader.file.size)
                except Misread:
                    raise ValueError(
                        f"{reader.file.name} has changed since it was opened."
                    ) from None
                start += reader.file.size


def pieces_in_memory(x: Any, options: Options) -> Iterator[Table]:
    options.allow(f"a {type(x).__name__}")
    if isinstance(x, Table):
        yield memory.from_table(x, options)
    elif is_parts(x):
        for part in x:
            yield from pieces_in_memory(part, options)
    elif isinstance(x, list | tuple):
        yield memory.from_rows(x, options)
    elif is_instance(x, "pandas", "DataFrame", "Series"):
        yield memory.from_pandas(x, options)
    elif is_instance(x, "scipy.sparse", "sparray", "spmatrix"):
        yield memory.from_scipy(x, options)
    elif hasattr(x, "__arrow_c_stream__"):
        yield from arrow.from_stream(x, options)
    else:
        yield memory.from_array(x, options)


def table(
    x: DataType,
    *,
    feature_names: FeatureNames | None = None,
    feature_types: FeatureTypes | Mapping[Any, str] | None = None,
    missing: float | str | Sequence[float | str] | None = math.nan,
    label: Key | None = None,
    columns: Sequence[Key] | None = None,
    drop: Sequence[Key] | None = None,
    progress: bool = True,
    **file_options: Any,
) -> Table:
    """Make a Table from a file, a frame, an array, nested lists or a sparse matrix.

    Args:
        x: The path of a CSV, TSV, LIBSVM, Parquet or Arrow file, or an open text file; a pandas,
            polars or Arrow table; a 2-D array; a list of rows; a SciPy sparse matrix; or a list
            of files or of tables, whose rows are joined.
        feature_names: A name for each of the source's columns. The other options use these.
        feature_types: "int", "float", "i" (boolean), "q" (quantity) or "c" (category), for each
            column or in a dict for some.
        missing: Numbers and words that stand for a missing value, as NaN, null, a mask and an
            absent sparse entry always do.
        label: A column to take out of the features, into `Table.label`.
        columns: The columns to keep, by name or position.
        drop: The columns to leave out.
        progress: Whether a long read shows a bar.
        **file_options: `format`, `encoding` and `width`; for CSV also `delimiter`, `decimal`,
            `header`, `quoting`, `skip_lines` and `default_missing`. Where a file needs one of
            them, the error names it.

    >>> import io
    >>> t = table(io.StringIO("fruit;price\\npear;1,5\\nfig;NA"))
    >>> t.categories, t.values.tolist()
    ({'fruit': ('fig', 'pear')}, [[1.0, 1.5], [0.0, nan]])
    """
    options = Options(feature_names, feature_types, missing, label, columns, drop, file_options)
    if is_files(x):
        files = Files(x, options, progress).first_pass(list, whole=True)
        return joined([piece for pieces in files for piece in pieces])
    choices = (feature_names, feature_types, label, columns, drop)
    is_plain = all(choice is None for choice in choices) and not any(options.gaps)
    if isinstance(x, Table) and is_plain and not file_options:
        return x
    return joined(list(pieces_in_memory(x, options)))
