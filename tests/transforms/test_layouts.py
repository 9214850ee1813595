"""Arrays that the compiler may store by columns."""

import numpy as np
import pytest
from oracle import agree, uniform

READS = {
    "rows": lambda jnp, t: t.sum(-1),
    "backwards": lambda jnp, t: (t[::-1] * t[..., ::-1]).max(-1),
    "shifted": lambda jnp, t: t[1:, ..., 1:] - t[:-1, ..., :-1],
    "flat": lambda jnp, t: t.ravel()[::2],
    "regrouped": lambda jnp, t: t.reshape(-1, 2).sum(1),
    "chosen rows": lambda jnp, t: t[jnp.argmax(t, 0).ravel()],
    "chosen columns": lambda jnp, t: jnp.take_along_axis(t, t.argmin(-1)[..., None], -1),
    "padded": lambda jnp, t: jnp.concatenate([t, t[..., :1]], -1).prod(-1),
    "updated": lambda jnp, t: t.at[t.argmax() % 9].set(3).sum(-1),
    "flags": lambda jnp, t: (t > t.mean(0)).sum(-1),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("shape", [(50, 3), (20_002, 2), (34, 7), (40, 2, 3)], ids=str)
def test_temporaries_with_short_rows(read, shape):
    def f(lib, x, means):
        def g(x, means):
            weights = lib.numpy.exp(x - means)
            shares = lib.numpy.tanh(weights / weights.mean(0))
            return read(lib.numpy, shares), (shares - shares.mean(0)).max(-1)

        return lib.jit(g)(x, means)

    agree(f, uniform(shape[0], *[1] * len(shape[1:])), uniform(*shape[1:]))


VIEWS = {
    "plain": lambda x: x[:301, :7],
    "backwards": lambda x: x[::-2, 6::-1],
    "transposed": lambda x: x.T.copy()[:7].T,
    "repeated": lambda x: x[np.zeros(99, int), :7],
    "computed": lambda x: x[:, :7] * 2,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_tall_constants_of_loops(view):
    def f(lib, x, w):
        def descend(x, w):
            x = view(x)

            def step(i, w):
                slope = lambda w: lib.numpy.tanh(x @ w) @ x / len(x)  # noqa: E731
                return lib.lax.cond(i % 3 > 0, slope, lambda w: w / 2, w) + w / 2

            return lib.lax.fori_loop(0, 5, lambda _, w: lib.lax.fori_loop(0, 4, step, w), w)

        return lib.jit(descend)(x, w)

    agree(f, uniform(600, 9), uniform(7))


@pytest.mark.parametrize("transposed", [(False, False), (True, True), (False, True)])
@pytest.mark.parametrize("width", [100, 112, 128])
def test_weights_of_loops(transposed, width):
    def f(lib, w, xs):
        def loss(w):
            first, second = (w[::-1].T if flag else w for flag in transposed)

            def step(h, x):
                return lib.numpy.tanh(lib.nn.sigmoid(h @ first / width + x) @ second / width), h

            return lib.lax.scan(step, xs[0], xs)[1].mean()

        return lib.jit(lib.value_and_grad(loss))(w)

    agree(f, uniform(width, width), uniform(7, 9, width))
