"""The runtime as a notebook user meets it."""

import time

import pytest

DEFINE = """
table = {table}

@fx.jit
def f(x):
    return jnp.tanh(x * {rate} + table).sum()

before = fx.stats()["compiles"]
value = f(x)
fx.stats()["compiles"] - before
"""


@pytest.fixture
def arrays(kernel):
    kernel.run("import numpy as np, ferrax as fx, ferrax.numpy as jnp\nfrom ferrax import lax")
    return kernel


def test_running_a_cell_again_compiles_nothing(arrays):
    arrays.run("x = jnp.ones(5)")
    edits = [("np.zeros(5)", 0.1), ("np.zeros(5)", 0.1), ("np.ones(5)", 0.1), ("np.ones(5)", -1.0)]
    counts = [arrays.run(DEFINE.format(table=table, rate=rate)).result for table, rate in edits]
    assert counts == ["1", "0", "0", "0"]
    assert arrays.run("float(value)").result == "0.0"


def test_an_array_shows_a_card_and_a_scalar_stays_text(arrays):
    arrays.run("a = jnp.arange(1200.0).reshape(30, 40).T\nbefore = fx.stats()['compiles']")
    bundle = arrays.run("a").bundle
    assert bundle["text/plain"].startswith("Array([[")
    assert all(part in bundle["text/html"] for part in ("float32", "1199", "data:image/png"))
    assert arrays.run("fx.stats()['compiles'] - before").result == "0"
    assert set(arrays.run("a.sum()").bundle) == {"text/plain"}


def test_errors_name_the_cell_and_the_line(arrays):
    cell = arrays.attempt("def f(x):\n    return 1 if x else 0\nfx.jit(f)(1)")
    assert cell.ename == "TracerBoolConversionError"
    assert cell.content["evalue"].startswith(f"Cell In[{cell.content['execution_count']}], line 2:")


@pytest.mark.parametrize(
    "loop",
    [
        "lax.while_loop(lambda v: v > 0, abs, 1.0)",
        "lax.while_loop(lambda v: True, lambda v: jnp.tanh(v @ v), jnp.eye(200))",
        "lax.fori_loop(0, 2**30, lambda i, v: lax.fori_loop(0, 2**30, lambda j, w: w + i, v), 0)",
        "fx.vmap(lambda n: lax.while_loop(lambda v: v >= 0, lambda v: v, n))(jnp.arange(9))",
        "fx.jit(lambda v: jnp.sin(v[:, None] * v).sum())(jnp.ones(2**21))",
    ],
)
def test_stop_ends_compiled_work_and_keeps_variables(arrays, loop):
    arrays.run("kept = jnp.arange(3)")
    running = arrays.start(loop)
    time.sleep(0.3)
    arrays.manager.interrupt_kernel()
    assert arrays.finish(running).ename == "KeyboardInterrupt"
    assert arrays.run("int((kept + 1).sum())").result == "6"
