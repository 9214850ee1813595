"""State space models with dynamax."""

import jax
from dynamax.hidden_markov_model import GaussianHMM
from dynamax.linear_gaussian_ssm import LinearGaussianSSM

TOLERANCES = {"everyday": 1e-3}


def everyday():
    """A hidden Markov model fitted by EM, and a Kalman smoother."""
    keys = [jax.random.PRNGKey(seed) for seed in range(4)]
    hmm = GaussianHMM(2, 2)
    truth, _ = hmm.initialize(keys[0])
    states, emissions = hmm.sample(truth, keys[1], 30)
    fitted, bounds = hmm.fit_em(*hmm.initialize(keys[2]), emissions, num_iters=3, verbose=False)
    ssm = LinearGaussianSSM(2, 2)
    smoothed = ssm.smoother(ssm.initialize(keys[3])[0], emissions)
    return {
        "sample": (states, emissions),
        "fit": (fitted.emissions.means, bounds, hmm.most_likely_states(fitted, emissions)),
        "smoothed": (smoothed.marginal_loglik, smoothed.smoothed_means),
    }
