"""Activation functions. Each runs as one kernel, and has JAX's slope at its corners."""

import math

from ferrax._core import Array, bind, operand
from ferrax._src.base.shapes import to_axis
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact, pick, strong, with_slopes
from ferrax._src.lax.layout import split
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

tanh = jnp.tanh


def identity(x: ArrayLike) -> Array:
    """`x` itself, as an array."""
    return operand(x, "identity")


@fused()
def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`, with a slope of 0 at 0.

    >>> fx.nn.relu(jnp.array([-1.0, 0.0, 2.0]))
    Array([0., 0., 2.], dtype=float32)
    """
    x = operand(x, "relu")
    return pick(x > 0, x, bind("stop_gradient", jnp.maximum(x, 0)))


@fused()
def relu6(x: ArrayLike) -> Array:
    """`x` limited to the range from 0 to 6, with a slope of 0 at both ends."""
    x = operand(x, "relu6")
    return pick((x > 0) & (x < 6), x, bind("stop_gradient", jnp.clip(x, 0, 6.0)))


@fused()
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x`, scaled by `negative_slope` where it is negative."""
    x = operand(x, "leaky_relu")
    return pick(x >= 0, x, jnp.multiply(x, negative_slope))


@fused()
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    x = operand(x, "elu")
    # A large x must not reach the exponential, whose infinite slope would become a NaN.
    return pick(x > 0, x, jnp.multiply(jnp.expm1(pick(x > 0, 0.0, x)), alpha))


@fused()
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    above: Array = jnp.maximum(x, 0.0)
    below: Array = jnp.expm1(jnp.divide(jnp.minimum(x, 0.0), alpha)) * alpha
    return above + below


@fused()
def selu(x: ArrayLike) -> Array:
    """`elu` with the constants that keep a mean of 0 and a variance of 1 (Klambauer and others)."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@fused("approximate")
def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal distribution function at `x`, by default approximated with `tanh`."""
    x = strong(inexact(x, "gelu"))
    if not approximate:
        return 0.5 * x * bind("erfc", x * -math.sqrt(0.5))
    return x * (0.5 * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return bind("logistic", x)


@fused()
def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`, also called `swish`."""
    x = operand(x, "silu")
    return x * sigmoid(x)


@fused()
def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, without overflow."""
    result: Array = jnp.logaddexp(x, 0)
    return result


@fused()
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, without underflow."""
    x = operand(x, "log_sigmoid")
    return -softplus(-x)


@fused()
def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    x = operand(x, "mish")
    return x * jnp.tanh(softplus(x))


@fused()
def soft_sign(x: ArrayLike) -> Array:
    """`x / (1 + abs(x))`."""
    x = operand(x, "soft_sign")
    return x / (1 + abs(x))


@fused()
def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`, a smooth `relu`."""
    x = operand(x, "squareplus")
    return (x + jnp.sqrt(jnp.add(x**2, b))) / 2


@fused()
def sparse_plus(x: ArrayLike) -> Array:
    """0 below -1, `x` above 1, and the parabola `(x + 1)**2 / 4` between."""
    x = operand(x, "sparse_plus")
    return pick(x <= -1, 0.0, pick(x >= 1, x, (x + 1.0) ** 2 / 4))


@fused()
def sparse_sigmoid(x: ArrayLike) -> Array:
    """0 below -1, 1 above 1, and a line between: the slope of `sparse_plus`."""
    x = operand(x, "sparse_sigmoid")
    return jnp.clip(x + 1.0, 0.0, 2.0) / 2


@fused()
def hard_tanh(x: ArrayLike) -> Array:
    """`x` limited to the range from -1 to 1."""
    x = operand(x, "hard_tanh")
    return pick(x > 1, 1, pick(x < -1, -1, x))


@fused()
def hard_sigmoid(x: ArrayLike) -> Array:
    """0 below -3, 1 above 3, and a line between."""
    x = operand(x, "hard_sigmoid")
    return relu6(x + 3.0) / 6


@fused()
def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`, also called `hard_swish`."""
    x = operand(x, "hard_silu")
    return x * hard_sigmoid(x)


@fused("axis")
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `axis`, times the sigmoid of its second half."""
    x = operand(x, "glu")
    half, odd = divmod(x.shape[to_axis(axis, x.ndim)], 2)
    if odd:
        raise ValueError(f"glu needs an even size on axis {axis}, but got shape {x.shape}.")
    values, gates = split(x, (half, half), axis)
    return values * sigmoid(gates)


_log1mexp = with_slopes(
    lambda x: pick(x < math.log(2), jnp.log(-jnp.expm1(-x)), jnp.log1p(-jnp.exp(-x))),
    lambda _, x: [1 / jnp.expm1(x)],
)


@fused()
def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for small and large positive `x`."""
    return _log1mexp(inexact(x, "log1mexp"))


swish = silu
hard_swish = hard_silu
