"""Tables from the columns that the Rust readers give, and from anything that speaks Arrow."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._data.memory import Column, assemble, refuse_dates, refuse_text
from ferrax._data.options import Choice, Options, as_list
from ferrax._data.schema import check_count, translate
from ferrax._data.storage import Host, with_gaps
from ferrax._data.table import Table

# Where pandas saves an index that has no name.
_INDEX = re.compile(r"__index_level_\d+__")


def host(raw: tuple[str, Any]) -> Host:
    dtype, data = raw
    return np.asarray(data).view(dtype)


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
    absent = [False] * len(cells) if gaps is None else host(gaps).tolist()
    return [None if gap or cell != cell else cell for cell, gap in zip(cells, absent, strict=True)]


def _numbered(values: Host, gaps: Any, subject: str) -> Column:
    """Numbers as the labels of a category."""
    present = ~gaps & (values == values)
    distinct, inverse = np.unique(values[present], return_inverse=True)
    check_count(len(distinct), subject)
    codes = np.full(len(values), np.nan, np.float32)
    codes[present] = inverse
    labels = [int(label) if label % 1 == 0 else label for label in distinct.tolist()]
    return Column(codes, "c", tuple(labels))


def column(raw: Any, choice: Choice, at: int, *, in_file: bool) -> Column:
    kind, data, mask, detail = raw
    values, subject, declared = host(data), choice.subject(at), choice.declared.get(at)
    gaps = np.False_ if mask is None else host(mask)
    if kind == "text":
        if not (in_file or declared == "c" or choice.is_label(at)):
            raise refuse_text(subject)
        return Column(values, "c", tuple(detail))
    if kind == "dictionary":
        entries = _entries(detail)
        check_count(len(entries), subject)
        return relabelled(np.where(gaps, -1, values.astype(np.intp)), entries)
    if kind == "time":
        if declared not in ("float", "q", "int"):
            raise refuse_dates(subject)
        kind, values = (
            "float",
            values / detail if detail >= 1 else values * float(round(1 / detail)),
        )
    if declared == "c" and in_file:
        return _numbered(values, gaps, subject)
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    return Column(with_gaps(values, gaps, subject), kind)


def _offered(names: list[str], options: Options) -> list[int]:
    """The columns that the options count. A saved index is one only if it is asked for."""
    if len(as_list(options.feature_names)) == len(names):
        return list(range(len(names)))
    asked = [*as_list(options.columns), options.label]
    return [at for at, name in enumerate(names) if name in asked or not _INDEX.fullmatch(name)]


def pieces(reader: _core.ArrowReader, options: Options, *, in_file: bool) -> Iterator[Table]:
    names = reader.names
    offered = _offered(names, options)
    if hidden := set(names) - {names[at] for at in offered}:
        options = replace(options, drop=[key for key in as_list(options.drop) if key not in hidden])
    choice = options.choose(len(offered), [names[at] for at in offered])
    reader.choose([offered[at] for at in choice])
    while batch := reader.next_batch():
        rows, raws = batch
        columns = [column(raw, choice, at, in_file=in_file) for at, raw in enumerate(raws)]
        yield assemble(columns, rows, choice, options)


def from_stream(x: Any, options: Options) -> Iterator[Table]:
    if hasattr(x, "to_frame"):
        x = x.to_frame()
    elif hasattr(x, "type") and not hasattr(x.type, "fields"):
        raise ValueError(f"a table is 2-D, but got a {type(x).__name__} of {x.type}.")
    return pieces(_core.ArrowReader.from_capsule(x.__arrow_c_stream__()), options, in_file=False)
