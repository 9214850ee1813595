"""Discrete cosine transforms."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.cosine import dct, dctn, idct, idctn

__all__ = ["dct", "dctn", "idct", "idctn"]

_naming.publish(__name__)
