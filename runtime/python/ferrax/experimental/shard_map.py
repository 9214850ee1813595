"""`shard_map` with its older order of arguments."""

from ferrax._src import naming as _naming
from ferrax._src.parallel.shard_map import positional_shard_map as shard_map

__all__ = ["shard_map"]

_naming.publish(__name__)
