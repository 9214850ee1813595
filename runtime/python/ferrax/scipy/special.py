"""Special functions, applied to each element."""

from ferrax._src import naming as _naming
from ferrax._src.lax.incomplete import betainc
from ferrax._src.lax.incomplete import igamma as gammainc
from ferrax._src.lax.incomplete import igammac as gammaincc
from ferrax._src.lax.special import bessel_i0e as i0e
from ferrax._src.lax.special import bessel_i1e as i1e
from ferrax._src.lax.special import (
    digamma,
    i0,
    i1,
)
from ferrax._src.nn.normalizations import logsumexp
from ferrax._src.scipy.bessel import bessel_jn
from ferrax._src.scipy.elementary import (
    bernoulli,
    beta,
    betaln,
    boxcox,
    boxcox1p,
    comb,
    entr,
    expit,
    factorial,
    gamma,
    gammaln,
    gammasgn,
    kl_div,
    log_softmax,
    loggamma,
    logit,
    multigammaln,
    poch,
    polygamma,
    rel_entr,
    softmax,
    xlog1py,
    xlogy,
    zeta,
)
from ferrax._src.scipy.gauss_hypergeometric import hyp2f1
from ferrax._src.scipy.gaussian import (
    dawsn,
    erf,
    erfc,
    erfcx,
    erfinv,
    log_ndtr,
    ndtr,
    ndtri,
    owens_t,
    wofz,
)
from ferrax._src.scipy.hypergeometric import hyp1f1
from ferrax._src.scipy.legendre import lpmn, lpmn_values, sph_harm_y
from ferrax._src.scipy.oscillatory import fresnel, sici
from ferrax._src.scipy.series import exp1, expi, expn, spence

__all__ = [
    "bernoulli",
    "bessel_jn",
    "beta",
    "betainc",
    "betaln",
    "boxcox",
    "boxcox1p",
    "comb",
    "dawsn",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp1",
    "expi",
    "expit",
    "expn",
    "factorial",
    "fresnel",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "hyp1f1",
    "hyp2f1",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_ndtr",
    "log_softmax",
    "loggamma",
    "logit",
    "logsumexp",
    "lpmn",
    "lpmn_values",
    "multigammaln",
    "ndtr",
    "ndtri",
    "owens_t",
    "poch",
    "polygamma",
    "rel_entr",
    "sici",
    "softmax",
    "spence",
    "sph_harm_y",
    "wofz",
    "xlog1py",
    "xlogy",
    "zeta",
]

_naming.publish(__name__)
