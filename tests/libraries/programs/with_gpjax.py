"""Gaussian processes with GPJax."""

import gpjax as gpx
import jax
import numpy as np
import optax

TOLERANCES = {"everyday": 1e-8, "deeper": 1e-8}

jax.config.update("jax_enable_x64", True)

X = np.linspace(-3, 3, 12)[:, None]
Y = np.sin(X) + np.random.default_rng(0).normal(0, 0.1, X.shape)


def prior():
    return gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=gpx.kernels.RBF())


def fit(model, objective, data):
    return gpx.fit(
        model=model,
        objective=lambda model, data: -objective(model, data),
        train_data=data,
        optim=optax.adam(0.05),
        num_iters=5,
        verbose=False,
    )


def everyday():
    """Exact regression."""
    data = gpx.Dataset(jax.numpy.asarray(X), jax.numpy.asarray(Y))
    model, history = fit(prior() * gpx.likelihoods.Gaussian(), gpx.objectives.conjugate_mll, data)

    @jax.jit
    def predict(x):
        predictive = model.likelihood(model.condition(data)(x))
        return predictive.mean, predictive.variance

    return history, predict(X[::3] + 0.1)


def deeper():
    """Sparse variational classification."""
    data = gpx.Dataset(jax.numpy.asarray(X), jax.numpy.asarray(1.0 * (Y > 0)))
    family = gpx.variational_families.VariationalGaussian(
        prior() * gpx.likelihoods.Bernoulli(), data.X[::4]
    )
    family, history = fit(family, gpx.objectives.elbo, data)
    return history, jax.tree.leaves(family.variational_mean)
