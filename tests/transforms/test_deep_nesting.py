"""Endless nesting is a RecursionError, and deep nesting works, on any stack."""

import subprocess
import sys

import deep_nesting
import pytest


@pytest.mark.parametrize(
    ("stack", "cases"),
    [(0, ["endless cond", "endless custom_jvp", "endless_hooks"]), (128, list(deep_nesting.CASES))],
    ids=["main thread", "small thread"],
)
def test_with_a_raised_recursion_limit(stack, cases):
    command = [sys.executable, deep_nesting.__file__, str(stack), *cases]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stdout.splitlines()) == (0, cases), result.stderr[-2000:]


def test_the_kernel_lives(start_kernel):
    kernel = start_kernel()
    kernel.run("import sys, ferrax as fx\nsys.setrecursionlimit(100_000)\nkept = 7")
    cell = kernel.attempt(
        "f = fx.jit(lambda x: fx.lax.cond(x > 0, lambda x: f(x - 1), lambda x: x, x))\nf(3)"
    )
    assert cell.ename == "RecursionError" and "lax.while_loop" in cell.content["evalue"]
    assert len("".join(cell.content["traceback"])) < 20_000
    assert kernel.run("int(fx.jit(lambda x: x + 1)(kept))").result == "8"
