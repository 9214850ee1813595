"""Traces that outlive one `jit(f)`, so that the next `jit(f)` runs no Python, as in JAX."""

import collections
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

from ferrax import _core
from ferrax._signature import Parts, TraceRecord
from ferrax._staging import Staged

_PER_FUNCTION = 16
_COMPARED_BY_IDENTITY = (types.FunctionType, functools.partial)
_PLAIN = (type(None), bool, int, float, complex, str, bytes)

_traces: "weakref.WeakKeyDictionary[Any, collections.deque[tuple[Any, Any, Staged]]]" = (
    weakref.WeakKeyDictionary()
)


def _is_plain(x: Any) -> bool:
    """Any other object might refer to the function, and so keep its own entry alive."""
    if type(x) in (tuple, list):
        return all(map(_is_plain, x))
    return type(x) in _PLAIN or isinstance(x, type)


def find(
    function: Any,
    record: TraceRecord,
    stage: Callable[[Parts, list[_core.ShapedArray]], Staged],
    specs: Any,
) -> Staged:
    """An earlier trace of `function` in these circumstances, or else a new one."""
    parts, in_types, options = record
    statics = (*parts[:-1], *parts.tree._nodes())
    is_shareable = type(function) in _COMPARED_BY_IDENTITY and specs is None and _is_plain(statics)
    if not is_shareable or not _core.Context().is_eager:
        return stage(parts, in_types)
    earlier = _traces.setdefault(function, collections.deque(maxlen=_PER_FUNCTION))
    for their_statics, their_rest, staged in list(earlier):
        if their_rest == (in_types, options) and _core.same_static(their_statics, statics):
            return staged
    staged = stage(parts, in_types)
    earlier.append((statics, (in_types, options), staged))
    return staged


def forget(function: Any) -> None:
    if type(function) in _COMPARED_BY_IDENTITY:
        _traces.pop(function, None)


def forget_all() -> None:
    _traces.clear()
