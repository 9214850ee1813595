"""`custom_vmap` and `sequential_vmap`."""

import importlib

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax.custom_batching import custom_vmap, sequential_vmap
from oracle import agree

X = np.linspace(0.1, 1.2, 12, dtype="float32").reshape(3, 4)


def telling(lib):
    """A function whose rule computes something else, which shows where the rule is used."""
    weight = lib.numpy.float32(2)
    f = importlib.import_module(f"{lib.__name__}.custom_batching").custom_vmap(
        lambda x, y: lib.numpy.sin(x) * y * weight
    )
    f.def_vmap(lambda size, flags, x, y: (lib.numpy.cos(x) * y, any(flags)))
    return f


def pushed(lib, f):
    return lambda x, t: lib.jvp(lambda x: f(x, 3.0), (x,), (t,))


CASES = {
    "plain": lambda lib, f, x: (f(x, y=x), lib.jit(f)(x, x)),
    "mapped": lambda lib, f, x: lib.vmap(f)(x, x),
    "one mapped": lambda lib, f, x: lib.vmap(f, (1, None))(x, x[:, 0]),
    "of jit": lambda lib, f, x: lib.vmap(lib.jit(f))(x, x),
    "nested": lambda lib, f, x: lib.jit(lib.vmap(lib.vmap(f)))(x, x),
    "jvp": lambda lib, f, x: pushed(lib, f)(x, x),
    "vmap of jvp": lambda lib, f, x: lib.vmap(pushed(lib, f))(x, x),
    "mapped primal": lambda lib, f, x: lib.vmap(pushed(lib, f), (0, None))(x, x[0]),
    "mapped tangent": lambda lib, f, x: lib.vmap(pushed(lib, f), (None, 0))(x[0], x)[1],
    "jacfwd": lambda lib, f, x: lib.jacfwd(f)(x[0], x[1]),
    "grad of vmap": lambda lib, f, x: lib.grad(lambda x: lib.vmap(f)(x, x).sum())(x),
    "scan": lambda lib, f, x: lib.vmap(
        lambda row: lib.lax.scan(lambda c, y: (f(c, y), c), row[0], row)
    )(x),
}


@pytest.mark.parametrize("name", CASES)
def test_beside_jax(name):
    agree(lambda lib, x: CASES[name](lib, telling(lib), x), X)


def test_reverse_mode_needs_no_rule_of_its_own():
    f = sequential_vmap(lambda x, n: (jnp.sin(x) * n, n + 1))
    gradient = fx.grad(lambda x: f(x, 2)[0])
    for each in fx.vmap(gradient), fx.jit(fx.grad(lambda x: fx.vmap(f, (0, None))(x, 2)[0].sum())):
        np.testing.assert_allclose(each(X[0]), 2 * np.cos(X[0]), rtol=1e-6)
    np.testing.assert_allclose(fx.grad(gradient)(1.0), -2 * np.sin(1), rtol=1e-6)


def test_sequential_effects_happen_once_for_each_example():
    seen = []

    @sequential_vmap
    def f(pair):
        fx.debug.callback(lambda x: seen.append(int(x)), pair["x"])
        return pair["x"] * pair["y"]

    mapped = fx.vmap(lambda x: f({"x": x, "y": 2.0}))
    _, tangent = fx.jvp(mapped, (jnp.arange(3.0),), (jnp.ones(3),))
    assert seen == [0, 1, 2] and tangent.tolist() == [2, 2, 2]


def test_bad_rules():
    f = custom_vmap(lambda x: x)
    with pytest.raises(AttributeError, match="No batching rule"):
        f(1.0)
    for returned, error, text in [
        (X, TypeError, "must return"),
        ((X, [True]), ValueError, "batching specification"),
        (([X], [True]), ValueError, "does not match"),
        ((X.T, True), ValueError, "examples on axis 0"),
    ]:
        f.def_vmap(lambda *_, returned=returned: returned)
        with pytest.raises(error, match=text):
            fx.vmap(f)(X)
    with pytest.raises(ValueError, match="closes over a value that is being mapped"):
        fx.vmap(lambda x: sequential_vmap(lambda y: x + y)(x))(X)
