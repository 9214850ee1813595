"""Reading and updating arrays by index: `x[index]` beyond the basics, and `x.at[index]`."""

import functools
from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src import hooks
from ferrax._src.array.conversion import to_array
from ferrax._src.array.indexing import bounds
from ferrax._src.array.indexing.plan import Places, Plan
from ferrax._src.array.narrowing import bound_for, check_integer
from ferrax._src.array.placement import laid_out
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert, permute, reshape, zeros_of
from ferrax._src.base.sites import here, warn_unless_library
from ferrax._src.base.types import ArrayLike

_MODES = ("promise_in_bounds", "clip", "fill", "drop")
_ON_BOOLS: dict[str | None, str] = {"add": "max", "mul": "min"}


def _mode_name(mode: Any) -> str:
    name = "promise_in_bounds" if mode is None else str(getattr(mode, "name", mode)).lower()
    name = "fill" if name in ("fill_or_drop", "drop") else name
    if name not in _MODES:
        raise ValueError(f"the mode of indexing must be one of {_MODES}, but got {mode!r}.")
    return name


def _fill_for(x: Array, given: Any) -> Any:
    kind = dtypes.kind(x.dtype)
    if given is not None:
        check_integer(int(given) if isinstance(given, np.int64) else given, x.dtype)
        return given % 2 ** (8 * x.dtype.itemsize) if kind == "u" and type(given) is int else given
    if kind in "iu":
        return np.iinfo(x.dtype).min if kind == "i" else np.iinfo(x.dtype).max
    return True if kind == "b" else np.nan


def in_result_order(windows: Array, plan: Plan, places: Places) -> Array:
    stored = [0] * len(places.order)
    for size, axis in zip(plan.result_shape, places.order, strict=True):
        stored[axis] = size
    return permute(reshape(windows, stored), places.order)


def as_windows(updates: Array, plan: Plan, places: Places) -> Array:
    """Undoes `in_result_order`, but for axes of size 1."""
    inverse = sorted(range(len(places.order)), key=places.order.__getitem__)
    return permute(broadcast(updates, plan.result_shape), inverse)


def get(
    x: Array, index: Any, *, mode: Any = None, fill_value: Any = None, wrap: bool = True
) -> Array:
    plan, is_default, mode = Plan(x.shape, index), mode is None, _mode_name(mode)
    if mode == "promise_in_bounds" and _core.option("check_static_indices"):
        plan.refuse_static_outside(wrap=wrap)
    x = reshape(x, plan.shape)
    if len(plan.ranges) == x.ndim and not plan.moves:
        starts, sizes, steps = zip(*plan.entries, strict=True) if x.ndim else ((), (), ())
        return bind("slice", x, starts=starts, steps=steps, shape=sizes)
    if 0 in plan.result_shape:
        return zeros_of(_core.ShapedArray(plan.result_shape, x.dtype, x.weak_type))
    if 0 in x.shape:
        raise IndexError(f"{here()}index is out of bounds for axis {x.shape.index(0)} with size 0.")
    if is_default:
        plan.check_bounds(bounds.CLAMPED, wrap=wrap)
    # A gather clamps by itself, but passes no derivative back. As in JAX, a read at scalars does.
    may_vary = isinstance(x, _core.Symbol) and dtypes.is_inexact(x.dtype)
    clip = mode == "clip" or (mode != "fill" and plan.is_unique and may_vary)
    places = plan.locate(wrap=wrap, clip=clip, is_checked=mode != "clip")
    axes = tuple(places.indices)
    windows = bind(
        "gather",
        x,
        *places.indices.values(),
        axes=axes,
        window=[places.window[axis] for axis in axes],
    )
    if mode == "fill" and len(plan.ranges) < x.ndim:
        picked = {axis: i for axis, i in places.indices.items() if axis not in plan.ranges}
        inside = functools.reduce(_both, ((i >= 0) for i in picked.values()))
        inside = functools.reduce(_both, (i < x.shape[axis] for axis, i in picked.items()), inside)
        if x.dtype is dtypes.key:
            fill = bind("make_key", *[np.uint32(2**32 - 1)] * 2)
        else:
            fill = to_array(_fill_for(x, fill_value), x.dtype, "fill_value")
            fill = convert(reshape(fill, ()), x.dtype, x.weak_type)
        windows = bind("select", reshape(inside, inside.shape + (1,) * x.ndim), windows, fill)
    return in_result_order(windows, plan, places)


def _both(a: Array, b: Array) -> Array:
    return bind("and", a, b)


def _common(x: Array, values: Any, operation: str, is_set: bool) -> tuple[Array, Array]:
    """`x` and `values` in the dtype that they are combined in."""
    if isinstance(values, list | tuple):
        values = to_array(values, None, operation)
    elif type(values) is int and values >= 2**31 and x.dtype == "uint32":
        values = to_array(values, x.dtype, operation)
    own = _core.operand(bound_for(values, x.dtype), operation)
    if (x.dtype is dtypes.key) != (own.dtype is dtypes.key):
        raise TypeError(f"{operation} cannot mix random keys with numbers.")
    if own.dtype == x.dtype:
        return x, own
    common, _ = _core.result_type(operation, [(x.dtype, False), (own.dtype, own.weak_type)])
    if common != x.dtype:
        message = f"{operation} casts {own.dtype} values to {x.dtype}, which may change them."
        warn_unless_library(message, FutureWarning)
        x = x if is_set else convert(x, common)
    if type(values) in (int, float) and dtypes.is_inexact(x.dtype):
        return x, _core.promote(operation, values, x)[0]
    return x, convert(own, x.dtype, x.weak_type)


def fit_updates(own: Array, shape: tuple[int, ...], operation: str) -> Array:
    extra = own.ndim - len(shape)
    if extra > 0 and set(own.shape[:extra]) == {1}:
        own = reshape(own, own.shape[extra:])
    if broadcast_shapes(own.shape, shape) != shape:
        raise ValueError(
            f"{here()}{operation} cannot broadcast values {own.aval} to the indexed shape {shape}."
        )
    return own


class Indexer:
    """`x.at[index]` selects elements to read, or to change in a copy of `x`.

    Under jit and in loops the copy is avoided when nothing else needs the old array.

    >>> jnp.zeros(3).at[1].add(2.0)
    Array([0., 2., 0.], dtype=float32)
    """

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> "Selection":
        return Selection(self._array, index)


class Update(Protocol):
    """A method such as `x.at[index].set`."""

    def __call__(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array: ...


def _update(operation: str, combine: str | None, doc: str, *, negate: bool = False) -> Update:
    name = f".at[].{operation}()"

    def update(
        self: "Selection",
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        plan = Plan(self._array.shape, self._index)
        x, updates = _common(self._array, values, name, combine is None)
        updates = fit_updates(-updates if negate else updates, plan.result_shape, name)
        clip = _mode_name(mode) == "clip"
        if 0 in plan.result_shape or 0 in x.shape:
            return laid_out(self._array, out_sharding)
        if mode is None:
            plan.check_bounds(bounds.DROPPED, wrap=wrap_negative_indices)
        places = plan.locate(wrap=wrap_negative_indices, clip=clip)
        updates = as_windows(updates, plan, places)
        # With every axis taken whole there is no index, so one is made on a new axis.
        lead = () if places.indices else (1,)
        indices = places.indices or {0: _core.operand(np.int32(0), name)}
        result = bind(
            "scatter",
            reshape(x, (*lead, *plan.shape)),
            reshape(updates, (*places.positions, *lead, *places.window)),
            *indices.values(),
            axes=tuple(indices),
            combine=_ON_BOOLS.get(combine, combine) if x.dtype == bool else combine,
            unique=bool(unique_indices or plan.is_unique),
        )
        result = reshape(result, x.shape)
        result = result if x is self._array else convert(result, self._array.dtype)
        return laid_out(result, out_sharding)

    update.__name__, update.__doc__ = operation, doc
    # Tracebacks show this name, and strict promotion knows by it that the user made the call.
    update.__code__ = update.__code__.replace(co_name=name)
    return cast(Update, update)


class Selection:
    """Some elements of an array, as chosen by `x.at[index]`.

    An index that is out of range is clamped when reading, and skipped when updating. `mode="clip"`
    clamps in both, and `mode="fill"` (or "drop") reads `fill_value`. `unique_indices=True` is a
    promise that no element is chosen twice.
    """

    __slots__ = ("_array", "_index")

    def __init__(self, array: Array, index: Any) -> None:
        self._array, self._index = array, index

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        fill_value: Any = None,
        out_sharding: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """The elements. The default `fill_value` is NaN, or the dtype's extreme value."""
        result = get(
            self._array, self._index, mode=mode, fill_value=fill_value, wrap=wrap_negative_indices
        )
        return laid_out(result, out_sharding)

    set = _update("set", None, "The array with the elements replaced. The last of repeats wins.")
    add = _update("add", "add", "The array with `values` added, once for each repeat of an index.")
    subtract = _update("subtract", "add", "Like `add`, with `values` subtracted.", negate=True)
    multiply = _update("multiply", "mul", "The array with the elements multiplied by `values`.")
    mul = multiply
    min = _update("min", "min", "The array with the elements lowered to at most `values`.")
    max = _update("max", "max", "The array with the elements raised to at least `values`.")

    def _among(self, number: int, dtype: Any) -> "Selection":
        filled = broadcast(to_array(number, dtype, "indexing"), self._array.shape)
        return Selection(filled, self._index)

    def divide(self, values: ArrayLike, **options: Any) -> Array:
        """The array with the elements divided by `values`."""
        return self._array / self._among(1, self._array.dtype).multiply(values, **options)

    def power(self, values: ArrayLike, **options: Any) -> Array:
        """The array with the elements raised to the powers `values`."""
        return bind(
            "pow", self._array, self._among(1, self._array.dtype).multiply(values, **options)
        )

    def apply(self, func: Callable[[Array], Array], **options: Any) -> Array:
        """The array with `func` applied to each element, once for each repeat of an index."""
        times = self._among(0, "int32").add(1, **options)
        result: Array = hooks.apply_repeatedly(func, self._array, times)
        return result
