"""Counts of events: geometric, Poisson, binomial and multinomial.

The loops draw for the whole array until every element is done, and an element keeps the last value
that it accepted. A sample therefore depends on its neighbours, in the way that it does in JAX.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrax import _core, _dtypes
from ferrax._control import scan, while_loop
from ferrax._core import Array, bind
from ferrax._fused import fused
from ferrax._lax.basics import cast, clip
from ferrax._lax.reductions import cumsum
from ferrax._numpy import reductions
from ferrax._numpy.common import FLOAT32, INT32, pick
from ferrax._random.arguments import prepare, sample_shape
from ferrax._random.continuous import sampler
from ferrax._random.stream import Key
from ferrax._shapes import broadcast, convert, move_axis
from ferrax._types import ArrayLike, DTypeLike, ShapeSpec

# From this mean up, rejection is quicker than counting events one by one.
_LARGE_MEAN = 10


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
def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The number of trials up to and with the first success, of probability `p`."""
    words, _, dtype, _ = prepare("geometric", key, (), dtype, out_sharding, kinds="iu")
    [p] = _core.promote("geometric", p, to="inexact")
    u = words.uniform(sample_shape("geometric", shape, p.shape), p.dtype)
    return convert(bind("floor", _log(pick(u == 0, 1, u)) / bind("log1p", -p)) + 1, dtype)


def _large_poisson(key: Key, needed: Array, mean: Array) -> Array:
    b = 0.931 + 2.53 * bind("sqrt", mean)
    scale, log_mean = 1.1239 + 1.1328 / (b - 3.4), _log(mean)

    def passes(k: Array, height: Array, margin: Array, v: Array) -> Array:
        log_mass = k * log_mean - mean - bind("lgamma", k + 1)
        return ((margin >= 0.013) | (v <= margin)) & (_log(height * scale) <= log_mass)

    hat = 0.02483 * b - 0.059, b, 0.9277 - 3.6224 / (b - 2), mean + 0.43
    return _transformed_rejection(key, needed, hat, passes)


@sampler
def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts of independent events, with mean `lam`. A negative or NaN mean gives -1."""
    words, _, dtype, _ = prepare("poisson", key, (), dtype, out_sharding, kinds="")
    mean = bind("stop_gradient", cast(lam, FLOAT32))
    mean = broadcast(mean, sample_shape("poisson", shape, mean.shape))
    is_large = mean >= _LARGE_MEAN

    def wait(key: Key) -> tuple[Key, Array]:
        key, own = key.split()
        return key, -_log(own.uniform(mean.shape, FLOAT32))

    small = _count_arrivals(words, wait, lambda time: time < pick(is_large, 0, mean), mean)
    large = _large_poisson(words, is_large, pick(is_large, mean, 1e5))
    return convert(pick(mean == 0, 0, pick(is_large, large, small)), dtype)


def _stirling_error(k: Array) -> Array:
    """What Stirling's formula lacks of `log(k!)`, taken as constant from 9 up."""
    errors = [
        math.lgamma(n) - (n - 0.5) * math.log(n) + n - math.log(math.tau) / 2 for n in range(1, 11)
    ]
    return _core.operand(np.array(errors, k.dtype), "binomial")[convert(clip(k, 0, 9), INT32)]


def _large_binomial(key: Key, needed: Array, n: Array, p: Array) -> Array:
    deviation = bind("sqrt", n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    odds, mode, scale = p / (1 - p), bind("floor", (n + 1) * p), (2.83 + 5.1 / b) * deviation
    at_mode = (mode + 0.5) * _log((mode + 1) / (odds * (n - mode + 1)))
    mode_error = _stirling_error(mode) + _stirling_error(n - mode)

    def passes(k: Array, height: Array, margin: Array, v: Array) -> Array:
        rest = n - k + 1
        log_ratio = at_mode + (n + 1) * _log((n - mode + 1) / rest)
        log_ratio += (k + 0.5) * _log(odds * rest / (k + 1))
        log_ratio += mode_error - _stirling_error(k) - _stirling_error(n - k)
        return (k <= n) & (_log(height * scale) <= log_ratio)

    hat = 0.0248 * b - 0.0873 + 0.01 * p, b, 0.92 - 4.2 / b, n * p + 0.5
    return _transformed_rejection(key, needed, hat, passes)


def _binomial(key: Key, trials: Array, p: Array) -> Array:
    """Both have the shape and dtype of the result. It is the rarer outcome that is counted."""
    trials, p = bind("stop_gradient", trials), bind("stop_gradient", p)
    is_valid, n = (trials >= 0) & (p >= 0) & (p <= 1), bind("floor", trials)
    rare = pick((p >= 0) & (p <= 1), pick(p < 0.5, p, 1 - p), 0.01)
    is_large = trials * rare > _LARGE_MEAN
    limit = pick(is_large | (n == math.inf), 0, n)

    def wait(key: Key) -> tuple[Key, Array]:
        own, key = key.split()
        return key, bind("ceil", _log(own.uniform(p.shape, p.dtype)) / -abs(bind("log1p", -rare)))

    small = _count_arrivals(key, wait, lambda time: time <= limit, p)
    large = _large_binomial(key, is_large, pick(is_large, n, 1e4), pick(is_large, rare, 0.5))
    count = pick(is_large, large, small)
    count = pick(n == math.inf, math.inf, pick(p < 0.5, count, n - count))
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
    words, _, dtype, _ = prepare("binomial", key, (), dtype, None)
    [p] = _core.promote("binomial", p, to="inexact")
    n, p = cast(n, p.dtype), cast(p, p.dtype)
    shape = sample_shape("binomial", shape, n.shape, p.shape)
    return convert(_binomial(words, broadcast(n, shape), broadcast(p, shape)), dtype)


@fused("shape", "dtype", "unroll")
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
    words = Key.single(key, "multinomial")
    n, p = (cast(x, x.dtype) for x in _core.promote("multinomial", n, p, to="inexact"))
    shape = sample_shape("multinomial", shape, p.shape)
    if not shape:
        raise ValueError("multinomial needs a vector of probabilities, but got a scalar.")
    trials = broadcast(n, sample_shape("multinomial", shape[:-1], n.shape))
    p = move_axis(broadcast(p, shape), len(shape) - 1, 0)
    remaining = cumsum(p, reverse=True)
    shares = clip(p / pick(remaining == 0, 1, remaining), 0, 1)

    def deal(left: Array, turn: tuple[Key, Array]) -> tuple[Array, Array]:
        count = _binomial(turn[0], left, turn[1])
        return left - count, count

    _, counts = scan(deal, trials, (words.spawn(shape[-1:]), shares), unroll=unroll)
    counts = move_axis(counts, 0, len(shape) - 1)
    return convert(counts, _dtypes.requested(dtype, "multinomial"))
