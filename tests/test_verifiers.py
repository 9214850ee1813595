"""Both verifiers run in the tests and in the processes that they start, and not for users."""

import os
import subprocess
import sys

# Prints whether any more Programs, and any more kernels, have been verified.
PROBE = """
import ferrax as fx

before = fx._core.verified()
fx.jit(lambda x: (x * x).sum())(fx.numpy.ones((17, 3, 19)))
print([new > old for old, new in zip(before, fx._core.verified())])
"""


def in_new_process(environment):
    return subprocess.check_output([sys.executable, "-c", PROBE], env=environment, text=True)


def test_they_run_here(capsys):
    exec(PROBE, {})
    assert capsys.readouterr().out == "[True, True]\n"


def test_they_run_in_a_kernel(kernel):
    assert kernel.run(PROBE).stdout == "[True, True]\n"


def test_they_run_in_a_new_process():
    assert in_new_process(None) == "[True, True]\n"


def test_users_do_not_pay_for_them():
    environment = {name: value for name, value in os.environ.items() if name != "FERRAX_VERIFY"}
    assert in_new_process(environment) == "[False, False]\n"
