"""Sorts and running totals of single long lines, and long associative scans."""

import functools
import os
import subprocess
import sys

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax._src.transforms import associative_scan
from oracle import agree, assert_same, staged, uniform

LONG = 140_001


def long_lines():
    rng = np.random.default_rng(0)
    yield uniform(LONG)
    yield rng.choice(np.float32([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1]), LONG)
    yield np.zeros(LONG, "uint8")
    yield np.where(rng.random(LONG) < 0.9, np.int32(-(2**31)), 5)
    yield rng.random(LONG) < 0.3
    yield np.arange(LONG, 0, -1)
    yield uniform(LONG, dtype="complex128").round(1)


@pytest.mark.parametrize("x", list(long_lines()), ids=lambda x: x.dtype.name)
def test_a_long_sort_is_stable(x):
    with fx.enable_x64(True):
        order = np.argsort(x[::-2], kind="stable")
        np.testing.assert_array_equal(jnp.argsort(jnp.asarray(x)[::-2]), order)
        assert np.asarray(jnp.sort(x)).tobytes() == np.sort(x, kind="stable").tobytes()


def test_a_long_sort_by_two_keys():
    first, second = uniform(LONG).round(), uniform(LONG, seed=1).round(2)
    np.testing.assert_array_equal(jnp.lexsort((second, first)), np.lexsort((second, first)))


@pytest.mark.parametrize("dtype", ["int8", "int32", "float32", "float64", "complex64"])
@pytest.mark.parametrize("length", [1 << 17, LONG])
def test_long_running_sums(dtype, length):
    x = (9 * uniform(length, dtype="complex64")).round()
    x = (x if dtype == "complex64" else x.real).astype(dtype)
    with fx.enable_x64(True):
        np.testing.assert_array_equal(lax.cumsum(x), x.cumsum(dtype=dtype))
        backwards = lax.cumsum(jnp.asarray(x)[::-1], reverse=True)
        np.testing.assert_array_equal(backwards, x.cumsum(dtype=dtype)[::-1])


def test_results_do_not_depend_on_the_number_of_threads():
    program = """
import hashlib, ferrax as fx, ferrax.numpy as jnp, numpy as np
fx.config.update("jax_enable_x64", True)
x = np.random.default_rng(0).normal(size=300_007)
bins = jnp.zeros(50).at[(9 * x).astype(int)].add(x)
results = jnp.argsort(x.round(2)), jnp.argsort(x[1:].reshape(-1, 2), 0), jnp.cumsum(x), bins
print([hashlib.sha1(np.asarray(x).tobytes()).hexdigest() for x in results])
"""

    def run(threads):
        environment = {**os.environ, "FERRAX_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", program], env=environment)

    assert run("1") == run("5")


def recurrence(lib, decay, drive, **options):
    def combine(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    return lib.lax.associative_scan(combine, (decay, drive), **options)


@pytest.fixture
def gpus(monkeypatch):
    """The GPUs that seem to have been used, whatever earlier tests did."""
    used = []
    monkeypatch.setattr(associative_scan, "used_devices", lambda: ["cpu", *used])
    return used


def has_loop(function, *xs):
    return "= scan" in str(fx.make_jaxpr(function)(*xs))


@pytest.mark.parametrize(
    ("shape", "dtype", "is_loop"),
    [
        ((100, 8), "float32", True),
        ((5000, 8), "int32", True),
        ((5000, 8), "float32", True),
        ((100, 8), "float64", True),
        ((5000, 8), "float64", False),
        ((100, 8), "bfloat16", False),
        ((100, 2), "float32", False),
        ((20, 8), "float32", False),
    ],
)
def test_a_staged_associative_scan_is_a_loop_if_that_is_quick_and_accurate(
    shape, dtype, is_loop, gpus
):
    with fx.enable_x64(dtype == "float64"):
        x = jnp.ones(shape, dtype)
        assert has_loop(functools.partial(recurrence, fx), x, x) == is_loop


def test_an_associative_scan_that_may_run_on_a_gpu_is_a_tree(gpus):
    x, jitted = jnp.ones((100, 8)), fx.jit(functools.partial(recurrence, fx))
    assert has_loop(jitted, x, x)
    assert not has_loop(fx.trace_program(jitted, x, x), x, x)
    gpus.append("gpu:0")
    assert not has_loop(functools.partial(recurrence, fx), x, x)


@pytest.mark.parametrize(
    ("name", "mean", "spread"),
    [("add", 0.1, 0), ("add", 1000, 1), ("multiply", 1.001, 1e-4), ("logaddexp", -1e4, 1)],
)
def test_errors_do_not_add_up_along_an_associative_scan(name, mean, spread):
    x = mean + spread * uniform(4096, 8)
    totals = fx.jit(functools.partial(lax.associative_scan, getattr(jnp, name)))(x)
    np.testing.assert_allclose(totals, getattr(np, name).accumulate(x, dtype="float64"), 5e-7)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_combines_matrices_flags_and_what_it_closes_over(reverse, gpus):
    def run(shift, *elements):
        def combine(first, second):
            product = jnp.einsum("tij,tjk->tik", first[0], second[0])
            total = jnp.where(second[2][:, None], second[1], first[1] + second[1] + shift)
            return product, total, first[2] | second[2]

        return lax.associative_scan(combine, elements, reverse)

    xs = uniform(3), np.eye(2, dtype="f4") + uniform(41, 2, 2) / 9, uniform(41, 3), uniform(41) > 1
    assert has_loop(run, *xs)
    assert_same(fx.jit(run)(*xs), run(*xs), tolerance=1e-5, scale=10)


def test_an_eager_associative_scan_sees_numbers():
    def add(x, y):
        return jnp.asarray(np.add(x, y))

    assert_same(lax.associative_scan(add, jnp.ones((40, 8))), np.ones((40, 8), "f4").cumsum(0))


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [((5, 33), "complex64", {"axis": 1, "reverse": True}), ((35, 6), "float32", {})],
)
def test_the_loop_and_its_gradient_agree_with_the_tree(shape, dtype, options):
    def run(lib, *xs):
        def loss(*xs):
            totals = recurrence(lib, *xs, **options)
            return (abs(totals[1]) ** 2).sum(), totals

        return lib.grad(loss, (0, 1), has_aux=True)(*xs)

    xs = uniform(*shape, dtype=dtype) / 3, uniform(*shape, dtype=dtype, seed=1)
    assert_same(fx.jit(functools.partial(run, fx))(*xs), run(fx, *xs), tolerance=1e-4, scale=10)
    agree(lambda lib, *xs: staged(lib, functools.partial(recurrence, lib, **options))(*xs), *xs)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_of_every_length_put_nan_last(side):
    values = np.float32([-np.inf, -1, -0.0, 0, 1, 1, 1, 2, 3, np.inf, np.nan, np.nan])
    wanted = np.append(values, np.float32([-2, 0.5, 9]))
    for length in range(13):
        for a in (values[:length], values[12 - length :]):
            found = jnp.searchsorted(a, wanted, side)
            assert_same(found, np.searchsorted(a, wanted, side).astype("int32"))
