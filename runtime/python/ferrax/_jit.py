"""Names of the pickle format: jitted functions."""

from ferrax._src.transforms.jit import Jitted as Jitted
from ferrax._src.transforms.jit import Options as Options
