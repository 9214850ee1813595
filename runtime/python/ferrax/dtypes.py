"""Dtypes and the rules that combine them."""

import typing as _typing

from ferrax._src import lazy as _lazy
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
from ferrax._src.base.errors import TypePromotionError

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

_lazy.attach(__name__, entries={"bfloat16": "ml_dtypes:bfloat16"})
