"""The functions and arguments of the cases for linear algebra, Fourier transforms and forests.

Vectors are defined only up to a phase, so those cases return what does not depend on it.
"""

import functools
import json
from importlib import import_module

import numpy as np


def adjoint(a):
    return a.conj().mT


def regular(a):
    return a + 7 * np.eye(*a.shape[-2:])


def positive(a):
    return regular(a @ adjoint(a))


def eigh(lib, a):
    values, vectors = lib.numpy.linalg.eigh(a)
    return values, vectors[..., :1] @ adjoint(vectors[..., :1]), lib.numpy.linalg.eigvalsh(a)


def svd(lib, a):
    u, s, vh = lib.numpy.linalg.svd(a, full_matrices=False)
    return s, u[..., :1] @ vh[..., :1, :], lib.numpy.linalg.svdvals(a)


def eig(lib, a):
    values, vectors = lib.lax.linalg.eig(
        a, compute_left_eigenvectors=False, enable_eigvec_derivs=True
    )
    weighted = (abs(vectors) ** 2 * values[..., None, :]).sum(-1)
    return weighted, (lib.numpy.linalg.eigvals(a) ** 3).sum(-1)


def triangular_solve(lib, a, b):
    solve = functools.partial(lib.lax.linalg.triangular_solve, regular(a), b, left_side=True)
    return solve(lower=True), solve(transpose_a=True, unit_diagonal=True)


def linear_solve(lib, a, b):
    solve = import_module(f"{lib.__name__}.scipy.linalg").solve
    return solve(regular(a), b), solve(positive(a[0]), b[0], assume_a="pos")


def reductions(lib, a):
    linalg, a = lib.lax.linalg, lib.lax.stop_gradient(a)
    form, vectors = linalg.schur(a)
    packed, taus = lib.numpy.linalg.qr(a, mode="raw")
    q = linalg.householder_product(packed.mT, taus)
    return vectors @ form @ vectors.mT, linalg.hessenberg(a), linalg.tridiagonal(a + a.mT)[1:], q


def fft(lib, x):
    fft = lib.numpy.fft
    return fft.fft(x), fft.ifft(x, norm="ortho"), fft.irfft(fft.rfft(x) * 1j, 5)


def fft_of_free_length(lib, x):
    fft = lib.numpy.fft
    return fft.ifft(x, axis=0), fft.irfft(fft.rfft(x, axis=0, norm="ortho"), x.shape[0], axis=0)


@functools.cache
def stump(lib):
    """Gives -1 below 0.25, and 1 from there on."""
    tree = {
        "left_children": [1, -1, -1],
        "right_children": [2, -1, -1],
        "split_indices": [0, 0, 0],
        "split_conditions": [0.25, -1.0, 1.0],
        "default_left": [1, 0, 0],
        "split_type": [0, 0, 0],
        "tree_param": {},
    }
    model = {"iteration_indptr": [0, 1], "tree_info": [0], "trees": [tree]}
    learner = {
        "learner_model_param": {"base_score": "0", "num_class": "0", "num_feature": "2"},
        "objective": {"name": "reg:squarederror"},
        "gradient_booster": {"name": "gbtree", "model": model},
    }
    return lib.trees.load(json.dumps({"version": [3, 0, 0], "learner": learner}).encode())


def forest(lib, x, margins):
    if lib.__name__ == "jax":
        return lib.numpy.where(x[:, 0] < 0.25, -1, 1).astype("f4") + margins.astype("f4")
    return stump(lib).predict(x, base_margin=margins)


BOTH = ("forward", "reverse")
LINALG_CASES = {
    "cholesky": (lambda lib, a: lib.numpy.linalg.cholesky(positive(a)), "z33", BOTH),
    "lu": (lambda lib, a: (lib.lax.linalg.lu(a), lib.lax.linalg.lu(a.mT)), "x32", BOTH),
    "lu_pivots_to_permutation": (
        lambda lib, a: a[lib.lax.linalg.lu_pivots_to_permutation(lib.lax.linalg.lu(a)[1], 3)],
        "x32",
        BOTH,
    ),
    "qr": (lambda lib, a: lib.lax.linalg.qr(a, full_matrices=False), "z32", BOTH),
    "eigh": (eigh, "z33", BOTH),
    "svd": (svd, "z32", BOTH),
    "eig": (eig, "x33", BOTH),
    "triangular_solve": (triangular_solve, "x33 x32", BOTH),
    "linear_solve": (linear_solve, "x33 x32", BOTH),
    "slogdet": (lambda lib, a: tuple(lib.numpy.linalg.slogdet(a)), "z33", BOTH),
    "det": (lambda lib, a: lib.numpy.linalg.det(a), "x44", BOTH),
    "pinv": (lambda lib, a: lib.numpy.linalg.pinv(regular(a)), "z23", BOTH),
    "schur and the reductions": (reductions, "x33", ()),
    "fft": (fft, "x5", BOTH),
    "fft of a free length": (fft_of_free_length, "x2", BOTH),
    "forest": (forest, "x2 x", ()),
}
