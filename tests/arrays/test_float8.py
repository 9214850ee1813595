"""The 8-bit floats: casts beside ml_dtypes, bit for bit, and everything else beside JAX."""

import os
import pickle
import subprocess
import sys

import ferrax as fx
import ferrax.numpy as jnp
import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors
from oracle import agree, on_both, uniform, x64

E4M3, E5M2 = NAMES = "float8_e4m3fn", "float8_e5m2"
WIDER = "float16", "bfloat16", "float32", "float64"
INTEGERS = "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"

pytestmark = pytest.mark.filterwarnings(
    "ignore:(overflow|invalid value|divide by zero) encountered"
)


@pytest.fixture(params=NAMES)
def dtype(request):
    return np.dtype(getattr(ml_dtypes, request.param))


def every(dtype):
    """Each bit pattern of a dtype of 8 or 16 bits."""
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def ties(dtype, wide):
    """Each number and each midpoint, up to one step past the greatest, with their neighbours."""
    numbers = np.unique(every(dtype).astype(wide))
    numbers = numbers[np.isfinite(numbers) & (numbers >= 0)]
    numbers = np.append(numbers, 2 * numbers[-1] - numbers[-2])
    limits = np.finfo(wide)
    far = np.array([np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal], wide)
    points = np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2, far])
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    return np.concatenate([points, -points])


def assert_bits(actual, expected):
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    unsigned = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(unsigned), expected.view(unsigned))


@pytest.mark.parametrize("source", [*NAMES, *WIDER, *INTEGERS, "bool"])
def test_casts_to_it_round_as_ml_dtypes_does(dtype, source):
    if source == "bool":
        x = np.array([False, True])
    elif np.dtype(source).itemsize <= 2:
        x = every(source)
    elif source in WIDER:
        x = ties(dtype, source)
    else:
        limits = np.iinfo(source)
        x = np.append(
            np.arange(-70_000, 70_000).astype(source), np.array([limits.min, limits.max], source)
        )
    with x64():
        assert_bits(jnp.asarray(x).astype(dtype), x.astype(dtype))


@pytest.mark.parametrize("target", [*WIDER, "complex64", "bool"])
def test_casts_from_it_are_exact(dtype, target):
    x = every(dtype)
    with x64():
        actual, expected = np.asarray(jnp.asarray(x).astype(target)), x.astype(target)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype("c16"), expected.astype("c16"))
    np.testing.assert_array_equal(*(np.signbit(y.astype("c16").real) for y in (actual, expected)))


def test_casts_to_integers_saturate(dtype):
    agree(lambda lib, x: [x.astype(name) for name in ("int8", "uint8", "int32")], every(dtype))


def test_python_numbers_round_as_arrays_do(dtype):
    x, one = ties(dtype, "float32"), jnp.ones((), dtype)
    assert_bits(np.stack([jnp.where(False, one, float(y)) for y in x]), x.astype(dtype))


def test_the_interpreter_casts_alike():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "casts and (float32 or 64 or int8)",
    ]
    done = subprocess.run(
        command, env=os.environ | {"FERRAX_CPU_CODE": "portable"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_moving_keeps_every_bit(dtype):
    def moved(lib, x):
        ref = lib.new_ref(x)
        ref[3] = x[5]
        places, odd = np.array([15, 7, 7, 0]), np.arange(16) % 2 == 1
        carry, rows = lib.lax.scan(lambda last, row: (row, last), x[0], x)
        turned = lib.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1].T), (0, x))[1]
        indexed = x.T[::-1, ::3], x[places], x.at[places[:2]].set(x[:2]), ref[...]
        joined = lib.numpy.concatenate([x, x.T]), lib.numpy.where(odd, x, x.T), lib.numpy.pad(x, 1)
        return *indexed, *joined, carry, rows, turned

    x = every(dtype).reshape(16, 16)
    expected = moved(fx, jnp.asarray(x.view("u1")))
    for results in moved(fx, jnp.asarray(x)), fx.jit(lambda x: moved(fx, x))(x):
        for actual, bits in zip(results, expected, strict=True):
            assert_bits(actual, np.asarray(bits).view(dtype))


def test_bitcasts(dtype):
    def views(lib, x):
        words = lib.lax.bitcast_convert_type(x.reshape(-1, 4), "uint32")
        return x.view("int8"), words, lib.lax.bitcast_convert_type(words, dtype).view("uint8")

    agree(views, every(dtype))


def as_single(tree):
    return [(x.dtype.name, np.asarray(x).astype("float32")) for x in jax.tree.leaves(tree)]


def agree_exactly(function, *arguments):
    """Any NaN equals any other."""
    np.testing.assert_equal(*map(as_single, on_both(function, *arguments)))


def test_arithmetic_rounds_once(dtype):
    x, y = every(dtype)[:, None], every(dtype)
    for name in "add", "subtract", "multiply", "divide", "maximum", "less", "equal":
        exact = getattr(np, name)(x.astype("float32"), y.astype("float32"))
        expected = exact if exact.dtype == bool else exact.astype(dtype)
        np.testing.assert_equal(
            as_single(np.asarray(getattr(jnp, name)(x, y))), as_single(expected)
        )


def test_classes_of_numbers(dtype):
    x = every(dtype)
    for name in "isnan", "isinf", "isfinite", "signbit":
        np.testing.assert_array_equal(getattr(jnp, name)(x), getattr(np, name)(x.astype("f4")))
    np.testing.assert_array_equal(fx.lax.is_finite(x), np.isfinite(x.astype("f4")))
    np.testing.assert_array_equal(jnp.isclose(x, x), ~np.isnan(x.astype("f4")))


def test_spacing(dtype):
    x = every(dtype)[:128]
    x = x[: np.isfinite(x).sum() + 1]
    np.testing.assert_array_equal(jnp.spacing(x[:-1]).astype("f4"), np.diff(x.astype("f4")))


def test_orders(dtype):
    x = np.random.default_rng(0).permutation(every(dtype))
    single = x.astype("float32")
    np.testing.assert_array_equal(jnp.argsort(x), np.argsort(single, stable=True))
    numbers = x[np.isfinite(single)]
    agree_exactly(lambda lib, x: (lib.lax.top_k(x, 5), x.max(), x.argmin()), numbers)
    for name in "nanmax", "nanmin", "nanargmax", "nanargmin":
        assert float(getattr(jnp, name)(x)) == getattr(np, name)(single)


def test_the_greatest_of_nothing_is_a_number_of_the_dtype(dtype):
    least = -448 if dtype.name == E4M3 else -np.inf
    x = jnp.ones(2, dtype)
    assert fx.ops.segment_max(x, np.array([0, 0]), 2).tolist() == [1, least]
    pooled = fx.lax.reduce_window(x, dtype.type(least), fx.lax.max, (2,), (2,), [(0, 2)])
    assert pooled.tolist() == [1, least]


@pytest.mark.parametrize("name, start", [("max", -np.inf), ("min", np.inf)])
def test_pooling_may_start_at_infinity(dtype, name, start):
    def pool_and_slopes(lib, x):
        def pool(x):
            return lib.lax.reduce_window(x, start, getattr(lib.lax, name), (2,), (1,), "SAME")

        return pool(x), lib.grad(lambda x: pool(x).sum())(x)

    agree_exactly(pool_and_slopes, np.array([1, -2, 0.5, 3], dtype))


def test_totals_are_kept_in_single_precision(dtype):
    ones = jnp.ones(192, dtype)
    assert ones.sum() == ones.cumsum()[-1] == ones @ ones == 192 and ones.mean() == 1
    assert jnp.zeros(1, dtype).at[np.zeros(192, int)].add(ones)[0] == 192


@pytest.mark.parametrize("preferred", [None, "float32", "bfloat16"])
@pytest.mark.parametrize("size", [3, 40])
def test_products(dtype, preferred, size):
    a, b = (uniform(size, size, seed=seed).round().astype(dtype) for seed in (0, 1))
    expected = (a.astype("float32") @ b.astype("float32")).astype(preferred or dtype)
    options = {"preferred_element_type": preferred}
    for product in jnp.matmul(a, b, **options), jnp.einsum("ij,jk", a, b, **options):
        np.testing.assert_equal(as_single(np.asarray(product)), as_single(expected))


def test_gradients_pass_through_casts_and_products(dtype):
    def slopes(lib, x, w):
        def loss(x, w):
            y = lib.lax.dot(x.astype(dtype), w, preferred_element_type="float32")
            return (y * np.float32([1, 3])).sum()

        return lib.grad(loss, (0, 1))(x, w), lib.vmap(lambda x: x.astype(dtype) * 2)(x)

    agree_exactly(slopes, uniform(4, 3), uniform(3, 2).astype(dtype))


def test_samples(dtype):
    agree_exactly(lambda lib: lib.random.uniform(lib.random.key(0), (50,), dtype))
    normal = fx.random.normal(fx.random.key(0), (10_000,), dtype)
    truncated = fx.random.truncated_normal(fx.random.key(0), -2, 2, (10_000,), dtype)
    assert normal.dtype == truncated.dtype == dtype and abs(truncated).max() < 2
    for samples, deviation in (normal.astype("f4"), 1), (truncated.astype("f4"), 0.88):
        assert abs(samples.mean()) < 0.03 and abs(samples.std() - deviation) < 0.03


def test_only_integers_and_python_floats_promote_to_it(dtype):
    x = jnp.ones(2, dtype)
    for other in 2, 2.0, True, np.int32(2), jnp.asarray(2.0):
        assert (x * other).dtype == dtype
    for other in *(np.ones(2, name) for name in {*NAMES, *WIDER} - {dtype.name}), 1j:
        with pytest.raises(fx.dtypes.TypePromotionError, match="never promoted"):
            x * other


def test_questions_about_the_dtype(dtype):
    scalar = getattr(jnp, dtype.name)
    assert jnp.dtype(scalar) == dtype and scalar(1.5).dtype == dtype
    assert jnp.issubdtype(scalar, jnp.floating) and jnp.isdtype(dtype, "real floating")
    assert float(jnp.finfo(scalar).max) == {E4M3: 448, E5M2: 57344}[dtype.name]


def test_it_prints_and_displays(dtype):
    x = np.array([[0.5, -3], [np.nan, 96]], dtype)
    assert repr(jnp.asarray(x)) == repr(jax.numpy.asarray(x))
    assert jnp.asarray([dtype.type(1), jnp.asarray(2, dtype)]).tolist() == [1, 2]
    page = jnp.tile(x, (50, 50))._repr_html_()
    assert dtype.name in page and "96" in page


def test_the_nan_finder_knows_the_greatest_number_from_infinity():
    x = jnp.asarray([224], E4M3)
    with fx.debug_nans(True), fx.debug_infs(True):
        assert (x * 2)[0] == 448
        with pytest.raises(FloatingPointError):
            x * 3


def test_pickles_and_dlpack_keep_every_bit(dtype, tmp_path):
    x = every(dtype)
    assert_bits(pickle.loads(pickle.dumps(jnp.asarray(x))), x)
    assert_bits(jnp.from_dlpack(jax.numpy.asarray(x)), x)
    assert_bits(jax.numpy.from_dlpack(jnp.asarray(x)), x)
    path = tmp_path / "weights.pkl"
    for protocol in 2, 5:
        path.write_bytes(pickle.dumps([x, jnp.asarray(x), jax.numpy.asarray(x)], protocol))
        for loaded in fx.load_weights(path):
            assert_bits(loaded, x)


def test_safetensors_hold_it_under_the_usual_name(dtype, tmp_path):
    x, path = every(dtype).reshape(8, 32), tmp_path / "weights.safetensors"
    fx.save_weights(path, {"w": jnp.asarray(x), "host": x})
    stored = dict(safetensors.deserialize(path.read_bytes()))["w"]
    assert stored["dtype"] == {E4M3: "F8_E4M3", E5M2: "F8_E5M2"}[dtype.name]
    assert bytes(stored["data"]) == x.tobytes()
    for loaded in fx.load_weights(path).values():
        assert_bits(loaded, x)


def test_numpys_files_name_only_one_of_them(tmp_path):
    x = every(jnp.dtype("float8_e5m2"))
    jnp.save(tmp_path / "w.npy", x)
    assert_bits(fx.load_weights(tmp_path / "w.npy"), x)
    jnp.savez(tmp_path / "w.npz", w=x.reshape(8, -1).T)
    assert_bits(fx.load_weights(tmp_path / "w.npz")["w"], x.reshape(8, -1).T)
    jnp.save(tmp_path / "w.npy", jnp.ones(2, E4M3))
    with pytest.raises(ValueError, match="does not name"):
        fx.load_weights(tmp_path / "w.npy")


def test_a_saved_model_keeps_its_weights_and_casts(dtype, tmp_path):
    w, x = jnp.asarray(uniform(3), dtype), uniform(3, seed=1)

    def model(x):
        return jnp.maximum(x.astype(dtype) * w, -1)

    program = fx.trace_program(model, fx.Spec((3,), "float32"))
    fx.save_inference_model(tmp_path / "m", program.feed_vars, program.fetch_vars, program=program)
    assert_bits(fx.load_inference_model(tmp_path / "m")[0](x), np.asarray(model(jnp.asarray(x))))


@pytest.mark.parametrize("name", ["float8_e4m3", "float8_e5m2fnuz", "float4_e2m1fn", "int4"])
def test_other_narrow_dtypes_are_known_and_refused(name):
    other, is_float = np.dtype(getattr(ml_dtypes, name)), name.startswith("float")
    assert jnp.issubdtype(other, jnp.floating) == jnp.isdtype(other, "real floating") == is_float
    assert jnp.issubdtype(other, jnp.signedinteger) != is_float
    agree(lambda lib: lib.dtypes.itemsize_bits(other))
    agree(lambda lib: float((lib.numpy.finfo if is_float else lib.numpy.iinfo)(other).max))
    with pytest.raises(TypeError, match=f"not the dtype {name}"):
        jnp.zeros(2, other)
