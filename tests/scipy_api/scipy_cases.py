"""What the tests of ferrax.scipy share."""

import functools
import importlib


def find(library, name):
    """`name` is a module of `scipy`, a colon, and a path in that module."""
    module, path = name.split(":")
    start = importlib.import_module(f"{library.__name__}.scipy.{module}")
    return functools.reduce(getattr, path.split("."), start)
