"""Checkpoints that libraries write under JAX load under ferrax, and the reverse."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

SCRIPT = Path(__file__).with_name("checkpoint_formats.py")
FORMATS = """
    orbax_standard orbax_manager orbax_nnx orbax_without_a_target orbax_on_a_mesh orbax_v1
    flax_serialization flax_checkpoints equinox safetensors
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def read_by(tmp_path_factory):
    """What each runtime read from the other's files."""
    root = tmp_path_factory.mktemp("checkpoints")
    ours, theirs = root / "ferrax", root / "jax"
    steps = [
        ("1", f"write={ours}"),
        ("0", f"write={theirs}", f"read={ours}"),
        ("1", f"read={theirs}"),
    ]
    for as_jax, *actions in steps:
        env = os.environ | {"FERRAX_AS_JAX": as_jax}
        command = [sys.executable, SCRIPT, *actions]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
    return dict(pickle.loads((folder / "read.pickle").read_bytes()) for folder in (ours, theirs))


@pytest.mark.parametrize("reader", ["ferrax", "jax"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_checkpoint_loads_on_the_other_runtime(read_by, reader, name):
    assert list(read_by[reader]) == FORMATS
    result = read_by[reader][name]
    assert isinstance(result, tuple), result
    loaded, saved = result
    assert saved and loaded == saved


def test_safetensors_reads_bfloat16_before_anything_has_used_it(tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({"x": np.array([1.5, -2], ml_dtypes.bfloat16)}, path)
    source = f"""if True:
        import sys, safetensors.flax, numpy.ma
        assert "ml_dtypes" not in sys.modules
        print(repr(safetensors.flax.load_file({str(path)!r})["x"]))
    """
    env = os.environ | {"FERRAX_AS_JAX": "1"}
    done = subprocess.run([sys.executable, "-c", source], env=env, capture_output=True, text=True)
    assert done.stdout.strip() == "Array([1.5, -2], dtype=bfloat16)", done.stderr
