"""Stop and MemoryError keep donated state, under either kernel."""

import random
import time

import pytest
from live_kernel import LiveKernel

SETUP = """
import os, signal, numpy as np, ferrax as fx, ferrax.numpy as jnp
from ferrax import lax
step = fx.jit(lambda w, count: (w + 1, count + 1), donate_argnums=0)
def stopped_step(*state):
    state = step(*state)
    os.kill(os.getpid(), signal.SIGINT)
    return state
def counts(*arrays): return {int(count) for x in arrays for count in np.unique(x)}
"""


@pytest.fixture(scope="module", params=["ferrax", "python3"])
def either(request, tmp_path_factory):
    live = LiveKernel(tmp_path_factory.mktemp("kernel"), name=request.param)
    live.run(SETUP)
    yield live
    live.close()


def stop(kernel, code, delay):
    running = kernel.start(code)
    time.sleep(delay)
    kernel.interrupt()
    assert kernel.finish(running).ename == "KeyboardInterrupt"


def test_a_training_loop_keeps_its_state(either):
    either.run("w, count = step(jnp.zeros(50_000), 0)")
    moments = random.Random(0)
    for _ in range(8):
        stop(either, "while True: w, count = step(w, count)", moments.uniform(0.03, 0.05))
        assert either.run("len(counts(w, count))", stop_on_error=False).result == "1"


def test_an_endless_loop_keeps_the_state_from_before(either):
    either.run(
        "loop = fx.jit(lambda w, n: lax.while_loop(lambda w: w[0] != n, lambda w: w + 1, w), "
        "donate_argnums=0)\nw = loop(jnp.zeros(50_000), 2)"
    )
    stop(either, "w = loop(w, -1)", 0.1)
    assert either.run("counts(w)").result == "{2}"


@pytest.mark.parametrize("target", ["w", "other"])
def test_a_stop_in_the_last_call_fails_its_own_cell(either, target):
    either.run("w = jnp.zeros(9)")
    assert either.attempt(f"{target}, count = stopped_step(w, 0)").ename == "KeyboardInterrupt"
    assert either.run(f"counts({target}, count)").result == "{1}"


@pytest.mark.parametrize("size", [2**12, 2**23])
def test_running_out_of_memory_keeps_the_state(start_kernel, size):
    kernel = start_kernel(env={"FERRAX_MEMORY_LIMIT": "300MiB"})
    kernel.run(
        f"{SETUP}\n@fx.jit(donate_argnums=0)\n"
        "def logged(w):\n"
        "    w = w.at[0].add(1)\n"
        f"    return w, jnp.full({size}, w[0])\n"
        "w, history = jnp.zeros(50_000), []"
    )
    cell = kernel.attempt("while True:\n    w, log = logged(w)\n    history.append(log)")
    assert cell.ename == "MemoryError"
    kernel.run("count = len(history)\ndel history\nassert w[0] == count > 0")


def test_a_stop_inside_a_training_function_keeps_its_argument(either):
    either.run(
        "def train(w, count, steps):\n"
        "    for _ in range(steps):\n"
        "        w, count = step(w, count)\n"
        "    return w, count\n"
        "w, count = train(jnp.zeros(50_000), 0, 2)"
    )
    for _ in range(2):
        stop(either, "w, count = train(w, count, 10**9)", 0.1)
        assert either.run("counts(w, count)").result == "{2}"


def test_a_state_with_no_room_for_a_copy_is_still_donated(start_kernel):
    kernel = start_kernel(env={"FERRAX_MEMORY_LIMIT": "400MiB"})
    kernel.run(
        f"{SETUP}\ndef train(w):\n"
        "    for count in range(3):\n"
        "        w, _ = step(w, count)\n"
        "    return w\n"
        "w = jnp.zeros(50_000_000)\nw = train(w)\nassert w[0] == 3"
    )
