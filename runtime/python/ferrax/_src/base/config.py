"""`JitState`, the options in it, and the context managers that set them."""

import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ferrax import _core
from ferrax._src.base.devices import Device, get_device, is_on_mesh, numbered, place
from ferrax._src.base.option_managers import Override, Store

if TYPE_CHECKING:
    from ferrax._src.base.types import DeviceSpec

# The options that have a few values, of which the first is the default.
CHOICES = _core.option_values()
_FLAGS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "off"], False),
}
_FIELDS = ("disable_jit", "enable_x64", "default_device", "extra_jit_context", "post_hook")

x64_enabled = _core.x64_enabled


class _Contexts(NamedTuple):
    """What the runtime adds to cache keys, while any `UserContext` is set."""

    extra: Hashable
    users: tuple[tuple["UserContext", Hashable, type], ...]
    """Each with its value, and the value's type, since 2 and 2.0 give different traces."""


def _contexts(local: bool) -> _Contexts:
    held = _core.read_state(local).get("extra_jit_context")
    return held if type(held) is _Contexts else _Contexts(held, ())


def _set_contexts(local: bool, contexts: _Contexts) -> None:
    hash(contexts)
    _core.set_extra_jit_context(local, contexts if contexts.users else contexts.extra)


def option(name: str) -> Any:
    """The value that is in force on this thread."""
    if name in CHOICES:
        return _core.option(name)
    local = _read(name, local=True)
    return _read(name, local=False) if local is None else local


def _read(name: str, *, local: bool) -> Any:
    default = CHOICES[name][0] if name in CHOICES and not local else None
    value = _core.read_state(local).get(name, default)
    if type(value) is _Contexts:
        return value.extra
    return numbered(value) if name == "default_device" and value is not None else value


def write(name: str, value: Any, *, local: bool) -> None:
    if name in CHOICES:
        if value is None and None not in CHOICES[name]:
            _core.unset_option(local, name)
        else:
            _core.set_option(local, name, value)
    elif name == "default_device":
        _core.set_default_device(local, None if value is None else get_device(value)._number)
    elif name == "extra_jit_context":
        _set_contexts(local, _contexts(local)._replace(extra=value))
    else:
        if value is not None and not callable(value):
            raise TypeError(f"a post hook must be callable, but got {value!r}.")
        _core.set_post_hook(local, value)


def _field(name: str, doc: str) -> Any:
    return property(
        lambda state: _read(name, local=state._local),
        lambda state, value: write(name, value, local=state._local),
        doc=doc,
    )


class JitState:
    """A live view of the global options, or of the calling thread's overrides.

    A thread's field is None where it defers to the global one.
    """

    disable_jit: bool | None = _field("disable_jit", "Run jitted functions as plain Python.")
    enable_x64: bool | None = _field("enable_x64", "Keep 64-bit dtypes.")
    default_device: Device | None = _field("default_device", "Where new arrays go.")
    extra_jit_context: Hashable = _field("extra_jit_context", "Joins every cache key.")
    post_hook: Callable[..., object] | None = _field("post_hook", "Follows each jitted call.")

    def __init__(self, *, _local: bool) -> None:
        self._local = _local

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("_local", *_FIELDS):
            raise AttributeError(f"JitState has no field {name!r}: its fields are {_FIELDS}.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"JitState({', '.join(f'{name}={getattr(self, name)!r}' for name in _FIELDS)})"


@contextlib.contextmanager
def overriding(name: str, value: Any) -> Iterator[None]:
    was_set = name in _core.read_state(True)
    held = _read(name, local=True)
    write(name, value, local=True)
    try:
        yield
    finally:
        # Writing None would set an option of which None is a value.
        if name in CHOICES and not was_set:
            _core.unset_option(True, name)
        else:
            write(name, held, local=True)


_STORE = Store(option, functools.partial(_read, local=False), functools.partial(write, local=False))


@_STORE.manager
def disable_jit(disable: bool = True) -> Override:
    """In this block and thread, run jitted functions and control flow as plain Python."""
    return overriding("disable_jit", disable)


@_STORE.manager
def enable_x64(new_val: bool = True) -> Override:
    """In this block and thread, keep 64-bit dtypes, and make them the default."""
    return overriding("enable_x64", new_val)


@_STORE.manager
def default_device(new_val: "DeviceSpec") -> Override:
    """In this block and thread, put new arrays on a device named as for `get_device`."""
    return overriding("default_device", new_val)


def jit_context(context: Hashable) -> Override:
    """In this block and thread, make `context` a part of every jitted function's cache key."""
    return overriding("extra_jit_context", context)


def post_hook(
    hook: Callable[[Any, tuple[Any, ...], dict[str, Any], Any], object] | None,
) -> Override:
    """In this block and thread, call `hook(function, args, kwargs, output)` after each call of a
    jitted function that is not inside another transformation."""
    return overriding("post_hook", hook)


@_STORE.manager
def numpy_dtype_promotion(new_val: str) -> Override:
    """In this block and thread, "strict" refuses to mix dtypes, and "standard" promotes them."""
    return overriding("numpy_dtype_promotion", new_val)


@_STORE.manager
def numpy_rank_promotion(new_val: str) -> Override:
    """In this block and thread, "allow", "warn" of or "raise" on broadcasting across ranks."""
    return overriding("numpy_rank_promotion", new_val)


@_STORE.manager
def default_matmul_precision(new_val: str | None) -> Override:
    """In this block and thread, set the precision of products. The CPU always gives the highest.

    So does a GPU, unless this is set to something other than "highest" or "float32".
    """
    return overriding("default_matmul_precision", new_val)


@_STORE.manager
def threefry_partitionable(new_val: bool) -> Override:
    """In this block and thread, False selects the random streams of JAX before 0.5."""
    return overriding("threefry_partitionable", new_val)


@_STORE.manager
def legacy_prng_key(new_val: str) -> Override:
    """In this block and thread, "allow", "warn" of or make an "error" of keys from `PRNGKey`."""
    return overriding("legacy_prng_key", new_val)


@_STORE.manager
def check_tracer_leaks(new_val: bool = True) -> Override:
    """In this block and thread, a traced array that outlives its transformation is an
    UnexpectedTracerError, which says what holds it. Jitted functions are traced again for that."""
    return overriding("check_tracer_leaks", new_val)


checking_leaks = check_tracer_leaks


@_STORE.manager
def allow_f16_reductions(new_val: bool = True) -> Override:
    """In this block and thread, False makes `lax.reduce_sum` refuse half floats."""
    return overriding("allow_f16_reductions", new_val)


@_STORE.manager
def check_static_indices(new_val: bool = True) -> Override:
    """In this block and thread, a read at an integer that is out of range is an IndexError."""
    return overriding("check_static_indices", new_val)


class UserContext:
    """An option of your own, from `make_user_context`. Call it to set it for a block and thread."""

    def __init__(self, default: Hashable) -> None:
        self._default = default

    def _get(self, local: bool) -> list[Hashable]:
        """Its value, if it is set."""
        return [x for context, x, _ in _contexts(local).users if context is self]

    def _set(self, local: bool, *value: Hashable) -> list[Hashable]:
        """No value unsets it. Returns the arguments that undo this."""
        extra, users = _contexts(local)
        previous = self._get(local)
        entries = [entry for entry in users if entry[0] is not self]
        entries += [(self, x, type(x)) for x in value]
        _set_contexts(local, _Contexts(extra, tuple(sorted(entries, key=lambda e: id(e[0])))))
        return previous

    @contextlib.contextmanager
    def __call__(self, new_value: Hashable) -> Iterator[None]:
        previous = self._set(True, new_value)
        try:
            yield
        finally:
            self._set(True, *previous)

    @property
    def value(self) -> Any:
        """The value that is in force on this thread."""
        return (self._get(True) or [self.get_global()])[0]

    def get_global(self) -> Any:
        """The value outside all blocks."""
        return (self._get(False) or [self._default])[0]

    def set_global(self, value: Hashable) -> None:
        """Set the value for all threads."""
        self._set(False, *() if value is self._default else (value,))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is another option, whose default is this one's value outside all blocks."""
        return make_user_context, (self.get_global(),)


def make_user_context(default_value: Hashable = None) -> UserContext:
    """An option of your own. Jitted functions are traced again for each value that it takes.

    >>> scale = make_user_context(1)
    >>> f = fx.jit(lambda x: scale.value * x)
    >>> with scale(3):
    ...     print(f(2), end=" ")
    ...     with scale(1):
    ...         print(f(2))
    6 2
    """
    return UserContext(default_value)


def made_on(device: Any, make: Callable[..., _core.Array], *arguments: Any) -> _core.Array:
    """As `place`, for an array that need not pass through the default device's memory."""
    if device is None:
        return make(*arguments)
    if is_on_mesh(device) or get_device(device)._number == _core.default_device_number():
        return place(make(*arguments), device)
    with default_device(device):
        return place(make(*arguments), device)


def from_environment(variable: str, store: Callable[[Any], None], is_flag: bool = False) -> None:
    """Pass `store` the value of `variable`, if that is set."""
    if text := os.environ.get(variable, "").strip().lower():
        try:
            store(_FLAGS.get(text, text) if is_flag else text)
        except (ValueError, RuntimeError) as error:
            error.add_note(f"The setting comes from {variable}={os.environ[variable]}.")
            raise


for _name, _values in CHOICES.items():
    _store = functools.partial(write, _name, local=False)
    from_environment(f"JAX_{_name.upper()}", _store, is_flag=True in _values)
from_environment("FERRAX_DEVICE", functools.partial(write, "default_device", local=False))
