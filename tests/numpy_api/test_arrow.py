"""Arrays from objects that offer nothing but the Arrow C data interface."""

import gc

import ferrax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
from oracle import assert_same

nan = np.nan


class OnlyArray:
    def __init__(self, data):
        self.__arrow_c_array__ = data.__arrow_c_array__


class OnlyStream:
    def __init__(self, data):
        self.__arrow_c_stream__ = data.__arrow_c_stream__


def read(data):
    return jnp.asarray(OnlyArray(data) if hasattr(data, "__arrow_c_array__") else OnlyStream(data))


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
@pytest.mark.parametrize("start", [0, 3, 11, 20])
def test_primitive_arrays_at_an_offset(dtype, start):
    values = (np.arange(20) % 3).astype(dtype)
    assert_same(read(pa.array(values)[start:]), jnp.asarray(values[start:]))


PAIRS = pa.list_(pa.int32(), 2)
ONE_STRUCT = pa.list_(pa.struct({"a": pa.int8()}), 1)
FIELDS = [pa.array([0, 1, 2, 3])[1:], pa.array([0.5, None, 2.5])]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (pa.array([1, None] * 6)[9:], [nan, 1, nan]),
        (pa.array([None, 1, 2])[1:], [1, 2]),
        (pa.array([True, None, False]), [1, nan, 0]),
        (pa.array([[1, 2], [3, 4], [5, 6]], PAIRS)[1:], [[3, 4], [5, 6]]),
        (pa.array([[1, 2], None, [None, 6]], PAIRS), [[1, 2], [nan, nan], [nan, 6]]),
        (pa.array([[[1, 2]], [[3, 4]]], pa.list_(PAIRS, 1))[1:], [[[3, 4]]]),
        (pa.StructArray.from_arrays(FIELDS, "ab")[1:], [[2, nan], [3, 2.5]]),
        (pa.array([{"a": 1, "b": True}, None]), [[1, 1], [nan, nan]]),
        (pa.record_batch({"a": [7], "b": pa.array([[1, 2]], PAIRS)}), [[7, 1, 2]]),
        (pa.array([True, None, False, True] * 40)[67:], [1] + [1, nan, 0, 1] * 23),
        (pa.array([[{"a": 1}], [None], [{"a": 3}]], ONE_STRUCT)[1:], [[[nan]], [[3]]]),
        (pa.table({"a": [1]}, metadata={b"not text": b"\xff"}), [[1]]),
        (pa.chunked_array([], PAIRS), np.zeros((0, 2), "int32")),
        (pa.chunked_array([[1, 2], [], [None]]), [1, 2, nan]),
        (pa.table({"a": pa.chunked_array([[1], [2]]), "b": [0.5, 1.5]}), [[1, 0.5], [2, 1.5]]),
        (pa.table({"a": [0.5], "b": [1]})[:0], np.zeros((0, 2))),
    ],
)
def test_nulls_lists_structs_and_streams(data, expected):
    assert_same(read(data), jnp.asarray(expected))


@pytest.mark.parametrize(
    "data",
    [
        pa.array(["a"]),
        pa.array([[1], [2, 3]]),
        pa.array([1], pa.timestamp("s")),
        pa.array([5, 5]).dictionary_encode(),
        pa.table({"a": [1], "b": ["x"]}),
    ],
)
def test_other_types_are_refused(data):
    with pytest.raises(TypeError, match="arrays hold numbers and bools"):
        read(data)


def test_a_refusal_names_the_column():
    with pytest.raises(TypeError, match=r"got the Arrow format 'u' in the column 'b'\."):
        read(pa.table({"a": [1], "b": ["x"]}))


@pytest.mark.parametrize("protocol", ["__arrow_c_array__", "__arrow_c_stream__"])
def test_a_capsule_is_consumed_once(protocol):
    capsules = getattr(pa.record_batch({"a": [7]}), protocol)()
    offer = type("Offer", (), {protocol: lambda _: capsules})()
    assert jnp.asarray(offer).tolist() == [[7]]
    with pytest.raises(ValueError, match="already been consumed"):
        jnp.asarray(offer)


def test_the_producers_memory_is_neither_kept_nor_written():
    values = np.arange(3, dtype="float32")
    whole, holed = read(pa.array(values)), read(pa.array(values, mask=values == 1))
    assert values.tolist() == [0, 1, 2]
    values[:] = 9
    assert_same((whole, holed), (jnp.asarray([0.0, 1, 2]), jnp.asarray([0, nan, 2])))


def test_a_failing_stream_gives_its_reason():
    def batches():
        yield pa.record_batch({"a": [1]})
        raise KeyError("the source went away")

    with pytest.raises(
        OSError, match=r"\[Errno \d+\] an Arrow stream failed: .*the source went away"
    ):
        read(pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches()))


def test_the_producer_gets_its_memory_back():
    gc.collect()
    before = pa.total_allocated_bytes()
    kept = [read(pa.array(range(1000))), read(pa.table({"a": list(range(1000))}))]
    with pytest.raises(TypeError):
        read(pa.array(["a"] * 1000))
    gc.collect()
    assert pa.total_allocated_bytes() == before
    assert [int(x.sum()) for x in kept] == [499500] * 2
