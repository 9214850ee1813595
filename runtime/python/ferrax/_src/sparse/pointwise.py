"""Elementwise operations on sparse operands.

An operation is applied to the stored values, and once to what all other elements are. So `cos(x)`
is known to be 1 where nothing is stored, and `x * cos(x)` is sparse again.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ferrax._core import Array, Operation, ShapedArray, Symbol
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast, convert, reshape
from ferrax._src.base.sites import here
from ferrax._src.base.types import DType, Shape
from ferrax._src.lax.common import BOOL, scalar
from ferrax._src.sparse import shaping
from ferrax._src.sparse.dense import read_places, to_dense
from ferrax._src.sparse.duplicates import merge, sorted_slots, without_duplicates
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.positions import masked
from ferrax._src.sparse.products import sparse_times_sparse
from ferrax._src.transforms.staging import ensure_compile_time_eval

_LINEAR = "checkpoint_name conj copy imag neg real stop_gradient"
_OTHERS = """abs acos acosh add and asin asinh atan atan2 atanh cbrt ceil clz complex convert cos
    cosh div eq erf erf_inv erfc exp expm1 floor ge gt integer_pow le lgamma log log1p logistic lt
    max min mul ne not or population_count pow rem rint rsqrt select shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sqrt sub tan tanh trunc xor"""
NAMES = frozenset(f"{_LINEAR} {_OTHERS}".split())


class Constant(NamedTuple):
    """A dense array whose elements are all one known scalar."""

    value: Array
    shape: Shape


class Filled(NamedTuple):
    """An array that is a known scalar, other than zero, wherever it has no entry. It has no
    duplicates. `cause` names the operation that first left zero."""

    entries: Entries
    value: Array
    cause: str


Value: TypeAlias = Array | Constant | Entries | Filled


def dense_result(cause: str) -> NotImplementedError:
    return NotImplementedError(
        f"{here()}`{cause}` does not keep zeros zero here, so its result cannot be sparse.\n"
        "Fix: convert the operand with sparse.todense(x), or compute on x.data."
    )


def plain(x: Value) -> Array | Entries:
    if isinstance(x, Filled):
        raise dense_result(x.cause)
    return broadcast(x.value, x.shape) if isinstance(x, Constant) else x


def stored(x: Value) -> Entries | None:
    return x.entries if isinstance(x, Filled) else x if isinstance(x, Entries) else None


def with_stored(x: Value, m: Entries) -> Value:
    return x._replace(entries=m) if isinstance(x, Filled) else m


def _is_zero(value: Array) -> bool:
    return not value.item()


def _converts_linearly(source: DType, target: DType) -> bool:
    if source is target or BOOL in (source, target):
        return source is target
    if dtypes.is_inexact(source):
        return dtypes.is_inexact(target)
    # Duplicates of a narrow or unsigned type may rely on wrapping around, as those of `a - b` do.
    return source.kind == "i" and source.itemsize >= 4


def converted(m: Entries, result: ShapedArray) -> Entries:
    """With the dtype of `result`."""
    m = m if _converts_linearly(m.data.dtype, result.dtype) else without_duplicates(m)
    return m.replace(data=convert(m.data, result.dtype, result.weak_type))


def _is_linear(name: str, operands: Sequence[Value], result: ShapedArray) -> bool:
    """Whether the operation may be applied to duplicates one by one."""
    sparse = [x for x in operands if isinstance(x, Entries)]
    if name == "convert":
        return _converts_linearly(sparse[0].data.dtype, result.dtype)
    if name in ("mul", "div"):
        return len(sparse) == 1 and (name == "mul" or dtypes.is_inexact(result.dtype))
    if name == "select":
        return not isinstance(operands[0], Entries)
    return name in ("add", "sub", *_LINEAR.split())


def _elsewhere(operation: Operation, name: str, operands: Sequence[Value]) -> Array | None:
    """The result where no operand has an entry, if that is one known scalar."""
    is_stored = [isinstance(x, Entries) for x in operands]
    # What is not stored is an exact zero, even beside infinity or NaN.
    is_scaled = any(is_stored) if name == "mul" else name == "div" and is_stored == [True, False]
    is_dense = any(isinstance(x, Array) for x in operands)
    if is_dense and not is_scaled and name != "select":
        return None

    def probes(x: Value) -> list[Array]:
        if isinstance(x, Entries):
            return [scalar(0, x.data.dtype)]
        if isinstance(x, Array):
            return [scalar(guess, x.dtype) for guess in ([1] if is_scaled else [0, 1])]
        return [scalar(1, x.value.dtype) if is_scaled else x.value]

    with ensure_compile_time_eval():
        results = [operation.bind([*xs])[0] for xs in itertools.product(*map(probes, operands))]
        return results[0] if len(results) == 1 or all(map(_is_zero, results)) else None


class Pointwise:
    """Applies elementwise operations within one trace. Operands that had the same index arrays
    still do once their duplicates are added up."""

    def __init__(self) -> None:
        self._merged: list[tuple[Entries, Array, Entries]] = []

    def _merged_as_before(self, x: Value) -> Value:
        """Without duplicates, if the sort for that has been done."""
        for original, slots, result in self._merged:
            if isinstance(x, Entries) and not x.is_unique and original.shares_places(x):
                return result.replace(data=merge(x, slots, result.nse).data)
        return x

    def without_duplicates(self, x: Value) -> Value:
        x = self._merged_as_before(x)
        if not isinstance(x, Entries) or x.is_unique:
            return x
        slots = sorted_slots(x)
        self._merged.append((x, slots, merge(x, slots, min(x.nse, x.sparse_size))))
        return self._merged[-1][2]

    def apply(self, operation: Operation, operands: list[Value], result: ShapedArray) -> Value:
        name = operation.name
        if result.dtype is BOOL:
            name = {"and": "mul", "or": "add"}.get(name, name)
        if any(m.is_unique for m in map(stored, operands) if m):
            operands = list(map(self._merged_as_before, operands))
        if name in ("add", "sub") and (total := _add(operation, operands, result)) is not None:
            return total
        causes = [x.cause for x in operands if isinstance(x, Filled)]
        cause = causes[0] if causes else operation.name
        if (fill := _elsewhere(operation, name, operands)) is None:
            if name == "select" and (chosen := _densely(operation, operands, result)) is not None:
                return chosen
            raise dense_result(cause)
        is_linear = not causes and _is_zero(fill) and _is_linear(name, operands, result)
        if not is_linear:
            operands = [self.without_duplicates(x) for x in operands]
        sparse = {at: m for at, x in enumerate(operands) if (m := stored(x))}
        first, *others = sparse.values()
        if not all(map(first.shares_places, others)):
            if causes:
                raise dense_result(cause)
            if name == "mul":
                return sparse_times_sparse(first, others[0])
            sparse = dict(zip(sparse, _aligned([first, *others], result.shape), strict=True))
        sparse = {at: shaping.broadcast(m, result.shape) for at, m in sparse.items()}
        first = next(iter(sparse.values()))
        # NaN in the padding would reach the derivative of a dense operand, and an infinite slope
        # there, as that of `sqrt`, would make NaN of its own.
        varied = operands if is_linear else [*operands, *(m.data for m in sparse.values())]
        if any(isinstance(x, Symbol) for x in varied):
            sparse = {at: m.replace(data=masked(m.inside(), m.data)) for at, m in sparse.items()}
        values = [
            sparse[at].data if at in sparse else _at_places(first, x)
            for at, x in enumerate(operands)
        ]
        first = first.replace(data=operation.bind(values)[0])
        if _is_zero(fill):
            return first
        # Without indices there is nowhere else, unless there is no entry at all.
        return first if not first.columns and first.nse else Filled(first, fill, cause)


def _add(operation: Operation, operands: list[Value], result: ShapedArray) -> Value | None:
    """The sums that need no entries in common."""
    a, b = operands
    if isinstance(a, Entries) and isinstance(b, Entries) and not a.shares_places(b):
        b = b.replace(data=-b.data) if operation.name == "sub" else b
        return shaping.add(*(shaping.broadcast(m, result.shape) for m in (a, b)))
    return _densely(operation, operands, result)


def _densely(operation: Operation, operands: list[Value], result: ShapedArray) -> Array | None:
    """A dense operand that is as large as the result shows that there is room for it."""
    if any(isinstance(x, Filled) for x in operands):
        return None
    is_whole = (isinstance(x, Array | Constant) and x.shape == result.shape for x in operands)
    if any(is_whole):
        arrays = [to_dense(x) if isinstance(x, Entries) else x for x in map(plain, operands)]
        return operation.bind(arrays)[0]
    return None


def _at_places(m: Entries, x: Value) -> Array:
    if isinstance(x, Constant):
        return x.value
    assert isinstance(x, Array)
    # Padding meets ones, so that dividing it gives no NaN.
    return reshape(x, ()) if x.size == 1 else read_places(m, x, fill=1)


def _aligned(arrays: Sequence[Entries], shape: Shape) -> list[Entries]:
    """Each array on the places of them all."""
    arrays = [shaping.broadcast(m, shape) for m in arrays]
    results = []
    for position, chosen in enumerate(arrays):
        zero = convert(scalar(0, chosen.data.dtype), chosen.data.dtype, chosen.data.weak_type)
        terms = [m.replace(data=broadcast(zero, m.data.shape)) for m in arrays]
        terms[position] = chosen
        results.append(shaping.add(*terms))
    slots, nse = sorted_slots(results[0]), min(results[0].nse, results[0].sparse_size)
    return [merge(m, slots, nse) for m in results]
