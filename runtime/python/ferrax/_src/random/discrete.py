"""Random bits, integers, choices and orders."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.array.narrowing import counting_dtype
from ferrax._src.array.placement import laid_out
from ferrax._src.base import dtypes
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import (
    broadcast,
    convert,
    exceeds,
    move_axis,
    reshape,
    slice_along,
    to_axis,
    to_size,
)
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, Shape, ShapeSpec
from ferrax._src.lax.basics import cast, check_kind, clip, like, unsigned
from ferrax._src.lax.bits import mulhi
from ferrax._src.lax.common import FLOAT32, INT32, index_along, pick, positions, widened
from ferrax._src.lax.sorting import sort_key_val, top_k
from ferrax._src.lax.special import pick_rarely
from ferrax._src.numpy import reductions
from ferrax._src.random.arguments import prepare, sample_shape
from ferrax._src.random.continuous import draw_gumbel, sampler
from ferrax._src.random.stream import Key
from ferrax._src.transforms.control_flow import cond
from ferrax._src.transforms.fused import fused


@sampler
def bits(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Unsigned integers whose bits are all random."""
    words, shape, dtype, _ = prepare("bits", key, shape, dtype, kinds="u")
    return words.bits(shape, dtype)


def _saturated(x: Array, dtype: DType) -> Array:
    own, target = np.iinfo(x.dtype), np.iinfo(dtype)
    if own.min < target.min or own.max > target.max:
        x = clip(x, max(own.min, target.min), min(own.max, target.max))
    return convert(x, dtype)


def _evened(key: Key, offset: Array, span: Array) -> Array:
    """For a long range only the low word counts. Its last round of the range is cut short, and
    favours small numbers. A sample from that round is replaced by the high word, scaled."""
    word = span.dtype
    high, low = (part.bits(span.shape, word) for part in key.split())
    short = bind("rem", like(span, 0) - span, span)
    # The place within that round gives the digits below the high word.
    share = convert(~low, FLOAT32) / convert(short, FLOAT32)
    carries = ~(high * span) < convert(share * convert(span, FLOAT32), word)
    return pick(
        ~low < short, bind("min", mulhi(high, span) + convert(carries, word), span - 1), offset
    )


def _integers(key: Key, shape: Shape, dtype: DType, minval: Array, maxval: Array) -> Array:
    """Two random words, read as one number of twice the width, modulo the size of the range."""
    least, limit, word = _saturated(minval, dtype), _saturated(maxval, dtype), unsigned(dtype)
    span = convert(limit - least, word)
    if np.iinfo(maxval.dtype).max > np.iinfo(dtype).max:
        span += convert(maxval > like(maxval, np.iinfo(dtype).max), word)
    # A span that wraps to zero is the whole dtype, and a remainder by zero changes nothing.
    span = pick(limit > least, span, 1)

    def reduced(x: Array) -> Array:
        return bind("rem", x, span)

    root = reduced(cast(2 ** (4 * dtype.itemsize), word))
    high, low = (reduced(part.bits(shape, word)) for part in key.split())
    offset = reduced(high * reduced(root * root) + low)
    is_long = span >= like(span, 2 ** (8 * dtype.itemsize - 8))
    offset = pick_rarely(is_long, lambda: _evened(key, offset, broadcast(span, shape)), offset)
    return least + convert(offset, dtype)


@sampler
def randint(
    key: ArrayLike,
    shape: ShapeSpec,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Integers from `minval` up to `maxval`, which is left out. An empty range gives `minval`."""
    words, _, dtype, _ = prepare("randint", key, (), dtype, kinds="")
    if dtype.kind not in "iu":
        raise TypeError(f"randint needs an integer dtype, but got {dtype}.")
    least, limit = (
        x if x.dtype.kind in "iu" else convert(x, dtypes.canonicalize_dtype(int))
        for x in (_core.operand(minval, "randint"), _core.operand(maxval, "randint"))
    )
    shape = sample_shape("randint", shape, least.shape, limit.shape)
    if dtype.itemsize >= 4:
        return _integers(words, shape, dtype, least, limit)
    own = np.iinfo(dtype)
    least = clip(convert(least, INT32), own.min, own.max)
    limit = clip(convert(limit, INT32), own.min, own.max + 1)
    return convert(_integers(words, shape, INT32, least, limit), dtype)


@fused("shape", "mode", "out_sharding")
def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: ShapeSpec | None = None,
    mode: str = "low",
    *,
    out_sharding: Any = None,
) -> Array:
    """Bools that are true with probability `p`. For a tiny `p`, mode "high" uses more bits."""
    if mode not in ("low", "high"):
        raise ValueError(f'the mode of bernoulli must be "low" or "high", but got {mode!r}.')
    p = _core.operand(p, "bernoulli")
    check_kind("bernoulli", p, "f", "a float for the probability")
    words, shape, dtype, _ = prepare("bernoulli", key, shape, p.dtype, p)
    step, p = float(finfo(dtype).eps), convert(p, widened(dtype))
    if mode == "high":
        coarse = convert(words.uniform((2, *shape), dtype)[0], p.dtype)
        return words.fine((2, *shape), dtype)[1] * step < p - coarse
    u = words.fine(shape, dtype)
    if dtype is FLOAT32:
        # Otherwise a small probability would be rounded up to a whole number of steps.
        u += words.spare(shape, dtype) * pick(p < 2**9 * step, cast(step, dtype), 0)
    return u < p


@sampler
def rademacher(
    key: ArrayLike, shape: ShapeSpec = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """-1 or 1, with equal probability."""
    words, shape, dtype, _ = prepare("rademacher", key, shape, dtype, kinds="")
    return words.signs(shape, dtype)


@fused("axis", "shape", "replace", "mode", "out_sharding")
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: ShapeSpec | None = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Positions along `axis`, drawn with the probabilities `softmax(logits, axis)`. A `shape`
    ends with that of the other axes; what comes before counts repeated draws."""
    logits = _core.operand(logits, "categorical")
    words, _, dtype, _ = prepare("categorical", key, (), logits.dtype)
    axis = to_axis(axis, logits.ndim)
    rows = logits.shape[:axis] + logits.shape[axis + 1 :]
    shape = sample_shape("categorical", shape, rows)
    extra = len(shape) - len(rows)
    logits = convert(logits, widened(dtype))
    # Large logits would round the noise away.
    peak = reductions.max(logits, axis, keepdims=True, initial=-math.inf)
    logits -= pick((abs(peak) > 1e3) & (abs(peak) < math.inf), peak, 0)
    if replace:
        full = (*shape[: extra + axis], logits.shape[axis], *shape[extra + axis :])
        scores = bind("add", draw_gumbel(words, full, dtype, mode), logits)
        index = dtypes.canonicalize_dtype(int)
        return bind("arg_reduce", scores, combine="max", axis=extra + axis, dtype=index)
    if exceeds(count := math.prod(shape[:extra]), logits.shape[axis]):
        raise ValueError(
            f"categorical cannot draw {count} of {logits.shape[axis]} without repeats."
        )
    _, best = top_k(logits + draw_gumbel(words, logits.shape, dtype, mode), count, axis=axis)
    return reshape(move_axis(best, axis, 0), shape)


def _by_random_words(key: Key, axis: int, x: Array) -> Array:
    return sort_key_val(key.bits(x.shape), x, axis)[1]


def _shuffled(key: Key, x: Array, axis: int) -> Array:
    """Sorts by random words, often enough that two elements are unlikely to tie every time."""
    if isinstance(x.size, _core.NamedSize):
        # The same rounds, each skipped unless the size turns out to call for it.
        for turn in range(3):
            key, own = key.split()
            is_needed = _core.operand(x.size, "permutation") > int((2**32 - 1) ** (turn / 3))
            x = cond(is_needed, functools.partial(_by_random_words, own, axis), lambda x: x, x)
        return x
    for _ in range(math.ceil(3 * math.log(max(x.size, 1)) / math.log(2**32 - 1))):
        key, own = key.split()
        x = _by_random_words(own, axis, x)
    return x


def _count(function: str, x: Any) -> int | None:
    """The number that `x` is, or None if it is an array with axes."""
    if type(x) is int or isinstance(x, _core.NamedSize):
        return to_size(x, function)
    x = _core.operand(x, function)
    if x.ndim:
        return None
    check_kind(function, x, "iu", "an integer or an array with axes")
    return int(x._concrete(f"the size given to {function}"))


@fused("count", "axis", "independent")
def _permutation(key: ArrayLike, x: Any, count: int | None, axis: int, independent: bool) -> Array:
    words = Key.single(key, "permutation")
    array = _core.operand(x, "permutation") if count is None else positions(max(count, 0))
    axis = to_axis(axis, array.ndim)
    if independent or array.ndim == 1:
        return _shuffled(words, array, axis)
    return index_along(array, axis, _shuffled(words, positions(array.shape[axis]), 0))


def permutation(
    key: ArrayLike,
    x: ArrayLike,
    axis: int = 0,
    independent: bool = False,
    *,
    out_sharding: Any = None,
) -> Array:
    """`x` shuffled along `axis`, or for an integer `arange(x)` shuffled. With `independent`, each
    line along the axis gets an order of its own."""
    count = _count("permutation", x)
    return laid_out(
        _permutation(key, x if count is None else None, count, axis, independent), out_sharding
    )


def _weighted(key: Key, p: Array, shape: Shape, replace: bool, mode: str | None) -> Array:
    from ferrax._src.numpy.searching import searchsorted

    dtype, p = p.dtype, convert(p, widened(p.dtype))
    if not replace:
        scores = draw_gumbel(key, p.shape, dtype, mode) + bind("log", p)
        return top_k(scores, math.prod(shape))[1]
    totals = bind("cumulative", p, combine="add", axis=0, reverse=False)
    found: Array = searchsorted(totals, totals[-1] * (1 - key.fine(shape, dtype)))
    return found


@fused("count", "shape", "replace", "axis", "mode")
def _choice(
    key: ArrayLike, a: Any, p: Any, count: Any, shape: Shape, replace: bool, axis: int, mode: Any
) -> Array:
    words, index = Key.single(key, "choice"), dtypes.canonicalize_dtype(int)
    if count is None:
        a = _core.operand(a, "choice")
        axis = to_axis(axis, a.ndim)
    total, draws = a.shape[axis] if count is None else count, math.prod(shape)
    if draws and (total <= 0 or (not replace and exceeds(draws, total))):
        how = "with" if replace else "without"
        raise ValueError(f"choice cannot draw {draws} of {total} items {how} replacement.")
    counting_dtype(total, "choice")
    if not draws:
        return broadcast(cast(0, a.dtype if count is None else index), shape)
    if p is not None:
        [p] = _core.promote("choice", p, to="inexact")
        if p.shape != (total,):
            raise ValueError(f"choice needs {total} probabilities, but got shape {p.shape}.")
        picks = _weighted(words, p, shape, replace, mode)
    elif replace:
        picks = _integers(words, shape, index, cast(0, index), cast(total, index))
    else:
        picks = slice_along(_shuffled(words, positions(total), 0), 0, 0, draws)
    picks = reshape(convert(picks, index), shape)
    return index_along(a, axis, picks) if count is None else picks


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draw from `a` along `axis`, or for an integer from `arange(a)`, evenly or with weights `p`.

    >>> fx.random.choice(fx.random.key(0), jnp.array([5, 6, 7]), (2,), p=jnp.array([0, 1, 0]))
    Array([6, 6], dtype=int32)
    """
    if not isinstance(shape, Sequence):
        raise TypeError(f"choice needs a tuple for its shape, but got {shape!r}.")
    count, shape = _count("choice", a), sample_shape("choice", shape)
    return _choice(key, a if count is None else None, p, count, shape, replace, axis, mode)
