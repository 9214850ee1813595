"""Nests of loops and branches, which become one kernel."""

import os
import re
import subprocess
import sys

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from nest_programs import FERRAX, PLAIN, Writer
from stopping import stopped_midway

SEEDS = range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", "0..150").split("..")))


def plan(function, *arguments):
    text = fx.jit(function).lower(*arguments).compile().as_text()
    return text.split("\n\n")[0]


def is_one_kernel(function, *arguments):
    return not re.search(r"= (scan|while|cond) ", plan(function, *arguments))


def test_random_nests_agree_with_plain_python():
    for seed in SEEDS:
        writer = Writer(seed)
        nest, state = (writer.loop if seed % 2 else writer.scan)(2), writer.start()
        arrays = [jnp.asarray(array) for array in state]
        actual = fx.jit(lambda state, nest=nest: nest(FERRAX, state))(arrays)
        for got, want in zip([*actual, *arrays], [*nest(PLAIN, list(state)), *state], strict=True):
            np.testing.assert_array_equal(got, want, err_msg=f"seed {seed}")


def test_the_interpreter_runs_them_too():
    code = "import test_nests; test_nests.test_random_nests_agree_with_plain_python()"
    settings = {"FERRAX_CPU_CODE": "portable", "FERRAX_TEST_SEEDS": "1000..1050"}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def collatz(n):
    def step(state):
        n, seen, count = state
        halve = lambda: (n // 2, seen)  # noqa: E731
        n, seen = lax.cond(n % 2 == 0, halve, lambda: (3 * n + 1, seen.at[n % 500].add(1)))
        return n, seen, count + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, jnp.zeros(500, int), 0))[1:]


def test_a_nest_with_branches_and_routines_is_one_kernel():
    def f(w, starts):
        def step(x, n):
            seen, count = collatz(n)
            return jnp.tanh(x @ w) + jnp.fft.ifft(jnp.sort(seen)[-40:]).real, count

        return lax.scan(step, jnp.ones((40, 40)), starts)[1]

    arguments = jnp.eye(40), jnp.array([27, 1, 6])
    assert is_one_kernel(f, *arguments)
    assert fx.jit(f)(*arguments).tolist() == [111, 0, 8]


def test_a_map_of_loops_is_shared_between_threads():
    def f(starts):
        return lax.map(lambda n: collatz(n)[1], starts)

    starts = jnp.arange(1, 10_001)
    assert is_one_kernel(f, starts)
    assert re.search(r"over 10000 on", plan(f, starts))
    counts = fx.jit(f)(starts)
    assert (int(counts.max()), int(counts.argmax()) + 1) == (261, 6171)


def test_large_arrays_that_trade_places_are_not_copied():
    def f(a, b):
        def step(i, pair):
            return lax.cond(i % 3 == 0, lambda: pair[::-1], lambda: (pair[0].at[i].add(1), pair[1]))

        return lax.fori_loop(0, 10, step, (a, b))

    assert is_one_kernel(f, jnp.zeros(100), jnp.zeros(100))
    assert not is_one_kernel(f, jnp.zeros(50_000), jnp.zeros(50_000))


@pytest.mark.parametrize("outer", ["scan", "map", "while"])
def test_an_endless_inner_loop_can_be_stopped(outer):
    def endless(x):
        return lax.while_loop(lambda x: x < 2, jnp.sin, x)

    nests = {
        "scan": lambda xs: lax.scan(lambda total, x: (total + endless(x), None), 0.0, xs)[0],
        "map": lambda xs: lax.map(endless, xs),
        "while": lambda xs: lax.while_loop(lambda x: x < 9, lambda x: endless(x) + 1, xs[0]),
    }
    assert is_one_kernel(nests[outer], jnp.ones(5000))
    with stopped_midway():
        fx.jit(nests[outer])(jnp.ones(5000))


def test_callbacks_run_in_order_once_each_and_keep_their_operands():
    log = []

    def test(x):
        fx.debug.callback(lambda x: log.append(("test", x)), x, ordered=True)
        return x[0] < 2

    def step(x):
        tell = lambda: fx.debug.callback(lambda x: log.append(("odd", x)), x[::-1], ordered=True)  # noqa: E731
        lax.cond(x[0] % 2 == 1, tell, lambda: None)
        return x + 1

    def inner(x):
        return lax.while_loop(test, step, x)

    expected = [("test", [0, 1]), ("test", [1, 2]), ("odd", [2, 1]), ("test", [2, 3])]
    nested = lambda x: lax.fori_loop(0, 2, lambda _, x: inner(x), x)  # noqa: E731
    assert is_one_kernel(nested, jnp.arange(2))
    for function, more in (inner, []), (nested, [("test", [2, 3])]):
        log.clear()
        fx.jit(function)(jnp.arange(2))
        assert [(name, x.tolist()) for name, x in log] == expected + more


def test_a_failing_callback_ends_the_kernel_and_loses_no_donated_array():
    calls = []

    def refuse(i):
        calls.append(int(i))
        if i == 3:
            raise LookupError("three")

    def f(x):
        return lax.fori_loop(0, 9, lambda i, x: fx.debug.callback(refuse, i) or x.at[i].set(7), x)

    x = jnp.zeros(1000)
    assert is_one_kernel(f, x)
    with pytest.raises(Exception, match="three"):
        fx.jit(f, donate_argnums=0)(x)
    assert calls == [0, 1, 2, 3]
    assert not x.any()


def test_a_callback_may_run_another_nest():
    inner = fx.jit(lambda n: lax.map(lambda n: collatz(n)[1], n))

    def f(starts):
        def step(total, n):
            return total + fx.pure_callback(inner, n, n).sum() + collatz(n[0])[1], None

        return lax.scan(step, 0, starts)[0]

    assert fx.jit(f)(jnp.array([[27, 6], [6, 1]])) == 111 + 8 + 111 + 8 + 8


def test_more_state_than_the_stack_holds_is_still_machine_code():
    def f(parts):
        def step(_, parts):
            return [parts[at - 1] + part[::-1] for at, part in enumerate(parts)]

        return lax.fori_loop(0, 3, step, parts)

    parts = np.arange(4000 * 4, dtype="float32").reshape(4000, 4)
    assert re.match(r"(\d+) of \1 kernels", plan(f, list(parts)))
    expected = parts
    for _ in range(3):
        expected = np.roll(expected, 1, 0) + expected[:, ::-1]
    np.testing.assert_array_equal(fx.jit(f)(list(parts)), expected)
