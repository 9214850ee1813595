"""`save_weights`, and the stored format of its trees."""

import collections
import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import safetensors
import safetensors.numpy

pytestmark = pytest.mark.filterwarnings("error")

VERSION_1 = Path(__file__).parent / "data" / "tree_version_1.safetensors"


class Moments(NamedTuple):
    mean: Any
    count: Any


@fx.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: Any
    activation: Any = dataclasses.field(metadata={"static": True})


def sample():
    """The tree that is kept in format version 1."""
    return {
        "layers": [Layer(jnp.arange(6.0).reshape(2, 3).T, "relu"), None],
        "state": (Moments(jnp.array([1, -2.5], "bfloat16"), jnp.array(3, "uint8")), ()),
        "key": fx.random.split(fx.random.key(7)),
        "weak": jnp.asarray(1.5),
        "ordered": collections.OrderedDict(b=jnp.array([True]), a=jnp.zeros((0, 2))),
        "keys": {1: {(2, "x"): jnp.array(1 + 2j, "complex64")}},
        "plain": [7, 2**80, 0.1, -np.inf, 1j, "é", b"\0", True],
    }


def assert_same_tree(actual, expected):
    assert fx.tree.structure(actual) == fx.tree.structure(expected)
    for a, b in zip(fx.tree.leaves(actual), fx.tree.leaves(expected), strict=True):
        assert type(a) is type(b) and np.all(a == b)
        assert not isinstance(b, fx.Array) or fx.typeof(a) == fx.typeof(b)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.safetensors"


@pytest.mark.parametrize(
    "tree",
    [sample(), jnp.ones(2), {}, None, 3, [[]], {"": jnp.ones(1)}],
    ids=lambda x: type(x).__name__,
)
def test_a_tree_comes_back(path, tree):
    fx.save_weights(path, tree)
    assert_same_tree(fx.load_weights(path), tree)
    if tree is not None:
        assert_same_tree(fx.load_weights(path, like=tree), tree)


def test_version_1_still_loads_and_is_what_is_written(path):
    assert_same_tree(fx.load_weights(VERSION_1), sample())
    assert list(fx.load_weights(VERSION_1)) == list(sample())
    fx.save_weights(path, sample())
    headers = []
    for file in path, VERSION_1:
        with safetensors.safe_open(file, "np") as opened:
            headers.append(
                (opened.keys(), {k: json.loads(v) for k, v in opened.metadata().items()})
            )
    assert headers[0] == headers[1]


def test_other_readers_see_arrays_under_their_paths(path):
    wide = np.array([0.1, 2**40])
    fx.save_weights(path, {"a": [Layer(jnp.eye(2)[::-1], "relu")], "b.c": wide, "n": 1})
    arrays = safetensors.numpy.load_file(path)
    assert {k: v.tolist() for k, v in arrays.items()} == {
        "a.0.weight": [[0, 1], [1, 0]],
        "b.c": wide.tolist(),
    }


def test_wide_arrays_and_every_bit_of_a_float(path):
    bits = np.uint32([0x7FC00123, 0x80000000, 1])
    with fx.enable_x64():
        tree = [jnp.array([0.1 + 0.2j]), jnp.array([2**62]), fx.asarray(bits.view("f4")), np.nan]
        fx.save_weights(path, tree)
        loaded = fx.load_weights(path)
        assert_same_tree(loaded[:2], tree[:2])
    assert loaded[2].numpy().view("u4").tolist() == bits.tolist() and np.isnan(loaded[3])


def test_paths_that_spell_the_same_name(path):
    x = jnp.arange(5)
    tree = {"a.b": x[0], "a": {"b": x[1]}, "a.b#1": x[2], "__metadata__": x[3], "\ud800": x[4]}
    fx.save_weights(path, tree)
    assert_same_tree(fx.load_weights(path), tree)


def test_a_named_tuple_that_no_module_names(path):
    tree = collections.namedtuple("Local", "x")(jnp.ones(1))
    fx.save_weights(path, tree)
    assert_same_tree(fx.load_weights(path), tree)


def test_a_class_that_has_changed_since(path):
    def define(*fields):
        return fx.tree_util.register_dataclass(dataclasses.make_dataclass("Changing", fields))

    fx.save_weights(path, define("w", "b")(w=1, b=2))
    reordered = define("b", "w")
    assert fx.load_weights(path) == reordered(w=1, b=2)
    for fields in ["w", "c"], ["w"]:
        define(*fields)
        with pytest.warns(UserWarning, match="dicts stand in"):
            assert fx.load_weights(path) == {"w": 1, "b": 2}


def test_classes_that_a_process_lacks():
    script = f"""
import ferrax as fx, sys
tree = fx.load_weights({str(VERSION_1)!r})
assert {__name__!r} not in sys.modules
print(tree["layers"][0]["weight"].shape, type(tree["state"][0]).__name__, tree["state"][0].count)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "(3, 2) Moments 3\n"
    assert "dicts stand in for 'test_save_weights:Layer'" in done.stderr


def test_like_supplies_what_cannot_be_stored(path):
    tree = [Layer(jnp.ones(2), jnp.tanh), fx.tree_util.Partial(jnp.add, jnp.ones(1))]
    fx.save_weights(path, tree)
    with pytest.warns(UserWarning, match="like="):
        assert list(fx.load_weights(path)[0]) == ["weight"]
    assert_same_tree(fx.load_weights(path, like=fx.eval_shape(lambda: tree)), tree)


@pytest.mark.parametrize(
    ("like", "cause"),
    [
        ({"a": [np.ones(3)]}, r"at 'a.0' the file has the shape \(2,\), but `like` has the shape"),
        ({"a": np.ones(2)}, "at 'a' the file has a list"),
        ({"a": [[1]]}, "`like` has a list"),
        ({"a": []}, "the file has 0, which `like` lacks"),
        ({"a": [np.ones(2)], "b": 1}, "at the top the file lacks 'b'"),
    ],
)
def test_a_file_that_is_not_like(path, like, cause):
    fx.save_weights(path, {"a": [jnp.ones(2)]})
    with pytest.raises(ValueError, match=f"w.safetensors: .*{cause}"):
        fx.load_weights(path, like=like)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('{"version":2,"tree":{"new":1}}', "version 2 of the format.*up to 1"),
        ('{"version":1,"tree":{"array":"x"}}', "names the array 'x'"),
        ('{"version":1,"tree":null}', "no place for the array 'w'"),
        ('{"version":1,"tree":{"new":1}}', "cannot be rebuilt"),
        ('{"version":1,"tree":' + '{"list":[' * 200 + "]}" * 200 + "}", "over 100 deep"),
        ("[" * 100_000, "cannot be rebuilt"),
    ],
    ids=range(6),
)
def test_a_newer_or_damaged_tree(path, entry, cause):
    safetensors.numpy.save_file({"w": np.ones(1, "f4")}, path, {"ferrax.tree": entry})
    with pytest.raises(ValueError, match=f"w.safetensors: .*{cause}"):
        fx.load_weights(path)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    fx.save_weights(path, 1)
    cycle, deleted = [], jnp.ones(2)
    cycle.append(cycle)
    deleted.delete()
    for tree, error, cause in [
        ({"a": [print]}, TypeError, "at 'a.0'"),
        ({"a": np.array(["x"])}, TypeError, "save 'a'"),
        ({frozenset(): 1}, TypeError, "frozenset key"),
        (cycle, ValueError, "contains itself"),
        (deleted, RuntimeError, "deleted"),
    ]:
        with pytest.raises(error, match=cause):
            fx.save_weights(path, tree)
    with pytest.raises(fx.errors.ConcretizationTypeError, match="save_weights"):
        fx.jit(lambda x: fx.save_weights(path, x))(1.0)
    with pytest.raises(ValueError, match="writes safetensors"):
        fx.save_weights(path.with_suffix(".npz"), 1)
    with pytest.raises(TypeError, match="first argument is the path"):
        fx.save_weights({"w": 1}, path)
    assert fx.load_weights(path) == 1 and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["no room", "killed"])
def test_a_save_that_stops_midway_leaves_the_old_file(path, handler):
    fx.save_weights(path, 1)
    script = f"""
import ferrax as fx, resource, signal
signal.signal(signal.SIGXFSZ, signal.{handler})
save, tree = fx.save_weights, fx.numpy.ones(100_000)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
save({str(path)!r}, tree)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert fx.load_weights(path) == 1
    if handler == "SIG_IGN":
        assert "OSError" in done.stderr and path.name in done.stderr.splitlines()[-1]
        assert os.listdir(path.parent) == [path.name]
    else:
        assert done.returncode < 0 and len(os.listdir(path.parent)) == 2
        fx.save_weights(path, 2)
        assert os.listdir(path.parent) == [path.name]


def test_a_save_leaves_the_partial_file_of_one_that_is_alive(path):
    script = f"""
import ferrax as fx, os, signal, threading, time
def pause():
    while not os.listdir({str(path.parent)!r}):
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGSTOP)
save, tree = fx.save_weights, fx.numpy.ones(20_000_000)
threading.Thread(target=pause).start()
save({str(path)!r}, tree)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as saver:
        os.waitpid(saver.pid, os.WUNTRACED)
        try:
            fx.save_weights(path.with_name("other"), 1)
        finally:
            saver.send_signal(signal.SIGCONT)
    assert saver.returncode == 0 and fx.load_weights(path).shape == (20_000_000,)
    assert sorted(os.listdir(path.parent)) == ["other", path.name]


def test_folders_links_and_permissions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    fx.save_weights("bare", 1)
    fx.save_weights("~/new/w", 2)
    Path("plain").touch()
    assert os.stat("bare").st_mode == os.stat("plain").st_mode
    os.chmod("bare", 0o600)
    os.symlink("bare", "link")
    fx.save_weights("link", 3)
    assert os.stat("bare").st_mode & 0o777 == 0o600
    assert [fx.load_weights(name) for name in ("home/new/w", "bare")] == [2, 3]


def test_classes_of_a_notebook_whose_cell_was_run_again(kernel, path):
    define = "class State(typing.NamedTuple): w: object"
    kernel.run(f"import typing, ferrax as fx, numpy as np\nother = np.ones(3)\n{define}")
    kernel.run(f"old = State(other)\nfx.save_weights({str(path)!r}, old)\n{define}")
    assert kernel.run(f"type(fx.load_weights({str(path)!r})) is State").result == "True"
