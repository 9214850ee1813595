"""The same key gives JAX's samples."""

# ruff: noqa: E501 - a case is one line

import contextlib

import ferrax
import jax
import numpy as np
import pytest
from expressions import check, check_refused, evaluate, table, uncovered
from ferrax import random
from oracle import agree, uniform, x64

ARRAYS = {
    "k": np.array([0x9E3779B9, 42], "uint32"),
    "x": uniform(4, 5),
    "p": uniform(5, low=0.1, high=0.9),
    "a": np.array([0.05, 0.7, 1.0, 2.5, 40.0], "float32"),
    "cov": np.array([[2, 0.5, 0.3], [0.5, 1, 0.2], [0.3, 0.2, 3]], "float32"),
}

STREAMS = """
[random.key(seed) for seed in (0, -1, 2**31, 2**40 + 3, np.int8(-2), np.uint32(2**32 - 1))], random.PRNGKey(7)
random.split(k), random.split(random.wrap_key_data(k), (3, 1)), random.split(k, 0), random.clone(k)
random.fold_in(k, 2**32 - 1), random.key_data(random.fold_in(random.wrap_key_data(k), k[1]))
random.bits(k), random.bits(k, (3, 5), "uint32"), random.bits(k, [9], "uint8"), random.bits(k, (5,), "uint16")
random.uniform(k), random.uniform(k, (3, 37)), random.uniform(k, (7,), "float16"), random.uniform(k, (7,), jnp.bfloat16)
random.randint(k, (9,), -3, 1000), random.permutation(k, 9), random.bernoulli(k, 0.3, (9,))
"""

EXACT = """
random.randint(k, (4, 2), jnp.array([0, 9]), 5), random.randint(k, (9,), -(2**31), 2**31 - 1), random.randint(k, (), 0, 7.5)
random.randint(k, (9,), -999, 999, "int8"), random.randint(k, (9,), -5, np.uint32(2**32 - 1), "uint32")
random.randint(k, (9,), 0, np.uint32(2**31 + 5)), random.randint(k, (9,), 0, 65536, "uint16"), random.randint(k, (9,), 0, 100_003)
random.bernoulli(k), random.bernoulli(k, p), random.bernoulli(k, p, (6, 5), "high"), random.rademacher(k, (9,))
random.categorical(k, x), random.categorical(k, x, 0, (3, 5)), random.categorical(k, x[:1], shape=(2, 6), mode="high")
random.categorical(k, x, shape=(3, 4), replace=False), random.categorical(k, x, 0, (2, 2, 5), False)
random.permutation(k, 2000), random.permutation(k, x, 1), random.permutation(k, x, independent=True), random.permutation(k, 0)
random.choice(k, 9), random.choice(k, x, (2, 3), axis=1), random.choice(k, 9, (4,), False), random.choice(k, x, (2,), False)
random.choice(k, 5, (40,), p=p), random.choice(k, x, (3,), False, p, -1), random.choice(k, 5, (0,))
random.geometric(k, p, (4, 5)), random.poisson(k, 3.5, (40,)), random.poisson(k, 300, (40,), "int16")
random.poisson(k, jnp.array([0, 1e-3, 9.9, 10, 55, -1, np.nan]), (6, 7))
random.binomial(k, 12, p, (8, 5)), random.binomial(k, jnp.array([[30], [500], [7.5]]), p, (9, 3, 5))
random.binomial(k, jnp.array([5, -1, np.nan, np.inf, 0, 5, 5, 5, 5]), jnp.array([0, 0.5, 0.5, 0.5, 0.5, 1, 2, -1, np.nan]))
random.multinomial(k, 100, p / p.sum()), random.multinomial(k, jnp.array([3, 900]), p / p.sum(), shape=(2, 5), dtype=int)
"""

CLOSE = """
random.normal(k), random.normal(k, (3, 99)), random.normal(k, (9,), complex), random.exponential(k, (99,))
random.cauchy(k, (9,)), random.laplace(k, (99,)), random.logistic(k, (99,)), random.maxwell(k, (9,))
[random.gumbel(k, (99,), mode=mode) for mode in (None, "high", "highest")]
random.truncated_normal(k, -2, 2, (99,)), random.truncated_normal(k, 2.0, 7.0, (3,)), random.truncated_normal(k, 0, np.inf)
random.gamma(k, a, (40, 5)), random.gamma(k, 2), random.loggamma(k, 1e-4, (9,)), random.gamma(k, a[:0])
random.double_sided_maxwell(k, p, 2.0), random.double_sided_maxwell(k, 1.0, p, (2,))
random.generalized_normal(k, 1.5, (9,)), random.ball(k, 3, shape=(4,)), random.ball(k, 2, 1)
random.orthogonal(k, 3), random.orthogonal(k, 2, (2,), m=4), random.orthogonal(k, 3, (), complex, 2)
random.multivariate_normal(k, x[:, :3], cov @ cov.T, (2, 4))
"""

SMOOTH = """
random.uniform(k, (4, 5), minval=x, maxval=a + 2), random.truncated_normal(k, x, x + p), random.lognormal(k, p)
random.pareto(k, a + 1), random.rayleigh(k, a), random.wald(k, p, (9, 5)), random.weibull_min(k, a, p + 1, (5,))
random.triangular(k, x, x + p, 3.0), random.permutation(k, x), random.choice(k, x, (6,))
random.gamma(k, a, (3, 5)), random.loggamma(k, a)
random.beta(k, a, p), random.dirichlet(k, a, (2,))
random.chisquare(k, a), random.t(k, a + 1), random.f(k, a + 1, 3.0)
"""

REFUSED = """
random.key(1.5)
random.key(k)
random.key(random.key(0))
random.key(2**64)
random.key(0, impl="other")
random.split(0)
random.split(random.split(k))
random.normal(random.split(random.key(0)))
random.normal(x)
random.normal((3,), k)
random.normal(k, (2.0,))
random.normal(k, (), int)
random.bits(k, (), int)
random.fold_in(k, k)
random.wrap_key_data(k[:1])
random.randint(k, (), 0, 5, float)
random.randint(k, (3,), 0, jnp.arange(5))
random.bernoulli(k, 1)
random.gamma(k, x, (5,))
random.gumbel(k, mode="best")
random.permutation(k, 2.5)
random.choice(k, 3, (4,), False)
random.choice(k, 3, p=p)
random.choice(k, 3, 2)
random.choice(k, 0)
random.categorical(k, p, shape=(6,), replace=False)
random.dirichlet(k, 1.0)
random.multivariate_normal(k, p, cov)
fx.jit(lambda n: random.permutation(k, n))(3)
fx.jit(lambda n: random.normal(k, (n,)))(3)
"""


@contextlib.contextmanager
def streams(partitionable):
    with ferrax.threefry_partitionable(partitionable), jax.threefry_partitionable(partitionable):
        yield


@table(STREAMS)
@pytest.mark.parametrize("partitionable", [True, False])
@pytest.mark.parametrize("wide", [False, True])
def test_streams_bit_for_bit(source, partitionable, wide):
    with streams(partitionable), x64(wide):
        check(source, ARRAYS, 0)


@table(EXACT)
def test_exact_samples(source):
    check(source, ARRAYS, 0, weak=True)


def test_bounds_round_as_in_jax():
    """Against JAX with its optimizations, which fuse the product and the sum."""

    def draw(fx, k, x):
        return [
            fx.random.uniform(k, *rest)
            for rest in [((4, 5), float, x, 2.5), (99, float, -3, 0.1), ((0, 2),)]
        ]

    agree(draw, ARRAYS["k"], ARRAYS["x"], tolerance=0)


@table(CLOSE)
def test_close_samples(source):
    check(source, ARRAYS, weak=True)


@table(SMOOTH)
def test_gradients(source):
    check(source, ARRAYS, 1e-4, gradient=True)


def test_gamma_and_counts_in_old_streams_of_64_bits():
    source = "random.gamma(k, a), random.normal(k, (9,)), random.binomial(k, 90, 0.4, (9,))"
    with streams(False), x64():
        check(source, ARRAYS, 1e-9)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_normals(dtype):
    check(f"random.normal(k, (300,), jnp.{dtype})", ARRAYS)


@pytest.mark.parametrize("method", ["svd", "eigh"])
def test_other_square_roots_give_the_covariance(method):
    cov = ARRAYS["cov"]
    samples = random.multivariate_normal(random.key(0), np.zeros(3), cov, (50_000,), method=method)
    np.testing.assert_allclose(np.cov(samples.numpy().T), cov, atol=0.06)


@table(REFUSED)
def test_misuse(source):
    check_refused(source, ARRAYS)


@pytest.mark.parametrize("make", [random.key, random.PRNGKey])
@pytest.mark.parametrize("sampler", [random.uniform, random.normal, random.bits])
def test_a_sampler_is_one_kernel(make, sampler):
    program = ferrax.make_jaxpr(lambda seed: sampler(make(seed), (512, 300)))(7)
    assert program._staged.program.plan().startswith("1 of 1 kernels")


def test_mapping_over_keys():
    agree(
        lambda fx: fx.vmap(lambda k: fx.random.gamma(k, 0.5, (2,)))(
            fx.random.split(fx.random.key(1), 4)
        )
    )
    agree(
        lambda fx: fx.vmap(lambda k: fx.random.poisson(k, 20.0, (2,)))(
            fx.random.split(fx.random.key(1), 4)
        )
    )


def test_generators_are_named():
    source = "random.key_impl(random.key(0, dtype=random.key_dtype())), str(random.key_dtype())"
    assert evaluate(ferrax, source, {}) == evaluate(jax, source, {})
    with pytest.raises(NotImplementedError, match="rbg"):
        random.key(0, impl="rbg")


@pytest.mark.parametrize("use", [random.normal, random.split, ferrax.jit(random.key_data)])
def test_legacy_keys_can_be_warned_of_or_refused(use):
    legacy, expected = random.PRNGKey(0), use(random.PRNGKey(0))
    with ferrax.legacy_prng_key("warn"), pytest.warns(UserWarning, match="legacy uint32 key"):
        np.testing.assert_array_equal(use(legacy), expected)
    with ferrax.legacy_prng_key("error"):
        with pytest.raises(ValueError, match="jax_legacy_prng_key"):
            use(legacy)
        with pytest.raises(TypeError, match="needs a random key"):
            use(np.zeros(2, "float32"))
        assert use(random.wrap_key_data(legacy)).shape[:1] == expected.shape[:1]
    np.testing.assert_array_equal(use(legacy), expected)


def test_every_name_of_jax_has_a_case():
    assert set(random.__all__) == {name for name in dir(jax.random) if name[0] != "_"} - {
        "random_gamma_p"
    }
    assert uncovered(random, "random", STREAMS, EXACT, CLOSE, SMOOTH) == {"key_dtype", "key_impl"}
