"""Boosted trees: XGBoost's models as array operations, and training with any loss."""

from ferrax._trees.forest import Forest, load
from ferrax._trees.training import train

__all__ = ["Forest", "load", "train"]
