"""Iterative solvers of linear systems. Their derivatives are further solves."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.krylov import bicgstab, cg, gmres

__all__ = ["bicgstab", "cg", "gmres"]

_naming.publish(__name__)
