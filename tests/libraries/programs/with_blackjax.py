"""blackjax: NUTS after window adaptation, MCLMC, SGLD, SMC and variational inference.

A Markov chain magnifies rounding, so only its first draws are compared closely. Long chains are
compared in `summaries`, to a few times the error of their estimates.
"""

import functools

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.smc import resampling
from jax.scipy import stats

TOLERANCES = {"everyday": 2e-5, "summaries": 0.1, "deeper": 2e-5}

DATA = np.random.default_rng(0).normal(1, 0.7, size=30).astype("float32")
START = {"loc": np.float32(0.5), "log_scale": np.float32(0)}


def log_prior(position):
    return stats.norm.logpdf(position["loc"], 0, 2) + stats.norm.logpdf(position["log_scale"])


def log_likelihood(position, data=DATA):
    return stats.norm.logpdf(data, position["loc"], jnp.exp(position["log_scale"])).sum()


def log_density(position):
    return log_prior(position) + log_likelihood(position)


def run(step, state, key, count):
    """The states that `step` goes through."""

    def advance(state, key):
        state = step(key, state)
        return state, state

    return jax.lax.scan(advance, state, jax.random.split(key, count))[1]


@functools.cache
def adapted_nuts():
    warmup = blackjax.window_adaptation(blackjax.nuts, log_density)
    (_, parameters), history = jax.jit(warmup.run, static_argnums=2)(jax.random.key(0), START, 2000)
    return parameters, history


def everyday():
    _, history = adapted_nuts()
    first = history.state, history.info.num_integration_steps, history.adaptation_state.step_size
    return jax.tree.map(lambda x: np.asarray(x)[:4], first)


def summaries():
    parameters, history = adapted_nuts()
    draws = jax.tree.map(lambda x: np.asarray(x)[200:], history.state.position)
    return jax.tree.map(lambda x: (x.mean(), x.std()), draws), parameters["inverse_mass_matrix"]


@jax.jit
def deeper():
    keys = iter(jax.random.split(jax.random.key(1), 7))
    results = {}

    mclmc = blackjax.mclmc(log_density, L=1.0, step_size=0.1)
    state = mclmc.init(START, next(keys))
    results["mclmc"] = run(lambda *args: mclmc.step(*args)[0], state, next(keys), 10).position

    estimate = blackjax.sgmcmc.gradients.grad_estimator(log_prior, log_likelihood, len(DATA))
    sgld = blackjax.sgld(estimate)

    def sgld_step(key, position):
        batch_key, key = jax.random.split(key)
        return sgld.step(key, position, jax.random.choice(batch_key, DATA, (8,)), 1e-3)

    results["sgld"] = run(sgld_step, START, next(keys), 20)

    smc = blackjax.adaptive_tempered_smc(
        log_prior,
        log_likelihood,
        blackjax.mala.build_kernel(),
        blackjax.mala.init,
        blackjax.smc.extend_params({"step_size": 0.02}),
        resampling.systematic,
        target_ess=0.5,
        num_mcmc_steps=2,
    )
    particles = dict(zip(START, jax.random.normal(next(keys), (2, 32)) / 2, strict=True))
    results["smc"] = run(lambda *args: smc.step(*args)[0], smc.init(particles), next(keys), 2)

    vi = blackjax.meanfield_vi(log_density, optax.adam(0.05), num_samples=4)
    fit = run(lambda *args: vi.step(*args)[0], vi.init(START), next(keys), 20)
    return results | {"vi": (fit.mu, fit.rho)}
