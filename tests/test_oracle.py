"""The comparison that most tests rest on can itself fail."""

from collections import namedtuple

import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_same

ONE = np.float32(1)
Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([ONE, ONE], (ONE, ONE)),
        ((ONE, ONE), Pair(ONE, ONE)),
        ({"a": ONE}, {"b": ONE}),
        (((ONE,), ONE), (ONE, (ONE,))),
        ((ONE, None), (None, ONE)),
        (np.float32(0), np.float32(1.9e-5)),
        (np.float32(1e-9), np.float32(0)),
        (np.float32([1, 0]), np.float32([1, 1.9e-5])),
        (np.float32([1e-7, 3e-7]), np.float32([1e-7, 2e-7])),
        (np.float32([np.inf, 0]), np.float32([np.inf, 1e-6])),
    ],
)
def test_differences_are_found(actual, expected):
    with pytest.raises(AssertionError):
        assert_same(actual, expected)


def test_rounding_is_no_difference():
    assert_same(jnp.array([1.000001, 1e-7]), np.float32([1, 0]))
    assert_same(jnp.float32(1e-7), np.float32(0), scale=1)
