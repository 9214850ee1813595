"""Runs the tests of one file. Its argument is JSON: the parameters of `work`.

A test gets a line of JSON when it starts and another when it ends, so a crash leaves its name.
"""

import contextlib
import faulthandler
import importlib.util
import json
import os
import re
import resource
import signal
import sys
import traceback
import unittest
import warnings
from pathlib import Path

from absl import flags

from jax_suite import adapter
from jax_suite.options import Option
from jax_suite.outcomes import outcome_of
from jax_suite.placeholders import Absent

# Of processor time, since the load varies. A test that only waits gets ten times as long.
SECONDS_FOR_A_TEST = 30
MOST_BYTES = 4 << 30

# How the running test's errors and warnings differ from JAX's.
other_words = []


def forgive_wording(case):
    """A test goes on when an error has the right class and other words, or a warning is lacking."""

    @contextlib.contextmanager
    def raising(self, expected, matches):
        with self.assertRaises(expected) as caught:
            yield caught
        if not matches(str(caught.exception)):
            other_words.append(str(caught.exception))

    def checking(matches):
        def method(self, expected, words, *call, **kwargs):
            block = raising(self, expected, lambda text: matches(words, text))
            if not call:
                return block
            with block:
                call[0](*call[1:], **kwargs)

        return method

    @contextlib.contextmanager
    def warning(self, *args, **kwargs):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            yield
        if not seen:
            other_words.append(f"no warning {args}")

    case.assertRaisesRegex = checking(re.search)
    case.assertRaisesWithLiteralMatch = checking(lambda words, text: words == text)
    case.assertWarns = case.assertWarnsRegex = warning


class Findings(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.found = []

    def addError(self, test, info):
        outcome = outcome_of(info[1], traceback.extract_tb(info[2]))
        message = f"{info[0].__name__}: {str(info[1]).strip()[:900]}"
        stack = "".join(traceback.format_tb(info[2])[-8:])
        self.found.append({"outcome": outcome, "message": message, "traceback": stack})

    addFailure = addError

    def addSubTest(self, test, subtest, info):
        if info is not None:
            self.addError(test, info)

    def addSkip(self, test, reason):
        self.found.append({"outcome": "skip", "message": reason})


def attempt(test, is_relaxed):
    findings, Option.is_relaxed = Findings(), is_relaxed
    other_words.clear()
    unittest.TestSuite([type(test)(test._testMethodName)]).run(findings)
    if findings.found:
        return min(findings.found, key=lambda record: record["outcome"] in ("internal", "skip"))
    return {"outcome": "wording", "message": other_words[0]} if other_words else {"outcome": "pass"}


def judge(test):
    record = attempt(test, is_relaxed=False)
    if record["outcome"] != "error" or "_promotion" not in record["message"]:
        return record
    again = attempt(test, is_relaxed=True)
    return record | {"outcome": "strict"} if again["outcome"] == "pass" else again


def tests_in(suite):
    for item in suite:
        yield from tests_in(item) if isinstance(item, unittest.TestSuite) else [item]


def load(file):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return tests_in(unittest.defaultTestLoader.loadTestsFromModule(module))


def heading(test, prefix):
    """The start of a test's record. `name` is what the lists of expected failures know it by."""
    own = f"{type(test).__name__}.{test._testMethodName}"
    # An address would differ in the next run.
    parameters = re.sub(r" at 0x\w+", "", test.id().partition(test._testMethodName)[2])
    return {"test": own, "name": " ".join(f"{prefix}{own} {parameters[:300]}".split())}


def work(file, prefix, records, first, patterns, on_jax):
    """Runs the tests in whose names all `patterns` are found, from the `first` of them on."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("ignore")
    if not on_jax:
        adapter.install()
    forgive_wording(importlib.import_module("jax._src.test_util").JaxTestCase)
    flags.FLAGS.mark_as_parsed()
    tests = [(heading(test, prefix), test) for test in load(Path(file))]
    tests = [(head, x) for head, x in tests if all(re.search(y, head["name"]) for y in patterns)]
    Absent.is_raised = True
    with open(records, "a", buffering=1) as out:
        for head, test in tests[first:]:
            print(json.dumps(head | {"outcome": "started"}), file=out)
            signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_TEST)
            faulthandler.dump_traceback_later(10 * SECONDS_FOR_A_TEST, exit=True)
            print(json.dumps(head | judge(test)), file=out)


if __name__ == "__main__":
    work(**json.loads(sys.argv.pop()))
    os._exit(0)  # A thread that a test left must not keep the worker alive.
