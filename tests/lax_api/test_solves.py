"""Implicit derivatives, through solvers that could not be differentiated themselves."""

import ferrax
import pytest
from oracle import agree, uniform

MATRIX = uniform(3, 3) / 4 + 2 * ferrax.numpy.eye(3).numpy()


def iterate(fx, matvec, b):
    def unfinished(state):
        return state[0] < 60

    def step(state):
        return state[0] + 1, state[1] + 0.4 * (b - matvec(state[1]))

    return fx.lax.while_loop(unfinished, step, (0, 0 * b))[1]


def solve(fx, a, b):
    def solver(matvec, b):
        return iterate(fx, matvec, b)

    return fx.lax.custom_linear_solve(lambda x: a @ x, b, solver, solver)


def symmetric_with_aux(fx, a, b):
    # JAX cannot take jacfwd of a solve with aux, so it adds the same numbers itself.
    has_aux, aux = fx is ferrax, (7, 0.5)

    def solver(matvec, b):
        x = {"x": iterate(fx, lambda x: matvec({"x": x})["x"], b["x"])}
        return (x, aux) if has_aux else x

    def matvec(x):
        return {"x": (a + a.T) @ x["x"] / 2}

    result = fx.lax.custom_linear_solve(matvec, {"x": b}, solver, symmetric=True, has_aux=has_aux)
    x, (count, offset) = result if has_aux else (result, aux)
    return x["x"] * count + offset


def root(fx, a, b):
    def f(x):
        return a @ x + 0.1 * fx.numpy.tanh(x) - b

    def solver(f, guess):
        return iterate(fx, f, guess), 3.0

    def tangent_solve(g, y):
        return fx.lax.custom_linear_solve(g, y, *[lambda g, y: iterate(fx, g, y)] * 2)

    x, aux = fx.lax.custom_root(f, fx.numpy.zeros(3), solver, tangent_solve, has_aux=True)
    return x * aux


TRANSFORMS = {
    "value": lambda fx, f: f,
    "forward": lambda fx, f: fx.jacfwd(f, (0, 1)),
    "reverse": lambda fx, f: fx.jacrev(f, (0, 1)),
    "reverse of jit": lambda fx, f: fx.jacrev(fx.jit(f), 0),
    "hessian": lambda fx, f: fx.jit(fx.hessian(f)),
    "reverse of forward": lambda fx, f: fx.jacrev(fx.jacfwd(f, 1)),
    "reverse of vmap": lambda fx, f: fx.grad(
        lambda a, b: fx.vmap(f, (0, None))(fx.numpy.stack([a, a.T]), b).prod()
    ),
    "reverse of scan": lambda fx, f: fx.grad(
        lambda a, b: fx.lax.scan(lambda x, _: (f(a, x), None), b, length=2)[0].sum()
    ),
}


@pytest.mark.parametrize("function", [solve, symmetric_with_aux, root])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_derivatives(function, transform):
    def run(fx, a, b):
        return TRANSFORMS[transform](fx, lambda a, b: function(fx, a, b))(a, b)

    agree(run, MATRIX, uniform(3), tolerance=1e-4)


def test_a_solve_is_linear_in_its_right_side():
    agree(lambda fx, a, b: fx.linear_transpose(lambda b: solve(fx, a, b), b)(b), MATRIX, uniform(3))


def test_misuse():
    def halve(b):
        return ferrax.lax.custom_linear_solve(lambda x: 2 * x, b, lambda _, b: b / 2)

    assert ferrax.jvp(halve, (1.0,), (3.0,))[1] == 1.5
    with pytest.raises(TypeError, match="transpose_solve"):
        ferrax.grad(halve)(1.0)
    with pytest.raises(TypeError, match="`solve` must return"):
        ferrax.lax.custom_linear_solve(lambda x: x, 1.0, lambda _, b: [b])
    with pytest.raises(ValueError, match="shapes"):
        ferrax.lax.custom_root(lambda x: x[None], 1.0, lambda _, x: x, lambda _, y: y)
