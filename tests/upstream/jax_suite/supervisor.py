"""Runs files of JAX's tests, each in a worker of its own, as many at once as there are cores."""

import argparse
import collections
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jax_suite.outcomes import FAILURES, OUTCOMES

UPSTREAM = Path(__file__).resolve().parent.parent
ENVIRONMENT = {
    "FERRAX_AS_JAX": "0",
    "FERRAX_NOTICES": "0",
    "JAX_PLATFORMS": "cpu",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}


def parse(options, suite):
    parser = argparse.ArgumentParser(prog="run.py jax --", description=__doc__)
    parser.add_argument("files", nargs="*", default=suite["files"], help="such as fft_test")
    parser.add_argument("-k", default="", help="a regular expression, sought in each test's name")
    parser.add_argument("--x64", choices=["off", "on"], help="in place of both")
    parser.add_argument("--cases", type=int, default=suite["cases"], help="for a generated test")
    return parser.parse_args(options)


def read(path):
    """The last record of each test."""
    records = map(json.loads, path.read_text().splitlines())
    return list({record["test"]: record for record in records}.values())


def supervise(file, x64, final, cases, **choice):
    """Writes the records of one file. After a test that ends its worker, another one goes on."""
    final.parent.mkdir(parents=True, exist_ok=True)
    final.unlink(missing_ok=True)
    out, log = final.with_suffix(".partial"), final.with_suffix(".log")
    out.write_text("")
    log.write_text("")
    env = os.environ | ENVIRONMENT
    env |= {"JAX_ENABLE_X64": str(int(x64 == "on")), "JAX_NUM_GENERATED_CASES": str(cases)}
    job = {"file": str(file), "prefix": f"x64 {x64}: {file.stem}::", "records": str(out), **choice}
    while True:
        job["first"] = len(read(out))
        command = [sys.executable, "-m", "jax_suite.worker", json.dumps(job)]
        with log.open("a") as stream:
            status = subprocess.call(command, cwd=UPSTREAM, env=env, stdout=stream, stderr=stream)
        if status == 0:
            out.rename(final)
            return
        if status == -signal.SIGINT:
            raise KeyboardInterrupt
        records, output = read(out), log.read_text()[-1500:]
        if not records or records[-1]["outcome"] != "started":
            sys.exit(f"{file} could not be loaded:\n{output}")
        cause = {-signal.SIGPROF: "over the time limit", 1: "stuck"}.get(status, f"exit {status}")
        with out.open("a") as stream:
            crash = {"outcome": "crash", "message": f"{cause}\n{output}"}
            print(json.dumps(records[-1] | crash), file=stream)


def print_row(name, cells):
    print(f"{name:<42}" + "".join(f"{cell:>9}" for cell in cells), flush=True)


def status_of(record):
    """As for a library's test: the status, and for a failure its kind and cause."""
    if record["outcome"] in FAILURES:
        return "failed", f"{record['outcome']}: {' '.join(record['message'].split())[:200]}"
    return "passed" if record["outcome"] == "pass" else record["outcome"], ""


def run(tests, suite, request, only):
    """For x64 off and on, the status of each test. `tests` is the folder that has the files."""
    chosen = parse(request.options, suite)
    modes = [chosen.x64] if chosen.x64 else ["off", "on"]
    files = dict.fromkeys((tests / f"{Path(name).stem}.py").resolve() for name in chosen.files)
    jobs = [(file, x64) for file in files for x64 in modes]
    folder = request.records.resolve() / ("on-jax" if request.jax else "")

    def records_of(job):
        file, x64 = job
        out = folder / f"x64-{x64}" / f"{file.stem}.jsonl"
        if not (request.resume and out.exists()):
            supervise(*job, out, chosen.cases, patterns=[chosen.k, only], on_jax=request.jax)
        return read(out)

    runs = {f"x64 {x64}": {} for x64 in modes}
    print(f"The records go to {folder}.")
    print_row("", OUTCOMES)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (file, x64), records in zip(jobs, pool.map(records_of, jobs), strict=True):
            counts = collections.Counter(record["outcome"] for record in records)
            print_row(f"{file.stem}, x64 {x64}", [counts[outcome] for outcome in OUTCOMES])
            runs[f"x64 {x64}"] |= {record["name"]: status_of(record) for record in records}
    return runs
