"""The implementation of `ferrax.scipy`."""
