"""Running the same source on ferrax and on JAX, and comparing what comes out."""

import contextlib

import ferrax
import jax
import numpy as np

LIBRARIES = (ferrax, jax)
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-11}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


def uniform(*shape, low=-2.0, high=2.0, dtype="float32", seed=0):
    """Seeded by the shape too, so that arguments of different shapes differ."""
    rng = np.random.default_rng([seed, *shape])
    values = rng.uniform(low, high, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.uniform(low, high, shape)
    return np.asarray(values).astype(dtype)


@contextlib.contextmanager
def x64(enabled=True):
    with ferrax.enable_x64(enabled), jax.enable_x64(enabled):
        yield


def _host(library, x):
    is_key = str(getattr(x, "dtype", "")).startswith("key")
    return np.asarray(library.random.key_data(x) if is_key else x)


def outline(tree):
    """The containers of a pytree, in a form that is the same for both libraries' own classes."""
    if isinstance(tree, dict):
        return {key: outline(value) for key, value in tree.items()}
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return ("named", *zip(tree._fields, map(outline, tree), strict=True))
    if isinstance(tree, tuple | list):
        return (type(tree).__name__, *map(outline, tree))
    return None if tree is None else "leaf"


def assert_same(actual, expected, tolerance=None, weak=False, scale=0.0):
    """A ferrax pytree equals a JAX or NumPy one in structure, shapes, dtypes and values.

    `tolerance` is relative. For cancellation, an element may also be off by a tenth of it times the
    largest in its array, but never by more than the tolerance itself. Where all elements cancel,
    `scale` is the size of the terms. With `weak`, weak types must agree too.
    """
    assert outline(actual) == outline(expected)
    ours, theirs = ferrax.tree.leaves(actual), jax.tree.leaves(expected)
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs, strict=True):
        if weak:
            assert getattr(a, "weak_type", False) == getattr(b, "weak_type", False)
        a, b = _host(ferrax, a), _host(ferrax if isinstance(b, ferrax.Array) else jax, b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.name in TOLERANCES:
            bound = TOLERANCES[a.dtype.name] if tolerance is None else tolerance
            wide = np.complex128 if a.dtype.kind == "c" else np.float64
            a, b = a.astype(wide), b.astype(wide)
            largest = np.abs(b[np.isfinite(b)]).max(initial=scale)
            slack = bound * min(1.0, largest / 10)
            np.testing.assert_allclose(a, b, rtol=bound, atol=slack)
        elif a.dtype.itemsize:
            np.testing.assert_array_equal(a, b)


def on_both(function, *arguments):
    """The results of `function(library, *arguments)`, with NumPy arguments made arrays."""

    def run(library):
        def convert(x):
            return library.numpy.asarray(x) if isinstance(x, np.ndarray) else x

        return function(library, *library.tree.map(convert, arguments))

    return [run(library) for library in LIBRARIES]


def agree(function, *arguments, **closeness):
    """`function(library, *arguments)` gives the same on ferrax as on JAX."""
    assert_same(*on_both(function, *arguments), **closeness)


def staged(library, function):
    """JAX compiles it whole and with little effort, which is quickest. ferrax runs it as it is."""
    quick = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    return function if library is ferrax else jax.jit(function, compiler_options=quick)
