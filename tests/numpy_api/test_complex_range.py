"""Complex functions at the ends of the range, on branch cuts and at infinities, against NumPy."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest

NAMES = """abs sign sqrt exp expm1 log log1p log2 log10 reciprocal sin cos tan sinh cosh tanh
arcsin arccos arctan arcsinh arccosh arctanh angle""".split()  # noqa: SIM905


@pytest.fixture(params=["complex64", "complex128"])
def dtype(request):
    with fx.enable_x64(True), np.errstate(all="ignore"):
        yield np.dtype(request.param)


def plane(sizes, dtype):
    parts = np.array([*sizes, *(-x for x in sizes)], np.finfo(dtype).dtype)
    z = np.empty((parts.size, parts.size), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def finite_plane(dtype):
    info = np.finfo(dtype)
    tiny, most, steep = float(info.tiny), float(info.max), np.log(float(info.max))
    ends = [1.1 * tiny, 3 * tiny, tiny**0.55, 1e-10, 1e10, most**0.55, most / 3, most / 1.1]
    near_one = [1 - info.eps, 1, 1 + info.eps]
    return plane([0.0, 1e-3, 0.6, 0.8, *near_one, 1.57, 20, steep + 0.2, 1.5 * steep, *ends], dtype)


def wide(z):
    return z.astype(np.clongdouble)


def assert_close(actual, exact, *arguments, steps=16):
    """Each part has the digits of the larger. One that overflows has its sign."""
    actual, info = np.asarray(actual), np.finfo(actual.dtype)
    size = np.fmin(np.fmax(abs(exact.real), abs(exact.imag)), info.max)
    right = np.ones(actual.shape, bool)
    for ours, theirs in [(actual.real, exact.real), (actual.imag, exact.imag)]:
        is_close = abs(ours - theirs) <= steps * info.eps * size + 2 * info.tiny
        right &= is_close | (ours == theirs.astype(ours.dtype)) | np.isnan(theirs)
    assert right.all(), [x[~right][:4] for x in (*arguments, actual, exact)]


def reference(name, z):
    z = wide(z)
    if name == "log1p":  # NumPy's adds the 1 first.
        shifted = z.copy()
        shifted.real += 1
        near = np.log1p(z.real * (z.real + 2) + z.imag**2) / 2 + 1j * np.angle(shifted)
        return np.where(abs(z) < 0.1, near, np.log(shifted))
    return getattr(np, name)(z)


@pytest.mark.parametrize("name", NAMES)
def test_the_whole_finite_range(name, dtype):
    z = finite_plane(dtype)
    z = z[z != 0] if name == "reciprocal" else z
    assert_close(getattr(jnp, name)(z), reference(name, z), z)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("expm1", "log1p")])
def test_infinities(name, dtype):
    z = plane([0.0, 0.5, 2, np.inf], dtype)
    z = z[np.isinf(z)]
    exact = reference(name, z)
    known = ~np.isnan(exact) & (np.isfinite(z.real) | np.isfinite(z.imag) | ("arc" in name))
    assert_close(getattr(jnp, name)(z[known]), exact[known], z[known])


def test_a_small_part_beside_a_large_one_keeps_its_digits(dtype):
    z = np.array([0.6 + 0.8j, 1e10 + 1j, 1e-12 + 3j], dtype)
    np.testing.assert_allclose(jnp.log(z).real, np.log(wide(z)).real, rtol=1e-5)
    np.testing.assert_allclose(jnp.arctanh(z).real, np.arctanh(wide(z)).real, rtol=1e-5)


def test_a_square_neither_cancels_nor_overflows_on_the_diagonals(dtype):
    info = np.finfo(dtype)
    z = plane([1, 1 + info.eps, 3, 3 + 4 * info.eps, info.max**0.55, info.max], dtype)
    exact = ((wide(z).real - z.imag) * (wide(z).real + z.imag)).astype(info.dtype)
    np.testing.assert_allclose(jnp.square(z).real, exact, rtol=2 * info.eps)


def test_division(dtype):
    info = np.finfo(dtype)
    z = plane([0.0, 1.1 * info.tiny, 3 * info.tiny, 1e-9, 2, info.max / 3, info.max / 1.1], dtype)
    x, y = (a.ravel() for a in np.meshgrid(z, z[z != 0]))
    exact = wide(x) / wide(y)
    fits = abs(exact) < info.max
    assert_close(jnp.divide(x[fits], y[fits]), exact[fits], x[fits], y[fits])
    assert (jnp.divide(z, dtype.type(complex(np.inf, np.inf))) == 0).all()


@pytest.mark.parametrize("exponent", [-3, -1, 0.5, -0.5, 0.25 + 1j])
def test_powers(exponent, dtype):
    z = finite_plane(dtype)
    exact = wide(z) ** exponent
    z, exact = (x[(z != 0) & (abs(exact) < np.finfo(dtype).max / 2)] for x in (z, exact))
    # Rounding the logarithm moves the power by as many steps as that is large.
    assert_close(jnp.asarray(z) ** exponent, exact, z, steps=16 + 2 * abs(np.log(wide(z))))


@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("arcsinh", lambda z: 1 / np.sqrt(1 + z * z)),
        ("arcsin", lambda z: 1 / np.sqrt(1 - z * z)),
        ("arctan", lambda z: 1 / (1 + z * z)),
        ("sqrt", lambda z: 0.5 / np.sqrt(z)),
        ("log", lambda z: 1 / z),
        ("abs", lambda z: z.real / abs(z)),
    ],
)
def test_slopes_at_the_ends(name, slope, dtype):
    info = np.finfo(dtype)
    z = plane([4 * info.tiny, 0.5, info.max / 40], dtype)
    _, slopes = fx.jvp(getattr(jnp, name), (z,), (np.ones_like(z),))
    assert_close(slopes, slope(wide(z)), z, steps=1000)
