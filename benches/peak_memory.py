"""Peak memory beside JAX's, and how time and memory grow with the job: `python peak_memory.py`.

Each measurement has a process of its own, which calls the function four times. "Added" is how far
its resident memory rose above what it held with the library loaded and the arguments made.
This runs only on Linux.
"""

import gc
import importlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import applications  # noqa: F401
import numpy as np
import workloads  # noqa: F401
from harness import megabytes
from versus_jax import WORKLOADS

NBODY_LIMIT_MB = 200
# The arguments that are repeated along their first axis, and the power of that in the work.
GROWN = {
    "chain_16m": ((0, 1), 1),
    "gelu_16m": ((0,), 1),
    "softmax": ((0,), 1),
    "layernorm": ((0,), 1),
    "nbody": ((0, 1), 2),
    "stencil": ((0,), 1),
    "matmul_1024": ((0,), 1),
    "mlp_step": ((1, 2), 1),
    "conv_grad": ((1,), 1),
    "embedding_grad": ((0, 1), 1),
    "gru_grad": ((1,), 1),
    "attention": ((0, 1, 2), 1),
    "hmm_forward": ((2,), 1),
    "reaction_diffusion": ((0, 1), 1),
    "pendulum_ensemble": ((0,), 1),
    "kmeans_step": ((0,), 1),
    "logistic_grad": ((1, 2), 1),
    "histogram": ((0,), 1),
    "kalman_filter": ((2,), 1),
    "asian_option": ((0,), 1),
}


def measure(library, name, factor, rest):
    jax, jnp = (importlib.import_module(library + part) for part in ("", ".numpy"))
    case = WORKLOADS[name]
    np.random.seed(0)
    function, arguments = case.build(jax, jnp, **case.options)
    arguments = list(arguments)
    for at in GROWN[name][0] if factor != 1 else ():
        x = arguments[at]
        arguments[at] = np.resize(x, (round(len(x) * factor), *x.shape[1:]))
    arguments = jax.block_until_ready(jax.tree.map(jnp.asarray, arguments))
    function, x = jax.jit(function) if case.jit else function, None
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, times = megabytes("VmRSS"), []
    for _ in range(4):
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    peak = megabytes("VmHWM")
    time.sleep(rest)
    return peak, peak - before, min(times), megabytes("VmRSS") - before


def run(library, name, factor=1, rest=0):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, library, name, factor, rest).result()


def main():
    over, ours = [], {}
    print(f"{'MB':20}{'JAX peak':>10}{'ours':>8}{'JAX added':>11}{'ours':>8}")
    for name in sys.argv[1:] or WORKLOADS:
        theirs, ours[name] = run("jax", name), run("ferrax", name)
        over += [name] * (ours[name][0] > theirs[0] or ours[name][1] > theirs[1])
        print(
            f"{name:20}{theirs[0]:10.0f}{ours[name][0]:8.0f}{theirs[1]:11.1f}{ours[name][1]:8.1f}"
        )
    print(f"above JAX: {', '.join(over) or 'none'}\n")

    print(f"{'at 10x the size':20}{'work':>6}{'time':>8}{'added, MB':>18}")
    for name in filter(ours.__contains__, GROWN):
        (_, added, seconds, _), large = ours[name], run("ferrax", name, 10)
        work = 10 ** GROWN[name][1]
        print(f"{name:20}{work:5}x{large[2] / seconds:7.1f}x{added:9.1f}{large[1]:9.1f}")

    bodies = run("ferrax", "nbody", 20_000 / 2048)[0]
    print(f"\nn-body with 20,000 bodies: peak {bodies:.0f} MB (limit {NBODY_LIMIT_MB})")
    _, added, _, kept = run("ferrax", "gelu_16m", 10, rest=5)
    print(f"of {added:.0f} MB added, the pool keeps {kept:.0f} MB after five idle seconds")
    sys.exit(bool(over) or bodies > NBODY_LIMIT_MB)


if __name__ == "__main__":
    main()
