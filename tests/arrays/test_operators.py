"""Promotion and edge values, against JAX."""

import itertools
import operator

import ferrax as fx
import ferrax.numpy as jnp
import jax
import ml_dtypes
import numpy as np
import pytest
from oracle import agree, assert_same, x64

NARROW = [*["?", "u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "c8"], ml_dtypes.bfloat16]
WIDE = ["u8", "i8", "f8", "c16"]


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("operation", [operator.add, operator.truediv])
def test_every_pair_promotes_as_in_jax(wide, operation):
    values = [True, 1, 1.0, 1j, *(np.ones(2, dtype) for dtype in NARROW + WIDE * wide)]
    with x64(wide):
        for a, b in itertools.product(values, repeat=2):
            ours, theirs = operation(fx.asarray(a), b), jax.eval_shape(operation, a, b)
            assert (ours.dtype, ours.weak_type) == (theirs.dtype, theirs.weak_type), (a, b)


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, 64, info.max, info.min, -1 if info.min else 3], dtype)
    return np.array([0, -0.0, 1, -1, 2.5, -7, 300, 1e-3, np.inf, -np.inf, np.nan]).astype(dtype)


ARITHMETIC = "add sub mul truediv floordiv mod lt le eq ne"


@pytest.mark.parametrize(
    "dtype", [*["u1", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"], ml_dtypes.bfloat16]
)
def test_operators_on_edge_values(dtype):
    names = ARITHMETIC.split() + ["and_", "or_", "xor", "lshift", "rshift"] * (
        np.dtype(dtype).kind in "iu"
    )

    def table(x):
        return [getattr(operator, name)(x[:, None], x) for name in names] + [-x, abs(x)]

    with x64():
        x = edge_values(dtype)
        expected = jax.jit(table)(x)
        assert_same(table(fx.asarray(x)), expected)
        assert_same(fx.jit(table)(x), expected)


@pytest.mark.parametrize("source", ["i1", "u4", "i8", "f2", "f4", "f8"])
def test_conversions_on_edge_values(source):
    with x64():
        agree(
            lambda lib, x: lib.jit(lambda x: [x.astype(to) for to in NARROW + WIDE])(x),
            edge_values(source),
        )


def test_numpy_defers_to_us():
    for result in (np.ones(2) + jnp.ones(2), np.float64(2) * jnp.ones(2), np.ones(2) < jnp.ones(2)):
        assert isinstance(result, fx.Value)
    assert (jnp.ones(2) == None) is False  # noqa: E711


def test_long_sums_stay_exact():
    assert jnp.ones((20_000_000, 2)).sum(0).tolist() == [2e7, 2e7]


@pytest.mark.parametrize(
    "name", ["arccos", "arccosh", "arcsin", "arcsinh", "arctanh", "tanh", "sqrt"]
)
def test_complex_functions_on_cuts_and_at_infinity(name):
    parts = [0.0, -0.0, 0.5, -3.0, 3.0, np.inf, -np.inf]
    z = np.array([complex(a, b) for a in parts for b in parts], "c16")
    with x64(), np.errstate(all="ignore"):
        ours, expected = np.asarray(getattr(jnp, name)(z)), getattr(np, name)(z)
    defined = ~np.isnan(expected)
    assert_same(ours[defined].view("f8"), expected[defined].view("f8"))


@pytest.mark.parametrize(
    "product",
    [
        lambda lib, mask, x: (mask * x, x * mask, lib.numpy.multiply(mask, x)),
        lambda lib, mask, x: (mask * np.inf, mask * x[:1], mask * x.astype("complex64")),
        lambda lib, mask, x: (mask[:, None] * x, False * x, mask * 3, mask * mask),
        lambda lib, mask, x: lib.grad(lambda y: (mask * y).sum())(x),
    ],
)
def test_a_mask_of_the_products_shape_drops_infinities_and_nans(product):
    mask, x = np.array([False, True, False]), np.float32([np.inf, 2, np.nan])
    agree(product, mask, x, weak=True)
