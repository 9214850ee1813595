"""The options that forbid promotion object to the caller's operands, and to nothing else."""

import contextlib
import inspect

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy_cases as cases
import pytest
from oracle import assert_same
from test_against_jax import function_of, inputs_of


@contextlib.contextmanager
def strict(library):
    with library.numpy_dtype_promotion("strict"), library.numpy_rank_promotion("raise"):
        yield


def is_refused(library, expression):
    function, inputs = function_of(expression, library), inputs_of(expression, library)
    try:
        with strict(library):
            library.eval_shape(function, inputs)
    except ValueError:
        return True
    return False


def test_nothing_is_refused_that_jax_accepts():
    refused = [x for x in cases.TRACEABLE if is_refused(fx, x)]
    assert refused and [x for x in refused if not is_refused(jax, x)] == []


@pytest.mark.parametrize(
    "call",
    [
        lambda a: fx.grad(lambda a: fx.scipy.linalg.lu_factor(a)[0].sum())(a),
        lambda a: fx.lax.linalg.lu_pivots_to_permutation(jnp.zeros(2, "int32"), 2),
        lambda a: jnp.linalg.lstsq(a.astype("complex64"), jnp.ones(2, "complex64")),
        lambda a: fx.grad(lambda a: fx.scipy.linalg.expm(a).sum())(a),
        lambda a: fx.random.multivariate_normal(fx.random.key(0), a[0], a, (3,)),
    ],
)
def test_a_formula_may_mix_what_it_makes(call):
    with strict(fx):
        call(jnp.eye(2))


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: x + n,
        lambda x, n: x < n,
        lambda x, n: x * x[None],
        lambda x, n: jnp.add(x, n),
        lambda x, n: jnp.maximum(x, x[None]),
        lambda x, n: jnp.where(n > 0, x, n),
        lambda x, n: jnp.concatenate([x, n]),
        lambda x, n: jnp.dot(x, n),
        lambda x, n: jnp.clip(x, n),
        lambda x, n: x @ n,
        lambda x, n: x % x[None],
        lambda x, n: x.at[:].set(n),
        lambda x, n: x.at[n].add(n),
        lambda x, n: jnp.outer(x, n),
        lambda x, n: jnp.array_equal(x, n),
        lambda x, n: jnp.hypot(x, x[None]),
        lambda x, n: jnp.logaddexp(x, x[None]),
        lambda x, n: jnp.allclose(x, x[None]),
        lambda x, n: jnp.vectorize(jnp.add)(x, x[None]),
        lambda x, n: fx.nn.leaky_relu(x, n),
        lambda x, n: fx.nn.logsumexp(x[None], b=x),
        lambda x, n: jnp.result_type(x, n),
        lambda x, n: fx.lax.scan(lambda total, i: (total + i, None), x[0], n),
    ],
)
def test_the_callers_operands_are_refused(call, wrap):
    x, n = jnp.ones(3), jnp.arange(3)
    with strict(fx), pytest.raises(ValueError, match="would promote"):
        wrap(call)(x, n)


def test_only_the_looped_axes_of_vectorize_have_their_ranks_compared():
    scale = jnp.vectorize(jnp.multiply, signature="(n),()->(n)")
    with strict(fx):
        assert scale(jnp.ones((2, 3)), jnp.arange(2.0)).tolist() == [[0, 0, 0], [1, 1, 1]]
    with fx.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="would promote"):
        scale(jnp.ones((4, 2, 3)), jnp.arange(2.0))


def required(function):
    return [x.name for x in inspect.signature(function).parameters.values() if x.default is x.empty]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_functions_of_nn_and_their_gradients_mix_nothing(dtype):
    x = jnp.linspace(0.5, 2, 8, dtype=dtype).reshape(2, 4)
    functions = [getattr(fx.nn, name) for name in fx.nn.__all__]
    unary = [f for f in functions if inspect.isroutine(f) and required(f) == ["x"]]
    assert len(unary) > 20
    unary += [lambda x: fx.nn.dot_product_attention(*[x[:, None]] * 3, is_causal=True)]
    for function in [*unary, fx.nn.logsumexp]:
        both = fx.value_and_grad(lambda x, function=function: function(x).sum())
        with strict(fx):
            found = both(x)
        assert_same(found, both(x))
