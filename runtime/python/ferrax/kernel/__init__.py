"""The Jupyter kernel. Frontends run it as ``python -m ferrax.kernel -f CONNECTION_FILE``."""
