"""Distributions of vectors, and kernel density estimates."""

import math
from collections.abc import Callable
from typing import Any, Self

from ferrax._core import Array, operand, promote
from ferrax._src.base.pytree_nodes import register_pytree_node_class
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact, refuse_complex
from ferrax._src.lax.log_gamma import HALF_LOG_TAU
from ferrax._src.lax.special import in_double, lgamma
from ferrax._src.linalg.common import choose, diagonal, refuse
from ferrax._src.linalg.decompositions import cholesky
from ferrax._src.linalg.factors import solve_triangle
from ferrax._src.linalg.solving import inv
from ferrax._src.nn.normalizations import logsumexp
from ferrax._src.numpy import api as jnp
from ferrax._src.random import discrete, keys, multivariate
from ferrax._src.scipy.distribution import module_of
from ferrax._src.scipy.elementary import xlogy
from ferrax._src.scipy.gaussian import ndtr
from ferrax._src.transforms.fused import fused


@fused("allow_singular")
def _normal_logpdf(
    x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: None = None
) -> Array:
    """The logarithm of the normal density of vectors. A scalar `cov` is each element's variance."""
    refuse("multivariate_normal", allow_singular=allow_singular)
    point, center, spread = promote("multivariate_normal", x, mean, cov, to="inexact")
    offset = point - center
    if not center.ndim or not spread.ndim:
        terms = -0.5 * (offset * offset / spread + jnp.log(spread)) - HALF_LOG_TAU
        return jnp.sum(terms, -1) if center.ndim else terms
    n = center.shape[-1]
    if spread.shape[-2:] != (n, n):
        raise ValueError(
            f"a mean of shape {center.shape} cannot have a covariance of shape {spread.shape}."
        )
    root = cholesky(spread)
    white = solve_triangle(root, offset[..., None], lower=True)[..., 0]
    return (
        -0.5 * jnp.sum(white * white, -1) - n * HALF_LOG_TAU - jnp.sum(jnp.log(diagonal(root)), -1)
    )


def _normal_pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The normal density of vectors. A scalar `cov` is each element's variance."""
    return jnp.exp(_normal_logpdf(x, mean, cov))


@fused()
def _dirichlet_logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the Dirichlet density of shares along axis 0. The last may be left out."""
    shares, weights = promote("dirichlet", x, alpha, to="inexact")
    if weights.ndim != 1 or not shares.ndim or len(weights) - len(shares) not in (0, 1):
        raise ValueError(
            f"dirichlet cannot take shares {shares.shape} with `alpha` {weights.shape}."
        )
    if len(shares) < len(weights):
        shares = jnp.concatenate([shares, 1 - jnp.sum(shares, 0, keepdims=True)])

    @in_double
    def formula(shares: Array, weights: Array) -> Array:
        powers = jnp.sum(xlogy(weights - 1, jnp.moveaxis(shares, 0, -1)), -1)
        return powers + lgamma(jnp.sum(weights)) - jnp.sum(lgamma(weights))

    log = formula(shares, weights)
    return jnp.where(jnp.all(shares > 0, 0) & (abs(jnp.sum(shares, 0) - 1) < 1e-6), log, -math.inf)


def _dirichlet_pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The Dirichlet density of shares along axis 0. The last may be left out."""
    return jnp.exp(_dirichlet_logpdf(x, alpha))


@fused()
def _multinomial_logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of the counts `x` in `n` draws with probabilities `p`."""
    if operand(x, "multinomial").dtype.kind not in "iu":
        raise ValueError("multinomial needs integer counts.")

    @in_double
    def formula(chances: Array, counts: Array, total: Array) -> Array:
        log = lgamma(total + 1) + jnp.sum(xlogy(counts, chances) - lgamma(counts + 1), -1)
        return jnp.where(jnp.sum(counts, -1) == total, log, -math.inf)

    return formula(inexact(p, "multinomial"), operand(x, "multinomial"), operand(n, "multinomial"))


def _multinomial_pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability of the counts `x` in `n` draws with probabilities `p`."""
    return jnp.exp(_multinomial_logpmf(x, n, p))


multivariate_normal = module_of(
    "multivariate_normal",
    "The normal distribution of vectors.",
    logpdf=_normal_logpdf,
    pdf=_normal_pdf,
)
dirichlet = module_of(
    "dirichlet", "The Dirichlet distribution.", logpdf=_dirichlet_logpdf, pdf=_dirichlet_pdf
)
multinomial = module_of(
    "multinomial", "The multinomial distribution.", logpmf=_multinomial_logpmf, pmf=_multinomial_pmf
)


@fused()
def _log_mixture(points: Array, centers: Array, weights: Array, covariance: Array) -> Array:
    """The log-density of equal Gaussians. Points and centers are columns."""
    root = cholesky(covariance)
    x, c = (solve_triangle(root, y, lower=True) for y in promote("gaussian_kde", points, centers))
    exponents = -0.5 * jnp.sum((x[:, :, None] - c[:, None]) ** 2, 0)
    total: Array = logsumexp(exponents, 1, b=weights)
    return total - len(root) * HALF_LOG_TAU - jnp.sum(jnp.log(diagonal(root)))


@register_pytree_node_class
class gaussian_kde:
    """A density estimated by a Gaussian around each column of `dataset`.

    `bw_method` sets their width: "scott", "silverman", a factor, or a function of this object.
    """

    # Weight files name the class, by a module that will stay.
    __module__ = "ferrax.scipy.stats"
    _FIELDS = ("neff", "dataset", "weights", "covariance", "inv_cov")

    def __init__(
        self,
        dataset: ArrayLike,
        bw_method: str | ArrayLike | Callable[[Any], Array] | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        data = jnp.atleast_2d(inexact(dataset, "gaussian_kde"))
        refuse_complex("gaussian_kde", data, error=NotImplementedError)
        given = jnp.ones(data.shape[1], data.dtype) if weights is None else weights
        self.dataset, shares = promote("gaussian_kde", data, given)
        if data.size < 2 or shares.shape != data.shape[1:]:
            raise ValueError(
                "gaussian_kde needs several points and a weight for each, but got the shapes "
                f"{data.shape} and {shares.shape}."
            )
        self.weights = shares / jnp.sum(shares)
        self.neff = 1 / jnp.sum(self.weights**2)
        factor: Any = bw_method
        if bw_method is None or isinstance(bw_method, str):
            counts = {"scott": self.neff, "silverman": self.neff * (self.d + 2) / 4}
            choose("gaussian_kde", "bw_method", bw_method or "scott", [*counts])
            factor = counts[bw_method or "scott"] ** (-1 / (self.d + 4))
        elif callable(bw_method):
            factor = bw_method(self)
        offsets = self.dataset - (self.dataset @ self.weights)[:, None]
        self.covariance = (offsets * self.weights) @ offsets.T / (1 - 1 / self.neff) * factor**2
        self.inv_cov = inv(self.covariance)

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of points."""
        return self.dataset.shape[1]

    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density at each column of `x`."""
        points = jnp.atleast_2d(operand(x, "gaussian_kde")).astype(self.dataset.dtype)
        if points.shape == (1, self.d):
            points = points.T
        if len(points) != self.d:
            raise ValueError(f"the points have {len(points)} dimensions, but the data {self.d}.")
        return _log_mixture(points, self.dataset, self.weights, self.covariance)

    def evaluate(self, points: ArrayLike) -> Array:
        """The density at each column of `points`."""
        return jnp.exp(self.logpdf(points))

    __call__ = evaluate

    def pdf(self, x: ArrayLike) -> Array:
        """The density at each column of `x`."""
        return self.evaluate(x)

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of this density times a normal one."""
        center, spread = jnp.reshape(mean, (self.d, 1)), self.covariance + jnp.atleast_2d(cov)
        return jnp.exp(_log_mixture(center, self.dataset, self.weights, spread))[0]

    def integrate_kde(self, other: "gaussian_kde") -> Array:
        """The integral of this density times another estimate."""
        spread = self.covariance + other.covariance
        return (
            jnp.exp(_log_mixture(other.dataset, self.dataset, self.weights, spread)) @ other.weights
        )

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability between two bounds, in one dimension."""
        if self.d != 1:
            raise ValueError(f"integrate_box_1d needs data of one dimension, not {self.d}.")
        start, end = (
            ndtr((x - self.dataset[0]) / jnp.sqrt(self.covariance[0])) for x in (low, high)
        )
        return (end - start) @ self.weights

    def resample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        """Random points of this density, in an array of shape `(d, *shape)`."""
        first, second = keys.split(key)
        chosen = discrete.choice(first, self.n, shape, p=self.weights)
        zero = jnp.zeros(self.d, self.dataset.dtype)
        noise = multivariate.multivariate_normal(second, zero, self.covariance, shape, zero.dtype)
        return self.dataset[:, chosen] + jnp.moveaxis(noise, -1, 0)

    def tree_flatten(self) -> tuple[list[Array], None]:
        return [getattr(self, name) for name in self._FIELDS], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> Self:
        estimate = cls.__new__(cls)
        vars(estimate).update(zip(cls._FIELDS, children, strict=True))
        return estimate
