"""The functions that `x.at[index]` replaced."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ferrax.numpy as jnp
from ferrax._core import Array

index = np.s_


def _updater(method: str) -> Callable[..., Array]:
    def update(x: Any, idx: Any, y: Any, *flags: bool, **named_flags: bool) -> Array:
        hints = dict(zip(("indices_are_sorted", "unique_indices"), flags, strict=False))
        result: Array = getattr(jnp.asarray(x).at[idx], method)(y, **hints, **named_flags)
        return result

    update.__doc__ = f"`x.at[idx].{method}(y)`."
    return update


index_add, index_max, index_min = _updater("add"), _updater("max"), _updater("min")
index_mul, index_update = _updater("multiply"), _updater("set")
