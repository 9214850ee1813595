"""Initial weights, equal to JAX's for the same key."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ferrax._core import Array, bind
from ferrax._src.array.placement import laid_out
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import move_axis, reshape, to_axes, to_axis, to_shape
from ferrax._src.base.types import ArrayLike, DType, DTypeLike, Shape
from ferrax._src.lax.common import filled, named, real_dtype, resized, with_rank
from ferrax._src.lax.layout import pad
from ferrax._src.numpy import api as jnp
from ferrax._src.random import continuous, keys, multivariate, truncated
from ferrax._src.transforms.fused import fused

AxisOrAxes = int | Sequence[int]


@runtime_checkable
class Initializer(Protocol):
    """A function that makes an array of initial weights."""

    def __call__(
        self, key: Array, shape: Sequence[int], dtype: DTypeLike = None, out_sharding: Any = None
    ) -> Array: ...


def _initializer(
    draw: Callable[[Array, Shape, DType], Array], default: DTypeLike, names_axes: bool = False
) -> Initializer:
    """`names_axes` tells `nn.init` that `draw` means the shape as given, whatever its layout."""

    def init(
        key: Array, shape: Sequence[int], dtype: DTypeLike = default, out_sharding: Any = None
    ) -> Array:
        name = "an initializer"
        return laid_out(
            draw(key, to_shape(shape, name), dtypes.requested(dtype, name)), out_sharding
        )

    vars(init).update(dtype=default, _names_axes=names_axes)
    return init


def constant(value: ArrayLike, dtype: DTypeLike = None) -> Initializer:
    """An initializer that broadcasts `value`."""
    return _initializer(lambda _, shape, dtype: jnp.full(shape, value, dtype), dtype, True)


def zeros(
    key: Array, shape: Sequence[int], dtype: DTypeLike = None, out_sharding: Any = None
) -> Array:
    """The initializer that gives zeros."""
    return constant(0)(key, shape, dtype, out_sharding)


def ones(
    key: Array, shape: Sequence[int], dtype: DTypeLike = None, out_sharding: Any = None
) -> Array:
    """The initializer that gives ones."""
    return constant(1)(key, shape, dtype, out_sharding)


def _times(
    scale: ArrayLike, draw: Callable[..., Array], dtype: DTypeLike, names_axes: bool = False
) -> Initializer:
    return _initializer(lambda *args: draw(*args) * jnp.asarray(scale, args[2]), dtype, names_axes)


def uniform(scale: ArrayLike = 0.01, dtype: DTypeLike = None) -> Initializer:
    """An initializer of weights spread evenly from 0 up to `scale`."""
    return _times(scale, continuous.uniform, dtype)


def normal(stddev: ArrayLike = 0.01, dtype: DTypeLike = None) -> Initializer:
    """An initializer of normal weights with mean 0."""
    return _times(stddev, continuous.normal, dtype)


def truncated_normal(
    stddev: ArrayLike = 0.01,
    dtype: DTypeLike = None,
    lower: ArrayLike = -2.0,
    upper: ArrayLike = 2.0,
) -> Initializer:
    """An initializer of standard normal weights between two bounds, then scaled by `stddev`."""
    return _times(
        stddev, lambda key, *rest: truncated.truncated_normal(key, lower, upper, *rest), dtype
    )


def fans(shape: Shape, *axes: AxisOrAxes) -> tuple[float, float]:
    """How many weights reach one output, and leave one input."""
    if len(shape) < 2 and axes[0] == -2:
        raise ValueError(
            f"weights of shape {shape} have no axes for inputs and outputs.\n"
            "Fix: give in_axis and out_axis, or use an initializer such as zeros for a bias."
        )
    inputs, outputs, batch = (math.prod(shape[i] for i in to_axes(a, len(shape))) for a in axes)
    taps = math.prod(shape) / max(inputs * outputs * batch, 1)
    return inputs * taps, outputs * taps


_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, _: fan_in,
    "fan_out": lambda _, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}
# The variances of normal samples, real and complex, of magnitude below 2. As in JAX, the second
# is not divided by the probability that remains.
_TRUNCATED_VARIANCE = 1 - 4 * math.exp(-2) / math.sqrt(math.tau) / math.erf(math.sqrt(2))
_TRUNCATED_COMPLEX_VARIANCE = 1 - 5 * math.exp(-4)


@fused("shape", "dtype", "distribution")
def _with_variance(
    key: Array, variance: ArrayLike, shape: Shape, dtype: DType, distribution: str
) -> Array:
    if distribution == "normal":
        unit = continuous.normal(key, shape, dtype)
    elif dtype.kind == "c":
        u, turn = (continuous.uniform(part, shape, real_dtype(dtype)) for part in keys.split(key))
        bounded = -jnp.log1p(u * math.expm1(-4)) / _TRUNCATED_COMPLEX_VARIANCE
        radius, angle = jnp.sqrt(2 * u if distribution == "uniform" else bounded), math.tau * turn
        unit = bind("complex", radius * jnp.cos(angle), radius * jnp.sin(angle))
    elif distribution == "uniform":
        unit, variance = continuous.uniform(key, shape, dtype, -1), jnp.multiply(variance, 3)
    else:
        unit = truncated.truncated_normal(key, -2, 2, shape, dtype)
        variance = jnp.divide(variance, _TRUNCATED_VARIANCE)
    return unit * jnp.asarray(jnp.sqrt(variance), dtype)


def variance_scaling(
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: AxisOrAxes = -2,
    out_axis: AxisOrAxes = -1,
    batch_axis: AxisOrAxes = (),
    dtype: DTypeLike = None,
) -> Initializer:
    """An initializer of weights with variance `scale / n`.

    `mode` says what `n` is: "fan_in", "fan_out", "fan_avg" or "fan_geo_avg". `distribution` is
    "truncated_normal", "normal" or "uniform". Axes that are not named count as a kernel's taps.
    """

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        if mode not in _FANS or distribution not in ("truncated_normal", "normal", "uniform"):
            raise ValueError(
                f"variance_scaling has no mode {mode!r} with {distribution!r} weights."
            )
        fan = _FANS[mode](*fans(shape, in_axis, out_axis, batch_axis))
        return _with_variance(key, scale / (fan or 1), shape, dtype, distribution)

    is_usual = np.array_equal(in_axis, -2) and np.array_equal(out_axis, -1)
    return _initializer(draw, dtype, not is_usual or np.size(batch_axis) > 0)


def _preset(name: str, scale: float, mode: str, distribution: str) -> Callable[..., Initializer]:
    def preset(
        in_axis: AxisOrAxes = -2,
        out_axis: AxisOrAxes = -1,
        batch_axis: AxisOrAxes = (),
        dtype: DTypeLike = None,
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    doc = (
        f"An initializer of {distribution.replace('_', ' ')} weights with variance "
        f"`{scale:g} / {mode}`.\n\nThe axes are those of `variance_scaling`."
    )
    return named(preset, name, doc, "ferrax.nn.initializers")


glorot_normal = _preset("glorot_normal", 1.0, "fan_avg", "truncated_normal")
glorot_uniform = _preset("glorot_uniform", 1.0, "fan_avg", "uniform")
he_normal = _preset("he_normal", 2.0, "fan_in", "truncated_normal")
he_uniform = _preset("he_uniform", 2.0, "fan_in", "uniform")
lecun_normal = _preset("lecun_normal", 1.0, "fan_in", "truncated_normal")
lecun_uniform = _preset("lecun_uniform", 1.0, "fan_in", "uniform")
xavier_normal = glorot_normal
xavier_uniform = glorot_uniform
kaiming_normal = he_normal
kaiming_uniform = he_uniform


def orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike = None
) -> Initializer:
    """An initializer of `scale` times an orthogonal matrix, whose rows span all other axes."""

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(f"orthogonal weights need 2 or more axes, but got shape {shape}.")
        if 0 in shape:
            return filled(shape, 0, dtype)
        axis = to_axis(column_axis, len(shape))
        rows = resized(shape, axis)
        matrix = multivariate.orthogonal(key, math.prod(rows), (), dtype, shape[axis])
        return move_axis(reshape(matrix, (*rows, shape[axis])), len(rows), axis)

    return _times(scale, draw, dtype, column_axis != -1)


def delta_orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike = None
) -> Initializer:
    """An initializer of convolution kernels that are `orthogonal` at the centre and 0 elsewhere."""

    def draw(key: Array, shape: Shape, dtype: DType) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-1] < shape[-2]:
            raise ValueError(
                "delta_orthogonal needs 1 to 3 axes of space, then inputs, then at least as many "
                f"outputs, but got shape {shape}."
            )
        centre = with_rank(orthogonal(scale, column_axis)(key, shape[-2:], dtype), len(shape))
        margins = [((size - 1) // 2, size // 2, 0) for size in shape[:-2]]
        return pad(centre, filled((), 0, dtype), [*margins, (0, 0, 0), (0, 0, 0)])

    return _initializer(draw, dtype)
