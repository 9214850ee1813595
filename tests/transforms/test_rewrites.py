"""Programs that the compiler takes short cuts on, at the edges of each short cut."""

from functools import partial

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from oracle import agree, assert_same, uniform, x64


def agree_jitted(make, *arguments):
    agree(lambda lib, *arguments: lib.jit(make(lib))(*arguments), *arguments)


INDICES = {
    "windows": lambda r: r(0, 30, 3)[:, None] + r(7),
    "to the very end": lambda r: r(31)[:, None] + r(10),
    "past the end": lambda r: r(32)[:, None] + r(10),
    "backwards": lambda r: 39 - 2 * r(20),
    "negative": lambda r: -1 - r(40),
    "through zero": lambda r: r(20) - 5,
    "clipped in part": lambda r: (3 * r(20)).clip(0, 39),
    "clipped in vain": lambda r: r(20).clip(0, 39),
    "wrapped round": lambda r: (r(33).astype("uint8") * 255 + 32).astype("int32"),
    "flattened": lambda r: (r(5)[:, None] + 7 * r(4)).ravel(),
    "square": lambda r: r(7) * r(7),
}


@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_indices_made_from_ranges(index):
    def both_ways(x, at):
        return x[at], x.at[at].add(x[at] ** 2), x.T[:, at].sum(1)

    x = uniform(40, 9)
    known = fx.jit(lambda x: both_ways(x, index(jnp.arange)))(x)
    assert_same(known, fx.jit(both_ways)(x, index(np.arange)))


@pytest.mark.parametrize("rows", [16, 17, 18, 19, 301])
@pytest.mark.parametrize("columns", [9, 61, 129])
def test_rows_that_share_a_vector(rows, columns):
    def f(a, b, v):
        return a @ v, abs(a[:, None] - b).sum(-1), (a[:, :, None] + b.T).max(1)

    arrays = uniform(rows, columns), uniform(75, columns), uniform(columns)
    assert_same(fx.jit(f)(*arrays), f(*arrays), tolerance=1e-4)


def test_pads_that_meet_under_a_reduction():
    def loss(lib, x, bias):
        a, b, c, d = lib.numpy.split(x + bias, 4, axis=1)
        shifted = lib.numpy.pad(a[1:], ((0, 1), (0, 0))) - lib.numpy.pad(
            a[:, :-1], ((0, 0), (1, 0))
        )
        return (shifted * b + c * d).mean() * 1000

    agree_jitted(lambda lib: lib.grad(partial(loss, lib), (0, 1)), uniform(33, 400), uniform(400))


@pytest.mark.parametrize("shapes", [((2, 2), (2, 50)), ((30, 21), (21,)), ((7, 3, 3), (7, 3, 3))])
def test_thin_complex_products(shapes):
    a, b = (uniform(*shape, dtype="complex64") for shape in shapes)
    assert_same(fx.jit(jnp.matmul)(a, b), a @ b)


@pytest.mark.parametrize("shape", [(63,), (64,), (577,), (100_003,), (7, 576), (2049, 2051)])
def test_lanes_that_take_turns_keep_their_places(shape):
    x = uniform(*shape)
    agree_jitted(lambda lib: lambda x: lib.nn.gelu(x) * x[..., :1], x)
    agree_jitted(lambda lib: lib.nn.gelu, x)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("shape", [(1031, 515), (131, 4111), (5, 110_001)])
def test_few_rows_times_a_large_matrix(rows, shape):
    def products(x, w):
        return x @ w, w.T @ x.T, x[:, 1:] @ w[:0:-1, 2:], x @ (w + 1), x @ w[:, ::-1]

    random = np.random.default_rng(0)
    x, w = (random.integers(-9, 9, size).astype("float32") for size in ((rows, shape[0]), shape))
    for found, expected in zip(fx.jit(products)(x, w), products(x, w), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_division_of_whole_numbers(dtype):
    info = np.iinfo(dtype)
    powers = [sign * 2**bits for bits in (1, 16, 30, 31, 50, 51, 53) for sign in (1, -1)]
    near = [power + step for power in powers for step in (-1, 0, 1)]
    xs = np.array([x for x in (*near, 0, info.min, info.max) if info.min <= x <= info.max], dtype)
    divisors = [1, 2, 3, 7, 64, 1009, 2**30 + 1, 2**31 - 1]
    with x64():
        found = fx.jit(lambda x: [(x // d, x % d) for d in divisors])(xs)
        assert_same(found, [(xs // d, xs % d) for d in divisors])
        agree_jitted(
            lambda lib: lambda x: [f(x[:, None], x[None]) for f in (lib.lax.div, lib.lax.rem)], xs
        )


@pytest.mark.parametrize("exponent", [2.0, 0.5, -1.0])
def test_exact_powers_are_the_general_ones(exponent):
    x = jnp.asarray([0.0, -0.0, np.inf, -np.inf, np.nan, 1e30, *uniform(50)])
    general = np.asarray(lax.pow(x, jnp.full_like(x, exponent)))
    np.testing.assert_array_equal(x**exponent, general)
    assert (np.signbit(x**exponent) == np.signbit(general))[~np.isnan(general)].all()
    agree_jitted(lambda lib: lib.vmap(lib.grad(lambda x: x**exponent)), np.float32([0, 0.3, 7]))


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 3)])
def test_convolutions_of_long_lines(stride, dilation):
    def gradient(lib):
        def loss(x, w):
            y = lib.lax.conv_general_dilated(x, w, (stride,), "SAME", rhs_dilation=(dilation,))
            return (y**2).mean()

        return lib.value_and_grad(loss, (0, 1))

    agree_jitted(gradient, uniform(2, 3, 601), uniform(5, 3, 4))


CELLS = {
    "vector": lambda lib, w, h: h @ w,
    "call": lambda lib, w, h: lib.jit(lambda w, h: (w * h).sum(1))(w, h),
    "branch": lambda lib, w, h: lib.lax.cond(h[0] > 0, lambda: w @ h, lambda: h @ w),
}


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_a_scan_does_not_keep_its_weights_for_each_step(cell):
    def gradient(lib):
        def loss(w, xs):
            def step(h, x):
                return lib.numpy.tanh(cell(lib, w, h) + x), h

            return lib.lax.scan(step, xs[0], xs)[1].sum()

        return lib.grad(loss)

    w, xs = uniform(5, 5) / 3, uniform(17, 5)
    agree_jitted(gradient, w, xs)
    listing = str(fx.make_jaxpr(gradient(fx))(w, xs))
    assert "[17,5]" in listing
    assert "[17,5,5]" not in listing
