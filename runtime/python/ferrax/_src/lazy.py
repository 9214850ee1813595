"""The lazy loader: namespaces whose names load when they are first asked for.

It runs as Python starts, so it imports next to nothing. Type checkers cannot follow it, and each
of its users gives them the same names as imports.
"""

from __future__ import annotations

import importlib
import sys

from ferrax._src import alias, naming

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any


def resolve(entry: str) -> Any:
    """Import what "module" or "module:name" stands for."""
    path, _, name = entry.partition(":")
    module = importlib.import_module(path)
    return getattr(module, name) if name else module


def attach(
    module: str,
    *,
    now: Sequence[str] = (),
    later: Sequence[str] = (),
    entries: Mapping[str, str] = {},
    submodules: Sequence[str] = (),
    refusal: Callable[[str], str | None] = lambda name: None,
) -> None:
    """Give `module` the `__all__` of each module in `now` and in `later`.

    Those of `later` load in order, until one has the name that is asked for. `entries` says where
    single names are, as for `resolve`. `submodules` are left out of `__all__`. `refusal` may give
    the reason why a name is absent.
    """
    scope = vars(sys.modules[module])
    single = {**{name: f"{module}.{name}" for name in submodules}, **entries}

    def take(source: Any) -> None:
        # A name that a user has patched stays so.
        fresh = {name: getattr(source, name) for name in source.__all__ if name not in scope}
        naming.adopt(module, fresh)
        scope.update(fresh)

    def all_names() -> list[str]:
        names = {*entries, *(name for path in (*now, *later) for name in resolve(path).__all__)}
        return sorted(name for name in names if not name.startswith("_"))

    def find(name: str) -> Any:
        if name == "__all__":
            return all_names()
        if name in single:
            naming.adopt(module, {name: (found := resolve(single[name]))})
            return scope.setdefault(name, found)
        if reason := refusal(name):
            return alias.absent(module, name, reason)
        # Tools probe modules for private names, which must not load everything.
        for path in () if name.startswith("_") else (*now, *later):
            take(resolve(path))
            if name in scope:
                return scope[name]
        return alias.absent(module, name)

    def listing() -> list[str]:
        own = [name for name in list(scope) if name.startswith("__") or not name.startswith("_")]
        return sorted({*all_names(), *single, *own})

    naming.adopt(module, {name: x for name, x in scope.items() if not name.startswith("_")})
    for path in now:
        take(resolve(path))
    scope.update(__getattr__=find, __dir__=listing)
