"""Partial evaluation, and removal of dead code."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.jaxprs.partial_eval import (
    PartialVal,
    dce_jaxpr,
    dce_jaxpr_consts,
    trace_to_jaxpr_dynamic,
    trace_to_jaxpr_nounits,
)

__all__ = [
    "PartialVal",
    "dce_jaxpr",
    "dce_jaxpr_consts",
    "trace_to_jaxpr_dynamic",
    "trace_to_jaxpr_nounits",
]

_naming.publish(__name__)
