"""Reading and setting any option by its name in JAX: the code behind `ferrax.config`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ferrax import _core
from ferrax._src.base import config, options
from ferrax._src.base.config import JitState
from ferrax._src.base.option_managers import public_name

_GLOBAL, _LOCAL = JitState(_local=False), JitState(_local=True)
_STATE = (*config.CHOICES, "default_device")


def _known(name: str) -> str:
    short = name.removeprefix("jax_")
    if short not in (*_STATE, *options.values):
        raise AttributeError(f"Unrecognized config option: {name}")
    return short


def update(name: str, val: Any) -> None:
    """Set an option for all threads, as in `update("jax_enable_x64", True)`."""
    short = _known(name)
    if short in _STATE:
        config.write(short, val, local=False)
    else:
        options.write(short, val)


def read(name: str) -> Any:
    """The value of an option on this thread. Options can also be read as attributes."""
    short = _known(name)
    return config.option(short) if short in _STATE else options.read(short)


def attribute(name: str) -> Any:
    if name == "values":
        return {public_name(short): read(short) for short in (*_STATE, *options.values)}
    return read("enable_x64" if name == "x64_enabled" else name)


class SettableModule(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # A plain attribute would read back as set, and change nothing.
        if name.startswith(("jax_", "ferrax_")):
            update(name, value)
        else:
            super().__setattr__(name, value)


def global_state() -> JitState:
    """The state that every thread starts from."""
    return _GLOBAL


def thread_local_state() -> JitState:
    """The calling thread's overrides."""
    return _LOCAL


def on_thread_init(callback: Callable[[], object] | None) -> None:
    """Run `callback()` once on each thread, when it first uses its state. None removes it."""
    if callback is not None and not callable(callback):
        raise TypeError(f"on_thread_init needs a function, but got {callback!r}.")
    _core.on_thread_init(callback)


def swap_disable_jit(value: bool | None) -> bool | None:
    """Set this thread's `disable_jit`, and return what it was, which may be None."""
    previous, _LOCAL.disable_jit = _LOCAL.disable_jit, value
    return previous
