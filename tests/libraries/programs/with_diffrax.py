"""Differential equations. In float64, so that rounding changes no step's acceptance."""

import diffrax as dfx
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import optimistix as optx

jax.config.update("jax_enable_x64", True)

TOLERANCES = {"everyday": 1e-10, "deeper": 1e-10}


def predation(t, y, rates):
    prey, hunters = y
    return jnp.stack([prey * (rates[0] - hunters), hunters * (prey - rates[1])])


def orbit(rates, start, saveat, **options):
    return dfx.diffeqsolve(
        dfx.ODETerm(predation),
        options.pop("solver", dfx.Bosh3()),
        0.0,
        2.0,
        0.1,
        start,
        rates,
        saveat=saveat,
        stepsize_controller=dfx.PIDController(rtol=1e-5, atol=1e-7),
        **options,
    )


def everyday():
    """An adaptive solve with dense output, and a step of training a neural ODE on a batch."""
    times = jnp.linspace(0.0, 2.0, 5)
    saveat = dfx.SaveAt(ts=times, dense=True)
    solved = orbit(jnp.array([1.1, 0.7]), jnp.array([1.0, 0.5]), saveat, solver=dfx.Tsit5())

    field = eqx.nn.MLP(2, 2, 8, 1, jnp.tanh, key=jax.random.key(0))
    optimizer = optax.adam(1e-2)

    def loss(field):
        def predict(start):
            term, saveat = dfx.ODETerm(lambda t, y, _: field(y)), dfx.SaveAt(ts=times)
            return dfx.diffeqsolve(term, dfx.Heun(), 0.0, 2.0, 0.2, start, saveat=saveat).ys

        return jnp.mean((jax.vmap(predict)(solved.ys[:3]) - solved.ys) ** 2)

    @eqx.filter_jit
    def step(field, state):
        value, gradients = eqx.filter_value_and_grad(loss)(field)
        updates, state = optimizer.update(gradients, state)
        return eqx.apply_updates(field, updates), state, value

    state, losses = optimizer.init(eqx.filter(field, eqx.is_array)), []
    for _ in range(3):
        field, state, value = step(field, state)
        losses.append(value)
    return {
        "ys": solved.ys,
        "steps": solved.stats["num_steps"],
        "between": solved.evaluate(0.77),
        "losses": losses,
        "field": eqx.filter(field, eqx.is_array),
    }


def adjoints():
    """Under vmap the examples take different numbers of steps."""
    rates, starts = jnp.array([1.1, 0.7]), jnp.array([[1.0, 0.5], [3.0, 0.2]])

    def end(rates, start, adjoint):
        return orbit(rates, start, dfx.SaveAt(t1=True), adjoint=adjoint).ys[0, 0]

    def mapped(rates):
        few = dfx.RecursiveCheckpointAdjoint(checkpoints=3)
        return jax.vmap(lambda start: end(rates, start, few))(starts).sum()

    return {
        "checkpointed": jax.jit(jax.grad(mapped))(rates),
        "backsolve": jax.jit(jax.grad(lambda r: end(r, starts[0], dfx.BacksolveAdjoint())))(rates),
        "forward": jax.jit(jax.jacfwd(lambda r: end(r, starts[0], dfx.ForwardMode())))(rates),
    }


def stiff():
    def relaxing(t, y, _):
        return jnp.stack([-500.0 * (y[0] - jnp.cos(t)), y[0] - y[1] ** 3])

    solved = dfx.diffeqsolve(
        dfx.ODETerm(relaxing),
        dfx.Kvaerno3(),
        0.0,
        1.0,
        1e-3,
        jnp.array([0.0, 1.0]),
        stepsize_controller=dfx.PIDController(rtol=1e-4, atol=1e-6),
    )
    return solved.ys, solved.stats["num_steps"]


def noisy():
    def path(key):
        noise = dfx.VirtualBrownianTree(0.0, 1.0, 1e-2, (), key)
        drift, diffusion = (
            dfx.ODETerm(lambda t, y, _: -y),
            dfx.ControlTerm(lambda t, y, _: y, noise),
        )
        terms, saveat = dfx.MultiTerm(drift, diffusion), dfx.SaveAt(steps=True)
        return dfx.diffeqsolve(terms, dfx.Euler(), 0, 1, 0.125, 1.0, saveat=saveat, max_steps=8).ys

    return jax.jit(jax.vmap(path))(jax.random.split(jax.random.key(1), 3))


def landing():
    """The time at which a falling ball meets the ground."""
    solved = dfx.diffeqsolve(
        dfx.ODETerm(lambda t, y, _: jnp.stack([y[1], -9.8 - 0.1 * y[1]])),
        dfx.Heun(),
        0.0,
        jnp.inf,
        0.1,
        jnp.array([10.0, 0.0]),
        event=dfx.Event(lambda t, y, args, **_: y[0], optx.Newton(1e-10, 1e-10)),
    )
    return solved.ts, solved.ys[0, 1]


def too_few_steps():
    term = dfx.ODETerm(lambda t, y, _: -y)
    try:
        dfx.diffeqsolve(term, dfx.Euler(), 0.0, 1.0, 0.1, 1.0, max_steps=3)
    except eqx.EquinoxRuntimeError as error:
        return "maximum number of solver steps" in str(error)
    return False


def deeper():
    parts = (adjoints, stiff, noisy, landing, too_few_steps)
    return {part.__name__: part() for part in parts}
