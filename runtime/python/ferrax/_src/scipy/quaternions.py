"""Rotations as unit quaternions, `(x, y, z, w)` along the last axis, and their other forms.

The formulas work on lists of components, so that each is one elementwise loop.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, promote
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact, narrow, refuse_complex, widen
from ferrax._src.lax.special import polynomial
from ferrax._src.linalg.decompositions import eigh
from ferrax._src.linalg.solving import solve
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.custom_rules import custom_jvp
from ferrax._src.transforms.fused import fused

Parts = Sequence[Array]

_DEGREE = math.pi / 180
# Where the square of an angle is below this, a series takes over. That keeps the derivatives at the
# identity, where a length has none.
_SMALL = 1e-2


def _split(x: Array, size: int, what: str) -> Parts:
    if x.shape[-1:] != (size,):
        raise ValueError(
            f"{what} must have a last axis of size {size}, but the shape is {x.shape}."
        )
    refuse_complex("Rotation", x)
    return [widen(x[..., i]) for i in range(size)]


def _parts(quat: Array) -> Parts:
    return _split(inexact(quat, "Rotation"), 4, "quaternions")


def _joined(parts: Parts, like: Array) -> Array:
    return convert(jnp.stack(jnp.broadcast_arrays(*parts), -1), inexact(like, "Rotation").dtype)


def _square(parts: Parts) -> Array:
    return sum((x * x for x in parts[1:]), parts[0] * parts[0])


def _unit(parts: Parts) -> Parts:
    length = jnp.sqrt(_square(parts))
    return [x / length for x in parts]


def _largest(parts: Parts) -> Array:
    """The size of the largest part, or 1 if all are zero. Quotients by it can be squared."""
    size = functools.reduce(jnp.maximum, map(abs, parts))
    return jnp.where(size == 0, 1, size)


def _cross(u: Parts, v: Parts) -> Parts:
    return [u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))]


def _product(p: Parts, q: Parts) -> Parts:
    vector = [p[3] * q[i] + q[3] * p[i] + c for i, c in enumerate(_cross(p, q))]
    return [*vector, p[3] * q[3] - p[0] * q[0] - p[1] * q[1] - p[2] * q[2]]


def _upper(quat: Array) -> Parts:
    """Of the two quaternions of a rotation, that which turns by at most half a circle."""
    parts = _parts(quat)
    return [jnp.where(parts[3] < 0, -x, x) for x in parts]


@fused("scalar_first")
def normalized(quat: ArrayLike, scalar_first: bool) -> Array:
    given = inexact(quat, "Rotation")
    parts = _parts(given)
    parts = [*parts[1:], parts[0]] if scalar_first else parts
    size = _largest(parts)
    return _joined(_unit([x / size for x in parts]), given)


@fused()
def canonical(quat: Array) -> Array:
    """The first of w, x, y and z that is not zero becomes positive."""
    x, y, z, w = _parts(quat)
    first = functools.reduce(lambda later, part: jnp.where(part == 0, later, part), (z, y, x, w))
    return jnp.where(first[..., None] < 0, -quat, quat)


@fused()
def inverse(quat: Array) -> Array:
    return jnp.where(jnp.arange(4) < 3, -quat, quat)


@fused()
def compose(first: Array, second: Array) -> Array:
    p, q = promote("Rotation", first, second, to="inexact")
    return _joined(_unit(_product(_parts(p), _parts(q))), p)


@fused()
def rotate(quat: Array, vectors: ArrayLike, is_inverse: ArrayLike) -> Array:
    turns, given = promote("Rotation.apply", quat, vectors, to="inexact")
    *axis, w = _parts(turns)
    w, v = jnp.where(is_inverse, -w, w), _split(given, 3, "vectors")
    # The square is 1, but with it the derivatives in `quat` are those of the matrix.
    twice, square = [2 * x for x in _cross(axis, v)], _square([*axis, w])
    turned = [square * v[i] + w * twice[i] + c for i, c in enumerate(_cross(axis, twice))]
    return _joined(turned, given)


@fused()
def magnitude(quat: Array) -> Array:
    x, y, z, w = _parts(quat)
    return narrow(2 * jnp.arctan2(jnp.hypot(jnp.hypot(x, y), z), abs(w)), quat)


@custom_jvp
def _top_eigenvector(matrix: Array) -> Array:
    return eigh(matrix)[1][:, -1]


@_top_eigenvector.defjvp
def _top_eigenvector_jvp(primals: Parts, tangents: Parts) -> tuple[Array, Array]:
    """Unlike that of `eigh`, it allows the other eigenvalues to be equal."""
    matrix, v = primals[0], _top_eigenvector(*primals)
    value, image = v @ matrix @ v, tangents[0] @ v
    gaps = value * (jnp.eye(4, dtype=v.dtype) + jnp.outer(v, v)) - matrix
    return v, solve(gaps, image - v * (v @ image))


@fused()
def mean(quat: Array, weights: Array) -> Array:
    """The rotation whose matrix is nearest to the others in the mean square (Markley, 2007)."""
    given = inexact(quat, "Rotation")
    wide = widen(given)
    return narrow(_top_eigenvector((wide * weights.astype(wide.dtype)[:, None]).T @ wide), given)


@fused()
def to_matrix(quat: Array) -> Array:
    q = _parts(quat)
    entries = {}
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        entries[i, i] = _square([q[3], q[i]]) - _square([q[j], q[k]])
        entries[i, j] = 2 * (q[i] * q[j] - q[k] * q[3])
        entries[j, i] = 2 * (q[i] * q[j] + q[k] * q[3])
    return _joined([entries[key] for key in sorted(entries)], quat).reshape(*q[0].shape, 3, 3)


@fused()
def from_matrix(matrix: ArrayLike) -> Array:
    """Shepperd's method. The matrix gives the product of any two parts, and the products with the
    largest part are the most accurate multiple of the quaternion."""
    given = inexact(matrix, "Rotation")
    if given.shape[-2:] != (3, 3):
        raise ValueError(f"rotation matrices must be 3 by 3, but the shape is {given.shape}.")
    m = [_split(given[..., i, :], 3, "rows") for i in range(3)]
    trace = m[0][0] + m[1][1] + m[2][2]
    products = {(3, 3): 1 + trace}
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        products[i, i] = 1 + 2 * m[i][i] - trace
        products[i, j] = products[j, i] = m[i][j] + m[j][i]
        products[i, 3] = products[3, i] = m[k][j] - m[j][k]
    best, largest = [products[0, j] for j in range(4)], products[0, 0]
    for i in (1, 2, 3):
        best = [jnp.where(products[i, i] > largest, products[i, j], best[j]) for j in range(4)]
        largest = jnp.maximum(largest, products[i, i])
    return _joined(_unit(best), given)


@fused()
def to_rotvec(quat: Array, degrees: ArrayLike) -> Array:
    *axis, w = _upper(quat)
    square = _square(axis)
    is_small = square < _SMALL * w * w
    sine, cosine = jnp.sqrt(jnp.where(is_small, 1, square)), jnp.where(is_small, w, 1)
    tangent_square = jnp.where(is_small, square, 0) / (cosine * cosine)
    series = polynomial([(-1) ** k / (2 * k + 1) for k in range(9)], tangent_square) / cosine
    scale = jnp.where(is_small, series, jnp.arctan2(sine, w) / sine)
    return _joined([x * scale * jnp.where(degrees, 2 / _DEGREE, 2) for x in axis], quat)


@fused()
def from_rotvec(rotvec: ArrayLike, degrees: ArrayLike) -> Array:
    given = inexact(rotvec, "Rotation")
    half = [x * jnp.where(degrees, _DEGREE / 2, 0.5) for x in _split(given, 3, "rotation vectors")]
    square = _square(half)
    is_small = square < _SMALL
    near, angle = jnp.where(is_small, -square, 0), jnp.sqrt(jnp.where(is_small, 1, square))
    cosine, sinc = (
        polynomial([1 / math.factorial(k) for k in range(first, 12, 2)], near) for first in (0, 1)
    )
    sinc = jnp.where(is_small, sinc, jnp.sin(angle) / angle)
    return _joined([*(x * sinc for x in half), jnp.where(is_small, cosine, jnp.cos(angle))], given)


@fused()
def to_mrp(quat: Array) -> Array:
    *axis, w = _upper(quat)
    return _joined([x / (1 + w) for x in axis], quat)


@fused()
def from_mrp(mrp: ArrayLike) -> Array:
    given = inexact(mrp, "Rotation")
    parts = _split(given, 3, "Rodrigues parameters")
    scale = 2 / (1 + _square(parts))
    return _joined([*(x * scale for x in parts), scale - 1], given)


def _axes(seq: str, least: int) -> list[int]:
    """The fixed axes that `seq` turns about, in order. Turns about moving axes, which have capital
    letters, are the same as those about fixed ones in reverse."""
    is_known = set(seq) <= set("xyz") or set(seq) <= set("XYZ")
    if not is_known or not least <= len(seq) <= 3 or any(2 * letter in seq for letter in seq):
        raise ValueError(
            f"Euler angles need {'3' if least == 3 else '1 to 3'} axes from 'xyz' (fixed) or from "
            f"'XYZ' (moving), none twice in a row, but got {seq!r}."
        )
    return ["xyz".index(letter) for letter in (seq if seq.islower() else seq[::-1].lower())]


@fused("seq")
def from_euler(seq: str, angles: ArrayLike, degrees: ArrayLike) -> Array:
    axes, given = _axes(seq, 1), jnp.atleast_1d(inexact(angles, "Rotation"))
    parts = _split(given, len(axes), f"angles about {seq!r}")
    turns = []
    for axis, angle in zip(axes, parts if seq.islower() else parts[::-1], strict=True):
        half = angle * jnp.where(degrees, _DEGREE / 2, 0.5)
        vector = [jnp.sin(half) if i == axis else jnp.zeros_like(half) for i in range(3)]
        turns.append([*vector, jnp.cos(half)])
    return _joined(functools.reduce(_product, turns[::-1]), given)


@fused("seq")
def to_euler(quat: Array, seq: str, degrees: ArrayLike) -> Array:
    """After Bernardes and Viollet (2022): the points `(a, b)` and `(c, d)` lie at half the sum and
    half the difference of the outer angles, and their distances give the middle one."""
    (i, j, last), q = _axes(seq, 3), _parts(quat)
    handedness = 1 if (j - i) % 3 == 1 else -1
    w, u, v, t = q[3], q[i], q[j], handedness * q[3 - i - j]
    a, b, c, d = (w, u, v, t) if last == i else (w - v, u + t, v + w, t - u)
    outer, inner = jnp.hypot(a, b), jnp.hypot(c, d)
    if last == i:
        middle = 2 * jnp.arctan2(inner, outer)
    else:
        middle = jnp.arctan2(2 * (w * v - u * t), outer * inner)
    # In a gimbal lock one point is only rounding. It is chosen so that the last of `seq` is zero.
    noise, mirror = 5e-8 if w.dtype.itemsize == 8 else 5e-7, -1 if seq.islower() else 1
    has_no_sum, has_no_difference = outer < noise * inner, inner < noise * outer
    a, b = jnp.where(has_no_sum, c, a), jnp.where(has_no_sum, mirror * d, b)
    c, d = jnp.where(has_no_difference, a, c), jnp.where(has_no_difference, mirror * b, d)
    third: Any = jnp.arctan2(b * c + a * d, a * c - b * d) * (1 if last == i else handedness)
    angles = [jnp.arctan2(b * c - a * d, a * c + b * d), middle, third]
    angles = angles if seq.islower() else angles[::-1]
    angles[2] = jnp.where(has_no_sum | has_no_difference, 0, angles[2])
    return _joined([x * jnp.where(degrees, 1 / _DEGREE, 1) for x in angles], quat)
