"""Names for what arguments accept, to use in annotations."""

from ferrax._src import naming as _naming
from ferrax._src.base.types import (
    ArrayLike,
    BoosterParam,
    DataType,
    DeviceSpec,
    DTypeLike,
    DTypeSpec,
    FeatureNames,
    FeatureTypes,
    Initializer,
    InitializerSpec,
    IterationRange,
    ModelIn,
    Shape,
    ShapeSpec,
    TensorLike,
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

_naming.publish(__name__)
