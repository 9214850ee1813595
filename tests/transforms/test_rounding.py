"""Two copies of an expression agree, wherever and however each is computed."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from expressions import table
from ferrax import lax, nn
from oracle import assert_same, uniform
from time_limit import time_limit

X, Y, Z = (uniform(203, seed=seed) for seed in range(3))
POSITIVE = np.exp(np.random.default_rng(0).normal(size=16_384)).astype("float32")


def function_of(source):
    return lambda x, y, z: eval(source, {"jnp": jnp, "lax": lax, "nn": nn, "x": x, "y": y, "z": z})


@table("""
    x * y + z, z - x * y, x * y - z * x, 0.1 * x + 0.3 * y + 2, x**3 - y, (x * y + z) * (x * y)
    x / y + z, x / 3 + 1, x % y, x // y, jnp.sqrt(x * x + y * y), lax.rsqrt(x * x + 1) * y + z
    jnp.exp(x) + y, jnp.tanh(x) * y + 1, jnp.log(x * x) - z, abs(x) ** y, x**2.0 + y, jnp.sinh(x)
    jnp.sin(x * jnp.where(z > 1.9, 1e7, 1)), jnp.cosh(x * jnp.where(z > 1.9, 50, 1))
    abs(x) ** jnp.where(z > 1.9, y, 3), abs(x) ** jnp.round(y)
    nn.gelu(x) + y, nn.softplus(x) - y, lax.erf(x) * y - z, jnp.hypot(x, y) + z, jnp.arctan2(x, y)
    (lax.complex(x * 1.0, y) * lax.complex(y, z)).imag + x
""")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_elementwise_value_has_the_same_bits_everywhere(source, dtype):
    f = function_of(source)
    with fx.enable_x64():
        arrays = [jnp.asarray(x, dtype) for x in (X, Y, Z)]
        eager = f(*arrays)
        assert_same(fx.jit(f)(*arrays), eager, 0)
        assert_same(fx.jit(fx.vmap(f))(*arrays), eager, 0)
        assert_same(lax.map(lambda row: f(*row), arrays), eager, 0)
        shifted = fx.jit(f)(*(x[5::2] for x in arrays))
        assert_same(shifted, fx.tree.map(lambda x: x[5::2], eager), 0)


@table("""
    x * 0.1 - x * 0.1
    x * y + (-x) * y
    jnp.minimum(x * 1e4 - jnp.floor(x * 1e4), 0)
    (x * 1e10 - (x * 1e10).max()).max()
    jnp.cross(jnp.stack([x, y, z], 1), jnp.stack([x, y, z], 1))
    (lax.complex(x, y) * lax.complex(x, -y)).imag
    jnp.sqrt(jnp.mean(x[:, None] ** 2, 1) - jnp.mean(x[:, None], 1) ** 2)
""")
def test_what_cancels_is_zero(source):
    assert not fx.jit(function_of(source))(X, Y, Z).any()


@pytest.mark.parametrize("size", [7, 300_000])
@pytest.mark.parametrize("wrap", [lambda f: f, fx.checkpoint], ids=["plain", "checkpoint"])
def test_a_recomputed_value_still_equals_its_maximum(size, wrap):
    @fx.custom_vjp
    def top(x, y):
        return (x * y + 0.3).max()

    def backward(saved, cotangent):
        x, y, best = saved
        product = x * y
        return jnp.where(product + 0.3 == best, cotangent * y, 0), 0 * product

    top.defvjp(lambda x, y: (best := top(x, y), (x, y, best)), backward)
    slope = fx.grad(wrap(top))
    for seed in range(6):
        x, y = uniform(size, seed=seed), uniform(size, seed=seed + 10)
        expected = np.where(np.arange(size) == np.argmax(x * y), y, 0)
        assert_same([slope(x, y), fx.jit(slope)(x, y)], [expected, expected], 0)


def is_far(x, a):
    return abs(x**3 - a) > 1e-5 * a


def newton_step(x, a):
    return x - (x**3 - a) / (3 * x * x)


def cube_root(a):
    return lax.while_loop(lambda x: is_far(x, a), lambda x: newton_step(x, a), a)


def test_mapped_newton_steps_end():
    with time_limit():
        roots = fx.jit(fx.vmap(cube_root))(POSITIVE)
        assert_same(roots, np.cbrt(POSITIVE))
        assert_same(roots, lax.map(cube_root, POSITIVE), 0)
        assert_same(fx.vmap(fx.vmap(cube_root))(POSITIVE.reshape(64, -1)).ravel(), roots, 0)
        slopes = fx.jit(fx.vmap(fx.jacfwd(cube_root)))(POSITIVE)
        assert_same(slopes, 1 / (3 * np.cbrt(POSITIVE) ** 2), 1e-2)


def test_newton_steps_that_are_masked_by_hand_end():
    def step(x):
        return jnp.where(is_far(x, POSITIVE), newton_step(x, POSITIVE), x)

    with time_limit():
        roots = lax.while_loop(lambda x: is_far(x, POSITIVE).any(), step, POSITIVE)
    assert_same(roots, np.cbrt(POSITIVE))


def test_a_mapped_loop_tests_each_state_once():
    calls = []

    def is_small(x):
        calls.append(x)
        return x < 3

    def goes_on(x):
        return fx.pure_callback(is_small, fx.Spec((), bool), x, vmap_method="expand_dims")

    ends = fx.vmap(lambda x: lax.while_loop(goes_on, lambda x: x + 1, x))(jnp.array([0, 2, 5]))
    assert ends.tolist() == [3, 3, 5]
    assert [x.tolist() for x in calls] == [[0, 2, 5], [1, 3, 5], [2, 3, 5], [3, 3, 5]]


def collatz_steps(n):
    """Never ends for 0."""

    def step(state):
        n, count = state
        return jnp.where(n % 2, 3 * n + 1, n // 2), count + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def steps_if_positive(n):
    return lax.cond(n > 0, fx.jit(collatz_steps), lambda n: -1, n)


def steps_of_all_up_to(n):
    def step(state):
        return state[0] - 1, state[1] + collatz_steps(state[0])

    return lax.while_loop(lambda state: state[0] > 0, step, (n, 0))[1]


@pytest.mark.parametrize("function", [steps_if_positive, steps_of_all_up_to])
@pytest.mark.parametrize("starts", [[[0, 6], [3, 0]], [[0, 0], [0, 0]], [[0, 0], [7, 1]]])
def test_an_example_does_not_enter_a_loop_that_it_would_not_reach(function, starts):
    expected = [[int(function(n)) for n in row] for row in starts]
    with time_limit():
        assert fx.vmap(function)(jnp.array(starts[0])).tolist() == expected[0]
        assert fx.jit(fx.vmap(fx.vmap(function)))(jnp.array(starts)).tolist() == expected
        assert fx.vmap(function)(jnp.zeros(0, int)).shape == (0,)


def test_a_mapped_branch_with_a_loop_has_its_gradient():
    def f(x, scale):
        def scaled(x):
            return jnp.sqrt(x) * scale * collatz_steps(x.astype(int))

        return lax.cond(x >= 1, scaled, jnp.sin, x)

    def total(x, scale):
        return fx.vmap(f, (0, None))(x, scale).sum()

    x = jnp.array([0.0, 6.5, -2.0, 3.0])
    with time_limit():
        each = lax.map(lambda x: fx.grad(f, (0, 1))(x, 2.0), x)
        assert_same(fx.grad(total, (0, 1))(x, 2.0), (each[0], each[1].sum()))
        assert_same(fx.vmap(fx.grad(f, (0, 1)), (0, None))(x, 2.0), each)
