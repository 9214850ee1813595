"""`table`, and the choice of a reader for each kind of source."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ferrax._src.base.types import DataType, FeatureNames, FeatureTypes
from ferrax._src.io.tables import arrow, folders, memory
from ferrax._src.io.tables.files import File, is_file
from ferrax._src.io.tables.joining import Identifiers, PieceSummary, joined
from ferrax._src.io.tables.labels import LabelError
from ferrax._src.io.tables.like import HasSchemas, Like
from ferrax._src.io.tables.memory import is_instance
from ferrax._src.io.tables.options import ReadOptions
from ferrax._src.io.tables.progress import Progress
from ferrax._src.io.tables.readers import Misread, reader_for
from ferrax._src.io.tables.schema import Key
from ferrax._src.io.tables.table import Table
from ferrax._src.naming import stored

T = TypeVar("T")


def is_files(x: Any) -> bool:
    return is_file(x) or (isinstance(x, list | tuple) and bool(x) and all(map(is_file, x)))


def is_parts(x: Any) -> bool:
    """Whether this is a list of tables, and not of rows."""
    return isinstance(x, list | tuple) and bool(x) and len(getattr(x[0], "shape", ())) == 2


@stored
class Files:
    """One file or several, read in turn under one progress bar."""

    def __init__(self, source: Any, options: ReadOptions, progress: bool) -> None:
        self._files: list[tuple[File, folders.Partition]] = []
        for each in [source] if is_file(source) else source:
            parts = folders.parts(each) if folders.is_folder(each) else [(each, {})]
            self._files += [(File(path), partition) for path, partition in parts]
        self._shows_progress = progress
        self._open(options)

    def _open(self, options: ReadOptions) -> None:
        self._options = options
        self._readers = [reader_for(file, options, partition) for file, partition in self._files]

    def _progress(self, verb: str) -> Progress:
        files = [reader.file for reader in self._readers]
        name = os.path.basename(files[0].name) if len(files) == 1 else f"{len(files)} files"
        total = sum(file.size for file in files)
        return Progress(f"{verb} {name}", total, enabled=self._shows_progress)

    def _first_pass(self, digest: Callable[[Iterator[Table]], T], *, whole: bool) -> list[T]:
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

    def survey(self, *, whole: bool) -> tuple[PieceSummary, list[Table]]:
        """What the files hold and, with `whole`, their pieces."""
        while True:
            try:
                if whole:
                    pieces = [x for each in self._first_pass(list, whole=True) for x in each]
                    survey = PieceSummary.of(pieces)
                else:
                    pieces, (survey, *others) = [], self._first_pass(PieceSummary.of, whole=False)
                    for other in others:
                        survey.absorb(other)
            except Identifiers as mixed:
                types = self._options.feature_types or {}
                if not isinstance(types, Mapping) or mixed.key in types or self._options.like:
                    raise
                self._open(replace(self._options, feature_types={**types, mixed.key: "c"}))
                continue
            if self._readers[0].is_text:
                with self.placed():
                    survey.check_spellings()
            return survey, pieces

    @contextlib.contextmanager
    def placed(self) -> Iterator[None]:
        """Puts the file and the line before a complaint about a label."""
        try:
            yield
        except LabelError as error:
            for reader in (reader for reader in self._readers if reader.is_text):
                if line := reader.file.line_of(str(error.label), self._options):
                    raise ValueError(f"{reader.file.name}: line {line}: {error}") from None
            raise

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


def pieces_in_memory(x: Any, options: ReadOptions) -> Iterator[Table]:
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
    like: HasSchemas | None = None,
    progress: bool = True,
    **file_options: Any,
) -> Table:
    """Make a Table from a file, a frame, an array, nested lists or a sparse matrix.

    Args:
        x: A CSV, TSV, LIBSVM, Parquet, Arrow or Excel file, open or as a path, or a folder of
            them; a pandas, polars or Arrow table; a 2-D array; a list of rows; a SciPy sparse
            matrix; or a list of files or of tables, whose rows are joined.
        feature_names: A name for each of the source's columns. The other options use these.
        feature_types: "int", "float", "i" (boolean), "q" (quantity), "c" (category) or "time",
            for each column or in a dict for some.
        missing: Numbers and words that stand for a missing value, as NaN, null, a mask and an
            absent sparse entry always do.
        label: A column to take out of the features, into `Table.label`.
        columns: The columns to keep, by name or position.
        drop: The columns to leave out.
        like: A table, such as the training set, whose columns, types and codes to take.
        progress: Whether a long read shows a bar.
        **file_options: `format`, `encoding`, `sheet` and `width`; for CSV also `delimiter`,
            `decimal`, `date_order`, `header`, `quoting`, `skip_lines`, `blank_rows`, `totals`,
            `default_missing` and `fold_labels`. Where a file needs one, the error names it.

    >>> import io
    >>> t = table(io.StringIO("fruit;price\\npear;1,5\\nfig;NA"))
    >>> t.categories, t.values.tolist()
    ({'fruit': ('fig', 'pear')}, [[1.0, 1.5], [0.0, nan]])
    """
    model = Like.of(like)
    options = ReadOptions(
        feature_names, feature_types, missing, label, columns, drop, model, file_options
    )
    if is_files(x):
        files = Files(x, options, progress)
        survey, pieces = files.survey(whole=True)
        with files.placed():
            return followed(joined(pieces, survey), model)
    choices = (feature_names, feature_types, label, columns, drop, like)
    is_plain = all(choice is None for choice in choices) and not any(options.gaps)
    if isinstance(x, Table) and is_plain and not file_options:
        return x
    return followed(joined(list(pieces_in_memory(x, options))), model)


def followed(piece: Table, like: Like | None) -> Table:
    return piece if like is None else like.follow(piece)
