"""`nn.init`, and the initializers that follow Chainer."""

import functools
import math
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pytest
from ferrax.nn import init
from ferrax.nn import initializers as stock
from scipy import stats

KEY = fx.random.key(0)
SHAPES = {"oi": (200, 50, 3, 3), "io": (3, 3, 50, 200)}
FAN_IN, FAN_OUT = 450, 1800


def weights(spec, shape, **options):
    return init(spec, shape, key=KEY, **options).numpy()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [(3, (3,)), (np.int64(3), (3,)), ([2, 3], (2, 3)), (np.array([2, 3]), (2, 3)), ((), ())],
)
def test_a_shape_is_an_int_or_a_sequence(shape, expected):
    assert init(1, shape).shape == expected


@pytest.mark.parametrize(
    ("shape", "error"), [(2.0, TypeError), (None, TypeError), ("3", TypeError), (-1, ValueError)]
)
def test_other_shapes_are_refused(shape, error):
    with pytest.raises(error):
        init(1, shape)


@pytest.mark.parametrize("layout", SHAPES)
@pytest.mark.parametrize(
    "value", [2, 2.5, True, np.float64(0.5), np.arange(3), jnp.arange(2.0)[:, None]], ids=repr
)
def test_scalars_and_arrays_are_broadcast(value, layout):
    expected = np.broadcast_to(value, (2, 3)).astype("float32")
    for spec in value, stock.Constant(value), stock.constant(value):
        result = init(spec, (2, 3), layout=layout)
        np.testing.assert_array_equal(result, expected, strict=True)
        assert not result.weak_type


@pytest.mark.parametrize("shape", [(2,), (3, 3), (1, 2, 3)])
def test_an_array_that_does_not_broadcast(shape):
    with pytest.raises(ValueError, match="does not broadcast"):
        init(np.ones(shape), (2, 3))


def test_deleting_the_weights_spares_the_array_they_came_from():
    source = jnp.ones(3)
    init(source, 3).delete()
    assert source.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "spec", [[1, 2], (1, 2), "he_normal", "1", b"12", {}, object(), stock.HeNormal, lambda: 0]
)
def test_what_is_not_a_spec(spec):
    with pytest.raises(TypeError):
        init(spec, 2)


def test_none_is_lecun_normal():
    np.testing.assert_array_equal(weights(None, (5, 4)), weights(stock.LeCunNormal(), (5, 4)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "complex64", "int32", "bool"])
def test_a_callable_fills_in_place_and_its_result_is_ignored(dtype):
    def fill(array, value=1):
        assert (array.shape, array.dtype.name) == ((2, 3), dtype)
        array[...] = value
        return np.zeros((2, 3))

    assert init(fill, (2, 3), dtype=dtype).tolist() == [[1] * 3] * 2
    assert not init(functools.partial(fill, value=0), (2, 3), dtype=dtype).any()
    with pytest.raises(ValueError, match="left 6 of 6 elements unwritten"):
        init(np.ones_like, (2, 3), dtype=dtype)


def test_the_array_to_fill_starts_as_nan():
    def fill(array):
        array[...] = np.isnan(array)

    assert init(fill, ()) == 1
    assert jnp.isnan(init(lambda array: array.fill(np.nan), 2)).all()
    with pytest.raises(ValueError, match="left 6 of 9"):
        init(lambda array: np.fill_diagonal(array, 1), (3, 3))
    with pytest.raises(ValueError, match="left 3 of 3"):
        init(lambda array: np.add(array, 1, out=array), 3)
    with pytest.raises(ValueError, match="as he_normal does, call it"):
        init(stock.he_normal, (3, 3))


@pytest.mark.parametrize(
    "function",
    [
        fx.random.normal,
        lambda key, shape: fx.random.normal(key, shape),
        lambda rng, size, kind: fx.random.normal(rng, size, kind),
        lambda key, shape, scale=1, dtype=None: scale * fx.random.normal(key, shape, dtype),
        lambda key, shape, scale=1: scale * fx.random.normal(key, shape),
        lambda key, shape, *, dtype: fx.random.normal(key, shape, dtype),
    ],
)
def test_functions_of_key_shape_and_dtype(function):
    np.testing.assert_array_equal(weights(function, (2, 3)), fx.random.normal(KEY, (2, 3)))


def test_what_a_function_returns_is_checked():
    with pytest.raises(ValueError, match=r"shape \(2, 3\), but returned \(3,\)"):
        init(lambda key, shape, dtype: jnp.ones(3), (2, 3))
    with pytest.raises(TypeError, match="returned None"):
        init(lambda key, shape, dtype: None, 2)


class HalfFiller:
    dtype = np.float16

    def __call__(self, array):
        array[...] = 1


@pytest.mark.parametrize(
    "own",
    [stock.Normal(dtype="f2"), stock.One(jnp.float16), stock.normal(dtype="f2"), HalfFiller()],
)
def test_the_dtype_is_the_arguments_else_the_initializers(own):
    assert init(own, 2).dtype == init(own, 2, dtype=np.dtype("float16")).dtype == "float16"
    with pytest.raises(ValueError, match=r"float32 .* float16"):
        init(own, 2, dtype="float32")


@pytest.mark.parametrize("spec", [1, np.ones(2), None, stock.he_normal(), lambda a: a.fill(1)])
def test_the_default_dtype_is_float32_even_with_x64(spec):
    with fx.enable_x64():
        assert init(spec, (2, 2)).dtype == "float32"
        assert init(spec, (2, 2), dtype=float).dtype == "float64"
    assert init(spec, (2, 2), dtype="bfloat16").dtype == "bfloat16"


def test_a_default_in_a_signature_gives_way():
    def ones(key, shape, dtype="float16"):
        return jnp.ones(shape, dtype)

    assert init(ones, 2).dtype == "float16"
    assert init(ones, 2, dtype="float32").dtype == "float32"


@pytest.mark.parametrize("spec", [stock.Normal(), stock.NaN(), stock.UpsamplingDeconvFilter()])
def test_integers_are_refused_where_they_make_no_sense(spec):
    with pytest.raises(ValueError, match="int32"):
        init(spec, (2, 2, 2), dtype="int32")


VARIANCES = [
    (stock.Normal(), 0.05**2),
    (stock.Normal(3), 9),
    (stock.Uniform(), 0.05**2 / 3),
    (stock.Uniform(3), 3),
    (stock.LeCunNormal(), 1 / FAN_IN),
    (stock.LeCunNormal(3), 9 / FAN_IN),
    (stock.LeCunUniform(3), 9 / FAN_IN),
    (stock.GlorotNormal(3), 18 / (FAN_IN + FAN_OUT)),
    (stock.GlorotUniform(), 2 / (FAN_IN + FAN_OUT)),
    (stock.HeNormal(), 2 / FAN_IN),
    (stock.HeNormal(3, fan_option="fan_out"), 18 / FAN_OUT),
    (stock.HeUniform(3), 18 / FAN_IN),
]


@pytest.mark.parametrize("layout", SHAPES)
@pytest.mark.parametrize(("spec", "variance"), VARIANCES, ids=repr)
def test_distributions(spec, variance, layout):
    drawn = weights(spec, SHAPES[layout], layout=layout)
    assert drawn.shape == SHAPES[layout]
    unit = drawn.ravel() / math.sqrt(variance)
    assert unit.var() == pytest.approx(1, abs=0.02)
    if "Uniform" in type(spec).__name__:
        assert abs(unit).max() == pytest.approx(math.sqrt(3), rel=1e-4)
        assert stats.kstest(unit, "uniform", (-math.sqrt(3), math.sqrt(12))).pvalue > 0.001
    else:
        assert abs(unit).max() > 3.5, "Chainer's normals are not truncated"
        assert stats.kstest(unit, "norm").pvalue > 0.001


def test_lower_case_names_follow_jax_and_obey_layout():
    expected = jax.nn.initializers.he_normal()(jax.random.key(0), SHAPES["io"])
    assert abs(expected).max() < 2.3 * math.sqrt(2 / FAN_IN)
    np.testing.assert_allclose(weights(stock.he_normal(), SHAPES["io"]), expected, atol=1e-6)
    np.testing.assert_allclose(
        weights(stock.he_normal(), SHAPES["oi"], layout="oi"),
        expected.transpose(3, 2, 0, 1),
        atol=1e-6,
    )
    drawn = weights(stock.uniform(), 1000)
    assert 0 <= drawn.min() < 0.0001 and 0.0099 < drawn.max() < 0.01


def test_axes_that_an_initializer_names_are_kept():
    named = stock.he_normal(in_axis=1, out_axis=0)
    np.testing.assert_array_equal(weights(named, (8, 2), layout="oi"), named(KEY, (8, 2)))


@pytest.mark.parametrize("spec", [None, stock.GlorotUniform(), stock.HeNormal(), stock.he_normal()])
@pytest.mark.parametrize("shape", [(), 3])
def test_fans_need_two_axes(spec, shape):
    with pytest.raises(ValueError, match="inputs and outputs"):
        init(spec, shape)


@pytest.mark.parametrize("spec", [None, stock.HeUniform(), stock.Orthogonal(), lambda a: None])
def test_empty_weights(spec):
    assert init(spec, (0, 3)).shape == init(spec, (0, 3), layout="oi").shape == (0, 3)


@pytest.mark.parametrize("shape", [(4, 4), (3, 8), (8, 3), (5, 2, 3, 3), (6,), ()])
def test_orthogonal(shape):
    matrix = weights(stock.Orthogonal(), shape, layout="oi").reshape(math.prod(shape[:1]), -1)
    short = matrix if len(matrix) <= len(matrix.T) else matrix.T
    np.testing.assert_allclose(short @ short.T, 1.21 * np.eye(len(short)), atol=1e-5)


def test_orthogonal_is_the_sign_corrected_qr_of_normal_samples():
    q, r = np.linalg.qr(fx.random.normal(KEY, (6, 4)).numpy())
    expected = 2 * q * np.sign(np.diag(r))
    np.testing.assert_allclose(weights(stock.Orthogonal(2), (6, 4)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "refused"),
    [("projection", [(2, 3)]), ("embedding", [(3, 2)]), ("basis", [(2, 3), (3, 2)])],
)
def test_orthogonal_modes(mode, refused):
    for shape in (2, 3), (3, 2), (2, 2):
        if shape in refused:
            with pytest.raises(ValueError, match=mode):
                init(stock.Orthogonal(mode=mode), shape)
        else:
            assert init(stock.Orthogonal(mode=mode), shape).shape == shape


def test_identity_and_fills():
    assert init(stock.Identity(), (2, 2)).tolist() == [[1, 0], [0, 1]]
    assert init(stock.Identity(-3, "int32"), (2, 2)).tolist() == [[-3, 0], [0, -3]]
    for shape in (2, 3), (2,), (2, 2, 2):
        with pytest.raises(ValueError, match="square"):
            init(stock.Identity(), shape)
    filled = [init(spec(), 1)[0] for spec in (stock.Zero, stock.One, stock.NaN)]
    np.testing.assert_array_equal(filled, [0, 1, np.nan])


@pytest.mark.parametrize("taps", [[1], [0.5, 0.5], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
@pytest.mark.parametrize("inputs", [1, 3])
def test_sampling_filters(taps, inputs):
    square = np.outer(taps, taps)
    expected = (np.eye(3) if inputs == 3 else np.ones((3, 1)))[:, :, None, None] * square
    up, down = stock.UpsamplingDeconvFilter(), stock.DownsamplingConvFilter()
    np.testing.assert_array_equal(init(up, expected.shape, layout="oi"), expected)
    np.testing.assert_allclose(init(down, expected.shape, layout="oi"), expected / square.sum())
    np.testing.assert_array_equal(init(up, (*square.shape, inputs, 3)), expected.T)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: init(0, 2, layout="hwio"),
        lambda: stock.HeNormal(fan_option="fan_avg"),
        lambda: stock.Orthogonal(mode="any"),
        lambda: stock.UpsamplingDeconvFilter("cubic"),
        lambda: init(stock.UpsamplingDeconvFilter(), (3, 3)),
        lambda: init(stock.UpsamplingDeconvFilter(), (4, 2, 3)),
    ],
)
def test_bad_options(mistake):
    with pytest.raises(ValueError):
        mistake()


@pytest.mark.parametrize("spec", [None, stock.normal()])
def test_without_a_key_weights_differ_and_follow_numpys_seed(spec):
    np.random.seed(1)
    first, second = init(spec, (2, 2)), init(spec, (2, 2))
    np.random.seed(1)
    assert (init(spec, (2, 2)) == first).all() and (first != second).all()


def test_classes_fill_numpy_arrays_as_in_chainer():
    np.random.seed(0)
    array = np.empty(SHAPES["oi"])
    assert stock.HeNormal()(array) is None
    assert array.var() == pytest.approx(2 / FAN_IN, rel=0.02)
    wrapped = init(lambda array: stock.HeNormal()(array), SHAPES["io"])
    assert float(wrapped.var()) == pytest.approx(2 / FAN_IN, rel=0.02)
    with pytest.raises(TypeError, match=r"nn\.init"):
        stock.One()(jnp.zeros(2))


def test_under_transformations():
    def make(key):
        return init(stock.GlorotNormal(), (3, 2), key=key, layout="oi")

    keys = fx.random.split(KEY)
    np.testing.assert_allclose(fx.jit(fx.vmap(make))(keys), [make(k) for k in keys], rtol=1e-6)
    assert fx.grad(lambda x: init(x, (2, 3)).sum())(1.0) == 6


@pytest.mark.parametrize("spec", [1, None, stock.normal(), lambda array: array.fill(1)])
def test_device(spec):
    assert init(spec, (2, 2), device="@numpy").committed
    with pytest.raises(ValueError, match="@cupy"):
        init(spec, (2, 2), device="@cupy")


def test_classes_can_be_pickled():
    spec = stock.HeNormal(2, fan_option="fan_out")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(spec))(KEY, (2, 3)), spec(KEY, (2, 3)))


def unkeyed(_=None):
    return init(None, (1, 1))


def under_checkpoint(x):
    """The weight and the slope must come from one draw."""
    value, slope = fx.value_and_grad(fx.checkpoint(lambda x: (unkeyed() * x).sum()))(1.0)
    assert value == slope
    return value


SIX = jnp.arange(6)
MANY_DRAWS = {
    "vmap": lambda: fx.vmap(unkeyed)(SIX),
    "vmap twice": lambda: fx.vmap(fx.vmap(unkeyed))(SIX.reshape(2, 3)),
    "jit": lambda: list(map(fx.jit(unkeyed), SIX)),
    "vmap of jit": lambda: fx.vmap(lambda _: fx.jit(unkeyed)())(SIX),
    "jit of vmap": lambda: list(map(fx.jit(fx.vmap(unkeyed)), SIX.reshape(2, 3))),
    "scan": lambda: fx.lax.map(unkeyed, SIX),
    "fori_loop": lambda: fx.lax.fori_loop(
        0, SIX[5] + 1, lambda i, w: w.at[i].set(unkeyed()[0, 0]), 0.0 * SIX
    ),
    "mapped cond": lambda: fx.vmap(lambda i: fx.lax.cond(i > 2, unkeyed, unkeyed))(SIX),
    "checkpoint": lambda: list(map(under_checkpoint, SIX)),
    "a function of a key": lambda: fx.vmap(lambda _: init(stock.normal(), 1))(SIX),
}


@pytest.mark.parametrize("name", MANY_DRAWS)
def test_weights_without_a_key_never_repeat(name):
    np.random.seed(0)
    weights = np.ravel(MANY_DRAWS[name]())
    assert len(set(weights)) == 6
    np.random.seed(0)
    np.testing.assert_array_equal(np.ravel(MANY_DRAWS[name]()), weights)
