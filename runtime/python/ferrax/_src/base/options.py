"""The options that no trace depends on."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from ferrax import _core
from ferrax._src import hooks
from ferrax._src.base import config
from ferrax._src.base.devices import CPU, cpu_count, devices
from ferrax._src.base.option_managers import Manager, Override, Store, public_name

# These change no result here. They are remembered, so that notebooks may set them.
_INERT: dict[str, Any] = {
    **dict.fromkeys(["enable_checks", "enable_custom_prng"], False),
    **dict.fromkeys(["compilation_cache_dir", "transfer_guard"]),
    **dict.fromkeys(["transfer_guard_device_to_device", "transfer_guard_device_to_host"]),
    "transfer_guard_host_to_device": None,
    **dict.fromkeys(["array_garbage_collection_guard", "hlo_source_file_canonicalization_regex"]),
    **dict.fromkeys(["distributed_debug", "enable_pgle", "log_checkpoint_residuals"], False),
    "captured_constants_report_frames": 0,
    "captured_constants_warn_bytes": 2 * 10**9,
    "compilation_cache_include_metadata_in_key": False,
    "cpu_collectives_implementation": "gloo",
    "memory_fitting_level": "O2",
    "optimization_level": "UNKNOWN",
    "threefry_gpu_kernel_lowering": False,
    "tracer_error_num_traceback_frames": 5,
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
    "no_tracing": False,
    "ferrax_notices": True,
    "ferrax_progress": False,
}
_FINDERS = ("debug_nans", "debug_infs")
_PLATFORMS = ("platforms", "platform_name")
_FILTERS = ("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames")
values = _INERT | _FIXED | _SWITCHES | dict.fromkeys(_PLATFORMS)
values |= {"num_cpu_devices": -1, "traceback_filtering": "auto"}


_overrides = threading.local()


def read(name: str) -> Any:
    return (
        _core.finder_setting(name) if name in _FINDERS else getattr(_overrides, name, values[name])
    )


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


def _checked(name: str, value: Any) -> Any:
    if name in _FIXED and value != _FIXED[name]:
        raise NotImplementedError(f"ferrax supports only jax_{name}={_FIXED[name]!r}.")
    if name == "traceback_filtering" and value not in _FILTERS:
        raise ValueError(f"jax_{name} must be one of {_FILTERS}, but got {value!r}.")
    if name in _SWITCHES and value not in (True, False):
        raise ValueError(f"{public_name(name)} must be True or False, but got {value!r}.")
    return bool(value) if name in _SWITCHES else value


def write(name: str, value: Any) -> None:
    value = _checked(name, value)
    if name == "num_cpu_devices":
        if not isinstance(value, int):
            raise TypeError(f"jax_{name} must be an integer, but got {value!r}.")
        if not value:
            raise ValueError(f"jax_{name} must be at least 1, or -1 to leave it to XLA_FLAGS.")
        cpu_count.option = value
    if name in _PLATFORMS and value:
        _choose_platform(value)
    if name in _FINDERS:
        _core.set_finder(False, name, value)
    elif name == "ferrax_progress":
        _core.set_progress(hooks.progress_reporter() if value else None)
    values[name] = value


_STORE = Store(read, values.__getitem__, write)


@contextlib.contextmanager
def _finding(name: str, value: Any) -> Iterator[None]:
    previous = _core.set_finder(True, name, _checked(name, value))
    try:
        yield
    finally:
        _core.set_finder(True, name, previous)


@_STORE.manager
def debug_nans(new_val: bool = True) -> Override:
    """In this block and thread, a NaN in a result raises FloatingPointError, which names the
    operation that made it, its line, its operands, the loop iteration and the pass.

    A jitted function, a `grad` or a `vmap` is checked as a whole: a NaN that it masks is no error.
    """
    return _finding("debug_nans", new_val)


@_STORE.manager
def debug_infs(new_val: bool = True) -> Override:
    """As `debug_nans`, for infinities."""
    return _finding("debug_infs", new_val)


def _scoped(name: str, effect: str = "It changes nothing here.") -> Manager[...]:
    def setting(new_val: Any = True) -> Iterator[None]:
        own, value = vars(_overrides), _checked(name, new_val)
        previous = {name: own[name]} if name in own else {}
        own[name] = value
        try:
            yield
        finally:
            del own[name]
            own.update(previous)

    limit = f"Only {_FIXED[name]!r} is supported." if name in _FIXED else effect
    setting.__name__ = setting.__qualname__ = name
    setting.__doc__ = f"Set the option {public_name(name)} for a block and thread. {limit}"
    return _STORE.manager(contextlib.contextmanager(setting))


@contextlib.contextmanager
def progress(new_val: bool = True) -> Iterator[None]:
    """In this block, compiled loops that take long show how far they are."""
    previous = values["ferrax_progress"]
    write("ferrax_progress", new_val)
    try:
        yield
    finally:
        write("ferrax_progress", previous)


debug_key_reuse = _scoped("debug_key_reuse")
default_prng_impl = _scoped("default_prng_impl")
enable_checks = _scoped("enable_checks")
enable_custom_prng = _scoped("enable_custom_prng")
explain_cache_misses = _scoped("explain_cache_misses", "Each trace is logged, with its cause.")
log_compiles = _scoped("log_compiles", "Each trace is logged, with its cause.")
no_tracing = _scoped("no_tracing", "To trace a jitted function is then a RuntimeError.")
softmax_custom_jvp = _scoped("softmax_custom_jvp")
transfer_guard = _scoped("transfer_guard")
transfer_guard_device_to_device = _scoped("transfer_guard_device_to_device")
transfer_guard_device_to_host = _scoped("transfer_guard_device_to_host")
transfer_guard_host_to_device = _scoped("transfer_guard_host_to_device")


def _read_environment() -> None:
    # A process may put ferrax on one device, and the real JAX on another.
    platforms = () if os.environ.get("FERRAX_DEVICE") else _PLATFORMS
    for name in (*_SWITCHES, "traceback_filtering", "default_prng_impl", *platforms):
        store = functools.partial(write, name)
        config.from_environment(public_name(name).upper(), store, is_flag=name in _SWITCHES)
    config.from_environment("JAX_NUM_CPU_DEVICES", lambda text: write("num_cpu_devices", int(text)))


_read_environment()
