"""What takes data out of an array, to NumPy, DLPack, pickles and text."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, Symbol, Value
from ferrax._src import hooks
from ferrax._src.array import interchange
from ferrax._src.array.conversion import from_numpy
from ferrax._src.base import dtypes
from ferrax._src.base.devices import CPU, memory_of
from ferrax._src.base.errors import TracerArrayConversionError
from ferrax._src.base.shapes import convert, reshape


def _to_list(x: Any) -> Any:
    """In pieces, between which Stop can act."""
    piece = 1 << 18
    if x.size <= piece:
        return x.tolist()
    if (count := piece // (x.size // len(x))) == 0:
        return [_to_list(row) for row in x]
    items = []
    for start in range(0, len(x), count):
        items += x[start : start + count].tolist()
    return items


def _key_words(keys: Value) -> np.ndarray:
    return keys._as_bits().numpy()


def _restore(data: np.ndarray, weak: bool, kind: str | None) -> Array:
    """Users' pickles name this function. `kind` is a dtype that `data` holds the bits of."""
    if kind == "key":
        return _core.bind("make_key", data[..., 0], data[..., 1])
    data = data.view(dtypes.from_name(kind)) if kind else data
    array = from_numpy(data, dtypes.to_dtype(data.dtype))
    return convert(array, array.dtype, weak)


def numpy(x: Array) -> np.ndarray:
    """A read-only NumPy view of this array. It is a copy only if the array is on a GPU."""
    if isinstance(x, Symbol):
        if not _core.Context().sees(x):
            x._concrete("")
        raise TracerArrayConversionError(x._explain("conversion to a NumPy array"))
    dtype = x.dtype
    if dtype is dtypes.key:
        raise TypeError("random keys cannot become a NumPy array.\nFix: use random.key_data().")
    if dtype is dtypes.float0:
        return np.zeros(x.shape, dtype)
    value: Value = x  # type: ignore[assignment]
    if dtypes.is_ml_float(dtype):
        return np.asarray(value._as_bits().numpy().view(dtype))
    # The array's own buffer would be a copy, unless it is in row-major order.
    return np.asarray(memoryview(_core.Loan(value._on_host())))


def to_numpy(x: Array, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if copy is False and memory_of(x) is not CPU:
        raise ValueError(f"an array on {x.device} must be copied, but got copy=False.")
    result = np.array(x.numpy(), dtype, copy=copy, order="C")
    if dtype is None and not copy:
        result.setflags(write=False)  # Whether or not it had to be put in order.
    return result


def to_dlpack(
    x: Array,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    value: Any = x if isinstance(x, Value) else x.numpy()
    versioned = max_version is not None and max_version[0] >= 1
    return interchange.to_capsule(value, stream, versioned, dl_device, copy)


def item(x: Array, *index: int) -> Any:
    """One element as a Python number: the only one, or the one at a flat or full index."""
    return x._concrete(".item()").numpy().item(*index) if index else x._item()


def tolist(x: Array) -> Any:
    """The elements as nested lists of Python numbers."""
    return _to_list(x._concrete(".tolist()").numpy())


def tobytes(x: Array, order: Any = "C") -> bytes:
    """The elements as bytes."""
    return bytes(x._concrete(".tobytes()").numpy().tobytes(order))


def itemsize(x: Array) -> int:
    """The bytes in one element."""
    return int(x.dtype.itemsize)


def nbytes(x: Array) -> Any:
    """The bytes in all elements."""
    return x.size * x.dtype.itemsize


def layout_and_sharding(x: Array) -> Any:
    """The sharding, and the order that the axes are read out in."""
    return hooks.layout.Format._row_major(x.ndim, x.sharding)


def copy_to_host_async(x: Array) -> None:
    """Nothing: an array on a GPU is copied to the host when it is read."""


def is_ready(x: Array) -> bool:
    """Whether the elements are computed, and on a GPU all other queued work too."""
    return memory_of(x) is CPU or _core.is_idle(memory_of(x).id)


def rows(x: Array) -> Iterator[Array]:
    if not x.ndim:
        raise TypeError("iteration over a 0-d array")
    return (x[position] for position in range(len(x)))


def reversed_rows(x: Array) -> Iterator[Array]:
    return (x[position] for position in reversed(range(len(x))))


def refuse_assignment(x: Array, index: Any, value: Any) -> None:
    raise TypeError(
        "arrays are immutable and do not support item assignment.\n"
        "Fix: write x = x.at[index].set(y) in place of x[index] = y."
    )


def copy(x: Array, memo: Any = None) -> Array:
    # A new object, so that donating one leaves the other.
    return _core.operand(x, "copy")


def reduce(x: Array) -> tuple[Any, ...]:
    value, dtype = x._concrete("pickling"), x.dtype
    kind = "key" if dtype is dtypes.key else dtype.name if dtypes.is_ml_float(dtype) else None
    # NumPy sends a contiguous array of its own dtypes out of band.
    data = np.asarray((value._as_bits() if kind else value).numpy(), order="C")
    return _restore, (data, x.weak_type, kind)


def _by_device(x: Symbol) -> str | None:
    """What each device has, in a `shard_map` that runs eagerly."""
    axes: list[str] = []
    blocks: Array = x
    while (found := _core.blocks_of(blocks)) is not None:
        axes.insert(0, found[0].strip("'"))
        blocks = found[1]
    blocks = blocks._primal if isinstance(blocks, Symbol) else blocks
    if not axes or not isinstance(blocks, Value):
        return None
    data = _key_words(blocks) if x.dtype is dtypes.key else blocks.numpy()
    return "\n".join(
        f"At {', '.join(map('{}={}'.format, axes, place))}:\n{data[place]}"
        for place in np.ndindex(data.shape[: len(axes)])
    )


def to_repr(x: Array) -> str:
    if isinstance(x, Symbol):
        if text := _by_device(x):
            return text
        known = f", value={x._primal}" if isinstance(x._primal, Value) else ""
        return f"Symbol({x.aval}, traced by {x._transformation}{known})"
    assert isinstance(x, Value)
    if x.is_deleted():
        return f"Array(<deleted>, shape={x.shape}, dtype={x.dtype})"
    if x.dtype is dtypes.key:
        return f"Array({x.shape}, dtype={x.dtype}) overlaying:\n{_key_words(x)}"
    return labelled(x, "Array(")


def to_str(x: Array) -> str:
    is_plain = isinstance(x, Value) and x.dtype is not dtypes.key
    return str(x.numpy()) if is_plain else repr(x)


def to_format(x: Array, spec: str) -> str:
    if not spec and (x.ndim or isinstance(x, Symbol) or x.dtype is dtypes.key):
        return str(x)
    value = x._concrete("a format")
    return format(value.numpy() if x.ndim else reshape(value, ()).numpy()[()], spec)


def to_html(x: Array) -> str | None:
    if isinstance(x, Value) and x.is_deleted():
        return None
    is_spread = isinstance(x, Value) and x.sharding.num_devices > 1
    return hooks.sharded_html(x, x.sharding) if is_spread else _core.card(x)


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
