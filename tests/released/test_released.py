"""Models, weights and pickles that a released ferrax wrote still open whole."""

import io
import pickle
import sys
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax

RELEASES = ["43847ef"]
IMAGES = np.sin(np.arange(3 * 8 * 8 * 2, dtype="f4")).reshape(3, 2, 8, 8)
CSV = "kind,size,y\nash,1.5,1\nelm,2,9\nash,NA,2\nyew,4,7\n"


def network(x):
    x = lax.conv(x, jnp.cos(jnp.arange(72.0)).reshape(4, 2, 3, 3), (1, 1), "SAME")
    x = lax.reduce_window(fx.nn.gelu(x), -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    factor = jnp.linalg.cholesky(x @ x.mT + jnp.eye(4))
    return lax.top_k(factor.sum((1, 2)) + abs(jnp.fft.fft(x)).sum((1, 2)), 2)[0]


def write(folder):
    program = fx.trace_program(network, fx.Spec((None, 2, 8, 8)))
    feeds, fetches = program.feed_vars, program.fetch_vars
    fx.save_inference_model(folder / "network", feeds, fetches, program=program)
    tree = {"w": [jnp.arange(3.0), jnp.ones(2, "bfloat16")], "key": fx.random.key(3)}
    fx.save_weights(folder / "weights.safetensors", tree)
    table = fx.data.table(io.StringIO(CSV), label="y")
    forest = fx.trees.train({"min_child_weight": 0}, table, None, 3)
    jitted = fx.jit(jnp.sum, static_argnames="axis")
    objects = tree, table, forest, program, program.compile("cpu"), jitted, fx.devices()[0], jnp.add
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    np.savez(folder / "expected.npz", *results(folder))


def results(folder):
    objects = pickle.loads((folder / "objects.pickle").read_bytes())
    tree, table, forest, program, compiled, jitted, device, add = objects
    yield fx.load_inference_model(folder / "network")[0](IMAGES)
    yield program(IMAGES)
    yield compiled(IMAGES)
    for loaded in tree, fx.load_weights(folder / "weights.safetensors"):
        yield from (loaded["w"][0], loaded["w"][1].astype("f4"), fx.random.uniform(loaded["key"]))
    yield from (table.values, table.label, forest.predict(table))
    yield add(jitted(fx.device_put(IMAGES, device), axis=1), 1)


@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_files_give_what_they_gave(release):
    folder = Path(__file__).with_name(release)
    with np.load(folder / "expected.npz") as expected:
        for found, wanted in zip(results(folder), expected.values(), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_what_this_ferrax_writes_gives_the_same(tmp_path):
    write(tmp_path)
    for found, wanted in zip(
        results(tmp_path), results(Path(__file__).with_name(RELEASES[-1])), strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
