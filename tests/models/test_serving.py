"""The model that a notebook saves predicts the same in a new process, and in Rust."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ferrax as fx
import nbformat
import pytest
from nbclient import NotebookClient
from oracle import assert_same, x64

ROOT = Path(__file__).parents[2]
SIZES = (1, 7, 10_000)
# An environment in which no Python can be found.
BARE = {"FERRAX_VERIFY": "1"}

RECORD = f"""
for size in {SIZES}:
    batch = images[jnp.arange(size) % len(images)]
    fx.save_weights(f"feeds_{{size}}.safetensors", {{"images": batch}})
    fx.save_weights(f"notebook_{{size}}.safetensors", fx.jit(predict)(batch))
"""

NEW_PROCESS = f"""
import ferrax as fx
program, _, fetches = fx.load_inference_model("build/digits")
for size in {SIZES}:
    results = program.run(fx.load_weights(f"feeds_{{size}}.safetensors"), fetches)
    fx.save_weights(f"python_{{size}}.safetensors", dict(zip(program.fetch_names, results)))
"""


@pytest.fixture(scope="module")
def example():
    """FERRAX_PREDICT names a build of it. Otherwise this is the one that `make test` has made."""
    if "FERRAX_PREDICT" in os.environ:
        return os.environ["FERRAX_PREDICT"]
    command = "cargo build --workspace --release --example predict --message-format json"
    built = subprocess.run(command.split(), cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    return next(path for line in built.splitlines() if (path := json.loads(line).get("executable")))


def test_a_notebook_a_new_process_and_rust_agree(example, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "saving_a_model.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(RECORD))
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    subprocess.run([sys.executable, "-c", NEW_PROCESS], cwd=tmp_path, check=True)
    for size in SIZES:
        files = f"feeds_{size}.safetensors", f"rust_{size}.safetensors"
        subprocess.run([example, "build/digits", *files], cwd=tmp_path, env=BARE, check=True)
        notebook, python, rust = (
            fx.load_weights(tmp_path / f"{source}_{size}.safetensors")
            for source in ("notebook", "python", "rust")
        )
        assert notebook["probabilities"].shape == (size, 10)
        assert_same(python, notebook)
        assert_same(rust, python, tolerance=0)


@pytest.mark.parametrize("name", ["operations", "forest"])
def test_rust_runs_version_1(example, name, tmp_path):
    prefix = Path(__file__).parent / "version_1" / name
    program = fx.load_inference_model(prefix)[0]
    files = tmp_path / "feeds.safetensors", tmp_path / "fetches.safetensors"
    with x64():
        kept = fx.load_weights(f"{prefix}_results.safetensors")
        fx.save_weights(files[0], dict(zip(program.feed_names, kept["feeds"], strict=True)))
        subprocess.run([example, prefix, *files], env=BARE, check=True, stdout=subprocess.DEVNULL)
        fetches = fx.load_weights(files[1])
    assert_same([fetches[name] for name in program.fetch_names], kept["fetches"])


def test_the_example_reports_a_missing_model(example, tmp_path):
    result = subprocess.run([example, tmp_path / "absent"], capture_output=True, text=True)
    assert result.returncode == 1 and "absent.json" in result.stderr
