"""`checking_leaks`: an error where a traced array outlives its transformation.

A leak is a symbol that the user's or a library's variables still lead to. What only ferrax holds,
as in a guard or a cached trace, is none, and neither is garbage.
"""

import collections
import functools
import gc
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, TypeVar, cast

from ferrax import _core
from ferrax._core import Symbol
from ferrax._src.base.errors import UnexpectedTracerError
from ferrax._src.base.ownership import is_our_module, is_ours
from ferrax._src.base.sites import Subject, here
from ferrax._src.base.traces import Trace

F = TypeVar("F", bound=Callable[..., Any])
Roots = list[tuple[str, Any]]


class _Tracked(Subject):
    """Every symbol of a trace keeps its subject alive. So if that is gone, nothing has leaked."""


def checked(transform: F) -> F:
    """`transform(subject, function, ...)`, followed by a search for leaks if that is asked for."""
    if not _core.option("check_tracer_leaks"):
        return transform
    return cast(F, functools.partial(_run, transform))


def _run(transform: Callable[..., Any], subject: Subject, function: Any, *rest: Any) -> Any:
    traces = []

    def noting(arrays: Any) -> Any:
        traces.append(Trace(_core.Frame()))
        return function(arrays)

    tracked = _Tracked(subject.transformation, subject.name, subject._inputs)
    survivor = weakref.ref(tracked)
    result = transform(tracked, noting, *rest)
    del tracked
    if survivor() and (found := _find(traces[0])):
        symbol, path = found
        made = f", made at {symbol._site}" if symbol._site else ""
        raise UnexpectedTracerError(
            f"{here()}Leaked tracer: {subject.transformation} has finished with `{subject.name}`, "
            f"but `{path}` still holds a traced array {symbol.aval}{made}.\n"
            "Fix: return the array from the function, and store it afterwards."
        )
    return result


def _classes() -> Iterator[type]:
    pending: list[type] = [object]
    seen: set[int] = set()
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        fresh = [cls for cls in children if id(cls) not in seen]
        seen.update(map(id, fresh))
        pending += fresh
        yield from fresh


def _roots() -> tuple[Roots, list[int]]:
    """Namespaces with their names, the nearest first, and the addresses of ferrax's own."""
    roots: Roots = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not is_ours(frame.f_code):
            roots += [("", dict(frame.f_locals)), ("", frame.f_globals)]
        frame = frame.f_back
    barriers = []
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):
            # Reading an attribute in the usual way would load a lazy module.
            names = ModuleType.__getattribute__(module, "__dict__")
            if is_our_module(names.get("__name__")):
                barriers.append(id(names))
            else:
                roots.append((name, names))
    for cls in _classes():
        if not is_our_module(vars(cls).get("__module__")):
            roots += [(cls.__qualname__, names) for names in gc.get_referents(vars(cls))]
    return roots, barriers


def _find(trace: Trace) -> tuple[Symbol, str] | None:
    """A symbol of `trace`, and the shortest way to it."""

    def is_leak(x: Any) -> bool:
        return type(x) is Symbol and x._trace.main is trace.main

    roots, barriers = _roots()
    # This search is many times quicker, but remembers no way, and looks inside jitted functions.
    if not any(map(is_leak, _core.reachable(roots, barriers, lambda x: x is Symbol, sys.maxsize))):
        return None
    names = {id(namespace): name for name, namespace in reversed(roots)}
    holders: dict[int, Any] = dict.fromkeys([*barriers, *names])
    pending = collections.deque(namespace for _, namespace in roots)
    while pending:
        holder = pending.popleft()
        is_jitted = issubclass(type(holder), _core.Dispatcher)
        for held in [holder.__wrapped__] if is_jitted else gc.get_referents(holder):
            if id(held) not in holders and not issubclass(type(held), ModuleType | type):
                holders[id(held)] = holder
                if is_leak(held):
                    return held, _path(held, holders, names)
                pending.append(held)
    return None


def _path(held: Any, holders: dict[int, Any], names: dict[int, str]) -> str:
    steps = ""
    while (holder := holders[id(held)]) is not None:
        steps, held = _step(holder, held) + steps, holder
    path = f"{names[id(held)]}.__dict__{steps}"
    return re.sub(r"\.__dict__\['(\w+)'\]", r".\1", path).removeprefix(".")


def _step(holder: Any, held: Any) -> str:
    """How Python spells the way from one to the other."""
    for name, value in _parts(holder):
        if value is held:
            return name
    return f".<inside a {type(holder).__name__}>"


def _parts(holder: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, dict):
        yield from ((f"[{key!r}]", value) for key, value in dict.items(holder))
    elif isinstance(holder, list | tuple | collections.deque):
        yield from ((f"[{at}]", value) for at, value in enumerate(holder))
    for base in type(holder).__mro__:
        for name, member in vars(base).items():
            if isinstance(member, GetSetDescriptorType | MemberDescriptorType):
                try:
                    value = member.__get__(holder)
                except (AttributeError, ValueError):
                    continue
                yield f".{name}", value
                if name == "__dict__":
                    yield from ((f".{key}", field) for key, field in value.items())
