"""Scatters that are cut into parts, which threads share."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same, uniform

UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def whole(low, high, *shape):
    return np.random.default_rng([high, *shape]).integers(low, high, shape, "int32")


def scatters(function, *arguments):
    """The range of each kernel that updates an array, and whether it must run in order."""
    lines = fx.jit(function).lower(*arguments).compile().as_text().splitlines()
    kernels = [line for line in lines if " over " in line and "{ load" in line]
    return [(int(line.split()[3]), "in order" in line) for line in kernels]


@pytest.mark.parametrize(
    ("bins", "count", "expected"),
    [
        (100, 100_003, [(8, False), (3, True)]),
        (10_000, 100_000, [(2, False)]),
        (20_000, 100_000, [(100_000, True)]),
        (100, 50_000, [(50_000, True)]),
    ],
)
def test_parts_follow_from_the_shapes(bins, count, expected):
    arguments = uniform(bins), whole(0, bins, count), uniform(count)
    assert scatters(lambda x, i, u: x.at[i].add(u), *arguments) == expected
    assert scatters(lambda x, i, u: x.at[i].set(u), *arguments) == [(count, True)]


@pytest.mark.parametrize("name", UFUNCS)
@pytest.mark.parametrize("dtype", ["int8", "int32", "float32"])
@pytest.mark.parametrize(("positions", "row"), [((70_001,), ()), ((1, 3, 4001), (7,))])
def test_every_combination_drops_what_does_not_fit(name, dtype, positions, row):
    x, index = whole(-9, 9, 301, *row).astype(dtype), whole(-400, 400, *positions)
    updates = whole(-100, 100, *positions, *row).astype(dtype)
    if name == "multiply":
        updates = np.where(updates < 0, -1, 1).astype(dtype)
    expected, fits = x.copy(), (index >= -301) & (index < 301)
    UFUNCS[name].at(expected, index[fits], updates[fits])
    np.testing.assert_array_equal(getattr(jnp.asarray(x).at[index], name)(updates), expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_several_indices_some_of_them_ranges(dtype):
    x, updates = uniform(5, 11, 13, dtype=dtype), uniform(20_003, 5, dtype=dtype)
    rows, columns = whole(0, 11, 20_003, 1), whole(0, 13, 20_003, 5)
    expected = x.copy()
    np.add.at(expected, (4 - np.arange(5), rows, columns), updates)
    add = fx.jit(lambda x, i, j, u: x.at[4 - jnp.arange(5), i, j].add(u))
    assert_same(add(x, rows, columns, updates), expected, tolerance=1e-4, scale=20)


def test_untouched_elements_keep_their_bits_and_a_nan_its_place():
    x, updates = np.array([-0.0, 1, 2, np.inf], "float32"), np.ones(80_000, "float32")
    index = 1 + np.arange(80_000) % 2
    updates[70_000] = np.nan
    for name, last in (("add", 40_002), ("max", 2)):
        result = np.asarray(getattr(jnp.asarray(x).at[index], name)(updates))
        np.testing.assert_array_equal(result, [0, np.nan, last, np.inf])
        assert np.signbit(result[0])


def test_very_long_parts_go_in_rounds_that_stop_can_wait_for():
    def add(index):
        return jnp.zeros((2000, 100), "int32").at[index].add(jnp.arange(100))

    index = whole(0, 2000, 50_003)
    assert scatters(add, index) == [(2, False)] * 3 + [(5, True)]
    assert_same(fx.jit(add)(index), (np.bincount(index)[:, None] * np.arange(100)).astype("int32"))
