"""The guards of one trace: making them, and saying which of them fail."""

import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._src.base.sites import name_of, running_shell
from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.certainty import is_complete
from ferrax._src.transforms.guards.changes import Note
from ferrax._src.transforms.guards.coverage import Coverage
from ferrax._src.transforms.guards.places import MISSING, Guard, Place, is_constant
from ferrax._src.transforms.guards.survey import Survey
from ferrax._src.transforms.guards.values import Known, Value
from ferrax._src.transforms.signature import Difference, Parts

# Less than a thread needs to wake up and take the interpreter's lock.
_IDLE_SECONDS = 10e-6

# Those whose trace changed something that it also reads, as a counter or a cache.
_writers: "weakref.WeakSet[Watch]" = weakref.WeakSet()


class Call(NamedTuple):
    """What a trace can read through its arguments. Keys are positions and keywords."""

    dynamic: list[int | str]
    static: dict[int | str, Any]
    nodes: list[Any]
    """The classes and the auxiliary data of pytrees."""

    @classmethod
    def of(cls, parts: Parts) -> "Call":
        keys: tuple[int | str, ...] = (*parts.static_positions, *parts.static_names)
        data = (data for _, _, data in parts.tree._nodes() if not is_constant(data))
        nodes = (x for each in data for x in (each if type(each) is tuple else (each,)))
        distinct = {id(x): x for x in nodes if not is_constant(x)}
        static = dict(zip(keys, parts.static_values, strict=True))
        return cls(parts.dynamic_keys(), static, list(distinct.values()))

    def is_same(self, other: "Call") -> bool:
        if self.dynamic != other.dynamic or [*self.static] != [*other.static]:
            return False
        mine, theirs = ([*x.static.values(), *x.nodes] for x in (self, other))
        return len(mine) == len(theirs) and all(
            a is b or (is_constant(a) and _core.same_static(a, b))
            for a, b in zip(mine, theirs, strict=True)
        )


def _survey(
    function: Any, call: Call | None, coverage: Coverage | None, by_library: bool
) -> Survey:
    def given_to_jit(value: Any, label: str = "") -> Place:
        place = Place(value, label)
        place.is_managed = by_library
        return place

    survey, root = Survey(coverage), given_to_jit(function, name_of(function))
    root.is_named = False
    if call is None:
        survey.use(root)
    else:
        given: dict[int | str, Value] = dict.fromkeys(call.dynamic)
        for position, (key, x) in enumerate(call.static.items()):
            # A library's class is trusted to compare all that matters.
            is_users = origins.is_wholly_users(type(x))
            place = survey.ledger.argument(position, x) if is_users else given_to_jit(x)
            given[key] = Known(x) if is_constant(x) else place
        args = [given.pop(position) for position in range(sum(type(k) is int for k in given))]
        survey.use(survey.call(root, args, {str(k): x for k, x in given.items()}, None))
        survey.use(*(given_to_jit(x, "a pytree's static data") for x in call.nodes))
    survey.finish()
    return survey


class Watch(_core.Guards):
    """Holds for as long as a call of `function` would read the same. With no `call`, that is for
    any arguments. `by_library` says that a library jitted it."""

    def __init__(self, function: Any, call: Call | None, by_library: bool = False) -> None:
        self.call, self._by_library = call, by_library
        is_weak = type(function).__weakrefoffset__
        self._function = weakref.ref(function) if is_weak else lambda: function
        self._written: set[str] = set()
        self._has_writes = self.has_users_code = False
        self.coverage: Coverage | None = None
        self._refresh()

    def _refresh(self) -> None:
        self._is_complete: bool | None = None
        try:
            survey = _survey(self._function(), self.call, self.coverage, self._by_library)
            self._has_writes, self.has_users_code = survey.ledger.has_writes, survey.has_users_code
            self._keep(survey.ledger.guards)
        except Exception:
            # The function is then traced for every call, which is slow and right.
            self._fail_always("a value that cannot be inspected")

    def _fail_always(self, label: str) -> None:
        self._keep([Guard(0, "start", Guard, "absent", None, label)])

    def _keep(self, guards: list[Guard]) -> None:
        self._arm(guards, MISSING)
        self._notes = [Note.of(guard, guards) for guard in guards]
        if any(guard.check == "elements" for guard in guards) and (shell := running_shell()):
            shell.events.register("post_run_cell", _core.end_epoch)

    def is_certain(self) -> bool:
        """Whether tracing again is sure to give the same Program. Ask only while it holds."""
        if self._written:
            return False
        if self._is_complete is None:
            # Few traces are ever asked, and by now the names that load on first use have loaded.
            self._is_complete = False
            with contextlib.suppress(Exception):  # As in `_refresh`.
                survey = _survey(self._function(), self.call, None, self._by_library)
                self._is_complete = is_complete(survey)
        return self._is_complete

    def changes(self, statics: Sequence[Any]) -> list[Difference]:
        """What is no longer as the trace read it."""
        found = (self._notes[at].difference(*value) for at, value in self._failures(statics))
        return list({difference.path: difference for difference in found}.values())

    def _failing(self) -> set[str]:
        return {self._notes[at].label for at, _ in self._failures(())}

    @contextlib.contextmanager
    def tracing_narrowly(self) -> Iterator[None]:
        """Like `tracing`, and then guard only what the code that ran can read. That makes this the
        watch of one signature."""
        if sys.gettrace() or not self.holds():
            with self.tracing():
                yield
            return
        coverage = Coverage()
        survey = _survey(self._function(), self.call, None, self._by_library)
        for wrapper in survey.contents.wrappers:
            # The code behind a cache does not run, and yet matters.
            if issubclass(type(wrapper), _core.Dispatcher) and hasattr(wrapper, "clear_cache"):
                wrapper.clear_cache()
            elif hasattr(wrapper, "cache_clear"):
                code = getattr(wrapper.__wrapped__, "__code__", None)
                coverage.is_partial |= code is None or origins.of_code(code) is origins.USER
        with self.tracing(), coverage.recording():
            yield
        if coverage.is_whole and self.holds():
            self.coverage = coverage
            self._refresh()

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Accept what the trace inside changes. Other traces that change the same places accept
        that too, or else each would forever set the others off."""
        others = [other for other in _writers or () if other is not self and other.holds()]
        elsewhere = _seconds_in_other_threads() if threading.active_count() > 1 else None
        yield
        was_alone = elsewhere is None or _seconds_in_other_threads() - elsewhere < _IDLE_SECONDS
        # What another thread changed meanwhile may have been read before the change.
        if (self._has_writes or was_alone) and not self.holds():
            self._written |= self._failing()
            self._refresh()
            _writers.add(self)
        for other in others:
            if (failing := other._failing()) and failing <= other._written:
                other._refresh()


class Unwatched(Watch):
    """For a trace that serves one call."""

    def _refresh(self) -> None:
        self._fail_always("its caller, as it was first traced deep inside other jitted functions")


def _seconds_in_other_threads() -> float:
    return time.process_time() - time.thread_time()
