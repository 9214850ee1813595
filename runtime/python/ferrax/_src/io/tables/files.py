"""Opening files, and telling their formats apart."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import os
import re
import stat
import zlib
from collections.abc import Iterator
from typing import IO, Any

from ferrax import _core
from ferrax._src.io.tables.options import ReadOptions
from ferrax._src.naming import stored

FORMATS = ("csv", "tsv", "libsvm", "parquet", "arrow", "xlsx")
_BLOCK = 4 << 20
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Each mark includes the byte that always follows it, since a header can start with "PAR1" too.
_MAGIC = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\x03\x04": "xlsx",
}
_COMPRESSED = {b"\x1f\x8b": ".gz", b"BZh91AY": ".bz2", b"\xfd7zXZ": ".xz"}
_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".pq": "parquet",
    ".parq": "parquet",
    ".xlsx": "xlsx",
}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook in the old format (.xls), or one with a password",
    b"FEA1": "in version 1 of Feather",
    b"\x93NUMPY": "a NumPy file",
    b"\x89HDF": "an HDF5 file",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\x1f\x8b": "compressed with gzip, and has no name that ends in .gz",
    b"version https://git-lfs": "a Git LFS pointer",
    b"<!DOCTYPE": "a web page",
    b'{"': "JSON",
    b"{\n": "JSON",
    b"[{": "JSON",
    b"[\n": "JSON",
}
_NUMBER = r"[-+]?([.\d]+(e[-+]?\d+)?|nan|inf)"
# Comments and rows with no features, then a label before a query or a pair.
_LIBSVM = re.compile(rf"(?i)(#.*\n|\s|{_NUMBER} *\n)*{_NUMBER}[ \t]+(qid|\d+):{_NUMBER}(\s|$)")


def is_file(x: Any) -> bool:
    # Not every open file is an IOBase: a NamedTemporaryFile is none.
    return isinstance(x, str | os.PathLike) or (hasattr(x, "read") and hasattr(x, "readline"))


def _suffixes(name: str) -> list[str]:
    """That of the format, and perhaps that of a compression."""
    stem, last = os.path.splitext(name.lower())
    return [os.path.splitext(stem)[1], last] if last in _DECOMPRESSORS else [last]


def format_by_name(name: str) -> str | None:
    return _SUFFIXES.get(_suffixes(name)[0])


@stored
class File:
    """A path, or the contents of an open file, that can be read again and again."""

    def __init__(self, source: Any) -> None:
        self.path: str | None = None
        self._is_decoded = False
        # Whether the text that has been read so far ends its lines in CR LF.
        self.has_crlf = False
        if not isinstance(source, str | os.PathLike):
            name = getattr(source, "name", None)
            self.name = name if isinstance(name, str) and name else "the file"
            try:
                contents = source.read()
            except UnicodeDecodeError as error:
                raise ValueError(
                    f"{self.name} is open as {error.encoding} text, which it is not.\n"
                    'Fix: open it with "rb", or pass its path.'
                ) from None
            self._is_decoded = isinstance(contents, str)
            self._contents: bytes = contents.encode() if self._is_decoded else bytes(contents)
            # Its name does not say whether it was opened with gzip.open or with open.
            packed = [end for start, end in _COMPRESSED.items() if self._contents.startswith(start)]
            self.size, self._suffixes = len(self._contents), [_suffixes(self.name)[0], *packed]
            return
        self.name = os.fsdecode(source)
        if "://" in self.name:
            raise ValueError(f"{self.name} is not on this machine.\nFix: download it first.")
        self.path = os.path.abspath(os.path.expanduser(self.name))
        status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{self.name} is not a regular file, so it cannot be read twice.")
        self.size, self._version = status.st_size, (status.st_size, status.st_mtime_ns)
        self._suffixes = _suffixes(self.path)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts the file's name before any complaint about its contents."""
        try:
            yield
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            # The errors of gzip and bz2 have no number, unlike the system's.
            if getattr(error, "errno", None) is not None:
                raise
            raise ValueError(f"{self.name}: it cannot be decompressed: {error}") from None
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None

    def check_unchanged(self) -> None:
        status = None if self.path is None else os.stat(self.path)
        if status and (status.st_size, status.st_mtime_ns) != self._version:
            raise ValueError("it has changed since it was opened.\nFix: open it again.")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The file as it is stored, and decompressed."""
        self.check_unchanged()
        decompressed = _DECOMPRESSORS.get(self._suffixes[-1], contextlib.nullcontext)
        with (
            io.BytesIO(self._contents) if self.path is None else open(self.path, "rb") as stored,
            decompressed(stored) as stream,
        ):
            yield stored, stream

    def format(self, options: ReadOptions) -> str:
        if (given := options.file.get("format")) not in (None, *FORMATS):
            raise ValueError(f"{given!r} is not a format. There are: {', '.join(FORMATS)}.")
        with self._opened() as (_, stream):
            head = stream.read(4096)
        magic = next((name for start, name in _MAGIC.items() if head.startswith(start)), None)
        if magic and given in (None, magic.split()[0]):
            found = magic
        elif given:
            found = given
        elif foreign := [name for start, name in _FOREIGN.items() if head.startswith(start)]:
            raise ValueError(f"it is {foreign[0]}.\nFix: save the table as CSV, Parquet or .xlsx.")
        else:
            found = _SUFFIXES.get(self._suffixes[0]) or self._text_format(options)
        return str(found)

    def contents(self) -> bytes:
        with self._opened() as (_, stream):
            return stream.read()

    def path_or_contents(self) -> str | bytes:
        """For a reader that must seek."""
        self.check_unchanged()
        return self.path if self.path and len(self._suffixes) == 1 else self.contents()

    def sheet(self, options: ReadOptions) -> "File":
        """A sheet of this workbook, as a file of tab-separated text."""
        sheet = options.file.get("sheet")
        if not (sheet is None or isinstance(sheet, str) or (type(sheet) is int and sheet >= 0)):
            raise ValueError(f"sheet= takes a name, or a position from 0, not {sheet!r}.")
        text = File(io.StringIO(_core.sheet_text(self.contents(), sheet), newline=""))
        text.name = self.name
        return text

    def line_of(self, cell: str, options: ReadOptions) -> int | None:
        """The first line of a text file that has this cell."""
        pattern = re.compile(rf'(?<![^\s,;|"]){re.escape(cell)} *(?![^\t\n,;|"])')
        line = 1
        for text, _, _ in self.text(options):
            if found := pattern.search(text):
                return line + text.count("\n", 0, found.start())
            line += text.count("\n")
        return None

    def _text_format(self, options: ReadOptions) -> str:
        start, _, _ = next(self.text(options))
        return "libsvm" if _LIBSVM.match(start[: 1 << 16]) else "csv"

    def text(self, options: ReadOptions) -> Iterator[tuple[str, bool, float]]:
        """Blocks with `\\n` for line ends, each with whether it is last and the share now read."""
        given = "utf-8" if self._is_decoded else options.file.get("encoding")
        with self._opened() as (stored, stream):
            encoding = given or _core.marked_encoding(stream.read(3)) or "utf-8"
            decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
            stream.seek(0)
            is_first, is_last = True, False
            while not is_last:
                block = stream.read(_BLOCK)
                is_last = len(block) < _BLOCK
                try:
                    text = decoder.decode(block, is_last)
                except UnicodeDecodeError as error:
                    raise _undecodable(error, stream, len(block), encoding) from None
                self.has_crlf = decoder.newlines in ("\r\n", ("\n", "\r\n"))
                text = text.removeprefix("\ufeff") if is_first else text
                yield text, is_last, stored.tell() / max(1, self.size)
                is_first = False


def _undecodable(error: UnicodeDecodeError, stream: IO[bytes], block: int, name: str) -> ValueError:
    line, before = 1 + error.object.count(b"\n", 0, error.start), stream.tell() - block
    stream.seek(0)
    line += sum(stream.read(_BLOCK).count(b"\n") for _ in range(before // _BLOCK))
    return ValueError(
        f"line {line}: the byte {error.object[error.start]:#04x} is not {name} text.\n"
        'Fix: name the encoding, such as encoding="cp1252" or encoding="utf-16".'
    )
