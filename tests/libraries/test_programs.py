"""Programs that use JAX's libraries give on ferrax what they give on JAX.

Each file in `programs/` has `TOLERANCES`, which names its functions. Each returns a pytree.
`FERRAX_TEST_PYTHON` names another interpreter for ferrax's side, with other releases.
"""

import ast
import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from oracle import assert_same

HERE = Path(__file__).parent


def cases():
    """Read without importing, since the files import their libraries."""
    for path in sorted(HERE.glob("programs/with_*.py")):
        library = path.stem.removeprefix("with_")
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "TOLERANCES":
                for name, tolerance in ast.literal_eval(node.value).items():
                    yield pytest.param(library, name, tolerance, id=f"{library}-{name}")


@functools.cache
def run(library, runtime):
    """The results of the library's programs, and what they wrote to stderr."""
    env = os.environ | {"FERRAX_AS_JAX": str(int(runtime == "ferrax"))}
    python = (runtime == "ferrax" and env.get("FERRAX_TEST_PYTHON")) or sys.executable
    with tempfile.TemporaryDirectory() as folder:
        command = [python, HERE / "run_programs.py", library, "results"]
        done = subprocess.run(
            command, env=env, cwd=folder, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr
        ran_on, results = pickle.loads(Path(folder, "results").read_bytes())
    assert ran_on == runtime
    return results, done.stderr


@pytest.mark.parametrize(("library", "name", "tolerance"), list(cases()))
def test_a_program_gives_the_numbers_of_jax(library, name, tolerance):
    ours, messages = run(library, "ferrax")
    assert isinstance(ours[name], dict), ours[name]
    theirs, _ = run(library, "jax")
    assert isinstance(theirs[name], dict), theirs[name]
    assert theirs[name] and ours[name].keys() == theirs[name].keys()
    for path, expected in theirs[name].items():
        print(path)
        assert_same(ours[name][path], expected, tolerance)
    assert "ferrax" not in messages and "notice:" not in messages
