"""Boosted trees: the code behind `ferrax.trees`."""
