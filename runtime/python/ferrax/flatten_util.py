"""A pytree of arrays as one vector."""

from ferrax._bundled.ravel import ravel_pytree

__all__ = ["ravel_pytree"]
