"""The gamma distribution, with its derivative, and those that are made from it."""

import functools
import math
import operator
from typing import Any

from ferrax._core import Array, bind
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import broadcast, reshape
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape, ShapeSpec
from ferrax._src.lax.basics import cast, insert_axis
from ferrax._src.lax.common import flat, pick
from ferrax._src.lax.incomplete import random_gamma_grad
from ferrax._src.lax.special import digamma
from ferrax._src.numpy import reductions
from ferrax._src.random.arguments import at_least_single, prepare, sample_shape
from ferrax._src.random.continuous import sampler
from ferrax._src.random.stream import Key
from ferrax._src.transforms.control_flow import while_loop
from ferrax._src.transforms.custom_rules import custom_jvp
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.vmap import vmap


def _is_huge(d: Array) -> Array:
    """Whether `1 + y` keeps too few of the digits of `y`."""
    return d * float(finfo(d.dtype).eps) > 2e-3


def _accepted_cube(key: Key, d: Array) -> tuple[Array, Array]:
    """Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables": a sample of shape
    `d + 1/3` is `d * (1 + y)**3` for a scaled normal `y`, if that passes a test. Gives the cube
    and `y`."""
    zero, step = cast(0, d.dtype), 1 / 3 / bind("sqrt", d)

    def propose(state: tuple[Key, Array]) -> tuple[Key, Array]:
        key, own = state[0].split()
        return key, own.normal((), d.dtype)

    def attempt(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, normal_key, test_key = state[0].split(3)
        _, x = while_loop(lambda s: 1 + s[1] * step <= 0, propose, propose((normal_key, zero)))
        cube, square, u = (1 + x * step) ** 3, x * x, test_key.uniform((), d.dtype)
        bound = square / 2 + d * (1 - cube + bind("log", cube))
        # That is a small difference of large terms. Its series starts at the fourth power.
        series = square * square * (step * step) * (x * (step / 15) - 1 / 12)
        is_rejected = bind("log", u) >= pick(_is_huge(d), series, bound)
        return key, x, (u >= 1 - 0.0331 * (square * square)) & is_rejected

    x: Array = while_loop(lambda state: state[2], attempt, (key, zero, True))[1]
    y = x * step
    return pick(_is_huge(d), 1 + y * (3 + y * (3 + y)), (1 + y) ** 3), y


def _unit(a: Array) -> Array:
    """Logarithms are of samples in this unit, or large ones would round their spread away."""
    return pick(a >= 1, a, 1)


def _one_gamma(logarithm: bool, key: Key, a: Array) -> Array:
    """A shape below 1 is sampled at `a + 1`, and scaled down by a power of a uniform sample."""
    key, scale_key = key.split()
    d = pick(a >= 1, a, pick(a < 0, math.nan, a + 1)) - 1 / 3
    (cube, y), u = _accepted_cube(key, d), scale_key.uniform((), a.dtype)
    if not logarithm:
        return d * cube * pick(a >= 1, 1, (1 - u) ** (1 / a))
    shrink = pick((a >= 1) | (u == 0), 0, bind("log1p", -u) * (1 / a))
    return bind("log1p", pick(a >= 1, -1 / 3 / a, d - 1)) + 3 * bind("log1p", y) + shrink


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _gammas(logarithm: bool, key: Key, a: Array) -> Array:
    samples = vmap(functools.partial(_one_gamma, logarithm))(key.spawn((a.size,)), flat(a))
    return reshape(samples, a.shape)


@_gammas.defjvp
def _gammas_jvp(logarithm: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A sample moves with `a` so that its quantile stays the same."""
    a, result = primals[1], _gammas(logarithm, *primals)
    if not logarithm:
        return result, tangents[1] * random_gamma_grad(a, result)
    # The quantile of a sample that may underflow is `x**a / gamma(a + 1)`.
    is_tiny = result < -50
    x = bind("exp", pick(is_tiny, 0, result)) * _unit(a)
    rate = pick(is_tiny, (digamma(a + 1) - result) / a, random_gamma_grad(a, x) / x)
    return result, tangents[1] * (rate - pick(a >= 1, 1 / _unit(a), 0))


def _draw(key: Key, a: Array, shape: Shape) -> Array:
    samples: Array = _gammas(False, key, broadcast(a, shape))
    return samples


def _log_in_units(key: Key, a: Array, shape: Shape) -> Array:
    logs: Array = _gammas(True, key, broadcast(a, shape))
    return logs


def _log_draw(key: Key, a: Array, shape: Shape) -> Array:
    return _log_in_units(key, a, shape) + bind("log", _unit(a))


def _log_over_mean(key: Key, a: Array, shape: Shape) -> Array:
    return _log_in_units(key, a, shape) - bind("log", pick(a >= 1, 1, a))


@sampler
@at_least_single
def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples with a density proportional to `x**(a - 1) * exp(-x)`, differentiable in `a`."""
    words, shape, dtype, [a] = prepare("gamma", key, shape, dtype, a)
    return _draw(words, a, shape)


@sampler
@at_least_single
def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The logarithms of `gamma` samples, which stay finite when a small `a` makes those zero."""
    words, shape, dtype, [a] = prepare("loggamma", key, shape, dtype, a)
    return _log_draw(words, a, shape)


@sampler
@at_least_single
def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples from 0 to 1, with a density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    words, shape, dtype, [a, b] = prepare("beta", key, shape, dtype, a, b)
    a_key, b_key = words.split()
    odds = _log_in_units(a_key, a, shape) - _log_in_units(b_key, b, shape)
    return bind("logistic", odds + bind("log", _unit(a) / _unit(b)))


@sampler
@at_least_single
def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sums of the squares of `df` standard normal samples."""
    words, shape, dtype, [df] = prepare("chisquare", key, shape, dtype, df)
    return 2 * _draw(words, df / 2, shape)


@sampler
@at_least_single
def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Ratios of two chi-square samples, each divided by its degrees of freedom."""
    words, shape, dtype, [dfnum, dfden] = prepare("f", key, shape, dtype, dfnum, dfden)
    below, above = words.split()
    return bind(
        "exp", _log_over_mean(above, dfnum / 2, shape) - _log_over_mean(below, dfden / 2, shape)
    )


@sampler
@at_least_single
def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples of Student's distribution with `df` degrees of freedom."""
    words, shape, dtype, [df] = prepare("t", key, shape, dtype, df)
    normal_key, gamma_key = words.split()
    spread = bind("exp", _log_over_mean(gamma_key, df / 2, shape) / -2)
    return normal_key.normal(shape, dtype) * spread


@sampler
@at_least_single
def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Vectors of probabilities, with the concentrations on the last axis of `alpha`. The result
    has `shape` followed by that axis."""
    from ferrax._src.numpy.softmax import softmax

    words, _, _, [alpha] = prepare("dirichlet", key, None, dtype, alpha)
    if not alpha.ndim:
        raise ValueError("dirichlet needs a vector of concentrations, but got a scalar.")
    shape = sample_shape("dirichlet", shape, alpha.shape[:-1]) + alpha.shape[-1:]
    largest = bind("stop_gradient", reductions.max(alpha, -1, keepdims=True, initial=1))
    return softmax(
        bind("add", _log_in_units(words, alpha, shape), bind("log", _unit(alpha) / largest))
    )


def _generalized_normal(key: Key, p: Array, shape: Shape) -> tuple[Array, Array, Array]:
    """The signs, the logarithms of `abs(x) ** p`, and `1 / p`."""
    gamma_key, sign_key = key.split()
    # The limit of an infinite `p` is reached well before this.
    a = 1 / pick(p > 1e30, 1e30, p)
    return sign_key.signs(shape, p.dtype), _log_draw(gamma_key, a, shape), a


@sampler
@at_least_single
def generalized_normal(
    key: ArrayLike,
    p: ArrayLike,
    shape: ShapeSpec = (),
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples with a density proportional to `exp(-abs(x) ** p)`."""
    words, shape, _, [p] = prepare("generalized_normal", key, shape, dtype, p)
    signs, logs, root = _generalized_normal(words, p, shape)
    return signs * bind("exp", logs * root)


@fused("d", "shape", "dtype", "out_sharding")
@at_least_single
def ball(
    key: ArrayLike,
    d: int,
    p: ArrayLike = 2,
    shape: ShapeSpec = (),
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Points spread evenly in the unit ball of the `p`-norm. Their `d` coordinates are last."""
    words, shape, dtype, [p] = prepare("ball", key, shape, dtype, p)
    point_key, slack_key = words.split()
    signs, logs, root = _generalized_normal(point_key, p, (*shape, operator.index(d)))
    total = bind("reduce", bind("exp", logs), combine="add", axes=[len(shape)])
    # The slack is never quite zero, which matters where a large `p` makes the sum underflow.
    total += slack_key.exponential(shape, dtype) + float(finfo(dtype).tiny)
    return signs * bind("exp", (logs - insert_axis(bind("log", total), len(shape))) * root)
