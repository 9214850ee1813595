"""The stubs describe the extension, and a user's script type-checks against the lazy package."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """
import ferrax as fx
import ferrax.numpy as jnp


def loss(w: fx.Array, x: fx.typing.ArrayLike) -> fx.Array:
    return (jnp.tanh(jnp.asarray(x) @ w) ** 2).mean()


@fx.jit
def step(w: fx.Array, x: fx.Array) -> fx.Array:
    slope: fx.Array = fx.grad(loss)(w, x)
    return fx.lax.abs(w.at[0].set(1) - 0.1 * slope)


x = fx.random.normal(fx.random.key(0), (4, 3))
w: fx.Array = step(jnp.ones(3), x)
print(float(loss(w, x)), w.shape[0] + w.nbytes, fx.nn.relu(w).sum().item(), step.explain())
"""
MISTAKES = ["fx.jitt", "fx.lax.scann", "x.shape + 1", "fx.grad(3)"]


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
        return (done.stdout + done.stderr).decode()

    return run


def test_the_stubs_match_the_extension(python, tmp_path):
    # PyO3 lists every name by itself, and Python has `__buffer__` only from 3.12.
    (tmp_path / "allowed").write_text("ferrax._core.__all__\nferrax._core.Value.__buffer__\n")
    # Arrays get most of their methods from ferrax.numpy.
    code = "import ferrax.numpy, mypy.stubtest; mypy.stubtest.main()"
    options = ["--concise", "--allowlist", "allowed", "--ignore-unused-allowlist"]
    options += ["--mypy-config-file", ROOT / "pyproject.toml"]
    assert python("-c", code, *options, "ferrax._core", "ferrax.kernel._native") == ""


def test_a_typed_script_passes_and_its_mistakes_do_not(python, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT + "\n".join(MISTAKES))
    output = python("-m", "mypy", "--strict", "script.py")
    blamed = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    first = SCRIPT.count("\n") + 1
    assert blamed == set(range(first, first + len(MISTAKES))), output
