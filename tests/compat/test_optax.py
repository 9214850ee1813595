"""Unmodified optax gives on ferrax what it gives on JAX."""

import json
import os
import subprocess
import sys

import numpy as np
import optax_training
import pytest
from oracle import agree


@pytest.fixture(scope="module")
def on_ferrax():
    command = [sys.executable, optax_training.__file__]
    env = os.environ | {"FERRAX_AS_JAX": "1"}
    results = json.loads(subprocess.check_output(command, env=env, timeout=300))
    assert results["library"] == "ferrax"
    return results


@pytest.mark.parametrize("name", optax_training.OPTIMIZERS)
def test_training_matches(name, on_ferrax):
    losses = on_ferrax[name][0]
    assert losses[-1] < 0.9 * losses[0]
    for ours, theirs in zip(on_ferrax[name], optax_training.train(name), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_iscomplexobj_takes_scalar_types_as_optax_passes_them():
    agree(lambda m: [m.numpy.iscomplexobj(t) for t in (m.numpy.complex64, m.numpy.float32)])
