"""Derivatives: conventions, options and custom rules, against JAX."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import agree, assert_same, uniform

TIES = np.array([0.0, 1.0, 1.0, -0.0, -2.0, 1.0], "f4")
INDEX = np.array([1, 1, 4, 9, -9, -1])

CONVENTIONS = {
    "abs": lambda np, x: abs(x),
    "maximum": lambda np, x: np.maximum(x, 0) + 3 * np.minimum(x, x[::-1]),
    "max": lambda np, x: x.max() + 3 * x[:4].min(),
    "prod": lambda np, x: x.prod() + x[1:].prod(),
    "cumprod": lambda np, x: np.cumprod(x),
    "sort": lambda np, x: np.sort(x),
    "sqrt": lambda np, x: np.where(x > 0, np.sqrt(x), 0),
    "power": lambda np, x: x**2 + x**2.0 + 2.0**x + abs(x) ** (x + 3),
    "gather": lambda np, x: x[INDEX] + 2 * x.at[INDEX].get(mode="clip"),
    "fill": lambda np, x: x.at[INDEX].get(mode="fill", fill_value=1),
    "set": lambda np, x: x.at[INDEX].set(2 * x),
    "scatter max": lambda np, x: x.at[INDEX].max(x),
    "complex abs": lambda np, x: abs(x * (1 + 2j)),
}


@pytest.mark.parametrize("function", CONVENTIONS.values(), ids=CONVENTIONS)
def test_ties_zeros_and_wild_indices(function):
    def gradient(lib, x):
        y, pull = lib.vjp(lambda x: function(lib.numpy, x), x)
        return y, pull(1 + lib.numpy.arange(y.size, dtype="f4").reshape(y.shape))

    agree(gradient, TIES)


def model(lib):
    def f(params, x, scale=1.0):
        hidden = lib.numpy.tanh(params["w"] @ x + params["b"][0])
        return {"sum": scale * hidden.sum(), "outer": hidden[:, None] * x}

    return f


PARAMS, X = {"w": uniform(2, 3), "b": (uniform(2), uniform())}, uniform(3)


@pytest.mark.parametrize("name", ["jacfwd", "jacrev", "hessian"])
@pytest.mark.parametrize("argnums", [0, (1, 0), -1])
def test_jacobians_over_pytrees(name, argnums):
    agree(
        lambda lib, *xs: lib.jit(getattr(lib, name)(model(lib), argnums))(*xs, scale=2.0), PARAMS, X
    )


@pytest.mark.parametrize("name", ["grad", "value_and_grad", "jacfwd", "jacrev", "hessian"])
def test_auxiliary_data(name):
    def run(lib, params, x):
        def f(params):
            out = model(lib)(params, x)
            return out["sum"], {"outer": out["outer"], "count": 3}

        return getattr(lib, name)(f, has_aux=True)(params)

    agree(run, PARAMS, X)


def test_auxiliary_data_need_not_be_arrays():
    _, aux = fx.grad(lambda x: (x, ["text", 2 * x]), has_aux=True)(1.0)
    assert aux[0] == "text" and isinstance(aux[1], fx.Value)


def test_linearize_and_its_transpose():
    def run(lib, params, x):
        y, push = lib.linearize(lambda x: model(lib)(params, x), x)
        return y, push(2 * x), lib.linear_transpose(push, x)(y), lib.jit(lambda f: f(x))(push)

    # The tangent is a sum of terms near 1 that nearly cancel.
    agree(run, PARAMS, X, scale=1)


def test_complex_conventions():
    def run(lib, z):
        np = lib.numpy
        return (
            lib.grad(lambda z: (z * z.conj() * z.imag).real.sum())(z),
            lib.grad(lambda z: np.sin(z).sum(), holomorphic=True)(z),
            lib.jacfwd(np.exp, holomorphic=True)(z),
            lib.vjp(lambda x: x * 1j, z.real)[1](z),
        )

    agree(run, uniform(3, dtype="c8"))


def test_weak_types_of_gradients():
    agree(lambda lib: [lib.grad(lib.numpy.sin)(x) for x in (1.0, np.float32(1))], weak=True)


def test_python_control_flow_works_outside_jit():
    def f(x):
        while x < 10:
            x = x * x if x > 2 else 3 * x
        return x

    assert fx.grad(fx.grad(f))(1.0) == 972


def test_integers_get_float0():
    by_index, by_x = fx.jit(fx.grad(lambda i, x: x[i], (0, 1), allow_int=True))(1, jnp.ones(2))
    assert (by_index.dtype, by_index.nbytes, by_x.tolist()) == (fx.float0, 0, [0, 1])
    assert fx.jit(lambda g: g)(np.zeros(3, fx.float0)).shape == (3,)
    with pytest.raises(TypeError):
        by_index + 1


def test_nested_derivatives_keep_apart():
    assert fx.grad(lambda x: x * fx.grad(lambda y: x + y)(1.0))(1.0) == 1


def test_checkpoint_keeps_only_its_arguments():
    def f(x):
        return jnp.sin(jnp.sin(jnp.sin(x)))

    x = jnp.ones(100_000)
    saved = [len(fx.tree.leaves(fx.vjp(g, x)[1])) for g in (f, fx.checkpoint(f))]
    assert saved == [3, 1]
    for g in (
        fx.grad,
        lambda h: fx.jit(fx.grad(h)),
        lambda h: fx.grad(lambda x: fx.grad(h)(x).sum()),
    ):
        assert_same(g(lambda x: fx.checkpoint(f)(x).sum())(x), g(lambda x: f(x).sum())(x))


def scaled_by_rule(lib, kind):
    """x * y, whose derivatives are ten and a hundred times too large."""
    f = getattr(lib, kind)(lambda x, y: x * y)
    if kind == "custom_jvp":
        f.defjvps(lambda t, _, x, y: 10 * t * y, lambda t, _, x, y: 100 * t * x)
    else:
        f.defvjp(lambda x, y: (f(x, y), (x, y)), lambda r, g: (10 * g * r[1], 100 * g * r[0]))
    return f


SURROUNDINGS = {
    "plain": lambda lib, f: f,
    "jit": lambda lib, f: lib.jit(f),
    "vmap": lambda lib, f: lib.vmap(f),
    "vmap shared": lambda lib, f: lambda x, y: lib.vmap(f, (0, None))(x, y[0]),
    "vmap jit": lambda lib, f: lambda x, y: lib.vmap(lib.jit(f), (None, 0))(x[0], y),
    "scan": lambda lib, f: lambda x, y: lib.lax.scan(lambda c, v: (f(c, v), c), x[0], y)[1],
    "cond": lambda lib, f: lib.vmap(lambda x, y: lib.lax.cond(x > 0, f, lib.numpy.add, x, y)),
    "checkpoint": lambda lib, f: lib.checkpoint(f),
    "grad": lambda lib, f: lib.vmap(lib.grad(lambda x, y: f(x, y) ** 2)),
}


@pytest.mark.parametrize("kind", ["custom_jvp", "custom_vjp"])
@pytest.mark.parametrize("around", SURROUNDINGS.values(), ids=SURROUNDINGS)
def test_custom_rules_survive(kind, around):
    def run(lib, x, y):
        gradient = lib.grad(lambda x, y: around(lib, scaled_by_rule(lib, kind))(x, y).sum(), (0, 1))
        return gradient(x, y), lib.vmap(gradient)(x[None], y[None])

    agree(run, uniform(3), uniform(3, seed=1))


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
def test_a_rule_may_close_over_traced_values(wrap):
    def scaled(x, y):
        f = fx.custom_jvp(lambda x: x * y)
        f.defjvp(lambda xs, ts: (f(*xs), 10 * y * ts[0]))
        return f(x)

    ys = jnp.arange(3.0)
    assert fx.grad(lambda x: fx.vmap(wrap(scaled), (None, 0))(x, ys).sum())(1.0) == 30
    assert fx.vmap(fx.grad(wrap(scaled)), (None, 0))(1.0, ys).tolist() == [0, 10, 20]
    with pytest.raises(TypeError, match="clos"):
        fx.grad(wrap(scaled), (0, 1))(1.0, 2.0)


def test_nondifferentiable_arguments_defaults_and_pullbacks_as_residuals():
    def run(lib, x):
        def apply(g, x, power=2.0):
            return {"y": g(x) ** power}

        f = lib.custom_vjp(apply, nondiff_argnums=(0,))
        f.defvjp(
            lambda g, x, power: lib.vjp(lambda x: apply(g, x, power), x),
            lambda g, pull, cotangent: (-pull(cotangent)[0], None),
        )
        return lib.jit(lib.grad(lambda x: f(lib.numpy.sin, x=x)["y"].sum()))(x)

    agree(run, X)


def test_symbolic_zeros():
    seen = []
    f = fx.custom_jvp(lambda x, y: x * y)
    f.defjvp(lambda xs, ts: (seen.append(type(ts[1])), (f(*xs), ts[0]))[1], symbolic_zeros=True)
    assert fx.grad(f)(1.0, 5.0) == 1
    assert seen == [fx.custom_derivatives.SymbolicZero]


def test_custom_gradient():
    f = fx.custom_gradient(lambda x, y: (x * y, lambda g: (g * y * 7, g)))
    assert fx.jit(fx.grad(f, (0, 1)))(2.0, 3.0) == (21, 1)


def test_a_nondifferentiable_position_that_is_out_of_range():
    f = fx.custom_jvp(lambda x, y: x * y, nondiff_argnums=(2,))
    f.defjvp(lambda _, xs, ts: (xs[0], ts[0]))
    with pytest.raises(ValueError, match=r"nondiff_argnums=\(2,\), but got 2"):
        fx.grad(f)(1.0, 2.0)


def test_checkpoint_takes_static_arguments_by_name():
    f = fx.checkpoint(static_argnames="mode")(lambda x, mode: x * len(mode))
    assert fx.grad(f)(1.0, "abc") == fx.grad(f)(1.0, mode="abc") == 3


@pytest.mark.parametrize("around", SURROUNDINGS.values(), ids=SURROUNDINGS)
@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
def test_zeros_from_a_forward_rule_may_reach_a_reverse_rule(around, wrap):
    def gradient(step):
        product = wrap(scaled_by_rule(fx, "custom_vjp"))
        f = around(fx, lambda x, y: product(step(x), step(y)) * x * y)
        return fx.grad(lambda x, y: f(x, y).sum(), (0, 1))(uniform(3), uniform(3, seed=1))

    ruled = fx.custom_jvp(jnp.floor)
    ruled.defjvp(lambda xs, ts: (ruled(*xs), jnp.zeros_like(*xs)))
    assert_same(gradient(ruled), gradient(jnp.floor))


def test_an_infinite_derivative_that_loses_a_max_or_a_min_stays_out():
    x, ones = np.float32([0, 4, 4]), np.ones(3, "f4")
    assert fx.jvp(lambda x: jnp.sqrt(x).max(), (x,), (ones,))[1] == 0.25
    assert fx.jvp(lambda x: (-jnp.sqrt(x)).min(), (x,), (ones,))[1] == -0.25
    assert fx.grad(lambda x: jnp.sqrt(x.min()))(x).tolist() == [np.inf, 0, 0]
    assert np.isnan(fx.grad(jnp.max)(np.float32([1, np.nan]))).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_slope_of_lgamma_is_rounded_once(dtype):
    slope, x = fx.vmap(fx.grad(fx.lax.lgamma)), jnp.asarray([1.4, 1.5, 0.3, -2.3, 300], dtype)
    assert_same(slope(x), slope(x.astype("float32")).astype(dtype), tolerance=0)


@pytest.mark.parametrize("place", ["jit", "checkpoint", "vmap", "cond", "scan"])
def test_a_pullback_takes_cotangents_of_integers_bools_and_keys(place):
    def run(lib, x, n):
        def mixed(x, n):
            return x * n, n + 1, x > 0

        placed = {
            "cond": lambda x, n: lib.lax.cond(n[0] > 0, mixed, mixed, x, n),
            "scan": lambda *xs: lib.lax.map(lambda pair: mixed(*pair), xs),
        }.get(place) or getattr(lib, place)(mixed)
        results, pull = lib.vjp(lambda x, n: (placed(x, n), lib.random.key(0)), x, n)
        return pull(results)

    agree(run, TIES, INDEX)


def test_bools_have_no_transpose():
    with pytest.raises(TypeError, match="all integer"):
        fx.linear_transpose(lambda flag: flag, True)


def test_stop_gradient_refuses_a_function_that_it_would_not_stop():
    with pytest.raises(TypeError, match="what the function returns"):
        fx.lax.stop_gradient(jnp.sin)
    assert fx.lax.stop_gradient(fx.tree_util.Partial(jnp.add, 1))(2) == 3
