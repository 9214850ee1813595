"""How pytrees, Programs and devices appear in a notebook."""
