"""The types behind tracing, under JAX's names."""

from ferrax._core import ShapedArray
from ferrax._core import Symbol as Tracer

__all__ = ["ShapedArray", "Tracer"]
