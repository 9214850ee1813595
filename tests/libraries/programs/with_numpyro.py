"""NumPyro: samplers, variational inference, prediction and handlers.

A Markov chain magnifies rounding, so only its first draws are compared closely. Long chains are
compared in `summaries`, to a few times the error of their estimates.
"""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide, log_likelihood
from numpyro.infer.inspect import get_model_relations
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density

TOLERANCES = {"everyday": 2e-5, "summaries": 0.1, "deeper": 2e-5, "run_again": 2e-5}

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 2)).astype("float32")
Y = (X @ [1.0, -0.5] + 0.3 + 0.5 * rng.normal(size=40)).astype("float32")


def regression(x, y=None):
    weights = numpyro.sample("weights", dist.Normal(0, 2).expand([2]).to_event())
    bias = numpyro.sample("bias", dist.Normal(0, 1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(x @ weights + bias, noise), obs=y)


@functools.cache
def chain():
    mcmc = MCMC(NUTS(regression), num_warmup=3000, num_samples=3000)
    mcmc.warmup(jax.random.key(0), X, Y, collect_warmup=True, extra_fields=["num_steps"])
    return pickle.loads(pickle.dumps(mcmc)).get_samples() | mcmc.get_extra_fields()


def everyday():
    guide = autoguide.AutoNormal(regression)
    svi = SVI(regression, guide, numpyro.optim.Adam(0.05), Trace_ELBO())
    fit = svi.run(jax.random.key(1), 50, X, Y, progress_bar=False)

    @jax.jit
    def predict(key):
        draws = guide.sample_posterior(key, fit.params, sample_shape=(4,))
        return Predictive(regression, draws)(key, X[:3]), log_likelihood(regression, draws, X, Y)

    first_draws = {name: values[:6] for name, values in chain().items()}
    return first_draws, fit.params, fit.losses, predict(jax.random.key(2))


def run_again():
    """A second run maps the kernel twice over, and works only if it finds the first run's trace."""
    kernel = NUTS(lambda: numpyro.sample("x", dist.Normal(0, 1)))
    options = {"num_chains": 2, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(kernel, num_warmup=0, num_samples=2, **options)
    for seed in range(2):
        mcmc.run(jax.random.key(seed))
    return mcmc.get_samples()


def summaries():
    draws = {name: np.asarray(chain()[name][500:]) for name in ("weights", "bias", "noise")}
    return {name: (values.mean(0), values.std(0)) for name, values in draws.items()}


def counts(series):
    """A reparameterised walk, with a subsampled plate and samplers that have implicit gradients."""
    shape = numpyro.param("shape", 2.0, constraint=dist.constraints.positive)
    spread = numpyro.sample("spread", dist.Gamma(shape, 4.0))
    shares = numpyro.sample("shares", dist.Dirichlet(shape * jnp.ones(3)))

    def step(level, _):
        with handlers.reparam(config={"level": LocScaleReparam(0)}):
            level = numpyro.sample("level", dist.Normal(level, spread))
        return level, level

    _, levels = scan(step, 0.0, None, length=len(series))
    with numpyro.plate("days", len(series), subsample_size=4) as days:
        rate = jnp.exp(levels[days]) + shares[0]
        numpyro.sample("count", dist.Poisson(rate), obs=numpyro.subsample(series, event_dim=0))


def deeper():
    series = jnp.asarray(np.array([1, 0, 3, 2, 2, 5, 1, 0]))

    def density(shape, key):
        total, sites = log_density(handlers.seed(counts, key), (series,), {}, {"shape": shape})
        return total, {name: site["value"] for name, site in sites.items()}

    slopes = jax.jit(jax.value_and_grad(density, has_aux=True))(2.0, jax.random.key(3))
    parents = get_model_relations(regression, (X, Y))["sample_sample"]
    edges = {f"{parent} -> {child}": 1 for child in parents for parent in parents[child]}
    return slopes, edges
