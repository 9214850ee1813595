"""Runs the tests of JAX and of its libraries on ferrax, against the lists in `expected/`.

    python tests/upstream/run.py                        every suite, whole
    python tests/upstream/run.py flax -- -k scan        part of one, with these options for pytest
    python tests/upstream/run.py jax -- fft_test -k 2d  part of JAX's, which has its own --help
    python tests/upstream/run.py flax --jax             the listed failures, on JAX itself

A failure that is not listed fails the run. So does a pattern that no failure needs, and a listed
test of a library that passes, which is how the lists shrink. A reason that starts with "JAX fails
too" leaves a library's tests out of the share that must pass.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import expected_failures
from jax_suite import supervisor

HERE = Path(__file__).parent
SUITES = tomllib.loads((HERE / "suites.toml").read_text())
CHECKOUTS = Path(os.environ.get("FERRAX_UPSTREAM", Path.home() / ".cache/ferrax/upstream"))
RECORDS = HERE.parent.parent / "build" / "jax-suite"
ON_JAX_TOO = "JAX fails too"
# diffrax's tests of Brownian motion take minutes each, on JAX too.
SECONDS_FOR_A_TEST = 1800


def checkout(name):
    """Only the tests, so that they import the release that is installed."""
    suite, path = SUITES[name], CHECKOUTS / name
    if not (path / suite["folder"]).exists():
        for command in (
            ["init", "--quiet"],
            ["fetch", "--quiet", "--depth=1", suite["repository"], suite["revision"]],
            ["checkout", suite["revision"], "--", suite["folder"], "pyproject.toml"],
        ):
            path.mkdir(parents=True, exist_ok=True)
            subprocess.run(["git", *command], cwd=path, check=True)
    return path


def run_pytest(name, request, only):
    suite, options = SUITES[name], request.options
    with tempfile.NamedTemporaryFile("r") as log:
        env = os.environ | suite.get("environment", {})
        env |= {
            "FERRAX_AS_JAX": str(int(not request.jax)),
            "PYTHONPATH": os.pathsep.join([str(HERE), *filter(None, [env.get("PYTHONPATH")])]),
            "UPSTREAM_LOG": log.name,
            "UPSTREAM_ONLY": only,
        }
        has_paths = any(option.startswith(suite["folder"] + "/") for option in options)
        command = [
            *(sys.executable, "-m", "pytest", "--quiet", "--tb=line", "-p", "outcomes"),
            *("--continue-on-collection-errors", f"--timeout={SECONDS_FOR_A_TEST}"),
            *(() if has_paths else suite["arguments"]),
            *options,
        ]
        status = subprocess.run(command, cwd=checkout(name), env=env).returncode
        if status not in (0, 1):
            sys.exit(f"{name}: pytest ended with status {status}.")
        outcomes = {}
        for test, outcome in map(json.loads, log):
            if outcomes.get(test) != "failed":
                outcomes[test] = outcome
        return {test: (outcome, "Give the reason.") for test, outcome in outcomes.items()}


def runs_of(name, request, patterns=()):
    """For each run of a suite, from each test to its status and the cause of its failure.

    A status other than "passed" and "failed" does not count.
    """
    only = expected_failures.regex(*patterns) if patterns else ""
    if name != "jax":
        return {"": run_pytest(name, request, only)}
    tests = checkout(name) / SUITES[name]["folder"]
    return supervisor.run(tests, SUITES[name], request, only)


def having(status, runs):
    """From each test that has this status in some run to its cause."""
    outcomes = (item for outcomes in runs.values() for item in outcomes.items())
    return {test: cause for test, (own, cause) in outcomes if own == status}


def share_that_passes(label, outcomes, aside):
    counts = collections.Counter(aside.get(test, status) for test, (status, _) in outcomes.items())
    share = counts["passed"] / max(1, counts["passed"] + counts["failed"])
    print(f"{label}: {share:.2%} pass. {dict(counts)}")
    return share


def faults_on_ferrax(name, request):
    reasons, runs = expected_failures.read(name), runs_of(name, request)
    is_whole = not request.options
    failed, passed = having("failed", runs), having("passed", runs)
    faults, unlisted, aside = [], dict(failed), {}
    for pattern, reason in reasons.items():
        failures = expected_failures.matching(pattern, failed)
        for test in failures:
            unlisted.pop(test, None)
        if is_whole and not failures:
            faults.append(f"is listed, and matches no failure: {pattern}")
        # JAX generates cases that pass and fail side by side, so one pattern stands for both.
        if name == "jax":
            continue
        faults += [
            f"is listed, and passes: {x}" for x in expected_failures.matching(pattern, passed)
        ]
        if reason.startswith(ON_JAX_TOO):
            aside |= dict.fromkeys(failures, ON_JAX_TOO)
    if unlisted:
        pasted = expected_failures.paragraphs(unlisted, passed)
        faults.append(f"{len(unlisted)} fail, and are not in expected/{name}.txt:\n\n{pasted}\n")
    for label, outcomes in runs.items():
        share = share_that_passes(f"{name} {label}".strip(), outcomes, aside)
        if is_whole and share < SUITES[name]["least"]:
            faults.append(f"fewer than {SUITES[name]['least']:.1%} pass {label}".strip())
    return faults


def faults_on_jax(name, request):
    """Checks each claim that JAX fails too."""
    claims = [x for x, why in expected_failures.read(name).items() if why.startswith(ON_JAX_TOO)]
    runs = runs_of(name, request, claims) if claims else {}
    if name == "jax":
        failed = having("failed", runs)
        return [f"passes on JAX: {x}" for x in claims if not expected_failures.matching(x, failed)]
    return [f"passes on JAX: {test}" for test in having("passed", runs)]


def main():
    own, options = sys.argv[1:], []
    if "--" in own:
        own, options = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--jax", action="store_true")
    parser.add_argument("--records", type=Path, default=RECORDS, help="a folder, for JAX's suite")
    parser.add_argument("--resume", action="store_true", help="run only the files that it lacks")
    request = parser.parse_args(own, argparse.Namespace(options=options))
    check = faults_on_jax if request.jax else faults_on_ferrax
    faults = [f"{x}: {fault}" for x in request.suites or SUITES for fault in check(x, request)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
