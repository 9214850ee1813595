"""Whether guards see all that a function can read.

They miss files, the clock, random generators, iterators and most of a library's state. `jit`
accepts that. A loop's body shares a trace only if all that it reaches is listed here.
"""

import collections
import enum
import functools
import inspect
import operator
import os
import types
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._src.base.option_managers import Manager
from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.origins import FERRAX, USER
from ferrax._src.transforms.guards.places import MISSING, Place, is_constant
from ferrax._src.transforms.guards.survey import Survey

# Each leads only to other places, which are judged in their turn.
_HOLDERS = frozenset({
    classmethod, collections.OrderedDict, collections.defaultdict, collections.deque, dict,
    frozenset, functools.partial, list, object, operator.attrgetter, property, set, slice,
    staticmethod, tuple, types.CellType, types.CodeType, types.GetSetDescriptorType,
    types.MappingProxyType, types.MemberDescriptorType, types.MethodDescriptorType,
    types.MethodType, types.SimpleNamespace, types.WrapperDescriptorType,
    type(vars(collections.namedtuple("One", "x"))["x"]),
})  # fmt: skip
_VALUES = (_core.Array, _core.PyTreeDef, _core.ShapedArray, enum.Enum, np.ufunc)
_STATELESS_MODULES = frozenset({
    "_functools", "_operator", "builtins", "cmath", "collections", "dataclasses", "enum",
    "functools", "math", "operator",
})  # fmt: skip
_REACHING_BUILTINS = frozenset({"__import__", "eval", "exec", "id", "input", "open"})
# Where ferrax reads files or the state of the process.
_REACHING_SOURCES = tuple(
    os.path.join("ferrax", "_src", *path.split("/"))
    for path in ("io/", "notebook/", "numpy/exchange", "base/config", "base/options", "base/stats")
)


def _is_stateless(function: Any) -> bool:
    """For a function that is written in Python."""
    origin = origins.of_code(function.__code__)
    if function.__globals__.get("__name__") == "contextlib" and origins.is_from_ferrax(function):
        origin = FERRAX
    if origin is FERRAX:
        source = getattr(inspect.unwrap(function), "__code__", function.__code__).co_filename
        return not any(path in source for path in _REACHING_SOURCES)
    return origin is USER or function.__globals__.get("__name__") in _STATELESS_MODULES


def _is_plain_class(cls: type) -> bool:
    if cls in _HOLDERS or cls is np.ndarray or issubclass(cls, (np.generic, *_VALUES)):
        return True
    if origins.of_class(cls) is FERRAX:
        return not cls.__module__.startswith(("ferrax.data", "ferrax.trees", "ferrax._src.io"))
    return all(
        origins.of_class(base) is USER or base.__module__ in _STATELESS_MODULES
        for base in cls.__mro__
    )


def _is_seen_whole(place: Place) -> bool:
    value, kind = place.value, type(place.value)
    if kind in _HOLDERS or is_constant(value) or issubclass(kind, _VALUES):
        return True
    if value is MISSING:  # A built-in is guarded as a global that is absent.
        return place.label not in _REACHING_BUILTINS
    if kind is types.FunctionType:
        return _is_stateless(value)
    if kind is types.BuiltinFunctionType:
        owner = value.__self__
        if type(owner) in _HOLDERS or owner is tuple or origins.is_from_ferrax(value):
            return True
        return value.__module__ in _STATELESS_MODULES and value.__name__ not in _REACHING_BUILTINS
    if kind is types.ModuleType:
        is_known = value is np or value.__name__ in _STATELESS_MODULES
        return is_known or origins.of_module(value) is not origins.LIBRARY
    if kind is np.ndarray:
        return bool(value.nbytes <= _core.LARGE_BUFFER_BYTES)  # A write is otherwise seen late.
    if issubclass(kind, type):
        return _is_plain_class(value)
    if origins.of_class(kind) is FERRAX:
        if kind is Manager:  # It reads the state of the process.
            return False
        return callable(value) or issubclass(kind, (tuple, _core.RefBase))
    return all(origins.of_class(base) is USER or base in _HOLDERS for base in kind.__mro__)


def is_complete(survey: Survey) -> bool:
    """Whether nothing but what the survey's guards check can change the trace."""
    return survey.contents.is_whole and all(map(_is_seen_whole, survey.ledger.touched))
