"""Boosted trees: XGBoost's models as array operations, and training with any loss."""

from ferrax._src import naming as _naming
from ferrax._src.io.forests.forest import Forest, load
from ferrax._src.io.forests.training import train

__all__ = ["Forest", "load", "train"]

_naming.publish(__name__)
