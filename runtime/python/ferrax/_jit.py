"""Names of the pickle format: jitted functions."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.jit import (
    Jitted,
    Options,
    _OnDevice,
    _OnDeviceWithSignature,
    _WithSignature,
)
from ferrax._src.transforms.jit import clear_caches as clear_caches
from ferrax._src.transforms.jit import jit as jit

# These go by this module's name. Pickles of the first release name the two functions here too.
__all__ = ["Jitted", "Options", "_OnDevice", "_OnDeviceWithSignature", "_WithSignature"]

_naming.publish(__name__)
