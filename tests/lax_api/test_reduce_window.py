"""The `reduce_window` operation, and the windows of a Python function."""

# ruff: noqa: E501 - a case is one line

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from expressions import check, table
from ferrax import _core, lax
from numpy.lib.stride_tricks import sliding_window_view
from oracle import assert_same, uniform

_rng = np.random.default_rng(0)
ARRAYS = {
    "ties": _rng.integers(0, 3, (2, 9, 40)).astype("float32"),
    "nans": _rng.choice([0, 1, 2, 3, 4, 5, 6, 7, np.nan], (2, 9, 40)).astype("float32"),
    "x": uniform(2, 9, 40),
    "i": _rng.integers(-99, 99, (9, 40), "int32"),
    "b": _rng.random((9, 40)) < 0.1,
}


@table("""
lax.reduce_window(ties, -np.inf, lax.max, (1, 2, 2), (1, 2, 2))
lax.reduce_window(ties, np.inf, lax.min, (1, 3, 3), (1, 2, 1), "SAME")
lax.reduce_window(ties, -np.inf, lax.max, (2, 5, 21), (1, 2, 3), "SAME")
lax.reduce_window(ties, -np.inf, lax.max, (1, 9, 40), (1, 1, 1))
lax.reduce_window(ties, -np.inf, lax.max, (1, 2, 3), (1, 1, 2), [(0, 0), (3, 1), (0, 4)], (1, 2, 3))
lax.reduce_window(nans, -np.inf, lax.max, (1, 2, 3), (1, 2, 2))
lax.reduce_window(nans, np.inf, lax.min, (1, 3, 3), (1, 2, 2), "SAME")
lax.reduce_window(nans, -np.inf, lax.max, (1, 3, 19), (1, 1, 2))
lax.reduce_window(x, 0.0, lax.add, (1, 2, 3), (1, 2, 5), "SAME")
lax.reduce_window(x, 0.0, lax.add, (1, 9, 40), (1, 1, 1))
lax.reduce_window(x, 0.0, lax.add, (1, 3, 20), (1, 2, 19), [(0, 0), (-1, 2), (3, -2)])
lax.reduce_window(x, 0.0, lax.add, (2, 3, 18), (1, 3, 1), [(1, 0), (0, 2), (-3, 0)], (3, 2, 1), (1, 2, 2))
""")
def test_gradients_with_ties_and_nans(source):
    check(source, ARRAYS, 1e-4, gradient=True)


@table("""
[lax.reduce_window(i, s, f, (2, 19), (1, 2), "SAME") for s, f in [(-1, lax.bitwise_and), (0, lax.bitwise_or), (0, lax.bitwise_xor)]]
[lax.reduce_window(b, s, f, (2, 3), (1, 2), "SAME") for s, f in [(True, lax.bitwise_and), (False, lax.bitwise_or), (False, lax.bitwise_xor)]]
lax.reduce_window(i, 1, lax.mul, (3, 3), (2, 2), "SAME"), lax.reduce_window(i, 50, lax.max, (2, 2), (1, 1))
lax.reduce_window(i, 0, lambda a, b: jnp.where(b > 60, b, a), (1, 21), (1, 2), "SAME")
fx.jvp(lambda x: lax.reduce_window(x, 1.0, lax.mul, (1, 2, 3), (1, 2, 1), "SAME"), (ties,), (x,))
fx.jvp(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2, 3), (1, 1, 1), "SAME", None, (1, 2, 3)), (ties,), (x,))
fx.jvp(lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2, 3), (1, 2, 2)), (nans,), (x,))
fx.jvp(fx.grad(lambda x: (lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3), (1, 2, 2), "SAME") ** 3).sum()), (ties,), (x,))
fx.grad(lambda x: lax.reduce_window(x, x.dtype.type(-np.inf), lax.max, (1, 2, 2), (1, 1, 1)).sum())(ties.astype("float16"))
""")
def test_reducers_and_higher_derivatives(source):
    check(source, ARRAYS, 1e-4)


def test_a_long_window_compiles_to_little():
    x = uniform(30_000)

    def running_max(x):
        return lax.reduce_window(x, -np.inf, lax.max, (10_001,), (1,))

    windows = sliding_window_view(x, 10_001)[::997]
    both = fx.jit(lambda x, t: fx.jvp(running_max, (x,), (t,)))
    greatest, place = both(x, np.arange(30_000, dtype="float32"))
    assert_same(greatest[::997], windows.max(1))
    np.testing.assert_array_equal(place[::997], windows.argmax(1) + 997 * np.arange(len(windows)))
    assert both.lower(x, x).compile().as_text().count("\n") < 2000


@pytest.mark.parametrize(("start", "reducer"), [(0.0, lax.add), (-np.inf, lax.max)])
def test_a_window_of_named_size(start, reducer):
    def gradient(x):
        def loss(x):
            whole = lax.reduce_window(x, start, reducer, (1, x.shape[1]), (1, 1))
            return (whole * lax.reduce_window(x, start, reducer, (1, 3), (1, 2), "SAME")).sum()

        return fx.grad(loss)(x)

    general = fx.jit(gradient, input_signature=[fx.Spec(("b", "n"))])
    for shape in [(1, 1), (2, 6), (3, 21)]:
        assert_same(general(uniform(*shape)), gradient(uniform(*shape)))


def test_a_program_names_its_pooling():
    def loss(x):
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3), (1, 2, 2), "SAME").sum()

    assert str(fx.make_jaxpr(fx.grad(loss))(ARRAYS["x"])).count("= reduce_window(") == 2


@pytest.mark.parametrize(
    "wrong",
    [
        {"reducer": "xor"},
        {"window_dimensions": (0,)},
        {"window_dimensions": (2**60,), "window_dilation": (2**50,)},
        {"window_strides": (1, 1)},
        {"base_dilation": (0,)},
        {"padding": ((2**56, 2**56),)},
    ],
    ids=str,
)
def test_wrong_parameters_are_refused(wrong):
    right = dict.fromkeys(
        ["window_dimensions", "window_strides", "base_dilation", "window_dilation"], (1,)
    )
    right |= {"reducer": "add", "padding": ((0, 0),)}
    assert _core.bind("reduce_window", jnp.ones(5), **right).shape == (5,)
    with pytest.raises((TypeError, ValueError)):
        _core.bind("reduce_window", jnp.ones(5), **right | wrong)
