"""What notebooks use of `jax.lib`."""

from ferrax._retired.lib import xla_bridge

__all__ = ["xla_bridge"]
