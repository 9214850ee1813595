"""The options of delimited text, as the reader in Rust takes them."""

import json
import operator
from collections.abc import Mapping
from typing import Any

from ferrax._src.io.tables.options import Choice, ReadOptions, as_list
from ferrax._src.io.tables.schema import Schema

_BY_COLUMN = {
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "default_missing": (True, False),
}


def count(options: ReadOptions, name: str) -> int | None:
    if (value := options.file.get(name)) is not None and operator.index(value) < 1:
        raise ValueError(f"{name}= must be positive, not {value}.")
    return None if value is None else operator.index(value)


def _among(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if value is not None and not (type(value) is type(choices[0]) and value in choices):
        error = TypeError if isinstance(choices[0], bool) else ValueError
        raise error(f"{name}= takes {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def of_file(options: ReadOptions) -> dict[str, Any]:
    given = options.file.get
    delimiter, skipped = given("delimiter"), given("skip_lines")
    is_character = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if delimiter is not None and (not is_character or delimiter in '"\r\n'):
        raise ValueError(f"delimiter= takes one ASCII character, such as ';', not {delimiter!r}.")
    lines = [operator.index(line) for line in as_list(skipped)]
    is_count = bool(lines) and not hasattr(skipped, "__iter__")
    if min(lines, default=1) < 1 - is_count:
        raise ValueError("skip_lines= takes a count, or a list of line numbers that start from 1.")

    def flag(name: str) -> bool | None:
        return None if given(name) is None else bool(_among(name, given(name), (True, False)))

    def keeps(name: str) -> bool | None:
        return given(name) and _among(name, given(name), ("keep", "skip")) == "keep"

    flag("fold_labels")
    return {
        "delimiter": delimiter and ord(delimiter),
        "header": flag("header"),
        "usual_header": options.like and options.like.features.names is not None,
        "quoting": flag("quoting") is not False,
        "width": count(options, "width"),
        "skip_first": lines[0] if is_count else 0,
        "skip_lines": set() if is_count else set(lines),
        "missing": options.gaps[1],
        "default_missing": given("default_missing") is not False,
        "keeps_blank_rows": keeps("blank_rows"),
        "keeps_totals": keeps("totals"),
    }


def of_columns(options: ReadOptions, choice: Choice, source: Schema) -> list[dict[str, Any]]:
    """For each chosen column of `source`."""
    columns = [
        {
            "position": position,
            "key": json.dumps(choice.key(at), ensure_ascii=False),
            "declared": choice.declared.get(at),
            "habit": None,
        }
        for at, position in enumerate(choice)
    ]
    for name, choices in _BY_COLUMN.items():
        given = options.file.get(name)
        usual, by_key = (None, given) if isinstance(given, Mapping) else (given, {})
        own = {source.position(key): value for key, value in by_key.items()}
        for column, position in zip(columns, choice, strict=True):
            column[name] = _among(name, own.get(position, usual), choices)
    if options.like is None:
        return columns
    for at, column in enumerate(columns):
        schema, position = options.like.column(at, choice.is_label(at))
        column["habit"] = schema.habits.get(position)
        if column["default_missing"] is None and position in schema.labels:
            column["default_missing"] = "NA" not in schema.labels[position]
    return columns
