"""Passing on the mesh axes along which a value inside `shard_map` may differ between devices.

A gradient is summed over the axes that its variable lacks. So whatever stands in for a device's own
value, such as zeros or a solver's first guess, must vary as that value does.
"""

from collections.abc import Iterable

from ferrax._core import Array, Symbol, bind


def varied(x: Array, keys: Iterable[str]) -> Array:
    """`x`, varying along these axes too."""
    for key in keys:
        if key not in x.aval._varying:
            x = bind("pvary", x, axis=key)
    return x


def varied_like(x: Array, *models: object) -> Array:
    """`x`, varying wherever one of `models` does too."""
    for model in models:
        if keys := getattr(model.aval if isinstance(model, Symbol) else model, "_varying", ()):
            x = varied(x, keys)
    return x
