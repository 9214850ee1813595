"""The record of a jitted function's traces: where and why each happened, and what it has cost."""

import collections
import itertools
import reprlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._src.base import html, notices, options, sites
from ferrax._src.base.sites import name_of
from ferrax._src.transforms.guards.watch import Watch
from ferrax._src.transforms.signature import Difference, TraceRecord, differences

_REMEMBERED = 32
_MANY_TRACES = 10
_MOST_LEAVES = 8
_numbers = itertools.count()


class Trace:
    """One miss of a function's cache."""

    def __init__(
        self,
        record: TraceRecord,
        earlier: list[TraceRecord],
        watch: Watch,
        changes: list[Difference],
    ) -> None:
        """`changes` are those that ended an earlier trace of the same signature."""
        self.record, self._earlier, self.watch, self.changes = record, earlier, watch, changes
        self.number = next(_numbers)
        self._place = sites.place()

    @property
    def site(self) -> str:
        return sites.locate(*self._place)

    def differences(self, function: Any) -> list[Difference]:
        """From the nearest trace before it."""
        each = (list(differences(function, old, self.record)) for old in self._earlier[::-1])
        return self.changes or min(each, key=len, default=[])

    def reasons(self, function: Any) -> list[str]:
        found = [str(difference) for difference in self.differences(function)]
        if len(found) > _MOST_LEAVES:
            found[_MOST_LEAVES:] = [f"… and {len(found) - _MOST_LEAVES} more differences"]
        same = (
            "no argument differs: it closes over a traced value, is under another named vmap axis, "
            "or its cache was cleared"
        )
        return found or ([same] if self._earlier else [])

    def signature(self, function: Any) -> str:
        parts, types, _ = self.record
        leaves = zip(parts.leaf_names(function), types[:_MOST_LEAVES], strict=False)
        words = [f"{name}: {_short(ty)}" for name, ty in leaves]
        if len(types) > _MOST_LEAVES:
            words.append(f"… {len(types) - _MOST_LEAVES} more")
        statics = zip(parts.names(function)[0], parts.static_values, strict=True)
        return ", ".join([*words, *(f"{name}={reprlib.repr(value)}" for name, value in statics)])


def _short(ty: _core.ShapedArray) -> str:
    name = str(ty.dtype)
    for long, short in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        name = name.replace(long, short)
    array = f"{name}[{','.join(map(str, ty.shape))}]{'~' * ty.weak_type}"
    return f"Ref{{{array}}}" if ty.is_ref else array


class Record(NamedTuple):
    """One signature that a function holds, as plain data."""

    signature: str
    hits: int
    trace_ms: float
    compile_ms: float
    site: str
    reasons: list[str]


def records(function: Any, entries: Iterable[tuple[Trace, int, float, float]]) -> list[Record]:
    return [
        Record(x.signature(function), hits, trace_ms, compile_ms, x.site, x.reasons(function))
        for x, hits, trace_ms, compile_ms in sorted(entries, key=lambda entry: entry[0].number)
    ]


def _log(trace: Trace, function: Any) -> None:
    is_asked = options.read("explain_cache_misses") or options.read("log_compiles")
    # `logging` takes longer to import than most functions to trace.
    if not (is_asked or "logging" in sys.modules):
        return
    import logging

    logger, level = logging.getLogger("ferrax"), logging.WARNING if is_asked else logging.DEBUG
    if logger.isEnabledFor(level):
        reasons = "".join(f"\n  {reason}" for reason in trace.reasons(function))
        about = (trace.site, name_of(function), trace.signature(function), reasons)
        logger.log(level, "%s: tracing `%s` for (%s)%s", *about)


class History:
    """The last traces of one jitted function."""

    def __init__(self, by_library: bool) -> None:
        self._by_library = by_library
        self.traces: collections.deque[Trace] = collections.deque(maxlen=_REMEMBERED)
        self.count = 0
        self._has_complained = False

    def add(
        self, function: Any, record: TraceRecord, watch: Watch, changes: list[Difference]
    ) -> Trace:
        trace = Trace(record, [earlier.record for earlier in self.traces], watch, changes)
        self.traces.append(trace)
        self.count += 1
        _log(trace, function)
        if self.count % _MANY_TRACES == 0 and not self._has_complained and notices.is_on():
            self._complain(function)
        return trace

    def concerns_user(self) -> bool:
        """Whether the function is more than a library's own helper."""
        return not self._by_library or any(trace.watch.has_users_code for trace in self.traces)

    def _complain(self, function: Any) -> None:
        """Give notice if one argument or value is behind most of the recent traces."""
        # Inside another trace, a library traces its layers as often as it sees fit.
        if not self.concerns_user() or (self._by_library and not _core.Context().is_eager):
            return
        pairs = itertools.pairwise([*self.traces][-_MANY_TRACES:])
        compare = _users_differences if self._by_library else differences
        found = [b.changes or list(compare(function, a.record, b.record)) for a, b in pairs]
        causes = collections.Counter((x.kind, x.path) for each in found for x in each)
        common = [cause for cause, count in causes.most_common() if count >= _MANY_TRACES // 2]
        if not common:
            return
        self._has_complained = True
        kind, path = common[0]
        changes = [x for each in found for x in each if (x.kind, x.path) == common[0]]
        others = sum(other == kind for other, _ in common) - 1
        also = f" and {html.plural(others, 'other')}" if others else ""
        subject = f"`{path}`{also}" if path else "an argument"
        cause, name = _cause(kind, subject, changes), name_of(function)
        notices.notice(
            ("retraced", name, kind, path),
            lambda: f"`{name}` was traced {self.count} times: {cause}",
        )


def _users_differences(function: Any, old: TraceRecord, new: TraceRecord) -> list[Difference]:
    """For a function that a library jitted: an array's shape or a number, if nothing else differs.
    The library has packed the arguments in its own way, so these have no path."""
    found = list(differences(function, old, new))
    kinds = {difference.kind for difference in found}
    if kinds == {"shape"}:
        return [found[0]._replace(path="")]
    pairs = list(_unequal(old.parts.static_values, new.parts.static_values))
    if kinds == {"static"} and all(type(x) in (int, float) for pair in pairs for x in pair):
        return [Difference("number", "", *map(repr, pairs[0]))]
    return []


def _unequal(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    if type(old) is type(new) is tuple and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _unequal(*pair)
    elif not _core.same_static(old, new):
        yield old, new


def _cause(kind: str, path: str, changes: list[Difference]) -> str:
    values = [changes[0].old, *(change.new for change in changes)]
    if kind == "shape":
        values = [shape for shape in values if len(shape) == len(values[-1])]
    if kind == "shape" and len(set(values)) > 2:
        axes = [i for i, sizes in enumerate(zip(*values, strict=True)) if len(set(sizes)) > 1]
        sizes = ", ".join(str(shape[axes[0]]) for shape in values[:3])
        other_fix = ", or name the size in `input_signature`" if changes[0].path else ""
        return (
            f"{' and '.join(f'axis {axis}' for axis in axes)} of {path} "
            f"keep{'s' * (len(axes) == 1)} changing ({sizes}, …). "
            f"Fix: pad to a few sizes{other_fix}."
        )
    if kind == "number":
        return (
            f"a Python number among the arguments keeps changing ({', '.join(values[:3])}, …). "
            "Fix: pass it as an array."
        )
    if kind == "static":
        return (
            f"the static argument {path} keeps changing ({', '.join(values[:3])}, …). "
            "Fix: leave it out of `static_argnames`, or pass values that compare equal."
        )
    if kind == "value":
        shown = "" if None in values[:3] else f" ({', '.join(values[:3])}, …)"
        return f"{path} keeps changing{shown}. Fix: pass it in as an argument."
    what = path if kind in ("option", "call") else f"the {kind} of {path}"
    return f"{what} keeps changing. `.explain()` has the details."
