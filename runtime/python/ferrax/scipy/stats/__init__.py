"""Probability distributions, each a module of functions, and statistics of samples.

>>> round(float(norm.cdf(1.0, loc=1.0, scale=2.0)), 3)
0.5
"""

from ferrax._src import naming as _naming
from ferrax._src.scipy.multivariate import dirichlet, gaussian_kde, multinomial, multivariate_normal
from ferrax._src.scipy.summaries import mode, rankdata, sem
from ferrax._src.scipy.univariate import (
    bernoulli,
    beta,
    betabinom,
    binom,
    cauchy,
    chi2,
    expon,
    gamma,
    gennorm,
    geom,
    gumbel_l,
    gumbel_r,
    laplace,
    logistic,
    nbinom,
    norm,
    pareto,
    poisson,
    t,
    truncnorm,
    uniform,
    vonmises,
    wrapcauchy,
)

__all__ = [
    "bernoulli",
    "beta",
    "betabinom",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "gaussian_kde",
    "gennorm",
    "geom",
    "gumbel_l",
    "gumbel_r",
    "laplace",
    "logistic",
    "mode",
    "multinomial",
    "multivariate_normal",
    "nbinom",
    "norm",
    "pareto",
    "poisson",
    "rankdata",
    "sem",
    "t",
    "truncnorm",
    "uniform",
    "vonmises",
    "wrapcauchy",
]

_naming.publish(__name__)
