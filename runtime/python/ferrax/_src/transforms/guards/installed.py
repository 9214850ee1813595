"""The settings of installed packages, such as `mylib.config.RATE`.

A package's code is not interpreted: there is too much of it, and its private variables are caches
and counters. Only the names in the functions nearest to the user's are looked up.
"""

import collections
import dataclasses
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.places import Ledger, Place, is_constant

_MOST_FUNCTIONS = 128
# A longer one is a registry or a table, and would slow every call.
_MOST_ITEMS = 64


def _is_setting(name: str, value: Any) -> bool:
    kind = type(value)
    # What belongs to a thread is the state of the call in progress.
    if name.startswith("_") or issubclass(kind, threading.local):
        return False
    if kind in (dict, list):
        return len(value) <= _MOST_ITEMS
    is_record = kind is types.SimpleNamespace or dataclasses.is_dataclass(kind)
    return is_constant(value) or is_record or kind is np.ndarray


def _names(code: types.CodeType) -> list[str]:
    inner = (x for x in code.co_consts if type(x) is types.CodeType)
    return [*code.co_names, *(name for x in inner for name in _names(x))]


def _package(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


class Settings:
    """Searches breadth first, from the functions that it is given to those that they name."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: collections.deque[types.FunctionType] = collections.deque()
        self._seen: set[types.CodeType] = set()

    @property
    def has_work(self) -> bool:
        return bool(self._waiting)

    def add(self, function: Any) -> None:
        if type(function) is not types.FunctionType or len(self._seen) >= _MOST_FUNCTIONS:
            return
        if function.__code__ not in self._seen and origins.is_installed(function.__code__):
            self._seen.add(function.__code__)
            self._waiting.append(function)

    def find(self) -> Iterator[Place]:
        while self._waiting:
            function = self._waiting.popleft()
            names, package = _names(function.__code__), _package(function.__globals__)
            namespaces = [Place(function).part("__globals__")]
            for namespace in namespaces:
                for name in filter(namespace.value.__contains__, names):
                    value = namespace.value[name]
                    if _is_setting(name, value):
                        label = f"{namespace.value.get('__name__')}.{name}"
                        setting = self._ledger.first(namespace).item(name, label)
                        setting.depth = 1
                        yield setting
                    elif type(value) is not types.ModuleType:
                        self.add(value)
                    elif _package(vars(value)) == package and all(
                        known.value is not vars(value) for known in namespaces
                    ):
                        namespaces.append(Place(value).part("__dict__"))
