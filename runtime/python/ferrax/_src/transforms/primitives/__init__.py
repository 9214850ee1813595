"""Primitives whose rules are written in Python."""
