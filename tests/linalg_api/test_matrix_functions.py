"""What goes through a Schur form or a polar decomposition, where JAX is no oracle."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from ferrax.lax.linalg import qdwh, tridiagonal_solve
from ferrax.scipy import linalg
from ferrax.test_util import check_grads
from oracle import assert_same, uniform


@pytest.fixture(autouse=True)
def double_precision():
    with fx.enable_x64(True):
        yield


def matrix(*shape, dtype="float64"):
    return uniform(*shape, dtype=dtype)


def test_a_real_schur_form_becomes_triangular():
    a = matrix(3, 9, 9)
    form, vectors = map(np.asarray, linalg.rsf2csf(*linalg.schur(a)))
    assert not np.tril(form, -1).any() and np.diagonal(form, 0, 1, 2).imag.any()
    np.testing.assert_allclose(vectors @ form @ vectors.conj().mT, a, atol=1e-13)


@pytest.mark.parametrize(
    "a", [matrix(9, 9), np.eye(3), np.ones((4, 4)), np.zeros((2, 2)), np.zeros((0, 0))]
)
def test_funm_of_exp_is_expm(a):
    assert_same(fx.jit(lambda a: linalg.funm(a, jnp.exp))(a), scipy.linalg.expm(a) + 0j)


@pytest.mark.parametrize(
    "a",
    [
        [[1, 1], [0, 1]],
        [[1, 1, 0], [0, 2, 1], [0, 0, 1]],
        [[1, 0.1, 0], [0, 1, 0], [0, 0, -1000]],
        [[100, 0.01], [0, 100]],
    ],
)
def test_funm_of_a_defective_matrix_is_nan(a):
    result, error = linalg.funm(a, jnp.exp, disp=False)
    assert np.isnan(result).all() and error == np.inf


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_funm_of_a_normal_matrix_with_repeated_eigenvalues(dtype):
    q, values = np.linalg.qr(matrix(40, 40, dtype=dtype)).Q, np.arange(40) % 3
    found = linalg.funm(((q * values) @ q.conj().T).astype(dtype), jnp.exp)
    np.testing.assert_allclose(found, (q * np.exp(values)) @ q.conj().T, atol=2e-5)


def test_equal_negative_eigenvalues_get_equal_roots():
    q = np.linalg.qr(matrix(6, 6)).Q
    assert_same(
        linalg.sqrtm(q @ np.diag([-4.0, -1, -9, 1, 4, 4]) @ q.T), (q * [2j, 1j, 3j, 1, 2, 2]) @ q.T
    )
    assert_same(linalg.sqrtm([[-1.0, 1], [0, -1]]), np.array([[1j, -0.5j], [0, 1j]]))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives_of_roots_and_sylvester_equations(dtype):
    a, b = matrix(2, 3, 3, dtype=dtype) + 6 * np.eye(3), matrix(2, 2, dtype=dtype)
    check_grads(linalg.sqrtm, (a,), 2)
    check_grads(linalg.solve_sylvester, (a, b, matrix(3, 2, dtype=dtype)), 2)


@pytest.mark.parametrize("a", [np.eye(3), np.eye(4, 2), matrix(2, 4, dtype="complex128")])
def test_polar_has_a_derivative_even_where_singular_values_are_equal(a):
    check_grads(linalg.polar, (a,), 1)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_qdwh_of_an_ill_conditioned_matrix(dtype):
    eps, (left, _, right) = np.finfo(dtype).eps, np.linalg.svd(matrix(12, 8, dtype=dtype), False)
    a = (left * np.geomspace(1, 10 * eps, 8) @ right).astype(dtype)
    u, h, steps, has_converged = map(np.asarray, qdwh(a))
    assert has_converged and steps <= 6
    np.testing.assert_allclose(u @ h, a, atol=5 * eps)
    np.testing.assert_allclose(u.conj().T @ u, np.eye(8), atol=5 * eps)
    assert not qdwh(a, max_iterations=2)[3]


def test_a_perturbed_singular_system_gives_its_null_vector():
    ones = np.ones(3)
    x = tridiagonal_solve(-ones, np.array([1.0, 2, 1]), -ones, ones[:, None], perturb_singular=True)
    assert_same(x / x[0], np.ones((3, 1)))
    assert np.isfinite(
        tridiagonal_solve(*[0 * ones] * 3, ones[:, None], perturb_singular=True)
    ).all()


def test_inverses_of_patterned_matrices_are_exact():
    assert_same(linalg.invhilbert(10), scipy.linalg.invhilbert(10, exact=True).astype(float), 0)
    assert_same(linalg.invpascal(20), scipy.linalg.invpascal(20).astype(float), 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: linalg.convolution_matrix(np.ones(2), 0),
        lambda: linalg.convolution_matrix(np.ones(0), 2),
        lambda: linalg.dft(2, dtype="float32"),
        lambda: linalg.fiedler_companion(np.ones(0)),
        lambda: linalg.funm(np.eye(2), jnp.sum),
        lambda: linalg.funm(np.ones((2, 2, 2)), jnp.exp),
        lambda: linalg.helmert(0),
        lambda: linalg.leslie(np.ones(3), np.ones(3)),
        lambda: linalg.qr_multiply(np.ones((3, 2)), np.ones(2)),
        lambda: linalg.rsf2csf(np.eye(2), np.eye(3)),
        lambda: qdwh(np.ones((2, 3))),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError, match=r"needs|cannot"):
        call()
