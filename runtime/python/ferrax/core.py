"""The types behind tracing, under JAX's names."""

from ferrax._abstract import typeof as get_aval
from ferrax._core import ShapedArray
from ferrax._core import Symbol as Tracer

__all__ = ["ShapedArray", "Tracer", "get_aval"]
