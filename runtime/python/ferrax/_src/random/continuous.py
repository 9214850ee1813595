"""Continuous distributions that are a formula of uniform or normal samples."""

import math
from typing import Any

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import broadcast_shapes, convert
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, Shape, ShapeSpec
from ferrax._src.lax.common import FLOAT32, pick, widened
from ferrax._src.lax.layout import unstack
from ferrax._src.random.arguments import at_least_single, prepare
from ferrax._src.random.stream import Key
from ferrax._src.transforms.fused import fused

sampler = fused("shape", "dtype", "out_sharding")


@sampler
def uniform(
    key: ArrayLike,
    shape: ShapeSpec = (),
    dtype: DTypeLike = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats spread evenly from `minval` up to `maxval`.

    >>> fx.random.uniform(fx.random.key(0), (2,))
    Array([0.947667 , 0.9785799], dtype=float32)
    """
    words, shape, dtype, bounds = prepare("uniform", key, shape, dtype, minval, maxval)
    return words.between(shape, dtype, *bounds)


@sampler
def normal(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Samples of the normal distribution with mean 0 and variance 1, real or complex."""
    words, shape, dtype, _ = prepare("normal", key, shape, dtype, kinds="fc")
    return words.normal(shape, dtype)


@sampler
@at_least_single
def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The exponentials of normal samples with deviation `sigma`."""
    words, shape, dtype, [sigma] = prepare("lognormal", key, shape, dtype, sigma, kinds="fc")
    return bind("exp", words.normal(shape, dtype) * sigma)


@sampler
@at_least_single
def exponential(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Waiting times with mean 1."""
    words, shape, dtype, _ = prepare("exponential", key, shape, dtype)
    return words.exponential(shape, dtype)


@sampler
@at_least_single
def cauchy(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Samples with a density proportional to `1 / (1 + x**2)`."""
    words, shape, dtype, _ = prepare("cauchy", key, shape, dtype)
    u = words.between(shape, dtype, float(finfo(dtype).eps), 1)
    return bind("tan", math.pi * (u - 0.5))


@sampler
@at_least_single
def laplace(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Samples with the density `exp(-abs(x)) / 2`."""
    words, shape, dtype, _ = prepare("laplace", key, shape, dtype)
    u = words.symmetric(shape, dtype)
    return bind("sign", u) * bind("log1p", -abs(u))


@sampler
@at_least_single
def logistic(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Samples whose distribution function is the sigmoid."""
    words, shape, dtype, _ = prepare("logistic", key, shape, dtype)
    u = words.positive(shape, dtype)
    return bind("log", u) - bind("log1p", -u)


def draw_gumbel(key: Key, shape: Shape, dtype: DType, mode: str | None) -> Array:
    """Half floats come as `float32`."""
    if mode not in (None, "low", "high", "highest"):
        raise ValueError(f'mode must be "low", "high" or "highest", but got {mode!r}.')
    dtype = dtype if mode in (None, "low") else widened(dtype)
    if mode == "highest" and dtype is FLOAT32:
        # A fraction of 64 bits, measured from whichever end of (0, 1) is nearer.
        high, low = unstack(key.bits((2, *shape)))
        is_small = (high >> 31) == 0
        high, low = (convert(pick(is_small, word, ~word), dtype) for word in (high, low))
        x = (high + (low + pick(is_small, 0, 1)) * 2.0**-32) * 2.0**-32
        log = pick(is_small, bind("log1p", -x), bind("log", x))
    elif mode in ("high", "highest"):
        coarse, fine = unstack(key.uniform((2, *shape), dtype))
        refined = coarse + float(finfo(dtype).eps) * fine + float(finfo(dtype).tiny)
        log = bind("log1p", -pick(coarse < 0.5, refined, coarse))
    else:
        log = bind("log", key.positive(shape, dtype))
    return -bind("log", -log)


@fused("shape", "dtype", "mode", "out_sharding")
def gumbel(
    key: ArrayLike,
    shape: ShapeSpec = (),
    dtype: DTypeLike = None,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples whose distribution function is `exp(-exp(-x))`. The modes "high" and "highest" use
    twice the random bits of "low", to reach further into the tail."""
    words, shape, dtype, _ = prepare("gumbel", key, shape, dtype)
    return convert(draw_gumbel(words, shape, dtype, mode), dtype)


@sampler
@at_least_single
def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples from 1 up, with the density `b / x**(b + 1)`."""
    words, shape, dtype, [b] = prepare("pareto", key, shape, dtype, b)
    return bind("exp", words.exponential(shape, dtype) / b)


@sampler
@at_least_single
def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The lengths of normal vectors in the plane, with deviation `scale` on each axis."""
    words, shape, dtype, [scale] = prepare("rayleigh", key, shape, dtype, scale)
    return scale * bind("sqrt", -2 * bind("log", words.positive(shape, dtype)))


@sampler
@at_least_single
def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples of the inverse Gaussian distribution with this mean and a shape of 1."""
    words, shape, dtype, [mean] = prepare("wald", key, shape, dtype, mean)
    normal_key, choice_key = words.split()
    # Michael, Schucany and Haas: choose between the two roots that give one chi-square sample.
    # Long before a larger mean overflows, the samples have ceased to depend on it.
    mean = pick(mean > (most := float(finfo(dtype).max) / 1e3), most, mean)
    y = mean * normal_key.normal(shape, dtype) ** 2
    ratio = 1 + (y + bind("sqrt", y) * bind("sqrt", 4 + y)) / 2
    return pick(choice_key.uniform(shape, dtype) <= ratio / (ratio + 1), mean / ratio, mean * ratio)


@sampler
@at_least_single
def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples whose density rises in a line from `left` to `mode`, and falls to `right`."""
    words, shape, dtype, [left, mode, right] = prepare(
        "triangular", key, shape, dtype, left, mode, right
    )
    u, width = words.uniform(shape, dtype), right - left
    before, after = (side / pick(width == 0, 1, width) for side in (mode - left, right - mode))
    # One root for both sides, or an empty side would give NaN to the derivative.
    is_rising = u < before
    reach = width * bind("sqrt", pick(is_rising, u * before, (1 - u) * after))
    return pick(is_rising, left + reach, right - reach)


def _speeds(key: Key, shape: Shape, dtype: DType) -> Array:
    squares = key.normal((*shape, 3), dtype) ** 2
    return bind("sqrt", bind("reduce", squares, combine="add", axes=[len(shape)]))


@sampler
@at_least_single
def maxwell(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """The lengths of standard normal vectors in three dimensions."""
    words, shape, dtype, _ = prepare("maxwell", key, shape, dtype)
    return _speeds(words, shape, dtype)


@sampler
@at_least_single
def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None
) -> Array:
    """`maxwell` samples with random signs, scaled and shifted. The shape of the parameters is
    appended to `shape`, or to itself if `shape` is empty."""
    name = "double_sided_maxwell"
    words, shape, dtype, _ = prepare(name, key, shape, dtype)
    own = broadcast_shapes(_core.operand(loc, name).shape, _core.operand(scale, name).shape)
    shape, (speed_key, sign_key) = (shape or own) + own, words.split()
    return sign_key.signs(shape, dtype) * _speeds(speed_key, shape, dtype) * scale + loc


@sampler
@at_least_single
def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: ShapeSpec = (),
    dtype: DTypeLike = None,
) -> Array:
    """Samples that exceed `x` with the probability `exp(-(x / scale) ** concentration)`."""
    words, shape, dtype, _ = prepare("weibull_min", key, shape, dtype)
    power = 1 / _core.operand(concentration, "weibull_min")
    return words.exponential(shape, dtype) ** power * scale
