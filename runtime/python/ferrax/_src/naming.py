"""The names that functions and classes go by.

Pickles and weight files hold these names, and users keep both. So nothing that users can get goes
by a name under `_src`, whose modules may move.
"""

from __future__ import annotations

import importlib
import sys
from types import FunctionType

from ferrax._src import alias

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, TypeVar

    T = TypeVar("T")


def _move(member: Any, module: str) -> None:
    # cloudpickle stores a bound method as the function, which it finds through its class.
    if isinstance(member, type):
        prefix = f"{member.__qualname__}."
        for method in vars(member).values():
            if type(method) is FunctionType and method.__qualname__.startswith(prefix):
                method.__module__ = module
    member.__module__ = module


def adopt(module: str, members: Mapping[str, Any]) -> None:
    """Have these members of a public module go by their names there, unless they have a name."""
    if module.startswith("ferrax._src"):
        return
    for name, member in members.items():
        home = getattr(member, "__module__", None) or ""
        if not home.startswith("ferrax.") or not hasattr(member, "__qualname__"):
            continue
        # Of several public names, the one that it was defined with wins.
        if home.startswith("ferrax._src") or member.__name__ == name != member.__qualname__:
            member.__qualname__ = name
            _move(member, module)
        elif home not in sys.modules:
            # cloudpickle copies a function or a class whose module is not loaded.
            importlib.import_module(home)


def publish(module: str) -> None:
    """The last line of a public module: `adopt` its `__all__`, and explain what it lacks."""
    scope = vars(sys.modules[module])
    adopt(module, {name: scope[name] for name in scope["__all__"]})
    scope.setdefault("__getattr__", lambda name: alias.absent(module, name))


def stored(member: T) -> T:
    """For what pickles hold though it has no public name. `ferrax._pickling` must list it."""
    # cloudpickle copies a function or a class whose module is not loaded.
    _move(member, importlib.import_module("ferrax._pickling").__name__)
    return member
