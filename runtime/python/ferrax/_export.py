"""A name of the pickle format: arrays."""

from ferrax._src.array.export import _restore as _restore
