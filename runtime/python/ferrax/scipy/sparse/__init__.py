"""Methods for matrices that are given as functions."""

from ferrax.scipy.sparse import linalg

__all__ = ["linalg"]
