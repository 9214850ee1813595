"""The aliases that signatures use. `ferrax.typing` gives them to users."""

import os
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np

from ferrax._core import Array
from ferrax._src.naming import stored


@runtime_checkable
class TensorProtocol(Protocol):
    """An object that can stand wherever an array can."""

    def __ferrax_array__(self, dtype: Any = None, name: str | None = None) -> Any:
        """Return the array, in `dtype` if that is convenient. `name` is the calling function."""


@stored
@runtime_checkable
class HasDType(Protocol):
    """An object that stands for its dtype."""

    @property
    def dtype(self) -> np.dtype[Any]: ...


@stored
@runtime_checkable
class HasPlatform(Protocol):
    """A device."""

    @property
    def platform(self) -> str: ...


@stored
@runtime_checkable
class HasDevices(Protocol):
    """A sharding."""

    @property
    def device_set(self) -> Any: ...


ArrayLike: TypeAlias = (
    Array | np.ndarray | np.generic | bool | int | float | complex | TensorProtocol
)
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = np.dtype | str | type | HasDType | None
"""A dtype, its name, a scalar type of Python, NumPy or ferrax, or None for the default."""
DTypeSpec: TypeAlias = DTypeLike
Shape: TypeAlias = tuple[int, ...]
ShapeSpec: TypeAlias = int | Sequence[int]
"""One size or several."""
Axes: TypeAlias = int | Sequence[int] | None
DeviceSpec: TypeAlias = (
    HasPlatform | HasDevices | str | int | ModuleType | tuple[str | ModuleType, int] | None
)
"""Whatever `get_device` takes, or None for the default."""
Initializer: TypeAlias = Callable[[Array, Shape, DType], ArrayLike] | Callable[[np.ndarray], object]
"""Returns an array for `(key, shape, dtype)`, or fills a NumPy array in place."""
InitializerSpec: TypeAlias = Initializer | ArrayLike | None
"""An initializer, a value to broadcast, or None for the default."""
PyTree: TypeAlias = Any

TensorLike: TypeAlias = ArrayLike

DataType: TypeAlias = Any
"""A table: a matrix, nested lists, a sparse matrix, a pandas frame or series, or an Arrow table."""
FeatureNames: TypeAlias = Sequence[str]
FeatureTypes: TypeAlias = Sequence[Literal["int", "float", "i", "q", "c"]]
BoosterParam: TypeAlias = Mapping[str, Any] | Sequence[tuple[str, Any]]
IterationRange: TypeAlias = tuple[int, int] | Literal["best"]
"""Half-open, in rounds. An end of 0 means through the last."""
ModelIn: TypeAlias = str | os.PathLike[str] | bytes | bytearray
"""The path of a model, or its contents."""
