"""Resampling images."""

from ferrax._src import naming as _naming
from ferrax._src.bundled.image import ResizeMethod, resize, scale_and_translate

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]

_naming.publish(__name__)
