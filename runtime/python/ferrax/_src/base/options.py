"""The options that no trace depends on."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from ferrax import _core
from ferrax._src import hooks
from ferrax._src.base import config
from ferrax._src.base.config import Override
from ferrax._src.base.devices import CPU, cpu_count, devices

# These change no result here. They are remembered, so that notebooks may set them.
_INERT: dict[str, Any] = {
    **dict.fromkeys(["check_tracer_leaks", "enable_checks", "enable_custom_prng"], False),
    **dict.fromkeys(["compilation_cache_dir", "transfer_guard"]),
    **dict.fromkeys(["transfer_guard_device_to_device", "transfer_guard_device_to_host"]),
    "transfer_guard_host_to_device": None,
    "cpu_enable_async_dispatch": True,
    "enable_compilation_cache": True,
    "compilation_cache_max_size": -1,
    "compiler_enable_remat_pass": True,
    "debug_log_modules": "",
    "disable_most_optimizations": False,
    "exec_time_optimization_effort": 0.0,
    "include_full_tracebacks_in_locations": True,
    "logging_level": "NOTSET",
    "memory_fitting_effort": 0.0,
    "pprint_use_color": True,
    "raise_persistent_cache_errors": False,
    "softmax_custom_jvp": False,
    "traceback_in_locations_limit": 100,
    "use_direct_linearize": True,
    "use_shardy_partitioner": True,
    "persistent_cache_enable_xla_caches": None,
    "persistent_cache_min_compile_time_secs": 1.0,
    "persistent_cache_min_entry_size_bytes": 0,
}
_FIXED = {
    "debug_key_reuse": False,
    "default_prng_impl": "threefry2x32",
    "random_seed_offset": 0,
}
_SWITCHES = {
    **dict.fromkeys(["debug_nans", "debug_infs", "explain_cache_misses", "log_compiles"], False),
    "ferrax_notices": True,
    "ferrax_progress": False,
}
_FINDERS = ("debug_nans", "debug_infs")
_PLATFORMS = ("platforms", "platform_name")
_FILTERS = ("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames")
values = _INERT | _FIXED | _SWITCHES | dict.fromkeys(_PLATFORMS)
values |= {"num_cpu_devices": -1, "traceback_filtering": "auto"}


def public_name(name: str) -> str:
    return name if name.startswith("ferrax_") else f"jax_{name}"


def read(name: str) -> Any:
    return _core.finder_setting(name) if name in _FINDERS else values[name]


def _check_switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{public_name(name)} must be True or False, but got {value!r}.")
    return bool(value)


def _choose_platform(listed: str) -> None:
    """The default device becomes that of the first platform that can be used."""
    errors = []
    for platform in listed.split(","):
        try:
            device = devices(platform.strip())[0]
        except RuntimeError as error:
            errors.append(error)
        else:
            # Work goes to the CPU unless something says otherwise.
            config.write("default_device", None if device is CPU else device, local=False)
            return
    raise errors[0]


def write(name: str, value: Any) -> None:
    if name == "num_cpu_devices":
        if not isinstance(value, int):
            raise TypeError(f"jax_{name} must be an integer, but got {value!r}.")
        if not value:
            raise ValueError(f"jax_{name} must be at least 1, or -1 to leave it to XLA_FLAGS.")
        cpu_count.option = value
    if name in _FIXED and value != _FIXED[name]:
        raise NotImplementedError(f"ferrax supports only jax_{name}={_FIXED[name]!r}.")
    if name == "traceback_filtering" and value not in _FILTERS:
        raise ValueError(f"jax_{name} must be one of {_FILTERS}, but got {value!r}.")
    if name in _PLATFORMS and value:
        _choose_platform(value)
    if name in _SWITCHES:
        value = _check_switch(name, value)
    if name in _FINDERS:
        _core.set_finder(False, name, value)
    elif name == "ferrax_progress":
        _core.set_progress(hooks.progress_reporter() if value else None)
    values[name] = value


@contextlib.contextmanager
def _finding(name: str, value: Any) -> Iterator[None]:
    previous = _core.set_finder(True, name, _check_switch(name, value))
    try:
        yield
    finally:
        _core.set_finder(True, name, previous)


def debug_nans(new_val: bool = True) -> Override:
    """In this block and thread, a NaN in a result raises FloatingPointError, which names the
    operation that made it, its line, its operands, the loop iteration and the pass.

    A jitted function, a `grad` or a `vmap` is checked as a whole: a NaN that it masks is no error.
    """
    return _finding("debug_nans", new_val)


def debug_infs(new_val: bool = True) -> Override:
    """As `debug_nans`, for infinities."""
    return _finding("debug_infs", new_val)


def _scoped(name: str, effect: str = "It changes nothing here.") -> Callable[..., Override]:
    def setting(new_val: Any = True) -> Iterator[None]:
        previous = values[name]
        write(name, new_val)
        try:
            yield
        finally:
            write(name, previous)

    limit = f"Only {_FIXED[name]!r} is supported." if name in _FIXED else effect
    setting.__name__ = setting.__qualname__ = name.removeprefix("ferrax_")
    setting.__doc__ = f"Set the option {public_name(name)} for a block. {limit}"
    return contextlib.contextmanager(setting)


check_tracer_leaks = checking_leaks = _scoped("check_tracer_leaks")
debug_key_reuse = _scoped("debug_key_reuse")
default_prng_impl = _scoped("default_prng_impl")
enable_checks = _scoped("enable_checks")
enable_custom_prng = _scoped("enable_custom_prng")
explain_cache_misses = _scoped("explain_cache_misses", "Each trace is logged, with its cause.")
log_compiles = _scoped("log_compiles", "Each trace is logged, with its cause.")
progress = _scoped("ferrax_progress", "Compiled loops that take long show how far they are.")
transfer_guard = _scoped("transfer_guard")


def _read_environment() -> None:
    # A process may put ferrax on one device, and the real JAX on another.
    platforms = () if os.environ.get("FERRAX_DEVICE") else _PLATFORMS
    for name in (*_SWITCHES, "traceback_filtering", "default_prng_impl", *platforms):
        store = functools.partial(write, name)
        config.from_environment(public_name(name).upper(), store, is_flag=name in _SWITCHES)
    config.from_environment("JAX_NUM_CPU_DEVICES", lambda text: write("num_cpu_devices", int(text)))


_read_environment()
