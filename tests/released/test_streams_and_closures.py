"""Pickles that hold the package's inner objects: Batches, and the closures of transformations."""

import io
import os
import pickle
import shutil
import sys
from pathlib import Path
from unittest import mock

import cloudpickle
import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

RELEASE = Path(__file__).with_name("43847ef")
ARRAY = np.arange(10.0).reshape(5, 2)
FRAME = pd.DataFrame(
    {
        "kind": pd.Categorical(["elm", "ash", "yew", "ash", "elm"]),
        "size": [1.5, 2, np.nan, 4, 5],
        "y": [0, 1, 1, 0, 1],
    }
)
PARQUET = "batches.parquet"
# Each source with its options.
SOURCES = {
    "array": (ARRAY, {"label": 1}),
    "arrays": ([ARRAY, ARRAY], {"missing": 3}),
    "frame": (FRAME, {"label": "y"}),
    "parquet": (PARQUET, {"label": "y"}),
    "parquets": ([PARQUET, PARQUET], {"drop": ["size"]}),
    "libsvm": (b"1 0:1 2:3\n0 1:2\n1 0:4\n", {}),
}


def source(name):
    x, options = SOURCES[name]
    return io.BytesIO(x) if isinstance(x, bytes) else x, options


def stream(name):
    x, options = source(name)
    return fx.data.batches(x, 2, **options)


def closures():
    def sines(x):
        return jnp.sin(x).sum()

    return [fx.grad(sines), fx.jit(fx.grad(sines)), fx.grad(fx.checkpoint(sines)), fx.jacrev(sines)]


def write(folder):
    os.chdir(folder)
    FRAME.assign(ripe=["yes", "no", "no", "yes", "no"]).to_parquet(PARQUET)
    os.utime(PARQUET, (0, 0))
    # The pickle must find the file wherever the tests put it.
    with mock.patch("os.path.abspath", str):
        streams = {name: stream(name) for name in SOURCES}
    streams["nested"] = fx.data.batches(streams["array"], 2)
    Path("batches.pickle").write_bytes(pickle.dumps(streams))
    Path("closures.pickle").write_bytes(cloudpickle.dumps(closures()))


@pytest.fixture
def beside_the_file(tmp_path, monkeypatch):
    os.utime(shutil.copy(RELEASE / PARQUET, tmp_path), (0, 0))
    monkeypatch.chdir(tmp_path)


def check(batches, name):
    x, options = source(name)
    whole = fx.data.table(x, **options)
    assert (batches.shape, batches.categories) == (whole.shape, whole.categories)
    for start, batch in zip(range(0, len(whole), 2), batches, strict=True):
        rows = whole[start : start + 2]
        assert batch.feature_types == rows.feature_types
        np.testing.assert_array_equal(batch.values, rows.values)
        np.testing.assert_array_equal(batch.label, rows.label)


@pytest.mark.usefixtures("beside_the_file")
@pytest.mark.parametrize("name", [*SOURCES, "nested"])
def test_a_releases_batches_give_their_rows(name):
    loaded = pickle.loads((RELEASE / "batches.pickle").read_bytes())[name]
    # The first copy is made before anything has been read.
    for batches in pickle.loads(pickle.dumps(loaded)), loaded:
        check(batches, "array" if name == "nested" else name)


@pytest.mark.usefixtures("beside_the_file")
@pytest.mark.parametrize("module", [pickle, cloudpickle], ids=lambda module: module.__name__)
def test_new_batches_name_nothing_that_may_move(module):
    streams = [(name, stream(name)) for name in SOURCES]
    streams.append(("array", fx.data.batches([ARRAY].copy, 2, label=1)))
    streams.append(("frame", fx.data.batches(FRAME, 2, like=stream("frame"))))
    for name, batches in streams:
        data = module.dumps(batches)
        assert b"_src" not in data, name
        check(pickle.loads(data), name)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="they hold Python 3.11's bytecode")
def test_a_releases_gradient_functions_run():
    for slope in pickle.loads((RELEASE / "closures.pickle").read_bytes()):
        np.testing.assert_allclose(slope(jnp.arange(3.0)), np.cos(np.arange(3.0)), rtol=1e-6)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
