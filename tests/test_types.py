"""The stubs describe the extension, and a user's script type-checks against the lazy package."""

import subprocess
import sys
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """
from typing import assert_type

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

assert_type(x.reshape(2, -1).reshape((3, 4)).T.astype("int8"), fx.Array)
assert_type(x.at[0].set(1).at[:, 1].add(2.0, mode="drop").at[0].get(), fx.Array)
assert_type(x.sum(axis=0).mean(keepdims=True).argsort(descending=True), fx.Array)
assert_type(-x @ w + 2 * x[0] // 1 % 2 > 0, fx.Array)
assert_type(x.nonzero(size=2), tuple[fx.Array, ...])
assert_type(jnp.roots(w) + jnp.sort(w) + fx.scipy.special.erf(w), fx.Array)
"""
MISTAKES = [
    "fx.jitt", "fx.lax.scann", "jnp.summ", "fx.scipy.specal", "x.shape + 1", "fx.grad(3)",
    "x.summ()", "x.sum(axes=0)", "x.sort(axis='last')", "x.reshape(1.5)", "x.at[0].set()",
    "x @ 'w'",
]  # fmt: skip
LAZY = [fx, jnp, fx.lax, fx.scipy, fx.experimental, fx.dtypes]


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
        return (done.stdout + done.stderr).decode()

    return run


def test_the_stubs_match_the_extension(python, tmp_path):
    # PyO3 lists every name by itself, and Python has `__buffer__` only from 3.12.
    (tmp_path / "allowed").write_text(r"ferrax._core.(__all__|(Value|Loan).__buffer__)")
    # Arrays get most of their methods from ferrax.numpy.
    code = "import ferrax.numpy, mypy.stubtest; mypy.stubtest.main()"
    options = ["--concise", "--allowlist", "allowed", "--ignore-unused-allowlist"]
    options += ["--mypy-config-file", ROOT / "pyproject.toml"]
    lines = python("-c", code, *options, "ferrax._core", "ferrax.kernel._native").splitlines()
    # Most methods are functions, which have another name for `self`.
    assert [line for line in lines if 'stub parameter "self" differs' not in line] == []


def test_a_typed_script_passes_and_its_mistakes_do_not(python, tmp_path):
    # Type checkers cannot follow the lazy loader, and must be told the same names.
    names = [f"{x.__name__}.{name}" for x in LAZY for name in dir(x) if not name.startswith("_")]
    names = [name for name in names if name != "ferrax.kernel"]  # Other tests import it.
    script = SCRIPT + "import ferrax\n" + "".join(f"{name}\n" for name in names)
    (tmp_path / "script.py").write_text(script + "\n".join(MISTAKES))
    output = python("-m", "mypy", "--strict", "script.py")
    blamed = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    first = script.count("\n") + 1
    assert blamed == set(range(first, first + len(MISTAKES))), output
