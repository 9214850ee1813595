"""Derivatives where a formula is 0 / 0 or 0 * inf, but the function is smooth."""

# ruff: noqa: E501 - a case is one line

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from expressions import table
from ferrax.scipy import special, stats

# Each is differentiated at x = 0, from the right.
SMOOTH_AT_ZERO = """
(x ** jnp.arange(4.0)).sum() + (x ** jnp.arange(4)).sum() + jnp.float_power(x, 0) + fx.lax.pow(x, 1.0)
((x + 0j) ** jnp.arange(4.0)).sum().real
0.0 ** (x + 2) + jnp.inf ** (x - 2)
jnp.polyval(v, x) + jnp.vander(x[None], 4).sum()
special.logsumexp(v, b=jnp.array([0.6, x, 0.4]))
special.logsumexp(jnp.array([x, 1e3, jnp.inf, -jnp.inf, 1]), b=jnp.array([1, 0, 0, 1, 1]))
special.logsumexp(v, b=jnp.array([-0.6, x, 0.1]), return_sign=True)[0]
jnp.logaddexp(special.logsumexp(v * x - jnp.inf), x)
jnp.logaddexp(jnp.logaddexp(x - jnp.inf, -jnp.inf), x) + fx.lax.cumlogsumexp(jnp.array([-jnp.inf, -jnp.inf, 0]) + x)[-1]
special.xlogy(0.0, x) + special.xlog1py(0.0, x - 1) + special.rel_entr(0.0, x) + special.kl_div(0.0, x)
special.kl_div(1 + x, 1.0) + special.rel_entr(2.0, 2 + x) + special.logit(0.5 + x)
special.boxcox(3.0, x) + special.boxcox1p(0.5, x + 1e-13) + special.boxcox(1 + x, 2.0)
jnp.sinc(x) + jnp.sinc(x + 1e-12) + special.spence(1 + x) + special.dawsn(x)
special.betaln(3 + x, 3.0) + special.beta(20.0, 20 + x)
special.poch(x, 2.0) + special.poch(x - 2, 5.0) + special.poch(3.0, x)
special.gammaincc(x + 1e-4, 0.5) + special.gammainc(1e6 + 1e3 * x, 1e6)
special.hyp1f1(x - 6, 2.0, 9.0) + special.hyp1f1(2.0, 3.0, x) + special.hyp1f1(x, 1.0, -2.0)
special.i1(x) + special.i0(x) + special.log_ndtr(x) + special.erfcx(x)
stats.bernoulli.logpmf(0, x) + stats.bernoulli.logpmf(1, 1 - x) + stats.geom.logpmf(1, 1 - x)
stats.binom.logpmf(0, 5, x) + stats.binom.logpmf(5, 5, 1 - x) + stats.nbinom.logpmf(0, 3, 1 - x)
stats.poisson.logpmf(0, x) + stats.gamma.logpdf(x, 1.0) + stats.beta.logpdf(x, 1.0, 3.0)
stats.poisson.logpmf(50, 50 + x) + stats.gamma.logpdf(20.0, 21 + x) + stats.beta.logpdf(0.5, 20 + x, 20.0)
stats.multinomial.logpmf(jnp.array([0, 3]), 3, jnp.array([x, 1 - x]))
stats.gennorm.cdf(x, 2.0) + stats.t.logpdf(x, 3.0) + stats.cauchy.ppf(0.5 + x) + stats.laplace.cdf(x)
stats.truncnorm.logcdf(1 + x, 0.0, jnp.inf) + stats.gamma.logsf(1 + x, 2.0) + stats.vonmises.logpdf(1.0, x)
jnp.prod(v * jnp.array([x, 1, 1])) + jnp.cumprod(jnp.array([2, x, x, 3])).sum()
jnp.hypot(1 + x, 1.0) + jnp.hypot(x, 2.0) + jnp.ldexp(x, 3) + jnp.arctan2(x, 1.0)
fx.nn.softplus(x) + fx.nn.log_sigmoid(x) + fx.nn.mish(x) + fx.nn.softplus(x + 1e3)
"""
# The second derivatives of these are NaN there.
SLOPED_AT_ZERO = """
special.gammainc(1.0, x) + special.gammaincc(2.0, x)
special.betainc(1.0, 3.0, x) + special.betainc(2.0, 1.0, 1 - x)
jnp.linalg.det(jnp.diag(jnp.array([x, 2, 3, 4]))) + jnp.linalg.norm(jnp.array([x, 2]), 3)
jnp.arctan2(1e-200 * (1 + x), 2e-200) + jnp.arctan2(1e200, 1e200 * (2 + x)) + jnp.arcsinh(1e200 * (1 + x))
"""


@table(SMOOTH_AT_ZERO, SLOPED_AT_ZERO)
def test_derivatives_against_differences(source):
    scope = {"fx": fx, "jnp": jnp, "special": special, "stats": stats}

    def function(x):
        return eval(source, scope | {"x": jnp.asarray(x), "v": jnp.array([0.3, -0.2, 1.1])})

    with fx.enable_x64(True):
        step = 1e-4
        values = np.array([function(k * step) for k in range(4)])
        first, second = values @ [-11, 18, -9, 2] / 6 / step, values @ [2, -5, 4, -1] / step**2
        slope = fx.grad(function)
        np.testing.assert_allclose([slope(0.0), fx.jacfwd(function)(0.0)], first, 1e-6, 1e-7)
        if source in SMOOTH_AT_ZERO:
            np.testing.assert_allclose(fx.jacfwd(slope)(0.0), second, 1e-3, 1e-3)


@pytest.mark.parametrize("function", [jnp.logaddexp, jnp.logaddexp2])
def test_an_infinite_term_takes_the_whole_slope(function):
    slopes = fx.vmap(fx.grad(function, (0, 1)), (None, 0))(jnp.inf, jnp.array([-jnp.inf, 1, 200]))
    np.testing.assert_array_equal(slopes, [[1, 1, 1], [0, 0, 0]])


@pytest.mark.parametrize("powers", ["int32", "float16"])
def test_a_polynomial_has_a_slope_where_the_reciprocal_overflows(powers):
    slope = fx.grad(lambda x: (x ** jnp.arange(4, dtype=powers)).sum())(jnp.float16(1e-5))
    assert slope == 1


@pytest.mark.parametrize(
    ("function", "at"),
    [
        (jnp.sinc, 1e-5),
        (jnp.arcsin, 1 - 2**-13),
        (special.i0e, 1e6),
        (lambda x: jnp.logaddexp(x, 2.0**26), 2.0**26),
        (lambda power: special.boxcox(3.0, power), 1e-7),
        (lambda mean: stats.poisson.logpmf(2**20 + 2**10, mean), 2.0**20),
        (lambda a: stats.truncnorm.logpdf(50.125, a, 51.0), 50.0),
        (lambda z: special.poch(z, 2.0), 1e9),
        (lambda a: stats.gamma.logsf(200.0, a), 2.0),
    ],
)
def test_single_precision_slopes_whose_terms_cancel(function, at):
    slopes = [fx.grad(function)(at), fx.jit(fx.grad(function))(jnp.float32(at))]
    with fx.enable_x64(True):
        np.testing.assert_allclose(slopes, float(fx.grad(function)(at)), rtol=2e-5)
