"""Functions that between them use every operation of the saved format."""

import functools

import ferrax as fx
import ferrax.numpy as jnp
from ferrax import _core
from primitive_cases import CASES, Case


def factorization(kind):
    def function(_, a):
        square = a @ a.mT + jnp.eye(3) if kind == "cholesky" else a
        if kind.startswith("reflect"):
            return _core.factorize(kind, *_core.factorize("qr", a), a)
        return _core.factorize(kind, square)

    return Case(function, "x33")


FACTORIZATIONS = (
    "cholesky lu qr pivoted_qr reflect reflect_adjoint hessenberg tridiagonal eigvalsh eigh "
    "svdvals svd full_svd eigvals eig two_sided_eig schur"
)


def triangular(lib, a, b):
    solve = functools.partial(lib.lax.linalg.triangular_solve, a, b, left_side=True)
    return solve(lower=True), solve(transpose_a=True, unit_diagonal=True)


def fourier(lib, x):
    fft = lib.numpy.fft
    energy = lib.grad(lambda x: (abs(fft.rfft(x)) ** 2).sum())
    return fft.fft(x), fft.ifft(x, norm="ortho"), fft.irfft(fft.rfft(x) * 1j, 5), energy(x)


def constants(lib, x):
    dtypes = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 bfloat16 float16 float32"
    arrays = [lib.numpy.arange(3).astype(d) for d in [*dtypes.split(), "complex64", "complex128"]]
    with lib.ensure_compile_time_eval():
        weights = [lib.numpy.arange(6).reshape(2, 3).astype(x.dtype).T for x in arrays]
        key = lib.random.key(7)
    return x, arrays, weights, lib.random.bits(key, x.shape, "uint32")


SAVED = {
    **{name: case for name, case in CASES.items() if name != "callback"},
    **{kind: factorization(kind) for kind in FACTORIZATIONS.split()},
    "triangular_solve": Case(triangular, "p33 x32"),
    "fft": Case(fourier, "x5"),
    "constants": Case(constants),
    "quotients": Case(lambda _, x: (x[::2], x[1::3].T @ x[1::3], x[: x.shape[0] // 2])),
}


def traced(case):
    specs = [fx.Spec(("n", *x.shape[1:]), x.dtype) for x in case.make(1)]
    return fx.trace_program(functools.partial(case.function, fx), *specs)


def save(program, prefix):
    """Leaves out the feeds that are not used, and returns the positions of the others."""
    inputs = program._graph.select(program.fetch_vars, (), derivatives=False).inputs
    feeds = [symbol for _, symbol in inputs]
    fx.save_inference_model(prefix, feeds, program.fetch_vars, program=program)
    return [program.feed_names.index(name) for name, _ in inputs]
