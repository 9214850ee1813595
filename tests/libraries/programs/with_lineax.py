import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np

TOLERANCES = {"everyday": 1e-10, "deeper": 1e-7}

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)
SQUARE, TALL = RNG.normal(size=(5, 5)) + 4 * np.eye(5), RNG.normal(size=(5, 3))
B = RNG.normal(size=5)


def everyday():
    """Each direct solver, and a fit by least squares with its gradient."""

    def solve(matrix, solver, tags=()):
        return lx.linear_solve(lx.MatrixLinearOperator(matrix, tags), B, solver).value

    @jax.jit
    def solutions(square, tall):
        bands = lx.TridiagonalLinearOperator(*(jnp.diagonal(square, k) for k in (0, -1, 1)))
        return (
            solve(square, lx.LU()),
            solve(square @ square.T, lx.Cholesky(), lx.positive_semidefinite_tag),
            solve(tall, lx.SVD()),
            lx.linear_solve(bands, B).value,
            jax.grad(lambda tall: jnp.sum(solve(tall, lx.QR()) ** 2))(tall),
        )

    return solutions(SQUARE, TALL)


def deeper():
    """Iterative solvers on operators that are never a matrix, mapped and differentiated twice."""

    def energy(shift, b):
        def apply(v):
            return {"u": SQUARE @ (SQUARE.T @ v["u"]) + shift * v["u"]}

        structure = {"u": jax.ShapeDtypeStruct((5,), "float64")}
        operator = lx.FunctionLinearOperator(apply, structure, lx.positive_semidefinite_tag)
        return jnp.sum(lx.linear_solve(operator, {"u": b}, lx.CG(1e-12, 1e-12)).value["u"] ** 2)

    def newton_step(x):
        def residual(x, _):
            return SQUARE @ x + jnp.tanh(x) - B

        jacobian = lx.JacobianLinearOperator(residual, x)
        return x - lx.linear_solve(jacobian, residual(x, None), lx.GMRES(1e-12, 1e-12)).value

    singular = lx.linear_solve(lx.MatrixLinearOperator(jnp.zeros((5, 5))), B, throw=False)
    return (
        jax.jit(jax.vmap(jax.hessian(energy), (0, None)))(jnp.array([0.5, 2.0]), B),
        jax.jit(jax.jacrev(newton_step))(B),
        singular.result == lx.RESULTS.singular,
    )
