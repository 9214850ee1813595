"""What JAX keeps under this name."""

import importlib as _importlib
from typing import Any as _Any

from ferrax import _retired
from ferrax._callbacks import io_callback
from ferrax._config import enable_x64

__all__ = ["enable_x64", "io_callback"]


def __getattr__(name: str) -> _Any:
    if name in ("mesh_utils", "ode", "pjit", "shard_map"):
        return _importlib.import_module(f"{__name__}.{name}")
    return _retired.lookup(__name__, name)
