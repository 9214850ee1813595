"""What a bug report should say of the installation."""

import os
import platform
import sys

import numpy as np

from ferrax import _core
from ferrax._src import alias
from ferrax._src.base.devices import devices


def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions, the devices and the variables that set options, or return that text."""
    facts = {
        "ferrax": _core.__version__,
        "jax": f"{alias.JAX_VERSION} (ferrax's API)",
        "numpy": np.__version__,
        "python": " ".join(sys.version.split()),
        "system": platform.platform(),
        "devices": ", ".join(map(str, devices())),
        "threads": _core.thread_count(),
    }
    lines = [f"{name + ':':<7} {fact}" for name, fact in facts.items()]
    lines += [
        f"{name}={value}"
        for name, value in sorted(os.environ.items())
        if name.startswith(("JAX_", "XLA_")) or name in ("FERRAX_AS_JAX", "FERRAX_DEVICE")
    ]
    if return_string:
        return "\n".join(lines)
    print(*lines, sep="\n")
    return None
