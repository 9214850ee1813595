"""Tables of expressions, each evaluated on ferrax and on JAX.

An expression sees `fx` (the library), `jnp`, `lax`, `nn`, `random`, `ops`, `np`, and the named
NumPy arrays of its table, which arrive as arrays of the library.
"""

import re

import ferrax
import jax
import numpy as np
import pytest
from oracle import assert_same, uniform

# Compiling is nearly all of JAX's time on small arrays.
QUICK_TO_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


def table(*blocks):
    """Runs a test for each line, as its argument `source`."""
    lines = [line.strip() for block in blocks for line in block.splitlines()]
    return pytest.mark.parametrize("source", [x for x in lines if x and not x.startswith("#")])


def uncovered(module, prefix, *blocks):
    """The public names that no expression mentions."""
    return set(module.__all__) - set(re.findall(rf"\b{prefix}\.(\w+)", "\n".join(blocks)))


def _function(library, source):
    scope = {name: getattr(library, name) for name in ("lax", "nn", "random", "ops")}
    scope |= {"fx": library, "jnp": library.numpy, "np": np, "init": library.nn.initializers}
    return lambda arrays: eval(source, scope | arrays)


def _used(library, source, arrays):
    names = set(re.findall(r"\w+", source)) & set(arrays)
    return {name: library.numpy.asarray(arrays[name]) for name in names}


def evaluate(library, source, arrays):
    return _function(library, source)(_used(library, source, arrays))


def _with_gradient(library, function):
    """The result, and the gradient of a weighted sum of it by every array of floats."""

    def loss(floats, others):
        result = function(floats | others)
        leaves = [x for x in library.tree.leaves(result) if x.dtype.kind == "f"]
        return sum((x * uniform(*x.shape, seed=9)).sum() for x in leaves), result

    def both(arrays):
        floats = {name: x for name, x in arrays.items() if x.dtype.kind == "f"}
        others = {name: x for name, x in arrays.items() if name not in floats}
        return library.grad(loss, has_aux=True)(floats, others)

    return both


def _check_vmap(function, arrays, expected, tolerance):
    """Examples differ, so that mixing them up shows."""
    other = {
        name: x[::-1] if x.ndim and x.dtype.kind != "u" else x.copy() for name, x in arrays.items()
    }
    stacked = {name: ferrax.numpy.stack([arrays[name], other[name]]) for name in arrays}
    batched = ferrax.vmap(function)(stacked)
    for position, example in enumerate((expected, function(other))):
        picked = [x[position] for x in ferrax.tree.leaves(batched)]
        assert_same(picked, ferrax.tree.leaves(example), tolerance)


def check(source, arrays, tolerance=None, gradient=False, weak=False):
    """Eagerly, under jit and under vmap, ferrax gives what JAX gives."""
    ours, theirs = _function(ferrax, source), _function(jax, source)
    if gradient:
        ours, theirs = _with_gradient(ferrax, ours), _with_gradient(jax, theirs)
    expected = jax.jit(theirs, compiler_options=QUICK_TO_COMPILE)(_used(jax, source, arrays))
    arguments = _used(ferrax, source, arrays)
    eager = ferrax.tree.map(ferrax.numpy.asarray, ours(arguments))
    assert_same(eager, expected, tolerance, weak)
    assert_same(ferrax.jit(ours)(arguments), expected, tolerance, weak)
    if arguments:
        _check_vmap(ours, arguments, eager, tolerance)


def check_refused(source, arrays):
    """Both libraries raise, and ferrax an exception of JAX's built-in class."""
    with pytest.raises(Exception) as theirs:
        evaluate(jax, source, arrays)
    expected = next(kind for kind in theirs.type.__mro__ if kind.__module__ == "builtins")
    assert expected not in (NameError, SyntaxError, AttributeError)
    with pytest.raises(expected):
        evaluate(ferrax, source, arrays)
