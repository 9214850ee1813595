"""Tracing, and the transformations of functions that are built on it."""
