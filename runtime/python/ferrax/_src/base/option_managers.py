"""The context managers that set options. As in JAX, each also reads and sets its option."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec

P = ParamSpec("P")
Override = contextlib._GeneratorContextManager[None]


class Store(NamedTuple):
    """Where options are kept. Each function takes an option's name."""

    read: Callable[[str], Any]
    read_global: Callable[[str], Any]
    write_global: Callable[[str, Any], None]

    def manager(self, function: Callable[P, Override]) -> "Manager[P]":
        """Decorates a function that overrides the option of its own name."""
        return Manager(function, self, function.__name__)


def public_name(name: str) -> str:
    return name if name.startswith("ferrax_") else f"jax_{name}"


class Manager(Generic[P]):
    __qualname__: str

    def __init__(self, function: Callable[P, Override], store: Store, option: str) -> None:
        functools.update_wrapper(self, function)
        self._function, self._store, self._option = function, store, option
        self.name = public_name(option)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Override:
        return self._function(*args, **kwargs)

    @property
    def value(self) -> Any:
        """The value that is in force on this thread."""
        return self._store.read(self._option)

    def get_global(self) -> Any:
        """The value outside all blocks."""
        return self._store.read_global(self._option)

    def set_global(self, value: Any) -> None:
        """Set the option for all threads."""
        self._store.write_global(self._option, value)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<option {self.name}: {self.value!r}>"
