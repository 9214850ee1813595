"""Dtypes and the rules that combine them."""

from ml_dtypes import bfloat16

from ferrax._dtypes import (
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
