"""Runs the libraries' own tests on ferrax, against the lists of expected failures in `expected/`.

    python tests/upstream/run.py                  every suite, whole
    python tests/upstream/run.py flax -- -k scan  part of one, with these options for pytest
    python tests/upstream/run.py flax --jax       the listed failures, on JAX itself

A list is made of paragraphs: a reason in lines that start with #, then the tests that fail for it,
in which * stands for any text. A failure that is not listed fails the run. So does a listed test
that passes, which is how the lists shrink. A reason that starts with "JAX fails too" or "Several
devices" leaves its tests out of the share that must pass.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
SUITES = tomllib.loads((HERE / "suites.toml").read_text())
CHECKOUTS = Path(os.environ.get("FERRAX_UPSTREAM", Path.home() / ".cache/ferrax/upstream"))
ON_JAX_TOO, SEVERAL_DEVICES = "JAX fails too", "Several devices"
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


def expected_failures(name):
    """From each pattern to its reason."""
    reasons = {}
    for paragraph in (HERE / "expected" / f"{name}.txt").read_text().split("\n\n"):
        lines = paragraph.strip().splitlines()
        reason = " ".join(line[1:].strip() for line in lines if line.startswith("#"))
        if lines and not reason:
            sys.exit(f"expected/{name}.txt gives no reason for {lines[0]}")
        reasons |= {line: reason for line in lines if not line.startswith("#")}
    return reasons


def outcomes_of(name, options, on_jax, only=()):
    """From each test to "passed", "failed" or "skipped"."""
    suite = SUITES[name]
    with tempfile.NamedTemporaryFile("r") as log:
        env = os.environ | suite.get("environment", {})
        env |= {
            "FERRAX_AS_JAX": str(int(not on_jax)),
            "PYTHONPATH": os.pathsep.join([str(HERE), *filter(None, [env.get("PYTHONPATH")])]),
            "UPSTREAM_LOG": log.name,
            "UPSTREAM_ONLY": "|".join(f"(?:{regex(pattern)})" for pattern in only),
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
        return outcomes


def regex(pattern):
    return ".*".join(map(re.escape, pattern.split("*")))


def reason_for(test, reasons):
    return next((why for text, why in reasons.items() if re.fullmatch(regex(text), test)), None)


def faults_on_ferrax(name, options):
    reasons, outcomes = expected_failures(name), outcomes_of(name, options, on_jax=False)
    counts, faults = collections.Counter(), []
    for test, outcome in outcomes.items():
        reason = reason_for(test, reasons)
        if outcome == "failed" and reason is None:
            faults.append(f"fails, and is not listed: {test}")
        if outcome == "passed" and reason is not None:
            faults.append(f"is listed, and passes: {test}")
        aside = [kind for kind in (ON_JAX_TOO, SEVERAL_DEVICES) if (reason or "").startswith(kind)]
        counts[aside[0] if aside and outcome == "failed" else outcome] += 1
    share = counts["passed"] / max(1, counts["passed"] + counts["failed"])
    print(f"{name}: {share:.1%} pass. {dict(counts)}")
    if not options:
        if share < SUITES[name]["least"]:
            faults.append(f"fewer than {SUITES[name]['least']:.0%} pass")
        unused = [x for x in reasons if not any(re.fullmatch(regex(x), test) for test in outcomes)]
        faults += [f"is listed, and is no test: {pattern}" for pattern in unused]
    return faults


def faults_on_jax(name, options):
    """Checks each claim that JAX fails too."""
    claims = {x: why for x, why in expected_failures(name).items() if why.startswith(ON_JAX_TOO)}
    outcomes = outcomes_of(name, options, on_jax=True, only=claims) if claims else {}
    return [f"passes on JAX: {test}" for test, outcome in outcomes.items() if outcome == "passed"]


def main():
    own, options = sys.argv[1:], []
    if "--" in own:
        own, options = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--jax", action="store_true")
    arguments = parser.parse_args(own)
    check = faults_on_jax if arguments.jax else faults_on_ferrax
    faults = [f"{x}: {fault}" for x in arguments.suites or SUITES for fault in check(x, options)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
