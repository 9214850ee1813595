"""Convolutions and windows of seeded random geometry, against JAX."""

import numpy as np
import pytest
from expressions import check
from oracle import uniform


def pads(rng, count):
    return [tuple(pair) for pair in rng.integers(-1, 4, (count, 2)).tolist()]


@pytest.mark.parametrize("seed", range(12))
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    space = int(rng.integers(1, 3))
    groups, inputs, outputs = rng.integers(1, 3, 3).tolist()
    strides, spread, dilation = rng.choice([1, 1, 2, 3], (3, space)).tolist()
    arrays = {
        "x": uniform(2, groups * inputs, *rng.integers(2, 9, space)),
        "w": uniform(groups * outputs, inputs, *rng.integers(1, 4, space)),
    }
    geometry = f"{strides}, {pads(rng, space)}, {spread}, {dilation}"
    check(
        f"lax.conv_general_dilated(x, w, {geometry}, None, {groups})", arrays, 1e-4, gradient=True
    )


@pytest.mark.parametrize("seed", range(12))
def test_windows(seed):
    rng = np.random.default_rng(seed)
    sizes, strides = [int(rng.integers(1, 4)), int(rng.integers(1, 70))], rng.integers(1, 7, 2)
    spread, dilation = rng.choice([1, 1, 2], (2, 2)).tolist()
    geometry = f"{sizes}, {strides.tolist()}, {pads(rng, 2)}, {spread}, {dilation}"
    arrays = {"x": rng.integers(-99, 99, (5, rng.integers(40, 150)), "int32")}
    check(f"lax.reduce_window(x, 0, lax.add, {geometry})", arrays)
