"""Seeing values inside transformed functions."""

import builtins as _builtins

from ferrax._core import Array as _Array
from ferrax._src.transforms.callbacks import callback, print

__all__ = ["callback", "print", "visualize_array_sharding"]


def visualize_array_sharding(arr: _Array, **style: object) -> None:
    """Draw a box for each device's part of `arr`, which is one box. `style` is not used."""
    label = f"  {arr.device.platform.upper()} {arr.device.id}  "
    _builtins.print(f"┌{'─' * len(label)}┐\n│{label}│\n└{'─' * len(label)}┘")
