"""Several CPU devices for a while, in ferrax and in JAX."""

import contextlib
from unittest import mock

import ferrax
import jax
from jax._src import xla_bridge
from jax.extend.backend import clear_backends


@contextlib.contextmanager
def cpu_devices(count):
    """JAX fixes the count with its backend. The usual backend is put aside, and then put back, so
    that the arrays which other tests hold stay usable."""
    libraries = ferrax, jax
    counts = [library.config.jax_num_cpu_devices for library in libraries]
    with mock.patch.multiple(xla_bridge, _backends={}, _default_backend=None):
        clear_backends()
        try:
            for library in libraries:
                library.config.update("jax_num_cpu_devices", count)
            yield
        finally:
            clear_backends()
            for library, before in zip(libraries, counts, strict=True):
                library.config.update("jax_num_cpu_devices", before)
