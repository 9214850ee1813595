"""Sparse arrays, computed by gathers, scatters and sorts of dense ones."""
