"""DLPack and the CUDA array interface, with a small library that has a stream of its own, and with
CuPy and PyTorch where they are installed."""

import ctypes
import gc
import weakref
from ctypes import byref, c_size_t, c_void_p

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from emulation import IS_EMULATED, driver
from numpy.testing import assert_array_equal

X = np.arange(144, dtype="f4").reshape(12, 12)


def on_gpu(x=X):
    return fx.device_put(x, "cuda:0")


def check(status):
    assert status == 0


class Library:
    def __init__(self):
        self.cuda, self.stream, context = driver(), c_void_p(), c_void_p()
        check(self.cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
        check(self.cuda.cuCtxPushCurrent_v2(context))
        check(self.cuda.cuStreamCreate(byref(self.stream), 1))

    def order(self, earlier, later):
        event = c_void_p()
        check(self.cuda.cuEventCreate(byref(event), 2))
        check(self.cuda.cuEventRecord(event, earlier))
        check(self.cuda.cuStreamWaitEvent(later, event, 0))

    def copy(self, to, source):
        arguments = c_void_p(to), c_void_p(source), c_size_t(X.nbytes), self.stream
        check(self.cuda.cuMemcpyDtoDAsync_v2(*arguments))

    def read(self, address):
        x = np.empty_like(X)
        arguments = c_void_p(x.ctypes.data), c_void_p(address), c_size_t(X.nbytes), self.stream
        check(self.cuda.cuMemcpyDtoHAsync_v2(*arguments))
        check(self.cuda.cuStreamSynchronize(self.stream))
        return x


class Foreign:
    """An array that the library has begun to fill with `X`."""

    def __init__(self, library):
        self.library, self.memory, self.source = library, on_gpu(X * 0), on_gpu()
        np.asarray(self.source)
        self.address = self.memory.unsafe_buffer_pointer()
        library.copy(self.address, self.source.unsafe_buffer_pointer())


class ByInterface(Foreign):
    def __init__(self, library, **changes):
        super().__init__(library)
        self.__cuda_array_interface__ = {
            "shape": X.shape,
            "typestr": "<f4",
            "data": (self.address, False),
            "stream": library.stream.value,
            "version": 3,
        } | changes


class ByDLPack(Foreign):
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.library.order(self.library.stream, c_void_p(stream))
        return self.memory.__dlpack__(stream=-1)


@pytest.fixture
def library():
    fx.get_device("cuda:0")
    library = Library()
    yield library
    check(library.cuda.cuCtxPopCurrent_v2(byref(c_void_p())))


def capsule_address(capsule):
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = (
        ctypes.POINTER(c_void_p),
        [ctypes.py_object, ctypes.c_char_p],
    )
    return pointer(capsule, b"dltensor")[0]


@pytest.mark.parametrize("kind", [ByInterface, ByDLPack])
def test_an_import_shares_memory_and_waits_for_its_stream(library, kind):
    foreign = kind(library)
    x = fx.dlpack.from_dlpack(foreign)
    assert (x.unsafe_buffer_pointer(), str(x.device)) == (foreign.address, "cuda:0")
    assert_array_equal(x + X, 2 * X)
    fx.jit(lambda x: x + X, donate_argnums=0)(x).block_until_ready()
    assert_array_equal(library.read(foreign.address), X)


@pytest.mark.parametrize("kind", [ByInterface, ByDLPack])
def test_asarray_copies_on_the_gpu(library, kind):
    foreign = kind(library)
    x = jnp.asarray(foreign)
    assert str(x.device) == "cuda:0" and x.unsafe_buffer_pointer() != foreign.address
    assert_array_equal(x, X)


def test_an_import_is_kept_until_the_kernels_that_read_it_have_run(library):
    foreign = ByInterface(library)
    x, alive, address = fx.dlpack.from_dlpack(foreign), weakref.ref(foreign), foreign.address
    memory, zeros = foreign.memory, on_gpu(X * 0)
    np.asarray(zeros)
    del foreign
    y = x + X
    assert alive()
    del x
    gc.collect()
    assert not alive()
    library.copy(address, zeros.unsafe_buffer_pointer())
    assert_array_equal(library.read(memory.unsafe_buffer_pointer()), 0)
    assert_array_equal(y, 2 * X)


def test_an_import_may_have_any_strides(library):
    foreign = ByInterface(library, strides=(-4, 48))
    foreign.__cuda_array_interface__["data"] = foreign.address + 44, False
    x = fx.dlpack.from_dlpack(foreign)
    assert_array_equal(x, X.T[::-1])
    assert_array_equal(x + X, X.T[::-1] + X)


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"mask": X}, ValueError, "mask"),
        ({"typestr": ">f4"}, TypeError, ">f4"),
        ({"strides": (48, 2)}, ValueError, "split elements"),
        ({"strides": (4,)}, ValueError, "strides"),
        ({"data": (X.ctypes.data, False)}, RuntimeError, "cuPointerGetAttribute"),
    ],
)
def test_an_interface_that_cannot_be_read_is_refused(library, changes, error, cause):
    foreign = ByInterface(library, **changes)
    library.read(foreign.address)
    with pytest.raises(error, match=cause):
        fx.dlpack.from_dlpack(foreign)


def test_a_dlpack_export_makes_the_consumer_wait(library):
    y = on_gpu() + X
    assert y.__dlpack_device__() == (2, 0)
    capsule = y.__dlpack__(stream=library.stream.value)
    assert capsule_address(capsule) == y.unsafe_buffer_pointer()
    assert_array_equal(library.read(capsule_address(capsule)), 2 * X)


def test_memory_is_not_reused_while_a_consumer_still_reads_it(library):
    target, y = on_gpu(X * 0), on_gpu() + X
    capsule = y.__dlpack__(stream=library.stream.value)
    library.copy(target.unsafe_buffer_pointer(), capsule_address(capsule))
    del capsule
    fx.jit(lambda y: y + X, donate_argnums=0)(y).block_until_ready()
    assert_array_equal(library.read(target.unsafe_buffer_pointer()), 2 * X)


def test_the_interface_names_a_stream_and_pins_the_array(library):
    y = on_gpu() + X
    interface = y.__cuda_array_interface__
    address, is_read_only = interface["data"]
    assert is_read_only and (interface["shape"], interface["typestr"]) == (X.shape, "<f4")
    assert (interface["strides"], y.T.__cuda_array_interface__["strides"]) == (None, (4, 48))
    library.order(c_void_p(interface["stream"]), library.stream)
    assert_array_equal(library.read(address), 2 * X)
    fx.jit(lambda y: y + X, donate_argnums=0)(y).block_until_ready()
    assert_array_equal(library.read(address), 2 * X)


def test_dlpack_copies_to_the_cpu_only_when_asked():
    assert_array_equal(np.from_dlpack(on_gpu(), device="cpu"), X)
    with pytest.raises(BufferError, match="cuda:0"):
        on_gpu().__dlpack__(dl_device=(1, 0), copy=False)


@pytest.mark.skipif(IS_EMULATED, reason="these libraries need a real GPU")
@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_a_round_trip(name):
    other, x = pytest.importorskip(name), on_gpu() + X
    assert fx.dlpack.from_dlpack(other.from_dlpack(x)).unsafe_buffer_pointer() == (
        x.unsafe_buffer_pointer()
    )
    assert_array_equal(fx.dlpack.from_dlpack(other.from_dlpack(x) * 2) + X, 5 * X)
