"""The types behind tracing, under JAX's names."""

from ferrax._api import startup as _startup  # noqa: F401 (It completes these classes.)
from ferrax._core import ShapedArray
from ferrax._core import Symbol as Tracer
from ferrax._src import naming as _naming
from ferrax._src.array.abstract import valid_jaxtype
from ferrax._src.array.symbolic_shapes import max_dim, min_dim
from ferrax._src.base.avals import AbstractValue
from ferrax._src.base.traces import Trace, eval_context, find_top_trace, get_opaque_trace_state
from ferrax._src.transforms.jaxprs.equations import Atom, DropVar, Effect, gensym, new_jaxpr_eqn
from ferrax._src.transforms.jaxprs.jaxpr import check_jaxpr, eval_jaxpr, jaxprs_in_params
from ferrax._src.transforms.staging import ensure_compile_time_eval

__all__ = [
    "AbstractValue",
    "Atom",
    "DropVar",
    "Effect",
    "ShapedArray",
    "Trace",
    "Tracer",
    "check_jaxpr",
    "ensure_compile_time_eval",
    "eval_context",
    "eval_jaxpr",
    "find_top_trace",
    "gensym",
    "get_opaque_trace_state",
    "jaxprs_in_params",
    "max_dim",
    "min_dim",
    "new_jaxpr_eqn",
    "valid_jaxtype",
]

_naming.publish(__name__)
