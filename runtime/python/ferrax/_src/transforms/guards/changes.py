"""Saying what a failed guard found: `config['rate']: 0.1 -> 0.5`."""

import itertools
import reprlib
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._src.transforms.guards.places import MISSING, Guard, are_scalars, is_constant, subscript
from ferrax._src.transforms.signature import Difference


class Note(NamedTuple):
    """What is kept of a guard to describe its failure. It holds only constants."""

    label: str
    expected: Any = MISSING
    has_items: bool = False
    has_fields: bool = False

    @classmethod
    def of(cls, guard: Guard, guards: list[Guard]) -> "Note":
        if guard.check != "items":
            return cls(guard.label, guard.expected if guard.check == "equals" else MISSING)
        source = guards[guard.source]
        has_fields = source.step == "attribute" and source.key == "__dict__"
        items = guard.expected
        if not are_scalars(items):
            items = tuple(x if is_constant(x) else MISSING for x in items)
        return cls(guard.label, items, True, has_fields)

    def difference(self, found: Any = MISSING) -> Difference:
        label, old = self.label, self.expected
        if self.has_items:
            label, old, found = self._first_changed_item(found)
        if _can_show(old) and _can_show(found):
            return Difference("value", label, reprlib.repr(old), reprlib.repr(found))
        return Difference("value", label, None, None)

    def _first_changed_item(self, container: Any) -> tuple[str, Any, Any]:
        is_dict = isinstance(container, dict)
        found = [*itertools.chain(*dict.items(container))] if is_dict else list(container)
        for at, (old, new) in enumerate(zip(self.expected, found, strict=False)):
            if old is MISSING or _core.same_static(old, new):
                continue
            if is_dict and at % 2 == 0:
                break
            key = found[at - 1] if is_dict else at
            return self.label + (f".{key}" if self.has_fields else subscript(key)), old, new
        return self.label, MISSING, MISSING


def _can_show(value: Any) -> bool:
    return is_constant(value) and not (type(value) is int and value.bit_length() > 1024)
