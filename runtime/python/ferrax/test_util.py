"""Checking derivatives against finite differences."""

from ferrax._src import naming as _naming
from ferrax._src.bundled.gradient_checks import check_grads, check_jvp, check_vjp

__all__ = ["check_grads", "check_jvp", "check_vjp"]

_naming.publish(__name__)
