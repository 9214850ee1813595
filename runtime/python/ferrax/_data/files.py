"""Opening files, and telling their formats apart."""

import bz2
import codecs
import contextlib
import errno
import gzip
import io
import lzma
import os
import re
import stat
import zlib
from collections.abc import Iterator
from typing import IO, Any

from ferrax._data.options import Options

FORMATS = ("csv", "tsv", "libsvm", "parquet", "arrow")
_BLOCK = 4 << 20
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Each mark includes the byte that always follows it, since a header can start with "PAR1" too.
_MAGIC = {b"PAR1\x15": "parquet", b"ARROW1\0": "arrow", b"\xff\xff\xff\xff": "arrow stream"}
_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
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
    return isinstance(x, str | os.PathLike | io.IOBase)


class File:
    """A path, or the contents of an open file, that can be read again and again."""

    def __init__(self, source: Any) -> None:
        self.path: str | None = None
        self._is_decoded = False
        if isinstance(source, io.IOBase):
            contents = source.read()
            self._is_decoded = isinstance(contents, str)
            self._contents: bytes = contents.encode() if self._is_decoded else contents
            self.name, self.size, self._suffixes = "the file", len(self._contents), [""]
            return
        self.name = os.fsdecode(source)
        if "://" in self.name:
            raise ValueError(f"{self.name} is not on this machine.\nFix: download it first.")
        self.path = os.path.abspath(os.path.expanduser(self.name))
        status = os.stat(self.path)
        if stat.S_ISDIR(status.st_mode):
            reason = "Is a directory; give a list of the files in it"
            raise IsADirectoryError(errno.EISDIR, reason, self.name)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{self.name} is not a regular file, so it cannot be read twice.")
        self.size, self._version = status.st_size, (status.st_size, status.st_mtime_ns)
        stem, last = os.path.splitext(self.path.lower())
        self._suffixes = [os.path.splitext(stem)[1], last] if last in _DECOMPRESSORS else [last]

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

    def format(self, options: Options) -> str:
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
            raise ValueError(f"it is {foreign[0]}.\nFix: save the table as CSV or Parquet.")
        else:
            found = _SUFFIXES.get(self._suffixes[0]) or self._text_format(options)
        if found.startswith(("parquet", "arrow")) and (not self.path or len(self._suffixes) > 1):
            raise ValueError("Parquet and Arrow are read from the path of an uncompressed file.")
        return str(found)

    def _text_format(self, options: Options) -> str:
        start, _, _ = next(self.text(options))
        return "libsvm" if _LIBSVM.match(start[: 1 << 16]) else "csv"

    def text(self, options: Options) -> Iterator[tuple[str, bool, float]]:
        """Blocks with `\\n` for line ends, each with whether it is last and the share now read."""
        encoding = "utf-8" if self._is_decoded else options.file.get("encoding") or "utf-8"
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
        with self._opened() as (stored, stream):
            is_first, is_last = True, False
            while not is_last:
                block = stream.read(_BLOCK)
                is_last = len(block) < _BLOCK
                try:
                    text = decoder.decode(block, is_last)
                except UnicodeDecodeError as error:
                    raise _undecodable(error, stream, len(block), encoding) from None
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
