"""The routes from a function to the objects that it reads, and the guards that check them."""

import enum
import functools
import reprlib
import types
import weakref
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

Step = Literal["start", "argument", "itself", "attribute", "item", "apply"]
Check = Literal["present", "absent", "is", "type", "equals", "alias", "items", "elements"]

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "nothing"})()
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_NUMPY_SCALARS = (np.number, np.bool_, np.character, np.datetime64, np.dtype)
# What is read from one of these is found from the object itself, so it must stay the same one.
_IDENTIFIED = (
    type,
    types.BuiltinFunctionType,
    types.CodeType,
    types.FunctionType,
    types.MethodType,
    types.ModuleType,
    functools.partial,
)
_LONGEST_LABEL = 120


def is_constant(value: Any, depth: int = 4) -> bool:
    """Whether it can never change, and is compared by value."""
    if type(value) in (tuple, frozenset):
        return depth > 0 and all(is_constant(item, depth - 1) for item in value)
    return type(value) in _SCALARS or issubclass(type(value), _NUMPY_SCALARS)


def are_scalars(values: Iterable[Any]) -> bool:
    """A quick test that holds only for constants, for a vocabulary or a long list of numbers."""
    return _SCALARS.issuperset(map(type, values))


def is_key(value: Any) -> bool:
    """Whether a dict's item can be guarded under it."""
    return is_constant(value) or isinstance(value, enum.Enum)


def subscript(key: Any) -> str:
    if isinstance(key, enum.Enum):
        return f"[{type(key).__name__}.{key.name}]"
    is_short = is_constant(key) and not (type(key) is int and key.bit_length() > 64)
    return f"[{reprlib.repr(key) if is_short else '…'}]"


class Guard(NamedTuple):
    """Takes `step` from what the guard at `source` found, and checks the result."""

    source: int
    step: Step
    key: Any
    check: Check
    expected: Any
    label: str


class Place:
    """An object outside the function, with the way to it, such as `config.rates["decay"]`.

    A fixed place cannot come to hold anything else while its parent stays, and needs no guard.
    `depth` counts the libraries' classes between it and the user's, of which `library_class` is the
    last. One that is not named takes
    the name of the parameter that it is passed as.
    """

    is_sealed = False
    """It is one of ferrax's own functions, which hold nothing of the user's."""
    is_managed = False
    """A library gave it to `jit`, and knows when to trace again. The way to it passes nothing that
    is the user's alone."""

    def __init__(self, value: Any, label: str = "") -> None:
        self.value, self.label, self.depth = value, label, 0
        self.is_fixed, self.is_named = True, bool(label)
        self.library_class: type | None = None
        self._parent: Place | None = None
        self._step: Step = "start"
        self._key: Any = None
        self._guard: int | None = None
        # Weak, as a cycle would keep the values alive after the survey.
        self._children: dict[Any, weakref.ref[Place]] = {}

    @classmethod
    def of_class(cls, kind: type) -> "Place":
        """For a class that some other guard already ties to the trace."""
        return cls(kind, kind.__name__)

    def child(
        self, step: Step, key: Any, value: Any, label: str, is_fixed: bool = False
    ) -> "Place":
        """The place of `value`, which `step` finds here."""
        name = (step, key if is_constant(key) else id(key))
        if (known := self._children.get(name)) is None or (place := known()) is None:
            label = label if len(label) <= _LONGEST_LABEL else self.label
            place = Place(value, label)
            self._children[name] = weakref.ref(place)
            place.library_class, place.is_managed = self.library_class, self.is_managed
            place._parent, place._step, place._key = self, step, key
            place.is_fixed, place.depth, place.is_named = is_fixed, self.depth, not is_fixed
        return place

    def attribute(self, name: str) -> "Place":
        """For an attribute that is stored, and so runs no code."""
        value = getattr(self.value, name, MISSING)
        return self.child("attribute", name, value, f"{self.label}.{name}")

    def part(self, name: str, is_fixed: bool = True) -> "Place":
        """For an attribute that the user knows only as a part of this object."""
        return self.child("attribute", name, getattr(self.value, name), self.label, is_fixed)

    def item(self, key: Any, label: str = "") -> "Place":
        """For a dict, a class's namespace, a list or a tuple."""
        holder = self.value
        if isinstance(holder, dict):
            value = dict.get(holder, key, MISSING)
        else:
            try:
                value = holder[key]
            except LookupError:
                value = MISSING
        is_fixed = self.is_fixed and isinstance(holder, tuple)
        return self.child("item", key, value, label or self.label + subscript(key), is_fixed)

    def applied(self, function: Any, label: str = "") -> "Place":
        """For a built-in function, such as `len`."""
        return self.child("apply", function, function(self.value), label or self.label)


class Ledger:
    """The guards of one trace, each after those that it starts from."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.has_writes = False
        """Whether the code was seen to change something outside itself."""
        self._required: set[tuple[Place, Check]] = set()
        self.touched: set[Place] = set()
        self._firsts: dict[int, Place] = {}

    def touch(self, place: Place | None) -> None:
        """Guard a constant's value, a function's identity, or any other object's type."""
        route = []
        while place is not None and place not in self.touched:
            self.touched.add(place)
            route.append(place)
            place = place._parent
        for place in reversed(route):
            if place.is_fixed:
                continue
            value = place.value
            if value is MISSING:
                self._fetch(place, "absent", None)
            elif is_constant(value):
                self._fetch(place, "equals", value)
            elif issubclass(type(value), _IDENTIFIED):
                self._fetch(place, "is", value)
            else:
                self._fetch(place, "type", type(value))

    def require(self, place: Place, check: Check, expected: Any) -> None:
        """A further check of what is at `place`."""
        self.touch(place)
        if (place, check) not in self._required:
            self._required.add((place, check))
            source = self._position(place)
            self.guards.append(Guard(source, "itself", None, check, expected, place.label))

    def pin(self, place: Place) -> None:
        """It must stay the same object."""
        self.touch(place)
        value = place.value
        if not (place.is_fixed or issubclass(type(value), _IDENTIFIED) or is_constant(value)):
            self.require(place, "is", value)

    def alias(self, place: Place, first: Place) -> None:
        """Both lead to one object, whose contents are guarded through `first`."""
        self.touch(place)
        if place is not first and not issubclass(type(place.value), _IDENTIFIED):
            self.require(place, "alias", self._position(first))

    def first(self, place: Place) -> Place:
        """The first place met that holds this class, function or namespace. Its parts are then
        guarded once, however many routes lead to it."""
        self.touch(place)
        return self._firsts.setdefault(id(place.value), place)

    def argument(self, position: int, value: Any) -> Place:
        """A static argument, which in later calls may be another object that equals it."""
        place = Place(value)
        place._guard = len(self.guards)
        self.guards.append(Guard(position, "argument", value, "present", None, "a static argument"))
        return place

    def _fetch(self, place: Place, check: Check, expected: Any) -> None:
        assert place._parent is not None
        source = self._position(place._parent)
        place._guard = len(self.guards)
        self.guards.append(Guard(source, place._step, place._key, check, expected, place.label))

    def _position(self, place: Place) -> int:
        """The guard that finds `place`. A fixed one is found from the nearest object that can be
        held weakly, since holding the function's globals would keep the function alive."""
        route, start = [], place
        while start._guard is None and start._parent and not type(start.value).__weakrefoffset__:
            route.append(start)
            start = start._parent
        if start._guard is None:
            start._guard = len(self.guards)
            self.guards.append(Guard(0, "start", start.value, "present", None, start.label))
        for step in reversed(route):
            self._fetch(step, "present", None)
        assert place._guard is not None
        return place._guard
