"""Samplers, solvers and filters, as their libraries' users write them.

Each is jitted whole, so that neither side traces or compiles in a later call. Rounding sends a
chain elsewhere, so samplers return a posterior mean.
"""

import numpy as np
from harness import Targets, main


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def imported(x64=False):
    import jax

    jax.config.update("jax_enable_x64", x64)
    return jax, jax.numpy


def jitted(function, *arguments):
    import jax

    function, arguments = jax.jit(function), jax.tree.map(jax.numpy.asarray, arguments)
    return lambda: function(*arguments)


def numpyro_chain(model, site, draws):
    """A function from a key and the model's arguments to the mean of a site."""
    from numpyro.infer import MCMC, NUTS

    def run(key, *data):
        mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=draws, progress_bar=False)
        mcmc.run(key, *data)
        return mcmc.get_samples()[site].mean(0)

    return run


def nuts_schools():
    """NumPyro's NUTS on eight schools, whose time is all in building trees."""
    jax, _ = imported()
    import numpyro
    import numpyro.distributions as dist

    yield

    def model(effects, errors):
        mean = numpyro.sample("mean", dist.Normal(0, 5))
        spread = numpyro.sample("spread", dist.HalfCauchy(5))
        offsets = numpyro.sample("offsets", dist.Normal(0, 1).expand([8]))
        true = numpyro.deterministic("true", mean + spread * offsets)
        numpyro.sample("effects", dist.Normal(true, errors), obs=effects)

    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    yield jitted(numpyro_chain(model, "true", 3000), jax.random.key(0), effects, errors)


def nuts_counts():
    """NumPyro's NUTS on a negative binomial regression with 13 groups and 311 rows, in float64."""
    jax, jnp = imported(x64=True)
    import numpyro
    import numpyro.distributions as dist

    yield

    def model(x, group, counts):
        slopes = numpyro.sample("slopes", dist.Normal(0, 1).expand([5]))
        levels = numpyro.sample("levels", dist.Normal(1, 1).expand([13]))
        shape = numpyro.sample("shape", dist.Gamma(2, 0.5))
        mean = jnp.exp(x @ slopes + levels[group])
        numpyro.sample("counts", dist.NegativeBinomial2(mean, shape), obs=counts)

    x, group = normal(311, 5), np.arange(311) % 13
    mean = np.exp(x @ normal(5) / 3 + 1 + normal(13)[group] / 2)
    counts = np.random.default_rng(0).negative_binomial(3, 3 / (3 + mean))
    yield jitted(numpyro_chain(model, "slopes", 500), jax.random.key(0), x, group, counts)


def nuts_volatility():
    """BlackJAX's NUTS on a stochastic volatility of 203 days."""
    jax, jnp = imported()
    import blackjax

    yield

    def run(key, returns):
        def density(steps):
            level = 0.1 * jnp.cumsum(steps) - 1
            fit = jax.scipy.stats.norm.logpdf(returns, 0, jnp.exp(level))
            return fit.sum() - (steps**2).sum() / 2

        sampler = blackjax.nuts(density, 0.05, jnp.ones(203))

        def step(state, key):
            state, _ = sampler.step(key, state)
            return state, state.position

        start = sampler.init(jnp.zeros(203))
        steps = jax.lax.scan(step, start, jax.random.split(key, 400))[1].mean(0)
        return jnp.exp(0.1 * jnp.cumsum(steps) - 1)

    yield jitted(run, jax.random.key(0), normal(203) * np.exp(np.sin(np.arange(203) / 30) - 1))


def hmc_logistic():
    """BlackJAX's HMC on a logistic regression with 173 rows of 7 features."""
    jax, jnp = imported()
    import blackjax

    yield

    def run(key, x, signs):
        def density(w):
            return jax.nn.log_sigmoid(signs * (x @ w)).sum() - (w**2).sum() / 2

        sampler = blackjax.hmc(density, 0.05, jnp.ones(7), 11)

        def step(state, key):
            state, _ = sampler.step(key, state)
            return state, state.position

        return jax.lax.scan(step, sampler.init(jnp.zeros(7)), jax.random.split(key, 1500))[1].mean(
            0
        )

    x = normal(173, 7)
    yield jitted(run, jax.random.key(0), x, np.sign(x @ normal(7) + normal(173)))


def svi_regression():
    """2,000 steps of NumPyro's SVI on a robust regression with 257 rows of 11 features."""
    jax, _ = imported()
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    yield

    def model(x, y):
        weights = numpyro.sample("weights", dist.Normal(0, 1).expand([11]))
        noise = numpyro.sample("noise", dist.HalfNormal(1))
        numpyro.sample("y", dist.StudentT(4, x @ weights, noise), obs=y)

    def run(key, x, y):
        svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.01), Trace_ELBO())
        return svi.run(key, 2000, x, y, progress_bar=False).params["weights_auto_loc"]

    x = normal(257, 11)
    yield jitted(run, jax.random.key(0), x, x @ normal(11) + normal(257) / 3)


def stiff_robertson():
    """diffrax's Kvaerno5 on Robertson's reactions, in float64."""
    _, jnp = imported(x64=True)
    import diffrax

    yield

    def field(t, y, k):
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([back - slow, slow - fast - back, fast])

    def solve(k):
        return diffrax.diffeqsolve(
            *(diffrax.ODETerm(field), diffrax.Kvaerno5(), 0.0, 100.0, 2e-4, jnp.eye(3)[0], k),
            saveat=diffrax.SaveAt(ts=jnp.logspace(-4, 2, 7)),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys

    yield jitted(solve, np.array([0.04, 3e7, 1e4]))


def stiff_brusselator():
    """diffrax's Kvaerno3 on two species that react and diffuse on 11 points, in float64."""
    _, jnp = imported(x64=True)
    import diffrax

    yield

    def field(t, y, rate):
        u, v = y
        spread = rate * (jnp.roll(y, 1, 1) + jnp.roll(y, -1, 1) - 2 * y)
        return jnp.stack([1 + u * u * v - 4 * u, 3 * u - u * u * v]) + spread

    def solve(start):
        return diffrax.diffeqsolve(
            *(diffrax.ODETerm(field), diffrax.Kvaerno3(), 0.0, 10.0, 0.01, start, 30.0),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
        ).ys

    yield jitted(solve, 1.5 + normal(2, 11) / 5)


def ode_orbit():
    """diffrax's Dopri8 on five bodies, saved at 101 times, in float64."""
    _, jnp = imported(x64=True)
    import diffrax

    yield

    def field(t, y, masses):
        apart = y[0][None] - y[0][:, None]
        pull = masses / ((apart**2).sum(-1) + 0.3) ** 1.5
        return y[1], (pull[..., None] * apart).sum(1)

    def solve(start, masses):
        return diffrax.diffeqsolve(
            *(diffrax.ODETerm(field), diffrax.Dopri8(), 0.0, 15.0, 0.01, tuple(start), masses),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 15, 101)),
            stepsize_controller=diffrax.PIDController(rtol=1e-10, atol=1e-10),
        ).ys[0]

    yield jitted(solve, normal(2, 5, 3) * [[[1]], [[0.3]]], np.linspace(0.5, 1, 5))


def ode_fit():
    """The gradient of an epidemic's fit at 61 times, through diffrax's adaptive Tsit5."""
    jax, jnp = imported()
    import diffrax

    yield

    def field(t, y, p):
        caught, ill, healed = p[0] * y[0] * y[2], p[1] * y[1], p[2] * y[2]
        return jnp.stack([-caught, caught - ill, ill - healed, healed])

    def loss(p, seen):
        start = jnp.array([0.99, 0.0, 0.01, 0.0])
        solution = diffrax.diffeqsolve(
            *(diffrax.ODETerm(field), diffrax.Tsit5(), 0.0, 120.0, 0.1, start, p),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 120, 61)),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-7),
        )
        return jnp.mean((solution.ys[:, 2] - seen) ** 2)

    yield jitted(jax.grad(loss), np.array([0.9, 0.3, 0.15]), np.hanning(61) / 5)


def neural_ode():
    """The gradient of a network of width 37 through 80 steps of diffrax's Tsit5."""
    jax, jnp = imported()
    import diffrax
    import equinox as eqx

    yield

    @eqx.filter_jit
    @eqx.filter_grad
    def gradient(network, start):
        term = diffrax.ODETerm(lambda t, y, _: network(y))
        saveat = diffrax.SaveAt(ts=jnp.linspace(0, 4, 21))
        solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 4, 0.05, start, saveat=saveat)
        return jnp.mean(solution.ys**2)

    network = eqx.nn.MLP(5, 5, 37, 2, jnp.tanh, key=jax.random.key(0))
    start = jnp.asarray(normal(5))
    yield lambda: gradient(network, start).layers[1].weight


def sde_path():
    """2,000 steps of diffrax's Heun along a virtual Brownian tree, in three dimensions."""
    jax, jnp = imported()
    import diffrax

    yield

    def solve(key):
        noise = diffrax.VirtualBrownianTree(0, 10, tol=1e-3, shape=(3,), key=key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, _: jnp.sin(t) - y**3),
            diffrax.ControlTerm(lambda t, y, _: 0.3 * jnp.diag(jnp.cos(y)), noise),
        )
        saveat = diffrax.SaveAt(ts=jnp.linspace(0, 10, 33))
        return diffrax.diffeqsolve(
            terms, diffrax.Heun(), 0, 10, 0.005, jnp.ones(3), saveat=saveat
        ).ys

    yield jitted(solve, jax.random.key(0))


def curve_fit():
    """optimistix's Levenberg-Marquardt on two peaks at 97 points, in float64."""
    _, jnp = imported(x64=True)
    import optimistix

    yield

    def peaks(p, x):
        return sum(a * jnp.exp(-(((x - b) / c) ** 2)) for a, b, c in p.reshape(2, 3))

    def fit(start, x, y):
        solver = optimistix.LevenbergMarquardt(1e-10, 1e-10)
        return optimistix.least_squares(lambda p, _: peaks(p, x) - y, solver, start).value

    x = np.linspace(0, 10, 97)
    y = np.asarray(peaks(np.array([2, 3, 1, 1, 6.5, 1.5]), x)) + normal(97) / 30
    yield jitted(fit, np.array([1.0, 2, 2, 2, 8, 1]), x, y)


def bfgs_valley():
    """optimistix's BFGS on Rosenbrock's function in 13 dimensions, in float64."""
    imported(x64=True)
    import optimistix

    yield

    def valley(x, _):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    def minimise(start):
        return optimistix.minimise(valley, optimistix.BFGS(1e-9, 1e-9), start, max_steps=999).value

    yield jitted(minimise, np.zeros(13))


def lbfgs_softmax():
    """60 steps of optax's L-BFGS on a softmax regression with 151 rows of 9 features."""
    jax, jnp = imported(x64=True)
    import optax

    yield

    def fit(x, labels):
        def loss(w):
            misfit = optax.softmax_cross_entropy_with_integer_labels(x @ w, labels)
            return misfit.mean() + 1e-3 * (w**2).sum()

        def step(_, carried):
            w, state = carried
            value, slope = optax.value_and_grad_from_state(loss)(w, state=state)
            change, state = solver.update(slope, state, w, value=value, grad=slope, value_fn=loss)
            return w + change, state

        solver, w = optax.lbfgs(), jnp.zeros((9, 3))
        return jax.lax.fori_loop(0, 60, step, (w, solver.init(w)))[0]

    x = normal(151, 9)
    yield jitted(fit, x, (x @ normal(9, 3)).argmax(1))


def implicit_steps():
    """3,001 backward Euler steps, each of Newton's iterations with a 3 by 3 LU factorization."""
    jax, jnp = imported()

    yield

    def field(y):
        return jnp.array([-y[1] - y[2], y[0] + 0.2 * y[1], 0.2 + y[2] * (y[0] - 2.5)])

    def step(y, _):
        def misfit(z):
            return z - y - 0.01 * field(z)

        def improve(z):
            factors = jax.scipy.linalg.lu_factor(jax.jacfwd(misfit)(z))
            return z - jax.scipy.linalg.lu_solve(factors, misfit(z))

        z = jax.lax.while_loop(lambda z: jnp.abs(misfit(z)).max() > 1e-5, improve, y)
        return z, z

    yield jitted(lambda y: jax.lax.scan(step, y, length=3001)[1], np.ones(3))


def kalman_fit():
    """The gradient of a Kalman filter's likelihood, with 5 states and 2 readings for 701 steps."""
    jax, jnp = imported()

    yield

    def surprise(move, read, readings):
        def step(belief, y):
            mean, spread = move @ belief[0], move @ belief[1] @ move.T + 0.1 * jnp.eye(5)
            expected = read @ spread @ read.T + jnp.eye(2)
            gain = jnp.linalg.solve(expected, read @ spread).T
            fit = jax.scipy.stats.multivariate_normal.logpdf(y, read @ mean, expected)
            return (mean + gain @ (y - read @ mean), spread - gain @ expected @ gain.T), -fit

        return jax.lax.scan(step, (jnp.zeros(5), jnp.eye(5)), readings)[1].mean()

    yield jitted(jax.grad(surprise), normal(5, 5) / 4, normal(2, 5), normal(701, 2))


def gillespie():
    """20,000 reactions of a gene's expression, each chosen at random and applied by a `switch`."""
    jax, jnp = imported(x64=True)

    yield

    changes = [lambda n, i=i, by=by: n.at[i].add(by) for i in range(3) for by in (1, -1)]

    def run(key):
        def react(state):
            key, step, counts, history = state
            key, choice = jax.random.split(key)
            rates = jnp.array([5.0, counts[0], 3.0 * counts[0], counts[1], counts[1], counts[2]])
            counts = jax.lax.switch(jax.random.categorical(choice, jnp.log(rates)), changes, counts)
            return key, step + 1, counts, history.at[step].set(counts)

        start = key, 0, jnp.zeros(3, int), jnp.zeros((20_000, 3), int)
        return jax.lax.while_loop(lambda state: state[1] < 20_000, react, start)[3].mean(0)

    yield jitted(run, jax.random.key(0))


def mapped_mandelbrot():
    """Escape times on a 301 by 401 grid: a `while` under two `vmap`s."""
    jax, jnp = imported()

    yield

    def escape(c):
        def going(state):
            return (state[0] < 200) & (jnp.abs(state[1]) < 2)

        return jax.lax.while_loop(going, lambda s: (s[0] + 1, s[1] * s[1] + c), (0, 0 * c))[0]

    grid = np.linspace(-2, 0.7, 401) + 1j * np.linspace(-1.2, 1.2, 301)[:, None]
    yield jitted(jax.vmap(jax.vmap(escape)), grid)


def mapped_roots():
    """Optimistix's Newton method on 3,001 systems of two equations."""
    jax, jnp = imported()
    import optimistix

    yield

    def root(target):
        solver, start = optimistix.Newton(1e-5, 1e-5), jnp.ones(2)
        residual = lambda y, target: y**3 + 0.1 * y[::-1] - target  # noqa: E731
        return optimistix.root_find(residual, solver, start, target, throw=False).value

    yield jitted(jax.vmap(root), 2 + 10 * abs(normal(3001, 2)))


def lorenz(y, rates):
    import jax.numpy as jnp

    slopes = (
        rates[0] * (y[1] - y[0]),
        y[0] * (rates[1] - y[2]) - y[1],
        y[0] * y[1] - rates[2] * y[2],
    )
    return jnp.stack(slopes)


LORENZ_RATES = np.array([10, 28, 8 / 3])


def mapped_solves():
    """diffrax's adaptive Tsit5 from 1,001 starts, each saved at 50 times."""
    jax, jnp = imported()
    import diffrax

    yield

    def solve(start, rates):
        term = diffrax.ODETerm(lambda _, y, rates: lorenz(y, rates))
        options = {
            "saveat": diffrax.SaveAt(ts=jnp.linspace(0, 1, 50)),
            "stepsize_controller": diffrax.PIDController(1e-5, 1e-5),
        }
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.01, start, rates, **options).ys

    yield jitted(jax.vmap(solve, (0, None)), normal(1001, 3), LORENZ_RATES)


def mapped_ensemble():
    """The gradient of 2,001 Runge-Kutta paths of 300 steps, by the rates that they share."""
    jax, _ = imported()

    yield

    def path(start, rates, h=0.002):
        def step(y, _):
            a = lorenz(y, rates)
            b = lorenz(y + h / 2 * a, rates)
            c = lorenz(y + h / 2 * b, rates)
            return y + h / 6 * (a + 2 * b + 2 * c + lorenz(y + h * c, rates)), None

        return jax.lax.scan(step, start, length=300)[0]

    def loss(rates, starts):
        return (jax.vmap(path, (0, None))(starts, rates) ** 2).mean()

    yield jitted(jax.grad(loss), LORENZ_RATES, normal(2001, 3))


def mapped_chains():
    """BlackJAX's NUTS on a logistic regression, as 12 chains under `vmap`."""
    jax, jnp = imported()
    import blackjax

    yield

    def run(keys, x, y):
        def density(w):
            return (y * (x @ w) - jnp.logaddexp(0, x @ w)).sum() - (w**2).sum() / 2

        nuts = blackjax.nuts(density, 0.05, jnp.ones(7))

        def step(state, key):
            state, _ = nuts.step(key, state)
            return state, state.position

        def chain(key):
            return jax.lax.scan(step, nuts.init(jnp.zeros(7)), jax.random.split(key, 200))[1]

        return jax.vmap(chain)(keys).mean((0, 1))

    x = normal(201, 7)
    labels = (x @ normal(7) + 2 * normal(201) > 0).astype(float)
    yield jitted(run, jax.random.split(jax.random.key(0), 12), x, labels)


# With the share of its norm by which a result may differ. A chain's mean has a Monte Carlo error,
# and rounding moves the steps of an adaptive solver.
WORKLOADS = {
    nuts_schools: 6e-2,
    nuts_counts: 3e-2,
    nuts_volatility: 3e-2,
    hmc_logistic: 1e-2,
    svi_regression: 1e-3,
    stiff_robertson: 1e-6,
    stiff_brusselator: 1e-6,
    ode_orbit: 1e-6,
    ode_fit: 2e-3,
    neural_ode: 2e-4,
    sde_path: 2e-4,
    curve_fit: 1e-6,
    bfgs_valley: 1e-6,
    lbfgs_softmax: 1e-5,
    implicit_steps: 2e-3,
    kalman_fit: 2e-4,
    gillespie: 1e-9,
    mapped_mandelbrot: 2e-2,
    mapped_roots: 1e-4,
    mapped_solves: 2e-3,
    mapped_ensemble: 2e-3,
    mapped_chains: 3e-2,
}

if __name__ == "__main__":
    main(WORKLOADS, Targets(each=1.5, mean=3))
