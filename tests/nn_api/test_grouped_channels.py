"""Statistics of short groups of channels, which the compiler reduces and spreads in two steps."""

import pytest
from oracle import agree, uniform


@pytest.mark.parametrize("shape", [(2, 301, 3, 5), (1, 257, 8, 4), (3, 33, 1, 2)])
def test_group_norm_with_channels_last(shape):
    def run(lib, x, weights):
        def loss(x):
            centred = x - x.mean((1, 3), keepdims=True)
            y = centred / centred.std((1, 3), keepdims=True)
            return (y * weights).sum(), (y, x.max((1, 3)), (x > 1.99).any((1, 3)))

        return lib.jit(lib.grad(loss, has_aux=True))(x)

    agree(run, uniform(*shape), uniform(*shape, seed=1), tolerance=1e-4)
