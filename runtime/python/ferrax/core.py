"""The types behind tracing, under JAX's names."""

from ferrax._core import ShapedArray
from ferrax._core import Symbol as Tracer
from ferrax._src.transforms.staging import ensure_compile_time_eval

__all__ = ["ShapedArray", "Tracer", "ensure_compile_time_eval"]
