"""Guarding all that an object holds, when it is not known which part of it is read."""

import collections
import contextlib
import contextvars
import functools
import gc
import inspect
import itertools
import mmap
import operator
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._src.base.pytree_nodes import REGISTRY, is_static
from ferrax._src.base.sites import name_of, running_shell
from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.coverage import Coverage
from ferrax._src.transforms.guards.installed import Settings
from ferrax._src.transforms.guards.origins import FERRAX, USER
from ferrax._src.transforms.guards.places import (
    MISSING,
    Ledger,
    Place,
    are_scalars,
    is_constant,
    subscript,
)
from ferrax._src.transforms.guards.search import Search, is_channel
from ferrax._src.transforms.primitives.primitive import Primitive, rule_entries

# Deep enough for a data frame's columns, and short of the rest of the process.
_DEEPEST_IN_LIBRARIES = 4
_MOST_IN_LIBRARIES = 4096
# An object with a `__dict__` and weak references, and nothing else.
_PLAIN_BYTES = object.__basicsize__ + 2 * tuple.__itemsize__
STORED_FIELDS = (types.MemberDescriptorType, type(vars(collections.namedtuple("One", "x"))["x"]))
_FIELD_DESCRIPTORS = (*STORED_FIELDS, types.GetSetDescriptorType)
# Members that Python and `dataclasses` add to classes, and that decide no result.
_BOOKKEEPING = {"__annotate_func__", "__del__", "__delattr__", "__repr__", "_abc_impl"}
# With one of these in hand, code can read an attribute that it does not name.
_REFLECTIVE = (dir, getattr, hasattr, vars, operator.attrgetter, operator.methodcaller)
# Stands for the members that are not there yet, which only reflection can find.
ANY_NEW = "<any new member>"
# What ferrax itself asks of any object.
_PROTOCOLS = ("dtype", "ndim", "shape", "size", "weak_type")
# For the types that hide what they stand for from the garbage collector.
_OPENERS: dict[type, Callable[[Any], Any]] = {
    contextvars.ContextVar: operator.methodcaller("get", None),
    np.flatiter: operator.attrgetter("base"),
    np.void: np.void.tobytes,
    weakref.ref: operator.call,
    **dict.fromkeys(weakref.ProxyTypes, operator.attrgetter("__sizeof__.__self__")),
}


def class_member(ledger: Ledger, classes: Iterable[type], name: str) -> Place | None:
    """Where the first of `classes` that has `name` has it. None before that may come to have it."""
    for base in classes:
        if origins.of_class(base) is USER:
            namespace = ledger.first(Place.of_class(base)).part("__dict__")
            member = namespace.item(name, f"{base.__name__}.{name}")
            if member.value is not MISSING:
                return member
            ledger.touch(member)
        elif name in vars(base):
            return Place(vars(base)[name], f"{base.__name__}.{name}")
    return None


def _is_plain(value: object) -> bool:
    is_array = issubclass(type(value), (_core.Array, np.ndarray))
    return is_array or is_constant(value) or origins.is_wholly_users(type(value))


def _is_generated(name: str, cls: type) -> bool:
    """Whether `dataclasses` writes the method. Guarding those would slow every call for nothing."""
    return name in ("__eq__", "__hash__", "__setattr__") and "__dataclass_fields__" in vars(cls)


def is_frozen(array: object) -> bool:
    """Whether a NumPy array is a read-only view of memory that Python cannot write to."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    owner = array.obj if isinstance(array, memoryview) else array
    if isinstance(owner, mmap.mmap):  # Hashing a mapped file would read all of it from disk.
        return len(owner) > _core.LARGE_BUFFER_BYTES and memoryview(owner).readonly
    return isinstance(owner, bytes | _core.Array | _core.Loan)


def fields_of(value: object) -> dict[str, Any] | None:
    has_fields = type(value).__dictoffset__ or issubclass(type(value), threading.local)
    return getattr(value, "__dict__", None) if has_fields else None


class Contents:
    """Reads objects whole. The user's functions among them wait in `functions` to be followed."""

    def __init__(self, ledger: Ledger, coverage: Coverage | None) -> None:
        self._coverage = coverage
        self.functions: list[Place] = []
        self.wrappers: list[Any] = []
        self.has_every_name = False
        self.is_whole = True
        """Whether nothing was left unread for being too far away, or in a library's module."""
        self._ledger, self._settings, self._search = ledger, Settings(ledger), Search()
        self._waiting: collections.deque[Place] = collections.deque()
        self._in_libraries = 0
        self._seen: dict[int, Place] = {}
        # A member of a class or a module counts only once some code that was reached names it. So
        # does a field, where it is known which library code ran.
        self._names = {*_PROTOCOLS}
        for code in coverage.library_code if coverage else ():
            self.mention(code.co_names)
        self._unnamed: list[tuple[Place, set[str]]] = []

    def read(self, place: Place) -> None:
        if place.is_sealed:
            self._ledger.pin(place)
        else:
            self._waiting.append(place)

    def mention(self, names: Iterable[str]) -> None:
        self._names.update(names)

    def advance(self) -> bool:
        """Read what waits, and the members that have been named. Returns whether there was any."""
        if not (self._waiting or self._unnamed or self._settings.has_work):
            return False
        named: list[tuple[Place, str]] = []
        for owner, names in self._unnamed:
            found = set(names) if self.has_every_name else names & self._names
            names -= found
            named += ((owner, name) for name in found)
        self._unnamed = [entry for entry in self._unnamed if entry[1]]
        for owner, name in sorted(named, key=operator.itemgetter(1)):
            self._member(owner, name)
        self._waiting += self._settings.find()
        had_work = bool(self._waiting)
        while self._waiting:
            self._read(self._waiting.popleft())
        return had_work

    def _read(self, place: Place) -> None:
        value, kind = place.value, type(place.value)
        self._in_libraries += bool(place.depth)
        if place.depth and self._in_libraries > _MOST_IN_LIBRARIES:
            self._out_of_reach(place)
            return
        if value is MISSING or is_constant(value) or issubclass(kind, _FIELD_DESCRIPTORS):
            self._ledger.touch(place)
        elif issubclass(kind, _core.Array):
            self._ledger.pin(place)
        elif place.depth > _DEEPEST_IN_LIBRARIES:
            self._ledger.pin(place)
            self._out_of_reach(place)
        elif id(value) in self._seen:
            self._ledger.alias(place, self._seen[id(value)])
        else:
            self._seen[id(value)] = place
            self._ledger.touch(place)
            self._inside(place)

    def _inside(self, place: Place) -> None:
        value, kind = place.value, type(place.value)
        self.has_every_name |= any(value is function for function in _REFLECTIVE)
        if kind is types.FunctionType:
            self._function(place)
        elif kind is dict and "__builtins__" in value:
            self._variables(place)
        elif kind in (dict, list, tuple):
            self._items(place)
        elif kind is types.MethodType:
            self._parts(place, "__func__", "__self__")
        elif kind in (types.BuiltinFunctionType, types.MethodWrapperType):
            if not isinstance(value.__self__, types.ModuleType):
                self._parts(place, "__self__")
        elif issubclass(kind, functools.partial):
            self._parts(place, "func", "args", "keywords")
        elif kind in (property, classmethod, staticmethod):
            self.read(place.part("fget" if kind is property else "__func__", is_fixed=False))
        elif issubclass(kind, type):
            self._class(place)
        elif issubclass(kind, types.ModuleType):
            if origins.of_module(value) is USER:
                names = (name for name in vars(value) if not name.startswith("__"))
                self._members(place, [*names, ANY_NEW])
            else:
                self.is_whole = False
        elif issubclass(kind, np.ndarray):
            self._array(place)
        elif kind is inspect.Signature:
            self._signature(place)
        else:
            self._object(place)

    def _signature(self, place: Place) -> None:
        """It cannot change, and holds no values but its defaults."""
        self._ledger.pin(place)
        for name, parameter in place.value.parameters.items():
            default = Place(parameter.default, name)
            default.depth, default.is_managed = place.depth, place.is_managed
            self.read(default)

    def _parts(self, place: Place, *names: str) -> None:
        for name in names:
            self.read(place.part(name))

    def _function(self, place: Place) -> None:
        code = place.value.__code__
        origin = origins.of_code(code)
        if origin is USER:
            place.depth, place.is_managed = 0, False
            self.functions.append(place)
            if vars(place.value):
                self._fields(place)
            return
        if place.value is os.getenv:
            self.read(Place(os, "os").attribute("environ"))
        if origin is not FERRAX:
            self.mention(code.co_names)
            self._settings.add(place.value)
        # A wrapper or an optimizer holds the user's functions and settings in its closure.
        for position in range(len(code.co_freevars)):
            with contextlib.suppress(ValueError):  # The cell is empty.
                held = place.part("__closure__").item(position, place.label).part("cell_contents")
                held.depth = max(held.depth, 1)
                self.read(held)

    def _items(self, place: Place, spell: Callable[[Any], str] = subscript) -> None:
        """For a dict, a list or a tuple. `spell` gives the end of an item's label."""
        value = place.value
        is_dict = isinstance(value, dict)
        expected = list(itertools.chain.from_iterable(dict.items(value)) if is_dict else value)
        if not are_scalars(expected):
            items = expected[1::2] if is_dict else expected[:]
            if place.depth and all(type(item) is weakref.ref for item in items):
                return  # A library's register of an object's users, which merely looking changes.
            for at, item in enumerate(items):
                key, slot = (expected[2 * at], 2 * at + 1) if is_dict else (at, at)
                if is_dict and not is_constant(key):
                    self.read(Place(key, place.label))
                # A library's wrapper copies its function's type hints, which decide no result.
                is_hints = bool(place.depth) and type(key) is str and key == "__annotations__"
                if not (is_constant(item) or is_hints):
                    expected[slot] = MISSING
                    self.read(place.item(key, place.label + spell(key)))
        if not (place.is_fixed and isinstance(value, tuple)):
            self._ledger.require(place, "items", tuple(expected))

    def _variables(self, namespace: Place) -> None:
        """For `globals()`, less the history and the handles that a notebook keeps there."""
        hidden = getattr(running_shell(), "user_ns_hidden", {})
        for name, value in list(namespace.value.items()):
            if not str(name).startswith("__") and hidden.get(name, MISSING) is not value:
                self.read(namespace.item(name, str(name)))

    def _fields(self, place: Place) -> None:
        self._items(place.part("__dict__", is_fixed=False), ".{}".format)

    def _listed(self, place: Place, lister: Callable[[Any], list[Any]]) -> None:
        self._items(place.applied(lister), lambda _: "")

    def _class(self, place: Place) -> None:
        self._waiting += (Place(x, place.label) for x in REGISTRY.get(place.value, ())[:2])
        for base in place.value.__mro__[:-1]:
            if origins.of_class(base) is not USER:
                self.mention(vars(base))  # A library calls the methods that override its own.
                self._settings.add(vars(base).get("__call__"))
                continue
            self.read(Place.of_class(base))
            self._members(Place.of_class(base), [ANY_NEW])
            members = vars(base)
            names = {name for name, x in members.items() if type(x) not in _FIELD_DESCRIPTORS}
            names -= _BOOKKEEPING
            special = {name for name in names if name.startswith("__")}
            self._members(place, names - special)
            for name in sorted(special):
                if hasattr(type(members[name]), "__get__") and not _is_generated(name, base):
                    self._member(place, name)

    def _members(self, owner: Place, names: Iterable[str]) -> None:
        self._unnamed.append((owner, set(names)))

    def _member(self, owner: Place, name: str) -> None:
        if name == ANY_NEW:
            self._ledger.touch(owner.part("__dict__").applied(len, f"the size of {owner.label}"))
        elif not isinstance(owner.value, type):
            is_module = isinstance(owner.value, types.ModuleType)
            self.read(owner.part("__dict__", is_module).item(name, f"{owner.label}.{name}"))
        elif member := class_member(self._ledger, owner.value.__mro__, name):
            self.read(member)

    def _array(self, place: Place) -> None:
        array = place.value
        self._ledger.touch(place.attribute("dtype"))
        if array.dtype.hasobject:
            self._ledger.touch(place.attribute("shape"))
            self._listed(place.applied(np.ndarray.ravel), list)
            return
        is_large = array.nbytes > _core.LARGE_BUFFER_BYTES
        if is_frozen(array):
            self._ledger.pin(place)
        elif array.flags.forc:
            self._buffer(place, is_large)
        elif is_large:
            self._ledger.pin(place)
            self._parts(place, "base")
        else:
            self._buffer(place.applied(np.ascontiguousarray), is_large)
        if type(array) is not np.memmap and fields_of(array):  # Such as a mask.
            self._fields(place)

    def _buffer(self, place: Place, is_large: bool) -> None:
        if is_large:
            self._ledger.pin(place)  # Another one would pass for it between full checks.
        self._ledger.require(place, "elements", place.value)

    def _object(self, place: Place) -> None:
        value, kind = place.value, type(place.value)
        origin, fields = origins.of_class(kind), fields_of(value)
        self.read(Place.of_class(kind))
        if origin is USER:
            place.depth = 0
        if issubclass(kind, (dict, list, tuple, set, frozenset, collections.deque)):
            self._container(place)
            return
        is_users = origins.is_wholly_users(kind)
        # A record is known by its fields, so an equal one may take its place.
        is_record = is_users and any("__eq__" in vars(base) for base in kind.__mro__[:-1])
        if not (is_record or kind is types.SimpleNamespace):
            self._ledger.pin(place)
        if kind is _core.PyTreeDef:
            self._search_in(place)
        elif issubclass(kind, Primitive):
            self._rules(value)
        if origin is FERRAX or (origin is not USER and "__wrapped__" in (fields or ())):
            self.wrappers.append(value)
            # Apart from the functions that it wraps, its state is a cache, or a ref's contents.
            for name, field in list((fields or {}).items()):
                if callable(field) and not isinstance(field, type):
                    self.read(place.part("__dict__", is_fixed=False).item(name, place.label))
            return
        if origin is not USER and kind not in _OPENERS and is_channel(kind):
            return
        if issubclass(kind, threading.local) and origin is not USER and place.depth:
            return  # A library's stack of the calls in progress.
        place.is_managed = place.is_managed and not is_users and kind is not types.SimpleNamespace
        # What is declared to be structure never changes, and can be large.
        if place.is_managed or (origin is not USER and is_static(kind)):
            self._managed(place)
            return
        if origin is not USER and kind is not types.SimpleNamespace:
            place.depth += kind is not place.library_class  # Nested settings are one level.
            place.library_class = kind
        if fields and is_users and self._is_read_by_name(kind):
            self._ledger.touch(place.part("__dict__", is_fixed=False).applied(len))
            self._members(place, list(fields))
        elif fields is not None:
            self._fields(place)
        if kind in _OPENERS:
            self.read(place.applied(_OPENERS[kind]))
        elif kind.__basicsize__ > _PLAIN_BYTES or fields is None:
            self._hidden(place)

    def _managed(self, place: Place) -> None:
        """A library keeps counters and results in its objects, and changes them at every call. So
        all that counts is the user's code in them, and the settings of the user's subclass."""
        if origins.of_class(type(place.value)) is USER:
            fields = (fields_of(place.value) or {}).items()
            public = ((name, x) for name, x in fields if not name.startswith("_"))
            self._members(place, [name for name, x in public if _is_plain(x)])
        self._search_in(place)

    def _out_of_reach(self, place: Place) -> None:
        """However large a model is, the user's layers in it count."""
        self.is_whole = False
        if type(place.value) in REGISTRY or place.library_class in REGISTRY:
            self._search_in(place)

    def _search_in(self, place: Place) -> None:
        for value in self._search.inside([place.value]):
            found = Place(value, name_of(value))
            found.is_managed = place.is_managed
            self.read(found)

    def _rules(self, primitive: Primitive) -> None:
        for table, key in rule_entries(primitive):
            self.read(Place(table).item(key, f"a rule of the primitive '{primitive.name}'"))

    def _is_read_by_name(self, kind: type) -> bool:
        coverage = self._coverage
        is_known = coverage and not coverage.is_partial and kind not in coverage.handed_over
        return bool(is_known) and kind not in REGISTRY

    def _container(self, place: Place) -> None:
        """For the containers that are not exactly a dict, a list or a tuple."""
        value = place.value
        # A named tuple, whoever wrote it, may index something other than its fields.
        own = (
            vars(base)
            for base in type(value).__mro__
            if origins.of_class(base) is USER or "_fields" in vars(base)
        )
        if any("__iter__" in names or "__getitem__" in names for names in own):
            self._listed(place, gc.get_referents)  # Iterating would run the user's code.
        elif isinstance(value, collections.OrderedDict | collections.deque | set | frozenset):
            self._listed(place, list)
        elif not isinstance(value, dict):
            self._items(place)
        if isinstance(value, dict):
            self._items(place)
        if isinstance(value, collections.defaultdict):
            self.read(place.attribute("default_factory"))
        if fields_of(value) is not None:
            self._fields(place)

    def _hidden(self, place: Place) -> None:
        """What an object holds in slots, or in an extension's own memory."""
        self._listed(place, gc.get_referents)
        with contextlib.suppress(BufferError, RuntimeError, TypeError, ValueError):
            if hasattr(type(place.value), "__dlpack__"):
                self._shared(place.applied(np.from_dlpack))
                return
            with memoryview(place.value) as view:
                if view.contiguous and not view.readonly:
                    self._buffer(place, view.nbytes > _core.LARGE_BUFFER_BYTES)

    def _shared(self, view: Place) -> None:
        """Another library's tensor, through a view that is made anew for each check."""
        if view.value.flags.writeable:
            whole = view if view.value.flags.forc else view.applied(np.ascontiguousarray)
            self._ledger.require(whole, "elements", whole.value)
