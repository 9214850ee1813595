"""Pickles, and a real Dask cluster."""

import copy
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import cloudpickle
import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import xgboost
from distributed import Client, LocalCluster
from oracle import assert_same, uniform

X, W = uniform(64, 5), uniform(5, 3)


def sent(x):
    return pickle.loads(cloudpickle.dumps(x))


def sample_arrays():
    x = jnp.arange(6.0).reshape(2, 3)
    return [x, x.T[::2], x.astype("bfloat16"), x > 2, jnp.asarray(1.5), x[:0], fx.random.key(7)]


def assert_same_arrays(found, expected):
    assert list(map(repr, found)) == list(map(repr, expected))


def test_arrays_travel_out_of_band():
    arrays, buffers = sample_arrays(), []
    pickled = pickle.dumps(arrays, 5, buffer_callback=buffers.append)
    assert len(buffers) == len(arrays)
    assert np.shares_memory(np.asarray(buffers[0]), arrays[0].numpy())
    assert_same_arrays(pickle.loads(pickled, buffers=buffers), arrays)


def test_an_array_has_its_methods_in_a_process_that_imported_nothing():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).at[0].set(5).sum())"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(jnp.ones(3)))
    assert float(printed) == 7


def test_a_stored_pickle_opens():
    arrays, program = pickle.loads(
        Path(__file__).with_name("arrays_and_program.pickle").read_bytes()
    )
    assert_same_arrays(arrays, sample_arrays())
    assert program({"x": [1.0, 2.0]}).tolist() == [3, 6]


def test_a_function_that_arrives_again_is_not_traced_again():
    rate = 0.5
    step = fx.jit(lambda w: w * rate)
    before = fx.stats()["traces"]
    assert [float(sent(step)(4.0)) for _ in range(3)] == [2, 2, 2]
    assert fx.stats()["traces"] == before + 1
    rate = 0.25
    assert float(sent(step)(4.0)) == 1
    assert copy.deepcopy(step) is step


def test_a_function_that_calls_itself_travels():
    def power(x, n):
        return x * jitted(x, n - 1) if n else 1.0

    jitted = fx.jit(power, static_argnums=1)
    assert float(sent(jitted)(2.0, 3)) == 8


def test_refs_stay_behind():
    total = fx.new_ref(jnp.zeros(()))

    @fx.jit
    def add(x):
        total[...] += x

    with pytest.raises(TypeError, match="send its contents"):
        sent(add)


def test_a_program_keeps_its_structure_and_derivatives():
    def predict(x, scale):
        return {"y": (jnp.tanh(x @ W) * scale["by"],)}

    program = fx.trace_program(predict, fx.Spec((None, 5)), {"by": fx.Spec(())})
    for copied in sent(program), sent(program.compile()):
        assert_same(copied(X[:7], scale={"by": 2.0})["y"][0], np.tanh(X[:7] @ W) * 2)
    slope = fx.grad(lambda x, f: f(x, {"by": 2.0})["y"][0].sum())
    assert_same(slope(X, sent(program)), np.asarray(slope(X, predict)))


def test_a_program_takes_its_custom_derivatives_along():
    rectify = fx.custom_jvp(lambda x: jnp.maximum(x, 0))
    rectify.defjvps(lambda tangent, y, x: tangent)
    copied = sent(sent(fx.trace_program(rectify, fx.Spec((None,)))))
    assert fx.vmap(copied)(jnp.array([[-1.0, 2.0]])).tolist() == [[0, 2]]
    assert fx.grad(lambda x: copied(x).sum())(jnp.array([-1.0, 0.0])).tolist() == [1, 1]
    with pytest.raises(TypeError, match="static style"):
        sent(fx.Program())


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def test_everything_runs_on_workers_with_a_warm_cache(client):
    weights = jnp.asarray(W)
    booster = xgboost.train({"max_depth": 2}, xgboost.DMatrix(X, X[:, 0]), 3)
    functions = [
        fx.jit(lambda x: jnp.sin(x @ weights)),
        fx.trace_program(lambda x: jnp.cos(x @ weights), fx.Spec((None, 5))),
        fx.trees.load(bytes(booster.save_raw())).predict,
    ]
    batches = jnp.split(jnp.asarray(X), 8)
    for function in functions:
        before = client.run(fx.stats)
        for _ in range(2):
            found = client.gather(client.map(function, batches, pure=False))
            assert_same(found, [np.asarray(function(x)) for x in batches], tolerance=0)
        for worker, after in client.run(fx.stats).items():
            assert after["traces"] - before[worker]["traces"] <= 1
            assert after["compiles"] - before[worker]["compiles"] <= 2


def test_64_bits_survive_workers_that_lack_x64(client):
    with fx.enable_x64():
        x = jnp.array([1 + 1e-12])
    there = client.scatter(x)
    assert client.submit(lambda x: x.tolist(), there).result() == [1 + 1e-12]
    assert there.result().tolist() == [1 + 1e-12]


def test_a_sweep_on_workers_sees_each_rate(client):
    settings = {"rate": 1.0}
    step = fx.jit(lambda w: w * settings["rate"])

    def trial(rate):
        settings["rate"] = rate
        return float(step(1.0))

    rates = [1.0, 0.5, 0.25, 1.0, 2.0, 0.5]
    assert client.gather(client.map(trial, rates, pure=False)) == rates


def test_gradients_survive_the_death_of_a_worker(client, tmp_path):
    gradient = fx.jit(fx.grad(lambda w, x: (jnp.tanh(x @ w) ** 2).mean()))
    shards, marker = jnp.split(jnp.asarray(X), 8), tmp_path / "died"

    def on_worker(x, w, dies):
        if dies and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return gradient(w, x)

    here = there = jnp.asarray(W)
    for step in range(4):
        here -= sum(gradient(here, x) for x in shards)
        futures = [
            client.submit(on_worker, x, there, (step, number) == (1, 5))
            for number, x in enumerate(shards)
        ]
        there -= sum(client.gather(futures))
    assert marker.exists()
    np.testing.assert_array_equal(there, here)
