"""The CUDA backend's targets, beside JAX on the same GPU: `python gpu_targets.py [--side 8192]`.

Each library runs in a process of its own. A time is the median of several batches of calls, each
waited for once. Exits 1 if a result differs from JAX's or a target is missed.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

BANDWIDTH_TARGET = 0.85  # of a copy's
MATMUL_TARGET = 1.05  # of JAX's time
COLD_TARGET, CACHED_TARGET = 3, 20  # times quicker than JAX's cold first call

# Each reads and writes so many arrays.
STREAMING = {"chain": 3, "gelu": 2, "softmax": 2, "row_sums": 1}
PRODUCTS = {
    "matmul float32": ("float32", "highest"),
    "matmul tf32": ("float32", "tensorfloat32"),
    "matmul bfloat16": ("bfloat16", "default"),
    "matmul float16": ("float16", "default"),
}


def seconds(call: Callable[[], Any]) -> float:
    def batch() -> float:
        start = time.perf_counter()
        for _ in range(10):
            result = call()
        result.block_until_ready()
        return (time.perf_counter() - start) / 10

    return statistics.median(batch() for _ in range(7))


def measure(library: str, side: int) -> dict[str, Any]:
    jax, jnp = importlib.import_module(library), importlib.import_module(f"{library}.numpy")
    rng = np.random.default_rng(0)
    x, y = (jnp.asarray(rng.uniform(0, 1, (side, side)).astype("f4")) for _ in range(2))
    functions = {
        "chain": lambda x, y: 1.5 * x * x + 0.7 * y * x + 0.3 * y + 2,
        "gelu": lambda x, _: jax.nn.gelu(x),
        "softmax": lambda x, _: jax.nn.softmax(x),
        "row_sums": lambda x, _: (x * x).sum(1),
    }
    # The first compilation also loads the compiler, which is not what is measured.
    jax.jit(jnp.negative)(x).block_until_ready()
    figures: dict[str, Any] = {"device": x.device.device_kind}
    figures["copy"] = seconds(lambda: jnp.array(x, copy=True))

    def record(name: str, function: Callable[..., Any], *arguments: Any) -> None:
        jax.block_until_ready(arguments)
        jitted, start = jax.jit(function), time.perf_counter()
        result = jitted(*arguments).block_until_ready()
        first, steady = time.perf_counter() - start, seconds(lambda: jitted(*arguments))
        sample = np.asarray(result).ravel()[:: side + 1].astype("f8").tolist()
        figures[name] = {"overhead": max(first - steady, 1e-5), "steady": steady, "sample": sample}

    for name, function in functions.items():
        record(name, function, x, y)
    for name, (dtype, precision) in PRODUCTS.items():
        with jax.default_matmul_precision(precision):
            record(name, lambda x, y: x @ y, x.astype(dtype), y.astype(dtype))
    return figures


def run(library: str, side: int, cache: str) -> dict[str, Any]:
    command = [sys.executable, __file__, "--side", str(side), "--worker", library]
    environment = os.environ | {"FERRAX_DEVICE": "cuda", "FERRAX_CACHE_DIR": cache}
    figures: dict[str, Any] = json.loads(subprocess.check_output(command, env=environment))
    return figures


def compare(side: int) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        peer, cold, cached = (run(library, side, cache) for library in ("jax", "ferrax", "ferrax"))
    size, met = 4 * side * side, []
    print(f"ferrax on {cold['device']}, JAX on {peer['device']}")
    print(f"copy: {2 * size / cold['copy'] / 1e9:.0f} GB/s")

    def line(name: str, text: str, holds: bool) -> None:
        met.append(holds and peer["device"] == cold["device"])
        print(f"{name:18}{text}{'' if holds else '  MISSED'}")

    for name in [*STREAMING, *PRODUCTS]:
        ours, theirs = cold[name]["steady"], peer[name]["steady"]
        times = f"{ours * 1e6:10.1f} us, JAX {theirs * 1e6:10.1f} us"
        tolerance = 1e-4 if name in STREAMING or name == "matmul float32" else 1e-2
        if not np.allclose(cold[name]["sample"], peer[name]["sample"], rtol=tolerance):
            line(name, "results differ", False)
        elif name in STREAMING:
            share = STREAMING[name] / ours / (2 / cold["copy"])
            line(name, f"{times}, {share:.0%} of a copy's bandwidth", share >= BANDWIDTH_TARGET)
        else:
            line(name, times, ours <= MATMUL_TARGET * theirs)
    for name, ours, target in (("cold", cold, COLD_TARGET), ("from disk", cached, CACHED_TARGET)):
        ratios = [peer[kernel]["overhead"] / ours[kernel]["overhead"] for kernel in STREAMING]
        ratio = statistics.geometric_mean(ratios)
        line(f"first, {name}", f"{ratio:10.1f} times quicker than JAX's", ratio >= target)
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=8192, help="of the square arrays")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return print(json.dumps(measure(args.worker, args.side)))
    sys.exit(not compare(args.side))


if __name__ == "__main__":
    main()
