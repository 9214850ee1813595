"""The types behind tracing, under JAX's names."""

from ferrax._api import startup as _startup  # noqa: F401 (It completes these classes.)
from ferrax._core import ShapedArray
from ferrax._core import Symbol as Tracer
from ferrax._src import naming as _naming
from ferrax._src.transforms.staging import ensure_compile_time_eval

__all__ = ["ShapedArray", "Tracer", "ensure_compile_time_eval"]

_naming.publish(__name__)
