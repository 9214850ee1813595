"""Seeing and choosing what reverse mode keeps in memory."""

from ferrax._inspect import print_saved_residuals
from ferrax._labels import checkpoint_name, checkpoint_policies

__all__ = ["checkpoint_name", "checkpoint_policies", "print_saved_residuals"]
