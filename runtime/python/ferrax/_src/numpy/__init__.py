"""The implementation of `ferrax.numpy`, one topic to a module."""
