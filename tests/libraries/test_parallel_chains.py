"""NumPyro runs its chains on several devices."""

import os
import subprocess
import sys

SOURCE = """
import jax, numpy as np, numpyro
from numpyro import distributions as dist, infer

numpyro.set_host_device_count(4)
rng = np.random.default_rng(0)
x = rng.normal(size=(100, 5)).astype("float32")
y = (x.sum(1) + rng.normal(size=100) > 0).astype("int32")

def model(x, y):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    weights = numpyro.sample("weights", dist.Normal(0.0, scale).expand([5]))
    numpyro.sample("y", dist.Bernoulli(logits=x @ weights), obs=y)

def chains(**options):
    mcmc = infer.MCMC(infer.NUTS(model), num_warmup=50, num_samples=50, num_chains=4, **options)
    mcmc.run(jax.random.key(0), x, y)
    return np.asarray(mcmc.get_samples(group_by_chain=True)["weights"])

expected = chains(chain_method="sequential", progress_bar=False)
for progress_bar in (False, True):
    found = chains(chain_method="parallel", progress_bar=progress_bar)
    np.testing.assert_array_equal(found, expected)
print(jax.local_device_count(), len(np.unique(expected[:, -1, 0])))
"""


def test_four_parallel_chains_equal_sequential_ones():
    # With too few devices, NumPyro would warn and draw them in sequence.
    command = [sys.executable, "-W", "error::UserWarning", "-c", SOURCE]
    env = os.environ | {"FERRAX_AS_JAX": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert done.stdout.split() == ["4", "4"], done.stderr
