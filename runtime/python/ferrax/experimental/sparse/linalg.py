"""Solvers for sparse matrices. The iterative ones for linear systems are in `scipy.sparse`."""

from ferrax._src import naming as _naming
from ferrax._src.sparse.solvers import lobpcg_standard, spsolve

__all__ = ["lobpcg_standard", "spsolve"]

_naming.publish(__name__)
