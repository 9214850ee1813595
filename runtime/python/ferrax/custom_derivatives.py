"""Custom derivative rules, and the objects that they may be passed."""

from ferrax._src import naming as _naming
from ferrax._src.lax.solves import linear_call
from ferrax._src.transforms.closure import closure_convert
from ferrax._src.transforms.custom_rules import (
    CustomVJPPrimal,
    SymbolicZero,
    custom_gradient,
    custom_jvp,
    custom_vjp,
    custom_vjp_primal_tree_values,
    zero_from_primal,
)
from ferrax._src.transforms.jaxprs.calls import custom_jvp_call_p, custom_vjp_call_p

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_jvp_call_p",
    "custom_vjp",
    "custom_vjp_call_p",
    "custom_vjp_primal_tree_values",
    "linear_call",
    "zero_from_primal",
]

_naming.publish(__name__)
