"""Columns of codes and of booleans, which can be compared with the labels that they stand for."""

import numbers
import operator
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ferrax._core import Array, Value
from ferrax._src.array.conversion import from_numpy
from ferrax._src.io.tables.labels import codes_among, truth
from ferrax._src.io.tables.schema import Labels, Schema, listed, translate

_ANSWERS = (False, True)
# Of the tables that have given out such columns, by id.
_SCHEMAS = weakref.WeakValueDictionary[int, Schema]()


def _ordering(test: Callable[[Any, Any], Any]) -> Callable[["Codes", Any], Any]:
    def compare(self: "Codes", other: Any) -> Any:
        labels = self._labels
        if isinstance(other, numbers.Real) and not any(isinstance(x, str) for x in labels):
            by_code = [test(code, other) for code in range(len(labels))]
            if by_code != [test(label, other) for label in labels]:
                raise ValueError(
                    f"this column holds codes for the labels {listed(labels)}, which compare with "
                    f"{other} otherwise.\nFix: read it as numbers to compare those, or compare "
                    "jnp.asarray(column) for the codes."
                )
        return test(Value(self), other)

    return compare


class Codes(Value):
    """An array that knows its labels. What is computed from it is a plain array."""

    __slots__ = ("_labels", "_schema")
    _labels: Labels
    _schema: Schema

    @classmethod
    def of(cls, codes: Any, labels: Labels | None, schema: Schema) -> Self:
        """Without labels, the codes are booleans."""
        self = cls(codes)
        self._labels, self._schema = _ANSWERS if labels is None else labels, schema
        _SCHEMAS[id(schema)] = schema
        return self

    def __getitem__(self, key: Any) -> Array:
        part = super().__getitem__(key)
        return Codes.of(part, self._labels, self._schema) if isinstance(part, Value) else part

    def __eq__(self, other: object) -> Any:
        return super().__eq__(self._in_codes(other))

    def __ne__(self, other: object) -> Any:
        return super().__ne__(self._in_codes(other))

    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)

    def __contains__(self, item: object) -> bool:
        return bool((self == item).any())

    def _in_codes(self, other: Any) -> Any:
        labels = self._labels
        if isinstance(other, Codes) and other._labels != labels:
            codes = [-1 if code is None else code for code in codes_among(other._labels, labels)]
            return from_numpy(translate(np.asarray(other), codes))
        if isinstance(other, str):
            # A label that this table lacks is in none of its rows.
            return -1 if (code := codes_among([other], labels)[0]) is None else code
        is_number = isinstance(other, numbers.Real) and labels is not _ANSWERS
        if not is_number or (code := codes_among([other], labels)[0]) in (None, other):
            return other
        if other in range(len(labels)):
            raise ValueError(
                f"{other} is both a label and a code of this column, whose labels are "
                f'{listed(labels)}.\nFix: compare with "{other}" for the label, or compare '
                "jnp.asarray(column) for the code."
            )
        return code


def check_comparison(array: Array, text: str) -> None:
    """Refuses to compare a plain array with a label, which Python would call unequal."""
    for schema in list(_SCHEMAS.values()):
        is_answer = len(text) > 1 and truth(text) is not None and "i" in schema.types
        if is_answer or any(text in labels for labels in schema.labels.values()):
            raise TypeError(
                f"{text!r} is a label of a table, but this {array.dtype} array holds only numbers."
                f"\nFix: compare the column itself, outside jit, as in t[name] == {text!r}."
            )
