"""What the interpreter knows of a value.

Beside these there is a `Place`, for an object from outside, and None for anything else: a traced
array, or something computed from objects that are already guarded whole.
"""

from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeAlias

from ferrax._src.transforms.guards.places import Place


@dataclass(eq=False, slots=True)
class Known:
    """Written in the code, or a static argument that the cache's key covers."""

    value: Any


@dataclass(eq=False, slots=True)
class Scope:
    """The variables of one call."""

    function: Place
    """The function from outside that was called, or that defines the one that was."""
    code: CodeType
    outer: "Scope | None"
    variables: "dict[str, Value]" = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Closure:
    """A function that is defined during the trace."""

    code: CodeType
    scope: Scope


@dataclass(eq=False, slots=True)
class Bound:
    """A method or a partial."""

    function: "Value"
    args: "tuple[Value, ...]"
    kwargs: "dict[str, Value]" = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Transformed:
    """A function under `grad`, `vmap` or the like, which passes on all but `argnums` unread."""

    function: "Value"
    argnums: tuple[int, ...] | None


@dataclass(eq=False, slots=True)
class Super:
    """`super()`, in a method of `cls`."""

    instance: Place
    cls: type


@dataclass(eq=False, slots=True)
class Computed:
    """The result of a call that a lookup makes, as a property does."""

    call: Bound


@dataclass(eq=False, slots=True)
class Updated:
    """`place + something`. Storing it back there, as a counter does, is no read."""

    place: Place


Value: TypeAlias = Place | Known | Closure | Bound | Transformed | Super | Computed | Updated | None
