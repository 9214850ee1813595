"""Special functions and distributions at poles, large arguments and tails, against SciPy."""

from functools import partial

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from ferrax.scipy import special, stats
from numpy import inf

SIZES = [1e-30, 1e-9, 1e-3, 0.5, 3, 40, 1e4, 1e9, 1e25]
SIGNED = [0, *SIZES, *(-x for x in SIZES)]
POLES = [-100.5, -30, -5, -2.5, -1, 0, 0.5, 1, 2, 5, 5.5, 30]
SHARES = [0, 1e-30, 1e-9, 1e-3, 0.3, 0.5 + 2**-20, 0.9, 1 - 2**-20, 1]


def around(means, deviations):
    """Each mean, and points up to six deviations from it."""
    means = np.array(means, float)[:, None]
    return means, means + deviations(means) * np.array([-6, -1, 0, 0.3, 4, 6])


def grid(*axes):
    return np.meshgrid(*axes)


LARGE, NEAR_LARGE = around([50, 1e3, 9e4, 2e5, 1e6], np.sqrt)
FUNCTIONS = [
    ("betaln", grid(POLES, POLES)),
    ("beta", grid([-30, -5, -4.5], [1, 2, 5])),
    ("beta", grid([-100.5, -2.5, 0.5], [-3.5, 0.5, 5.5])),
    ("betaln", grid([1e-30, -0.5, 0.5, 3], [1e-9, 2, 1e9, 1e25])),
    ("betainc", (2 * LARGE, 2 * LARGE, 0.5 + (NEAR_LARGE / LARGE - 1) / 4)),
    ("betainc", grid([1e-9, 2], [1e-3, 1e4, 1e9], SHARES)),
    ("betainc", grid([1e-9, 0.5, 40], [1e-20, 9e-6, 2e-5], SHARES)),
    ("betainc", (6.7, [1.1e-5, 1e-4], 0.9375)),
    ("boxcox", grid([0, 1e-9, 0.5, 1e9, inf], [-2, -1e-9, 0, 1e-15, 0.01, 2])),
    ("comb", grid([30, 1e6, 1e12], [0, 1, 3])),
    ("dawsn", [[*SIGNED, inf]]),
    ("digamma", [[*SIZES, 0, -1e-9, -1, -1000.25, inf]]),
    ("erfcx", [[*SIGNED, inf, -inf]]),
    ("exp1", [[*SIZES, 700]]),
    ("expi", [[*SIGNED[:7], 80, 712, -inf]]),
    ("expn", grid([1, 3, 100, 100_000], [1e-30, 0.5, 3, 70])),
    ("gamma", [[*POLES[1:], 1e-30, -1e-9, 34.5, 171.5, inf]]),
    ("gammainc", (LARGE, NEAR_LARGE[:, 1:-1])),
    ("gammaincc", (LARGE, NEAR_LARGE[:, 1:-1])),
    ("gammainc", grid([*SIZES, inf], [*SIZES, inf])),
    ("gammaincc", grid([*SIZES, 1e-6, 9e-4, inf], [*SIZES, 1, inf])),
    ("gammaln", [[*SIZES, *POLES, inf]]),
    ("hyp1f1", grid([-60, -40.5, -3.25, 25.25, 70], [0.5, 3, 20], [-200, -30, 8, 50])),
    ("hyp1f1", grid([-1.5, 0.5, 3], [1.25, 8.5], [-1e3, -2e3, -1e9])),
    ("hyp1f1", grid([-41, -26], [0.5], [-2e3, -900, 900])),
    ("hyp2f1", grid([-7, 0.25, 6.5], [1, 2.75], [-1.5, 3, 9.25], [-1e6, -3, 0.99, 1 - 2**-20])),
    ("hyp2f1", grid([-2, 0.5], [0, 1.25], [-3, 1, 4.5], [0, 1])),
    ("i0", [[90, -91, 700]]),
    ("i1", [[1e-30, 90, -91, 700]]),
    ("i0e", [SIGNED]),
    ("log_ndtr", [SIGNED]),
    ("logit", [SHARES]),
    ("owens_t", grid([0, 1e-9, 2, 9, inf], [*SIZES[2:], -inf])),
    ("poch", grid([*POLES[1:], 1e9, 1e15], [-2, -0.5, 0, 1, 2])),
    ("polygamma", grid([1, 4, 30], [1e-3, 3, 1e4, 1e9, inf])),
    ("rel_entr", grid([0, 1e-30, 1, 1 + 2**-20, 1e30, np.nan], [0, 1e-30, 1, 1e30])),
    ("spence", [[*SIZES, 1 - 2**-20, 1 + 2**-20]]),
    ("zeta", grid([1 + 2**-20, 2, 50, 1e4, 1e25], [1e-3, 1, 1e9])),
]

BOTH = "logpdf cdf sf logcdf logsf"
DISTRIBUTIONS = [
    ("norm", BOTH, [[*SIGNED, inf, -inf]]),
    ("cauchy", BOTH, [[*SIGNED, inf, -inf]]),
    ("logistic", BOTH, [[*SIGNED, inf, -inf]]),
    ("laplace", "logpdf cdf logcdf", [[-500, -40, 0, 40]]),
    ("expon", BOTH, [[*SIGNED[:7], 500]]),
    ("gumbel_r", BOTH, [[-30, -3, 0, 30, 500]]),
    ("gumbel_l", BOTH, [[30, 3, 0, -30, -500]]),
    *((name, "ppf", [SHARES]) for name in ("cauchy", "expon", "gumbel_l", "gumbel_r", "logistic")),
    ("pareto", BOTH, grid([1, 1.5, 1e9], [1e-3, 2, 20])),
    ("pareto", "ppf", ([1e-8, 1e-7], 2e-6)),
    ("bernoulli", "logcdf", grid([-1, 0, 1, np.nan], [1e-7, 0.5])),
    ("t", "logpdf", grid(SIGNED[::2], [1e-3, 3, 1e9, 1e25, inf])),
    ("gennorm", "logpdf cdf", grid([-9, -1.01, -0.3, 0, 0.9], [0.01, 2, 100])),
    ("gamma", BOTH, (NEAR_LARGE[:, 1:-1], LARGE)),
    ("gamma", BOTH, grid([1e-30, 0.5, 150, 500], [1e-9, 0.5, 8])),
    ("chi2", BOTH, (NEAR_LARGE[:, 1:-1], LARGE)),
    ("beta", BOTH, (0.5 + (NEAR_LARGE / LARGE - 1) / 40, 2 * LARGE, 2 * LARGE)),
    ("beta", BOTH, grid(SHARES[1:-1], [0.01, 3], [0.01, 30])),
    ("truncnorm", BOTH, ([[100.001], [100.01]], 100, [100.02, 101, inf])),
    ("truncnorm", BOTH, (0.5 + 2**-13, 0.5, 0.5 + 2**-11)),
    ("truncnorm", "logcdf logsf", ([-13, -9], -17, -8.5)),
    ("vonmises", "logpdf", grid([0, 1e-4, 3], [1e-9, 50, 1e8])),
    ("wrapcauchy", "logpdf", grid([1e-3, 3], [1e-9, 0.999])),
    ("poisson", "logpmf cdf", (np.round(NEAR_LARGE[:, 1:-1]), LARGE)),
    ("binom", "logpmf", (np.round(NEAR_LARGE), 4 * LARGE, 0.25)),
    ("binom", "logpmf", grid([0, 3, 40], [40, 1e6], [0, 1e-9, 0.5, 1])),
    ("nbinom", "logpmf", (np.round(NEAR_LARGE), LARGE, 0.5)),
    ("nbinom", "pmf", grid([0, 3], [1e-9, 0.5, 3], [1e-9, 0.5, 1])),
    ("betabinom", "logpmf", (np.round(NEAR_LARGE), 2 * LARGE, 1e5, 1e5)),
    ("binom", "logpmf", grid([0], [-1, 5], [-1, 0.5, 2])),
    ("poisson", "entropy", [[1e-3, 0.5, 12, 14, 31, 33, 90]]),
    ("poisson", "logpmf", grid([0, 1], [-2, 0])),
    ("gamma", BOTH, grid([1], [-0.5, 0])),
    ("geom", "logpmf", grid([1, 1e9], [1e-9, 0.5])),
]


def assert_agrees(ours, theirs, arguments, single, floor=0.0):
    with fx.enable_x64(not single):
        arrays = [jnp.asarray(x, float) for x in arguments]
        if ours is special.polygamma:
            arrays[0] = arrays[0].astype(int)
        actual = np.asarray(ours(*arrays))
    with np.errstate(all="ignore"):
        expected = theirs(*(np.asarray(x, float) for x in arrays)).astype(actual.dtype)
    bound = 3e-5 if single else 1e-8
    np.testing.assert_allclose(actual, expected, rtol=bound, atol=max(floor * bound, 1e-37))


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize(("name", "arguments"), FUNCTIONS, ids=[row[0] for row in FUNCTIONS])
def test_functions(name, arguments, single):
    functions = getattr(special, name), getattr(scipy.special, name)
    assert_agrees(*functions, arguments, single, floor=name == "betaln")


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("row", DISTRIBUTIONS, ids=[row[0] for row in DISTRIBUTIONS])
def test_distributions(row, single):
    name, kinds, arguments = row
    for kind in kinds.split():
        functions = (getattr(getattr(module, name), kind) for module in (stats, scipy.stats))
        assert_agrees(*functions, arguments, single, floor=kind in ("logpdf", "logpmf"))


@pytest.mark.parametrize("single", [False, True])
def test_oscillating_functions(single):
    x = np.concatenate([SIZES[:-2], np.linspace(0, 60, 200), [-0.1, -7, -90]])
    for name in ("sici", "fresnel"):
        ours, theirs = getattr(special, name), getattr(scipy.special, name)
        pair = lambda x, f=ours: jnp.stack(f(x)), lambda x, f=theirs: np.stack(f(x))
        assert_agrees(*pair, [[*x, inf, -inf]], single, floor=0.01)
    for top in (0, 3, 70):
        orders = np.arange(top + 1)[:, None]
        pair = partial(special.bessel_jn, v=top), partial(scipy.special.jv, orders)
        assert_agrees(*pair, [x], single, floor=1e-4)
    n, m = (y.reshape(-1, 1) for y in grid([0, 1, 7, 400], [-390, -7, 0, 1, 2]))
    pair = (partial(module.sph_harm_y, n, m) for module in (special, scipy.special))
    assert_agrees(*pair, [[0, 0.01, 1.5, 3, -2], [1, 6, -3, 0, 2]], single, floor=0.01)


@pytest.mark.parametrize("size", [2.0**40, 2.0**80])
def test_huge_parameters_give_the_normal_limit(size):
    """SciPy's own formulas cancel here."""
    z = np.array([-3.0, 0, 1])
    x, log = size + z * size**0.5, scipy.stats.norm.logpdf(z, 0, 1) - np.log(size) / 2
    with fx.enable_x64(True):
        actual = [stats.poisson.logpmf(x, size), stats.gamma.logpdf(x, size)]
        np.testing.assert_allclose(actual, [log, log], rtol=1e-6)
        np.testing.assert_allclose(special.gammainc(size, x), scipy.special.ndtr(z), rtol=1e-4)


def test_distributions_of_vectors_with_large_parameters():
    counts, p = np.array([500_100, 250_000, 249_900]), np.array([0.5, 0.25, 0.25])
    actual = stats.multinomial.logpmf(counts, 10**6, p), stats.dirichlet.logpdf(p, counts)
    expected = (
        scipy.stats.multinomial.logpmf(counts, 10**6, p),
        scipy.stats.dirichlet.logpdf(p, counts),
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_a_sum_that_cancels_is_nan_rather_than_wrong():
    assert np.isnan(special.hyp1f1(-80.5, -2.5, 60.0))


def test_a_large_mean_leaves_the_variance_alone():
    x = np.array([-1.0, 1.0, -1.0, 1.0])
    np.testing.assert_allclose(fx.nn.standardize(x + 1e5), x, rtol=1e-4)
