"""Spells the operations of a Program as the equations of a jaxpr, with JAX's primitives."""
