"""Runs once, before the first array: it completes `Array`, and joins a running IPython."""

# Pickles and tracebacks name these modules, from the first array on.
from ferrax import _export, errors  # noqa: F401
from ferrax._src.base import avals  # noqa: F401
from ferrax._src.notebook import ipython
from ferrax._src.numpy import array_methods

array_methods.install()
ipython.install()
