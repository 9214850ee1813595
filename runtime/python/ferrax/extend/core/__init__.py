"""Primitives, jaxprs and traces."""

from ferrax._src import naming as _naming
from ferrax._src.array.abstract import valid_jaxtype
from ferrax._src.base.avals import (
    concrete_or_error,
    mapped_aval,
    primal_dtype_to_tangent_dtype,
    unmapped_aval,
)
from ferrax._src.base.traces import (
    find_top_trace,
    get_opaque_trace_state,
    set_current_trace,
    take_current_trace,
)
from ferrax._src.lax.tokens import Token
from ferrax._src.transforms.api_util import DebugInfo
from ferrax._src.transforms.jaxprs.equations import (
    DropVar,
    Effect,
    JaxprEqn,
    Literal,
    Var,
    gensym,
    new_jaxpr_eqn,
)
from ferrax._src.transforms.jaxprs.jaxpr import (
    ClosedJaxpr,
    Jaxpr,
    check_jaxpr,
    jaxpr_as_fun,
    jaxprs_in_params,
    subjaxprs,
)
from ferrax._src.transforms.primitives.primitive import Primitive, no_effects
from ferrax.errors import InconclusiveDimensionOperation, JaxprTypeError
from ferrax.extend.core import primitives

__all__ = [
    "ClosedJaxpr",
    "DebugInfo",
    "DropVar",
    "Effect",
    "InconclusiveDimensionOperation",
    "Jaxpr",
    "JaxprEqn",
    "JaxprTypeError",
    "Literal",
    "Primitive",
    "Token",
    "Var",
    "check_jaxpr",
    "concrete_or_error",
    "find_top_trace",
    "gensym",
    "get_opaque_trace_state",
    "jaxpr_as_fun",
    "jaxprs_in_params",
    "mapped_aval",
    "new_jaxpr_eqn",
    "no_effects",
    "primal_dtype_to_tangent_dtype",
    "primitives",
    "set_current_trace",
    "subjaxprs",
    "take_current_trace",
    "unmapped_aval",
    "valid_jaxtype",
]

_naming.publish(__name__)
