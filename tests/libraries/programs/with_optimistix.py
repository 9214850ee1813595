"""Nonlinear solves. In float64, so that rounding changes no count of steps."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix as optx

jax.config.update("jax_enable_x64", True)

TOLERANCES = {"everyday": 1e-10, "deeper": 1e-10}

TIMES = jnp.linspace(0.0, 2.0, 12)
DECAY = 2.0 * jnp.exp(-1.3 * TIMES) + 0.05 * jnp.cos(7 * TIMES)


def crossing(y, radius):
    return jnp.stack([y @ y - radius**2, y[1] - jnp.exp(-y[0])])


def misfit(parameters, data):
    return parameters["scale"] * jnp.exp(-parameters["rate"] * TIMES) - data


def valley(y, width):
    return jnp.sum(width * (y[1:] - y[:-1] ** 2) ** 2 + (1 - y[:-1]) ** 2) + 0.1 * y @ y


def root(radius, **options):
    return optx.root_find(crossing, optx.Newton(1e-10, 1e-10), jnp.ones(2), radius, **options)


def fit(data):
    start = {"scale": jnp.array(1.0), "rate": jnp.array(0.5)}
    return optx.least_squares(misfit, optx.LevenbergMarquardt(1e-6, 1e-6), start, data)


def lowest(width):
    return optx.minimise(valley, optx.BFGS(1e-5, 1e-5), jnp.zeros(3), width)


def everyday():
    solutions = root(jnp.array(2.0)), fit(DECAY), lowest(jnp.array(5.0))
    return [(solution.value, solution.stats["num_steps"]) for solution in solutions]


def deeper():
    """Derivatives by the implicit function theorem and through the steps, vmap, and a failure."""

    def fixed(slope, **options):
        solver = optx.FixedPointIteration(1e-10, 1e-10)
        start = jnp.array(0.0)
        return optx.fixed_point(lambda y, a: jnp.cos(a * y), solver, start, slope, **options).value

    def unrolled(slope):
        return fixed(slope, adjoint=optx.RecursiveCheckpointAdjoint())

    def gives_up():
        try:
            root(jnp.array(2.0), max_steps=1)
        except eqx.EquinoxRuntimeError as error:
            return "maximum number of steps" in str(error)
        return False

    radii = jnp.array([1.5, 2.0, 9.0])
    return {
        "roots": jax.jit(jax.vmap(jax.jacrev(lambda radius: root(radius).value)))(radii),
        "fit": jax.jit(jax.grad(lambda data: fit(data).value["rate"]))(DECAY),
        "minimum": jax.jit(jax.jacfwd(lambda width: lowest(width).value))(5.0),
        "curvature": jax.jit(jax.hessian(fixed))(0.8),
        "unrolled": jax.jit(jax.grad(unrolled))(0.8),
        "gives up": gives_up(),
    }
