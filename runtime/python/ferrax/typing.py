"""Names for what arguments accept, to use in annotations."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from ferrax._types import (
    ArrayLike,
    DeviceSpec,
    DTypeLike,
    DTypeSpec,
    Initializer,
    InitializerSpec,
    Shape,
    ShapeSpec,
    TensorProtocol,
)

__all__ = [
    "ArrayLike",
    "BoosterParam",
    "DTypeLike",
    "DTypeSpec",
    "DataType",
    "DeviceSpec",
    "FeatureNames",
    "FeatureTypes",
    "Initializer",
    "InitializerSpec",
    "IterationRange",
    "ModelIn",
    "Shape",
    "ShapeSpec",
    "TensorLike",
    "TensorProtocol",
]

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
