"""Finding the outside values that a function reads, itself or through the functions that it calls.

Nothing here runs the user's code: properties and `__getattr__` are left alone.
"""

import contextlib
import dataclasses
import functools
import inspect
import os
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ferrax import _core
from ferrax._debugging.bytecode import Path, Step, paths
from ferrax._sites import is_ours

_MOST_VALUES = 512
_MOST_ITEMS = 64
_MOST_DEPTH = 40
_MOST_COMPARED_BYTES = 4096
_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_LIBRARY_FOLDERS = (os.path.dirname(inspect.__file__) + os.sep, "<frozen ")
_MISSING = object()

_run_later: "weakref.WeakSet[types.CodeType]" = weakref.WeakSet()


def runs_later(callback: object) -> None:
    """Note that `callback` reads its values when it is called, and so captures none."""
    if isinstance(callback, types.FunctionType):
        _run_later.add(callback.__code__)


class Summary(NamedTuple):
    """Enough of a value to tell whether another is the same. It keeps nothing alive."""

    label: str
    content: Any
    text: str | None = None
    """For a value that is short enough to show."""


class Binding(NamedTuple):
    """The place of a value, for the dispatcher to check. `expected` may be a weak reference."""

    holder: Any
    key: Any
    is_attribute: bool
    expected: Any
    is_weak: bool
    label: str


class _Identity:
    __slots__ = ("_address", "_weak")

    def __init__(self, value: object) -> None:
        self._address, self._weak = id(value), _weak(value)

    def __eq__(self, other: object) -> bool:
        is_alive = self._weak is None or self._weak() is not None
        return isinstance(other, _Identity) and is_alive and self._address == other._address

    def __hash__(self) -> int:
        return self._address


def _weak(value: object) -> "weakref.ref[Any] | None":
    return weakref.ref(value) if type(value).__weakrefoffset__ else None


@functools.lru_cache(maxsize=1024)
def _is_users_file(path: str | None) -> bool:
    return not path or not (path.startswith(_LIBRARY_FOLDERS) or "-packages" + os.sep in path)


def _is_users(code: types.CodeType) -> bool:
    return not is_ours(code) and _is_users_file(code.co_filename)


def _is_library(module: types.ModuleType) -> bool:
    path = vars(module).get("__file__")
    return not path or not _is_users_file(path) or module.__name__.split(".")[0] == "ferrax"


def _meaning(code: types.CodeType) -> Any:
    """Equal for a function that is defined again as it was, even on other lines."""
    constants = (_meaning(x) if type(x) is types.CodeType else repr(x) for x in code.co_consts)
    return code.co_code, code.co_names, *constants


def _content(array: Any) -> Any:
    dtype, is_value = array.dtype, type(array) is _core.Value
    is_small = dtype.kind in "biufc" and array.size * dtype.itemsize <= _MOST_COMPARED_BYTES
    if not is_small or (is_value and array.is_deleted()):
        return _Identity(array)
    return dtype, array.shape, memoryview(array._on_host() if is_value else array).tobytes()


def _scalar(label: str, value: Any) -> Summary:
    if isinstance(value, str | bytes) and len(value) > _MOST_COMPARED_BYTES:
        return Summary(label, hash(value))
    if isinstance(value, int) and value.bit_length() > _MOST_COMPARED_BYTES:
        return Summary(label, hash(value))
    # Unlike `==`, the text tells -0.0 from 0.0, and takes NaN for itself.
    return Summary(label, (type(value).__name__, repr(value)), repr(value))


def _items(value: Any) -> list[tuple[Step, Any]] | None:
    """The parts of a plain container."""
    kind = type(value)
    if kind is types.SimpleNamespace or dataclasses.is_dataclass(kind):
        fields = list(getattr(value, "__dict__", {}).items())
        return [(Step(True, key), item) for key, item in fields if not key.startswith("_")]
    if not (kind in (dict, list) or issubclass(kind, tuple)) or len(value) > _MOST_ITEMS:
        return None
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return [(Step(False, key), item) for key, item in pairs if type(key) in (int, str)]


def _stored(holder: Any, step: Step) -> Any:
    """What `step` finds in `holder`, if no code has to run for it."""
    if not step.is_attribute:
        if type(holder) is dict:
            return holder.get(step.key, _MISSING)
        fits = type(holder) in (list, tuple) and type(step.key) is int
        return holder[step.key] if fits and -len(holder) <= step.key < len(holder) else _MISSING
    if issubclass(type(holder), (*_SCALARS, _core.Array, np.ndarray, dict, list)):
        return _MISSING
    found = inspect.getattr_static(holder, step.key, _MISSING)
    is_field = type(found) is types.MemberDescriptorType or type(found).__name__ == "_tuplegetter"
    return getattr(holder, step.key, _MISSING) if is_field else found


class Survey:
    """The values that `function` reads, given the static arguments in `arguments`."""

    def __init__(self, function: Any, arguments: dict[str, Any]) -> None:
        self.summaries: dict[tuple[str, str], Summary] = {}
        self.bindings: list[Binding] = []
        self._visited: set[tuple[int, ...]] = set()
        self._bound: set[tuple[int, Any]] = set()
        self._depth = 0
        # An object that resists inspection ends the survey early, and must not fail the trace.
        with contextlib.suppress(Exception):
            self._call(function, "", "", arguments)

    def _bind(self, holder: Any, step: Step, value: Any, label: str) -> None:
        if not issubclass(type(holder), tuple) and (id(holder), step.key) not in self._bound:
            self._bound.add((id(holder), step.key))
            weak = _weak(value)
            expected = value if weak is None else weak
            fields = (holder, step.key, step.is_attribute, expected, weak is not None, label)
            self.bindings.append(Binding(*fields))

    def _value(self, value: Any, scope: str, label: str) -> None:
        """Note a value that is used whole. `scope` keeps apart variables of the same name."""
        key, kind = (scope, label), type(value)
        if key in self.summaries or len(self.summaries) >= _MOST_VALUES or kind is _core.Symbol:
            return
        if issubclass(kind, _SCALARS):
            self.summaries[key] = _scalar(label, value)
        elif kind in (_core.Value, np.ndarray):
            self.summaries[key] = Summary(label, _content(value))
        elif self._depth < _MOST_DEPTH:
            self._depth += 1
            self.summaries[key] = Summary(label, None)
            self.summaries[key] = Summary(label, self._inside(value, scope, label))
            self._depth -= 1

    def _inside(self, value: Any, scope: str, label: str) -> Any:
        """Note the parts of a container or a callable, and return what else there is to it."""
        items = _items(value)
        for step, item in items or ():
            self._bind(value, step, item, f"{label}{step}")
            self._value(item, scope, f"{label}{step}")
        called = self._call(value, scope, label, {}) if callable(value) else None
        if items is not None:
            return type(value).__qualname__, len(items), called
        return _Identity(value) if called is None else called

    def _call(self, function: Any, scope: str, label: str, arguments: dict[str, Any]) -> Any:
        """Note what a call reads. Returns its code's meaning, or None if that is hidden."""
        kind = type(function)
        if kind is types.FunctionType:
            self._function(function, scope, label, arguments)
            if not _is_users(function.__code__):
                return function.__code__, function.__qualname__
            defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
            self._hidden(defaults, scope, f"{label} defaults", label)
            # The jitted function itself has no label, and is compared with nothing.
            return _meaning(function.__code__) if label else None
        if kind is types.MethodType:
            return self._method(function.__func__, function.__self__, scope, label, arguments)
        if kind is functools.partial:
            given = [*function.args, *function.keywords.values()]
            self._hidden(given, scope, f"{label} arguments", label)
            return self._call(function.func, scope, label, arguments)
        if issubclass(kind, type):
            return function.__qualname__
        wrapped = _stored(function, Step(True, "__wrapped__"))
        if type(wrapped) in (types.FunctionType, types.MethodType, functools.partial):
            return self._call(wrapped, scope, label, arguments)
        call = inspect.getattr_static(kind, "__call__", None)
        if type(call) is types.FunctionType and _is_users(call.__code__):
            return self._method(call, function, scope, label, arguments)
        return None

    def _method(self, function: Any, owner: Any, scope: str, label: str, rest: Any) -> Any:
        if type(function) is types.FunctionType and function.__code__.co_argcount:
            rest = {**rest, function.__code__.co_varnames[0]: owner}
        return self._call(function, scope, label, rest)

    def _hidden(self, values: Iterable[Any], scope: str, group: str, label: str) -> None:
        """Note values that the user knows only as a part of `label`, and that cannot be rebound."""
        for position, value in enumerate(values):
            if callable(value) or issubclass(type(value), (*_SCALARS, tuple, _core.Value)):
                self._value(value, f"{scope}/{group}/{position}", label)

    def _function(self, function: Any, scope: str, label: str, arguments: dict[str, Any]) -> None:
        visit = (id(function), *map(id, arguments.values()))
        code = function.__code__
        if visit in self._visited or code in _run_later:
            return
        self._visited.add(visit)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not _is_users(code):
            self._hidden(map(_contents, cells.values()), scope, f"{label} closure", label)
            return
        inner = f"{scope}/{label}"

        def follow(path: Path) -> None:
            if path.is_global:
                module = str(function.__globals__.get("__name__"))
                value = function.__globals__.get(path.name, _MISSING)
                self._path(value, (function.__globals__, Step(False, path.name)), module, path)
            elif (cell := cells.get(path.name)) is not None:
                self._path(_contents(cell), (cell, Step(True, "cell_contents")), inner, path)
            elif path.name in arguments:
                self._path(arguments[path.name], None, inner, path)

        _each_path(code, {*cells, *arguments}, follow)

    def _path(self, value: Any, place: tuple[Any, Step] | None, scope: str, path: Path) -> None:
        if value is _MISSING or (type(value) is types.ModuleType and _is_library(value)):
            return
        label = path.name
        if place:
            self._bind(*place, value, label)
        for step in path.steps:
            found = _stored(value, step)
            function = found.fget if type(found) is property else found
            if function is not found or _is_method(value, step, found):
                meaning = self._method(function, value, scope, f"{label}{step}", {})
                # What a library's method reads of its object is hidden, so all of that counts.
                if meaning is None or type(meaning[0]) is types.CodeType:
                    break
                self.summaries[scope, f"{label}{step}"] = Summary(f"{label}{step}", meaning)
                return
            if found is _MISSING or (hasattr(type(found), "__get__") and not callable(found)):
                break
            label += str(step)
            self._bind(value, step, found, label)
            value = found
        if type(value) is not types.ModuleType:
            self._value(value, scope, label)


def _is_method(instance: Any, step: Step, found: Any) -> bool:
    """Whether `found` comes from the class, and so gets `instance` as `self`."""
    if not step.is_attribute or not callable(found):
        return False
    return found is inspect.getattr_static(type(instance), step.key, None)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _each_path(code: types.CodeType, outer: set[str], follow: Callable[[Path], None]) -> None:
    """The paths of `code` and of the code inside it, that start at a global or in `outer`."""
    for path in paths(code):
        if path.is_global or path.name in outer:
            follow(path)
    for inner in code.co_consts:
        if type(inner) is types.CodeType and inner not in _run_later:
            _each_path(inner, outer.intersection(inner.co_freevars), follow)
