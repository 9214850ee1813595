"""`load_weights` on files that other libraries wrote."""

import collections
import gzip
import io
import json
import os
import pickle
import struct
import warnings
import zipfile
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

pytestmark = pytest.mark.filterwarnings("error")

DATA = Path(__file__).parent / "data"
DTYPES = "b1 u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8 c16"
GRID = np.arange(24).reshape(2, 3, 4) - 5


def saved(save, *args, **options):
    file = io.BytesIO()
    save(file, *args, **options)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


WRITERS = {
    "npy": lambda x: saved(np.save, x),
    "npz": lambda x: saved(np.savez, w=x),
    "compressed": lambda x: saved(np.savez_compressed, w=x),
    **{f"pickle{n}": lambda x, n=n: pickle.dumps({"w": x}, n) for n in range(6)},
}
ALL_WRITERS = WRITERS | {"safetensors": lambda x: safetensors.numpy.save({"w": x})}


@pytest.fixture
def load(tmp_path):
    def load(content, name="file", **options):
        (tmp_path / name).write_bytes(content)
        return fx.load_weights(tmp_path / name, **options)

    return load


@pytest.fixture
def refused(load, tmp_path):
    def refused(content, cause, name="file", **options):
        with pytest.raises(ValueError, match=cause) as error:
            load(content, name, **options)
        assert str(error.value).startswith(f"{tmp_path / name}: ")

    return refused


def assert_holds(loaded, expected):
    array = loaded["w"] if isinstance(loaded, dict) else loaded
    assert isinstance(array, fx.Value)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    assert array.tolist() == expected.tolist()


def assert_matches(arrays, fixture):
    assert list(arrays) == list(fixture["arrays"])
    for name, expected in fixture["arrays"].items():
        dtype = fx.dtypes.canonicalize_dtype(expected["dtype"])
        assert_holds(arrays[name], np.array(expected["data"], dtype))


@pytest.mark.parametrize("name", ["mlp", "mlp_protocol2", "nested"])
@pytest.mark.parametrize("suffix", [".pdparams", ".renamed"])
def test_paddles_model(load, name, suffix):
    fixture = json.loads((DATA / "paddle/mlp.json").read_text())
    w = load((DATA / f"paddle/{name}.pdparams").read_bytes(), name + suffix)
    if name == "nested":
        assert list(w) == ["model", "epoch"] and w["epoch"] == 3
        w = w["model"]
    assert_matches(w, fixture)
    h = jnp.array(fixture["x"]) @ w["0.weight"] + w["0.bias"]
    h = (h - w["1._mean"]) / jnp.sqrt(w["1._variance"] + 1e-5) * w["1.weight"] + w["1.bias"]
    np.testing.assert_allclose(fx.nn.relu(h) @ w["3.weight"] + w["3.bias"], fixture["y"], atol=1e-6)


def test_chainers_model():
    fixture = json.loads((DATA / "chainer/mlp.json").read_text())
    w = fx.load_weights(DATA / "chainer/mlp.npz")
    assert_matches(w, fixture)
    h = jnp.array(fixture["x"]) @ w["l1/W"].T + w["l1/b"]
    h = (h - w["bn/avg_mean"]) / jnp.sqrt(w["bn/avg_var"] + 2e-5) * w["bn/gamma"] + w["bn/beta"]
    np.testing.assert_allclose(fx.nn.relu(h) @ w["l2/W"].T + w["l2/b"], fixture["y"], atol=1e-6)


def test_chainers_uninitialized_parameters_are_none():
    w = fx.load_weights(str(DATA / "chainer/uninitialized.npz"))
    assert w["W"] is None and w["b"].tolist() == [0, 0]


def test_bfloat16_however_it_is_stored(load):
    expected = np.array([1, -2.5], ml_dtypes.bfloat16)
    paddles = (DATA / "paddle/bfloat16.pdparams").read_bytes()
    assert list(load(paddles)) == ["w"]
    assert_holds(load(paddles), expected)
    assert_holds(load(pickle.dumps({"w": expected.view("u2")}), "a.pdparams"), expected)
    for writer in "npy", "npz", "safetensors":
        assert_holds(load(ALL_WRITERS[writer](expected)), expected)


def test_arrays_that_paddle_split_are_joined(load, refused):
    flat = np.arange(6, dtype="f4")
    split = {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}
    parts = {"w@@.1": flat[4:], "w@@.0": flat[:4], "UnpackBigParamInfor@@": {"w": split}}
    assert list(load(pickle.dumps(parts, 2))) == ["w"]
    assert_holds(load(pickle.dumps(parts, 2)), flat.reshape(2, 3))
    for wrong in flat[3:], flat[4:].view("i4"), None:
        refused(pickle.dumps(parts | {"w@@.1": wrong}, 2), "does not match the arrays")


@pytest.mark.parametrize("writer", WRITERS)
def test_every_dtype_byte_order_and_layout(load, writer):
    with fx.enable_x64():
        for dtype in (order + code for order in "<>" for code in DTYPES.split()):
            x = (GRID * (1 + 2j) if "c" in dtype else GRID).astype(dtype)
            for array in x, x.T, x.transpose(1, 2, 0), x[:0], x[:0].T, x[0, 0, 0, ...]:
                assert_holds(load(WRITERS[writer](array)), array)


@pytest.mark.parametrize("writer", ALL_WRITERS)
def test_an_array_of_several_chunks(load, writer):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (301, 1001))
    loaded = load(ALL_WRITERS[writer](x))
    np.testing.assert_array_equal(fx.tree.leaves(loaded)[0], x.astype("i4"), strict=True)


@pytest.mark.parametrize("writer", ["npy", "compressed", "pickle4", "safetensors"])
def test_narrowing_is_silent_only_when_nothing_changes(load, refused, writer):
    write = ALL_WRITERS[writer]
    for exact, dtype in ([0.5, -np.inf], "f4"), ([-(2**31), 2**31 - 1], "i4"):
        assert_holds(load(write(np.array(exact))), np.array(exact, dtype))
    assert jnp.isnan(fx.tree.leaves(load(write(np.array([np.nan]))))[0])
    for inexact in 0.1, 1e-300:
        with pytest.warns(UserWarning, match="file: ('w'|the array) lost precision"):
            assert_holds(load(write(np.array([1, inexact]))), np.float32([1, inexact]))
    for huge in np.int64(2**31), np.int64(-(2**31) - 1), np.uint64(2**32), np.float64(1e39):
        refused(write(np.array([huge])), r"(?s)holds .* which \w+32 cannot.*enable_x64")


def test_complex_numbers_narrow_by_parts(load):
    with pytest.warns(UserWarning, match="lost precision"):
        assert_holds(load(saved(np.save, np.array([1 + 0.1j]))), np.complex64([1 + 0.1j]))


def test_any_nonzero_byte_is_true(load):
    assert load(saved(np.save, np.uint8([0, 2, 255]).view(bool))).sum() == 2


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickles_containers_and_scalars(load, protocol):
    plain = {
        "numbers": [0, 255, -1, 70000, 2**40, -(2**100), 0.1, True, None],
        "text": ("é\n\\u\U0001f600", "x" * 5000, b"", b"\0\xff", ()),
        (1, "key"): collections.OrderedDict(b=1, a=2),
    }
    assert load(pickle.dumps(plain, protocol)) == plain
    tied = np.ones(3, "f4")
    tree = load(pickle.dumps({np.int64(3): [tied, ("name", tied), np.float32(2)]}, protocol))
    first, (name, second), scalar = tree[3]
    assert first.unsafe_buffer_pointer() == second.unsafe_buffer_pointer()
    assert (name, scalar.shape, scalar) == ("name", (), 2)


@pytest.mark.parametrize("data", [b"U\x02\xe9\n", b"S'\\xe9\\n'\n"])
def test_a_pickle_from_python_2(load, data):
    content = (
        b"}U\x04caf\xe9cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\x01b\x87R"
        b"(K\x01L2L\n\x85cnumpy\ndtype\nU\x02u1K\0K\x01\x87R(K\x03U\x01|NNNI-1\nI-1\nK\0tbI00\n"
    ) + (data + b"tbs.")
    assert load(content)["café"].tolist() == [0xE9, 10]


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_runs_no_code(refused, tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    refused(pickle.dumps({"w": MakesAFolder()}, protocol), r'"\w+\.mkdir", which is refused')
    objects = saved(np.save, np.array([MakesAFolder()]))
    refused(objects, r"Python objects.*mkdir")
    refused(zipped({"w.npy": objects}), r'array "w": .*mkdir')
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (eval, "builtins.eval"),
        (np.load, "numpy.load"),
        (collections.Counter(), "collections.Counter"),
        (np.ma.array([1]), "numpy.ma.core._mareconstruct"),
        ({1}, "a set"),
        (np.array([1, None]), 'array "a.0": it holds Python objects'),
        (np.array(None), "Python objects"),
        (np.array(["a"]), "strings"),
        (np.zeros(1, "u1,u1"), "structured"),
        (np.zeros(1, "M8[s]"), "dates"),
        (2**200, "over 128 bits"),
    ],
)
def test_what_else_a_pickle_holds_is_refused_by_name(refused, value, cause):
    refused(pickle.dumps({"a": [value]}), cause)


def test_limits_of_a_pickle(refused):
    cycle, doubling = [], []
    cycle.append(cycle)
    for _ in range(60):
        doubling = [doubling, doubling]
    refused(pickle.dumps(cycle), "contains itself")
    refused(b"\x80\x04N" + b"\x85" * 100_000 + b".", "nested over 100 deep")
    refused(pickle.dumps(doubling), "repeats its containers")
    refused(pickle.dumps([b"x" * 2**20] * 1000), "unpacks to at least")
    refused(b"\x80\x04\x8e" + struct.pack("<Q", 2**64 - 1), "truncated")
    refused(pickle.dumps(1) * 2, "several pickles")
    refused(b"\x80\x06N.", "protocol 6")


F4 = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(F4 % "(10000000000,)"), "truncated: float32.10000000000. takes 40000000000 bytes"),
        (npy(F4 % "(4294967296, 4294967296)"), "too large"),
        (npy(F4 % "(0, 18446744073709551615)"), "too large"),
        (npy(F4 % "(-1,)"), "header is damaged"),
        (npy(F4 % ("(" + "1," * 65 + ")")), "65 axes"),
        (npy(F4 % ("(" * 4000)), "damaged header"),
        (npy(F4 % "()", bytes(5)), "more data follows"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "declares 4294967295 bytes"),
        (b"\x93NUMPY\4\0" + bytes(20), "version 4.0"),
        (saved(np.save, np.zeros(1, "u1,u1")), "structured dtype"),
        (saved(np.save, np.array(["a"])), "strings"),
        (saved(np.save, np.array([None])), "Python objects"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_npy(refused, content, cause):
    refused(content, cause)
    refused(zipped({"w.npy": content}), f'array "w": .*{cause}')


def test_the_limit_on_what_an_archive_unpacks_to(load, refused):
    zeros = saved(np.savez_compressed, a=np.zeros(2**20, "u1"), b=np.zeros(2**20, "u1"))
    refused(zeros, r"(?s)the limit is 2000000.*max_bytes", max_bytes=2_000_000)
    assert load(zeros, max_bytes=3e6)["b"].shape == (2**20,)

    def declaring(size):
        content = bytearray(zipped({"w.npy": np.random.default_rng(0).bytes(300_000)}))
        struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, size)
        return content

    refused(declaring(300_000_000), "the limit is 268435456")
    refused(declaring(4_000_000_000), "declares 4000000000 bytes packed in")


def test_bad_archives(refused):
    good = saved(np.save, np.float32([1, 2]))
    flipped = zipped({"w.npy": good}, zipfile.ZIP_STORED).replace(b"\x80\x3f", b"\x81\x3f")
    refused(flipped, 'array "w": it cannot be unpacked: .*checksum')
    refused(zipped({"w.npy": good, "w": good}), "two members")
    refused(zipped({"notes.txt": b"some text, and no array"}), 'notes.txt": it is not in the .npy')
    refused(zipped({"model/data.pkl": b""}), "PyTorch checkpoint")
    refused(zipped({"w.npy": good}, zipfile.ZIP_BZIP2), "compression method not supported")


def test_archives_as_people_make_them(load):
    good = saved(np.save, np.float32([1, 2]))
    assert list(load(zipped({"é/": b"", "é/w.npy": good, "__MACOSX/._w.npy": b"x"}))) == ["é/w"]
    assert load(saved(np.savez)) == {}


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (struct.pack("<Q", 2**63) + b"{}", "declares a header of 9223372036854775808 bytes"),
        (with_header({"w": entry(shape=[2**38], offsets=[0, 2**40])}), "truncated"),
        (with_header({"w": entry(shape=[2])}, bytes(4)), "invalid shape"),
        (with_header({"w": entry(shape=[0, 2**63], offsets=[0, 0])}), "too large"),
        (with_header({"a": entry(), "b": entry()}, bytes(4)), "invalid offset"),
        (with_header({"w": entry()}, bytes(5)), "goes on after"),
        (with_header({"w": entry("F8_E8M0", [4])}, bytes(4)), '"w": ferrax has no dtype F8_E8M0'),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (b'{"weight_map": {}}', "JSON"),
        (gzip.compress(pickle.dumps(1), mtime=1), "gzip"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_safetensors(refused, content, cause):
    refused(content, cause, "w.safetensors")


@pytest.mark.parametrize("start", [b"\x80\x04", b"PK", b"\x93N", b"\x1f\x8b", b"(\1", b"<\1"])
def test_a_header_length_that_looks_like_another_format(load, start):
    header = json.dumps({"w": entry()}).encode().ljust(int.from_bytes(start, "little"))
    assert load(start + bytes(6) + header + bytes(4))["w"].tolist() == [0]


@pytest.mark.parametrize("writer", ["npy", "compressed", "pickle2", "pickle5", "safetensors"])
def test_every_truncation_is_named(refused, writer):
    content = ALL_WRITERS[writer](np.float32([1, 2]))
    for length in range(1, len(content)):
        refused(content[:length], "truncated")


def test_what_is_not_a_file(tmp_path):
    with pytest.raises(FileNotFoundError) as error:
        fx.load_weights(tmp_path / "missing.npz")
    assert error.value.filename == str(tmp_path / "missing.npz")
    with pytest.raises(ValueError, match="is a folder"):
        fx.load_weights(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        fx.load_weights(tmp_path / "pipe")
    with pytest.raises(TypeError, match="path of a file"):
        fx.load_weights(io.BytesIO())


def test_device(load):
    assert load(pickle.dumps([{"w": GRID}]), device="@numpy")[0]["w"].committed


def test_arrays_outlive_their_file(load, tmp_path):
    loaded = load(ALL_WRITERS["safetensors"](GRID))
    (tmp_path / "file").write_bytes(b"")
    assert loaded["w"].tolist() == GRID.tolist()


def mutated(content, random):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at, other = random.integers(len(content) + 1, size=2)
        size = random.integers(1, 9)
        match random.integers(5):
            case 0:
                content[at : at + 1] = random.bytes(1)
            case 1:
                content[at : at + 1] = bytes([random.choice(list(b"0129-(]},.\0\xff"))])
            case 2:
                content[at : at + size] = b"\xff" * size
            case 3:
                content[at : at + size] = b""
            case _:
                content[at:at] = content[other : other + 4 * size]
    return content


SAMPLES = {
    **{path.name: path.read_bytes() for path in DATA.rglob("*.*") if path.suffix[1] in "nps"},
    **{name: ALL_WRITERS[name](GRID.T[0]) for name in ("npy", "pickle0")},
    "pickle5": pickle.dumps([GRID.transpose(1, 2, 0), np.float32(1)], 5),
}


@pytest.mark.parametrize("name", sorted(SAMPLES))
def test_a_mutated_file_loads_or_gives_a_value_error(load, name):
    warnings.simplefilter("ignore", UserWarning)
    random, causes = np.random.default_rng(0), set()
    for _ in range(int(os.environ.get("FERRAX_MUTATIONS", 500))):
        try:
            load(mutated(SAMPLES[name], random), name)
        except ValueError as error:
            assert name in str(error)
            causes.add(str(error))
    assert len(causes) > 5
