"""Letting `%autoreload` update a function under `@jit` in place, as it does a plain one.

Otherwise `from model import step` would go on running the old body after an edit.
"""

import sys
import types
from typing import Any

from ferrax import _core

_AUTORELOAD = "IPython.extensions.autoreload"


def _are_jitted(old: Any, new: Any) -> bool:
    return isinstance(old, _core.Dispatcher) and isinstance(new, _core.Dispatcher)


def _update(old: Any, new: Any) -> None:
    old, new = old.__wrapped__, new.__wrapped__
    inner = getattr(old, "__wrapped__", None)
    if inner is not None and hasattr(new, "__wrapped__"):
        _update(old, new)
    sys.modules[_AUTORELOAD].update_generic(old, new)
    if inner is not None and isinstance(old, types.FunctionType):
        # The update gave it the new wrapper's attributes, but it still calls the old function.
        old.__dict__ = vars(old) | {"__wrapped__": inner}


def enlist() -> None:
    """Called for each new jitted function. A reload makes one before it looks at its rules."""
    rules = getattr(sys.modules.get(_AUTORELOAD), "UPDATE_RULES", None)
    if rules is not None and (_are_jitted, _update) not in rules:
        rules.append((_are_jitted, _update))
