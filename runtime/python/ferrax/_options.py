"""JAX's options that ferrax only remembers, or supports in one setting."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ferrax import _tracebacks
from ferrax._config import Override
from ferrax._devices import devices

# These change no result here. They are remembered, so that notebooks may set them.
_INERT: dict[str, Any] = {
    **dict.fromkeys(["check_tracer_leaks", "enable_checks"], False),
    **dict.fromkeys(["explain_cache_misses", "log_compiles"], False),
    **dict.fromkeys(["compilation_cache_dir", "platform_name", "platforms", "transfer_guard"]),
    "cpu_enable_async_dispatch": True,
    "enable_compilation_cache": True,
    "persistent_cache_enable_xla_caches": None,
    "persistent_cache_min_compile_time_secs": 1.0,
    "persistent_cache_min_entry_size_bytes": 0,
}
_FIXED = {
    "debug_infs": False,
    "debug_key_reuse": False,
    "debug_nans": False,
    "default_prng_impl": "threefry2x32",
    "legacy_prng_key": "allow",
    "num_cpu_devices": 1,
}
values = _INERT | _FIXED | {"traceback_filtering": _tracebacks.default_mode()}


def write(name: str, value: Any) -> None:
    if name in _FIXED and value != _FIXED[name]:
        raise NotImplementedError(f"ferrax supports only jax_{name}={_FIXED[name]!r}.")
    if name == "traceback_filtering" and value not in _tracebacks.MODES:
        raise ValueError(f"jax_{name} must be one of {_tracebacks.MODES}, but got {value!r}.")
    if name.startswith("platform") and value:
        devices("cpu" if "cpu" in value.split(",") else value)
    values[name] = value


def _scoped(name: str) -> Callable[..., Override]:
    def setting(new_val: Any = True) -> Iterator[None]:
        previous = values[name]
        write(name, new_val)
        try:
            yield
        finally:
            values[name] = previous

    limit = f"Only {_FIXED[name]!r} is supported." if name in _FIXED else "It changes nothing here."
    setting.__name__ = setting.__qualname__ = name
    setting.__doc__ = f"Set the option jax_{name} for a block. {limit}"
    return contextlib.contextmanager(setting)


check_tracer_leaks = checking_leaks = _scoped("check_tracer_leaks")
debug_infs = _scoped("debug_infs")
debug_nans = _scoped("debug_nans")
default_prng_impl = _scoped("default_prng_impl")
enable_checks = _scoped("enable_checks")
explain_cache_misses = _scoped("explain_cache_misses")
log_compiles = _scoped("log_compiles")
transfer_guard = _scoped("transfer_guard")
