"""The lists in `expected/`.

A list is made of paragraphs: a reason in lines that start with #, then the tests that fail for it.
In those, * stands for any text, and parameters that follow a space may be left out. A test of
JAX's that fails only in one mode starts with "x64 on: " or "x64 off: ".
"""

import collections
import functools
import re
import sys
from pathlib import Path

FOLDER = Path(__file__).parent / "expected"
MODE = "^(?:x64 (?:on|off): )?"


def read(name):
    """From each pattern to its reason."""
    reasons = {}
    for paragraph in (FOLDER / f"{name}.txt").read_text().split("\n\n"):
        lines = paragraph.strip().splitlines()
        reason = " ".join(line[1:].strip() for line in lines if line.startswith("#"))
        if lines and not reason:
            sys.exit(f"expected/{name}.txt gives no reason for {lines[0]}")
        reasons |= {line: reason for line in lines if not line.startswith("#")}
    return reasons


def regex(*patterns):
    """What matches the whole name of a test that one of `patterns` stands for."""
    choices = "|".join(".*".join(map(re.escape, pattern.split("*"))) for pattern in patterns)
    return f"{MODE}(?:{choices})(?: .*)?$"


def matching(pattern, tests):
    return list(filter(re.compile(regex(pattern)).match, tests))


def paragraphs(causes, passed):
    """Failures as a list would have them, from each test to the cause that heads it.

    Each becomes the widest of its patterns that stands for no test that `passed`.
    """
    groups = collections.defaultdict(dict)
    has_passes = functools.cache(lambda pattern: bool(matching(pattern, passed)))
    for test, cause in causes.items():
        mode, name = re.match(f"({MODE})(\\S+)", test).groups()
        family = re.sub(r"\d+$", "*", name)
        groups[cause][next((x for x in (family, mode + family) if not has_passes(x)), test)] = None
    return "\n\n".join("\n".join([f"# {cause}", *lines]) for cause, lines in groups.items())
