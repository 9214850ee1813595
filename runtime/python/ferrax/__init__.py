"""Array computing with JAX's API on a Rust runtime."""
