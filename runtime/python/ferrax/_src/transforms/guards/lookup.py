"""Following an attribute or a subscript as Python would, so that only that part is guarded."""

import collections
import functools
import sys
import types
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._src.transforms.guards import origins
from ferrax._src.transforms.guards.contents import (
    STORED_FIELDS,
    Contents,
    class_member,
    fields_of,
    is_frozen,
)
from ferrax._src.transforms.guards.origins import FERRAX, USER
from ferrax._src.transforms.guards.places import MISSING, Ledger, Place, is_constant, is_key
from ferrax._src.transforms.guards.values import Bound, Computed, Known, Super, Value

_METADATA = {"dtype", "ndim", "shape", "size"}
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_SEQUENCES = (list, tuple, collections.deque)
_SIZED = (*_SEQUENCES, dict, set, frozenset, np.ndarray)


def _declared(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def _is_inherited(value: object, name: str, bases: tuple[type, ...]) -> bool:
    """Whether `value` has the method `name` just as one of `bases` has it."""
    method = _declared(type(value), name)
    return any(method is vars(base).get(name) for base in bases)


def _is_basic_index(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return all(part is None or part is ... or type(part) in (int, slice) for part in parts)


def _has_no_axes(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.ndim


class Lookup:
    """Where a step cannot be followed without running code, its object is read whole."""

    def __init__(self, ledger: Ledger, contents: Contents) -> None:
        self._ledger, self._read = ledger, contents.read

    def found(self, place: Place) -> Place | None:
        if place.value is not MISSING:
            return place
        self._ledger.touch(place)
        return None

    def attribute(self, owner: Place, name: str) -> Value:
        value, kind = owner.value, type(owner.value)
        self._ledger.touch(owner)
        if issubclass(kind, types.ModuleType):
            return self._of_module(owner, name)
        if issubclass(kind, type):
            member = class_member(self._ledger, value.__mro__, name)
            return self._bind(member, owner, None) if member else self._of_metaclass(owner, name)
        if name in _METADATA and kind in (np.ndarray, np.memmap, _core.Value):
            return owner.attribute(name)
        if issubclass(kind, _core.Dispatcher) and name in vars(value):
            return owner.attribute(name)
        owner.is_managed = owner.is_managed and not origins.is_wholly_users(kind)
        is_ours = origins.of_class(kind) is FERRAX and not issubclass(kind, tuple)
        if is_ours or type(_declared(kind, "__getattribute__")) is types.FunctionType:
            return self._whole(owner)
        return self._of_instance(owner, name)

    def module(self, name: str) -> Place | None:
        return self.found(self._ledger.first(Place(sys).part("modules")).item(name, name))

    def inherited(self, owner: Super, name: str) -> Value:
        instance, kind = owner.instance, type(owner.instance.value)
        self._ledger.touch(instance)
        member = class_member(self._ledger, kind.__mro__[kind.__mro__.index(owner.cls) + 1 :], name)
        return member and self._bind(member, Place.of_class(kind), instance)

    def _whole(self, owner: Place) -> Value:
        self._read(owner)
        return None

    def _of_metaclass(self, owner: Place, name: str) -> Value:
        metaclass = type(owner.value)
        if origins.of_class(metaclass) is USER:
            self._read(Place.of_class(metaclass))
        return None if name in ("__name__", "__qualname__") else self._whole(owner)

    def _of_module(self, owner: Place, name: str) -> Value:
        label, origin = f"{owner.label}.{name}", origins.of_module(owner.value)
        lazy = getattr(owner.value, name, MISSING) if origin is FERRAX else MISSING
        namespace = self._ledger.first(owner.part("__dict__"))
        if name == "__dict__":
            return namespace
        if lazy is not MISSING and name not in namespace.value:
            return Place(lazy, label)
        if found := self.found(namespace.item(name, label)):
            found.is_sealed = callable(lazy) and origins.is_from_ferrax(lazy)
            return found
        if origin is USER and "__getattr__" in namespace.value:
            return Computed(Bound(namespace.item("__getattr__", label), (Known(name),)))
        return None

    def _of_instance(self, owner: Place, name: str) -> Value:
        kind = type(owner.value)
        declared, fields = _declared(kind, name), fields_of(owner.value)
        if name == "__class__":
            return Place.of_class(kind)
        if name == "__dict__" and fields is not None:
            return owner.attribute(name)
        if isinstance(declared, STORED_FIELDS) and _declared(kind, "__getattr__") is MISSING:
            return self.found(owner.attribute(name))
        is_data = hasattr(type(declared), "__set__")
        is_plain = declared is not MISSING and not hasattr(type(declared), "__get__")
        if not is_data and (is_plain or name in (fields or ())):
            return owner.attribute(name)
        if fields is not None and not is_data:
            self._ledger.touch(owner.part("__dict__", False).item(name, f"{owner.label}.{name}"))
        if member := class_member(self._ledger, kind.__mro__, name):
            return self._bind(member, Place.of_class(kind), owner)
        if fallback := class_member(self._ledger, kind.__mro__, "__getattr__"):
            return Computed(Bound(fallback, (owner, Known(name))))
        # An extension's type can have attributes that it declares nowhere.
        return None if origins.of_class(kind) is USER else self._whole(owner)

    def _bind(self, member: Place, cls: Place, instance: Place | None) -> Value:
        """What the descriptor protocol makes of a class's member."""
        kind = type(member.value)
        if not hasattr(kind, "__get__"):
            return member
        if kind in _METHODS or (origins.of_class(kind) is FERRAX and callable(member.value)):
            return Bound(member, (instance,)) if instance else member
        if kind is staticmethod:
            return member.part("__func__", False)
        if kind is classmethod:
            return Bound(member.part("__func__", False), (cls,))
        if instance and kind in (property, functools.cached_property):
            self._ledger.has_writes |= kind is not property
            return Computed(
                Bound(member.part("fget" if kind is property else "func", False), (instance,))
            )
        self._read(member)
        return self._whole(instance or cls)

    def item(self, owner: Place, key: Any, described: Value) -> Value:
        """`key` is the value of `described`, or missing if that is not known."""
        value = owner.value
        self._ledger.touch(owner)
        if type(_declared(type(value), "__getitem__")) is types.FunctionType:
            return Computed(Bound(self.attribute(owner, "__getitem__"), (described,)))
        if is_key(key) and _is_inherited(value, "__getitem__", (dict,)):
            found = self.found(owner.item(key))
            return found or (self._whole(owner) if hasattr(type(value), "__missing__") else None)
        if type(key) is int and _is_inherited(value, "__getitem__", _SEQUENCES):
            return self.found(owner.item(key))
        if type(value) is np.ndarray and _is_basic_index(key) and not is_frozen(value):
            return self._view(owner, key)
        return self._whole(owner)

    def _view(self, array: Place, key: Any) -> Value:
        """A small part of an array is checked alone, however large the rest is."""
        try:
            view = array.item(key)
        except (TypeError, ValueError):
            return self._whole(array)
        is_array = type(view.value) is np.ndarray and view.value.nbytes <= _core.LARGE_BUFFER_BYTES
        return view if is_array or isinstance(view.value, np.number) else self._whole(array)

    def contains(self, owner: Place, key: Any) -> None:
        if is_key(key) and _is_inherited(owner.value, "__contains__", (dict,)):
            self._ledger.touch(owner.item(key))
        else:
            self._read(owner)

    def length(self, owner: Place) -> Value:
        if type(owner.value) is _core.Value:
            self._ledger.touch(owner.attribute("shape"))
        elif _is_inherited(owner.value, "__len__", _SIZED) and not _has_no_axes(owner.value):
            return owner.applied(len, f"len({owner.label})")
        else:
            self._read(owner)
        return None

    def test(self, owner: Place) -> None:
        """For `if owner:`."""
        value, kind = owner.value, type(owner.value)
        if kind in (*_SEQUENCES, dict, set):
            self._ledger.touch(owner.applied(bool))
        elif is_constant(value) or not (hasattr(kind, "__bool__") or hasattr(kind, "__len__")):
            self._ledger.touch(owner)
        else:
            self._read(owner)

    def assign(self, owner: Place, name: str | None) -> None:
        """For a store to an attribute, or to an item. Only a plain one reads nothing."""
        kind = type(owner.value)
        self._ledger.has_writes = True
        if name is None:
            is_plain = _is_inherited(owner.value, "__setitem__", _SIZED)
        else:
            hooks = (_declared(kind, "__setattr__"), _declared(kind, name))
            is_plain = type(hooks[0]) is not types.FunctionType and type(hooks[1]) is not property
        if not is_plain:
            self._read(owner)
