"""Every function of linalg and fft against JAX: values, batching and derivatives."""

import functools

import ferrax as fx
import ferrax.lax.linalg
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import agree, staged, uniform, x64

f64 = functools.partial(uniform, dtype="float64")
c128 = functools.partial(uniform, dtype="complex128")
A, Z, TALL, WIDE, ZT, ZW = f64(4, 4), c128(4, 4), f64(5, 3), f64(3, 5), c128(5, 3), c128(3, 5)
SPD, HPD, V = A @ A.T + np.eye(4), Z @ Z.conj().T + np.eye(4), f64(4)
SINGULAR = np.array([[1.0, 2, 3, 4], [2, 4, 6, 8], [1, 0, 1, 0], [0, 1, 5, 2]])
SIGNAL, CUBE, ZCUBE = f64(3, 10), f64(3, 4, 5), c128(3, 4, 5)


def case(name, *arrays, smooth=True, **options):
    """`smooth` says that JAX has derivatives here."""
    return pytest.param(name, arrays, options, smooth, id=f"{name}-{arrays and arrays[0].dtype}")


rough = functools.partial(case, smooth=False)
L, X, F = "numpy.linalg.", "lax.linalg.", "numpy.fft."
CASES = [
    case(L + "cholesky", SPD),
    case(L + "cholesky", HPD, upper=True),
    rough(L + "cholesky", A),
    rough(L + "cholesky", np.tril(SPD), symmetrize_input=False),
    rough(L + "cond", TALL),
    rough(L + "cond", np.stack([A, 0 * A]), p=1),
    rough(L + "cross", TALL, TALL[::-1]),
    case(L + "det", A),
    case(L + "det", Z),
    rough(L + "det", f64(2, 3, 3)),
    rough(L + "det", f64(2, 2)),
    rough(L + "det", SINGULAR),
    rough(L + "diagonal", CUBE, offset=1),
    rough(L + "eig", f64(6, 5, 5), sizes=True),
    rough(L + "eig", c128(6, 4, 4)),
    rough(L + "eig", np.stack([np.tril(A), np.triu(A), np.eye(4), SPD])),
    case(L + "eigh", A),
    rough(L + "eigh", Z),
    case(L + "eigh", Z, sizes=True),
    rough(L + "eigh", f64(20, 2, 2)),
    rough(L + "eigh", f64(10, 9, 9)),
    rough(L + "eigh", np.diag([2.0, 1, 2, 1])),
    rough(L + "eigh", Z, UPLO="U", sizes=True, symmetrize_input=False),
    rough(L + "eigvals", Z),
    case(L + "eigvalsh", Z),
    case(L + "inv", A),
    case(L + "lstsq", TALL, f64(5)),
    rough(L + "lstsq", SINGULAR, Z),
    rough(L + "matmul", A, V),
    rough(L + "matrix_norm", CUBE, ord="nuc", keepdims=True),
    rough(L + "matrix_power", A, n=-5),
    rough(L + "matrix_power", A, n=0),
    rough(L + "matrix_rank", np.stack([A, SINGULAR])),
    rough(L + "matrix_rank", A, rtol=0.5),
    rough(L + "matrix_rank", SPD, tol=3.0, hermitian=True),
    rough(L + "matrix_transpose", CUBE),
    case(L + "norm", ZCUBE),
    *(rough(L + "norm", CUBE, ord=p, axis=(2, 0), keepdims=True) for p in (1, -2, np.inf, "fro")),
    *(rough(L + "norm", ZCUBE, ord=p, axis=1) for p in (0, 1, 3, -np.inf)),
    rough(L + "outer", V, f64(3)),
    case(L + "pinv", TALL),
    case(L + "pinv", ZW),
    rough(L + "pinv", SINGULAR @ SINGULAR.T, hermitian=True),
    case(L + "qr", TALL),
    case(L + "qr", Z),
    case(L + "qr", WIDE, mode="r"),
    case(L + "qr", ZT, mode="complete"),
    rough(L + "qr", TALL, mode="raw"),
    case(L + "slogdet", A),
    case(L + "slogdet", Z),
    rough(L + "slogdet", SINGULAR),
    case(L + "solve", A, V),
    case(L + "solve", Z, c128(2, 4, 3)),
    rough(L + "solve", f64(2, 1, 4, 4), f64(3, 4, 2)),
    rough(L + "solve", f64(2, 4, 4), V),
    case(L + "svd", ZT, full_matrices=False, sizes=True),
    case(L + "svd", WIDE, full_matrices=False),
    *(rough(L + "svd", f64(8, *shape)) for shape in [(2, 2), (7, 7), (6, 5), (5, 6), (9, 3)]),
    rough(L + "svd", c128(4, 4, 5)),
    rough(L + "svd", A, hermitian=True),
    case(L + "svdvals", ZW),
    rough(L + "tensordot", CUBE, f64(4, 5)),
    rough(L + "tensorinv", f64(2, 3, 6)),
    rough(L + "tensorsolve", f64(2, 6, 3), f64(6), axes=(0, 2)),
    rough(L + "trace", CUBE),
    rough(L + "vecdot", Z, V),
    rough(L + "vector_norm", CUBE, axis=(0, 2), ord=1.5),
    rough(X + "cholesky", HPD),
    rough(X + "cholesky_update", np.linalg.cholesky(SPD).T, V),
    rough(X + "eig", Z),
    rough(X + "eigh", A, lower=True, symmetrize_input=False),
    rough(X + "hessenberg", Z),
    rough(X + "householder_product", ZT, c128(2)),
    case(X + "lu", ZT),
    case(X + "lu", WIDE),
    rough(X + "lu", SINGULAR),
    rough(X + "lu_pivots_to_permutation", np.array([[2, 1, 3]], "int32"), permutation_size=5),
    rough(X + "ormqr", Z, c128(4), Z.T, left=False),
    rough(X + "ormqr", Z, c128(4), Z.T, transpose=True),
    rough(X + "qdwh", ZT),
    rough(X + "qdwh", A, dynamic_shape=(3, 2), max_iterations=2),
    case(X + "qr", A, pivoting=True),
    rough(X + "schur", A),
    rough(X + "svd", ZT, compute_uv=False),
    rough(X + "symmetric_product", TALL, f64(5, 5), alpha=2.0, beta=0.5, symmetrize_output=True),
    case(X + "triangular_solve", Z, c128(2, 4), lower=True, transpose_a=True, conjugate_a=True),
    case(X + "triangular_solve", A, V, left_side=True, unit_diagonal=True),
    rough(X + "tridiagonal", HPD),
    rough(X + "tridiagonal", HPD, lower=False),
    rough(X + "tridiagonal_solve", V * [0, 1, 1, 1], A[0], A[1] * [1, 1, 1, 0], f64(4, 2)),
    case(X + "tridiagonal_solve", Z[0], Z[1], Z[2], c128(4, 2), perturb_singular=True),
    case(F + "fft", SIGNAL, n=7, norm="ortho"),
    case(F + "ifft", ZCUBE, n=6, axis=1),
    case(F + "rfft", SIGNAL),
    case(F + "rfft", SIGNAL, axis=0, norm="forward"),
    case(F + "irfft", ZCUBE),
    case(F + "irfft", ZCUBE, n=7),
    case(F + "hfft", ZCUBE, n=9),
    rough(F + "hfft", SIGNAL, norm="ortho"),
    case(F + "ihfft", SIGNAL),
    rough(F + "fft2", CUBE),
    rough(F + "ifft2", ZCUBE, s=(2, 7), axes=(2, 0)),
    rough(F + "rfft2", CUBE, norm="ortho"),
    case(F + "irfft2", ZCUBE),
    rough(F + "fftn", ZCUBE),
    rough(F + "ifftn", CUBE, s=(4, 4), axes=(1, 2)),
    rough(F + "rfftn", CUBE, axes=(2, 0)),
    rough(F + "irfftn", ZCUBE, s=(3, 4, 5), norm="forward"),
    rough(F + "fftshift", CUBE),
    rough(F + "ifftshift", CUBE, axes=2),
    rough(F + "fftfreq", n=5, d=0.1),
    rough(F + "rfftfreq", n=6),
]
EXTRA = {L + "multi_dot"}


def find(library, name, options):
    """With the option `sizes`, vectors lose their phases, which are arbitrary."""
    options = dict(options)
    is_phase_free = options.pop("sizes", False)
    function = functools.partial(functools.reduce(getattr, name.split("."), library), **options)
    return (
        (lambda a: [abs(x) if x.ndim == a.ndim else x for x in function(a)])
        if is_phase_free
        else function
    )


def test_every_function_has_a_case():
    for prefix, module in [(L, jnp.linalg), (X, fx.lax.linalg), (F, jnp.fft)]:
        # The primitives have their cases in test_lax_primitives.py.
        names = {prefix + x for x in module.__all__ if x.islower() and not x.endswith("_p")}
        assert names <= {case.values[0] for case in CASES} | EXTRA


def score(library, function):
    """A real number that depends, not linearly, on every inexact result."""

    def total(*arrays):
        results = [x for x in library.tree.leaves(function(*arrays)) if x.dtype.kind in "fc"]
        return sum(library.numpy.sin((x * c128(*x.shape)).real).sum() for x in results)

    return total


@pytest.mark.parametrize(("name", "arrays", "options", "smooth"), CASES)
def test_values_and_derivatives(name, arrays, options, smooth):
    def run(library, *arrays):
        function = find(library, name, options)

        def everything(*arrays):
            if not smooth:
                return function(*arrays)
            gradient = library.grad(score(library, function), range(len(arrays)))
            return function(*arrays), library.jvp(gradient, arrays, tuple(x * x for x in arrays))

        return staged(library, everything)(*arrays)

    with x64():
        agree(run, *arrays, tolerance=1e-9)


@pytest.mark.parametrize(("name", "arrays", "options", "smooth"), CASES)
def test_transformations_agree_with_each_other(name, arrays, options, smooth):
    """vmap over each argument is a loop, and reverse mode over reverse is forward over reverse."""
    function = find(fx, name, options)

    def check(actual, expected):
        for a, b in zip(*map(fx.tree.leaves, (actual, expected)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-8)

    with fx.enable_x64(True):
        for i, x in enumerate(arrays):
            examples = np.stack([x, x if x.dtype.kind == "i" else 2 * x])

            def along(x, i=i):
                return function(*arrays[:i], x, *arrays[i + 1 :])

            looped = fx.tree.map(lambda *xs: np.stack(xs), *map(along, examples))
            check(fx.jit(fx.vmap(along))(examples), looped)
            if smooth:
                gradient = fx.grad(score(fx, along))
                check(fx.vmap(gradient)(examples), np.stack([*map(gradient, examples)]))
                _, forward = fx.jvp(gradient, (x,), (x * x,))
                check(fx.vjp(gradient, x)[1](x * x), forward)


@pytest.mark.parametrize("dtype", ["int32", "float32", "complex64"])
def test_single_precision_stays_single(dtype):
    def run(library, a):
        la, fft = library.numpy.linalg, library.numpy.fft
        routines = [la.cholesky, la.det, la.eigh, la.eigvals, la.inv, la.matrix_rank, la.norm]
        routines += [la.pinv, la.qr, la.slogdet, la.svdvals, fft.fft, fft.irfft]
        return staged(library, lambda a: [f(a) for f in routines])(a), fft.fftfreq(3)

    agree(run, (SPD + 3 * np.eye(4)).astype(dtype), weak=True)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (3, 0), (0, 3)])
def test_empty_matrices(shape):
    def run(library, a):
        la = library.numpy.linalg
        routines = [la.qr, la.svd, la.pinv, la.norm, library.lax.linalg.lu]
        routines += [functools.partial(la.qr, mode="complete")]
        if shape[-1] == shape[-2]:
            routines += [la.cholesky, la.det, la.eig, la.eigh, la.inv, la.slogdet]
        return staged(library, lambda a: [f(a) for f in routines])(a)

    agree(run, np.zeros(shape, "float32"))


def test_multi_dot():
    chain = [uniform(3), uniform(3, 9), uniform(9, 2), uniform(2, 5), uniform(5)]
    agree(lambda lib, c: [lib.numpy.linalg.multi_dot(x) for x in (c, c[1:], c[1:-1])], chain)


def test_the_gradient_of_det_at_singular_matrices_is_the_cofactors():
    with fx.enable_x64(True):
        for a in [SINGULAR, SINGULAR.T[::-1], np.eye(4, k=1), np.ones((4, 4)), np.zeros((4, 4))]:
            minors = [
                np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for i, j in np.ndindex(4, 4)
            ]
            cofactors = np.reshape(minors, (4, 4)) * (-1) ** np.indices((4, 4)).sum(0)
            np.testing.assert_allclose(fx.grad(jnp.linalg.det)(a), cofactors, atol=1e-11)


@pytest.mark.parametrize("a", [A, Z])
def test_derivatives_of_general_eigenproblems(a):
    def run(library, a):
        eig = functools.partial(
            library.lax.linalg.eig, compute_left_eigenvectors=False, enable_eigvec_derivs=True
        )

        def squares(a, right):
            # The sign of a real matrix's complex eigenvector is arbitrary.
            found = eig(a, compute_left_eigenvectors=True, compute_right_eigenvectors=right)
            return [x * x for x in found]

        both, left = (functools.partial(squares, right=right) for right in (True, False))
        scores = [score(library, f) for f in (library.numpy.linalg.eigvals, eig, both, left)]
        return staged(library, lambda a: [library.grad(f)(a) for f in scores])(a)

    with x64():
        agree(run, a, tolerance=1e-9)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda np: np.linalg.inv(np.ones((2, 3)))),
        (ValueError, lambda np: np.linalg.det(np.ones(3))),
        (ValueError, lambda np: np.linalg.solve(np.eye(3), np.ones(2))),
        (ValueError, lambda np: np.linalg.norm(np.ones((2, 2, 2)), 1)),
        (ValueError, lambda np: np.linalg.norm(np.ones(2), "fro")),
        (ValueError, lambda np: np.linalg.qr(np.eye(2), "thin")),
        (TypeError, lambda np: np.linalg.matrix_power(np.eye(2), 0.5)),
        (NotImplementedError, lambda np: np.linalg.inv(np.eye(2, dtype="float16"))),
        (ValueError, lambda np: np.fft.rfft(np.ones(4, "complex64"))),
        (ValueError, lambda np: np.fft.fft(np.ones(4), norm="unit")),
        (ValueError, lambda np: np.fft.fft2(np.ones(4))),
    ],
)
def test_errors(error, call):
    import jax.numpy

    for module in (jnp, jax.numpy):
        with pytest.raises(error):
            call(module)
