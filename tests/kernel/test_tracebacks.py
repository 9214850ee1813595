"""Errors show the user's lines, and then the cause and the fix."""

import re
import subprocess
import sys

import pytest

SETUP = """
import ferrax as fx, ferrax.numpy as jnp
@fx.jit
def scaled(v, scale):
    return v * (scale or 1.)
"""
OUR_FILES = re.compile(r"File \S*ferrax/[/\w]+\.py")


def shown(cell):
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(cell.content["traceback"]))


@pytest.mark.parametrize("name", ["ferrax", "python3"])
def test_a_traced_condition_names_the_line_the_argument_and_the_fix(start_kernel, name):
    kernel = start_kernel(name=name)
    kernel.run(SETUP)
    cell = kernel.attempt("scaled(jnp.ones(3), 2.)")
    assert cell.ename == "TracerBoolConversionError"
    text = shown(cell)
    order = [
        "----> 1 scaled(",
        "----> 4     return v * (scale or 1.)",
        "depends on `scale`",
        "Fix:",
    ]
    places = [text.index(part) for part in order]
    assert places == sorted(places) and not OUR_FILES.search(text)
    assert text.rstrip().endswith('add "scale" to static_argnames.')

    kernel.run("fx.config.update('jax_traceback_filtering', 'off')")
    assert "ferrax/_src/transforms/jit.py" in shown(kernel.attempt("scaled(jnp.ones(3), 2.)"))
    assert kernel.attempt("fx.config.update('jax_traceback_filtering', 'no')").ename == "ValueError"


@pytest.mark.parametrize("mode", ["Plain", "Context", "Verbose"])
@pytest.mark.parametrize(
    "code",
    [
        "fx.grad(fx.vmap(lambda v: fx.lax.scan(lambda c, x: 1 / 0, 0., v)))(jnp.ones((2, 2)))",
        "jnp.concatenate([jnp.ones(2), jnp.ones((2, 2))])",
        "with fx.numpy_rank_promotion('no'): pass",
        "try: jnp.ones(3).reshape(2)\nexcept Exception as e: raise KeyError('mine') from e",
        "try: 1 / 0\nexcept Exception: jnp.ones(3).reshape(2)",
    ],
)
def test_no_frame_of_ours_is_shown_and_none_of_the_users_is_lost(kernel, mode, code):
    kernel.run(f"{SETUP}\n%xmode {mode}")
    text = shown(kernel.attempt(code))
    assert not OUR_FILES.search(text) and "contextlib" not in text
    assert all(line in text for line in code.splitlines())
    assert ("ZeroDivisionError" in text) == ("1 / 0" in code)


def test_the_debugger_starts_in_the_users_frame(kernel):
    kernel.run(f"{SETUP}\nimport sys, traceback")
    kernel.attempt("def mine(): jnp.ones(3).reshape(2)\nmine()")
    innermost = "traceback.extract_tb(sys.last_value.__traceback__)[-1].name"
    assert kernel.run(innermost).result == "'mine'"


@pytest.mark.parametrize("setting", ["", "off"])
def test_a_script_is_filtered_too(setting, monkeypatch):
    monkeypatch.setenv("JAX_TRACEBACK_FILTERING", setting)
    script = f"{SETUP}\nscaled(jnp.ones(3), 2.)"
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "line 5, in scaled" in errors and bool(OUR_FILES.search(errors)) == (setting == "off")
