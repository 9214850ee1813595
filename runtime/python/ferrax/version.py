"""The version of JAX whose results ferrax gives."""

from ferrax._src.alias import JAX_VERSION as __version__
from ferrax._src.alias import JAX_VERSION_INFO as __version_info__

__all__ = ["__version__", "__version_info__"]
