"""Products that are large enough for each of the CPU's methods: their plans and their values."""

import itertools

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from oracle import uniform


def plan(function, *arguments):
    return fx.jit(function).lower(*arguments).compile().as_text().split("\n\n")[0]


def steps(function, *arguments):
    """The first word of each step that computes."""
    words = (line.split() for line in plan(function, *arguments).splitlines()[1:])
    names = (line[2] if line[1:2] == ["="] else line[0] for line in words if line)
    return [name for name in names if name not in ("new", "free", "return")]


def whole(*shape):
    """Small whole numbers, which every float holds and every order of summation keeps exact."""
    return np.round(uniform(*shape))


SIZES = [
    (1, 301, 1003),  # far streams, in segments
    (2, 1003, 301),
    (7, 301, 1003),  # near streams; dots
    (29, 301, 1003),  # the transposed product
    (1003, 301, 5),
    (401, 131, 150),  # all of `b` kept
    (67, 1202, 70),  # a weight's gradient
]


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
@pytest.mark.parametrize(
    "dtypes",
    [("float32",) * 2, ("bfloat16",) * 2, ("float32", "bfloat16"), ("float16", "float16")],
    ids="-".join,
)
def test_every_layout_and_format(m, k, n, dtypes):
    a, b = whole(m, k), whole(k, n)
    product = fx.jit(lambda a, b: jnp.matmul(a, b, preferred_element_type="float32"))
    layouts = [
        (jnp.asarray(x, dtype), jnp.asarray(x.T.copy(), dtype).T)
        for x, dtype in zip((a, b), dtypes, strict=True)
    ]
    for left, right in itertools.product(*layouts):
        np.testing.assert_array_equal(product(left, right), a @ b)


@pytest.mark.parametrize("flipped", [False, True])
def test_bfloat16_gives_the_bits_of_its_widened_copy(flipped):
    a, b = (jnp.asarray(uniform(*shape), "bfloat16") for shape in [(70, 602), (602, 90)])
    a, b = a.at[3, 5].set(jnp.nan), b.at[7, 1].set(jnp.inf)
    a, b = (b.T, a.T) if flipped else (a, b)
    np.testing.assert_array_equal(
        jnp.matmul(a, b, preferred_element_type="float32"),
        a.astype("float32") @ b.astype("float32"),
    )


@pytest.mark.parametrize("rows", [1, 4, 100])
def test_half_weights_are_never_copied(rows):
    x, w = whole(rows, 600), jnp.asarray(whole(600, 600), "bfloat16")
    assert steps(lambda x, w: x @ w.astype("float32"), x, w) == ["matmul"]

    def repeat(x, w):
        return lax.fori_loop(0, 3, lambda _, x: jnp.sign(x @ w.astype("float32")), x)

    assert "f32[360000]" not in plan(repeat, x, w)
    np.testing.assert_array_equal(fx.jit(repeat)(x, w), repeat(x, w.astype("float32")))


def normalized(y):
    centered = y - y.mean(-1, keepdims=True)
    return centered * lax.rsqrt((centered**2).mean(-1, keepdims=True))


# Of the product and its left operand, with whether the kernel may be an epilogue.
FOLLOWERS = {
    "bias and activation": (lambda y, x: fx.nn.gelu(y + np.arange(150, dtype="float32")), True),
    "two results": (lambda y, x: (jnp.tanh(y), y * y), True),
    "narrowed": (lambda y, x: y.astype("bfloat16"), True),
    "rows normalized": (lambda y, x: normalized(y), True),
    "residual, which may overwrite an operand": (lambda y, x: jnp.tanh(y) + x, None),
    "rows reversed": (lambda y, x: jnp.tanh(y[..., ::-1, :]), False),
    "the next row": (lambda y, x: y * jnp.roll(y, 1, axis=-2), False),
    "the first row": (lambda y, x: y - y[..., :1, :], False),
    "columns summed": (lambda y, x: y.sum(-2), False),
}


@pytest.mark.parametrize("name", FOLLOWERS)
@pytest.mark.parametrize("batch", [(), (7,)])
def test_an_epilogue_changes_no_bit(name, batch):
    follow, is_epilogue = FOLLOWERS[name]
    x, w = uniform(*batch, 131 if batch else 1003, 150), uniform(*batch, 150, 150)

    def layer(x, w):
        x = jnp.sin(x)
        return follow(x @ w, x)

    if is_epilogue is not None:
        assert ("epilogue" in steps(layer, x, w)) == is_epilogue
    x_in = fx.jit(jnp.sin)(x)
    apart = fx.jit(follow)(x_in @ w, x_in)
    fx.tree.map(np.testing.assert_array_equal, fx.jit(layer)(x, w), apart)
