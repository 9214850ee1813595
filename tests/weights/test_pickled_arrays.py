"""Pickles of JAX's arrays and ferrax's, read by `load_weights` and by `pickle`."""

import collections
import dataclasses
import os
import pickle
import subprocess
import sys

import ferrax as fx
import jax
import numpy as np
import optax
import pytest

pytestmark = pytest.mark.filterwarnings("error")


def sample(lib):
    x, keys = lib.numpy.arange(6.0).reshape(2, 3), lib.random.split(lib.random.key(7), (2, 3))
    arrays = [x, x.T, x[:0], x.astype("bfloat16"), x > 2, x * 1j, x.astype("uint16")]
    return {"layers": [arrays, (lib.numpy.asarray(1.5), 3)], "keys": (keys, keys.T, keys[1, 2])}


def described(tree):
    return repr(fx.tree.map(repr, tree))


@pytest.fixture
def load(tmp_path):
    def load(tree, protocol=4, **options):
        (tmp_path / "p").write_bytes(pickle.dumps(tree, protocol))
        return fx.load_weights(tmp_path / "p", **options)

    return load


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("lib", [jax, fx])
def test_load_weights_reads_them(load, lib, protocol):
    assert described(load(sample(lib), protocol)) == described(sample(fx))


def test_pickle_reads_jaxs_under_the_alias(tmp_path):
    plain = [pickle.dumps(sample(jax)["layers"], protocol) for protocol in (0, 1)]
    whole = [pickle.dumps(sample(jax), protocol) for protocol in range(2, 6)]
    with jax.enable_x64():
        wide = pickle.dumps(jax.numpy.array([1 + 1e-12]))
    script = """
import pickle, sys, ferrax as fx
*trees, wide = map(pickle.loads, pickle.load(sys.stdin.buffer))
print(*(repr(fx.tree.map(repr, tree)) for tree in trees), wide.tolist(), sep="\\n")
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps([*plain, *whole, wide]),
        env=os.environ | {"FERRAX_AS_JAX": "1"},
    )
    wanted = [described(sample(fx)["layers"])] * 2 + [described(sample(fx))] * 4
    assert printed.decode().splitlines() == [*wanted, str([1 + 1e-12])]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_an_optimizers_state_keeps_its_named_tuples(load, protocol):
    state = optax.adam(0.1).init({"w": jax.numpy.ones(2)})
    for loaded in load(state, protocol), load(state, protocol, like=state):
        assert list(map(type, loaded)) == list(map(type, state))
        assert isinstance(loaded[0].mu["w"], fx.Array) and loaded[0].mu["w"].tolist() == [0, 0]


@dataclasses.dataclass
class Settings:
    rate: float


class Stateless:
    pass


class Checked(collections.namedtuple("Checked", "size")):
    def __new__(cls, size):
        raise AssertionError("a file ran code")


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_other_classes_are_refused_and_no_code_runs(load, protocol):
    assert load([Checked._make([3])], protocol)[0].size == 3
    for value in Settings(0.1), Stateless():
        with pytest.raises(ValueError, match=f"{type(value).__name__}., which is refused"):
            load([value], protocol)
    with pytest.raises(ValueError, match='generator "rbg"'):
        load(jax.random.key(0, impl="rbg"), protocol)
    with pytest.raises(ValueError, match="float8_e3m4"):
        load(jax.numpy.ones(1, "float8_e3m4"), protocol)


@pytest.mark.parametrize("value", [1 + 1e-12, 2**40 + 1, 1e-300j, np.uint64(2**63 + 1)])
@pytest.mark.parametrize("weak", [False, True])
def test_a_pickle_keeps_64_bits_wherever_it_is_read(value, weak):
    with fx.enable_x64():
        x = fx.numpy.asarray(value if weak else [value])
        stored = pickle.dumps(x)
    copy = pickle.loads(pickle.dumps(pickle.loads(stored)))
    assert (copy.tolist(), copy.dtype, copy.weak_type) == (x.tolist(), x.dtype, x.weak_type)
