"""Tables from the columns that the Rust readers give, and from anything that speaks Arrow."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._src.array.arrow import host
from ferrax._src.io.tables import times
from ferrax._src.io.tables.memory import Column, assemble, from_cells, from_text, from_times
from ferrax._src.io.tables.options import Choice, ReadOptions, as_list
from ferrax._src.io.tables.schema import check_count, numbered, translate
from ferrax._src.io.tables.storage import Host, with_gaps
from ferrax._src.io.tables.table import Table

# Where pandas saves an index that has no name.
_INDEX = re.compile(r"__index_level_\d+__")


def relabelled(codes: Host, entries: Sequence[Any], order: Any = tuple) -> Column:
    """A category whose entries may repeat, or be None for a gap."""
    labels = tuple(order(dict.fromkeys(entry for entry in entries if entry is not None)))
    new_codes = {None: np.nan} | {label: code for code, label in enumerate(labels)}
    return Column(translate(codes, [new_codes[entry] for entry in entries]), "c", labels)


def _entries(raw: Any) -> list[Any]:
    kind, values, gaps, labels = raw
    cells = host(values).tolist()
    if kind == "text":
        return [None if code != code else labels[int(code)] for code in cells]
    if kind == "time":
        cells = times.text(_ticks(host(values), f"M8[{labels[0]}]"))
    absent = [False] * len(cells) if gaps is None else host(gaps).tolist()
    return [None if gap or cell != cell else cell for cell, gap in zip(cells, absent, strict=True)]


def _ticks(values: Host, dtype: str) -> Host:
    return values.astype(np.int64, copy=False).view(dtype)


def column(raw: Any, choice: Choice, at: int, *, in_file: bool) -> Column:
    kind, data, mask, detail = raw
    values, subject, declared = host(data), choice.subject(at), choice.declared.get(at)
    gaps = np.False_ if mask is None else host(mask)
    if kind == "text":
        return from_text(values, tuple(detail), choice, at, in_file=in_file)
    if kind == "dictionary":
        entries = _entries(detail)
        check_count(len(entries), subject)
        return relabelled(np.where(gaps, -1, values.astype(np.intp)), entries)
    if kind == "time":
        return from_times(_ticks(values, f"M8[{detail[0]}]"), gaps, detail[1], subject)
    if kind == "duration":
        return from_times(_ticks(values, f"m8[{detail}]"), gaps, None, subject)
    if declared == "c" and in_file:
        codes, labels = numbered(values, gaps, subject)
        return Column(codes, "c", labels)
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    return Column(with_gaps(values, gaps, subject), kind)


def with_partition(
    columns: list[Column], rows: int, choice: Choice, width: int, partition: Mapping[str, Any]
) -> list[Column]:
    """The chosen columns, of which a file of `width` gave these and its folder the others."""
    own, constants = iter(columns), list(partition.values())

    def constant(at: int, value: Any, text: str | None) -> Column:
        declared = choice.declared.get(at)
        if declared == "c" and type(value) is int:
            return Column(np.zeros(rows, np.float32), "c", (value,))
        if declared == "c":
            value = text
        elif declared in ("int", "float", "q") and text and text.isdecimal():
            value = int(text)
        one = from_cells([value], choice, at, in_file=True)
        return one._replace(values=np.repeat(one.values, rows))

    return [
        next(own) if old < width else constant(at, *constants[old - width])
        for at, old in enumerate(choice)
    ]


def _offered(names: list[str], options: ReadOptions) -> list[int]:
    """The columns that the options count. A saved index is one only if it is asked for."""
    if len(as_list(options.feature_names)) == len(names):
        return list(range(len(names)))
    asked = [*as_list(options.columns), options.label]
    asked += as_list(options.like and options.like.features.names)
    return [at for at, name in enumerate(names) if name in asked or not _INDEX.fullmatch(name)]


def pieces(
    reader: _core.ArrowReader, options: ReadOptions, partition: Mapping[str, Any] | None = None
) -> Iterator[Table]:
    """Only a file has a `partition`, if an empty one."""
    in_file, names = partition is not None, reader.names
    added = {name: value for name, value in (partition or {}).items() if name not in names}
    offered = _offered([*names, *added], options)
    own = [at for at in offered if at < len(names)]
    if hidden := set(names) - {names[at] for at in own}:
        options = replace(options, drop=[key for key in as_list(options.drop) if key not in hidden])
    choice = options.choose(len(offered), [*(names[at] for at in own), *added])
    chosen = {at: own[old] for at, old in enumerate(choice) if old < len(own)}
    reader.choose(list(chosen.values()))
    while batch := reader.next_batch():
        rows, raws = batch
        pairs = zip(raws, chosen, strict=True)
        columns = [column(raw, choice, at, in_file=in_file) for raw, at in pairs]
        yield assemble(
            with_partition(columns, rows, choice, len(own), added), rows, choice, options
        )


def from_stream(x: Any, options: ReadOptions) -> Iterator[Table]:
    if hasattr(x, "to_frame"):
        x = x.to_frame()
    elif hasattr(x, "type") and not hasattr(x.type, "fields"):
        raise ValueError(f"a table is 2-D, but got a {type(x).__name__} of {x.type}.")
    return pieces(_core.ArrowReader.from_capsule(x.__arrow_c_stream__()), options)
