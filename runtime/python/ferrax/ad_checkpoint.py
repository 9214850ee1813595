"""Seeing and choosing what reverse mode keeps in memory."""

from ferrax._src.transforms.inspection import print_saved_residuals
from ferrax._src.transforms.labels import checkpoint_name, checkpoint_policies

__all__ = ["checkpoint_name", "checkpoint_policies", "print_saved_residuals"]
