"""The methods that take data out of an array: to NumPy, DLPack, pickles and text."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrax import _core
from ferrax._core import Array, Symbol, Value
from ferrax._src.array import interchange
from ferrax._src.array.conversion import from_numpy
from ferrax._src.base import dtypes
from ferrax._src.base.devices import CPU, Device, numbered
from ferrax._src.base.shapes import convert, reshape
from ferrax.errors import TracerArrayConversionError


def _to_list(x: Any) -> Any:
    """In pieces, between which Stop can act."""
    piece = 1 << 18
    if x.size <= piece:
        return x.tolist()
    if (rows := piece // (x.size // len(x))) == 0:
        return [_to_list(row) for row in x]
    items = []
    for start in range(0, len(x), rows):
        items += x[start : start + rows].tolist()
    return items


def _sharding() -> Any:
    return importlib.import_module("ferrax._src.base.sharding")


def _key_words(keys: Value) -> NDArray[np.uint32]:
    return keys._as_bits().numpy()


def _restore(data: NDArray[Any], weak: bool, kind: str | None) -> Array:
    """Users' pickles name this function. `kind` is a dtype that `data` holds the bits of."""
    if kind == "key":
        return _core.bind("make_key", data[..., 0], data[..., 1])
    data = data.view(dtypes.from_name(kind)) if kind else data
    array = from_numpy(data, dtypes.to_dtype(data.dtype))
    return convert(array, array.dtype, weak)


_restore.__module__ = "ferrax._export"


class Methods:
    """Copied onto `Array`, which is the type of each `self`."""

    def numpy(self: Any) -> NDArray[Any]:
        """A read-only NumPy view of this array. It is a copy only if the array is on a GPU."""
        if isinstance(self, Symbol):
            if not _core.Context().sees(self):
                self._concrete("")
            raise TracerArrayConversionError(self._explain("conversion to a NumPy array"))
        dtype = self.dtype
        if dtype is dtypes.key:
            raise TypeError("random keys cannot become a NumPy array.\nFix: use random.key_data().")
        if dtype is dtypes.float0:
            return np.zeros(self.shape, dtype)
        if dtypes.is_bfloat16(dtype):
            return np.asarray(np.asarray(memoryview(self._as_bits()._on_host())).view(dtype))
        return np.asarray(memoryview(self._on_host()))

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.device is not CPU:
            raise ValueError(f"an array on {self.device} must be copied, but got copy=False.")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        value = self if isinstance(self, Value) else self.numpy()
        versioned = max_version is not None and max_version[0] >= 1
        return interchange.to_capsule(value, stream, versioned, dl_device, copy)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return interchange.dlpack_device(self)

    __cuda_array_interface__ = property(interchange.to_interface)

    def item(self: Any, *index: int) -> Any:
        """One element as a Python number: the only one, or the one at a flat or full index."""
        return self._concrete(".item()").numpy().item(*index) if index else self._item()

    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
        return _to_list(self._concrete(".tolist()").numpy())

    def tobytes(self: Any, order: Any = "C") -> bytes:
        """The elements as bytes."""
        return bytes(self._concrete(".tobytes()").numpy().tobytes(order))

    @property
    def itemsize(self: Any) -> int:
        """The bytes in one element."""
        return int(self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> Any:
        """The bytes in all elements."""
        return self.size * self.dtype.itemsize

    @property
    def device(self: Any) -> Device:
        """Where this array lives."""
        return numbered(_core.device_of(self))

    def devices(self: Any) -> set[Device]:
        """The devices that hold this array, which are one."""
        return {self.device}

    @property
    def sharding(self: Any) -> Any:
        """How this array is laid out over devices: all of it is on one."""
        return _sharding().SingleDeviceSharding(self.device)

    @property
    def addressable_shards(self: Any) -> list[Any]:
        """Each device's part of this array."""
        return [_sharding().Shard(self.device, (slice(None),) * self.ndim, 0, self)]

    global_shards = addressable_shards
    is_fully_addressable = property(lambda self: self.sharding.is_fully_addressable)
    is_fully_replicated = property(lambda self: self.sharding.is_fully_replicated)

    def addressable_data(self: Any, index: int) -> Any:
        """The part of this array that is on device number `index`."""
        return self.addressable_shards[index].data

    def copy_to_host_async(self: Any) -> None:
        """Nothing: an array on a GPU is copied to the host when it is read."""

    def is_ready(self: Any) -> bool:
        """Whether the elements are computed, and on a GPU all other queued work too."""
        return self.device is CPU or _core.is_idle(self.device.id)

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[position] for position in range(len(self)))

    def __reversed__(self: Any) -> Iterator[Array]:
        return (self[position] for position in reversed(range(len(self))))

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        raise TypeError(
            "arrays are immutable and do not support item assignment.\n"
            "Fix: write x = x.at[index].set(y) in place of x[index] = y."
        )

    def __copy__(self: Any) -> Array:
        # A new object, so that donating one leaves the other.
        return _core.operand(self, "copy")

    def __deepcopy__(self: Any, memo: Any) -> Array:
        return _core.operand(self, "copy")

    def __reduce__(self: Any) -> tuple[Any, ...]:
        value, is_brain = self._concrete("pickling"), dtypes.is_bfloat16(self.dtype)
        kind = "key" if self.dtype is dtypes.key else "bfloat16" if is_brain else None
        # NumPy sends a contiguous array of its own dtypes out of band.
        data = np.asarray((value._as_bits() if kind else value).numpy(), order="C")
        return _restore, (data, self.weak_type, kind)

    def __repr__(self: Any) -> str:
        if isinstance(self, Symbol):
            known = f", value={self._primal}" if isinstance(self._primal, Value) else ""
            return f"Symbol({self.aval}, traced by {self._transformation}{known})"
        if self.is_deleted():
            return f"Array(<deleted>, shape={self.shape}, dtype={self.dtype})"
        if self.dtype is dtypes.key:
            return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{_key_words(self)}"
        return labelled(self, "Array(")

    def __str__(self: Any) -> str:
        is_plain = isinstance(self, Value) and self.dtype is not dtypes.key
        return str(self.numpy()) if is_plain else repr(self)

    def __format__(self: Any, spec: str) -> str:
        if not spec and (self.ndim or isinstance(self, Symbol) or self.dtype is dtypes.key):
            return str(self)
        value = self._concrete("a format")
        return format(value.numpy() if self.ndim else reshape(value, ()).numpy()[()], spec)

    def _repr_html_(self: Any) -> str | None:
        return None if isinstance(self, Value) and self.is_deleted() else _core.card(self)


def labelled(x: Array, prefix: str) -> str:
    """The elements and the dtype, laid out as NumPy's `repr` does."""
    name = dtypes.name_of(x.dtype)
    suffix = f"dtype={name}, weak_type=True)" if x.weak_type else f"dtype={name})"
    width = np.get_printoptions()["linewidth"] or sys.maxsize
    if x.size:
        body = np.array2string(x.numpy(), width, separator=", ", prefix=prefix, suffix=",")
    else:
        body = f"[], shape={x.shape}"
    last_line = len(body) - body.rfind("\n") + 1
    gap = " " * len(prefix) if last_line + len(suffix) + 1 > width else " "
    return f"{prefix}{body},{gap}{suffix}"


def attach(methods: type) -> None:
    """Give `Array` the functions and properties of a class."""
    for name, member in vars(methods).items():
        if callable(member) or isinstance(member, property):
            setattr(Array, name, member)


attach(Methods)
_core.ShapedArray.sharding = property(lambda ty: _sharding().sharding_of_type(ty.ndim))  # type: ignore[assignment]
