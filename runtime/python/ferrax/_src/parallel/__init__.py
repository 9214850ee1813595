"""JAX's API for several devices, on one."""
