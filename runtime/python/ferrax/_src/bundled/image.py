"""Resampling images. Each axis is resampled on its own, by products with matrices of weights."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base.shapes import exceeds, slice_along, to_axis, to_shape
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
# How far from its centre each kernel is zero, in pixels.
_RADII = {
    ResizeMethod.AREA: 1,
    ResizeMethod.LINEAR: 1,
    ResizeMethod.CUBIC: 2,
    ResizeMethod.CUBIC_PYTORCH: 2,
    ResizeMethod.LANCZOS3: 3,
    ResizeMethod.LANCZOS5: 5,
}
# New pixels that share a window of old ones: enough for a quick product, with few zero weights.
_BLOCK = 16
# Along a shorter axis, one whole product was measured to be quicker.
_LEAST_FOR_BLOCKS = 160


def _weights(
    centres: Array, starts: Array, width: Array, method: ResizeMethod, antialias: bool
) -> Array:
    """The share in each new pixel (rows) of each old one (columns), which spans
    [start, start + 1]. A new one is `width` old ones wide."""
    if method is ResizeMethod.AREA:
        low, high = centres - width / 2, centres + width / 2
        weights = jnp.maximum(jnp.minimum(high, starts + 1) - jnp.maximum(low, starts), 0)
    else:
        spread = jnp.maximum(width, 1) if antialias else 1
        weights = _KERNELS[method](abs(centres - starts - 0.5) / spread)
    total = jnp.sum(weights, axis=-1, keepdims=True)
    covered = abs(total) > 1000 * 2.0**-23
    return jnp.where(covered, weights / jnp.where(covered, total, 1), 0)


def _window(old: int, new: int, method: ResizeMethod) -> int | None:
    """How many old pixels a block of new ones can read, if both cover the same extent. It is None
    where copying these out would cost more than multiplying the others by zero."""
    width = old / max(new, 1)
    # Two more on each side allow for rounding, which grows with the position.
    slack = 4 + (old >> 21)
    window = math.ceil((_BLOCK - 1) * width + 2 * _RADII[method] * max(width, 1)) + slack
    return window if old >= max(4 * window, _LEAST_FOR_BLOCKS) else None


def _by_blocks(image: Array, axis: int, sources: Array, weights: Array, precision: Any) -> Array:
    """Each block of `weights` times the pixels along `axis` that its `sources` name."""
    before, old, after = image.shape[:axis], image.shape[axis], image.shape[axis + 1 :]
    if axis and exceeds(_BLOCK, math.prod(after)):
        # Copies and products both need long rows to be quick.
        moved = _by_blocks(jnp.moveaxis(image, axis, 0), 0, sources, weights, precision)
        return jnp.moveaxis(moved, 0, axis)
    windows = image.reshape(math.prod(before), old, math.prod(after))[:, sources]
    spread = jnp.broadcast_to(weights, (windows.shape[0], *weights.shape))
    product = jnp.matmul(spread, windows, precision=precision)
    return product.reshape(*before, weights.shape[0] * weights.shape[1], *after)


def _resample_axis(
    image: Array,
    axis: int,
    new: int,
    scale: Array,
    shift: Array,
    window: int | None,
    method: ResizeMethod,
    antialias: bool,
    precision: Any,
) -> Array:
    """With a `window`, each block of new pixels is made of so many old ones, and not of all."""
    old, dtype, width = image.shape[axis], jnp.result_type(scale, shift), 1 / scale
    # PyTorch repeats the edge pixels, where the other methods leave out what lies beyond them.
    margin = 2 if method is ResizeMethod.CUBIC_PYTORCH else 0
    blocks, block = (1, new) if window is None else (-(-new // _BLOCK), _BLOCK)
    places = jnp.arange(blocks * block, dtype=dtype).reshape(blocks, block, 1)
    centres = (places + 0.5 - shift) * width
    if window is None:
        starts = jnp.arange(-margin, old + margin)[None]
    else:
        first = jnp.round((centres[:, 0] + centres[:, -1] - window) / 2).astype(int)
        starts = jnp.clip(first, -margin, old + margin - window) + jnp.arange(window)
    weights = _weights(centres, starts[:, None].astype(dtype), width, method, antialias)
    if not margin:
        weights = jnp.where((centres >= 0) & (centres <= old), weights, 0)
    sources, weights = jnp.clip(starts, 0, max(old - 1, 0)), weights.astype(image.dtype)
    if window is not None:
        return slice_along(_by_blocks(image, axis, sources, weights, precision), axis, 0, new)
    matrix = weights[0].T
    if margin:
        matrix = jnp.zeros((old, new), image.dtype).at[sources[0]].add(matrix)
    product = jnp.matmul(jnp.moveaxis(image, axis, -1), matrix, precision=precision)
    return jnp.moveaxis(product, -1, axis)


@fused("shape", "axes", "method", "antialias", "precision", "is_whole")
def _resample(
    image: Array,
    scale: Any,
    shift: Any,
    shape: Shape,
    axes: tuple[int, ...],
    method: ResizeMethod,
    antialias: bool,
    precision: Any,
    is_whole: bool = False,
) -> Array:
    """`is_whole` says that the new pixels cover just what the old ones do."""
    (image,) = _core.promote("resize", image, to="inexact")
    if method is ResizeMethod.CUBIC_PYTORCH and antialias:
        method = ResizeMethod.CUBIC
    # Shrinking first leaves the least work for the other axes.
    for i, axis in sorted(enumerate(axes), key=lambda pair: shape[pair[1]] - image.shape[pair[1]]):
        old, new = image.shape[axis], shape[axis]
        factor, offset = _core.promote("resize", scale[i], shift[i], to="inexact")
        window = _window(old, new, method) if is_whole else None
        image = _resample_axis(
            image, axis, new, factor, offset, window, method, antialias, precision
        )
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
    shift = [0.0] * len(axes)
    return _resample(array, scale, shift, sizes, axes, method, antialias, precision, is_whole=True)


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
