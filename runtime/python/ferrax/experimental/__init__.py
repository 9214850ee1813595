"""What JAX keeps under this name."""

from ferrax._callbacks import io_callback
from ferrax._config import enable_x64

__all__ = ["enable_x64", "io_callback"]
