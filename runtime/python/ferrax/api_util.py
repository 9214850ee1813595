"""Helpers for writing transformations."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.api_util import (
    argnums_partial,
    debug_info,
    flatten_axes,
    flatten_fun,
    flatten_fun_nokwargs,
    safe_map,
)

__all__ = [
    "argnums_partial",
    "debug_info",
    "flatten_axes",
    "flatten_fun",
    "flatten_fun_nokwargs",
    "safe_map",
]

_naming.publish(__name__)
