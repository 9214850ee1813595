"""The functions of polynomials that need a factorization."""

import math
from typing import Any

from ferrax._core import Array, bind, operand, promote
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    describe,
    epsilon,
    filled,
    inexact,
    pick,
    positions,
    with_rank,
)
from ferrax._src.linalg.decompositions import eigvals
from ferrax._src.linalg.solving import inv, lstsq
from ferrax._src.numpy import reductions
from ferrax._src.numpy.creation import eye
from ferrax._src.numpy.editing import roll, trim_zeros
from ferrax._src.numpy.matrices import vander
from ferrax._src.numpy.polynomials import to_order
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused

__all__ = ["poly", "polyfit", "roots"]


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic one of a square matrix."""
    zeros = with_rank(inexact(seq_of_zeros, "poly"), 1)
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] != 0:
        zeros = eigvals(zeros)
    if zeros.ndim != 1:
        raise ValueError(
            f"poly needs a vector or a square matrix, but got the shape {zeros.shape}."
        )
    if zeros.size == 0:
        return filled((), 1, zeros.dtype)
    powers = positions(len(zeros) + 1)

    def times_factor(p: Array, zero: Array) -> tuple[Array, None]:
        return p - zero * pick(powers > 0, roll(p, 1), 0), None

    return operand(scan(times_factor, convert(powers == 0, zeros.dtype), zeros)[0], "poly")


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots. Under jit pass `strip_zeros=False`: each leading zero then gives a NaN."""
    p = with_rank(inexact(p, "roots"), 1)
    if p.ndim != 1:
        raise ValueError(f"roots needs a vector, but got the shape {p.shape}.")
    p = trim_zeros(p, "f") if strip_zeros else p
    degree = len(p) - 1
    if degree < 1:
        return filled((0,), 0, dtypes.result_type(p.dtype, 1j))
    # Moving the leading zeros to the end adds as many roots at zero, which are then marked.
    leading = pick(reductions.any(p), reductions.argmax(p != 0), len(p))
    p = pick(leading > degree, 1, roll(p, -leading))
    found = eigvals(eye(degree, k=-1, dtype=p.dtype).at[0].set(-p[1:] / p[0]))
    if strip_zeros:
        return found
    found = found[(found == 0).argsort()]
    return pick(positions(degree) < degree - leading, found, complex(math.nan, math.nan))


@fused("deg", "rcond", "full", "cov")
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` nearest to the points, by least squares with weights `w`.

    `full` adds the residuals, rank, singular values and `rcond`. `cov` adds the coefficients'
    covariance, scaled by the residuals unless it is "unscaled".
    """
    x, y, weights = promote("polyfit", x, y, 1 if w is None else w, to="inexact")
    terms = to_order(deg, "polyfit") + 1
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(
            f"polyfit needs a vector, and a value or row for each: got {describe(x, y)}."
        )
    if w is not None and weights.shape != x.shape:
        raise TypeError(f"polyfit needs a weight for each point, but got {describe(x, weights)}.")
    cutoff = len(x) * epsilon(x) if rcond is None else rcond
    design = vander(x, terms) * weights[..., None]
    scale = bind("sqrt", reductions.sum(design * design, 0))
    design = design / scale
    scaled, residuals, rank, singular = lstsq(design, (y.T * weights).T, cutoff)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, singular, operand(cutoff, "polyfit")
    if not cov:
        return coefficients
    covariance = inv(design.T @ design) / (scale[:, None] * scale)
    if cov == "unscaled":
        return coefficients, covariance if y.ndim == 1 else covariance[..., None]
    if len(x) <= terms:
        raise ValueError("polyfit needs more points than coefficients to scale the covariance.")
    variance = residuals / (len(x) - terms)
    covariance = covariance[..., None] * variance
    return coefficients, covariance[..., 0] if y.ndim == 1 else covariance
