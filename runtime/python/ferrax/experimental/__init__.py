"""What JAX keeps under this name."""

import importlib as _importlib
from typing import Any as _Any

from ferrax._src import alias as _alias
from ferrax._src.transforms.callbacks import io_callback

__all__ = ["io_callback"]


def __getattr__(name: str) -> _Any:
    if name in ("mesh_utils", "ode", "pjit", "shard_map"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise _alias.no_attribute(__name__, name)
