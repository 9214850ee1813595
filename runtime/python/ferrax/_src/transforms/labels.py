"""Names and advice that JAX hands to its compiler and profiler. They change no result."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ferrax._core import check_stack
from ferrax._src.base.sites import name_of


@contextlib.contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Mark a block or a function with a name, for readers. Programs record source lines instead."""
    if not isinstance(name, str):
        raise TypeError(f"named_scope needs a string, but got {name!r}.")
    check_stack()
    yield


def named_call(fun: Callable[..., Any], *, name: str | None = None) -> Callable[..., Any]:
    """`fun`, run in a `named_scope`."""
    return named_scope(name_of(fun) if name is None else name)(fun)
