"""Symbolic shapes, for `eval_shape` and `make_jaxpr`. To export a function, save a model."""

from ferrax._api import startup as _startup  # noqa: F401 (Sizes act as arrays.)
from ferrax._src import naming as _naming
from ferrax._src.array.symbolic_shapes import (
    SymbolicScope,
    is_symbolic_dim,
    symbolic_args_specs,
    symbolic_shape,
)

__all__ = ["SymbolicScope", "is_symbolic_dim", "symbolic_args_specs", "symbolic_shape"]

_naming.publish(__name__)
