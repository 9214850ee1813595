"""Noticing when a value that a trace captured has been rebound, while the trace is still used."""

import time
from typing import Any

from ferrax import _core, _html, _notices
from ferrax._debugging.survey import Summary, Survey
from ferrax._sites import name_of, running_shell

_MOST_NAMED = 4
# A name that is rebound to an equal value this often, this quickly, is no longer watched.
_MOST_FALSE_ALARMS, _QUICK_SECONDS = 16, 0.05


class Snapshot:
    """What a trace read. It holds no objects, so it may outlive its jitted function."""

    def __init__(self, survey: Survey) -> None:
        self._summaries = survey.summaries
        self.reported: set[str] = set()

    def changes(self, survey: Survey) -> dict[str, str]:
        """By label, with the old and new values where they are short."""
        changes: dict[str, str] = {}
        for key, old in self._summaries.items():
            new = survey.summaries.get(key)
            if new is None or new is old or not old.label or old.content == new.content:
                continue
            if not any(old.label.startswith((f"{x}[", f"{x}.")) for x in changes):
                changes.setdefault(old.label, _values(old, new))
        return changes


def _values(old: Summary, new: Summary) -> str:
    if old.text is None or new.text is None:
        return ""
    return f"{_html.shorten(old.text, 40)} -> {_html.shorten(new.text, 40)}"


class Captures(_core.Guards):
    """The dispatcher checks by identity, and calls `_tripped` to compare by value."""

    def __init__(self, snapshot: Snapshot, survey: Survey, arguments: dict[str, Any]) -> None:
        self.snapshot, self.arguments = snapshot, arguments
        self._ignored: set[str] = set()
        self._alarms, self._last_alarm = 0, 0.0
        self._is_as_traced = not snapshot.changes(survey)
        self._watch(survey)
        if len(survey.bindings) > 1 and (shell := running_shell()):
            shell.events.register("post_run_cell", _core.end_epoch)

    def _watch(self, survey: Survey) -> None:
        skipped = self._ignored | self.snapshot.reported
        bindings = [binding for binding in survey.bindings if binding.label not in skipped]
        self._labels = [binding.label for binding in bindings]
        self._arm(bindings)

    def is_intact(self) -> bool:
        """Whether a new trace would surely read the same values."""
        return self._is_as_traced and self._failing() is None

    def stale(self, function: Any) -> list[str]:
        changes = self.snapshot.changes(Survey(function, self.arguments))
        return [f"{label}: {values or 'rebound'}" for label, values in changes.items()]

    def _tripped(self, jitted: Any, guard: int) -> None:
        now, self._is_as_traced = time.monotonic(), False
        self._alarms = self._alarms + 1 if now - self._last_alarm < _QUICK_SECONDS else 0
        self._last_alarm = now
        if self._alarms > _MOST_FALSE_ALARMS:
            self._ignored.update(self._labels[guard : guard + 1])
        survey = Survey(jitted.__wrapped__, self.arguments)
        report(jitted.__wrapped__, self.snapshot, survey)
        self._watch(survey)


def report(function: Any, snapshot: Snapshot, survey: Survey, *, is_old: bool = True) -> None:
    """Give notice of new changes. `is_old` is whether this call uses the old trace."""
    changes = {k: v for k, v in snapshot.changes(survey).items() if k not in snapshot.reported}
    if not changes:
        return
    snapshot.reported.update(changes)
    named = [
        f"`{label}` ({values})" if values else f"`{label}`" for label, values in changes.items()
    ]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"{len(named) - _MOST_NAMED} more"]
    name, is_one = name_of(function), len(changes) == 1
    who = "it still uses" if is_old else "calls with earlier signatures still use"
    _notices.notice(
        ("stale", name, *changes),
        f"{', '.join(named)} changed after `{name}` was traced, and {who} the old "
        f"value{'' if is_one else 's'}. Fix: pass {'it' if is_one else 'them'} in as "
        f"{'an argument' if is_one else 'arguments'}, or call `.clear_cache()`.",
    )
