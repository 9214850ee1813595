"""Options, under JAX's names, and the state that dispatch depends on."""

from collections.abc import Callable
from typing import Any

from ferrax import _config, _core
from ferrax._config import JitState
from ferrax._devices import devices

__all__ = [
    "JitState",
    "global_state",
    "on_thread_init",
    "read",
    "swap_disable_jit",
    "thread_local_state",
    "update",
]

_GLOBAL, _LOCAL = JitState(_local=False), JitState(_local=True)
_STATE = (*_config.CHOICES, "default_device")
# Options that change no result here. They are remembered, so that notebooks may set them.
_inert: dict[str, Any] = dict.fromkeys(
    [
        "check_tracer_leaks",
        "compilation_cache_dir",
        "enable_checks",
        "explain_cache_misses",
        "log_compiles",
        "persistent_cache_min_compile_time_secs",
        "persistent_cache_min_entry_size_bytes",
        "platform_name",
        "platforms",
        "traceback_filtering",
    ]
)
# Options of which only one value is supported.
_FIXED = {
    "debug_infs": False,
    "debug_nans": False,
    "default_prng_impl": "threefry2x32",
    "num_cpu_devices": 1,
}


def _known(name: str) -> str:
    short = name.removeprefix("jax_")
    if short not in (*_STATE, *_inert, *_FIXED):
        raise AttributeError(f"Unrecognized config option: {name}")
    return short


def update(name: str, val: Any) -> None:
    """Set an option for all threads, as in `update("jax_enable_x64", True)`."""
    short = _known(name)
    if short in _STATE:
        _config.write(short, val, local=False)
    elif short in _inert:
        if short.startswith("platform") and val:
            devices("cpu" if "cpu" in val.split(",") else val)
        _inert[short] = val
    elif val != _FIXED[short]:
        raise NotImplementedError(f"ferrax supports only {name}={_FIXED[short]!r}.")


def read(name: str) -> Any:
    """The value of an option on this thread. Options can also be read as attributes."""
    short = _known(name)
    return _config.option(short) if short in _STATE else (_inert | _FIXED)[short]


def __getattr__(name: str) -> Any:
    return read("enable_x64" if name == "x64_enabled" else name)


def global_state() -> JitState:
    """The state that every thread starts from."""
    return _GLOBAL


def thread_local_state() -> JitState:
    """The calling thread's overrides."""
    return _LOCAL


def on_thread_init(callback: Callable[[], object] | None) -> None:
    """Run `callback()` once on each thread, when it next uses its state. None removes it."""
    if callback is not None and not callable(callback):
        raise TypeError(f"on_thread_init needs a function, but got {callback!r}.")
    _core.on_thread_init(callback)


def swap_disable_jit(value: bool | None) -> bool | None:
    """Set this thread's `disable_jit`, and return what it was, which may be None."""
    previous, _LOCAL.disable_jit = _LOCAL.disable_jit, value
    return previous
