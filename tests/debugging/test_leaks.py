"""`checking_leaks`."""

import threading

import ferrax as fx
import ferrax.numpy as jnp
import pytest
from ferrax.errors import UnexpectedTracerError
from ferrax.experimental import checkify

X = jnp.arange(3.0)
TRANSFORMATIONS = {
    "jit": lambda f: fx.jit(f)(X),
    "vmap": lambda f: fx.vmap(f)(X),
    "grad": lambda f: fx.grad(lambda x: f(x).sum())(X),
    "jvp": lambda f: fx.jvp(f, (X,), (X,)),
    "vjp": lambda f: fx.vjp(f, X),
    "linear_transpose": lambda f: fx.linear_transpose(f, X),
    "checkpoint": lambda f: fx.checkpoint(f)(X),
    "scan": lambda f: fx.lax.scan(lambda c, x: (f(c), x), 0.0, X),
    "cond": lambda f: fx.lax.cond(True, f, f, X),
    "while_loop": lambda f: fx.lax.while_loop(lambda x: x < 2, f, 1.0),
    "eval_shape": lambda f: fx.eval_shape(f, X),
    "checkify": lambda f: checkify.checkify(f)(X),
    "nested": lambda f: fx.jit(fx.vmap(fx.grad(fx.jit(f))))(X),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_transformation_reports_a_leak_and_nothing_else(name):
    kept = []

    def leaky(x):
        kept.append(2 * x)
        return kept[-1]

    with fx.checking_leaks():
        TRANSFORMATIONS[name](lambda x: 2 * x)
        with pytest.raises(UnexpectedTracerError, match=r"`kept\[0\]` still holds"):
            TRANSFORMATIONS[name](leaky)


def test_the_error_gives_the_way_to_the_array_and_its_line():
    class Model:
        pass

    def step(x):
        model.cache = {"last": [x + 1]}

    model, jitted = Model(), fx.jit(step)
    jitted(1.0)
    line = step.__code__.co_firstlineno + 1
    words = rf"`model.cache\['last'\]\[0\]` still .* made at .*test_leaks.py:{line}"
    with fx.checking_leaks(), pytest.raises(UnexpectedTracerError, match=words):
        jitted(1.0)


def test_garbage_and_the_closures_of_rules_are_no_leaks():
    def f(x):
        cycle = [x]
        cycle.append(cycle)
        scaled = fx.custom_vjp(lambda y: 2 * y)
        scaled.defvjp(lambda y: (2 * y, None), lambda _, g: (3 * g * len(cycle),))
        return fx.jit(lambda y: scaled(y) + x)(x)

    with fx.checking_leaks():
        assert fx.grad(fx.jit(f))(1.0) == 7


def test_other_threads_are_not_checked():
    kept = []
    thread = threading.Thread(target=fx.jit(lambda x: kept.append(x)), args=(1.0,))
    with fx.checking_leaks():
        thread.start()
        thread.join()
        assert fx.checking_leaks.value and not fx.checking_leaks.get_global()
    assert len(kept) == 1
