"""Linear algebra, signals, iterative solvers and minimization against JAX."""

import functools

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from ferrax.scipy import linalg
from ferrax.scipy.optimize import minimize
from ferrax.scipy.sparse.linalg import bicgstab, cg, gmres
from oracle import agree, assert_same, staged, uniform, x64
from scipy_cases import find

f64 = functools.partial(uniform, dtype="float64")
c128 = functools.partial(uniform, dtype="complex128")
A, Z, TALL, V, IMAGE = f64(4, 4), c128(4, 4), f64(5, 3), f64(4), f64(6, 7)
SPD, HPD = A @ A.T + np.eye(4), Z @ Z.conj().T + np.eye(4)
MODES = ("full", "same", "valid")


def case(name, *arrays, smooth=False, **options):
    return pytest.param(name, arrays, options, smooth, id=name)


CASES = [
    case("linalg:block_diag", A, V, 2.0),
    case("linalg:cho_factor", SPD, lower=True),
    case("linalg:cholesky", np.triu(HPD)),
    case("linalg:cholesky", SPD.tolist()),
    case("linalg:circulant", TALL),
    case("linalg:companion", V),
    case("linalg:convolution_matrix", TALL, n=4),
    case("linalg:convolution_matrix", V, n=2, mode="valid"),
    case("linalg:convolution_matrix", np.arange(4), n=6, mode="same"),
    case("linalg:det", A),
    case("linalg:dft", n=4, scale="sqrtn"),
    case("linalg:eigh", A, smooth=True),
    case("linalg:eigh_tridiagonal", V, f64(3), eigvals_only=True, select="i", select_range=(1, 2)),
    case("linalg:eigh_tridiagonal", Z[0], c128(3), eigvals_only=True),
    case("linalg:expm", 2 * A, smooth=True),
    case("linalg:expm", np.stack([Z / 100, Z])),
    case("linalg:expm_frechet", A, SPD),
    case("linalg:fiedler", V),
    case("linalg:fiedler_companion", IMAGE),
    case("linalg:fiedler_companion", V),
    case("linalg:funm", Z, func=lambda x: 2**x, disp=False),
    case("linalg:funm", A, func=lambda x: 1 / (x + 9)),
    case("linalg:hadamard", n=4),
    case("linalg:hankel", V, f64(3)),
    case("linalg:helmert", n=4, full=True),
    case("linalg:hessenberg", Z, calc_q=True),
    case("linalg:hilbert", n=3),
    case("linalg:inv", A),
    case("linalg:invhilbert", n=6),
    case("linalg:invpascal", n=5),
    case("linalg:invpascal", n=4, kind="upper"),
    case("linalg:leslie", A, np.arange(3)),
    case("linalg:lu", TALL),
    case("linalg:lu", A, permute_l=True),
    case("linalg:lu_factor", A),
    case("linalg:polar", TALL, method="svd", side="left"),
    case("linalg:qr", TALL, mode="economic", pivoting=True),
    case("linalg:qr", TALL, mode="r"),
    case("linalg:qr_multiply", c128(2, 5, 3), c128(4, 5), conjugate=True),
    case("linalg:qr_multiply", c128(5, 3), c128(3), mode="left", conjugate=True, pivoting=True),
    case("linalg:qr_multiply", c128(3, 5), c128(3)),
    case("linalg:qr_multiply", c128(3, 5), c128(3, 2), mode="left"),
    case("linalg:rsf2csf", np.triu(A, -1), Z),
    case("linalg:schur", A),
    case("linalg:solve", A, V),
    case("linalg:solve", SPD, f64(4, 2), assume_a="pos", smooth=True),
    case("linalg:solve", np.tril(HPD), V, assume_a="pos", lower=True),
    case("linalg:solve_sylvester", A, f64(3, 3), f64(4, 3)),
    case("linalg:solve_triangular", Z, V, trans="C", lower=True),
    case("linalg:solve_triangular", f64(2, 4, 4), f64(2, 4, 1), smooth=True),
    case("linalg:solve_triangular", A.tolist(), V.tolist()),
    case("linalg:sqrtm", Z),
    case("linalg:sqrtm", SPD),
    case("linalg:svd", TALL),
    case("linalg:toeplitz", Z[0]),
    case("linalg:toeplitz", A, f64(3)),
    *(case("signal:convolve", V, f64(7), mode=mode) for mode in MODES),
    case("signal:convolve", f64(3, 4, 5), f64(2, 3, 2), mode="same", smooth=True),
    *(case("signal:convolve2d", IMAGE, f64(2, 3), mode=mode) for mode in MODES),
    *(case("signal:correlate", Z, c128(2, 3), mode=mode) for mode in MODES),
    *(case("signal:correlate2d", IMAGE, f64(2, 3), mode=mode) for mode in MODES),
    *(case("signal:correlate2d", f64(2, 3), IMAGE, mode=mode) for mode in MODES),
    *(case("signal:fftconvolve", IMAGE, A, mode=mode) for mode in MODES),
    case("signal:fftconvolve", Z, f64(4, 7), axes=1),
    case("signal:detrend", IMAGE, axis=0, bp=[2]),
    case("signal:detrend", IMAGE, type="constant"),
    case("signal:stft", f64(2, 37), fs=2.0, nperseg=8),
    case(
        "signal:stft", c128(20, 2), nperseg=5, nfft=8, axis=0, boundary="odd", return_onesided=False
    ),
    case("signal:istft", c128(5, 6), fs=2.0),
    case("signal:welch", f64(2, 40), nperseg=9, window="hamming", detrend="linear"),
    case("signal:welch", f64(40), nperseg=8, scaling="spectrum", average="median"),
    case("signal:csd", f64(1, 40), f64(2, 33), nperseg=8, noverlap=3),
    *(
        case("ndimage:map_coordinates", IMAGE, 7 * f64(2, 9), order=order, mode=mode, cval=0.5)
        for order, mode in [
            (0, "nearest"),
            (1, "constant"),
            (1, "wrap"),
            (1, "mirror"),
            (1, "reflect"),
        ]
    ),
    case("ndimage:map_coordinates", np.arange(5), np.array([[0.5, 1.5, 2.5, -0.5]]), order=0),
    case("ndimage:map_coordinates", np.arange(5), np.array([[0.5, 1.5, 2.2]]), order=1),
    case("fft:dct", IMAGE, n=9, smooth=True),
    case("fft:idct", IMAGE, axis=0, norm="ortho"),
    case("fft:dctn", IMAGE, norm="ortho"),
    case("fft:idctn", IMAGE, s=(3, 8)),
    case("integrate:trapezoid", IMAGE, dx=0.5),
    case("sparse.linalg:cg", SPD, V, tol=1e-13, smooth=True),
    case("sparse.linalg:cg", HPD, Z[0], maxiter=2),
    case("sparse.linalg:bicgstab", A + 4 * np.eye(4), V, tol=1e-13, smooth=True),
    case("sparse.linalg:bicgstab", Z, Z[0], maxiter=2),
    case("sparse.linalg:gmres", A, V, tol=1e-13, smooth=True),
    case("sparse.linalg:gmres", Z, Z[0], restart=2, maxiter=2),
]


def test_every_function_has_a_case():
    tested = {case.values[0] for case in CASES} | {
        "linalg:cho_solve",
        "linalg:lu_solve",
        "linalg:pascal",
    }
    for module in ("fft", "integrate", "linalg", "ndimage", "signal", "sparse.linalg"):
        assert {f"{module}:{name}" for name in find(fx, f"{module}:__all__")} <= tested


@pytest.mark.parametrize(("name", "arrays", "options", "smooth"), CASES)
def test_against_jax(name, arrays, options, smooth):
    def run(library, *arrays):
        function = functools.partial(find(library, name), **options)

        def score(arrays):
            return library.numpy.sin(library.tree.leaves(function(*arrays))[0]).sum()

        return staged(library, lambda xs: (function(*xs), smooth and library.grad(score)(xs)))(
            arrays
        )

    with x64():
        agree(run, *arrays, tolerance=1e-8)


def test_solving_with_factors():
    def run(library, a, b):
        find_here = functools.partial(find, library)
        cho, lu = find_here("linalg:cho_factor"), find_here("linalg:lu_factor")
        return [find_here("linalg:cho_solve")(cho(a, lower), b) for lower in (False, True)] + [
            find_here("linalg:lu_solve")(lu(a[::-1]), b, trans) for trans in range(3)
        ]

    with x64():
        agree(lambda lib, *xs: staged(lib, functools.partial(run, lib))(*xs), HPD, Z[:, :2])


@pytest.mark.parametrize("kind", ["symmetric", "lower", "upper"])
def test_pascal_is_exact(kind):
    assert_same(linalg.pascal(12, kind), scipy.linalg.pascal(12, kind).astype("float32"), 0)


def test_the_generalized_eigenproblem():
    with fx.enable_x64(True):
        values, vectors = linalg.eigh(Z + Z.conj().T, HPD)
        assert_same(values, scipy.linalg.eigvalsh(Z + Z.conj().T, HPD))
        assert_same((Z + Z.conj().T) @ vectors, np.asarray(HPD @ vectors * values))


@pytest.mark.parametrize("solver", [cg, bicgstab, gmres])
def test_iterative_solvers_take_pytrees_and_preconditioners_under_vmap(solver):
    matrix = (40 * np.eye(30) + f64(30, 30) + f64(30, 30).T).astype("float32")

    def solve(b):
        def operator(x):
            return {"u": matrix @ x["u"], "v": 3 * x["v"]}

        scaled = functools.partial(fx.tree.map, lambda x: x / 4)
        return solver(operator, {"u": b, "v": b[:2]}, M=scaled, tol=1e-6)[0]

    sides = np.stack([uniform(30), np.zeros(30, "float32")])
    expected = {"u": np.linalg.solve(matrix, sides.T).T, "v": sides[:, :2] / 3}
    assert_same(fx.jit(fx.vmap(solve))(sides), expected)


def rosenbrock(x, steepness=100.0):
    return (steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_minimize_finds_what_jax_finds():
    def run(library, x):
        found = staged(
            library,
            lambda x: find(library, "optimize:minimize")(
                rosenbrock, x, (5.0,), method="BFGS", options={"gtol": 1e-10}
            ),
        )(x)
        return found.x, found.fun, found.success, found.status

    with x64():
        # The least value is 0, which each finds to its own rounding.
        agree(run, np.zeros(4), tolerance=1e-9, scale=1e-6)


def test_minimize_under_vmap_in_single_precision():
    starts = np.array([[-1.2, 1], [0, 0], [3, -2], [1, 1]], "float32")
    found = fx.vmap(lambda x: minimize(rosenbrock, x, method="BFGS", tol=1e-3))(starts)
    assert found.success.all() and found.nit[-1] == 0
    assert (
        found.nfev[0]
        < 2 * scipy.optimize.minimize(rosenbrock, starts[0], jac=scipy.optimize.rosen_der).nfev
    )
    np.testing.assert_allclose(found.x, 1, atol=5e-3)


def test_limited_memory_reaches_the_minimum_or_says_why_not():
    def solve(x, **options):
        return minimize(rosenbrock, x, method="L-BFGS", options=options)

    with fx.enable_x64(True):
        found = fx.vmap(lambda x: solve(x, ftol=0, maxcor=4))(f64(3, 6) / 4)
        assert found.success.all() and found.nfev.max() < 150 and found.hess_inv is None
        np.testing.assert_allclose(found.x, 1, atol=1e-4)
    limits = {"maxiter": 2}, {"maxfun": 3}, {"maxgrad": 3}, {"ftol": 9.0}
    assert [solve(jnp.zeros(3), **limit).status for limit in limits] == [1, 2, 3, 4]
    assert minimize(lambda x: jnp.nan * x[0], jnp.zeros(3), method="L-BFGS").status == 5
    with pytest.raises(TypeError, match=r"has the options .*'maxcor'.* but got \['disp'\]"):
        solve(jnp.zeros(3), disp=True)


@pytest.mark.parametrize("method", ["BFGS", "l-bfgs-experimental-do-not-rely-on-this"])
def test_minimize_over_complex_vectors(method):
    goal = uniform(3, dtype="complex64")
    found = minimize(lambda z: (abs(z - goal) ** 2).sum(), jnp.ones(3, "complex64"), method=method)
    assert_same(found.x, goal)


def test_a_weak_right_hand_side_has_a_weak_solution():
    assert all(solver(lambda x: 2 * x, 1.0)[0].weak_type for solver in (cg, bicgstab, gmres))


def test_minimize_down_a_steep_slope():
    found = minimize(lambda x: ((1e4 * x) ** 2).mean(), jnp.ones(2), method="BFGS")
    assert found.success and abs(found.x).max() < 1e-6


def test_minimize_says_why_it_stopped():
    stopped = minimize(rosenbrock, jnp.zeros(3), method="BFGS", options={"maxiter": 2})
    assert (stopped.success, stopped.status, stopped.nit) == (False, 1, 2)
    for hopeless in (jnp.sum, lambda x: jnp.nan * x[0]):
        assert minimize(hopeless, jnp.zeros(3), method="BFGS").status == 3
