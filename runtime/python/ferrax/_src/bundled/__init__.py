"""The small libraries that come with JAX, built on the namespaces."""
