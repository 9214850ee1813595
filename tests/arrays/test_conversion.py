"""Into arrays from everything array-like, and out again without a copy."""

import array
import copy
import gc
import pickle
from fractions import Fraction

import ferrax as fx
import ferrax.numpy as jnp
import jax
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from oracle import agree, assert_same, x64

DTYPES = [
    *["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"],
    ml_dtypes.bfloat16,
]
GRID = np.arange(24, dtype="f4").reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *[(x, None) for x in (1, 1.0, 1j, True, [1, 2.0], [], [[]], [True, 1], range(3))],
        *[(x, None) for x in (np.float64(2), [np.float16(1), 2.0], [GRID[0], GRID[1]])],
        *[(x, None) for x in (GRID.T, GRID[::-1, :, ::2], np.broadcast_to(GRID[0, 0], (2, 4)))],
        (np.zeros(9, "u1")[1:].view("f4"), None),
        (array.array("h", [1, 2]), None),
        (pd.Series([1.5, 2]), None),
        (1.5, "int32"),
        ([1, 2], "bfloat16"),
        (GRID, "uint8"),
        (2**31, "uint32"),
        (2**40, "float32"),
        ("1.5", "float32"),
        ([["1", 2], ["3e2", Fraction(1, 4)]], "float32"),
    ],
    ids=lambda x: repr(x)[:30],
)
@pytest.mark.parametrize("wide", [False, True])
def test_values_and_dtypes_are_jaxs(value, dtype, wide):
    with x64(wide):
        agree(lambda lib: lib.numpy.asarray(value, dtype), weak=True)


def test_byte_order_and_dirty_bools():
    assert_same(fx.asarray(GRID.astype(">f4")), GRID)
    assert fx.asarray(np.uint8([0, 2, 255]).view(bool)).sum() == 2


@pytest.mark.parametrize(
    ("value", "dtype", "error"),
    [
        ([[1], [1, 2]], None, ValueError),
        (None, None, ValueError),
        ([1, None], None, ValueError),
        ("a", None, TypeError),
        (["a"], None, TypeError),
        (["a"], "float32", TypeError),
        ("False", "bool", TypeError),
        ({1: 2}, None, TypeError),
        (np.array(["a"]), None, TypeError),
        (np.ma.masked_all(2), None, ValueError),
        (2**31, None, OverflowError),
        ([2**31], None, OverflowError),
        (10**50, None, OverflowError),
        (300, "uint8", OverflowError),
    ],
    ids=lambda x: repr(x)[:20],
)
def test_bad_input(value, dtype, error):
    with pytest.raises(error):
        fx.asarray(value, dtype)


def test_a_list_that_contains_itself():
    loop = []
    loop += [loop, loop]
    with pytest.raises(ValueError, match="nested"):
        fx.asarray(loop)


def test_lists_of_symbols():
    assert fx.jit(lambda x: fx.asarray([[x, 1], (2, x * 2)]))(1.5).tolist() == [[1.5, 1], [2, 3]]


def test_import_copies_except_through_dlpack():
    source = GRID.copy()
    copied, shared = fx.asarray(source), fx.from_dlpack(source.T)
    assert shared.unsafe_buffer_pointer() == source.ctypes.data
    assert_same(shared + 0, GRID.T)
    source[...] = 0
    assert_same(copied, GRID)
    assert_same(fx.from_dlpack(GRID[::-1]), GRID[::-1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_exports_share_memory_and_are_read_only(dtype):
    with x64():
        whole = fx.asarray(GRID.astype(dtype))
        x = whole.transpose(1, 0, 2)
        views = [x.numpy(), fx.from_dlpack(x, copy=None).numpy()]
        views += [np.asarray(whole).transpose(1, 0, 2), fx.device_get(whole).transpose(1, 0, 2)]
        assert_same(x[0], jax.numpy.from_dlpack(x[0] + x[0].dtype.type(0)))
        assert_same(pickle.loads(pickle.dumps(x)), x)
    for view in views:
        assert view.ctypes.data == x.unsafe_buffer_pointer()
        assert_same(x, view)
        with pytest.raises(ValueError):
            view.setflags(write=True)


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "view",
    [jnp.transpose, jnp.flip, lambda x: x[..., 1:], lambda x: jnp.broadcast_to(x, (2, *x.shape))],
)
def test_numpy_gets_row_major_order(view, dtype):
    x = view(fx.asarray(GRID.astype(dtype)))
    for exported in [np.asarray(x), np.array(x), np.asarray(x, "float64"), fx.device_get(x)]:
        assert exported.flags.c_contiguous
        np.testing.assert_array_equal(exported, x.numpy())
    assert not np.asarray(x).flags.writeable


def test_numpy_takes_an_array_as_a_sequence():
    rows = np.int32([[1, 0], [1, 1]])
    for use in [np.concatenate, np.lexsort, lambda x: np.ravel_multi_index(x, (2, 2))]:
        np.testing.assert_array_equal(use(fx.asarray(rows)), use(rows))


@pytest.mark.parametrize(
    ("items", "dtype"),
    [
        (lambda np: [np.bfloat16(1), np.bfloat16(2)], None),
        (lambda np: [[np.bfloat16(1), np.array(2.5)], [np.array(True), 3]], None),
        (lambda np: [np.bfloat16(1), np.float16(2)], None),
        (lambda np: [np.float32(1.1), np.int32(2)], "bfloat16"),
        (lambda np: [np.bfloat16(1.5), 2], "int32"),
        (lambda np: [np.int32(300), np.int32(-1)], "uint8"),
        (lambda np: [np.float32(np.nan), np.float32(1e20)], "int32"),
    ],
)
def test_arrays_in_a_list_are_cast_as_arrays(items, dtype):
    agree(lambda m: m.numpy.array(items(m.numpy), dtype))


def test_dlpack_and_buffers_to_numpy():
    x = fx.asarray(GRID)
    view = np.from_dlpack(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer() and not view.flags.writeable
    assert memoryview(x).readonly and bytes(x.T) == GRID.T.tobytes()
    assert np.array(x).flags.writeable


def test_an_export_outlives_its_array_and_then_lets_go():
    gc.collect()
    before = fx.stats()["live_bytes"]
    x = jnp.full(1 << 20, 7.0)
    views = [np.asarray(x), np.from_dlpack(x)]
    x.__dlpack__()
    x.delete()
    jnp.zeros(1 << 20)
    assert all((view == 7).all() for view in views)
    del views
    assert fx.stats()["live_bytes"] == before


def test_a_small_slice_does_not_keep_a_large_array():
    before = fx.stats()["live_bytes"]
    row = jnp.ones((1000, 1000))[3]
    assert fx.stats()["live_bytes"] - before <= row.nbytes


def test_classes():
    seen = []
    fx.jit(seen.append)(1.0)
    value, symbol = jnp.ones(2), seen[0]
    assert isinstance(value, fx.Array) and isinstance(symbol, fx.Array)
    assert not isinstance(value, fx.Symbol) and not isinstance(symbol, fx.Value)
    with pytest.raises(TypeError):
        hash(value)
    assert_same(copy.deepcopy(value), value)


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.numpy.asarray(1.5),
        lambda lib: lib.numpy.ones((0, 3)),
        lambda lib: lib.numpy.arange(1600.0).reshape(40, 40),
        lambda lib: lib.numpy.full((2, 17), 1.0),
        *[lambda lib, n=n: lib.numpy.arange(n) for n in range(13, 20)],
        lambda lib: lib.numpy.asarray([1, 2.5], "bfloat16"),
        lambda lib: lib.numpy.asarray([True]),
        lambda lib: lib.random.split(lib.random.key(1)),
    ],
)
def test_text_is_jaxs(make):
    assert (repr(make(fx)), str(make(fx)), f"{make(fx)}") == (
        repr(make(jax)),
        str(make(jax)),
        f"{make(jax)}",
    )


def test_a_proxy_of_an_array_does_its_own_arithmetic():
    class Proxy:
        def __getattr__(self, name):
            return Proxy()

        def __radd__(self, other):
            return "its own"

    assert fx.asarray(1.0) + Proxy() == "its own"
