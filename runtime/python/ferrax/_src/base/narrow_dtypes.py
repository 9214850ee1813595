"""The dtypes of ml_dtypes, named before that library loads, since it is slow to import."""

import importlib
from typing import Any

import numpy as np


class NarrowType(type):
    """A class that NumPy takes for the dtype of its name."""

    @property
    def dtype(cls) -> Any:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), cls.__name__))

    __numpy_dtype__ = dtype


# NumPy only borrows it from the table, so it must outlive its entry.
_BFLOAT16 = NarrowType("bfloat16", (), {})


def name_bfloat16() -> None:
    """Make `np.dtype("bfloat16")` work, as importing JAX does. Readers of files rely on that."""
    # On import it converts every entry, which would load ml_dtypes.
    importlib.import_module("numpy.ma")
    names: dict[str, Any] = np.sctypeDict
    # ml_dtypes puts its own type here when it loads.
    names.setdefault("bfloat16", _BFLOAT16)
