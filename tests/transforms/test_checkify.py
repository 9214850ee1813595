"""`checkify`: failures as values, under every transformation."""

import copy
import importlib

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pytest
from ferrax import lax
from ferrax.experimental import checkify
from ferrax.experimental.checkify import all_checks, check, check_error, debug_check
from ferrax.extend.core import Primitive


def message(function, *args, errors=all_checks):
    """What fails first, without its place. It must be the same under jit."""
    checked = checkify.checkify(function, errors)
    texts = {f(*args)[0].get() for f in (checked, fx.jit(checked))}
    assert len(texts) == 1
    text = texts.pop()
    return text and text.rpartition(" [")[0]


def positive(x):
    check(x > 0, "got {x}", x=x)
    return x * 2


def failed(value):
    return f"got {value} (`check` failed)"


BESIDE_JAX = {
    "nan": lambda lib, c, x, i: lib.numpy.log(-x),
    "division": lambda lib, c, x, i: x / (x - 2),
    "sum": lambda lib, c, x, i: lib.numpy.sum((x - 1.5) * np.inf),
    "scalar read": lambda lib, c, x, i: x[i],
    "negative read": lambda lib, c, x, i: x[-i],
    "constant read": lambda lib, c, x, i: x[9],
    "array read": lambda lib, c, x, i: (x[:, None] * x)[lib.numpy.array([0, 9]), i - np.arange(2)],
    "write": lambda lib, c, x, i: x.at[i].add(1.0),
    "window": lambda lib, c, x, i: lib.lax.dynamic_slice(x, [i - 3], [2]),
    "whole window": lambda lib, c, x, i: lib.lax.dynamic_slice(x, [i - 4], [3]),
    "whole window from the end": lambda lib, c, x, i: lib.lax.dynamic_slice(x, [2 - i], [3]),
    "window write": lambda lib, c, x, i: lib.lax.dynamic_update_slice(x, x[:2], [i - 3]),
    "own clip": lambda lib, c, x, i: x[lib.numpy.clip(i, 0, 2)],
    "marker": lambda lib, c, x, i: lib.numpy.where(x > 1, x, np.nan),
    "first wins": lambda lib, c, x, i: (x[i], lib.numpy.log(-x)),
    "mapped": lambda lib, c, x, i: lib.vmap(lambda y: c.check(y > 2, "{:.1f} of {}", y, i))(x),
    "scanned": lambda lib, c, x, i: lib.lax.scan(lambda k, _: (k + 2, x[k]), 0, length=5),
}


@pytest.mark.parametrize("name", BESIDE_JAX)
def test_messages_start_as_those_of_jax(name):
    x, i, case = np.float32([1, 2, 3]), np.int32(5), BESIDE_JAX[name]
    theirs = importlib.import_module("jax.experimental.checkify")
    error, _ = jax.jit(theirs.checkify(lambda *a: case(jax, theirs, *a), theirs.all_checks))(x, i)
    found = message(lambda *a: case(fx, checkify, *a), jnp.asarray(x), jnp.asarray(i))
    assert found == (error.get() and error.get().strip())


IN_RANGE = {
    "nonzero": lambda x: jnp.nonzero(x > 1, size=1),
    "unique": lambda x: jnp.unique(x // 2, size=3, return_counts=True),
    "delete": lambda x: jnp.delete(x, 1),
    "repeat": lambda x: jnp.repeat(x, (x < 3).astype(int), total_repeat_length=2),
    "isin": lambda x: jnp.isin(x, -jnp.arange(40.0)),
    "histogram": lambda x: jnp.histogram(x, 2, range=(0, 2)),
}


@pytest.mark.parametrize("name", IN_RANGE)
def test_what_a_library_function_leaves_out_fails_no_index_check(name):
    assert message(IN_RANGE[name], jnp.array([1.0, 2.0, 3.0])) is None


def test_the_message_names_the_line():
    error, result = checkify.checkify(fx.jit(positive))(-1)
    assert error.get() == f"{failed(-1)} [{__file__}:{positive.__code__.co_firstlineno + 1}]"
    assert isinstance(error.get_exception(), checkify.FailedCheckError) and result == -2
    with pytest.raises(checkify.JaxRuntimeError, match="got -1"):
        error.throw()
    read = lambda x, i: x[i]  # noqa: E731
    error, _ = checkify.checkify(read, all_checks)(jnp.ones(2), 3)
    assert error.get().endswith(f":{read.__code__.co_firstlineno}]")


def test_only_the_chosen_checks_count():
    def f(x):
        return positive(x[0]), jnp.sin(x / 0), x[7]

    starts = {"user": "got", "div": "division", "nan": "nan generated", "index": "out-of-bounds"}
    for name, start in starts.items():
        errors = getattr(checkify, f"{name}_checks")
        assert message(f, -jnp.ones(2), errors=errors).startswith(start)
    assert message(lambda x: positive(jnp.log(x)), -1.0).startswith("nan generated")
    assert message(f, -jnp.ones(2), errors=set()) is None


def count_down(x):
    return lax.while_loop(lambda y: y > -3, lambda y: positive(y) / 2 - 1, x)


@fx.custom_jvp
def steep(x):
    return positive(x)


steep.defjvp(lambda x, t: (steep(*x), 10 * t[0]))


@fx.custom_vjp
def steeper(x):
    return positive(x)


steeper.defvjp(lambda x: (steeper(x), None), lambda _, t: (20 * t,))

defined = Primitive("positive")
defined.def_impl(positive)
defined.def_abstract_eval(lambda x: x)

WRAPPED = {
    "plain": positive,
    "jit": fx.jit(positive),
    "grad": fx.grad(positive),
    "checkpoint": fx.grad(fx.checkpoint(lambda x: jnp.sin(positive(x)))),
    "scan": lambda x: lax.scan(lambda c, y: (c, positive(y)), 0, x * jnp.arange(1.0, 4.0)),
    "grad of scan": fx.grad(lambda x: lax.scan(lambda c, _: (positive(c), c), x, length=3)[0]),
    "switch": lambda x: lax.switch(jnp.int32(x < 9), [lambda y: positive(-y), positive], x),
    "condition": lambda x: lax.while_loop(lambda y: positive(y) < 9, lambda y: y * y + 4, x),
    "pmap": lambda x: fx.pmap(positive)(jnp.full(1, x)),
    "custom_jvp": steep,
    "custom_vjp": fx.grad(steeper),
    "primitive": defined.bind,
    "custom_vmap": lambda x: fx.vmap(fx.custom_batching.sequential_vmap(positive))(jnp.full(2, x)),
    "again": lambda x: check_error(checkify.checkify(positive, all_checks)(x)[0]),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_check_is_never_lost(name):
    f = WRAPPED[name]
    assert message(f, 2.0) is None
    assert message(f, -2.0) == failed(-2.0)
    assert fx.tree.all(fx.tree.map(np.array_equal, checkify.checkify(f)(2.0)[1], fx.jit(f)(2.0)))
    for unchecked in f, fx.jit(f):
        with pytest.raises(checkify.JaxRuntimeError, match=r"got -2\.0"):
            unchecked(-2.0)
    assert "callback" not in fx.jit(checkify.checkify(f)).lower(2.0).compile().as_text()


def test_a_loop_keeps_its_first_failure():
    assert message(count_down, 1.5) == failed(-0.5)


@pytest.mark.parametrize(("f", "slope"), [(positive, 2), (steep, 10), (steeper, 20)])
def test_derivatives_of_a_checked_function(f, slope):
    gradient = fx.grad(lambda x: checkify.checkify(f, all_checks)(x)[::-1], has_aux=True)
    for each in gradient, fx.jit(gradient):
        assert (each(1.0)[0], each(1.0)[1].get()) == (slope, None)
        assert each(-1.0)[0] == slope and each(-1.0)[1].get().startswith(failed(-1.0))


def test_examples_have_their_own_errors():
    xs = jnp.array([[-1, 2], [3, -4]])
    errors, _ = fx.jit(fx.vmap(fx.vmap(checkify.checkify(positive))))(xs)
    assert [line.partition(" (")[0] for line in errors.get().splitlines()] == [
        "at mapped index 0, 0: got -1",
        "at mapped index 1, 1: got -4",
    ]
    with pytest.raises(ValueError, match="got -4"):
        fx.device_get(errors).throw()
    _, stacked = lax.scan(lambda c, x: (c, checkify.checkify(positive)(x)[0]), 0, xs[1])
    assert message(check_error, stacked) == failed(-4)
    assert message(fx.vmap(positive), jnp.zeros(0)) is None


def test_examples_meet_only_the_checks_on_their_path():
    xs = jnp.array([-1.0, 1.0, 3.0])
    branch = fx.vmap(lambda x: lax.cond(x > 0, fx.jit(positive), jnp.abs, x))
    loop = fx.vmap(lambda x: lax.while_loop(lambda y: y > 0, lambda y: positive(y) / 2 - 1, x))
    for f in branch, loop:
        assert message(f, xs) is None
        np.testing.assert_array_equal(fx.jit(f)(xs), checkify.checkify(f)(xs)[1])
    assert message(fx.vmap(lambda x: lax.cond(x < 2, positive, jnp.abs, x)), xs) == failed(-1.0)


def test_an_error_is_an_argument_and_a_carry():
    checked, traces = checkify.checkify(positive), []
    identity = fx.jit(lambda error: (traces.append(1), error)[1])
    assert identity(checked(1.0)[0]).get() is None
    assert identity(checked(-1.0)[0]).get().startswith(failed(-1.0)) and len(traces) == 1
    last, _ = lax.scan(lambda _, x: checked(x), checked(jnp.ones(()))[0], -jnp.arange(3.0))
    assert copy.deepcopy(last).get().startswith(failed(-2.0))
    assert checkify.init_error.get() is None


def test_debug_check_needs_checkify():
    def f(x):
        debug_check(x > 0, "got {}", x)
        return x

    assert f(-1.0) == fx.jit(f)(-1.0) == fx.vmap(f)(-jnp.ones(1)) == -fx.grad(f)(-1.0) == -1
    assert message(fx.jit(f), -1.0) == failed(-1.0)


def test_an_index_may_be_clipped_on_purpose():
    assert message(lambda x, i: x.at[i].get(mode="clip"), jnp.ones(3), 7) is None
    assert "index 2 is out" in message(lambda x, i: x[fx.ds(i, 2)], jnp.ones(3), 2)


def test_refs_are_written_once():
    total = fx.new_ref(0.0)

    def step(_, x):
        total[...] += positive(x)
        return None, None

    error, _ = checkify.checkify(lambda xs: lax.scan(step, None, xs))(jnp.array([3.0, -1.0]))
    assert error.get().startswith(failed(-1.0)) and total[...] == 4


LIBRARY = {
    "special": lambda x: (fx.scipy.special.digamma(x), fx.scipy.special.ndtri(x / 4), jnp.i0(x)),
    "at zero": lambda x: (jnp.sinc(x - 1), fx.scipy.special.xlogy(x - 1, x - 1)),
    "random": lambda x: [f(fx.random.key(0), x) for f in (fx.random.gamma, fx.random.poisson)],
    "sets": lambda x: (jnp.unique(x, size=3), jnp.searchsorted(x[1:], x + 9), jnp.sort(x)),
    "statistics": lambda x: (jnp.median(x), jnp.interp(x + 1, x, x), fx.nn.softmax(x), x.std()),
}


@pytest.mark.parametrize("name", LIBRARY)
def test_library_functions_raise_no_false_alarm(name):
    assert message(LIBRARY[name], jnp.array([1.0, 2.0, 3.0])) is None


def test_saving(tmp_path):
    path = str(tmp_path / "model")

    def saved(f):
        program = fx.trace_program(f, fx.Spec(3))
        fx.save_inference_model(path, program.feed_vars, program.fetch_vars, program=program)

    saved(lambda x: (debug_check(x[0] > 0, "first"), x[x.argmax()])[1])
    assert fx.load_inference_model(path)[0](jnp.array([-1.0, 5.0, 2.0])) == 5
    assert fx.grad(fx.load_inference_model(path)[0])(jnp.arange(3.0)).tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match=r"test_checkify\.py:\d+: a `check` cannot be saved"):
        saved(lambda x: (positive(x[0]), x + 1)[1])


def test_a_static_program_keeps_its_checks():
    program = fx.trace_program(lambda x: (positive(x), x + 1)[1], fx.Spec(()))
    assert program.run({"x": 1.0}, program.fetch_vars) == [2]
    with pytest.raises(checkify.JaxRuntimeError, match="got -1"):
        program.run({"x": -1.0}, program.fetch_vars)


def test_bad_input():
    for pred in jnp.ones(2, bool), 1.0, "yes":
        with pytest.raises(TypeError, match="takes a scalar pred"):
            check(pred, "")
    with pytest.raises(TypeError, match="Formatting arguments"):
        check(True, "{}", "text")
    with pytest.raises(TypeError, match="takes an Error"):
        check_error(None)
    with pytest.raises(TypeError, match="set of checks"):
        checkify.checkify(positive, "nan")
    changed = fx.tree.map(lambda x: x + 7, checkify.checkify(positive)(1)[0])
    with pytest.raises(ValueError, match="have been changed"):
        changed.get()
