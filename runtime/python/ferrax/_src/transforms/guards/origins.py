"""Whose code something is. The user's is followed; a library's is not."""

import enum
import sys
from types import CodeType, ModuleType

from ferrax._src.base import ownership
from ferrax._src.base.ownership import is_ours

_IMMUTABLE_TYPE = 1 << 8


class Origin(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    FERRAX = enum.auto()


USER, LIBRARY, FERRAX = Origin


def _of_file(path: str) -> Origin:
    return LIBRARY if ownership.is_installed(path) or ownership.is_standard(path) else USER


def is_installed(code: CodeType) -> bool:
    """Whether it is a library's, other than Python's own and ferrax."""
    return ownership.is_installed(code.co_filename) and not is_ours(code)


def is_from_ferrax(value: object) -> bool:
    """For a module, or for something that one defines."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return ownership.is_our_module(name)


def of_code(code: CodeType) -> Origin:
    return FERRAX if is_ours(code) else _of_file(code.co_filename)


def of_module(module: ModuleType) -> Origin:
    names = vars(module)
    name = str(names.get("__name__"))
    if ownership.is_our_module(name):
        return FERRAX
    if name == "__main__":
        return USER
    return LIBRARY if name in sys.builtin_module_names else _of_file(names.get("__file__") or "")


def is_wholly_users(cls: type) -> bool:
    return cls is not object and all(of_class(base) is USER for base in cls.__mro__[:-1])


def of_class(cls: type) -> Origin:
    name = str(cls.__module__)
    if ownership.is_our_module(name):
        return FERRAX
    if cls.__flags__ & _IMMUTABLE_TYPE:
        return LIBRARY
    # `type()` and `exec` name the wrong module, which then does not have the class.
    module = sys.modules.get(name)
    is_there = module is not None and cls.__qualname__.partition(".")[0] in vars(module)
    return of_module(module) if module and is_there else USER
