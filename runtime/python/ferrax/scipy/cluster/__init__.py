"""Clustering."""

from ferrax.scipy.cluster import vq

__all__ = ["vq"]
