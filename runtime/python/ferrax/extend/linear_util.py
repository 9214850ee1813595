"""Functions with a stack of transformations."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.linear_util import (
    StoreException,
    WrappedFun,
    transformation,
    transformation2,
    transformation_with_aux,
    transformation_with_aux2,
    wrap_init,
)

__all__ = [
    "StoreException",
    "WrappedFun",
    "transformation",
    "transformation2",
    "transformation_with_aux",
    "transformation_with_aux2",
    "wrap_init",
]

_naming.publish(__name__)
