"""Factorizations and Fourier transforms: `python versus_jax.py --workloads linear_algebra.py`.

Results are put in a form that does not depend on the signs of vectors. Those in float64 come last,
since they switch 64-bit types on for the rest of the process.
"""

import importlib

import numpy as np
from versus_jax import workload


def normal(*shape, dtype="float32"):
    return np.random.normal(size=shape).astype(dtype)


def positive(*shape, dtype="float32"):
    """Well-conditioned positive definite matrices, with `shape[-1]` rows."""
    root = normal(*shape, shape[-1], dtype=dtype)
    return root @ root.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1], dtype=dtype)


@workload(target=1.5)
def cholesky(jax, jnp):
    return jnp.linalg.cholesky, (positive(501),)


@workload(target=1.5)
def solve(jax, jnp):
    return jnp.linalg.solve, (positive(703), normal(703, 5))


@workload(target=1.5)
def inv(jax, jnp):
    return jnp.linalg.inv, (positive(301),)


@workload(target=1.5)
def stacked_cholesky(jax, jnp):
    return jnp.linalg.cholesky, (positive(2001, 8),)


@workload(target=1.5)
def stacked_solve(jax, jnp):
    return jnp.linalg.solve, (positive(5001, 4), normal(5001, 4, 1))


@workload(target=1.5)
def rfft(jax, jnp):
    return lambda x: jnp.fft.rfft(x).real, (normal(301, 1024),)


@workload(target=1.5)
def fft2_filter(jax, jnp):
    def f(image, gain):
        return jnp.fft.ifft2(jnp.fft.fft2(image) * gain).real

    return f, (normal(300, 250), normal(300, 250))


@workload(target=1.5)
def qr(jax, jnp):
    return lambda a: [abs(factor) for factor in jnp.linalg.qr(a)], (normal(1001, 101),)


@workload(target=1.5, name="eigh_801", n=801)
@workload(target=1.5, name="eigh_201", n=201)
def eigh(jax, jnp, n):
    def f(a, x):
        values, vectors = jnp.linalg.eigh(a)
        return vectors @ (jnp.sqrt(values) * (x @ vectors))

    return f, (positive(n), normal(n))


@workload(target=1.5, name="svd_701x601", shape=(701, 601))
@workload(target=1.5, name="svd_301x151", shape=(301, 151))
def svd(jax, jnp, shape):
    def f(a, x):
        u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        return u @ (jnp.sqrt(s) * (vh @ x))

    return f, (normal(*shape), normal(shape[1]))


@workload(target=1.5)
def eigvals(jax, jnp):
    return lambda a: jnp.sort(abs(jnp.linalg.eigvals(a))), (normal(301, 301),)


@workload(target=1.5)
def sqrtm(jax, jnp):
    linalg = importlib.import_module(f"{jax.__name__}.scipy.linalg")
    return lambda a: linalg.sqrtm(a).real, (positive(151),)


@workload(target=1.5)
def tridiagonal_modes(jax, jnp):
    """The five lowest states of a particle in a harmonic well."""
    linalg = importlib.import_module(f"{jax.__name__}.scipy.linalg")

    def f(d, e):
        values, vectors = linalg.eigh_tridiagonal(d, e, select="i", select_range=(0, 4))
        return values, abs(vectors)

    return f, (2 + np.linspace(-50, 50, 2001, dtype="float32") ** 2, np.full(2000, -1, "float32"))


@workload(target=1.5)
def gp_grad_f64(jax, jnp):
    """The gradient of a Gaussian process's likelihood."""
    jax.config.update("jax_enable_x64", True)
    linalg = importlib.import_module(f"{jax.__name__}.scipy.linalg")

    def loss(noise, kernel, y):
        lower = jnp.linalg.cholesky(kernel + noise * jnp.eye(len(y)))
        return y @ linalg.cho_solve((lower, True), y) / 2 + jnp.log(jnp.diag(lower)).sum()

    data = positive(401, dtype="float64"), normal(401, dtype="float64")
    return jax.grad(loss), (np.float64(0.5), *data)


@workload(target=1.5)
def eigh_f64(jax, jnp):
    jax.config.update("jax_enable_x64", True)
    f, arguments = eigh(jax, jnp, 501)
    return f, tuple(x.astype("float64") for x in arguments)
