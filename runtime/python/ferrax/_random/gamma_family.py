"""The gamma distribution, with its derivative, and those that are made from it."""

import functools
import operator
from typing import Any

from ferrax._control import while_loop
from ferrax._core import Array, bind
from ferrax._custom import custom_jvp
from ferrax._dtypes import finfo
from ferrax._fused import fused
from ferrax._lax.basics import cast, insert_axis
from ferrax._numpy.common import flat, pick
from ferrax._random.arguments import prepare, sample_shape
from ferrax._random.continuous import sampler
from ferrax._random.stream import Key
from ferrax._shapes import broadcast, reshape
from ferrax._types import ArrayLike, DTypeLike, Shape, ShapeSpec
from ferrax._vmap import vmap


def _accepted_cube(key: Key, d: Array) -> Array:
    """Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables": a sample of shape
    `d + 1/3` is `d` times the cube of a scaled normal one, if that passes a test."""
    zero, step = cast(0, d.dtype), 1 / 3 / bind("sqrt", d)

    def propose(state: tuple[Key, Array]) -> tuple[Key, Array]:
        key, own = state[0].split()
        return key, own.normal((), d.dtype)

    def attempt(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, normal_key, test_key = state[0].split(3)
        _, x = while_loop(lambda s: 1 + s[1] * step <= 0, propose, propose((normal_key, zero)))
        cube, square, u = (1 + x * step) ** 3, x * x, test_key.uniform((), d.dtype)
        bound = square / 2 + d * (1 - cube + bind("log", cube))
        return key, cube, (u >= 1 - 0.0331 * (square * square)) & (bind("log", u) >= bound)

    cube: Array = while_loop(lambda state: state[2], attempt, (key, zero, True))[1]
    return cube


def _one_gamma(logarithm: bool, key: Key, a: Array) -> Array:
    """A shape below 1 is sampled at `a + 1`, and scaled down by a power of a uniform sample."""
    key, scale_key = key.split()
    d = pick(a >= 1, a, a + 1) - 1 / 3
    cube, u = _accepted_cube(key, d), scale_key.uniform((), a.dtype)
    if not logarithm:
        return d * cube * pick(a >= 1, 1, (1 - u) ** (1 / a))
    shrink = pick((a >= 1) | (u == 0), 0, bind("log1p", -u) * (1 / a))
    return bind("log", d) + bind("log", cube) + shrink


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _gammas(logarithm: bool, key: Key, a: Array) -> Array:
    samples = vmap(functools.partial(_one_gamma, logarithm))(key.spawn((a.size,)), flat(a))
    return reshape(samples, a.shape)


@_gammas.defjvp
def _gammas_jvp(logarithm: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A sample moves with `a` so that its quantile stays the same."""
    from ferrax._lax.special import random_gamma_grad

    a, result = primals[1], _gammas(logarithm, *primals)
    if not logarithm:
        return result, tangents[1] * random_gamma_grad(a, result)
    x = bind("exp", result)
    x = pick(x == 0, float(finfo(x.dtype).tiny), x)
    return result, tangents[1] * (random_gamma_grad(a, x) / x)


def _draw(key: Key, a: Array, shape: Shape, *, logarithm: bool) -> Array:
    samples: Array = _gammas(logarithm, key, broadcast(a, shape))
    return samples


def _chisquare(key: Key, df: Array, shape: Shape) -> Array:
    return 2 * bind("exp", _draw(key, df / 2, shape, logarithm=True))


@sampler
def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples with a density proportional to `x**(a - 1) * exp(-x)`, differentiable in `a`."""
    words, shape, dtype, [a] = prepare("gamma", key, shape, dtype, out_sharding, a)
    return _draw(words, a, shape, logarithm=False)


@sampler
def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The logarithms of `gamma` samples, which stay finite when a small `a` makes those zero."""
    words, shape, dtype, [a] = prepare("loggamma", key, shape, dtype, out_sharding, a)
    return _draw(words, a, shape, logarithm=True)


@sampler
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
    words, shape, dtype, [a, b] = prepare("beta", key, shape, dtype, out_sharding, a, b)
    a_key, b_key = words.split()
    odds = _draw(a_key, a, shape, logarithm=True) - _draw(b_key, b, shape, logarithm=True)
    return bind("logistic", odds)


@sampler
def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sums of the squares of `df` standard normal samples."""
    words, shape, dtype, [df] = prepare("chisquare", key, shape, dtype, out_sharding, df)
    return _chisquare(words, df, shape)


@sampler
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
    words, shape, dtype, [dfnum, dfden] = prepare(
        "f", key, shape, dtype, out_sharding, dfnum, dfden
    )
    below, above = words.split()
    return (_chisquare(above, dfnum, shape) / dfnum) / (_chisquare(below, dfden, shape) / dfden)


@sampler
def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: ShapeSpec | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples of Student's distribution with `df` degrees of freedom."""
    words, shape, dtype, [df] = prepare("t", key, shape, dtype, out_sharding, df)
    normal_key, gamma_key = words.split()
    spread = df / 2 / _draw(gamma_key, df / 2, shape, logarithm=False)
    return normal_key.normal(shape, dtype) * bind("sqrt", spread)


@sampler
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
    from ferrax._nn.normalizations import softmax

    words, _, _, [alpha] = prepare("dirichlet", key, None, dtype, out_sharding, alpha)
    if not alpha.ndim:
        raise ValueError("dirichlet needs a vector of concentrations, but got a scalar.")
    shape = sample_shape("dirichlet", shape, alpha.shape[:-1]) + alpha.shape[-1:]
    return softmax(_draw(words, alpha, shape, logarithm=True))


def _generalized_normal(key: Key, p: Array, shape: Shape) -> Array:
    gamma_key, sign_key = key.split()
    size = _draw(gamma_key, 1 / p, shape, logarithm=False) ** (1 / p)
    return sign_key.signs(shape, p.dtype) * size


@sampler
def generalized_normal(
    key: ArrayLike,
    p: ArrayLike,
    shape: ShapeSpec = (),
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Samples with a density proportional to `exp(-abs(x) ** p)`."""
    words, shape, _, [p] = prepare("generalized_normal", key, shape, dtype, out_sharding, p)
    return _generalized_normal(words, p, shape)


@fused("d", "shape", "dtype", "out_sharding")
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
    words, shape, dtype, [p] = prepare("ball", key, shape, dtype, out_sharding, p)
    point_key, slack_key = words.split()
    point = _generalized_normal(point_key, p, (*shape, operator.index(d)))
    total = bind("reduce", abs(point) ** p, combine="add", axes=[len(shape)])
    return point / insert_axis((total + slack_key.exponential(shape, dtype)) ** (1 / p), len(shape))
