"""All that a layer, or the extension, uses from a layer above it.

The layers above register what stands behind each name, and it loads on first use. So a program
pays for no display until it shows something.
"""

from __future__ import annotations

import importlib

from ferrax._src import lazy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from ferrax._core import Array

    # For the layers. Those that only the extension calls have no types here.
    numpy: ModuleType
    sharding: ModuleType
    backends: ModuleType
    layout: ModuleType
    shard: Callable[..., Any]
    constrain: Callable[[Array, Any], Array]
    ufunc_methods: ModuleType
    apply_repeatedly: Callable[[Any, Any, Any], Any]
    restore_jax_keys: Callable[[Any, Any], None]
    closed_jaxpr_of: Callable[[Any], Any]
    read_program: Callable[[Any, Any], Any]
    describe_operation: Callable[..., Any]
    reduce_jitted: Callable[[Any], tuple[Any, ...]]
    reduce_program: Callable[[Any], tuple[Any, ...]]

    # The notebook's tools.
    on_new_jitted: Callable[[], None]
    explain_jitted: Callable[[Any], str]
    jitted_html: Callable[[Any], str]
    sharded_html: Callable[[Any, Any], str]
    device_html: Callable[[Any], str]
    program_html: Callable[..., str]
    sparse_html: Callable[[Any], str | None]
    table_text: Callable[[Any], str]
    table_html: Callable[[Any], str]
    forest_text: Callable[[Any], str]
    forest_html: Callable[[Any], str]
    tree_report: Callable[[Any, int, int], Any]
    progress_reporter: Callable[[], Callable[..., object]]

_entries: dict[str, str] = {}
_registrars: list[str] = []


def register(**entries: str) -> None:
    """Say what stands behind hooks, each as "module" or "module:name"."""
    _entries.update(entries)


def registered_by(module: str) -> None:
    """Name a module that calls `register`. It is imported when the first hook is needed."""
    _registrars.append(module)


def _find(name: str) -> Any:
    for module in () if name.startswith("_") else _registrars:
        importlib.import_module(module)
    if name not in _entries:
        raise AttributeError(f"nothing is registered for the hook {name!r}.")
    return globals().setdefault(name, lazy.resolve(_entries[name]))


if not TYPE_CHECKING:  # A type checker that saw this would take any misspelled name.
    __getattr__ = _find
