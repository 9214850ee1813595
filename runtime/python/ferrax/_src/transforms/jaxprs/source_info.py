"""Where an equation came from."""

import contextlib
import dataclasses
from typing import Any

from ferrax._core import Operation


class NameStack(tuple[str, ...]):
    """Nested scopes. Those of an equation are always none, since a Program does not keep them."""

    __slots__ = ()

    @property
    def stack(self) -> tuple[str, ...]:
        """The names, outermost first."""
        return tuple(self)

    def __str__(self) -> str:
        return "/".join(self)


@dataclasses.dataclass(frozen=True, slots=True)
class SourceInfo:
    """The origin of an equation, for `summarize`."""

    traceback: Operation | None = None
    name_stack: NameStack = dataclasses.field(default_factory=NameStack)

    def replace(self, **changes: Any) -> "SourceInfo":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)


def new_source_info() -> SourceInfo:
    """That of an equation that came from no line."""
    return SourceInfo()


def summarize(source_info: SourceInfo) -> str:
    """The user's line that an equation came from, or "" if that is not known."""
    return (source_info.traceback and source_info.traceback.place) or ""


def current_name_stack() -> NameStack:
    """The scopes that a new equation would be in."""
    return NameStack()


def user_context(
    c: Any = None, *, name_stack: Any = None
) -> contextlib.AbstractContextManager[None]:
    """For interpreters, around each `bind`. The new equation names the line that binds it."""
    return contextlib.nullcontext()
