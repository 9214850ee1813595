"""Finding the user's code inside a library's objects, without guarding the way to it.

Objects are opened as the garbage collector opens them, so none of their code runs.
"""

import gc
import io
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._src.base.pytree_nodes import Partial
from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.origins import FERRAX, USER

# Enough for a model with thousands of parameters, and some tens of milliseconds.
_MOST_OBJECTS = 100_000
_CLOSED = (types.ModuleType, threading.local, _core.Array, np.ndarray)
_CHANNELS = (("logging", "Filterer"), ("comm.base_comm", "BaseComm"))


def is_channel(kind: type) -> bool:
    """Whether its objects are written to or used up, so that their state is no setting."""
    loaded = (getattr(sys.modules.get(module), name, io.IOBase) for module, name in _CHANNELS)
    return hasattr(kind, "__next__") or issubclass(kind, (io.IOBase, types.FrameType, *loaded))


class Search:
    """Meets each object once, however many times it is run."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._actions: dict[type, Callable[[Search, Any], None]] = {}
        self._found: list[Any] = []
        self._opened: list[Any] = []

    def inside(self, roots: list[Any]) -> list[Any]:
        """The user's functions, classes and objects that `roots` hold, and ferrax's wrappers."""
        self._found, self._opened = [], roots
        seen, actions = self._seen, self._actions
        while self._opened and len(seen) < _MOST_OBJECTS:
            held, self._opened = gc.get_referents(*self._opened), []
            # What is not tracked holds only numbers, strings and the like.
            for value in filter(gc.is_tracked, held):
                if id(value) not in seen:
                    seen[id(value)], kind = value, type(value)
                    (actions.get(kind) or actions.setdefault(kind, self._action(kind)))(self, value)
        return self._found

    @staticmethod
    def _action(kind: type) -> Callable[["Search", Any], None]:
        if kind is types.FunctionType:
            return Search._function
        if kind is dict:
            return Search._dict
        if issubclass(kind, type):
            return Search._class
        if issubclass(kind, _CLOSED) or is_channel(kind):
            return Search._skip
        origin = origins.of_class(kind)
        if origin is FERRAX and kind not in (_core.PyTreeDef, Partial):
            return Search._ours
        return Search._users if origin is USER else Search._open

    def _skip(self, value: Any) -> None:
        pass

    def _open(self, value: Any) -> None:
        self._opened.append(value)

    def _dict(self, value: dict[Any, Any]) -> None:
        if "__builtins__" not in value:
            self._opened.append(value)

    def _class(self, value: type) -> None:
        if origins.of_class(value) is USER:
            self._found.append(value)

    def _function(self, value: types.FunctionType) -> None:
        if origins.of_code(value.__code__) is USER:
            self._found.append(value)
        elif value.__closure__:
            self._opened.append(value.__closure__)

    def _ours(self, value: Any) -> None:
        if callable(value):
            self._found.append(value)

    def _users(self, value: Any) -> None:
        self._opened.append(value)
        if not isinstance(value, tuple):
            self._found.append(value)
