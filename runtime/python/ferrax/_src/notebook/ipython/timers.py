"""Making `%time` and `%timeit` include work that is still queued on a GPU."""

import functools
from collections.abc import Callable
from typing import Any

from ferrax import _core


def register(shell: Any) -> None:
    if _adapt_when_used not in shell.input_transformers_post:
        shell.input_transformers_post.append(_adapt_when_used)


def _adapt_when_used(lines: list[str]) -> list[str]:
    """IPython loads these magics on first use, which takes longer than most cells."""
    if any("_magic('time" in line for line in lines):
        _adapt()
    return lines


def _after_waiting(clock: Callable[[], Any]) -> Callable[[], Any]:
    def read() -> Any:
        _core.synchronize()
        return clock()

    return read


@functools.cache
def _adapt() -> None:
    from IPython.core.magics import execution
    from IPython.utils import timing

    class Timer(execution.Timer):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            vars(self)["timer"] = _after_waiting(vars(self)["timer"])

    # `%time` reads the processor's clock just inside its readings of the wall's.
    clock = _after_waiting(timing.clock2)
    vars(timing)["clock2"] = clock
    vars(execution).update(Timer=Timer, clock2=clock)
