"""Discrete Fourier transforms."""

import enum
import math
from collections.abc import Sequence

import numpy as np

from ferrax._core import Array, NamedSize, bind, operand
from ferrax._src.base import dtypes
from ferrax._src.base.devices import place
from ferrax._src.base.shapes import convert, exceeds, move_axis, slice_along, to_axes, to_shape
from ferrax._src.base.types import ArrayLike, Axes, DeviceSpec, DTypeLike
from ferrax._src.lax.common import inexact, resized
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

Sizes = Sequence[int] | None


def fit(x: Array, axis: int, size: int) -> Array:
    """Cut or padded with zeros at the end of an axis."""
    if size <= x.shape[axis]:
        return x if size == x.shape[axis] else slice_along(x, axis, 0, size)
    padding = jnp.zeros(resized(x.shape, axis, size - x.shape[axis]), x.dtype)
    return jnp.concatenate([x, padding], axis)


def _along(x: Array, axis: int, length: int, inverse: bool, to_real: bool, scale: float) -> Array:
    signal = "to_real" if to_real else "complex" if x.dtype.kind == "c" else "from_real"
    lines, last = move_axis(x, axis, x.ndim - 1), x.ndim - 1
    # Half a spectrum stands for its mirror image too.
    weight = 2.0 if to_real else 1.0
    y = bind(
        "fft", lines, signal=signal, inverse=inverse, length=length, scale=scale, weight=weight
    )
    return move_axis(y, last, axis)


def _power(name: str, norm: str | None, inverse: bool) -> float:
    """The transform divides by this power of its number of points."""
    powers = {None: int(inverse), "backward": int(inverse), "ortho": 0.5, "forward": 1 - inverse}
    if norm not in powers:
        raise ValueError(f"{name} takes 'backward', 'ortho' or 'forward' for `norm`, not {norm!r}.")
    return powers[norm]


@fused("name", "s", "axes", "norm")
def _transform(name: str, a: ArrayLike, s: Sizes, axes: Axes, norm: str | None) -> Array:
    """`name` says whether the transform is inverse (i), real (r) or Hermitian (h)."""
    x, inverse = inexact(a, name), name.startswith("i")
    from_real, to_real = name.startswith(("r", "ih")), name.startswith(("ir", "h"))
    if from_real and x.dtype.kind == "c":
        raise ValueError(f"{name} needs real numbers, but got {x.dtype}.")
    chosen = to_axes(range(-len(s), 0) if axes is None and s is not None else axes, x.ndim)
    if s is not None and len(s) != len(chosen):
        raise ValueError(f"{name} got {len(s)} sizes for {len(chosen)} axes.")
    if not chosen:
        return x
    lengths = [x.shape[axis] for axis in chosen] if s is None else [*to_shape(tuple(s), name)]
    if to_real and s is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if any(exceeds(1, length) for length in lengths):
        raise ValueError(f"{name} needs at least one point along each axis, but got {lengths}.")
    points, power = math.prod(lengths), _power(name, norm, inverse)
    x = convert(
        x,
        np.promote_types(
            "float32" if from_real else "complex64", "float32" if x.dtype.itemsize == 2 else x.dtype
        ),
    )
    if isinstance(points, NamedSize):
        # The operation's own scale must be a number.
        count, points = convert(operand(points, name), jnp.finfo(x.dtype).dtype), 1
        x = x / count**power if power else x
    scale = float(points**-power)
    *others, (last, length) = zip(chosen, lengths, strict=True)
    x = fit(x, last, length // 2 + 1 if to_real else length)
    if not to_real:
        x = _along(x, last, length, inverse, False, scale)
    for axis, size in others:
        x = _along(fit(x, axis, size), axis, size, inverse, False, 1.0)
    return _along(x, last, length, inverse, True, scale) if to_real else x


def _one(name: str, a: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    if isinstance(axis, Sequence):
        raise ValueError(f"{name} works along one axis, but got {axis}.\nFix: use fftn or rfftn.")
    return _transform(name, a, None if n is None else (n,), (-1 if axis is None else axis,), norm)


def _many(name: str, a: ArrayLike, s: Sizes, axes: Sizes, norm: str | None) -> Array:
    if name.endswith("2") and (axes is None or len(axes) != 2):
        raise ValueError(f"{name} works along two axes, but got {axes}.")
    s, axes = (None if sizes is None else tuple(sizes) for sizes in (s, axes))
    return _transform(name, a, s, axes, norm)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform along an axis, which is first cut or padded to `n` points.

    `norm` says which direction divides by `n`: "backward" (the default) or "forward". With "ortho",
    both divide by its root.

    >>> fft(jnp.array([1.0, 1.0, 1.0, 1.0])).real
    Array([4., 0., 0., 0.], dtype=float32)
    """
    return _one("fft", a, n, axis, norm)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `fft`."""
    return _one("ifft", a, n, axis, norm)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first `n // 2 + 1` elements of the `fft` of a real signal, which determine the rest."""
    return _one("rfft", a, n, axis, norm)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `rfft`: a real signal of `n` points. An odd `n` must be given."""
    return _one("irfft", a, n, axis, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum, of `n` points, of a Hermitian signal of which `a` is the first half."""
    return _one("hfft", a, n, axis, norm)


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `hfft`."""
    return _one("ihfft", a, n, axis, norm)


def fft2(
    a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None
) -> Array:
    """`fft` along two axes, which are first cut or padded to the sizes `s`."""
    return _many("fft2", a, s, axes, norm)


def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """`fft` along several axes, by default all, which are first cut or padded to the sizes `s`."""
    return _many("fftn", a, s, axes, norm)


def ifft2(
    a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None
) -> Array:
    """The inverse of `fft2`."""
    return _many("ifft2", a, s, axes, norm)


def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse of `fftn`."""
    return _many("ifftn", a, s, axes, norm)


def rfft2(
    a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None
) -> Array:
    """`fft` of a real array along two axes, keeping half of the last."""
    return _many("rfft2", a, s, axes, norm)


def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """`fft` of a real array along several axes, by default all, keeping half of the last."""
    return _many("rfftn", a, s, axes, norm)


def irfft2(
    a: ArrayLike, s: Sizes = None, axes: Sequence[int] = (-2, -1), norm: str | None = None
) -> Array:
    """The inverse of `rfft2`. `s` gives the sizes of the real result."""
    return _many("irfft2", a, s, axes, norm)


def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None) -> Array:
    """The inverse of `rfftn`. `s` gives the sizes of the real result."""
    return _many("irfftn", a, s, axes, norm)


@fused("name", "n", "dtype")
def _frequencies(name: str, n: int, d: ArrayLike, dtype: DTypeLike) -> Array:
    if isinstance(n, Sequence) or isinstance(d, Sequence):
        raise ValueError(f"{name} takes one number of points and one spacing.")
    k = jnp.arange(n // 2 + 1 if name == "rfftfreq" else n)
    k = k if name == "rfftfreq" else jnp.where(2 * k < n, k, k - n)
    dtype = dtypes.requested(dtype, name)
    return convert(k, dtype) / convert(operand(d, name) * n, dtype)


def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: DeviceSpec = None
) -> Array:
    """The frequency of each element of the `fft` of `n` points that are `d` apart.

    >>> fftfreq(4)
    Array([ 0.  ,  0.25, -0.5 , -0.25], dtype=float32)
    """
    return place(_frequencies("fftfreq", n, d, dtype), device)


def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: DeviceSpec = None
) -> Array:
    """The frequency of each element of the `rfft` of `n` points that are `d` apart."""
    return place(_frequencies("rfftfreq", n, d, dtype), device)


def _rotate(x: Array, axes: Axes, round_up: bool) -> Array:
    for axis in to_axes(axes, x.ndim):
        size = x.shape[axis]
        cut = (size + round_up) // 2
        x = jnp.concatenate(
            [slice_along(x, axis, cut, size - cut), slice_along(x, axis, 0, cut)], axis
        )
    return x


@fused("axes")
def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """A spectrum rolled so that frequency zero is in the middle of `axes`, by default all."""
    return _rotate(operand(x, "fftshift"), axes, True)


@fused("axes")
def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _rotate(operand(x, "ifftshift"), axes, False)


class FftType(enum.IntEnum):
    """The transforms that `lax.fft` can apply."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft_of_type(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """A Fourier transform of the last axes, whose sizes on the side of the signal are given."""
    name = fft_type.upper() if isinstance(fft_type, str) else FftType(fft_type).name
    if name not in FftType.__members__:
        raise ValueError(f"fft takes one of {[*FftType.__members__]}, but got {fft_type!r}.")
    array, lengths = operand(x, "fft"), tuple(fft_lengths)
    expected = (*lengths[:-1], lengths[-1] // 2 + 1) if name == "IRFFT" and lengths else lengths
    if lengths and array.shape[-len(lengths) :] != expected:
        raise ValueError(f"{name} of lengths {lengths} cannot take the shape {array.shape}.")
    return _transform(name.lower(), array, lengths, None, None)
