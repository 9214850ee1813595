"""The dtypes of ml_dtypes, named before that library loads, since it is slow to import."""

import importlib
from typing import Any

import numpy as np

# Those that arrays can have.
ML_FLOATS = frozenset(["bfloat16", "float8_e4m3fn", "float8_e5m2"])


class NarrowType(type):
    """A class that NumPy takes for the dtype of its name."""

    @property
    def dtype(cls) -> Any:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), cls.__name__))

    __numpy_dtype__ = dtype


# NumPy only borrows these from the table, so they must outlive their entries.
_TYPES = {name: NarrowType(name, (), {}) for name in ML_FLOATS}


def name_ml_floats() -> None:
    """Make `np.dtype("bfloat16")` work, as importing JAX does. Readers of files rely on that."""
    # On import it converts every entry, which would load ml_dtypes.
    importlib.import_module("numpy.ma")
    names: dict[str, Any] = np.sctypeDict
    # ml_dtypes puts its own types here when it loads.
    for name, narrow in _TYPES.items():
        names.setdefault(name, narrow)
