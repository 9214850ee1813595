"""ferrax beside NumPy and Numba, and as a share of what this machine can do: `python peers.py`.

NumPy runs a workload's own source, unless that needs a transformation. Numba runs numba_loops.py.
Each library has a process of its own, and its time counts only if its result is ferrax's.
"""

import ctypes
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import workloads  # noqa: F401
from versus_jax import TOLERANCE, WORKLOADS, seconds_per_call

ROUNDS = 3
CORES = len(os.sched_getaffinity(0))
SIZES = {"16k": 1 << 14, "1m": 1 << 20, "16m": 1 << 24}
# Arithmetic as the source spells it, where exp, tanh and erf_inv count as 20 operations.
FLOPS = {
    **{f"chain_{label}": 8 * n for label, n in SIZES.items()},
    **{f"gelu_{label}": 28 * n for label, n in SIZES.items()},
    "softmax": 24 * 4096 * 1024,
    "layernorm": 7 * 4096 * 1024,
    "nbody": 18 * 2048**2,
    "stencil": 7 * 1024**2,
    "ode_scan": 14 * 100_000,
    "matmul_32": 2 * 32**3,
    "matmul_1024": 2 * 1024**3,
    "mlp_step": 128 * (4 * 784 * 512 + 6 * 512 * 522),
    "mlp_step_tiny": 64 * (4 * 2 * 32 + 6 * 32 * 33),
    "random_normal": 24 * (1 << 20),
    "conv_grad": 4 * 32 * 28 * 28 * 9 * 16 * 32,
    "embedding_grad": 2 * 50_000 * 64,
}
TRANSFORMED = ("ode_scan", "mlp_step", "random_normal", "conv_grad", "embedding_grad")


def prepare(library, name):
    """The function and its arguments, or None if the library does not apply."""
    import ferrax as fx
    import ferrax.numpy as jnp

    case = WORKLOADS[name]
    np.random.seed(0)
    function, arguments = case.build(fx, np if library == "NumPy" else jnp, **case.options)
    if library == "ferrax":
        return fx.jit(function), fx.tree.map(jnp.asarray, arguments)
    if library == "NumPy":
        return None if name.startswith(TRANSFORMED) else (function, arguments)
    import numba_loops

    loop = getattr(numba_loops, case.build.__name__, None)
    return loop and (loop, arguments)


def measure(library):
    """For each workload: seconds, a sample of the result, and the bytes read and written."""
    from ferrax.tree import leaves

    found = {}
    for name in FLOPS:
        if prepared := prepare(library, name):
            function, arguments = prepared
            results = leaves(function(*arguments))
            seconds = seconds_per_call(lambda f=function, a=arguments: f(*a))
            sample = np.asarray(results[-1]).ravel()[-10_000:].copy()
            found[name] = seconds, sample, sum(x.nbytes for x in results + leaves(arguments))
    return found


def in_new_process(library):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, library).result()


class Ceilings:
    def __init__(self, folder):
        source, built = Path(__file__).with_name("ceilings.c"), Path(folder, "ceilings.so")
        subprocess.run(
            ["cc", "-O2", "-march=native", "-shared", "-fPIC", source, "-o", built], check=True
        )
        self.code = ctypes.CDLL(built)
        self.flops, self.bandwidths = 0.0, {}

    def raise_to_best(self, sizes):
        """As with the workloads, the best round counts: a busy host only ever lowers a ceiling."""
        for size in sizes:
            self.flops = max(self.flops, self.rate("multiply_add", lambda _: [10_000_000]))
            self.bandwidths[size] = max(self.bandwidths.get(size, 0), self.bandwidth(size))

    def rate(self, name, arguments):
        function = getattr(self.code, name)
        function.restype = ctypes.c_double

        def work(core):
            os.sched_setaffinity(0, {core})
            return function(*map(ctypes.c_size_t, arguments(cores.index(core))))

        cores, rates = sorted(os.sched_getaffinity(0)), []
        with ThreadPoolExecutor(CORES) as threads:
            for _ in range(5):
                start = time.perf_counter()
                rates.append(sum(threads.map(work, cores)) / (time.perf_counter() - start))
        return max(rates)

    def bandwidth(self, size):
        """Reading, copying or adding this many bytes over and over, whichever is quickest."""
        each = size // CORES // 512 * 512 + 512
        memory = np.ones((CORES * each + 64) // 4, "float32")
        first = -(-memory.ctypes.data // 64) * 64

        def arguments(number):
            return first + number * each, each, max(2, 10**9 // each)

        return max(self.rate(name, arguments) for name in ("read_all", "copy_half", "add_thirds"))


def main():
    libraries = ("ferrax", "NumPy", "Numba")
    with tempfile.TemporaryDirectory() as folder:
        ceilings = Ceilings(folder)
    rounds = []
    for _ in range(ROUNDS):
        rounds.append({library: in_new_process(library) for library in libraries})
        ceilings.raise_to_best({size for *_, size in rounds[-1]["ferrax"].values()})
    print(f"{CORES} cores multiply and add at {ceilings.flops / 1e9:.0f} GFLOPS")
    print(
        f"{'us':16}",
        *(f"{heading:>10}" for heading in (*libraries, "of FLOPS", "of bytes/s", "GB/s")),
    )
    ratios = {library: [] for library in libraries[1:]}
    for name, (_, expected, size) in rounds[0]["ferrax"].items():
        ours, cells = min(run["ferrax"][name][0] for run in rounds), []
        for library, seen in ratios.items():
            if name not in rounds[0][library]:
                cells.append("")
                continue
            error = np.linalg.norm(rounds[0][library][name][1] - expected)
            if not error <= TOLERANCE * np.linalg.norm(expected):
                raise SystemExit(f"{library} gives another result for {name}")
            seconds = min(run[library][name][0] for run in rounds)
            seen.append(seconds / ours)
            cells.append(f"{seconds * 1e6:.1f}")
        bandwidth = ceilings.bandwidths[size]
        shares = FLOPS[name] / ours / ceilings.flops, size / ours / bandwidth
        cells = [
            f"{ours * 1e6:.1f}",
            *cells,
            *(f"{x:.0%}" for x in shares),
            f"{bandwidth / 1e9:.0f}",
        ]
        print(f"{name:16}", *(f"{cell:>10}" for cell in cells))
    for library, seen in ratios.items():
        print(f"{statistics.geometric_mean(seen):.2f}x {library}, at worst {min(seen):.2f}x")


if __name__ == "__main__":
    main()
