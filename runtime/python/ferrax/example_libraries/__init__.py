"""JAX's two small libraries for tutorials: `optimizers` and `stax`."""
