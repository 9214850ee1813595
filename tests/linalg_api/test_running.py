"""Linear algebra inside larger programs, on awkward operands, and when it is interrupted."""

import itertools
import os
import platform
import subprocess
import sys

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import agree, assert_same, staged, uniform
from stopping import stopped_midway


def test_gradients_pass_through_a_loop_of_solves_and_transforms():
    def run(library, a, rows):
        np = library.numpy

        def step(state, row):
            root = np.linalg.cholesky(state @ state.T + np.eye(4))
            x = np.linalg.solve(root, np.fft.irfft(np.fft.rfft(row) ** 2))
            return root + np.outer(x, x) / 9, np.linalg.slogdet(root)[1]

        def loss(a, rows):
            return library.lax.scan(library.checkpoint(step), a, rows)[1].sum()

        return staged(library, library.grad(loss, (0, 1)))(a, rows)

    agree(run, uniform(4, 4), uniform(3, 4), tolerance=1e-4)


def test_views_and_broadcasts_are_read_in_place_of_their_buffers():
    a = uniform(6, 6)
    views = [
        lambda x: x.T,
        lambda x: x[::2, 1::2],
        lambda x: x[::-1],
        lambda x: x[None] + 0 * x[:2, None],
    ]
    for view in views:
        for name in ("linalg.inv", "linalg.svdvals", "fft.rfft"):
            module, function = name.split(".")
            routine = getattr(getattr(jnp, module), function)
            expected = routine(np.ascontiguousarray(view(a)))
            assert_same(routine(view(jnp.asarray(a))), expected)
            assert_same(fx.jit(lambda x, f=routine, view=view: f(view(x)))(a), expected)


@pytest.mark.parametrize("n", [1, 2, 3, 64, 97, 1000, 1009])
def test_transforms_of_any_length(n):
    x = uniform(2, n, dtype="float64")
    with fx.enable_x64(True):
        assert_same(jnp.fft.fft(x), np.fft.fft(x))
        assert_same(jnp.fft.rfft(x), np.fft.rfft(x))
        assert_same(jnp.fft.irfft(jnp.fft.rfft(x), n), x)
        assert np.isnan(jnp.fft.irfft(x * np.nan, n)).all()


@pytest.mark.parametrize("n", [4, 6, 15, 130])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_many_lines_are_transformed_along_any_axis(n, axis):
    x = np.moveaxis(uniform(n, 19, 23, dtype="float64"), 0, axis)
    z = x + 1j * x[::-1, ::-1, ::-1]
    with fx.enable_x64(True):
        for name, given in dict(ifft=z, rfft=x, irfft=z, hfft=z, ihfft=x).items():
            actual = getattr(jnp.fft, name)(given, n, axis)
            assert_same(actual, getattr(np.fft, name)(given, n, axis))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bands_of_lines_of_every_radix_and_layout(dtype):
    lengths = [*range(1, 19), 31, 37, 74, 128, 210, 841, 1000, 1009, 4096, 4099, 16384]
    layouts = [(0, 1), (1, 1), (0, -2), (1, 3)]
    with fx.enable_x64(True):
        for n, (axis, step) in itertools.product(lengths, layouts):
            x = np.moveaxis(uniform(n * abs(step), 11, dtype=dtype), 0, axis)
            z, part = x + 1j * x[::-1, ::-1], (slice(None),) * axis + (slice(None, None, step),)
            for name, given in dict(fft=z, rfft=x, irfft=z).items():
                actual = getattr(jnp.fft, name)(jnp.asarray(given)[part], n, axis)
                expected = getattr(np.fft, name)(given[part] + np.float64(0), n, axis)
                error = np.linalg.norm(np.asarray(actual) - expected)
                assert error <= 8 * np.finfo(dtype).eps * np.linalg.norm(expected), (name, n, axis)


def test_a_nan_stays_in_its_own_line():
    x = uniform(9, 30)
    x[4, 7] = np.nan
    for lines, axis in ((x, 1), (x.T.copy(), 0)):
        back = jnp.fft.irfft(jnp.fft.rfft(lines, axis=axis), axis=axis)
        assert np.isnan(back).any(axis).tolist() == [line == 4 for line in range(9)]


def test_a_transform_of_columns_moves_no_axis():
    x = uniform(40, 30, dtype="complex64")
    plan = fx.jit(lambda x: jnp.fft.fft2(x)).lower(x).compile().as_text()
    assert plan.count("= fft") == 2
    # Bands need AVX2.
    assert "kernel 0" not in plan or platform.machine() != "x86_64"


def test_a_transform_overwrites_only_what_nothing_else_reads():
    def f(library, x):
        doubled = 2 * x
        return (
            library.fft.fft2(x),
            library.fft.ifft(doubled, axis=0) + doubled,
            library.fft.fft(3 * x),
        )

    given = uniform(20, 12, dtype="complex64")
    x = jnp.asarray(given)
    assert_same(fx.jit(lambda x: f(jnp, x))(x), f(np, given), scale=50)
    np.testing.assert_array_equal(x, given)


def test_the_equations_of_a_transform_of_columns_are_those_of_jax():
    x = uniform(10, 7)
    closed = fx.make_jaxpr(lambda x: jnp.fft.irfft(jnp.fft.rfft(x, axis=0), axis=0))(x)
    names = [equation.primitive.name for equation in closed.eqns]
    assert names == ["transpose", "fft", "transpose"] * 2
    shapes = [equation.outvars[0].aval.str_short() for equation in closed.eqns[:3]]
    assert shapes == ["float32[7,10]", "complex64[7,6]", "complex64[6,7]"]


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("n", [1, 3, 8, 21])
def test_a_matrix_gives_the_same_bits_in_a_stack_as_alone(n, dtype):
    root = uniform(19, n, n, dtype=dtype)
    a = root @ root.conj().swapaxes(1, 2) + np.eye(n, dtype=dtype)
    a[5], a[17], root[9] = -a[5], 0, 0
    for routine, stack in ((fx.lax.linalg.cholesky, a), (jnp.linalg.inv, root)):
        np.testing.assert_array_equal(routine(stack), [routine(matrix) for matrix in stack])


def test_results_do_not_depend_on_the_number_of_threads():
    program = """
import hashlib, ferrax as fx, ferrax.numpy as jnp, numpy as np
a = np.random.default_rng(0).normal(size=(400, 400)).astype("float32")
b, L = a[:, :200], jnp.linalg
results = L.cholesky(a + 40 * np.eye(400, dtype="float32")), L.inv(a), L.eigh(a), L.svd(b)
results = *results, jnp.fft.rfft2(a), L.inv(a.reshape(-1, 5, 5)), a[0] @ jnp.array(np.tile(a, 5))
assert all(np.isfinite(x).all() for x in fx.tree.leaves(results))
print([hashlib.sha1(np.asarray(x).tobytes()).hexdigest() for x in fx.tree.leaves(results)])
"""

    def run(threads):
        environment = {**os.environ, "FERRAX_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", program], env=environment)

    assert run("1") == run("3")


@pytest.mark.parametrize("name", ["eig", "eigh", "inv", "qr", "svd"])
def test_a_long_factorization_can_be_stopped(name):
    a = jnp.asarray(uniform(3000, 3000))
    routine = getattr(jnp.linalg, name)
    with stopped_midway():
        routine(a)


@pytest.mark.parametrize("shape", [(3, 2053 * 4099), (8_388_617,), (32, 1_000_003)])
def test_a_long_fourier_transform_can_be_stopped(shape):
    x = jnp.ones(shape, "complex64")
    with stopped_midway():
        jnp.fft.fft(x)


@pytest.mark.parametrize(
    ("name", "length"),
    [
        ("ifft", 2_097_169),
        ("rfft", 600_001),
        ("rfft", 600_002),
        ("irfft", 600_001),
        ("irfft", 600_002),
    ],
)
def test_a_long_fourier_transform_is_right(name, length):
    x = uniform(length)
    expected = getattr(np.fft, name)(x.astype("f8"), length)
    error = np.asarray(getattr(jnp.fft, name)(x, length)) - expected
    assert np.linalg.norm(error) < 1e-6 * np.linalg.norm(expected)


def test_results_too_large_for_memory_are_an_error():
    with pytest.raises(MemoryError):
        jnp.linalg.svd(jnp.ones((3_000_000, 1)))
    with pytest.raises(MemoryError):
        jnp.fft.fft(jnp.ones(1), 1 << 40)


def test_one_trace_serves_stacks_of_any_size():
    def function(a):
        return jnp.linalg.solve(a, a[..., :1]), jnp.linalg.eigh(a), jnp.fft.rfft(a)

    traced = fx.jit(function, input_signature=[fx.Spec(("stack", 3, 3))])
    for size in (2, 5):
        assert_same(traced(uniform(size, 3, 3)), function(uniform(size, 3, 3)))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_pivoting_follows_columns_that_nearly_vanish(dtype):
    eps = np.finfo(dtype).eps
    a = uniform(83, 5, dtype=dtype) @ uniform(5, 41, dtype=dtype)
    a += uniform(83, 41, dtype=dtype) * np.geomspace(100 * eps, 1e4 * eps, 41).astype(dtype)
    with fx.enable_x64(True):
        q, r, order = map(np.asarray, fx.lax.linalg.qr(a, pivoting=True, full_matrices=False))
    assert abs(q @ r - a[:, order]).max() < 50 * eps * abs(a).max()
    assert (abs(r.diagonal()[1:]) <= 1.01 * abs(r.diagonal()[:-1])).all()
