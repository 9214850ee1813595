"""The pytest plugin through which `run.py` chooses tests and learns how each ended."""

import json
import os
import re


def log(test, outcome):
    if "PYTEST_XDIST_WORKER" not in os.environ:
        with open(os.environ["UPSTREAM_LOG"], "a") as file:
            print(json.dumps([test, outcome]), file=file)


def pytest_collection_modifyitems(items):
    if only := os.environ["UPSTREAM_ONLY"]:
        items[:] = [item for item in items if re.fullmatch(only, item.nodeid)]


def pytest_collectreport(report):
    if report.failed:
        log(report.nodeid, "failed")


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        log(report.nodeid, report.outcome)
