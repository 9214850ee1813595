"""Seeing and choosing what reverse mode keeps in memory."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.checkpoint import checkpoint_name
from ferrax._src.transforms.checkpoint_policies import (
    Offloadable,
    Recompute,
    Saveable,
    checkpoint_policies,
)
from ferrax._src.transforms.inspection import print_saved_residuals

__all__ = [
    "Offloadable",
    "Recompute",
    "Saveable",
    "checkpoint_name",
    "checkpoint_policies",
    "print_saved_residuals",
]

_naming.publish(__name__)
