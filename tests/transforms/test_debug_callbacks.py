"""What callbacks are given, and the `debug` module."""

import io
import logging

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import agree


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit], ids=["eager", "jit"])
def test_numbers_arrive_as_strong_arrays(wrap):
    seen = []

    def f(x):
        fx.debug.callback(lambda *args: seen.extend(args), x, 2, np.ones(2), "text", 2**70)
        return fx.pure_callback(lambda y: seen.insert(0, y) or y, jnp.ones(()), x)

    wrap(f)(1.0)
    assert [(x.dtype.name, x.weak_type) for x in seen[:4]] == [
        (name, False) for name in ("float32", "float32", "int32", "float32")
    ]
    assert seen[4:] == ["text", 2**70]


def test_legacy_vectorized_leaves_shared_arguments_alone():
    def f(lib, x):
        def add(a, b):
            return a + b.ndim

        call = lambda a: lib.pure_callback(add, a, a, x[0], vmap_method="legacy_vectorized")  # noqa: E731
        return lib.vmap(call)(x)

    agree(f, np.ones((3, 2), "float32"))


def test_options_may_come_first(capsys):
    seen = []

    @fx.jit
    def f(x):
        with np.printoptions(precision=2):
            fx.debug.print(ordered=True)("{ordered}", ordered=x)
        fx.debug.callback(ordered=True)(lambda callback: seen.append(callback), callback=x[0])

    f(jnp.array([1.23456]))
    assert capsys.readouterr().out == "[1.23]\n" and seen == [np.float32(1.23456)]


def test_log(caplog):
    with caplog.at_level(logging.INFO, "ferrax"):
        fx.jit(lambda x: fx.debug.log("x is {}", x))(2)
    assert caplog.messages == ["x is 2"]


@pytest.mark.parametrize("has_token", [False, True])
def test_breakpoint(has_token):
    commands, out = io.StringIO("p y['a'] + 1\nmissing\nu\nfloat(outer)\nw\nc\n"), io.StringIO()

    def inner(x):
        y = {"a": x * 2}
        token = fx.debug.breakpoint(token=3 if has_token else None, stdin=commands, stdout=out)
        return y["a"] * (token if has_token else 3)

    assert fx.jit(fx.grad(lambda outer: inner(outer)))(2.0) == 6
    answers = out.getvalue().split("\n(jdb) ")[1:]
    assert answers[0] == "Array(5., dtype=float32)"
    assert answers[1].startswith("*** NameError") and answers[3] == "2.0"
    assert "in inner" in answers[4]


def test_an_ordered_io_callback_runs_in_loops_and_not_under_vmap():
    seen = []

    def f(x):
        return fx.experimental.io_callback(lambda y: seen.append(int(y)) or y, x, x, ordered=True)

    fx.lax.map(f, jnp.arange(3))
    fx.vmap(lambda x: x + f(jnp.int32(7)))(jnp.arange(3))
    assert seen == [0, 1, 2, 7]
    for mapped in (f, fx.jit(f)):
        with pytest.raises(ValueError, match="ordered=True"):
            fx.vmap(mapped)(jnp.arange(3))


def test_a_result_of_another_type_is_an_error_of_the_callback():
    with pytest.raises(fx.errors.JaxRuntimeError, match=r"declared to return \(float32\[2\]"):
        fx.pure_callback(lambda: np.ones(3, "float32"), jnp.ones(2))
