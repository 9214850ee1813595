"""Inside `shard_map`, a gradient is summed over the devices once, or not at all."""

import ferrax as fx
import ferrax.numpy as jnp
import pytest
from ferrax import P, lax
from ferrax.experimental.ode import odeint
from ferrax.scipy.optimize import minimize
from ferrax.scipy.sparse.linalg import bicgstab
from oracle import assert_same, uniform

X, W = uniform(8, 3), uniform(3, 3)


def on_rows(body):
    """`body(row, w)` on each device, stacked, as `vmap` gives it."""
    mesh = fx.sharding.Mesh(fx.devices(), ("i",))
    block = lambda x, w: body(x[0], w)[None]  # noqa: E731
    return fx.shard_map(block, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"))


def integrated(x, w):
    return odeint(lambda y, _: jnp.tanh(w @ y), x, jnp.array([0.0, 1.0]), rtol=1e-6, atol=1e-6)[1]


def rooted(x, w):
    def newton(f, y):
        return lax.fori_loop(0, 9, lambda _, y: y - f(y) / fx.grad(lambda y: f(y).sum())(y), y)

    def tangent_solve(g, y):
        return jnp.linalg.solve(fx.jacrev(g)(y), y)

    return lax.custom_root(lambda y: y**3 + y * (1 + x**2) - w @ x, w[0], newton, tangent_solve)


def solved(x, w):
    return bicgstab(lambda v: 3 * v + x * v[::-1], w[0])[0]


def masked_in_a_rule(x, w):
    @fx.custom_vjp
    def product(x, w):
        return w @ x

    def backward(saved, g):
        pulled = fx.vjp(lambda x, w: w @ x, *saved)[1](g)
        return fx.tree.map(lambda a: jnp.where(jnp.isnan(g).any(), 0, a), pulled)

    product.defvjp(lambda x, w: (w @ x, (x, w)), backward)
    return product(x, w)


@pytest.mark.parametrize("body", [integrated, rooted, solved, masked_in_a_rule])
def test_a_shared_argument_of_a_rule_counts_each_device_once(body):
    def gradients(mapped):
        return fx.jit(fx.grad(lambda x, w: (mapped(x, w) ** 2).sum(), (0, 1)))(X, W)

    assert_same(gradients(on_rows(body)), gradients(fx.vmap(body, (0, None))), tolerance=1e-3)


def test_a_rule_may_sum_only_some_cotangents_itself():
    @fx.custom_vjp
    def scaled(x, a, b):
        return x * a * b

    def backward(saved, g):
        x, a, b = saved
        return g * a * b, lax.psum(g * x, "i") * b, g * x * a

    scaled.defvjp(lambda *args: (scaled(*args), args), backward)
    ours = fx.grad(lambda w: on_rows(lambda x, w: scaled(x, w[0], w[1]))(X, w).sum())(W)
    assert_same(ours, fx.grad(lambda w: (X * w[0] * w[1]).sum())(W), tolerance=1e-5)


def test_each_device_minimizes_its_own_objective():
    def step(x, w):
        objective = lambda v: ((v - x) ** 2).sum()  # noqa: E731
        return minimize(objective, w[0], method="BFGS", options={"maxiter": 1}).x

    assert_same(fx.jit(on_rows(step))(X, W), fx.vmap(step, (0, None))(X, W), tolerance=1e-4)


@pytest.mark.parametrize(
    "zeros",
    [
        lambda x: fx.grad(lambda _: 1.0)(x),
        lambda x: fx.jvp(jnp.floor, (x,), (x,))[1],
        lambda x: jnp.zeros_like(fx.eval_shape(jnp.sin, x)),
        lambda x: jnp.zeros_like(fx.ShapeDtypeStruct.like(x)),
        lambda x: jnp.isinf(x > 0) * 1.0,
        jnp.imag,
    ],
)
def test_zeros_that_come_of_a_block_have_their_own_gradient(zeros):
    f = on_rows(lambda x, _: fx.grad(lambda z: (z * x).sum())(zeros(x)))
    for run in (f, fx.jit(f)):
        assert_same(run(X, W), X)


def test_a_struct_varies_as_the_block_that_it_stands_for():
    def body(x, w):
        struct = fx.eval_shape(lambda: w @ x).update(weak_type=False)
        return fx.linear_transpose(lambda v: w @ v, struct)(x)[0]

    assert_same(on_rows(body)(X, W), X @ W, tolerance=1e-5)


def test_a_transpose_does_not_sum_unasked():
    with pytest.raises(TypeError, match="first guess"):
        on_rows(lambda x, w: fx.linear_transpose(lambda v: v @ x, w[0])(1.0)[0])(X, W)
