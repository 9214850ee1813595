"""Loads a large CSV file beside pyarrow, and streams it while watching memory.

python benches/tables.py [MEGABYTES] [RUNS]
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

# Each runs in a process of its own, and prints its rows and the sum of one column.
PROGRAMS = {
    "pyarrow.csv.read_csv": (
        "from pyarrow import csv",
        "t = csv.read_csv(path)",
        "len(t), sum(int(chunk.to_numpy().sum()) for chunk in t['count'].chunks)",
    ),
    "fx.data.table": (
        "from ferrax.data import table",
        "t = table(path)",
        "len(t), np.asarray(t['count']).sum(dtype=int)",
    ),
    "fx.data.table, .values": (
        "from ferrax.data import table",
        "t = table(path).values",
        "len(t), np.asarray(t)[:, 0].astype(int).sum()",
    ),
    "fx.data.batches, survey and one pass": (
        "from ferrax.data import batches",
        "sums = [(len(b), np.asarray(b.values)[:, 0].astype(int).sum()) "
        "for b in batches(path, 65536)]",
        "*np.sum(sums, axis=0)",
    ),
}
# The peak comes from /proc, since getrusage would report this script's own if that were larger.
HARNESS = """
import re, sys, time, numpy as np
{}
path, start = sys.argv[1], time.perf_counter()
{}
seconds = time.perf_counter() - start
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(seconds, peak, {})
"""


def write(path: Path, megabytes: int) -> None:
    """Three integers, six short and two full-precision floats, and two texts; one has gaps."""
    rng, rows = np.random.default_rng(0), 100_000
    columns = {
        "count": rng.integers(0, 1000, rows),
        "year": rng.integers(1990, 2030, rows),
        "id": rng.integers(0, 10**7, rows),
        **{f"x{n}": rng.normal(0, 10.0**n, rows).round(6 - n) for n in range(5)},
        "sparse": pa.array(rng.random(rows).round(4), mask=rng.random(rows) < 0.1),
        **{f"y{n}": rng.normal(size=rows) for n in range(2)},
        "colour": rng.choice(["red", "green", "blue"], rows),
        "city": rng.choice([f"city {n}" for n in range(500)], rows),
    }
    buffer = io.BytesIO()
    csv.write_csv(pa.table(columns), buffer, csv.WriteOptions(quoting_style="none"))
    header, body = buffer.getvalue().split(b"\n", 1)
    with path.open("wb") as file:
        file.write(header + b"\n")
        while file.tell() < megabytes * 1e6:
            file.write(body)


def main(megabytes: int = 1000, runs: int = 3) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "large.csv", megabytes)
        print(f"{path.stat().st_size / 1e6:,.0f} MB, best of {runs}")
        results: dict[str, list[tuple[float, float]]] = {name: [] for name in PROGRAMS}
        answers = set()
        for _ in range(runs):
            for name, program in PROGRAMS.items():
                command = [sys.executable, "-c", HARNESS.format(*program), str(path)]
                seconds, peak, *answer = subprocess.check_output(command, text=True).split()
                results[name].append((float(seconds), int(peak) * 1024 / 1e6))
                answers.add(tuple(answer))
    assert len(answers) == 1, f"the readers disagree: {answers}"
    baseline = min(results["pyarrow.csv.read_csv"])[0]
    for name, measured in results.items():
        seconds, peak = min(measured)[0], max(peak for _, peak in measured)
        print(
            f"{name:38}{seconds:6.2f} s{seconds / baseline:6.2f} of pyarrow{peak:8,.0f} MB at peak"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
