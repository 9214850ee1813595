"""A loaded or unpickled Program has the original's derivatives, or none."""

import pickle
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from ferrax import lax
from oracle import assert_same
from saved_cases import save

pytestmark = pytest.mark.filterwarnings("error")

X = np.float32([0, 0.75, -2])

rounded = fx.custom_jvp(lambda x: jnp.round(x))
rounded.defjvps(lambda tangent, *_: tangent)
reversed_slope = fx.custom_vjp(lambda x: x)
reversed_slope.defvjp(lambda x: (x, None), lambda _, slope: (-slope,))
first_of = fx.custom_jvp(lambda x, y: x)
first_of.defjvps(None, lambda tangent, *_: tangent)

WITH_RULES = {
    "jvp": rounded,
    "vjp": lambda x: 2 * reversed_slope(x + 1),
    "softplus": fx.nn.softplus,
    "solve": lambda x: jnp.linalg.solve(jnp.diag(x + 3), x),
    "jit and vmap": fx.jit(fx.vmap(rounded)),
    "checkpoint": fx.checkpoint(rounded),
    "scan": lambda x: lax.fori_loop(0, 2, lambda _, x: rounded(x), x),
    "cond": lambda x: lax.cond(x[1] > 0, rounded, jnp.sin, x),
    "an operand that only the rule uses": lambda x: first_of(jnp.ones(3), x) * x,
    "a saved gradient": fx.grad(lambda x: (fx.nn.softplus(x) ** 2).sum()),
}
WITHOUT = {
    "relu": lambda x: fx.nn.relu(x) ** 2 + fx.nn.relu(x),
    "stop_gradient": lambda x: x * lax.stop_gradient(x),
    "a rule behind stop_gradient": lambda x: x * lax.stop_gradient(rounded(x)),
    "a rule after stop_gradient": lambda x: x * rounded(lax.stop_gradient(x)),
    "a rule on weights": lambda x: x * x * fx.nn.softplus(jnp.arange(3.0)),
    "a rule that only chooses": lambda x: jnp.where(rounded(x) > 0, x * x, -x),
    "a rule that is not fetched": lambda x: (rounded(x), jnp.sin(x))[1],
}
DERIVATIVES = [
    fx.jacfwd,
    fx.jacrev,
    fx.hessian,
    lambda f: fx.jit(fx.jacrev(fx.jit(f))),
    lambda f: lambda x: fx.jacrev(fx.vmap(f))(x[None]),
    lambda f: lambda x: fx.linearize(f, x)[1](x),
]


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(program):
        save(program, tmp_path / "m")
        return fx.load_inference_model(tmp_path / "m")[0]

    return reloaded


def unpickled(program):
    return pickle.loads(pickle.dumps(program))


def copies(function, reloaded):
    program = fx.trace_program(function, X)
    once = reloaded(program)
    wrapped = fx.trace_program(lambda x: once(x), X)
    return once, reloaded(wrapped), unpickled(once).compile(), reloaded(unpickled(program))


@pytest.mark.parametrize("function", WITH_RULES.values(), ids=WITH_RULES)
def test_a_derivative_through_a_rule_is_refused(function, reloaded):
    for copy in copies(function, reloaded):
        assert_same(copy(X), np.asarray(function(X)))
        for derivative in DERIVATIVES:
            with pytest.raises(NotImplementedError, match=r"by the feed `\w+`.*custom derivatives"):
                derivative(copy)(jnp.asarray(X))


@pytest.mark.parametrize("function", WITHOUT.values(), ids=WITHOUT)
def test_other_derivatives_are_the_originals(function, reloaded):
    for copy in copies(function, reloaded):
        for derivative in DERIVATIVES[:3]:
            assert_same(derivative(copy)(X), np.asarray(derivative(function)(X)))


def test_only_the_feeds_that_reach_a_rule_are_refused(reloaded):
    model = reloaded(fx.trace_program(lambda a, b: (a * rounded(b), a + 1), X, X))
    assert_same(fx.grad(lambda a: model(a, X)[0].sum())(X), X.round())
    with pytest.raises(NotImplementedError, match="feed `b`"):
        fx.grad(lambda b: model(X, b)[0].sum())(X)
    assert_same(model.run({"a": X}, model.fetch_vars[1]), [X + 1])


def test_files_that_do_not_record_their_rules(reloaded, tmp_path):
    reloaded(fx.trace_program(lambda x: jnp.sin(x).sum(), X))
    path = tmp_path / "m.safetensors"
    with safetensors.safe_open(path, "numpy") as file:
        save_id = file.metadata()["ferrax.save_id"]
    safetensors.numpy.save_file({}, path, {"ferrax.save_id": save_id})
    model = fx.load_inference_model(tmp_path / "m")[0]
    with pytest.raises(NotImplementedError, match="do not record"):
        fx.grad(model)(X)
    with pytest.raises(NotImplementedError):
        fx.grad(reloaded(model))(X)
    assert_same(fx.grad(reloaded(model.without_custom_rules()))(X), np.cos(X))


def test_stored_pickles_say_whether_they_had_rules():
    tests = Path(__file__).parents[1]
    plain = pickle.loads((tests / "remote/arrays_and_program.pickle").read_bytes())[1]
    assert fx.grad(lambda x: plain({"x": x}).sum())(jnp.ones(2)).tolist() == [3, 3]
    factorizing = pickle.loads((tests / "released/43847ef/objects.pickle").read_bytes())[3]
    with pytest.raises(NotImplementedError, match="custom derivatives"):
        fx.grad(lambda x: factorizing(x).sum())(jnp.ones((1, 2, 8, 8)))
