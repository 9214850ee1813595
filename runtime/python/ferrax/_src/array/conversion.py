"""From anything array-like to an array. NumPy only reads and casts the caller's data here."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, Symbol, Value
from ferrax._src.array import arrow, interchange
from ferrax._src.array.narrowing import check_narrowing, narrowed
from ferrax._src.array.placement import laid_out
from ferrax._src.base import dtypes
from ferrax._src.base.config import made_on
from ferrax._src.base.devices import get_device, memory_of
from ferrax._src.base.dtypes import is_narrowed
from ferrax._src.base.shapes import convert, reshape
from ferrax._src.base.types import DeviceSpec, DType, DTypeLike

_MAX_RANK = 64
_NUMBERS = frozenset(dtypes.PYTHON_SCALARS)


def from_numpy(x: np.ndarray, dtype: DType | None = None) -> Value:
    """Copy `x`, as `dtype` or else as its own canonical dtype, which its values must fit."""
    if isinstance(x, np.ma.MaskedArray):
        raise ValueError("a masked array would lose its mask.\nFix: call .filled(value) first.")
    own = dtypes.to_dtype(x.dtype)
    target = dtypes.canonicalize_dtype(own) if dtype is None else dtype
    cast = narrowed(x, target) if dtype is None and target is not own else np.asarray(x, target)
    stored = cast.view(f"u{target.itemsize}") if dtypes.is_ml_float(target) else cast
    return _core.from_buffer(stored, target)


def _from_dlpack(x: Any) -> Any:
    if interchange.is_on_gpu(x):
        return interchange.from_producer(x, True)
    return interchange.from_producer(x, None).numpy()


def _protocols(
    x: Any, dtype: DType | None, function: str
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The ways that `x` offers of becoming an array, in the order of preference."""
    if hasattr(x, "__array__") and not callable(x.__array__):
        return  # A proxy, which wraps every attribute of what it stands for.
    offers: dict[str, Callable[[], Any]] = {
        "__ferrax_array__": lambda: x.__ferrax_array__(dtype=dtype, name=function),
        "__jax_array__": lambda: x.__jax_array__(),
        "__dlpack__": lambda: _from_dlpack(x),
        "__cuda_array_interface__": lambda: _core.bind("copy", interchange.from_interface(x)),
        "__arrow_c_array__": lambda: arrow.to_numpy(x),
        "__arrow_c_stream__": lambda: arrow.to_numpy(x),
    }
    yield from ((name, offer) for name, offer in offers.items() if hasattr(x, name))
    try:
        view = memoryview(x)
    except (TypeError, BufferError, ValueError):
        pass
    else:
        yield "the buffer protocol", lambda: np.asarray(view)
    if hasattr(x, "__array__"):
        yield "__array__", lambda: x.__array__()
    if hasattr(x, "__array_interface__"):
        yield "__array_interface__", lambda: np.asarray(x)
    if hasattr(x, "__tf_tensor__"):
        yield "__tf_tensor__", lambda: x.__tf_tensor__(None, function)


def _resolve(x: Any, dtype: DType | None, function: str, hops: int = 4) -> Any:
    """`x` as an Array, a NumPy array or a Python number, or None if it offers no protocol."""
    if isinstance(x, Array | np.ndarray) or type(x) in _NUMBERS:
        return x
    if isinstance(x, np.generic):
        return np.asarray(x)
    if isinstance(x, dtypes.PYTHON_SCALARS):
        return int(x) if isinstance(x, int) else float(x) if isinstance(x, float) else complex(x)
    if x is None or isinstance(x, str | type) or not hops:
        return None
    _core.check_stack()
    refusal = None
    for protocol, offer in _protocols(x, dtype, function):
        try:
            offered = offer()
        except (BufferError, TypeError, RuntimeError, ValueError, ImportError) as error:
            # Exporters refuse some contents, such as nulls, that a later protocol can carry.
            if not protocol.startswith(("__dlpack", "__arrow")):
                raise
            refusal = refusal or error
            continue
        if (result := _resolve(offered, dtype, function, hops - 1)) is None:
            kind = type(offered).__name__
            raise TypeError(f"{type(x).__name__}.{protocol} must return an array, not {kind}.")
        return result
    if refusal:
        raise refusal
    return None


def coerce(x: Any) -> Any:
    """For operands that the runtime does not know: an Array, a number, or None for neither."""
    if isinstance(x, list | tuple | bytes):
        return None
    resolved = _resolve(x, None, "an operation")
    return from_numpy(resolved) if isinstance(resolved, np.ndarray) else resolved


def _resolve_or_refuse(x: Any, dtype: DType | None, function: str) -> Any:
    if x is None:
        raise ValueError(f"None is not a valid value for {function}.\nFix: use jnp.nan for a gap.")
    if isinstance(x, _core.NamedSize):
        return _core.operand(x, function)
    if (resolved := _resolve(x, dtype, function)) is not None:
        return resolved
    # Given a dtype, NumPy reads numerals, fractions and the like. All of them would be true.
    if dtype is not None and dtype.kind in "iufc":
        with contextlib.suppress(TypeError, ValueError):
            return np.asarray(x, dtype)
    raise TypeError(f"{function} cannot make an array of numbers from {type(x).__name__!r}.")


def _is_nested(x: Any) -> bool:
    """Whether `x` is a sequence that offers no better way of becoming an array."""
    if type(x) in (list, tuple):
        return True
    if not isinstance(x, Sequence) or isinstance(x, str | bytes):
        return False
    return next(_protocols(x, None, ""), None) is None


def _survey(
    items: Sequence[Any], dtype: DType | None, found: set[Any], function: str, depth: int
) -> Sequence[Any]:
    """Resolve the leaves of nested sequences, noting their dtypes and our arrays' classes."""
    if depth > _MAX_RANK:
        raise ValueError(f"{function} got lists nested over {_MAX_RANK} deep.")
    if (classes := set(map(type, items))) <= _NUMBERS:
        found.update(map(dtypes.dtype_and_weakness, classes))
        return items
    resolved = []
    for item in items:
        if _is_nested(item):
            resolved.append(_survey(item, dtype, found, function, depth + 1))
            continue
        leaf = _resolve_or_refuse(item, dtype, function)
        found.add(dtypes.dtype_and_weakness(leaf))
        if isinstance(leaf, Symbol) or getattr(leaf, "dtype", None) is dtypes.key:
            found.add(Symbol)
        elif isinstance(leaf, Value):
            found.add(Value)
        resolved.append(leaf)
    return resolved


def _stack(item: Any, dtype: DType, function: str) -> Array:
    if not _is_nested(item) or not item:
        return _from_leaf(np.zeros(0) if _is_nested(item) else item, dtype, function)
    rows = [_stack(part, dtype, function) for part in item]
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ValueError(f"{function} got a ragged sequence, with shapes {sorted(shapes)}.")
    return _core.bind("concatenate", *(reshape(row, (1, *row.shape)) for row in rows), axis=0)


def _cast_arrays(item: Any, dtype: DType, function: str) -> Any:
    """NumPy takes an array with no axes for a Python number, which it casts by other rules, and
    never to or from the floats of ml_dtypes."""
    if _is_nested(item):
        return [_cast_arrays(part, dtype, function) for part in item]
    return _from_leaf(item, dtype, function).numpy() if isinstance(item, Value) else item


def _before_narrowing(result: DType, leaves: list[tuple[DType, bool]]) -> DType:
    """The dtype to collect leaves in. If some may not fit `result`, that is its 64-bit form."""
    wide = dtypes.WIDENED.get(result, result)
    return wide if is_narrowed(wide) and any(dtype != result for dtype, _ in leaves) else result


def _from_nested(x: Sequence[Any], dtype: DType | None, function: str) -> Array:
    found: set[Any] = set()
    canonical = None if dtype is None else dtypes.canonicalize_dtype(dtype)
    items = _survey(x, canonical, found, function, 1)
    types = list(found - {Symbol, Value}) or [(dtypes.to_dtype(float), False)]
    is_cast = dtype is not None and any(own != dtype for own, _ in types)
    if dtype is None:
        dtype = _before_narrowing(_core.result_type(function, types)[0], types)
    if Symbol in found:
        return _stack(items, dtype, function)
    if Value in found and (is_cast or any(dtypes.is_ml_float(own) for own, _ in types)):
        items = _cast_arrays(items, dtype, function)
    return from_numpy(np.array(items, dtype))


def _from_leaf(x: Any, dtype: DType | None, function: str) -> Array:
    """`dtype` is at the width that was asked for. Values are cast to it, and then narrowed."""
    if isinstance(x, Array):
        # A table's codes compare by label, and their array by number.
        x = x if type(x) in (Value, Symbol) else _core.operand(x, function)
        target = x.dtype if dtype is None else dtype
        if target.itemsize >= 8:
            check_narrowing(x, target)
            target = dtypes.canonicalize_dtype(target)
        return convert(x, target, dtype is None and x.weak_type)
    if isinstance(x, np.ndarray):
        is_cast = dtype is not None and x.dtype != dtypes.canonicalize_dtype(dtype)
        if is_cast and x.dtype != object:
            dtypes.to_dtype(x.dtype)  # Refuses text and dates, which NumPy would cast.
        return from_numpy(x.astype(dtype, copy=False) if is_cast else x)
    if dtype is not None:
        return from_numpy(np.array(x, dtype))
    return _core.to_default_device(_core.operand(x, function)._concrete(function))


def to_array(x: Any, dtype: DTypeLike, function: str) -> Array:
    canonical = wide = None
    if dtype is not None:
        canonical, wide = dtypes.requested(dtype, function), dtypes.to_dtype(dtype)
    if not isinstance(x, Array):
        if _is_nested(x):
            return _from_nested(x, wide, function)
        x = _resolve_or_refuse(x, canonical, function)
    return _from_leaf(x, wide, function)


def to_cast(x: Any, dtype: DTypeLike, function: str) -> Array:
    """`x` as the operand of a cast to `dtype`. NumPy's numbers need not fit 32 bits for that."""
    if dtype is not None and isinstance(x, Array):
        check_narrowing(x, dtypes.to_dtype(dtype))
    elif dtype is not None and isinstance(x, np.ndarray | np.generic) and is_narrowed(x.dtype):
        data, target = np.asanyarray(x), dtypes.to_dtype(dtype)
        if data.dtype.kind in "iu" and target.kind in "iu":
            return from_numpy(data.astype(target, copy=False))
        if data.dtype.kind in "iu":
            return from_numpy(data, dtypes.to_dtype(data.dtype))
        if not is_narrowed(target):
            return from_numpy(data, dtypes.canonicalize_dtype(data.dtype))
    return _core.operand(x, function)


def _passes_for_shared(given: Any, result: Array) -> bool:
    """As in JAX, host data may be copied on the CPU, which an immutable array does not show."""
    if isinstance(given, Array):
        return given.dtype == result.dtype and memory_of(given) is memory_of(result)
    return memory_of(result).platform == "cpu"


def asarray(
    a: Any,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: DeviceSpec = None,
    out_sharding: Any = None,
) -> Array:
    """Make an array from numbers, nested sequences, or another library's array.

    Objects are asked, in turn, for `__ferrax_array__`, `__jax_array__`, DLPack, the CUDA array
    interface, Arrow, a buffer, `__array__` and `__tf_tensor__`. Their memory is copied, on its own
    GPU if it has one; `from_dlpack` shares it instead.

    >>> asarray([1, 2.5])
    Array([1. , 2.5], dtype=float32)
    """
    if out_sharding is not None:
        return laid_out(asarray(a, dtype, order, copy=copy, device=device), out_sharding)
    if order not in (None, "K"):
        raise NotImplementedError(
            f"arrays have no memory order to choose, but got order={order!r}."
        )
    result = made_on(device, to_array, a, dtype, "asarray")
    if copy is False and not _passes_for_shared(a, result):
        raise ValueError("asarray must copy this input, but got copy=False.")
    return _core.bind("copy", result) if copy and isinstance(a, Array) else result


def from_dlpack(x: Any, /, device: DeviceSpec = None, copy: bool | None = None) -> Array:
    """An array that shares the memory of `x`, which must then not be changed.

    With `copy=True` it is copied. So is a 64-bit array, to 32 bits, unless x64 is enabled.
    An object that has only `__cuda_array_interface__` is taken too.
    """
    if not hasattr(x, "__dlpack__") and not hasattr(x, "__cuda_array_interface__"):
        raise TypeError(f"from_dlpack needs an object with __dlpack__, not {type(x).__name__}.")
    target = None if device is None else get_device(device)
    if hasattr(x, "__dlpack__"):
        shared = interchange.from_producer(x, copy)
        copy = copy and None
    else:
        shared = interchange.from_interface(x)
    if is_narrowed(shared.dtype) and copy is not False and memory_of(shared).platform == "cpu":
        shared = from_numpy(shared.numpy())
    return asarray(shared, copy=copy, device=target)
