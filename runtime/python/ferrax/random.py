"""Random numbers from explicit keys. A key gives the samples that it gives in JAX.

>>> key, other = fx.random.split(fx.random.key(0))
>>> fx.random.randint(key, (4,), 0, 10).shape
(4,)
"""

from ferrax._src import naming as _naming
from ferrax._src.random.continuous import (
    cauchy,
    double_sided_maxwell,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    maxwell,
    normal,
    pareto,
    rayleigh,
    triangular,
    uniform,
    wald,
    weibull_min,
)
from ferrax._src.random.counts import binomial, geometric, multinomial, poisson
from ferrax._src.random.discrete import (
    bernoulli,
    bits,
    categorical,
    choice,
    permutation,
    rademacher,
    randint,
)
from ferrax._src.random.gamma_family import (
    ball,
    beta,
    chisquare,
    dirichlet,
    f,
    gamma,
    generalized_normal,
    loggamma,
    t,
)
from ferrax._src.random.keys import (
    PRNGKey,
    clone,
    fold_in,
    key,
    key_data,
    key_dtype,
    key_impl,
    split,
    wrap_key_data,
)
from ferrax._src.random.multivariate import multivariate_normal, orthogonal
from ferrax._src.random.truncated import truncated_normal

__all__ = [
    "PRNGKey",
    "ball",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "clone",
    "dirichlet",
    "double_sided_maxwell",
    "exponential",
    "f",
    "fold_in",
    "gamma",
    "generalized_normal",
    "geometric",
    "gumbel",
    "key",
    "key_data",
    "key_dtype",
    "key_impl",
    "laplace",
    "loggamma",
    "logistic",
    "lognormal",
    "maxwell",
    "multinomial",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "pareto",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "rayleigh",
    "split",
    "t",
    "triangular",
    "truncated_normal",
    "uniform",
    "wald",
    "weibull_min",
    "wrap_key_data",
]

_naming.publish(__name__)
