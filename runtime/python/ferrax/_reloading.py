"""Letting `%autoreload` update a function under `@jit` in place, as it does a plain one.

Otherwise `from model import step` would go on running the old body after an edit.
"""

import inspect
import sys
from typing import Any

from ferrax import _core


def _is_same_jit(old: Any, new: Any) -> bool:
    if not all(isinstance(x, _core.Dispatcher) and hasattr(x, "_options") for x in (old, new)):
        return False
    return bool(old._options == new._options)


def _update(old: Any, new: Any) -> None:
    sys.modules["IPython.extensions.autoreload"].update_generic(*map(inspect.unwrap, (old, new)))


def enlist() -> None:
    """Called for each new jitted function. A reload makes one before it looks at its rules."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if rules is not None and (_is_same_jit, _update) not in rules:
        rules.append((_is_same_jit, _update))
