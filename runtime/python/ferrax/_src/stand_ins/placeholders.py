"""What the names of `import_only` are: enough to declare things with, and an error once used."""

import collections
import types
from typing import Any, NoReturn

from ferrax._src import alias
from ferrax._src.base.narrow_dtypes import NarrowType


class Unavailable(AttributeError, NotImplementedError):
    """A missing attribute of a stand-in. Libraries probe for these with `hasattr`."""


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(alias.lacking(name))


class _Class(type):
    """Only a subclass can be instantiated: libraries make instances of theirs on import."""

    _stands_for: str

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if "_stands_for" in vars(cls):
            _refuse(cls._stands_for)
        return super().__call__(*args, **kwargs)

    def __getattr__(cls, name: str) -> NoReturn:
        if "_stands_for" not in vars(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        raise Unavailable(alias.lacking(f"{cls._stands_for}.{name}"))


class _Instance:
    _stands_for: str

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        """A subclass may pass on whatever JAX's class takes."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Unavailable(alias.lacking(f"{self._stands_for}.{name}"))


class _ScalarType(_Class, NarrowType):
    """NumPy can compare dtypes with it, but no array takes it."""


def make_placeholder(module: str, entry: str) -> Any:
    """The object for an entry of the table, which is "name" or "name:kind"."""
    name, _, kind = entry.partition(":")
    path = f"{module}.{name}"

    def declare(*args: Any, **kwargs: Any) -> Any:
        return lambda *args, **kwargs: _refuse(path)

    match kind:
        case "declaration":  # A decorator or a registration, whose result cannot be called.
            return declare
        case "effects":  # A set of the effects that something allows.
            return types.SimpleNamespace(add_type=declare)
        case "table":  # Libraries copy and add rows, which nothing reads.
            return collections.defaultdict(declare)
    members = {"__module__": module, "__doc__": alias.lacking(path), "_stands_for": path}
    return (_ScalarType if kind == "dtype" else _Class)(name, (_Instance,), members)
