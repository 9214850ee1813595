"""The implementation of `ferrax.random`, by family."""
