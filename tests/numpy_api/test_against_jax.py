"""Every function of ferrax.numpy against JAX: values, dtypes, weak types, gradients and errors."""

import re
from pathlib import Path

import ferrax
import ferrax.numpy
import jax
import jax.numpy
import numpy as np
import numpy_cases as cases
import pytest
from oracle import TOLERANCES, assert_same, uniform, x64

# The oracle's time goes into compiling, and optimized code would gain nothing at these sizes.
UNOPTIMIZED = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}


def each(expressions):
    return pytest.mark.parametrize("expression", expressions, ids=lambda text: text[:60])


def inputs_of(expression, library):
    names = set(re.findall(r"(?<![\w.'])\w+", expression))
    return {name: library.numpy.asarray(x) for name, x in cases.INPUTS.items() if name in names}


def function_of(expression, library):
    scope = {"jnp": library.numpy, "np": np, "jit": library.jit}
    return lambda inputs: eval(expression, {**scope, **inputs})


def evaluate(expression, library):
    return function_of(expression, library)(inputs_of(expression, library))


def compiled_by_jax(function, expression):
    return jax.jit(function, compiler_options=UNOPTIMIZED)(inputs_of(expression, jax))


@each(cases.TRACEABLE)
def test_eager_jitted_and_mapped_results(expression):
    expected = compiled_by_jax(function_of(expression, jax), expression)
    function, inputs = function_of(expression, ferrax), inputs_of(expression, ferrax)
    assert_same(function(inputs), expected, weak=True)
    assert_same(ferrax.jit(function)(inputs), expected, weak=True)

    flipped = {name: ferrax.numpy.flip(x) for name, x in inputs.items()}
    both = {name: ferrax.numpy.stack([flipped[name], x]) for name, x in inputs.items()}
    mapped = ferrax.vmap(function, axis_size=2)(both)
    assert_same(ferrax.tree.map(lambda x: x[1], mapped), expected)


@each(cases.WIDENING)
def test_results_with_x64(expression):
    with x64():
        expected = compiled_by_jax(function_of(expression, jax), expression)
        # The inputs are still float32.
        assert_same(evaluate(expression, ferrax), expected, tolerance=TOLERANCES["float32"])


@each(cases.EAGER)
def test_sizes_that_depend_on_data(expression):
    assert_same(evaluate(expression, ferrax), evaluate(expression, jax), weak=True)


@each(cases.FACTORIZED)
def test_results_of_factorizations(expression):
    assert_same(evaluate(expression, ferrax), evaluate(expression, jax), tolerance=1e-4)


@each(cases.ANSWERS)
def test_answers(expression):
    assert evaluate(expression, ferrax) == evaluate(expression, jax)


@each(cases.DIFFERENTIABLE)
def test_gradients(expression):
    def gradients(library):
        def of(inputs):
            varied = {name: x for name, x in inputs.items() if x.dtype == "float32"}
            function = function_of(expression, library)
            outputs, pullback = library.vjp(lambda x: function({**inputs, **x}), varied)
            leaves, tree = library.tree.flatten(outputs)
            return pullback(
                tree.unflatten([uniform(*y.shape, seed=n) for n, y in enumerate(leaves)])
            )

        return of

    expected = compiled_by_jax(gradients(jax), expression)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(expected)), "NaN would hide faults"
    assert_same(gradients(ferrax)(inputs_of(expression, ferrax)), expected, tolerance=1e-4)


@pytest.mark.parametrize(("name", "expected"), [("sinc", -(np.pi**2) / 3), ("i0", 0.5)])
def test_second_derivatives_at_zero(name, expected):
    curvature = ferrax.grad(ferrax.grad(getattr(ferrax.numpy, name)))
    assert_same(curvature(0.0), np.float32(expected))


@each(cases.REFUSED)
def test_errors(expression):
    with pytest.raises(Exception) as theirs:
        evaluate(expression, jax)
    with pytest.raises(Exception) as ours:
        evaluate(expression, ferrax)
    assert theirs.typename in [base.__name__ for base in ours.type.__mro__], ours.value


def test_only_dtypes_below_a_byte_or_half_a_float_are_missing():
    missing = {name for name in dir(jax.numpy) if name[0] != "_"} - set(dir(ferrax.numpy))
    assert all(re.fullmatch(r"float[468]_\w+|u?int[124]", name) for name in missing)
    for name in missing:
        with pytest.raises(AttributeError, match=f"does not support the dtype {name}"):
            getattr(ferrax.numpy, name)


def test_every_name_has_a_case():
    tables = [cases.TRACEABLE, cases.EAGER, cases.FACTORIZED, cases.ANSWERS]
    text = " ".join(expression for table in tables for expression in table)
    text += Path(__file__).with_name("test_behaviour.py").read_text()
    tested = set(re.findall(r"jnp\.(\w+)", text))
    assert set(ferrax.numpy.__all__) - tested <= {"fft", "linalg"}
