"""Vector quantization."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.quantization import vq

__all__ = ["vq"]

_naming.publish(__name__)
