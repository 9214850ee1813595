"""How the first call grows with an unrolled graph, and how soon Stop acts."""

import os
import signal
import threading
import time

import ferrax as fx
import ferrax.numpy as jnp
from ferrax import lax


def chain(x, steps):
    for _ in range(steps):
        x = x + 1e-3 * jnp.sin(x) * x
    return x.sum()


def first_call_seconds(operations):
    gradient = fx.jit(fx.grad(chain), static_argnums=1)
    start = time.perf_counter()
    gradient(jnp.ones(8), operations // 4)
    return time.perf_counter() - start


def stop_milliseconds(work):
    sent = []

    def stop():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.2, stop).start()
    try:
        work()
    except KeyboardInterrupt:
        return (time.perf_counter() - sent[0]) * 1e3
    raise RuntimeError("the work ended by itself")


ENDLESS = {
    "scalar while_loop": lambda: lax.while_loop(lambda v: v > 0, lambda v: v + 1, 1.0),
    "while_loop of matmuls": lambda: lax.while_loop(lambda v: True, lambda v: v @ v, jnp.eye(1500)),
    "nested scans": lambda: lax.fori_loop(
        0, 2**30, lambda i, v: lax.fori_loop(0, 2**30, lambda j, w: w + i, v), 0
    ),
    "one long kernel": lambda: fx.jit(lambda v: jnp.sin(v[:, None] * v).sum())(jnp.ones(2**21)),
}

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for operations in (5_000, 20_000, 80_000):
        print(f"jit(grad) of {operations} operations: {first_call_seconds(operations):.2f} s")
    for name, work in ENDLESS.items():
        print(f"Stop in {name}: {max(stop_milliseconds(work) for _ in range(5)):.0f} ms at worst")
