"""Seeded random programs give JAX's results, in every way that ferrax can run them.

`FERRAX_TEST_SEEDS=1000..9000` tries others. A failure prints the program's source.
"""

import os

import ferrax
import jax
import numpy as np
import pytest
from array_steps import ARRAY_STEPS
from control_steps import CONTROL_STEPS, mapped_iteration
from expressions import QUICK_TO_COMPILE
from oracle import x64
from program_writer import DTYPES, Writer, indented, listed, namespace
from time_limit import time_limit

SEEDS = range(*map(int, os.environ.get("FERRAX_TEST_SEEDS", "0..300").split("..")))
TOLERANCE = 2e-3
"""For what is not exact, beside the largest element: errors pass through sums and loops."""


class Program:
    def __init__(self, seed):
        w = Writer(seed, ARRAY_STEPS | CONTROL_STEPS)
        for _ in range(w.random.choice([2, 4, 6, 10, 14])):
            w.step()
        if seed % 10 == 0:
            w.step([mapped_iteration])
        self.seed, self.writer, self.arguments = seed, w, w.arguments
        self.results = [*w.unused(), w.pick()]
        body = indented([*w.lines, f"return {listed(self.results)}"])
        self.source = "\n".join([f"def f{listed(self.arguments)}:", *body])
        self.varied = [at for at, v in enumerate(self.arguments) if v.kind == "f"]
        has_floats = self.varied and any(v.kind == "f" for v in self.results)
        self.has_gradient = w.has_gradient and has_floats
        if self.has_gradient:
            self.results += [self.arguments[at]._replace(exact=False) for at in self.varied]

    def __str__(self):
        inputs = self.arguments + self.writer.captures
        return "".join(f"# {v}: {v.dtype}{list(v.shape)}\n" for v in inputs) + self.source

    def inputs(self, variant):
        return [v.sample(self.seed, variant, at) for at, v in enumerate(self.arguments)]

    def function(self, library):
        """It returns the program's results, and then the gradients of a weighted sum of them."""
        scope = namespace(library)
        for at, v in enumerate(self.writer.captures):
            scope[v.name] = library.numpy.asarray(v.sample(self.seed, 2, at))
        exec(self.source, scope)

        def loss(*arguments):
            results = scope["f"](*arguments)
            pairs = enumerate(zip(results, self.results, strict=False))
            terms = [y * v.sample(self.seed, 3, at) for at, (y, v) in pairs if v.kind == "f"]
            return sum(term.sum() for term in terms), results

        def with_gradient(*arguments):
            slopes, results = library.grad(loss, tuple(self.varied), has_aux=True)(*arguments)
            return (*results, *slopes)

        return with_gradient if self.has_gradient else scope["f"]

    def check(self, how, actual, expected):
        for v, a, b in zip(self.results, actual, expected, strict=True):
            a, b, label = np.asarray(a), np.asarray(b), f"{v}, {how}"
            assert (a.shape, a.dtype) == (b.shape, b.dtype) == (v.shape, DTYPES[v.dtype]), label
            if v.kind == "f":
                a, b = a.astype(float), b.astype(float)
                slack = 0 if v.exact else TOLERANCE * (1 + np.abs(b).max(initial=0))
                np.testing.assert_allclose(a, b, rtol=0, atol=slack, err_msg=label)
            else:
                np.testing.assert_array_equal(a, b, err_msg=label)


def strided(x, random):
    """An array of the same values that lies in memory in another way."""
    if not x.ndim or not x.size:
        return ferrax.asarray(x)
    if random.random() < 0.5:
        return ferrax.asarray(x.T.copy()).T
    return ferrax.asarray(np.repeat(x, 2, -1))[..., 1::2]


def compare(program, oracle, folder):
    random, f = program.writer.random, program.function(ferrax)
    inputs = [program.inputs(variant) for variant in range(2)]
    expected = [oracle(*map(jax.numpy.asarray, variant)) for variant in inputs]

    first, jitted = [ferrax.asarray(x) for x in inputs[0]], ferrax.jit(f)
    program.check("jitted", jitted(*first), expected[0])
    program.check("strided", jitted(*(strided(x, random) for x in inputs[1])), expected[1])
    program.check("eager", f(*first), expected[0])
    if "new_ref" not in program.source:
        stacked = [np.stack(pair, -1) for pair in zip(*inputs, strict=True)]
        mapped = ferrax.jit(ferrax.vmap(f, -1))(*stacked)
        for at in range(2):
            program.check("mapped", [y[at] for y in mapped], expected[at])
    if program.seed % 10 == 1:
        # A model must use all its feeds.
        traced = ferrax.trace_program(lambda *xs: (*f(*xs), *xs), *first)
        ferrax.save_inference_model(
            folder / "model", traced.feed_vars, traced.fetch_vars, program=traced
        )
        loaded = ferrax.load_inference_model(folder / "model")[0]
        program.check("saved", loaded(*first)[: -len(first)], expected[0])
    donating = ferrax.jit(f, donate_argnums=tuple(range(len(first))))
    program.check("donated", donating(*first), expected[0])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, tmp_path):
    with time_limit():
        program = Program(seed)
        print(program)
        with x64(program.writer.x64):
            oracle = program.function(jax)
            try:
                compare(program, jax.jit(oracle, compiler_options=QUICK_TO_COMPILE), tmp_path)
            except AssertionError:
                # XLA miscompiles about one program in 250, which JAX gets right step by step.
                compare(program, jax.disable_jit()(oracle), tmp_path)
