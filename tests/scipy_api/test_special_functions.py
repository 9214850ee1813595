"""Special functions against SciPy over wide ranges, and against JAX at ordinary points."""

import ferrax as fx
import numpy as np
import pytest
import scipy.special
from ferrax.scipy import special
from oracle import agree, staged, uniform, x64
from scipy_cases import find

POSITIVE = np.array([1e-6, 0.01, 0.4, 0.99, 1, 1.3, 2, 4.4, 7.9, 9.9, 10.1, 19.5, 21, 33.3])
LARGE = np.array([*POSITIVE, 45, 200, 3000])
REAL = np.array([*(-POSITIVE[1:] - 0.03), 0, *POSITIVE])
SHARES = np.array([0, 1e-30, 1e-8, 1e-3, 0.017, 0.02, 0.3, 0.5, 0.75, 0.99, 1 - 2**-20, 1])
EDGES = np.array([0, np.inf, np.nan])
PLANE = (REAL[::3, None] / 7 + 1j * REAL[1::4] / 6).ravel()
FEW = np.array([0.3, 1, 2, 7.5])
ORDERS = np.array([0, 1, 2, 5])

GRIDS = [
    ("beta", POSITIVE, REAL[REAL != 0][::3]),
    ("betainc", LARGE[1::2], LARGE[2::2], SHARES),
    ("betaln", LARGE, LARGE),
    ("boxcox", POSITIVE, [-1.5, 0, 0.5]),
    ("boxcox1p", POSITIVE, [-1.5, 0, 0.5]),
    ("comb", [0.0, 3, 20], [0.0, 2, 3, 9]),
    ("dawsn", REAL),
    ("digamma", [*REAL[REAL != 0], 3000, np.inf]),
    ("entr", [*REAL, np.nan]),
    ("erf", REAL),
    ("erfc", REAL),
    ("erfcx", [*REAL[REAL > -5], 3000, *EDGES]),
    ("erfcx", PLANE / 2),
    ("erfinv", SHARES),
    ("exp1", [*POSITIVE, *EDGES]),
    ("expi", [*REAL, 39, 45, *EDGES]),
    ("expit", REAL),
    ("expn", ORDERS, [*POSITIVE, *EDGES]),
    ("factorial", [-1.0, 0, 1, 5, 20]),
    ("gamma", REAL[REAL > -20]),
    ("gamma", [*PLANE, 0, -2]),
    ("gammainc", [*LARGE, 0], [*LARGE, *EDGES]),
    # Below an order of 0.01, this is 1 minus a number near 1, and loses digits.
    ("gammaincc", [*LARGE[1:], 0], [*LARGE, *EDGES]),
    ("gammaln", REAL),
    ("gammasgn", [*REAL, -2, np.nan]),
    ("hyp1f1", [-2, *FEW], FEW, REAL[3:-3]),
    ("hyp2f1", [-2, *FEW[:2]], FEW[1:], [0.5, 3], [-30, -1, 0, 0.4, 0.95]),
    ("i0", REAL),
    ("i0e", [*REAL, 3000, *EDGES]),
    ("i1", REAL),
    ("i1e", [*REAL, -3000, *EDGES]),
    ("kl_div", [*FEW, 0], [*FEW, 0, -1]),
    ("log_ndtr", [*REAL, -3000, -np.inf, *EDGES]),
    ("loggamma", POSITIVE),
    ("loggamma", PLANE),
    ("logit", SHARES),
    ("ndtr", REAL),
    ("ndtri", [*SHARES, *np.logspace(-37, -1.7, 40), -1, 2]),
    ("owens_t", [*REAL[2::3], np.inf], [*REAL[1::3], 0, np.inf]),
    ("poch", [*FEW, -2.5, -3, 0], [0, 1, 2, 4.25]),
    ("polygamma", ORDERS, REAL[abs(REAL) > 0.1]),
    ("rel_entr", [*FEW, 0], [*FEW, 0, -1]),
    ("spence", [*LARGE, 0]),
    ("wofz", PLANE),
    ("xlog1py", [0, *FEW], [-1, np.nan, *FEW]),
    ("xlogy", [0, *FEW], [0, np.nan, *FEW]),
    ("zeta", [1, 1.1, 2, 3, 12.5], LARGE[1:]),
]
IDS = [row[0] for row in GRIDS]
INTEGER_FIRST = {"expn", "polygamma"}
OTHERS = {
    "bernoulli": lambda f, x: f(3),
    "bessel_jn": lambda f, x: f(x + 3, v=3),
    "fresnel": lambda f, x: f(3 * x),
    "log_softmax": lambda f, x: f(x, axis=0),
    "logsumexp": lambda f, x: f(x, 1),
    "lpmn": lambda f, x: f(3, 3, x[0] / 2),
    "lpmn_values": lambda f, x: f(3, 3, x[0] / 2, True),
    "multigammaln": lambda f, x: f(x + 4, 3),
    "sici": lambda f, x: f(5 * abs(x)),
    "softmax": lambda f, x: f(x),
    "sph_harm_y": lambda f, x: f(np.arange(4), np.array([0, -1, 1, 3]), abs(x[0]), x[1], n_max=3),
}


def test_every_function_has_a_case():
    assert set(special.__all__) == {*IDS, *OTHERS}


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("row", GRIDS, ids=IDS)
def test_values_against_scipy(row, single):
    name, *axes = row
    grid = np.meshgrid(*axes)
    with fx.enable_x64(not single):
        arrays = [fx.numpy.asarray(x) for x in grid]
        actual = getattr(special, name)(*arrays)
    exact = [np.asarray(x).astype(wide.dtype) for x, wide in zip(arrays, grid, strict=True)]
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(*exact).astype(actual.dtype)
    assert actual.dtype == arrays[-1].dtype
    # The absolute part is for results that are flushed to zero, or are differences that cancel.
    cancels = name in ("betaln", "gammaln", "kl_div", "loggamma", "hyp1f1", "digamma", "dawsn")
    bound = 3e-5 if single else 2e-11
    np.testing.assert_allclose(actual, expected, rtol=bound, atol=bound / 10 if cancels else 1e-37)


def ordinary(name, count):
    points = [uniform(5, low=0.1, high=0.9, dtype="float64", seed=i) for i in range(count)]
    if name in INTEGER_FIRST:
        points[0] = np.arange(5)
    return [points[0] + 1, *points[1:]] if name in ("zeta", "comb", "betainc") else points


@pytest.mark.parametrize("name", dict.fromkeys(IDS))
def test_values_against_jax(name):
    points = ordinary(name, len(GRIDS[IDS.index(name)]) - 1)
    points = [x.astype("float32") if x.dtype.kind == "f" else x for x in points]
    agree(lambda lib, *xs: staged(lib, find(lib, f"special:{name}"))(*xs), *points)


@pytest.mark.filterwarnings("ignore:jax.scipy.special.lpmn")
@pytest.mark.parametrize("name", OTHERS)
def test_functions_of_whole_arrays(name):
    def run(library, x):
        return staged(library, lambda x: OTHERS[name](find(library, f"special:{name}"), x))(x)

    with x64():
        agree(run, uniform(3, 4, dtype="float64"))


@pytest.mark.parametrize("name", dict.fromkeys(IDS))
def test_derivatives_against_differences(name):
    """In each argument, under vmap and jit. The last argument also has a second derivative."""
    count = len(GRIDS[IDS.index(name)]) - 1
    points, step = ordinary(name, count), 1e-6

    def function(*xs):
        return getattr(special, name)(*xs).real

    with fx.enable_x64(True):
        checks = [(function, i) for i in range(name in INTEGER_FIRST, count)]
        for f, i in [*checks, (fx.grad(function, count - 1), count - 1)]:
            high, low = (
                np.asarray(fx.vmap(f)(*points[:i], points[i] + h, *points[i + 1 :]))
                for h in (step, -step)
            )
            slopes = fx.jit(fx.vmap(fx.grad(f, i)))(*points)
            np.testing.assert_allclose(slopes, (high - low) / (2 * step), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", sorted(OTHERS.keys() - {"bernoulli"}))
def test_whole_arrays_are_mapped_and_differentiated(name):
    def function(x):
        leaves = fx.tree.leaves(OTHERS[name](getattr(special, name), x))
        return sum(fx.numpy.sin(y.real).sum() for y in leaves)

    x, direction = (uniform(2, 3, 4, dtype="float64", seed=seed) for seed in (0, 1))
    with fx.enable_x64(True):
        with fx.numpy_dtype_promotion("strict"), fx.numpy_rank_promotion("raise"):
            slopes = (fx.vmap(fx.grad(function))(x) * direction).sum((1, 2))
        high, low = (np.array([function(row) for row in x + h * direction]) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes, (high - low) / 2e-6, rtol=1e-6, atol=1e-7)


def test_bernoulli_numbers_are_exact():
    with fx.enable_x64(True):
        assert special.bernoulli(12)[4::4].tolist() == [-1 / 30, -1 / 30, -691 / 2730]
        assert special.bernoulli(260)[-1] == -np.inf


def test_the_slope_in_a_whole_order_where_the_continued_fraction_ends():
    a, x, step = np.array([1.0, 2, 3]), np.array([2.5, 4, 30]), 1e-6
    expected = (scipy.special.gammaincc(a + step, x) - scipy.special.gammaincc(a - step, x)) / (
        2 * step
    )
    with fx.enable_x64(True):
        np.testing.assert_allclose(fx.vmap(fx.grad(special.gammaincc))(a, x), expected, rtol=1e-7)


def test_slopes_of_hyp2f1_where_its_parameters_are_degenerate():
    points = np.array([[0.5, 0.5, 1, 0.99], [2, 1.5, 2, 0.95], [0, 1.5, 2, 0.95], [-2, 1, 3, -9]]).T
    with fx.enable_x64(True):
        for i, slopes in enumerate(fx.vmap(fx.grad(special.hyp2f1, (0, 1, 2)))(*points)):
            step = 1e-4 * np.eye(4)[i, :, None]
            high, low = (scipy.special.hyp2f1(*points + h) for h in (step, -step))
            np.testing.assert_allclose(slopes, (high - low) / 2e-4, rtol=1e-5)
        hessian = fx.hessian(lambda p: special.hyp2f1(*p))(points[:, 0])
        np.testing.assert_allclose(hessian, hessian.T, rtol=1e-10)


def test_hyp2f1_where_only_the_other_series_keeps_its_digits():
    points = np.array([[18.745, -16.51, -10.087, 0.415], [19.303, -17.48, -11.723, 0.473]]).T
    with fx.enable_x64(True):
        np.testing.assert_allclose(special.hyp2f1(*points), scipy.special.hyp2f1(*points), 1e-9)


def test_legendre_functions_of_high_degree_stay_in_range():
    z = np.array([0.999, -1, 0.3])
    with fx.enable_x64(True):
        # By the addition theorem, the squares of all harmonics of one degree have a known sum.
        squares = np.asarray(special.lpmn_values(1500, 1500, z, True)[:, -1]) ** 2
        np.testing.assert_allclose(2 * squares.sum(0) - squares[0], 3001 / (4 * np.pi), 1e-9)
        log = np.log(np.arange(1, 400, 2) * np.sqrt(1 - z[0] ** 2)).sum()
        np.testing.assert_allclose(special.lpmn_values(200, 200, z, False)[-1, -1, 0], np.exp(log))


def test_bessel_functions_are_smooth_at_zero():
    first = [fx.grad(f) for f in (special.i0, special.i1)]
    np.testing.assert_allclose([f(0.0) for f in [*first, *map(fx.grad, first)]], [0, 0.5, 0.5, 0])
