"""Samplers have SciPy's distributions at extreme parameters, in every dtype."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import random
from numpy import inf
from scipy import stats

COUNT = 20_000
SHARES = np.array([0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999])
DTYPES = ["float32", "float64", "float16", "bfloat16"]


def bell(mean, variance):
    """For parameters at which SciPy's own quantiles are slow or fail."""
    return stats.norm(mean, np.sqrt(variance))


# A sampler, the SciPy distribution of its parameters, and values of these.
FAMILIES = {
    "exponential": (stats.expon, [()]),
    "cauchy": (stats.cauchy, [()]),
    "laplace": (stats.laplace, [()]),
    "logistic": (stats.logistic, [()]),
    "gumbel": (stats.gumbel_r, [()]),
    "maxwell": (stats.maxwell, [()]),
    "lognormal": (stats.lognorm, [(1e-4,), (1,), (20,)]),
    "pareto": (stats.pareto, [(0.1,), (3,), (1e5,)]),
    "rayleigh": (lambda scale: stats.rayleigh(0, scale), [(1e-30,), (1,), (1e30,)]),
    "wald": (
        lambda mean: stats.invgauss(mean) if mean < 1e9 else stats.levy(),
        [(1e-6,), (1,), (1e4,), (1e25,), (inf,)],
    ),
    "weibull_min": (lambda scale, c: stats.weibull_min(c, 0, scale), [(1, 0.1), (1e30, 1e3)]),
    "triangular": (
        lambda a, b, c: stats.triang((b - a) / (c - a), a, c - a),
        [(0, 0, 1), (0, 1e-30, 3e-30), (-1e30, 1e30, 1e30)],
    ),
    "truncated_normal": (
        stats.truncnorm,
        [
            *[(-inf, inf), (0, inf), (3, inf), (4, 5), (6, 40), (-inf, -9), (30, 30.125)],
            *[(-201, -200), (3, 3 + 2**-13), (-(2**-14), 2**-13), (0.5, 0.5 + 2**-15)],
        ],
    ),
    "gamma": (stats.gamma, [(1e-3,), (0.5,), (2e3,), (3e4,), (1e7,), (1e9,), (1e12,)]),
    "loggamma": (stats.loggamma, [(0.02,), (1e8,)]),
    "chisquare": (stats.chi2, [(0.01,), (1e8,), (1e12,)]),
    "beta": (
        lambda a, b: stats.beta(a, b) if a < 1e10 else bell(0.5, 1 / (8 * a)),
        [(0.01, 0.02), (0.5, 1e9), (1e8, 3e8), (1e12, 1e12)],
    ),
    "t": (stats.t, [(0.05,), (3,), (1e9,), (inf,)]),
    "f": (
        lambda a, b: stats.f(a, b) if b < inf else stats.chi2(a, 0, 1 / a),
        [(0.05, 0.05), (1e8, 1e8), (3, inf)],
    ),
    "generalized_normal": (
        lambda p: stats.gennorm(p) if p < 1e5 else stats.uniform(-1, 2),
        [(0.1,), (50,), (1e6,), (inf,)],
    ),
    "binomial": (
        lambda n, p: stats.binom(n, p) if n * p < 1e9 else bell(n * p, n * p * (1 - p)),
        [(1000, 0.25), (1e5, 0.5), (1e7, 0.75), (1e9, 2**-25), (1e12, 2**-38), (2**45, 0.25)],
    ),
}


def assert_follows(samples, reference):
    """The quantiles and the first two moments agree, within sampling error and rounding."""
    info = jnp.finfo(samples.dtype) if samples.dtype.kind not in "iu" else np.finfo(float)
    eps, tiny, most = float(info.eps), float(info.tiny), float(info.max)
    x = np.asarray(samples).astype(float).ravel()
    assert not np.isnan(x).any()
    points = reference.ppf(SHARES)
    slack = eps * abs(points) + tiny
    below = (x < np.minimum(points - slack, most)[:, None]).mean(1)
    within = (x <= np.where(points + slack < most, points + slack, inf)[:, None]).mean(1)
    error = 4.5 * np.sqrt(SHARES * (1 - SHARES) / x.size) + 2 / x.size
    assert ((below <= SHARES + error) | (points < -most)).all(), below
    assert (within >= SHARES - error).all(), within
    with np.errstate(all="ignore"):
        mean, variance, kurtosis = reference.stats("mvk")
    deviation = np.sqrt(variance)
    if -2 < kurtosis < 20 and max(3 * eps * abs(mean), 100 * tiny) < deviation < most / 100 > mean:
        assert abs(x.mean() - mean) < 4.5 * deviation / np.sqrt(x.size) + eps * abs(mean)
        spread = 4.5 * np.sqrt((kurtosis + 2) / x.size) + (eps * mean / deviation) ** 2 / 4
        assert abs(x.var() / variance - 1) < spread


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FAMILIES)
def test_quantiles_and_moments(name, dtype):
    family, cases = FAMILIES[name]
    with fx.enable_x64(dtype == "float64"):
        dtype = getattr(jnp, dtype)
        for seed, parameters in enumerate(cases):
            given = [float(x) for x in parameters]
            if name == "truncated_normal" and jnp.finfo(dtype).bits == 16 and seed > 5:
                continue  # Hardly a half float lies strictly between these bounds.
            samples = getattr(random, name)(random.key(seed), *given, (COUNT,), dtype)
            assert samples.dtype == dtype
            assert_follows(samples, family(*given))


@pytest.mark.parametrize("mean", [1e-3, 9.9, 1e3, 1e5, 1e6, 1e7, 2e9, 1e14])
def test_poisson(mean):
    with fx.enable_x64(mean > 2**31):
        samples = random.poisson(random.key(0), mean, (COUNT,))
    assert_follows(samples, stats.poisson(mean) if mean < 1e8 else bell(mean, mean))
    assert mean < 1 or abs((np.asarray(samples) % 2).mean() - 0.5) < 0.02


def test_each_rate_of_a_mixed_array_has_its_own_distribution():
    means = np.array([0.5, 40, 1e8])
    samples = fx.jit(lambda key: random.poisson(key, means, (COUNT, 3)))(random.key(1))
    for column, mean in zip(samples.T, means, strict=True):
        assert_follows(column, stats.poisson(mean))


@pytest.mark.parametrize("p", [jnp.float32(1e-8), jnp.float16(2**-10), jnp.bfloat16(0.25)])
def test_counts_of_trials_with_small_or_narrow_probabilities(p):
    assert_follows(random.geometric(random.key(0), p, (COUNT,)), stats.geom(float(p)))
    assert_follows(random.binomial(random.key(0), 3001, p, (COUNT,)), stats.binom(3001, float(p)))


@pytest.mark.parametrize("p", [[1, 1e-8, 1e-8], [0.3, 0.7, 1e-7], [0.999999, 1e-6, 0]])
def test_rare_outcomes_after_a_likely_one(p):
    counts = random.multinomial(random.key(0), 1e9, jnp.array(p), shape=(COUNT, 3))
    means = 1e9 * np.array(p)
    np.testing.assert_allclose(np.asarray(counts, float).mean(0), means, 1e-2)


def test_few_samples_from_a_tail_or_at_a_large_rate():
    def draw(key):
        return random.truncated_normal(key, 6.0, 40.0), random.poisson(key, 1e8)

    tails, counts = fx.lax.map(draw, random.split(random.key(0), COUNT))
    np.testing.assert_allclose(tails.mean(), stats.truncnorm(6, 40).mean(), 1e-3)
    np.testing.assert_allclose(np.asarray(counts, float).var(), 1e8, 0.04)


def test_poisson_holds_its_variance_where_single_precision_starts_to_fail():
    counts = random.poisson(random.key(0), 7e4, (2_000_000,))
    np.testing.assert_allclose(np.asarray(counts, float).var(), 7e4, 3e-3)


def test_a_singular_covariance_by_its_eigenvalues():
    cov = np.ones((3, 3))
    samples = random.multivariate_normal(random.key(0), np.zeros(3), cov, (COUNT,), method="eigh")
    np.testing.assert_allclose(np.cov(samples.T), cov, 0.04)


def test_a_multinomial_deals_out_every_trial():
    n, p = 2_000_000_001, np.array([0.5, 0.25, 0.25])
    counts = random.multinomial(random.key(0), n, p, shape=(COUNT, 3), dtype=int)
    assert (np.asarray(counts).sum(1) == n).all()
    assert_follows(counts[:, 1], bell(n / 4, n * 3 / 16))


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: random.poisson(key, 1e10),
        lambda key: random.poisson(key, 300, (9,), "uint8"),
        lambda key: random.geometric(key, 1e-12, (9,)),
        lambda key: random.multinomial(key, 1e10, np.array([0.5, 0.5]), dtype=int),
    ],
)
def test_counts_that_do_not_fit_are_refused(draw):
    for function in (draw, fx.jit(draw)):
        with pytest.raises(OverflowError, match="x64"):
            function(random.key(0))


def test_endless_counts_are_the_greatest_value():
    key = random.key(0)
    assert random.poisson(key, inf) == random.geometric(key, 0.0) == 2**31 - 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_choices_with_half_floats_reach_rare_outcomes(dtype):
    key, dtype, shape = random.key(0), getattr(jnp, dtype), (10 * COUNT,)
    p = jnp.array([2**-12, 1], dtype)
    rare = [
        random.bernoulli(key, p[0], shape),
        random.bernoulli(key, p[0], shape, "high"),
        random.categorical(key, jnp.log(p), shape=shape) == 0,
        random.choice(key, 2, shape, p=p[::-1]) == 1,
    ]
    np.testing.assert_allclose([x.sum() for x in rare], shape[0] * 2**-12, rtol=0.5)
    assert_follows(random.choice(key, 900, shape, p=jnp.ones(900, dtype)), stats.randint(0, 900))


def test_equal_logits_are_equally_likely_however_large():
    samples = random.categorical(random.key(0), jnp.full(8, -1e9), shape=(COUNT,))
    assert_follows(samples, stats.randint(0, 8))


def test_a_uniform_sample_of_zero_is_no_outlier():
    keys = random.split(random.key(1), 1 << 23)
    draws = fx.jit(fx.vmap(random.uniform))(keys)
    key = keys[draws.argmin()]
    assert draws.min() == 0
    assert 5 < random.rayleigh(key, 1.0) < 6 and -17 < random.logistic(key) < -16
    assert -6 < random.truncated_normal(key, -inf, inf) < -5
    assert not random.bernoulli(key, 1e-12)


@pytest.mark.parametrize(
    ("dtype", "span"), [("int32", 3 * 2**29), ("uint32", 3 * 2**30), ("int64", 3 * 2**61)]
)
def test_a_long_range_of_integers_is_even(dtype, span):
    with fx.enable_x64(dtype == "int64"):
        samples = random.randint(random.key(0), (COUNT,), 0, np.array(span, dtype), dtype)
    assert_follows(samples, stats.uniform(0, span))
    assert_follows(np.asarray(samples) % 3, stats.randint(0, 3))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_bounds_further_apart_than_the_dtype_holds(dtype):
    bound = 0.75 * float(np.finfo(dtype).max)
    samples = random.uniform(random.key(0), (2000,), dtype, -bound, bound)
    assert_follows(samples, stats.uniform(-bound, 2 * bound))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_vectors(dtype):
    key, dtype = random.key(0), getattr(jnp, dtype)
    for a in (0.01, 1e8):
        shares = random.dirichlet(key, jnp.array([a, a, 2 * a]), (COUNT,), dtype)
        assert_follows(shares[:, 0], stats.beta(a, 3 * a))
    for p in (0.01, 2.0, 300.0, inf):
        assert_follows(random.ball(key, 1, p, (COUNT,), dtype), stats.uniform(-1, 2))


def test_a_truncated_initializer_in_a_tail():
    weights = fx.nn.initializers.truncated_normal(2.0, lower=7.0, upper=9.0)
    assert_follows(weights(random.key(0), (COUNT,)), stats.truncnorm(7, 9, 0, 2))


@pytest.mark.parametrize(
    ("draw", "at"),
    [
        (lambda key, x: random.truncated_normal(key, x, x + 0.5, (9,)), 8.0),
        (lambda key, x: random.truncated_normal(key, -inf, x, (9,)), -20.0),
        (lambda key, x: random.loggamma(key, x, (9,)).mean(), 1e-3),
        (lambda key, x: random.gamma(key, x, (9,)), 1e10),
        (lambda key, x: random.triangular(key, 0.0, 0.0, x, (9,)), 2.0),
    ],
)
def test_samples_move_with_extreme_parameters(draw, at):
    with fx.enable_x64(True):
        key, step = random.key(0), 1e-5 * at
        rise = draw(key, at + step) - draw(key, at - step)
        slopes = fx.jacrev(draw, 1)(key, at)
        np.testing.assert_allclose(slopes, rise / (2 * step), rtol=5e-3)
