"""Real frontends, and `ferrax install`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pexpect
import pytest
from live_kernel import TIMEOUT

BIN = Path(sys.executable).parent


@pytest.fixture
def env(tmp_path):
    """An environment that has not been activated."""
    return {**os.environ, "PATH": os.defpath, "IPYTHONDIR": str(tmp_path / "ipython")}


@pytest.fixture
def run(tmp_path, env):
    def run(command, *arguments):
        return subprocess.run(
            [BIN / command, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    return run


def write_notebook(folder, *cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells])
    notebook.metadata.kernelspec = {"name": "ferrax", "display_name": "", "language": "python"}
    notebook.cells[0].metadata.tags = ["parameters"]
    nbformat.write(notebook, folder / "in.ipynb")


NBCONVERT = "jupyter-nbconvert --execute --to notebook --output out in.ipynb"
REPRODUCIBLY = [
    "--ExecutePreprocessor.record_timing=False",
    "--Exporter.preprocessors=nbconvert.preprocessors.CoalesceStreamsPreprocessor",
]


@pytest.mark.parametrize(
    "command", [NBCONVERT, "jupyter-execute in.ipynb", "papermill in.ipynb out.ipynb"]
)
def test_a_failing_cell_fails_the_job_and_is_timed(tmp_path, run, env, command):
    write_notebook(tmp_path, "import os; os.chdir('/')", "1 / 0", "'never run'")
    env["FERRAX_TIMING_FILE"] = "times.jsonl"
    result = run(*command.split())
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr
    times = list(map(json.loads, (tmp_path / "times.jsonl").read_text().splitlines()))
    assert [(line["execution_count"], line["failed"]) for line in times] == [(1, False), (2, True)]
    assert all(line["wall_ms"] > line["run_ms"] == 0 for line in times)


def test_outputs_are_reproducible_with_timing_off(tmp_path, run, env):
    write_notebook(
        tmp_path,
        "import ferrax as fx, ferrax.numpy as jnp, time",
        "x = fx.random.normal(fx.random.key(0), (500, 500))\n{'x': x, 'sums': x.sum(0)}",
        "for i in range(40): print(i, (x @ x).sum()); time.sleep(0.002)\nx @ x",
        "f = fx.jit(lambda x: x + 1)\nfor n in range(20): f(jnp.ones(n))",
        "import matplotlib.pyplot as plt; plt.plot(x[0]);",
    )
    outputs = []
    for threads in "12":
        env |= {"FERRAX_TIMING": "off", "FERRAX_NUM_THREADS": threads}
        assert run(*NBCONVERT.split(), *REPRODUCIBLY).returncode == 0
        outputs.append((tmp_path / "out.ipynb").read_text())
    assert outputs[0] == outputs[1]
    assert "image/png" in outputs[0]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (NBCONVERT, "2"),
        ("jupyter-execute --output out in.ipynb", "2"),
        ("papermill in.ipynb out.ipynb -p n 21", "42"),
    ],
)
def test_batch_frontends(tmp_path, run, command, expected):
    write_notebook(tmp_path, "n = 1", "import os; os.system('echo hi'); n * 2")
    result = run(*command.split())
    assert result.returncode == 0, result.stderr
    printed, value = nbformat.read(tmp_path / "out.ipynb", 4).cells[-1].outputs
    assert (printed.text, value.data["text/plain"]) == ("hi\n", expected)


def test_jupyter_console(env):
    arguments = ["--kernel=ferrax", "--simple-prompt"]
    with pexpect.spawn(
        str(BIN / "jupyter-console"), arguments, env=env, timeout=TIMEOUT
    ) as console:
        console.expect_exact("In [1]")
        console.sendline("int(input('how' + ' many?')) * 111")
        console.expect_exact("how many?")
        console.sendline("7")
        console.expect_exact("777")
        console.expect_exact("In [2]")
        console.sendline("exit")
        console.expect(pexpect.EOF)


def test_install_registers_this_interpreter(tmp_path, run, start_kernel, monkeypatch):
    prefix = tmp_path / "a prefix"
    result = run("ferrax", "install", "--prefix", prefix, "--name", "Mine", "--env", "WHO", "me")
    assert result.returncode == 0, result.stderr
    folder = prefix / "share/jupyter/kernels/mine"
    assert Path(json.loads((folder / "kernel.json").read_text())["argv"][0]).parent == BIN
    assert (folder / "logo-64x64.png").is_file()
    monkeypatch.setenv("JUPYTER_PATH", str(prefix / "share/jupyter"))
    assert start_kernel(name="mine").run("%env WHO").result == "'me'"


def test_install_for_the_user(tmp_path, run, env):
    env["JUPYTER_DATA_DIR"] = str(tmp_path)
    assert run("ferrax", "install", "--user").returncode == 0
    assert (tmp_path / "kernels/ferrax/kernel.json").is_file()


def test_install_refuses_a_bad_name_or_place(tmp_path, run):
    assert "must start with" in run("ferrax", "install", "--prefix=.", "--name=../up").stderr
    (tmp_path / "file").touch()
    (line,) = run("ferrax", "install", "--prefix=file").stderr.splitlines()
    assert "Not a directory" in line
