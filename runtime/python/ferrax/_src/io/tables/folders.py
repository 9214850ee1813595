"""The files of a folder, and the columns that names such as `year=2024` give them."""

import contextlib
import datetime
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ferrax._src.io.tables.files import format_by_name

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_KINDS: list[tuple[str, Callable[[str], Any]]] = [
    (r"0|-?[1-9]\d{0,17}", int),
    (r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?", float),
    (r"(?i)true|false", lambda text: text.lower() == "true"),
    (r"\d{4}-\d\d-\d\d([ T].+)?", datetime.datetime.fromisoformat),
]

Partition = dict[str, tuple[Any, str | None]]
"""For each column, its value in one file, and that value as it was written."""


def is_folder(x: Any) -> bool:
    return isinstance(x, str | os.PathLike) and os.path.isdir(os.path.expanduser(x))


def _natural(path: Path) -> list[Any]:
    """Puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir(), key=_natural):
        # Writers keep their checksums and marks of success under such names.
        if not path.name.startswith((".", "_", "~$")) or (path.is_dir() and "=" in path.name):
            yield from _walk(path, above | {real}) if path.is_dir() else [path]


def _typed(texts: list[str | None]) -> list[Any]:
    for pattern, convert in _KINDS:
        if all(text is None or re.fullmatch(pattern, text) for text in texts):
            with contextlib.suppress(ValueError):
                return [None if text is None else convert(text) for text in texts]
    return list(texts)


def parts(name: Any) -> list[tuple[Path, Partition]]:
    """The table files in a folder and below it."""
    folder = Path(name).expanduser()
    for pattern, kind in _LOGS.items():
        if any(folder.glob(pattern)):
            raise ValueError(
                f"{name} is a table of {kind}, whose folder keeps deleted rows too.\n"
                "Fix: read it with its own library, and pass the Arrow table."
            )
    found = list(_walk(folder))
    # Notes may lie beside the tables. Hive gives its files no suffix.
    paths = [path for path in found if format_by_name(path.name)]
    paths = paths or [path for path in found if not path.suffix or path.suffix[1:].isdigit()]
    if len(formats := {format_by_name(path.name) for path in paths}) != 1:
        held = " and ".join(sorted(map(str, formats))) + " files" if paths else "no table files"
        raise ValueError(f"{name} holds {held}.\nFix: pass a list of the files to read.")
    steps = (path.relative_to(folder).parent.parts for path in paths)
    pairs = [dict(step.split("=", 1) for step in each if "=" in step) for each in steps]
    partitions: list[Partition] = [{} for _ in paths]
    for key in dict.fromkeys(key for each in pairs for key in each):
        written = [each.get(key, _NULL) for each in pairs]
        texts = [None if text in (_NULL, "") else unquote(text) for text in written]
        for partition, value, text in zip(partitions, _typed(texts), texts, strict=True):
            partition[unquote(key)] = value, text
    return list(zip(paths, partitions, strict=True))
