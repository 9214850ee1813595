"""Times whole programs on ferrax beside its peers, for the files that call `main`.

A workload is a generator. It yields after its imports, which are not timed, and then yields its
call. Each side runs it in a new process, in turn, so nothing is traced or compiled yet. A figure
is from that side's best round, and the best peer counts. Memory is the peak resident size: whole,
and what building and calling add to the imports. Exits 1 if a result differs or a target is missed.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from versus_jax import agree, seconds_per_call

PEERS = {
    "jax": "the pinned JAX",
    "newest": "the newest JAX",
    "torch": "PyTorch in eager mode",
    "compiled": "PyTorch with torch.compile",
}
TORCH_PEERS = ("torch", "compiled")


class Targets(NamedTuple):
    """The least speed-ups over the quickest peer, and whether a higher peak of memory fails."""

    each: float = 0
    mean: float = 0
    first_mean: float = 0
    memory: bool = False


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def start_twin(module, name, compiled):
    """A twin is a workload in PyTorch, given a decorator for what `torch.compile` may take."""
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    stages = getattr(importlib.import_module(module), name)
    return stages(torch.compile if compiled else lambda function: function)


def work(stages, results):
    next(stages)
    jax = sys.modules.get("jax")
    imported, start = megabytes("VmRSS"), time.perf_counter()
    call = next(stages)

    def finished():
        return jax.block_until_ready(jax.tree.leaves(call())) if jax else call()

    def arrays():
        output = finished()
        return [np.asarray(x) for x in (output if isinstance(output, list | tuple) else [output])]

    built = time.perf_counter()
    output = arrays()
    first = time.perf_counter() - built
    # The second loss of a training step depends on the first one's gradients and update.
    np.savez(results, *output, *arrays())
    del output
    later, peak = seconds_per_call(finished), megabytes("VmHWM")
    figures = {"building": built - start, "first": first, "later": later}
    print(json.dumps(figures | {"peak": peak, "added": peak - imported}))


def measure(name, pythons, rounds, folder):
    """Leaves each side's figures and results in `folder`."""
    runs = {side: [] for side in pythons}
    for _ in range(rounds):
        for side, python in pythons.items():
            command = [python, sys.argv[0], name, "--worker", side, folder / f"{name}.{side}.npz"]
            # Freezing lets PyTorch's compiler fold and pack the weights of a forward pass.
            options = {"FERRAX_AS_JAX": str(int(side == "ferrax")), "TORCHINDUCTOR_FREEZING": "1"}
            run = subprocess.run(command, env=os.environ | options, stdout=subprocess.PIPE)
            if run.returncode == 0:
                runs[side].append(json.loads(run.stdout.splitlines()[-1]))
    for side, figures in runs.items():
        best = {key: min(run[key] for run in figures) for key in figures[0]} if figures else None
        (folder / f"{name}.{side}.json").write_text(json.dumps(best))


def read_figures(name, sides, folder):
    files = {side: folder / f"{name}.{side}.json" for side in sides}
    return {side: json.loads(file.read_text()) for side, file in files.items() if file.exists()}


def report(name, tolerance, targets, theirs, ours):
    """Prints a row. Returns its speed-ups, first and later, and whether it met its targets."""
    peers, own = read_figures(name, PEERS, theirs), read_figures(name, ["ferrax"], ours)["ferrax"]
    ran = {side: figures for side, figures in peers.items() if figures}
    if not own or not ran:
        print(f"{name:22}{'no peer ran' if own else 'failed'}")
        return None
    results = ours / f"{name}.ferrax.npz"
    differing = [s for s in ran if not agree(theirs / f"{name}.{s}.npz", results, tolerance)]
    best = {key: min(figures[key] for figures in ran.values()) for key in own}
    first, later = (best[key] / own[key] for key in ("first", "later"))
    misses = [f"differs from {side}" for side in differing] + ["slow"] * (later < targets.each)
    misses += ["more memory"] * (targets.memory and own["peak"] > best["peak"])
    print(
        f"{name:22}"
        + "".join(f"{ran[s]['later'] * 1e3:9.2f}" if s in ran else f"{'-':>9}" for s in PEERS)
        + f"{own['later'] * 1e3:9.2f}{later:7.2f}"
        + f"{best['first'] * 1e3:9.0f}{own['first'] * 1e3:7.0f}{first:7.1f}"
        + f"{best['building'] * 1e3:8.0f}{own['building'] * 1e3:7.0f}"
        + "".join(f"{best[key]:7.0f}{own[key]:7.0f}" for key in ("peak", "added")),
        *misses,
        *(f"({side} failed)" for side in peers if side not in ran),
        sep="  ",
        flush=True,
    )
    return None if differing else (first, later, not misses)


def compare(tolerances, targets, pythons, rounds, theirs, ours):
    print(
        f"{'':22}{'later calls, ms':>52}{'first call, ms':>23}{'building, ms':>15}"
        f"{'peak, MB':>14}{'added, MB':>14}\n{'':22}"
        + "".join(f"{side:>9}" for side in (*PEERS, "ours"))
        + f"{'ratio':>7}{'peer':>9}{'ours':>7}{'ratio':>7} "
        + f"{'peer':>7}{'ours':>7}" * 3
    )
    rows = []
    for name, tolerance in tolerances.items():
        measure(name, pythons, rounds, theirs)
        measure(name, {"ferrax": sys.executable}, rounds, ours)
        rows.append(report(name, tolerance, targets, theirs, ours))
    if not all(rows):
        return False
    first, later, met = zip(*rows, strict=True)
    first, later = geometric_mean(first), geometric_mean(later)
    print(
        f"{sum(met)} of {len(met)} met their targets; geometric mean {later:.2f}x later "
        f"(target {targets.mean}x), {first:.1f}x at first (target {targets.first_mean}x)"
    )
    return all(met) and later >= targets.mean and first >= targets.first_mean


def main(workloads, targets, twins=None):
    """`workloads` maps each to the share of its norm by which a result may differ.

    `twins` names the module that has the same workloads in PyTorch, if there is one.
    """
    by_name = {workload.__name__: workload for workload in workloads}
    sides = [side for side in PEERS if twins or side not in TORCH_PEERS]
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__, epilog=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(by_name)}; all if none")
    parser.add_argument("--rounds", type=int, default=3)
    for side in sides:
        parser.add_argument(f"--{side}", metavar="PYTHON", help=f"time {PEERS[side]} with this")
    parser.add_argument(
        "--saved",
        type=Path,
        metavar="FOLDER",
        help="keep the peers' figures and results here, and use those that are here already",
    )
    parser.add_argument("--peers-only", action="store_true", help="only fill the --saved folder")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in by_name]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(by_name)}")
    if args.peers_only and not args.saved:
        parser.error("--peers-only needs --saved FOLDER")
    if args.worker:
        (name,), (side, results) = args.names, args.worker
        if side in TORCH_PEERS:
            return work(start_twin(twins, name, side == "compiled"), results)
        return work(by_name[name](), results)

    tolerances = {name: workloads[by_name[name]] for name in args.names or by_name}
    pythons = {side: python for side in sides if (python := getattr(args, side))}
    if args.saved:
        args.saved.mkdir(parents=True, exist_ok=True)
    elif not pythons:
        pythons = {"jax": sys.executable}
    if args.peers_only:
        for name in tolerances:
            measure(name, pythons, args.rounds, args.saved)
            print(name, read_figures(name, pythons, args.saved), flush=True)
        return None
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder)
        sys.exit(not compare(tolerances, targets, pythons, args.rounds, args.saved or ours, ours))
