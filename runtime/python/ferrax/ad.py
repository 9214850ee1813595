"""The markers that a pullback's `with_refs` takes and gives, and that of its `args_res`."""

from ferrax._src import naming as _naming
from ferrax._src.transforms.linear_maps import DidntWant, DontWant, GradRef, GradValue, NotNeeded

__all__ = ["DidntWant", "DontWant", "GradRef", "GradValue", "NotNeeded"]

_naming.publish(__name__)
