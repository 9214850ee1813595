"""TensorFlow Probability, on its JAX substrate."""

import jax
import jax.numpy as jnp
from tensorflow_probability.substrates import jax as tfp

TOLERANCES = {"everyday": 1e-4}

tfd, tfb = tfp.distributions, tfp.bijectors


@jax.jit
def everyday():
    """Distributions, bijectors, and the first draws of HMC from a joint distribution."""
    keys = jax.random.split(jax.random.key(0), 3)
    warped = tfd.TransformedDistribution(
        tfd.MultivariateNormalTriL(jnp.zeros(2), jnp.array([[1.0, 0.0], [0.5, 2.0]])),
        tfb.Chain([tfb.Shift(1.0), tfb.Softplus()]),
    )
    points = warped.sample(3, seed=keys[0])

    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        mean = yield tfd.Normal(0.0, 2.0, name="mean")
        scale = yield tfd.HalfNormal(1.0, name="scale")
        yield tfd.Sample(tfd.Normal(mean, scale), 5, name="seen")

    prior = model.sample(seed=keys[1])
    kernel = tfp.mcmc.TransformedTransitionKernel(
        tfp.mcmc.HamiltonianMonteCarlo(lambda *x: model.log_prob(*x, prior.seen), 0.05, 3),
        [tfb.Identity(), tfb.Exp()],
    )
    draws = tfp.mcmc.sample_chain(
        4, [prior.mean, prior.scale], kernel=kernel, trace_fn=None, seed=keys[2]
    )
    divergence = tfd.kl_divergence(tfd.Gamma(2.0, 1.0), tfd.Gamma(3.0, 2.0))
    return points, warped.log_prob(points), tuple(prior), draws, divergence
