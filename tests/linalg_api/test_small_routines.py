"""Small factorizations, sorts and running totals, which are kernels in a loop and calls outside."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax.lax import linalg
from oracle import assert_same, uniform, x64

DTYPES = ["float32", "float64"]
CALLS = ["lu", "cholesky", "triangular_solve", "geqrf", "ormqr", "sort", "cumulative"]


def in_a_loop(function, *stacks):
    """The results for each example, from kernels and then from one call for each."""
    looped = fx.jit(lambda *stacks: lax.map(lambda operands: function(*operands), stacks))
    plan = looped.lower(*stacks).compile().as_text()
    assert "kernel" in plan
    assert not [call for call in CALLS if f"= {call}" in plan], plan
    alone = [function(*operands) for operands in zip(*stacks, strict=True)]
    return looped(*stacks), fx.tree.map(lambda *parts: np.stack(parts), *alone)


def assert_identical(actual, expected):
    for ours, theirs in zip(fx.tree.leaves(actual), fx.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def spoiled(a):
    """The matrices, then copies that are zero, singular, or hold NaN or an infinity somewhere."""
    m, n = a.shape[-2:]
    copies = [a, np.zeros_like(a), np.ones_like(a), -a]
    for value in (np.nan, np.inf, 0):
        for i, j in {(0, 0), (m - 1, 0), (0, n - 1), (m // 2, n // 2), (m - 1, n - 1)}:
            copies.append(a.copy())
            copies[-1][..., i, j] = value
    return np.stack(copies)


SQUARES = [(1, 1), (2, 2), (3, 3), (5, 5), (8, 8), (13, 13), (11, 3, 3), (2, 3, 6, 6), (3, 9, 9)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_square_matrices_get_the_bits_of_the_host(shape, dtype):
    a = uniform(*shape, dtype=dtype)
    definite = a @ a.swapaxes(-1, -2) + np.eye(shape[-1], dtype=dtype)
    with x64():
        assert_identical(*in_a_loop(linalg.lu, spoiled(a)))
        assert_identical(*in_a_loop(lambda a: linalg.lu(a.mT[..., ::-1, :]), spoiled(a)))
        assert_identical(
            *in_a_loop(lambda a: linalg.cholesky(a, symmetrize_input=False), spoiled(definite))
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (3, 2), (4, 17), (19, 1), (9, 9), (9, 4, 2)])
def test_triangular_systems_get_the_bits_of_the_host(shape, dtype):
    a = spoiled(uniform(*shape[:-1], shape[-2], dtype=dtype))

    def solutions(a, b):
        return [
            linalg.triangular_solve(
                a, b, left_side=True, lower=k & 1, transpose_a=k & 2, unit_diagonal=k & 4
            )
            for k in range(8)
        ]

    with x64():
        assert_identical(*in_a_loop(solutions, a, uniform(len(a), *shape, dtype=dtype)))


@pytest.mark.parametrize("shape", [(2, 4), (4, 2), (7, 12), (12, 7), (30, 30)])
def test_lu_of_any_shape(shape):
    with x64():
        assert_same(*in_a_loop(linalg.lu, uniform(3, *shape, dtype="float64")))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (2, 3), (8, 8), (50, 3), (5, 11), (7, 3, 3)])
def test_qr_at_any_scale(shape, dtype):
    a = uniform(*shape, dtype=dtype)
    extreme = np.finfo(dtype).max ** 0.8
    stack = np.stack([a, np.triu(a), np.zeros_like(a), a * np.nan, a * extreme, a / extreme])

    def factors(a):
        unit = jnp.where(abs(a).max() > 0, abs(a).max(), 1)
        (q, r), (packed, taus) = jnp.linalg.qr(a, "complete"), jnp.linalg.qr(a, "raw")
        return q, r / unit, linalg.ormqr(packed.mT, taus, a / unit, transpose=True)

    with x64():
        assert_same(*in_a_loop(factors, stack.astype(dtype)), scale=10.0)


@pytest.mark.parametrize("shape", [(1,), (3,), (20,), (5, 4)])
def test_row_swaps_may_name_any_row_or_none(shape):
    swaps = np.random.default_rng(0).integers(-1, shape[-1] + 3, (9, *shape), "int32")
    size = shape[-1] + 2
    looped, alone = in_a_loop(lambda p: linalg.lu_pivots_to_permutation(p, size), swaps)
    assert_identical(looped, alone)
    assert (np.sort(alone) == np.arange(size)).all()


def test_many_tiny_systems_are_solved_side_by_side():
    a, b = uniform(7, 11, 3, 3), uniform(7, 11, 3, 2)
    solve = fx.jit(jnp.linalg.solve)
    assert "= lu" not in solve.lower(a, b).compile().as_text()
    assert_identical(solve(a, b), np.stack([solve(*row) for row in zip(a, b, strict=True)]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint32", "int64", "bool"])
@pytest.mark.parametrize(("shape", "axis"), [((1,), 0), ((4,), 0), ((37,), 0), ((3, 5, 2), 1)])
def test_short_lines_get_the_bits_of_the_library(shape, axis, dtype):
    choices = [-3, -0.0, 0.0, 1, 1, 2, 100]
    if dtype.startswith("float"):
        choices += [np.nan, -np.nan, np.inf, -np.inf, 0.1, 1e-3]
    rng = np.random.default_rng(1)
    x, y = rng.choice(choices, (2, 12, *shape))
    if not dtype.startswith("float"):
        x = x.astype("int64")

    def lines(x, y):
        totals = (lax.cummax, lax.cummin, lax.cumsum, lax.cumprod)[: 0 if dtype == "bool" else 4]
        return (
            jnp.argsort(x, axis),
            lax.sort((x, y), axis, num_keys=2),
            [total(x, axis, reverse) for total in totals for reverse in (False, True)],
        )

    with x64():
        assert_identical(*in_a_loop(lines, x.astype(dtype), y.astype("float32")))


@pytest.mark.parametrize("length", [3, 12, 50])
def test_many_short_lines_sort_in_a_kernel(length):
    x = uniform(70, length).round(1)
    order = fx.jit(jnp.argsort)
    assert "= sort" not in order.lower(x).compile().as_text()
    assert_identical(order(x), np.argsort(x, kind="stable").astype("int32"))


def test_a_small_product_in_a_loop_is_no_call():
    a = uniform(11, 11) / 4
    power = fx.jit(lambda a: lax.fori_loop(0, 3, lambda _, x: a @ x, a))
    assert "matmul" not in power.lower(a).compile().as_text()
    assert_same(power(a), np.linalg.matrix_power(a, 4))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 2, 3, 5, 8])
def test_tiny_eigenvectors_are_those_of_any_other_scale(n, dtype):
    a = uniform(20, n, n, dtype=dtype)
    with x64():
        vectors, values = linalg.eigh(a, symmetrize_input=False)
        general = linalg.eigh(a * 2.0**-80, symmetrize_input=False)
        assert_same(values, np.linalg.eigvalsh(a))
        assert_same(vectors, general[0], tolerance=1e3 * np.finfo(dtype).eps)
