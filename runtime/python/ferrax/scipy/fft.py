"""Discrete cosine transforms."""

from ferrax._scipy.cosine import dct, dctn, idct, idctn

__all__ = ["dct", "dctn", "idct", "idctn"]
