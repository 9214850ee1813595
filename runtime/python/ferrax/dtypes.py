"""Dtypes and the rules that combine them."""

import typing as _typing

from ferrax._src.base import dtypes as _dtypes
from ferrax._src.base.dtypes import (
    canonicalize_dtype,
    extended,
    finfo,
    float0,
    iinfo,
    issubdtype,
    itemsize_bits,
    prng_key,
    result_type,
    scalar_type_of,
)

if _typing.TYPE_CHECKING:
    from ml_dtypes import bfloat16

__all__ = [
    "TypePromotionError",
    "bfloat16",
    "canonicalize_dtype",
    "extended",
    "finfo",
    "float0",
    "iinfo",
    "issubdtype",
    "itemsize_bits",
    "prng_key",
    "result_type",
    "scalar_type_of",
]

TypePromotionError = ValueError
"""What is raised for dtypes that have no common dtype, or that strict promotion keeps apart."""


def __getattr__(name: str) -> _typing.Any:
    if name == "bfloat16":
        return _dtypes.from_name(name).type
    raise AttributeError(f"module 'ferrax.dtypes' has no attribute {name!r}")
