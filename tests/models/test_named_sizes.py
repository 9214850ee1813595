"""One trace for every size: trace_program, and what can be written with a named size."""

import functools
import math
import operator

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from expressions import table
from ferrax import lax, nn, random
from ferrax.example_libraries import stax
from oracle import assert_same, uniform

W, KERNEL, TABLE = uniform(4, 4), uniform(3, 3, 2, 4), uniform(16, 4)
LAYOUTS = ("NHWC", "HWIO", "NHWC")


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def mlp(x):
    return nn.log_softmax(nn.gelu(layer_norm(x @ W)) @ W.T).mean(0)


def conv_net(images):
    x = nn.relu(lax.conv_general_dilated(images, KERNEL, (2, 2), "SAME", None, None, LAYOUTS))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
    return x.reshape(x.shape[0], -1, 4).mean(1) @ W


def transformer(x):
    batch, length, _ = x.shape
    x = x + jnp.asarray(TABLE)[:length]
    heads = layer_norm(x).reshape(batch, length, 2, -1)
    scores = jnp.einsum("bqhd,bkhd->bhqk", heads, heads) / jnp.sqrt(length)
    weights = nn.softmax(jnp.where(jnp.tril(jnp.ones((length, length), bool)), scores, -jnp.inf))
    own = jnp.einsum("bhqk,bkhd->bqhd", weights, heads)
    stock = nn.dot_product_attention(heads, heads, heads, is_causal=True)
    return (x + (own * stock).reshape(x.shape))[:, -1] @ TABLE.T


def recurrent(x):
    def step(state, item):
        return jnp.tanh(state @ W + item), state

    return lax.scan(step, jnp.zeros((x.shape[0], 4)), x.swapaxes(0, 1))[1].sum(0)


MODELS = [
    (mlp, (None, 4), [(1, 4), (7, 4)]),
    (conv_net, (None, "h", "w", 2), [(1, 1, 2, 2), (3, 9, 6, 2)]),
    (transformer, (None, None, 4), [(1, 1, 4), (3, 5, 4)]),
    (recurrent, (None, "steps", 4), [(1, 1, 4), (2, 5, 4)]),
]


@pytest.mark.parametrize(("model", "spec", "shapes"), MODELS, ids=[m[0].__name__ for m in MODELS])
def test_models_and_their_gradients(model, spec, shapes, tmp_path):
    def gradient(f):
        return fx.grad(lambda x: jnp.sin(f(x)).sum())

    program = fx.trace_program(model, fx.Spec(spec))
    backward = fx.trace_program(gradient(model), fx.Spec(spec))
    fx.save_inference_model(
        tmp_path / "m", backward.feed_vars, backward.fetch_vars, program=backward
    )
    loaded = fx.load_inference_model(tmp_path / "m")[0]
    for x in (uniform(*shape) for shape in shapes):
        assert_same(program(x), fx.jit(model)(x))
        slope = fx.jit(gradient(model))(x)
        assert_same([gradient(program)(x), loaded(x)], [slope, slope], 1e-4)


def test_a_program_composes():
    traces = []
    program = fx.trace_program(lambda x: traces.append(0) or mlp(x), fx.Spec((None, 4)))
    x = uniform(2, 3, 4)
    assert_same(fx.jit(program)(x[0]), mlp(x[0]))
    assert_same(fx.vmap(program, 1)(x), fx.vmap(mlp, 1)(x))
    assert_same(fx.jvp(program, (x[0],), (x[1],)), fx.jvp(mlp, (x[0],), (x[1],)))
    doubled = fx.trace_program(lambda y: program(jnp.concatenate([y, y])), fx.Spec(("n", 4)))
    assert_same(doubled(x[0]), mlp(x[0]))
    assert len(traces) == 1


def test_arguments_results_and_their_names():
    def function(params, x):
        return {"sum": params["w"] + x, "count": x.shape[0]}

    program = fx.trace_program(function, {"w": jnp.zeros(())}, fx.Spec(None, name="rows"))
    assert program.feed_names == ["params['w']", "rows"]
    assert program.fetch_names == ["count", "sum"]
    assert_same(program({"w": 1}, rows=[1, 2]), {"count": np.int32(2), "sum": np.float32([2, 3])})
    assert program.run({"rows": [5, 5, 5]}, ["count"]) == [3]
    for arguments in [({"w": 1},), ({"v": 1}, [1]), ({"w": 1}, [[1]])]:
        with pytest.raises(TypeError):
            program(*arguments)
    with pytest.raises(ValueError, match="names of their own"):
        fx.trace_program(jnp.add, fx.Spec((), name="a"), fx.Spec((), name="a"))
    with pytest.raises(TypeError, match="`x` needs a Spec"):
        fx.trace_program(lambda x: x, "float32")


def test_only_a_leading_none_is_shared():
    spec = fx.Spec((None, None))
    for function in (fx.trace_program, lambda f, *specs: fx.jit(f, input_signature=specs)):
        joined = function(lambda a, b: jnp.concatenate([a, b], 1), spec, spec)
        assert joined(uniform(2, 3), uniform(2, 4)).shape == (2, 7)
        with pytest.raises(TypeError):
            joined(uniform(2, 3), uniform(5, 3))
    with pytest.raises(ValueError, match="identifier"):
        fx.Spec(("2*b",))


def test_refs_are_captured_by_reference_and_arrays_by_value():
    v, k, calls = fx.new_ref(1), jnp.asarray(10), fx.new_ref(0)

    def function():
        calls[...] += 1
        return v[...] + k

    program = fx.trace_program(function)
    assert program() == 11
    v[...], k = 2, jnp.asarray(20)
    assert program() == 12 and calls[...] == 2


def test_an_empty_batch_gives_empty_results_or_an_error():
    def function(x):
        return x - x.mean(0), x.mean(0)

    program, none = fx.trace_program(function, fx.Spec((None, 4))), np.zeros((0, 4))
    assert program.run({"x": none}, program.fetch_vars[0])[0].shape == (0, 4)
    with pytest.raises(ValueError, match=r"`batch` must be at least 1 .* float32\[4\]"):
        program(none)
    assert fx.jit(lambda x: x @ W, input_signature=[fx.Spec((None, 4))])(none).shape == (0, 4)


SCOPE = {"fx": fx, "jnp": jnp, "lax": lax, "nn": nn, "random": random, "W": W, "stax": stax}


def function_of(source):
    return lambda x: eval(source, SCOPE | {"x": x, "n": x.shape[0], "key": random.key(1)})


@table("""
    x.reshape(-1), x.reshape(-1, 2, 2), x.reshape(2 * n, -1), stax.Flatten[1]((), x)
    x[0], x[-1], x[1:], x[:-1], x[::2], x[1::3], x[::-1], x[::-2], x[: n // 2], x[n // 2 :, 1]
    x[jnp.arange(n), x.argmax(1)], x[:, None, ::2], x[::2, jnp.array([0, 3])]
    x.at[0].set(1), x.at[1:].add(x[:-1]), x.at[::2, 0].set(0), x.at[-1, 1:].mul(2)
    x.mean(), x.var(0), x.std(0, ddof=1), jnp.median(x, 0), jnp.quantile(x, 0.3, 0)
    n**2 + n % 3 + n // 2, x / n**0.5, x * jnp.sqrt(n), 1 / n
    jnp.sort(x, 0), jnp.argsort(x, 0), lax.top_k(x, 2), lax.top_k(x.T, 1), jnp.partition(x, 0, 0)
    jnp.arange(0, n, 2), jnp.arange(n, 0, -3), jnp.linspace(1, 2, n), jnp.linspace(1, 2, n, False)
    jnp.eye(n), jnp.diag(x[:, 0]), jnp.diag(x @ x.T), jnp.trace(x @ x.T), jnp.tri(n)
    jnp.roll(x, 1, 0), jnp.flip(x, 0), jnp.diff(x, axis=0), jnp.tile(x, (2, 1)), x.repeat(2, 0)
    jnp.pad(x, 1), jnp.pad(x, 1, "edge"), jnp.pad(x, 1, "wrap"), jnp.pad(x, 1, "symmetric")
    jnp.cumsum(x, 0), lax.cumlogsumexp(x), lax.associative_scan(jnp.maximum, x, reverse=True)
    lax.associative_scan(jnp.matmul, x.reshape(n, 2, 2)), lax.reduce(x, 0.0, jnp.hypot, (0,))
    jnp.searchsorted(jnp.sort(x[:, 0]), x[:, 1]), jnp.isin(x, x[:, 0]), jnp.unique(x, size=3)
    lax.map(jnp.sum, x), lax.map(jnp.sum, x, batch_size=2), lax.fori_loop(0, n, jnp.add, 0)
    lax.dynamic_slice(x, (n - 1, 1), (1, 2)), lax.slice(x, (0, 0), (n, 4), (2, 2))
    nn.one_hot(x.argmax(0), n), nn.standardize(x, 0), fx.ops.segment_sum(x, x.argmax(1), 4)
    random.normal(key, x.shape), random.bernoulli(key, 0.5, x.shape), random.split(key, n)
    random.categorical(key, x), random.randint(key, (n,), 0, n), random.choice(key, x, (3,))
    random.permutation(key, x), random.permutation(key, 400 * n)
    random.choice(key, n, (1,), False)
    fx.vmap(random.normal)(random.split(key, n)), random.truncated_normal(key, -1, 1, (n,))
    jnp.linalg.norm(x, axis=0), jnp.linalg.inv(x.T @ x + jnp.eye(4)), jnp.fft.rfft(x)
    fx.image.resize(x, (n, 7), "linear"), jnp.cov(x.T), jnp.outer(x, x), jnp.average(x, 0, x * x)
    jnp.nonzero(x > 0, size=3), jnp.take_along_axis(x, x.argsort(0), 0), jnp.convolve(x[0], W[0])
""")
def test_a_named_size_changes_no_result(source):
    function = function_of(source)
    program = fx.trace_program(function, fx.Spec((None, 4)))
    for x in (uniform(1, 4), uniform(5, 4)):
        assert_same(program(x), fx.jit(function)(x), 1e-4)


@table("""
    x[:4]
    x[-4:]
    x[2:4, 0]
    x[3::-2, jnp.array([0, 1])]
    x.at[2:4].set(0)
    x.at[1:5:3].add(1)
    x[4:]
    x[3:].max()
    jnp.asarray(W)[: 7 - n + 1]
    lax.top_k(x.T, 4)
    jnp.pad(x, 3, "reflect")
""")
def test_what_does_not_fit_is_refused_and_never_clipped(source):
    function = function_of(source)
    program = fx.trace_program(function, fx.Spec(("n", 4)))
    assert_same(program(uniform(5, 4)), fx.jit(function)(uniform(5, 4)))
    with pytest.raises(ValueError, match="does not work where n = 3"):
        program(uniform(3, 4))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda n: n > 2, fx.errors.InconclusiveDimensionOperation),
        (lambda n: n % 2 == 0, fx.errors.InconclusiveDimensionOperation),
        (lambda n: n == 1, fx.errors.InconclusiveDimensionOperation),
        (lambda n: n != 3.0, fx.errors.InconclusiveDimensionOperation),
        (lambda n: np.int64(2) == n, fx.errors.InconclusiveDimensionOperation),
        (lambda n: n - 1 == 0, fx.errors.InconclusiveDimensionOperation),
        (lambda n: n == n * n, fx.errors.InconclusiveDimensionOperation),
        (lambda n: n in (0, 2), fx.errors.InconclusiveDimensionOperation),
        (lambda n: (n, 4) == (2, 4), fx.errors.InconclusiveDimensionOperation),
        (lambda n: n > 1.5, fx.errors.InconclusiveDimensionOperation),
        (lambda n: n in {1, 2}, TypeError),
        (lambda n: {1: 0.0}.get(n, 1.0), TypeError),
        (lambda n: jnp.ones((n, 1)).squeeze(), fx.errors.InconclusiveDimensionOperation),
        (lambda n: jnp.cov(jnp.ones((n, 3))), fx.errors.InconclusiveDimensionOperation),
        (lambda n: jnp.array_equal(jnp.ones(n), jnp.ones(3)), ValueError),
        (lambda n: jnp.array_equiv(jnp.ones(n), jnp.ones(3)), ValueError),
        (lambda n: functools.reduce(operator.floordiv, [2] * 5000, n), RecursionError),
        (lambda n: 8 // n, fx.errors.InconclusiveDimensionOperation),
        (math.sqrt, TypeError),
        (lambda n: len(jnp.ones(n)), TypeError),
    ],
)
def test_questions_without_one_answer_are_refused(function, error):
    with pytest.raises(error, match="Fix"):
        fx.trace_program(lambda x: function(x.shape[0]), fx.Spec(None))


@pytest.mark.parametrize("function", [jnp.partition, jnp.argpartition])
def test_a_pivot_before_the_start_is_refused(function):
    program = fx.trace_program(lambda x: function(x, -3), fx.Spec(None))
    assert_same(program(uniform(3)), function(uniform(3), -3))
    with pytest.raises((TypeError, ValueError)):
        program(uniform(2))


def test_questions_with_one_answer_are_answered():
    def function(x):
        n = x.shape[0]
        assert x.shape == (n, 1) and n + n == 2 * n and n != 0 and n != n + 1 and 2 * n != 1
        assert n >= 1 and n > 0.5 and n != 1.5 and n != "batch" and n not in (None, 0, -1)
        assert not jnp.array_equal(x, x[:, 0]).ndim
        return x.squeeze(1), jnp.ones((2 * n, 1)).squeeze(), jnp.where(jnp.asarray(n) == 1, 7, 0)

    program = fx.trace_program(function, fx.Spec((None, 1)))
    for x in (uniform(1, 1), uniform(3, 1)):
        assert_same(program(x), (x[:, 0], np.ones(2 * len(x), "f4"), np.int32(7 * (len(x) == 1))))
