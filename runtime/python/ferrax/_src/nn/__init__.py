"""The implementation of `ferrax.nn`."""
