"""Discrete cosine transforms."""

from ferrax._src.scipy.cosine import dct, dctn, idct, idctn

__all__ = ["dct", "dctn", "idct", "idctn"]
