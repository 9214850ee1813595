"""Runs JAX's own tests on ferrax.

JAX itself is never imported. Only its test helpers, and `_src/dtypes.py` as their reference, are
read from the installed package. The rest of `jax._src` is mapped onto ferrax's public modules, or
is a placeholder that ends the test which uses it.

    supervisor    starts a worker for each file, and another after a crash or a hang
    worker        runs the tests of one file, and writes a record of each
    outcomes      names the way that a test ended, and says which ways count
    adapter       gives the tests the parts of `jax._src` that they need
    options       `jax._src.config`
    placeholders  modules and names that ferrax lacks
"""
