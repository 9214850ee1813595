"""Global and thread-local JitState."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest

GLOBAL, LOCAL = fx.config.global_state(), fx.config.thread_local_state()


@pytest.fixture(autouse=True)
def restore_globals():
    yield
    fx.config.on_thread_init(None)
    GLOBAL.disable_jit = GLOBAL.enable_x64 = False
    GLOBAL.default_device = GLOBAL.extra_jit_context = GLOBAL.post_hook = None


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def float_dtype():
    return jnp.asarray(1.0).dtype


def test_a_thread_overrides_the_global_and_passes_nothing_on():
    fx.config.update("jax_enable_x64", True)
    assert (GLOBAL.enable_x64, LOCAL.enable_x64, fx.config.jax_enable_x64) == (True, None, True)
    with fx.enable_x64(False):
        assert (float_dtype(), in_thread(float_dtype)) == (np.float32, np.float64)
    assert (float_dtype(), LOCAL.enable_x64) == (np.float64, None)


def test_disable_jit_leaves_arguments_alone():
    f = fx.jit(lambda x: x)
    with fx.disable_jit():
        assert f("text") == "text"
        assert isinstance(in_thread(lambda: f(1)), fx.Value)
    GLOBAL.disable_jit = True
    assert fx.config.swap_disable_jit(False) is None
    assert isinstance(f(1), fx.Value)
    assert fx.config.swap_disable_jit(None) is False
    assert type(f(1)) is int


@pytest.mark.parametrize(
    "context",
    [
        fx.enable_x64,
        lambda: fx.default_device("cpu"),
        lambda: fx.jit_context(("a", 1)),
        lambda: fx.default_matmul_precision("highest"),
        lambda: fx.numpy_dtype_promotion("strict"),
        lambda: fx.numpy_rank_promotion("raise"),
        lambda: fx.threefry_partitionable(False),
    ],
)
def test_these_are_in_the_cache_key(context):
    calls = []
    f = fx.jit(lambda: calls.append(0))
    for _ in range(2):
        f()
        with context():
            f()
    assert len(calls) == 2


def test_both_extra_contexts_apply():
    calls = []
    f = fx.jit(lambda: calls.append(0))
    for outer, inner in [("a", None), (None, "a"), ("a", "b"), ("c", "b"), ("a", "b"), ("a", None)]:
        GLOBAL.extra_jit_context = outer
        with fx.jit_context(inner):
            f()
    assert len(calls) == 4


def test_the_post_hook_follows_every_top_level_call():
    seen = []
    inner = fx.jit(lambda x: x.mean())
    f = fx.jit(lambda x, y: inner(x) + y)
    GLOBAL.post_hook = lambda *call: seen.append(call)
    f(1.0, y=2.0), f(1.0, y=3.0)
    assert seen == [(f, (1.0,), {"y": 2.0}, 3), (f, (1.0,), {"y": 3.0}, 4)]
    traces = fx.stats()["traces"]
    with fx.post_hook(lambda *call: seen.append("local")):
        f(1.0, y=2.0)
    assert (seen[2:], fx.stats()["traces"]) == (["local"], traces)


def test_the_initializer_runs_once_for_each_thread():
    threads = []

    def initialize():
        threads.append(threading.current_thread())
        LOCAL.enable_x64 = True

    float_dtype()
    fx.config.on_thread_init(initialize)
    assert [in_thread(lambda: [float_dtype(), float_dtype()]) for _ in range(2)] == [
        [np.float64] * 2
    ] * 2
    assert float_dtype() == np.float32
    assert len(threads) == len(set(threads)) == 2


def test_threads_trace_and_run_at_once():
    f = fx.jit(fx.grad(lambda x: (jnp.tanh(x) ** 2).sum()))

    def work(size):
        x = np.linspace(0, 1, 50_000 + size % 5, dtype="f4")
        return np.allclose(f(x), 2 * np.tanh(x) / np.cosh(x) ** 2, atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100)))


def test_promotion_modes():
    with fx.numpy_dtype_promotion("strict"):
        assert (jnp.ones(2) * 2).dtype == np.float32
        with pytest.raises(ValueError, match="strict"):
            jnp.ones(2) + jnp.ones(2, int)
    with fx.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="ranks"):
        jnp.ones(2) + jnp.ones((2, 2))


def test_bad_options():
    with pytest.raises(AttributeError, match="jax_nonsense"):
        fx.config.update("jax_nonsense", 1)
    with pytest.raises(ValueError, match="standard"):
        fx.config.update("jax_numpy_dtype_promotion", "loose")


@pytest.mark.parametrize(
    "spec",
    [
        "cpu",
        "@numpy",
        -1,
        "-1",
        "native",
        "native:0",
        "@intel64",
        np,
        ("native", 0),
        fx.devices()[0],
    ],
)
def test_cpu_specs(spec):
    assert fx.get_device(spec) is fx.devices()[0]
    placed = fx.device_put({"a": np.ones(2)}, spec)["a"]
    assert placed.committed and (placed + 1).committed and placed.device.xp is jnp


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        (99, RuntimeError),
        ("99", RuntimeError),
        ("@cupy:99", RuntimeError),
        ("cuda:99", RuntimeError),
        ("@cupy", ValueError),
        ("tpu", ValueError),
        (1.5, TypeError),
        (True, TypeError),
    ],
)
def test_other_specs_never_fall_back(spec, error):
    with pytest.raises(error):
        jnp.zeros(2, device=spec)


def started_with(**variables):
    code = (
        "import ferrax as fx; print(fx.config.x64_enabled, fx.config.jax_debug_nans, fx.devices())"
    )
    environment = os.environ | {"FERRAX_DEVICE": ""} | variables
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    return (done.stdout + done.stderr).decode()


def test_options_come_from_the_environment():
    output = started_with(JAX_ENABLE_X64="yes", JAX_DEBUG_NANS="T", JAX_PLATFORMS="tpu,cpu")
    assert output == "True True [CpuDevice(id=0)]\n"


@pytest.mark.parametrize(
    ("variable", "value"),
    [("JAX_ENABLE_X64", "2"), ("JAX_DEFAULT_PRNG_IMPL", "rbg"), ("JAX_PLATFORMS", "tpu")],
)
def test_a_variable_that_cannot_be_honoured_is_named(variable, value):
    assert f"comes from {variable}={value}." in started_with(**{variable: value})


def test_a_patched_name_survives_the_lookup_of_a_missing_one(monkeypatch):
    monkeypatch.setattr(fx, "jit", abs)
    assert not hasattr(fx, "nonsense") and fx.jit is abs


def test_an_option_of_which_none_is_a_value_can_be_overridden_with_it():
    name = "jax_default_matmul_precision"
    try:
        fx.config.update(name, "high")
        with fx.default_matmul_precision(None):
            with fx.default_matmul_precision("bfloat16"):
                assert fx.config.read(name) == "bfloat16"
            assert fx.config.read(name) is None
        assert fx.config.read(name) == "high"
        with pytest.raises(ValueError, match=r"one of \(None, 'default', .*\), but got 'low'"):
            fx.config.update(name, "low")
    finally:
        fx.config.update(name, None)


@pytest.mark.parametrize("name", ["enable_x64", "debug_nans", "log_compiles", "no_tracing"])
def test_a_manager_reads_its_option_and_sets_it_for_one_thread(name):
    manager = getattr(fx, name)
    with manager(True), ThreadPoolExecutor(1) as pool:
        assert (manager.name, manager.value, manager.get_global()) == (f"jax_{name}", True, False)
        assert not pool.submit(lambda: manager.value).result()
    assert not manager.value


def test_a_user_context_is_part_of_the_key_of_jit_and_of_loops():
    scale = fx.make_user_context(1)

    def body(x, _):
        return x * scale.value, None

    def results():
        return [int(jitted(1)), int(fx.lax.scan(body, 1, length=1)[0])]

    jitted = fx.jit(lambda x: body(x, None)[0])
    assert results() == [1, 1]
    with scale(2), fx.jit_context("other"):
        assert results() == [2, 2] and LOCAL.extra_jit_context == "other"
    scale.set_global(3)
    assert results() == [3, 3]
    scale.set_global(1)
    assert results() == [1, 1]


def test_a_user_context_tells_equal_values_of_different_types_apart():
    scale = fx.make_user_context(1)
    f = fx.jit(lambda x: x * scale.value)
    for value in (2.0, 2, True, 1.0):
        with scale(value):
            assert f(jnp.int32(1)).dtype == (jnp.int32(1) * value).dtype


def test_a_pickled_user_context_keeps_its_global_value():
    scale = fx.make_user_context(1)
    scale.set_global(5)
    data = pickle.dumps(scale)
    scale.set_global(1)
    assert b"_src" not in data and pickle.loads(data).value == 5


def test_no_tracing_refuses_only_a_new_signature():
    f = fx.jit(lambda x: x + 1)
    f(1)
    with fx.no_tracing():
        assert f(2) == 3
        with pytest.raises(RuntimeError, match="no_tracing"):
            f(2.0)


def test_sums_of_half_floats_can_be_forbidden():
    x = jnp.ones((1, 3), "bfloat16")
    with fx.allow_f16_reductions(False):
        assert fx.lax.reduce_sum(x, [0]).shape == (3,) and x.sum() == 3
        with pytest.raises(ValueError, match="allow_f16_reductions"):
            fx.lax.reduce_sum(x, [1])


def test_the_environment_is_described(monkeypatch):
    monkeypatch.setenv("JAX_SOME_OPTION", "7")
    text = fx.print_environment_info(return_string=True)
    assert f"numpy:  {np.__version__}" in text and "JAX_SOME_OPTION=7" in text
