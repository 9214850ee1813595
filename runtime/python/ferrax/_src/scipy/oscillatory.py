"""The sine, cosine and Fresnel integrals.

Each is a power series near zero. Further out it is a sine and a cosine, whose amplitudes are the
real and imaginary parts of an incomplete gamma function on the imaginary axis (DLMF 8.21).
"""

import functools
import math

import numpy as np

from ferrax._core import Array
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact, refuse_complex, with_slopes
from ferrax._src.lax.special import apply, polynomial
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

# Up to this angle the terms of the power series hardly cancel.
_NEAR = 3.0
# The amplitudes are polynomials in 1 / (angle + _SHIFT). This value needs the fewest terms.
_SHIFT = 6.0


@functools.cache
def _amplitude_terms(a: float, count: int) -> tuple[list[float], list[float]]:
    """Interpolates `z**(1 - a) * exp(z) * gamma(a, z)` at `z = 1j * angle`: its real part, and its
    imaginary part times `angle`."""
    nodes = np.cos((np.arange(count) + 0.5) * (math.pi / count))
    angle = 2 * (_NEAR + _SHIFT) / (nodes + 1) - _SHIFT
    z, tail = 1j * angle, np.zeros(count, complex)
    for n in range(80, 0, -1):
        tail = n * (n - a) / (z + (2 * n + 1 - a) - tail)
    values = z / (z + 1 - a - tail)
    samples = np.stack([values.real, values.imag * angle], 1)
    real, imaginary = np.linalg.solve(np.vander(nodes, increasing=True), samples).T
    return real.tolist(), imaginary.tolist()


def _wave(a: float, angle: Array, phase: Array, *, is_sine: bool) -> Array:
    """What an integral of a sine or a cosine differs by from its limit, apart from a power.
    `phase` is `angle` less any whole turns."""
    place = 2 * (_NEAR + _SHIFT) / (angle + _SHIFT) - 1
    terms = _amplitude_terms(a, 24 if angle.dtype.itemsize == 8 else 9)
    f, g = polynomial(terms[0], place), polynomial(terms[1], place) / angle
    sine, cosine = jnp.sin(phase), jnp.cos(phase)
    return -f * cosine - g * sine if is_sine else f * sine - g * cosine


def _series(angle: Array, first: int, step: int, offset: int) -> Array:
    """`sum(+-angle ** (n - first) / (n! * (step * n + offset)))` for n = first, first + 2, ..."""
    powers = range(first, 30 if angle.dtype.itemsize == 8 else 18, 2)
    terms = [(-1) ** (n // 2) / (math.factorial(n) * (step * n + offset)) for n in powers]
    return polynomial(terms, angle * angle)


def _si_values(x: Array) -> Array:
    size = abs(x)
    far = math.pi / 2 + jnp.where(size == math.inf, 0, _wave(0, size, size, is_sine=True) / size)
    return jnp.where(size <= _NEAR, x * _series(x, 1, 1, 0), jnp.copysign(far, x))


def _ci_values(x: Array) -> Array:
    size = abs(x)
    far = jnp.where(x == math.inf, 0, _wave(0, size, size, is_sine=False) / size)
    near = np.euler_gamma + jnp.log(size) + x * x * _series(x, 2, 1, 0)
    return jnp.where(size <= _NEAR, near, far)


def _si_slope(_: Array, x: Array) -> tuple[Array]:
    # The quotient's own derivatives cancel near zero.
    is_near = abs(x) < 1
    near, far = jnp.where(is_near, x, 0), jnp.where(is_near, 1, x)
    return (jnp.where(is_near, _series(near, 1, 0, 1), jnp.sin(far) / far),)


_si = with_slopes(_si_values, _si_slope)
_ci = with_slopes(_ci_values, lambda _, x: (jnp.cos(x) / x,))


@fused()
def sici(x: ArrayLike) -> tuple[Array, Array]:
    """The sine and cosine integrals. For a negative `x`, the second is its real part.

    >>> [round(float(y), 4) for y in sici(1.0)]
    [0.9461, 0.3374]
    """
    refuse_complex("sici", inexact(x, "sici"), error=ValueError)
    return apply("sici", _si, x), apply("sici", _ci, x)


def _phase_values(x: Array) -> Array:
    """`pi * x**2 / 2` less whole turns. Veltkamp's halves of `x` have exact products."""
    digits = finfo(x.dtype).nmant + 1
    # Larger numbers are all even, and so make whole turns.
    size = jnp.minimum(abs(x), 2.0**digits)
    spread = size * (2.0 ** ((digits + 1) // 2) + 1)
    high = spread - (spread - size)
    low = size - high
    a, b, c = (y - 4 * jnp.rint(y / 4) for y in (high * high, 2 * high * low, low * low))
    phase: Array = math.pi / 2 * (a + b + c)
    return phase


_phase = with_slopes(_phase_values, lambda _, x: (math.pi * x,))


def _fresnel_values(x: Array, *, is_sine: bool) -> Array:
    angle = math.pi / 2 * x * x
    near = x * angle * _series(angle, 1, 2, 1) if is_sine else x * _series(angle, 0, 2, 1)
    far = jnp.copysign(0.5, x) + _wave(0.5, angle, _phase(x), is_sine=is_sine) / (math.pi * x)
    return jnp.where(angle <= _NEAR, near, far)


_fresnel_sine = with_slopes(
    functools.partial(_fresnel_values, is_sine=True), lambda _, x: (jnp.sin(_phase(x)),)
)
_fresnel_cosine = with_slopes(
    functools.partial(_fresnel_values, is_sine=False), lambda _, x: (jnp.cos(_phase(x)),)
)


@fused()
def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """The integrals of `sin(pi * t**2 / 2)` and of `cos(pi * t**2 / 2)` from 0 to `x`."""
    refuse_complex("fresnel", inexact(x, "fresnel"), error=NotImplementedError)
    return apply("fresnel", _fresnel_sine, x), apply("fresnel", _fresnel_cosine, x)
