"""The truncated normal distribution, by inverting its distribution function."""

import math
from typing import Any

from ferrax._core import Array, bind
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape, ShapeSpec
from ferrax._src.lax.basics import like
from ferrax._src.lax.bits import nextafter
from ferrax._src.lax.common import limits, pick, widened
from ferrax._src.lax.special import apply, real_erfcx
from ferrax._src.numpy import reductions
from ferrax._src.random.arguments import is_few, prepare
from ferrax._src.random.stream import Key
from ferrax._src.transforms.control_flow import cond
from ferrax._src.transforms.fused import fused

# Well above the least difference of `_erf` that `_draw` inverts, in any dtype.
_SURELY_CENTRAL = 1e-2


def _erf(bound: Array) -> Array:
    return bind("erf", bound / math.sqrt(2))


@fused()
def _erfcx(x: Array) -> Array:
    return apply("erfcx", real_erfcx, x)


def _quantile(share: Array) -> Array:
    """The inverse of `_erf`. A share that was rounded to an end must not become infinite."""
    edge = 1 - float(finfo(share.dtype).epsneg)
    return math.sqrt(2) * bind("erf_inv", pick(abs(share) == 1, share * edge, share))


def _in_tail(u: Array, start: Array, end: Array) -> Array:
    """The quantile `u` between bounds above 1, by Newton's method on the distance from `start`."""

    def mills(distance: Array) -> Array:
        """The mass beyond a point, over the density there."""
        return math.sqrt(math.pi / 2) * _erfcx((start + distance) / math.sqrt(2))

    def fall(distance: Array) -> Array:
        """How far the logarithm of that mass has fallen."""
        return distance * (start + distance / 2) - bind("log", mills(distance) / first)

    first = mills(like(start, 0))
    # No sample gets as far as a fall of 50.
    width = pick(end - start < 50 / start, end - start, 50 / start)
    goal = -bind("log1p", u * bind("expm1", -fall(width)))
    # The fall is nearly a parabola.
    distance = 2 * goal * first / (1 + bind("sqrt", 1 + 2 * goal * first * first))
    for _ in range(3 if u.dtype.itemsize == 8 else 2):
        distance -= (fall(distance) - goal) * mills(distance)
    return start + distance


def _draw(key: Key, shape: Shape, lower: Array, upper: Array, is_central: bool) -> Array:
    dtype, wide = lower.dtype, widened(lower.dtype)
    low, high = convert(lower, wide), convert(upper, wide)
    least, limit = _erf(low), _erf(high)
    # Out there, too few floats lie between the values of the error function.
    is_tail = ((low > 1) | (high < -1)) & (limit - least < math.sqrt(finfo(wide).eps))

    def central() -> Array:
        x = _quantile(key.between(shape, dtype, _erf(lower), _erf(upper)))
        if dtype is wide:
            return x
        # Half floats have enough steps only for a broad interval that ends before the tails.
        is_broad = (low >= -2) & (high <= 2) & (limit - least > 1)
        fine = _quantile(least + key.fine(shape, dtype) * (limit - least))
        return pick(is_broad & (dtype.itemsize == 2), x, convert(fine, dtype))

    def anywhere() -> Array:
        start = pick(is_tail, pick(low > 0, low, -high), 2)
        end = pick(is_tail, pick(low > 0, high, -low), 3)
        size = convert(_in_tail(key.fine(shape, dtype), start, end), dtype)
        return pick(is_tail, pick(low > 0, size, -size), central())

    if is_central:
        return central()
    return anywhere() if is_few(shape) else cond(reductions.any(is_tail), anywhere, central)


@fused("shape", "dtype", "out_sharding", "is_central")
def _truncated_normal(
    key: ArrayLike,
    lower: Any,
    upper: Any,
    shape: Any,
    dtype: DTypeLike,
    out_sharding: Any,
    is_central: bool,
) -> Array:
    words, shape, dtype, [lower, upper] = prepare(
        "truncated_normal", key, shape, dtype, lower, upper
    )
    x = _draw(words, shape, lower, upper, is_central)
    # Rounding can carry a sample onto a bound, or past it.
    down, up = (like(x, far) for far in limits(dtype))
    x = bind("max", x, nextafter(bind("stop_gradient", lower), up))
    return bind("min", x, nextafter(bind("stop_gradient", upper), down))


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard normal samples that lie strictly between `lower` and `upper`."""
    # Plain numbers spare the usual case a branch, which would keep it from fusing.
    is_central = False
    if isinstance(lower, int | float) and isinstance(upper, int | float):
        span = math.erf(upper / math.sqrt(2)) - math.erf(lower / math.sqrt(2))
        is_central = (lower <= 1 and upper >= -1) or span > _SURELY_CENTRAL
    return _truncated_normal(key, lower, upper, shape, dtype, out_sharding, is_central)
