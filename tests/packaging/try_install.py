"""Installs a wheel, an sdist or a git URL in a new environment, and uses it as a stranger would.

`python try_install.py SOURCE [EMULATOR...]`. With an emulator, such as `qemu-x86_64 -cpu Nehalem`,
the array code is run under that too.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ARRAYS = """
import importlib.resources, sys
import ferrax as fx, ferrax.numpy as jnp, numpy as np

files = importlib.resources.files("ferrax")
assert str(files).startswith(sys.prefix), files
assert all(files.joinpath(name).is_file() for name in ("py.typed", "_core.pyi"))
a = np.linspace(0, 1, 40_000, dtype="float32").reshape(200, 200)
slope = fx.jit(fx.grad(lambda w: jnp.tanh(a @ w / 99).sum()))(a)
np.testing.assert_allclose(slope, a.T @ np.cosh(a @ a / 99) ** -2 / 99, rtol=1e-4)
b = a + 9 * np.eye(200, dtype="float32")
np.testing.assert_allclose(b @ jnp.linalg.solve(b, a), a, atol=1e-4)
np.testing.assert_allclose(jnp.fft.irfft(jnp.fft.rfft(a)), a, atol=1e-5)
assert "data:image/png" in slope._repr_html_()

with open("table.csv", "w") as file:
    file.write("x,y\\n1,2\\n3,4\\n")
program = fx.trace_program(lambda x: x.sum(1), fx.Spec((None, 2)))
fx.save_inference_model("model", program.feed_vars, program.fetch_vars, program=program)
assert fx.load_inference_model("model")[0](fx.data.table("table.csv").values).tolist() == [3, 7]
"""

KERNELS = """
from jupyter_client.manager import run_kernel

for name, module in ("ferrax", "ferrax"), ("ferrax-jax", "jax"):
    with run_kernel(kernel_name=name) as client:
        code = f"import {module}.numpy as jnp; assert jnp.arange(4).sum() == 6"
        reply = client.execute_interactive(code, timeout=60)
        assert reply["content"]["status"] == "ok" and "ferrax" in reply["metadata"], reply
"""


def main(source, *emulator):
    source = os.path.abspath(source) if os.path.exists(source) else source
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "env"), with_pip=True)
        python = Path(folder, "env/bin/python")

        def run(*command):
            subprocess.run(command, cwd=folder, env=environment, check=True)

        run(python, "-m", "pip", "install", "--quiet", "--no-compile", source)
        run(python, "-c", ARRAYS)
        if emulator:
            run(*emulator, python, "-c", ARRAYS)
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", "jupyter_client")
        run(python, "-c", KERNELS)
        run(python.with_name("ferrax"), "devices")
    print(f"{source} works on Python {sys.version.split()[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
