"""Mapped loops, which run in blocks of lanes where that changes no lane's results."""

import os
import re
import subprocess
import sys

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from lane_programs import case
from oracle import agree, assert_same, uniform
from stopping import stopped_midway

SEEDS = range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", "0..52").split("..")))


def steps(function, *arguments):
    """The lines of the plan's main block."""
    text = fx.jit(function).lower(*arguments).compile().as_text().split("\n\n")[0]
    return "\n".join(line for line in text.splitlines() if not line.startswith(" "))


def runs_in_blocks(function, *arguments):
    """A loop over all lanes is a `while`, a kernel that runs in order, or a scan that carries."""
    main = steps(function, *arguments)
    return not re.search(r"= while |^repeat | in order ", main, re.MULTILINE)


def escape(lib, c):
    def going(state):
        return (state[0] < 40) & (abs(state[1]) < 2)

    return lib.lax.while_loop(going, lambda s: (s[0] + 1, s[1] * s[1] + c), (0, c))[0]


def collatz(lib, n):
    """Has a loop in a branch in a loop."""

    def halve(n):
        return lib.lax.while_loop(lambda n: n % 2 == 0, lambda n: n // 2, n)

    def step(state):
        return lib.lax.cond(state[0] % 2 == 1, lambda n: 3 * n + 1, halve, state[0]), state[1] + 1

    return lib.lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def orbit(lib, y, rates):
    def step(y, _):
        slope = lib.numpy.stack(
            [y[1] * rates[0], -lib.numpy.sin(y[0]), y[0] * y[1] - y[2] * rates[1]]
        )
        return y + 0.01 * slope, None

    return lib.lax.scan(step, y, length=60)[0]


def loss(lib, y, rates):
    return (orbit(lib, y, rates) ** 2).sum()


def climb(lib, x):
    def step(state):
        x = lib.numpy.where(state[1], state[0] + 0.25, state[0])
        return x, state[1] & (x < 9)

    return lib.lax.while_loop(lambda state: state[1].any(), step, (x, x < 9))[0]


RATES = np.array([1.0, 0.5], "float32")
MAPPED = {
    "while": (lambda lib, c: lib.vmap(lambda c: escape(lib, c))(c), uniform(1001) / 2),
    "grid": (
        lambda lib, c: lib.vmap(lib.vmap(lambda c: escape(lib, c)))(c),
        uniform(13, 301, dtype="complex64") / 2,
    ),
    "nested": (
        lambda lib, n: lib.vmap(lambda n: collatz(lib, n))(n),
        np.arange(1, 200, dtype="i4"),
    ),
    "few": (lambda lib, n: lib.vmap(lambda n: collatz(lib, n))(n), np.arange(25, 28, dtype="i4")),
    "scan": (lambda lib, y: lib.vmap(lambda y: orbit(lib, y, RATES))(y), uniform(301, 3)),
    "own gradients": (
        lambda lib, y: lib.vmap(lib.grad(lambda y: loss(lib, y, RATES)))(y),
        uniform(301, 3),
    ),
    "shared gradient": (
        lambda lib, y: lib.grad(lambda r: lib.vmap(lambda y: loss(lib, y, r))(y).mean())(RATES),
        uniform(301, 3),
    ),
    "by hand": (climb, uniform(5001)),
}


@pytest.mark.parametrize("name", MAPPED)
def test_independent_lanes_run_in_blocks(name):
    function, x = MAPPED[name]
    assert runs_in_blocks(lambda x: function(fx, x), x)
    agree(lambda lib, x: lib.jit(lambda x: function(lib, x))(x), x, tolerance=1e-4)


def test_lanes_that_wait_for_each_other_stay_together():
    def unmasked(x):
        return lax.while_loop(lambda x: (x < 9).any(), lambda x: x + 1, x)

    def counted(x):
        step = lambda s: (s[0] + 1, jnp.where(s[1] < 9, s[1] + 1, s[1]))  # noqa: E731
        return lax.while_loop(lambda s: (s[1] < 9).any(), step, (0, x))[0]

    x = np.arange(5000, dtype="int32") - 20
    assert not runs_in_blocks(unmasked, x)
    assert not runs_in_blocks(counted, x)
    np.testing.assert_array_equal(unmasked(x), x + 29)
    assert counted(x) == 29


def test_a_reshaped_mask_is_not_the_mask_that_votes():
    def run(mask, x):
        other = mask.reshape(2, 1000)

        def step(state):
            y = state[0]
            for _ in range(9):
                y = y * 3 + 1 + mask.T
            return jnp.where(other, y, state[0]), state[1] + 1

        return lax.while_loop(lambda state: mask.any() & (state[1] < 5), step, (x, 0))[0]

    mask, x = np.arange(2000).reshape(1000, 2) == 801, np.ones((2, 1000), "int32")
    np.testing.assert_array_equal(fx.jit(run)(mask, x) != 1, mask.reshape(2, 1000))


def test_lanes_that_stay_together_go_last_in_memory():
    def centred(y):
        step = lambda _, y: fx.vmap(lambda y: orbit(fx, y, RATES))(y - y.mean(0))  # noqa: E731
        return lax.fori_loop(0, 9, step, y)

    text = fx.jit(centred).lower(uniform(1000, 3)).compile().as_text()
    assert re.search(r"\[%\d+ \+ 2000\]", text)


def test_random_loops_agree_with_one_lane_at_a_time():
    for seed in SEEDS:
        mapped, plain, start = case(seed)
        for got, want in zip(mapped(start), plain(start), strict=True):
            np.testing.assert_array_equal(got, want, err_msg=f"seed {seed}")


def test_the_number_of_threads_changes_no_bit():
    code = (
        "import ferrax, numpy, test_lanes\n"
        "for f, x in test_lanes.MAPPED.values():\n"
        "    print(numpy.asarray(ferrax.jit(lambda x: f(ferrax, x))(x)).tobytes().hex())"
    )
    run = lambda threads: subprocess.check_output(  # noqa: E731
        [sys.executable, "-c", code],
        env=os.environ | {"FERRAX_NUM_THREADS": threads, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert run("1") == run("3")


@pytest.mark.parametrize("width", [1, 200_000])
def test_a_lane_that_never_ends_can_be_stopped(width):
    def spin(n):
        state = n, jnp.zeros(width)
        return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0], jnp.cos(s[1])), state)[1].sum()

    spinning = fx.jit(fx.vmap(spin))
    spinning(np.zeros(4, "int32"))
    with stopped_midway():
        spinning(np.array([1, 0, 0, 1], "int32"))


def test_a_long_map_gives_each_row_its_own_result():
    x = uniform(11, 150_000)
    actual = lax.map(lambda row: jnp.sort(jnp.sin(row))[::1000], x)
    assert_same(actual, np.sort(np.sin(x))[:, ::1000])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64", "int8"])
@pytest.mark.parametrize("lanes", [0, 1, 7, 67])
def test_each_lane_gets_what_it_would_alone(dtype, lanes):
    def run(count, x, nothing):
        def step(state):
            at, x, rows, nothing = state
            return at + 1, x[::-1] - x * x[0], rows.at[at].add(x), nothing * 2

        start = 0, x, jnp.zeros((200, 3), dtype), nothing
        return lax.while_loop(lambda state: state[0] < count, step, start)

    with fx.enable_x64():
        x = jnp.asarray(uniform(lanes, 3)).at[1:2].set(np.nan).at[2:3, 0].set(np.inf)
        arguments = np.arange(lanes) % 9, x.astype(dtype), jnp.zeros((lanes, 0))
        alone = lax.map(lambda one: run(*one), arguments)
        assert_same(fx.jit(fx.vmap(run))(*arguments), alone, tolerance=0)
