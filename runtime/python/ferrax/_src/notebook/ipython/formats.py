"""Tables for containers of arrays, and the facts that `x?` gives about an array."""

import contextlib
from collections.abc import Container
from typing import Any

from ferrax import _core
from ferrax._core import Array, Symbol
from ferrax._src.base import html
from ferrax._src.notebook.display import pytrees, survey
from ferrax._src.notebook.memory.holders import describe

Bundle = dict[str, Any]


def register(shell: Any) -> None:
    shell.display_formatter.format = TreeFormat(shell.display_formatter)
    _describe_arrays(shell.inspector)


class TreeFormat:
    """Stands in for `DisplayFormatter.format`, and adds a table for containers of arrays.

    Registering with the HTML formatter would displace other libraries' printers, could not cover
    named tuples, and would leave the text of ten thousand arrays in the notebook.
    """

    def __init__(self, formatter: Any) -> None:
        self._formatter = formatter
        self._format = formatter.format

    def applies_to(self, value: Any) -> bool:
        try:
            return survey.holds_arrays(value) and not self._has_own_display(value)
        except Exception:  # A user's flatten function, or the `repr` of a key, failed.
            return False

    def _has_own_display(self, value: Any) -> bool:
        display = self._formatter
        rich = [each for kind, each in display.formatters.items() if kind != "text/plain"]
        rich += (display.ipython_display_formatter, display.mimebundle_formatter)
        return any(hasattr(type(value), each.print_method) or type(value) in each for each in rich)

    def __call__(self, obj: Any, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        ours = {}
        if self._is_wanted("text/html", include, exclude) and self.applies_to(obj):
            # A tree that is too large, or whose own code fails, still has its text.
            with contextlib.suppress(Exception):
                ours = _bundle(obj)
        if not self._is_wanted("text/plain", include, exclude):
            ours.pop("text/plain", None)
        data, metadata = self._format(
            obj, include=include, exclude=[*(exclude or ()), *ours] or None
        )
        return data | ours, metadata

    def _is_wanted(self, kind: str, include: Container[str], exclude: Container[str]) -> bool:
        is_asked_for = (not include or kind in include) and not (exclude and kind in exclude)
        return is_asked_for and getattr(self._formatter.formatters.get(kind), "enabled", False)


def _bundle(tree: Any) -> Bundle:
    root = survey.survey(tree)
    if pytrees.reads_better_as_text(root):
        return {}
    text = {"text/plain": pytrees.as_text(root)} if pytrees.is_too_long_to_print(root) else {}
    return {**text, "text/html": pytrees.as_html(root)}


def _describe_arrays(inspector: Any) -> None:
    """Put shape, dtype and device first in `x?`, and in the tooltip of Shift-Tab."""
    plain_info = inspector.info

    def info(obj: Any, *args: Any, **kwargs: Any) -> Any:
        fields = plain_info(obj, *args, **kwargs)
        if isinstance(obj, Array):
            fields.update(dict.fromkeys(("length", "file", "docstring", "class_docstring")))
            fields["type_name"] = _array_type(obj)
        elif type(obj) in (dict, list, tuple) and survey.holds_arrays(obj):
            fields["type_name"] = describe(obj)
        return fields

    inspector.info = info


def _array_type(array: Array) -> str:
    facts = [f"shape {array.shape}", f"dtype {array.dtype}{' (weak)' * array.weak_type}"]
    if isinstance(array, Symbol):
        facts.append(f"traced by {array._transformation}")
    elif buffer := _core.buffer_of(array):
        facts += (f"device {buffer[2]}", html.size(array.size * array.dtype.itemsize))
    else:
        facts.append("deleted or donated")
    return f"Array, {', '.join(facts)}"
