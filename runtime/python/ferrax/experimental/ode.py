"""Ordinary differential equations, by Dormand and Prince's method with adaptive steps."""

from ferrax._src import naming as _naming
from ferrax._src.bundled.ode import odeint

__all__ = ["odeint"]

_naming.publish(__name__)
