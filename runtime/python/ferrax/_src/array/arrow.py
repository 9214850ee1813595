"""Reading numbers through the Arrow C data interface, with no Arrow library."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Release = CFUNCTYPE(None, c_void_p)


class _Schema(ctypes.Structure):
    pass


class _Array(ctypes.Structure):
    pass


_Schema._fields_ = [
    ("format", c_char_p),
    ("name", c_char_p),
    ("metadata", c_void_p),
    ("flags", c_int64),
    ("n_children", c_int64),
    ("children", POINTER(POINTER(_Schema))),
    ("dictionary", c_void_p),
    ("release", _Release),
    ("private_data", c_void_p),
]
_Array._fields_ = [
    ("length", c_int64),
    ("null_count", c_int64),
    ("offset", c_int64),
    ("n_buffers", c_int64),
    ("n_children", c_int64),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(_Array))),
    ("dictionary", c_void_p),
    ("release", _Release),
    ("private_data", c_void_p),
]


class _Stream(ctypes.Structure):
    _fields_ = (
        ("get_schema", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_next", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_last_error", CFUNCTYPE(c_char_p, c_void_p)),
        ("release", _Release),
        ("private_data", c_void_p),
    )


_CODES = "b=? c=i1 C=u1 s=i2 S=u2 i=i4 I=u4 l=i8 L=u8 e=f2 f=f4 g=f8"
_DTYPES = {pair[0]: np.dtype(pair[2:]) for pair in _CODES.split()}
_LIST, _STRUCT = "+w:", "+s"
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@contextlib.contextmanager
def _releasing(struct: Any) -> Iterator[Any]:
    try:
        yield struct
    finally:
        if struct.release:
            struct.release(byref(struct))


def _opened(capsule: Any, layout: Any, name: bytes) -> Any:
    struct = layout.from_address(_capsule_pointer(capsule, name))
    if not struct.release:
        raise ValueError("this Arrow data has already been consumed.")
    return _releasing(struct)


def _bytes(array: Any, buffer: int, start: int, count: int) -> NDArray[np.uint8]:
    """A copy, since the producer's memory goes when it is released."""
    if count == 0:
        return np.zeros(0, np.uint8)
    memory = (ctypes.c_uint8 * count).from_address(array.buffers[buffer] + start)
    return np.array(memory, np.uint8)


def _bits(array: Any, buffer: int, start: int, count: int) -> NDArray[np.bool_]:
    skipped = start % 8
    packed = _bytes(array, buffer, start // 8, (skipped + count + 7) // 8 if count else 0)
    return np.unpackbits(packed, bitorder="little")[skipped : skipped + count].astype(bool)


def _read(schema: Any, array: Any, start: int, count: int) -> NDArray[Any]:
    """`count` rows from `start`. With no rows, `array` may be None."""
    code = schema.format.decode()
    if schema.dictionary or not (code in _DTYPES or code.startswith((_LIST, _STRUCT))):
        column = f" in the column {schema.name.decode()!r}" if schema.name else ""
        kind = "dictionary-encoded values" if schema.dictionary else f"the Arrow format {code!r}"
        raise TypeError(f"arrays hold numbers and bools, but got {kind}{column}.")
    start += array.offset if count else 0

    def child(number: int, width: int) -> NDArray[Any]:
        data = array.children[number][0] if count else None
        return _read(schema.children[number][0], data, start * width, count * width)

    values: NDArray[Any]
    if code == "b":
        values = _bits(array, 1, start, count)
    elif code in _DTYPES:
        size = _DTYPES[code].itemsize
        values = _bytes(array, 1, start * size, count * size).view(_DTYPES[code])
    elif code == _STRUCT:
        columns = [child(number, 1) for number in range(schema.n_children)]
        values = np.column_stack(columns) if columns else np.zeros((count, 0))
    else:
        width = int(code.removeprefix(_LIST))
        items = child(0, width)
        values = items.reshape(count, width, *items.shape[1:])
    if count and array.null_count and array.buffers[0]:
        missing = ~_bits(array, 0, start, count)
        if missing.any():
            values = values if values.dtype.kind == "f" else values.astype(np.float64)
            values[missing] = np.nan
    return values


def _read_stream(stream: Any) -> NDArray[Any]:
    def fill(getter: Any, struct: Any) -> Any:
        if status := getter(byref(stream), byref(struct)):
            reason = stream.get_last_error(byref(stream)) or b"no reason given"
            raise OSError(status, f"an Arrow stream failed: {reason.decode(errors='replace')}")
        return _releasing(struct)

    with fill(stream.get_schema, _Schema()) as schema:
        # Reading no rows refuses a bad schema before any batch is pulled.
        chunks = [_read(schema, None, 0, 0)]
        while True:
            with fill(stream.get_next, _Array()) as array:
                if not array.release:
                    return np.concatenate(chunks)
                chunks.append(_read(schema, array, 0, array.length))


def to_numpy(x: Any) -> NDArray[Any]:
    """A copy of Arrow data. A fixed-size list adds an axis, and a struct's fields become columns.

    Nulls become NaN, which makes integers and bools floats.
    """
    if hasattr(x, "__arrow_c_array__"):
        described, data = x.__arrow_c_array__()
        with (
            _opened(described, _Schema, b"arrow_schema") as schema,
            _opened(data, _Array, b"arrow_array") as array,
        ):
            return _read(schema, array, 0, array.length)
    capsule = x.__arrow_c_stream__()
    with _opened(capsule, _Stream, b"arrow_array_stream") as stream:
        return _read_stream(stream)
