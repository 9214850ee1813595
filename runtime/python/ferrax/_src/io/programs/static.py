"""The static style: declare feeds, compute with them as with any array, and run later."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ferrax._core import Array
from ferrax._src.array.abstract import Spec
from ferrax._src.base.types import DTypeLike
from ferrax._src.io.programs.program import Program
from ferrax._src.transforms.associative_scan import for_any_device
from ferrax._src.transforms.refs import within

_main = Program()


class _Guarded(threading.local):
    program: Program | None = None


_guarded = _Guarded()


def default_main_program() -> Program:
    """The Program that `data` adds to: this thread's innermost guarded one, else the global one."""
    return _guarded.program or _main


@contextlib.contextmanager
def program_guard(main_program: Program) -> Iterator[None]:
    """In this block and thread, `main_program` is the default Program.

    A ref that is read here is read again at each run, and what is assigned to it from the
    Program's symbols is stored by the runs that fetch the ref.
    """
    if not isinstance(main_program, Program):
        raise TypeError(f"program_guard needs a Program, but got {type(main_program).__name__}.")
    outer, _guarded.program = _guarded.program, main_program
    try:
        with within(main_program._graph), for_any_device(True):
            yield
    finally:
        _guarded.program = outer


def data(name: str, shape: Any, dtype: DTypeLike = "float32") -> Array:
    """Declare a feed of the default Program. `shape` is as for `Spec`.

    Operations on the symbol are added to that Program, and do not run.

    >>> with program_guard(fx.Program()):
    ...     data("x", [None, 3]) @ jnp.ones((3, 2))
    Symbol(float32[batch,2], traced by static)
    """
    if not isinstance(name, str):
        raise TypeError(f"a feed's name must be a string, but got {name!r}.")
    if not name:
        raise ValueError("a feed's name cannot be empty.")
    return default_main_program()._graph.feed(name, Spec(shape, dtype)._type(name))
