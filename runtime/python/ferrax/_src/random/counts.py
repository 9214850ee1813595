"""Counts of events: geometric, Poisson, binomial and multinomial.

The loops draw for the whole array until every element is done, and an element keeps the last value
that it accepted. A sample therefore depends on its neighbours, in the way that it does in JAX.
Where the usual test of a sample would be lost in rounding, it is drawn in double precision.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.array.placement import laid_out
from ferrax._src.base import dtypes
from ferrax._src.base.config import enable_x64
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import broadcast, convert, move_axis
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, ShapeSpec
from ferrax._src.lax.basics import cast, clip
from ferrax._src.lax.common import FLOAT32, INT32, join, pick, widened
from ferrax._src.lax.log_gamma import log_binomial, log_poisson
from ferrax._src.lax.reductions import cumsum
from ferrax._src.lax.special import pick_rarely
from ferrax._src.numpy import reductions
from ferrax._src.random.arguments import is_few, prepare, sample_shape
from ferrax._src.random.continuous import sampler
from ferrax._src.random.overflow import Counts, checked, known, to_counts
from ferrax._src.random.stream import Key
from ferrax._src.transforms.control_flow import scan, while_loop
from ferrax._src.transforms.fused import fused

# From this mean up, rejection is quicker than counting events one by one.
_LARGE_MEAN = 10
# Up to this mean, and this many trials, rounding the usual tests to `float32` changes the variance
# by a few thousandths at most.
_HUGE_MEAN, _HUGE_TRIALS = 3e4, 1e5
FLOAT64: DType = np.dtype("float64")


def _where_huge(is_huge: Array, draw: Callable[[], Array], usual: Array) -> Array:
    with enable_x64(True):
        if is_few(is_huge.shape):
            return pick(is_huge, draw(), convert(usual, FLOAT64))
        return pick_rarely(is_huge, draw, convert(usual, FLOAT64))


def _log(x: Array) -> Array:
    return bind("log", x)


def _count_arrivals(
    key: Key,
    wait: Callable[[Key], tuple[Key, Array]],
    is_open: Callable[[Array], Array],
    like: Array,
) -> Array:
    """How many arrivals come while the time that has passed `is_open`."""

    def step(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, time, count = state
        key, gap = wait(key)
        return key, time + gap, pick(is_open(time), count + 1, count)

    zeros = broadcast(cast(0, like.dtype), like.shape)
    count: Array = while_loop(
        lambda s: reductions.any(is_open(s[1])), step, (key, zeros, zeros - 1)
    )[2]
    return count


def _transformed_rejection(
    key: Key,
    needed: Array,
    hat: tuple[Array, Array, Array, Array],
    passes: Callable[[Array, Array, Array, Array], Array],
) -> Array:
    """Hörmann, "The transformed rejection method for generating Poisson random variables" and
    "The generation of binomial random variates". `hat` has his a, b and v_r, then the centre.
    `passes(k, height, margin, v)` is the exact test."""
    a, b, sure, centre = hat

    def attempt(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, u_key, v_key = state[0].split(3)
        u, v = u_key.uniform(b.shape, b.dtype) - 0.5, v_key.uniform(b.shape, b.dtype)
        margin = 0.5 - abs(u)
        k = bind("floor", (2 * a / margin + b) * u + centre)
        height = v / (a / (margin * margin) + b)
        accepted = ((margin >= 0.07) & (v <= sure)) | ((k >= 0) & passes(k, height, margin, v))
        return key, pick(accepted, k, state[1]), state[2] & ~accepted

    start = key, broadcast(cast(-1, b.dtype), b.shape), broadcast(reductions.any(needed), b.shape)
    samples: Array = while_loop(lambda state: reductions.any(state[2]), attempt, start)[1]
    return samples


@sampler
def _geometric(key: ArrayLike, p: ArrayLike, shape: Any, dtype: DTypeLike) -> Counts:
    words, _, dtype, _ = prepare("geometric", key, (), dtype, kinds="iu")
    [p] = _core.promote("geometric", p, to="inexact")
    u = words.fine(sample_shape("geometric", shape, p.shape), p.dtype)
    p = convert(p, u.dtype)
    trials = bind("floor", _log(pick(u == 0, 1, u)) / bind("log1p", -p)) + 1
    return to_counts(pick(p == 0, math.inf, trials), dtype)


def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The number of trials up to and with the first success, of probability `p`. A probability of
    zero gives the dtype's greatest value."""
    counts = _geometric(key, p, shape, dtype)
    return laid_out(checked("geometric", counts, lambda: 1 / known(p).min(initial=1)), out_sharding)


def _large_poisson(key: Key, needed: Array, mean: Array) -> Array:
    b = 0.931 + 2.53 * bind("sqrt", mean)
    scale, log_mean = 1.1239 + 1.1328 / (b - 3.4), _log(mean)

    def passes(k: Array, height: Array, margin: Array, v: Array) -> Array:
        if mean.dtype is FLOAT32:
            log_mass = k * log_mean - mean - bind("lgamma", k + 1)
        else:
            log_mass = log_poisson(k, mean)
        return ((margin >= 0.013) | (v <= margin)) & (_log(height * scale) <= log_mass)

    hat = 0.02483 * b - 0.059, b, 0.9277 - 3.6224 / (b - 2), mean + 0.43
    return _transformed_rejection(key, needed, hat, passes)


@sampler
def _poisson(key: ArrayLike, lam: ArrayLike, shape: Any, dtype: DTypeLike) -> Counts:
    words, _, dtype, _ = prepare("poisson", key, (), dtype, kinds="")
    given = bind("stop_gradient", _core.operand(lam, "poisson"))
    shape = sample_shape("poisson", shape, given.shape)
    mean = broadcast(convert(given, FLOAT32), shape)
    is_large, is_huge = mean >= _LARGE_MEAN, mean > _HUGE_MEAN

    def wait(key: Key) -> tuple[Key, Array]:
        key, own = key.split()
        return key, -_log(own.uniform(mean.shape, FLOAT32))

    def huge() -> Array:
        exact = broadcast(convert(given, FLOAT64), shape)
        is_finite = is_huge & (exact < math.inf)
        return pick(is_finite, _large_poisson(words, is_finite, pick(is_finite, exact, 1e5)), exact)

    small = _count_arrivals(words, wait, lambda time: time < pick(is_large, 0, mean), mean)
    is_usual = is_large & ~is_huge
    large = _large_poisson(words, is_usual, pick(is_usual, mean, 1e5))
    samples = _where_huge(is_huge, huge, pick(mean == 0, 0, pick(is_large, large, small)))
    return to_counts(samples, dtype)


def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts of independent events, with mean `lam`. A negative or NaN mean gives -1, and an
    infinite one the dtype's greatest value."""
    counts = _poisson(key, lam, shape, dtype)
    return laid_out(checked("poisson", counts, lambda: known(lam).max(initial=0)), out_sharding)


def _stirling_error(k: Array) -> Array:
    """What Stirling's formula lacks of `log(k!)`, taken as constant from 9 up."""
    errors = [
        math.lgamma(n) - (n - 0.5) * math.log(n) + n - math.log(math.tau) / 2 for n in range(1, 11)
    ]
    return _core.operand(np.array(errors, k.dtype), "binomial")[convert(clip(k, 0, 9), INT32)]


def _large_binomial(key: Key, needed: Array, n: Array, p: Array, *, is_huge: bool) -> Array:
    deviation = bind("sqrt", n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    odds, mode, scale = p / (1 - p), bind("floor", (n + 1) * p), (2.83 + 5.1 / b) * deviation
    at_mode = (mode + 0.5) * _log((mode + 1) / (odds * (n - mode + 1)))
    mode_error = _stirling_error(mode) + _stirling_error(n - mode)
    log_peak = log_binomial(mode, n - mode, p) if is_huge else None

    def log_ratio(k: Array) -> Array:
        if log_peak is not None:
            return log_binomial(k, n - k, p) - log_peak
        rest = n - k + 1
        total = at_mode + (n + 1) * _log((n - mode + 1) / rest)
        total += (k + 0.5) * _log(odds * rest / (k + 1))
        return total + (mode_error - _stirling_error(k) - _stirling_error(n - k))

    def passes(k: Array, height: Array, margin: Array, v: Array) -> Array:
        return (k <= n) & (_log(height * scale) <= log_ratio(k))

    hat = 0.0248 * b - 0.0873 + 0.01 * p, b, 0.92 - 4.2 / b, n * p + 0.5
    return _transformed_rejection(key, needed, hat, passes)


def _successes(key: Key, trials: Array, p: Array, q: Array) -> Array:
    """`trials` and the result are `float64`, and have the shape of `p`. A trial fails with
    probability `q`. It is the rarer outcome that is counted."""
    trials, p, q = (bind("stop_gradient", x) for x in (trials, p, q))
    is_valid, exact = (trials >= 0) & (p >= 0) & (p <= 1), bind("floor", trials)
    rare = pick((p >= 0) & (p <= 1), pick(p < 0.5, p, q), 0.01)
    n, is_large = convert(exact, p.dtype), convert(trials, p.dtype) * rare > _LARGE_MEAN
    most = _HUGE_TRIALS * float(finfo(FLOAT32).eps) / float(finfo(p.dtype).eps)
    is_huge = is_large & (n > most) & (n < math.inf)
    is_usual, limit = is_large & ~is_huge, pick(is_large | (n == math.inf), 0, n)

    def wait(key: Key) -> tuple[Key, Array]:
        own, key = key.split()
        return key, bind("ceil", _log(own.uniform(p.shape, p.dtype)) / -abs(bind("log1p", -rare)))

    def huge() -> Array:
        chance = pick(is_huge, convert(rare, FLOAT64), 0.5)
        return _large_binomial(key, is_huge, pick(is_huge, exact, 1e4), chance, is_huge=True)

    small = _count_arrivals(key, wait, lambda time: time <= limit, p)
    usual = pick(is_usual, n, 1e4), pick(is_usual, rare, 0.5)
    large = _large_binomial(key, is_usual, *usual, is_huge=False)
    count = _where_huge(is_huge, huge, pick(is_large, large, small))
    count = pick(n == math.inf, math.inf, pick(p < 0.5, count, exact - count))
    return pick(is_valid, count, math.nan)


@sampler
def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
) -> Array:
    """The successes in `n` trials of probability `p`, as floats. Invalid parameters give NaN."""
    words, _, dtype, _ = prepare("binomial", key, (), dtype)
    [p] = _core.promote("binomial", p, to="inexact")
    n, p = _core.operand(n, "binomial"), convert(p, widened(p.dtype))
    shape = sample_shape("binomial", shape, n.shape, p.shape)
    with enable_x64(True):
        trials, p = broadcast(convert(n, FLOAT64), shape), broadcast(p, shape)
        return convert(_successes(words, trials, p, 1 - p), dtype)


@fused("shape", "dtype")
def _multinomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Any, dtype: DTypeLike
) -> Counts:
    words, dtype = Key.single(key, "multinomial"), dtypes.requested(dtype, "multinomial")
    _, p = _core.promote("multinomial", n, p, to="inexact")
    n, p = _core.operand(n, "multinomial"), convert(p, widened(p.dtype))
    shape = sample_shape("multinomial", shape, p.shape)
    if not shape:
        raise ValueError("multinomial needs a vector of probabilities, but got a scalar.")
    p = move_axis(broadcast(p, shape), len(shape) - 1, 0)
    remaining = cumsum(p, reverse=True)
    divisor = pick(remaining == 0, 1, remaining)
    shares = clip(p / divisor, 0, 1)
    # A share near 1 has lost the digits of what it leaves to the later outcomes.
    later = join([remaining[1:], broadcast(cast(0, p.dtype), p[:1].shape)])
    rests = pick(shares > 0.999, clip(later / divisor, 0, 1), 1 - shares)

    def deal(left: Array, turn: tuple[Key, Array, Array]) -> tuple[Array, Array]:
        count = _successes(turn[0], left, *turn[1:])
        return left - count, count

    with enable_x64(True):
        trials = broadcast(convert(n, FLOAT64), sample_shape("multinomial", shape[:-1], n.shape))
        _, counts = scan(deal, trials, (words.spawn(shape[-1:]), shares, rests))
        return to_counts(move_axis(counts, 0, len(shape) - 1), dtype)


def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    unroll: int | bool = 1,
) -> Array:
    """How often each outcome comes up in `n` trials, as floats. The last axis of `p`, and of
    `shape`, runs over the outcomes."""
    counts = _multinomial(key, n, p, shape, dtype)
    return checked("multinomial", counts, lambda: known(n).max(initial=0) * known(p).max(initial=0))
