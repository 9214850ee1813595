"""Threads with states of their own, and children forked from a busy process."""

import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
from live_kernel import TIMEOUT


def test_eight_threads_under_different_states():
    local, together = threading.local(), threading.Barrier(8)

    @fx.jit
    def f(x):
        is_traced = isinstance(x, fx.Symbol)
        return jnp.tanh(jnp.asarray(x)[:, None] * jnp.arange(300)).sum(1) * local.scale, is_traced

    def work(state):
        x64, disabled, local.scale = state
        with fx.enable_x64(x64), fx.disable_jit(disabled), fx.jit_context(local.scale):
            for size in range(200, 230):
                x = np.linspace(0, 0.01, size - size % 3)
                together.wait(TIMEOUT)
                y, is_traced = f(x)
                assert (y.dtype, bool(is_traced)) == ("float64" if x64 else "float32", not disabled)
                expected = np.tanh(x[:, None] * np.arange(300)).sum(1) * local.scale
                np.testing.assert_allclose(y, expected, rtol=1e-12 if x64 else 1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, itertools.product([False, True], [False, True], [1, 3])))


FORKS = """
import os, signal, threading, warnings
import ferrax as fx, ferrax.numpy as jnp, numpy as np

f = fx.jit(lambda a: (a @ a).sum())

def is_right(n):
    a = jnp.ones((n, n))
    solved = jnp.linalg.solve(jnp.eye(n) * 2, a)
    return f(a) == n**3 and (a + 1).sum() == 2 * n * n and solved.sum() == n * n / 2

def keep_busy():
    n = 0
    while not done.is_set():
        n += 1
        assert is_right(64 + n % 150)

assert is_right(256)
done = threading.Event()
busy = threading.Thread(target=keep_busy)
busy.start()
warnings.simplefilter("ignore", DeprecationWarning)
statuses = []
for child in range(20):
    if not (pid := os.fork()):
        signal.alarm(30)
        os._exit(0 if is_right(256) and is_right(220 + child) else 1)
    statuses.append(os.waitpid(pid, 0)[1])
done.set()
busy.join()
print(set(statuses))
"""


def test_children_forked_in_the_midst_of_work():
    result = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert result.stdout == "{0}\n", result.stderr
    assert "Traceback" not in result.stderr
