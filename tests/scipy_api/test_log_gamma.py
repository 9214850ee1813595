"""lgamma, digamma, and the sums of them that likelihoods are made of."""

import functools

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from ferrax.scipy import special, stats
from oracle import agree, assert_same, uniform, x64

DTYPES = ["float32", "float64"]
ROOT = 1.4616321449683622


def units_off(found, exact):
    """In units of the last place."""
    return (abs(np.asarray(found) - exact) / np.spacing(abs(exact).astype(found.dtype))).max()


def test_digamma_keeps_its_digits_near_its_zero():
    steps = np.geomspace(1e-7, 1, 500)
    x = np.concatenate([ROOT + steps, ROOT - steps, np.geomspace(1e-30, 1e38, 5000)]).astype("f4")
    assert units_off(special.digamma(x), scipy.special.digamma(x.astype("f8"))) < 5
    with x64():
        assert_same(special.digamma(ROOT), np.float64(-9.241265521729427e-17), tolerance=1e-15)
        wide = np.concatenate([x.astype("f8"), [1e-300, 1e300]])
        assert units_off(special.digamma(wide), scipy.special.digamma(wide)) < 8


def test_lgamma_keeps_its_digits_near_its_zeros():
    steps = np.geomspace(1e-7, 0.9, 500)
    x = np.concatenate([zero + sign * steps for zero in (1, 2) for sign in (1, -1)]).astype("f4")
    assert units_off(special.gammaln(x), scipy.special.gammaln(x.astype("f8"))) < 6
    assert not np.signbit(special.gammaln(np.float32([1, 2]))).any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_slope_of_digamma_is_the_first_polygamma(dtype):
    x = np.concatenate([uniform(200, low=-9, high=30), [1e-9, 1e9, 0, -2, np.inf]]).astype(dtype)
    with x64():
        general = fx.lax.polygamma(np.ones_like(x), x)
        assert_same(special.polygamma(1, x), general)
        assert_same(fx.vmap(fx.grad(fx.grad(special.gammaln)))(x), general)
        assert_same(special.polygamma(0, x), special.digamma(x), tolerance=0)


LIKELIHOODS = {
    "nbinom": lambda stats, k, a, b: stats.nbinom.logpmf(k, a, a / (a + b)),
    "binom": lambda stats, k, a, b: stats.binom.logpmf(k, 40.0, a / (a + b)),
    "betabinom": lambda stats, k, a, b: stats.betabinom.logpmf(k, 40.0, a, b),
    "poisson": lambda stats, k, a, b: stats.poisson.logpmf(k, a + b),
    "gamma": lambda stats, k, a, b: stats.gamma.logpdf(k + 0.5, a, scale=b / 9),
    "beta": lambda stats, k, a, b: stats.beta.logpdf((k + 1) / 42, a, b),
    "t": lambda stats, k, a, b: stats.t.logpdf(k, a, b),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_two_derivatives_of_a_likelihood_match_its_differences(name):
    k = np.floor(uniform(300, low=0, high=41, dtype="f8"))
    point = uniform(300, 2, low=0.2, high=40, dtype="f8")
    with x64():
        function = lambda k, point: LIKELIHOODS[name](stats, k, *point)  # noqa: E731
        for _ in range(2):
            values, function = fx.jit(fx.vmap(function)), fx.jacrev(function, 1)
            changes = [values(k, point + h) - values(k, point - h) for h in 1e-5 * np.eye(2)]
            found = fx.jit(fx.vmap(function))(k, point)
            np.testing.assert_allclose(found, np.stack(changes, -1) / 2e-5, 1e-6, 1e-8)


@pytest.mark.parametrize("name", ["nbinom", "binom", "betabinom", "poisson"])
def test_counts_outside_the_support_add_nothing_to_a_gradient(name):
    def gradient(k):
        return fx.grad(lambda p: jnp.exp(LIKELIHOODS[name](stats, k, *p)).sum())(jnp.ones(2) * 2)

    assert_same(gradient(np.float32([3, -1, -2, -3, -4, -50])), gradient(np.float32([3])))


def test_the_slope_of_a_nearly_poisson_likelihood_keeps_its_digits():
    slope = fx.grad(functools.partial(stats.nbinom.logpmf, 3.0))
    single = slope(jnp.float32(1e5), jnp.float32(1 - 2**-14))
    with x64():
        assert_same(single, slope(1e5, 1 - 2**-14).astype("float32"), tolerance=1e-5)


@pytest.mark.parametrize("name", ["logaddexp", "logaddexp2"])
def test_long_sums_of_exponentials(name):
    x = uniform(6, 101, low=-30, high=30) + np.float32([[0], [1e3], [-1e3], [0], [0], [0]])
    x[3], x[4, 7], x[5, 9] = -np.inf, np.inf, np.nan
    agree(lambda lib, x: getattr(lib.numpy, name).reduce(x, 1), x)
    agree(lambda lib, x: getattr(lib.numpy, name).reduce(x.T, where=x.T < 20, initial=1.0), x[:4])
    agree(lambda lib, x: lib.grad(getattr(lib.numpy, name).reduce)(x), x[0])


@pytest.mark.parametrize("length", [5, 70])
def test_sums_of_exponentials_keep_small_digits_and_the_slopes_of_infinities(length):
    total, rest = jnp.logaddexp.reduce, length - 2
    certain = np.float32([0, -np.inf] + [-50] * rest)
    np.testing.assert_allclose(total(certain), rest * np.exp(-50), rtol=1e-5)
    assert fx.grad(total)(np.float32([np.inf] * 2 + [3] * rest)).tolist() == [0.5] * 2 + [0] * rest
    tied = np.float32([2, 2] + [1] * rest)
    shares = scipy.special.softmax(tied)
    assert_same(fx.hessian(total)(tied), np.diag(shares) - np.outer(shares, shares))
