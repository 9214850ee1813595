"""Resampling images. Each axis is resampled on its own, by a product with a matrix of weights."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base.shapes import to_axis, to_shape
from ferrax._src.base.types import ArrayLike, Shape
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


class ResizeMethod(enum.Enum):
    """How a new pixel is made of the old ones around it."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> "ResizeMethod":
        """The method with this name in lower case. "bilinear", "tricubic" and the like work too."""
        name = "linear" if s == "triangle" else s.removeprefix("bi").removeprefix("tri")
        methods = {method.name.lower().replace("_", "-"): method for method in ResizeMethod}
        if name not in methods:
            raise ValueError(f"the resize method must be one of {list(methods)}, but got {s!r}.")
        return methods[name]


def _lanczos(lobes: int, distance: Array) -> Array:
    angle = math.pi * jnp.maximum(distance, 1e-3)
    window = lobes * jnp.sin(angle) * jnp.sin(angle / lobes) / angle**2
    return _pieces(distance <= 1e-3, 1.0, distance <= lobes, window)


def _keys(slope: float, distance: Array) -> Array:
    """The cubic of Keys (1981) that has this slope at distance 1."""
    near = 1 + distance**2 * ((slope + 2) * distance - (slope + 3))
    far = slope * (distance - 1) * (distance - 2) ** 2
    return _pieces(distance < 1, near, distance < 2, far)


def _pieces(is_near: Array, near: Any, is_far: Array, far: Array) -> Array:
    result: Array = jnp.where(is_near, near, jnp.where(is_far, far, 0.0))
    return result


_KERNELS: dict[ResizeMethod, Callable[[Array], Array]] = {
    ResizeMethod.LINEAR: lambda distance: jnp.maximum(1 - distance, 0),
    ResizeMethod.LANCZOS3: functools.partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: functools.partial(_lanczos, 5),
    ResizeMethod.CUBIC: functools.partial(_keys, -0.5),
    ResizeMethod.CUBIC_PYTORCH: functools.partial(_keys, -0.75),
}


def _weights(
    old: int, new: int, scale: Any, shift: Any, method: ResizeMethod, antialias: bool
) -> Array:
    """The share of each old pixel (rows) in each new one (columns). Pixel i spans [i, i + 1]."""
    dtype, width = jnp.result_type(scale, shift), 1 / scale
    centres = (jnp.arange(new, dtype=dtype) + 0.5 - shift) * width
    if method is ResizeMethod.CUBIC_PYTORCH and antialias:
        method = ResizeMethod.CUBIC
    # PyTorch repeats the edge pixels, where the other methods leave out what lies beyond them.
    margin = 2 if method is ResizeMethod.CUBIC_PYTORCH else 0
    starts = jnp.arange(-margin, old + margin, dtype=dtype)[:, None]
    if method is ResizeMethod.AREA:
        low, high = centres - width / 2, centres + width / 2
        weights = jnp.maximum(jnp.minimum(high, starts + 1) - jnp.maximum(low, starts), 0)
    else:
        spread = jnp.maximum(width, 1) if antialias else 1
        weights = _KERNELS[method](abs(centres - starts - 0.5) / spread)
    if margin:
        rows = jnp.clip(jnp.arange(-margin, old + margin), 0, old - 1)
        weights = jnp.zeros((old, new), dtype).at[rows].add(weights)
    total = jnp.sum(weights, axis=0)
    covered = abs(total) > 1000 * 2.0**-23
    if not margin:
        covered &= (centres >= 0) & (centres <= old)
    result: Array = jnp.where(covered, weights / jnp.where(covered, total, 1), 0)
    return result


@fused("shape", "axes", "method", "antialias", "precision")
def _resample(
    image: Array,
    scale: Any,
    shift: Any,
    shape: Shape,
    axes: tuple[int, ...],
    method: ResizeMethod,
    antialias: bool,
    precision: Any,
) -> Array:
    (image,) = _core.promote("resize", image, to="inexact")
    # Shrinking first leaves the least work for the other axes.
    for i, axis in sorted(enumerate(axes), key=lambda pair: shape[pair[1]] - image.shape[pair[1]]):
        factor, offset = _core.promote("resize", scale[i], shift[i], to="inexact")
        weights = _weights(image.shape[axis], shape[axis], factor, offset, method, antialias)
        rows = jnp.moveaxis(image, axis, -1)
        rows = jnp.matmul(rows, weights.astype(image.dtype), precision=precision)
        image = jnp.moveaxis(rows, -1, axis)
    return image


@fused("shape")
def _nearest(image: Array, shape: Shape) -> Array:
    for axis, (old, new) in enumerate(zip(image.shape, shape, strict=True)):
        if old != new:
            centres = (jnp.arange(new, dtype="float32") + 0.5) * old / new
            image = image[(slice(None),) * axis + (centres.astype("int32"),)]
    return image


def _checked(image: Any, shape: Any, method: Any) -> tuple[Array, Shape, ResizeMethod]:
    array, sizes = _core.operand(image, "resize"), to_shape(shape, "resize")
    if len(sizes) != array.ndim:
        raise ValueError(f"the new shape {sizes} needs a size for each axis of {array.aval}.")
    return array, sizes, ResizeMethod.from_string(method) if isinstance(method, str) else method


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = "highest",
) -> Array:
    """`image` resampled to `shape`, which has a size for every axis, batch and channels included.

    `method` is "nearest", "linear", "cubic", "cubic-pytorch", "lanczos3", "lanczos5" or "area".
    With `antialias`, shrinking averages over all the pixels that a new one covers.

    >>> resize(jnp.array([0.0, 4.0]), (4,), "linear")
    Array([0., 1., 3., 4.], dtype=float32)
    """
    array, sizes, method = _checked(image, shape, method)
    if method is ResizeMethod.NEAREST:
        return _nearest(array, sizes)
    axes = tuple(axis for axis, size in enumerate(sizes) if size != array.shape[axis])
    scale = [max(sizes[axis], 1) / max(array.shape[axis], 1) for axis in axes]
    return _resample(array, scale, [0.0] * len(axes), sizes, axes, method, antialias, precision)


def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = "highest",
) -> Array:
    """Resample `image` so that position x along each of `spatial_dims` moves to
    `x * scale + translation`. Pixels that nothing lands on are 0. The rest is as for `resize`."""
    array, sizes, method = _checked(image, shape, method)
    if method is ResizeMethod.NEAREST:
        raise ValueError('scale_and_translate does not support the method "nearest".')
    axes = tuple(to_axis(axis, array.ndim) for axis in spatial_dims)
    factors, offsets = jnp.asarray(scale), jnp.asarray(translation)
    if not factors.shape == offsets.shape == (len(axes),):
        raise ValueError(f"scale and translation each need one number for each of the axes {axes}.")
    return _resample(array, factors, offsets, sizes, axes, method, antialias, precision)
