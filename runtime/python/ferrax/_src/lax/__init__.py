"""The implementation of `ferrax.lax`, by topic."""
