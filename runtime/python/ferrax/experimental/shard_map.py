"""`shard_map` with its older order of arguments."""

from ferrax._sharding.parallel import positional_shard_map as shard_map

__all__ = ["shard_map"]
