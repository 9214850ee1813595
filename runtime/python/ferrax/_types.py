"""The aliases that signatures use. `ferrax.typing` gives them to users."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from ferrax._core import Array


@runtime_checkable
class TensorProtocol(Protocol):
    """An object that can stand wherever an array can."""

    def __ferrax_array__(self, dtype: Any = None, name: str | None = None) -> Any:
        """Return the array, in `dtype` if that is convenient. `name` is the calling function."""


ArrayLike: TypeAlias = (
    Array | np.ndarray | np.generic | bool | int | float | complex | TensorProtocol
)
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = Any
"""A dtype, its name, or a scalar type of Python, NumPy or ferrax."""
Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None
DeviceLike: TypeAlias = Any
"""Whatever `get_device` takes."""
PyTree: TypeAlias = Any
