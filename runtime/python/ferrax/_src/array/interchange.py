"""DLPack and the CUDA array interface, with the streams that each side works on."""

import weakref
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, Value
from ferrax._src.base import dtypes
from ferrax._src.base.devices import CPU, memory_of, numbered, show_packages
from ferrax._src.base.types import DTypeLike

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
_LEGACY_STREAM = 1

# By the identity of each array whose interface was read. It has no way to say when it is done.
_loans: dict[int, _core.Loan] = {}


def is_supported_dtype(dtype: DTypeLike) -> bool:
    """Whether arrays of this dtype can be shared through DLPack."""
    if dtype is None:
        raise TypeError("is_supported_dtype needs a dtype, but got None.")
    try:
        return dtypes.kind(dtypes.to_dtype(dtype)) in "biufc"
    except TypeError:
        np.dtype(dtype)  # What is no dtype at all stays an error.
        return False


def dlpack_device(x: Array) -> tuple[int, int]:
    number = _core.device_of(x)
    return (_CPU, 0) if number < 0 else (_CUDA, number)


def to_capsule(
    x: Value, stream: Any, versioned: bool, device: tuple[int, int] | None, copy: bool | None
) -> Any:
    own = dlpack_device(x)
    kind, index = device or own
    if (kind, index) != own:
        if copy is False or (kind, index) != (_CPU, 0):
            raise BufferError(f"this array is on {x.device}, and cannot be shared with {device}.")
        x = _core.commit(x, CPU._number)
    elif copy:
        x = _core.bind("copy", x)._concrete("DLPack")
    if stream == -1:
        return _core.to_dlpack(x, versioned, None)
    if kind == _CPU and stream is not None:
        raise BufferError("an array on the CPU has no stream to be exported on.")
    return _core.to_dlpack(x, versioned, stream or _LEGACY_STREAM)


def is_on_gpu(x: Any) -> bool:
    """Whether a DLPack producer's memory is a GPU's."""
    return hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)


def from_producer(x: Any, copy: bool | None) -> Value:
    """Take a DLPack tensor. On a GPU, the producer makes ferrax's stream wait for it."""
    options = {}
    if is_on_gpu(x):
        options["stream"] = _core.gpu_stream(numbered(x.__dlpack_device__()[1]).id)
    try:
        capsule = x.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = x.__dlpack__(**options)
    return _core.from_dlpack(capsule, copy)


def to_interface(x: Array) -> dict[str, Any]:
    if not isinstance(x, Value) or x.is_deleted() or memory_of(x) is CPU:
        raise AttributeError("only an array on a GPU has __cuda_array_interface__.")
    if (
        not isinstance(x.dtype, np.dtype)
        or x.dtype.kind not in "biufc"
        or dtypes.is_ml_float(x.dtype)
    ):
        raise AttributeError(f"__cuda_array_interface__ has no type for {x.dtype}.")
    if id(x) not in _loans:
        _loans[id(x)] = _core.Loan(x)
        weakref.finalize(x, _loans.pop, id(x)).atexit = False
    strides = _loans[id(x)].strides
    return {
        "shape": x.shape,
        "typestr": x.dtype.str,
        "data": (x.unsafe_buffer_pointer() if x.size else 0, True),
        "strides": strides and tuple(strides),
        "stream": _core.gpu_stream(memory_of(x).id),
        "version": 3,
    }


def from_interface(x: Any) -> Value:
    """Share the memory of an object that has `__cuda_array_interface__`."""
    interface = x.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("a masked array would lose its mask.\nFix: fill its gaps first.")
    dtype, strides = np.dtype(interface["typestr"]), interface.get("strides")
    if dtype.kind not in "biufc" or not dtype.isnative:
        raise TypeError(f"ferrax has no dtype for a GPU array of {interface['typestr']!r}.")
    if strides and any(stride % dtype.itemsize for stride in strides):
        raise ValueError(f"the strides {strides} split elements.\nFix: pass a copy of the array.")
    steps = None if strides is None else [stride // dtype.itemsize for stride in strides]
    # Before version 3 there was no stream, and producers used the default one.
    stream = interface.get("stream", _LEGACY_STREAM)
    show_packages()
    shape, address = list(interface["shape"]), interface["data"][0]
    return _core.from_cuda_memory(x, address, shape, dtypes.to_dtype(dtype), steps, stream)
