"""Custom derivative rules, and the objects that they may be passed."""

from ferrax._closure import closure_convert
from ferrax._custom import CustomVJPPrimal, SymbolicZero, custom_gradient, custom_jvp, custom_vjp

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
]
