"""The version of jaxlib, which is that of JAX."""

from ferrax._src.alias import JAX_VERSION as __version__

__all__ = ["__version__"]
