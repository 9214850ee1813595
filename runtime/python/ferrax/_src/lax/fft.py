"""The Fourier transform along several axes, which `numpy.fft` and `lax.fft` share."""

import enum
import math
from collections.abc import Sequence

import numpy as np

from ferrax._core import Array, NamedSize, bind, operand
from ferrax._src.base.shapes import convert, exceeds, slice_along, to_axes, to_shape
from ferrax._src.base.types import ArrayLike, Axes
from ferrax._src.lax.common import filled, inexact, join, real_dtype, resized
from ferrax._src.transforms.fused import fused

Sizes = Sequence[int] | None


def fit(x: Array, axis: int, size: int) -> Array:
    """Cut or padded with zeros at the end of an axis."""
    if size <= x.shape[axis]:
        return x if size == x.shape[axis] else slice_along(x, axis, 0, size)
    return join([x, filled(resized(x.shape, axis, size - x.shape[axis]), 0, x.dtype)], axis)


def _along(x: Array, axis: int, length: int, inverse: bool, to_real: bool, scale: float) -> Array:
    signal = "to_real" if to_real else "complex" if x.dtype.kind == "c" else "from_real"
    # Half a spectrum stands for its mirror image too.
    weight = 2.0 if to_real else 1.0
    return bind(
        "fft",
        x,
        signal=signal,
        inverse=inverse,
        length=length,
        scale=scale,
        weight=weight,
        trailing=x.ndim - 1 - axis,
    )


def _power(name: str, norm: str | None, inverse: bool) -> float:
    """The transform divides by this power of its number of points."""
    powers = {None: int(inverse), "backward": int(inverse), "ortho": 0.5, "forward": 1 - inverse}
    if norm not in powers:
        raise ValueError(f"{name} takes 'backward', 'ortho' or 'forward' for `norm`, not {norm!r}.")
    return powers[norm]


@fused("name", "s", "axes", "norm")
def transform(name: str, a: ArrayLike, s: Sizes, axes: Axes, norm: str | None) -> Array:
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
    is_empty = x.size == 0 and lengths == [x.shape[axis] for axis in chosen]
    is_empty = is_empty and not (from_real or to_real)
    if not is_empty and any(exceeds(1, length) for length in lengths):
        raise ValueError(f"{name} needs at least one point along each axis, but got {lengths}.")
    points, power = math.prod(lengths), _power(name, norm, inverse)
    x = convert(
        x,
        np.promote_types(
            "float32" if from_real else "complex64", "float32" if x.dtype.itemsize == 2 else x.dtype
        ),
    )
    if is_empty:
        return x
    if isinstance(points, NamedSize):
        # The operation's own scale must be a number.
        count, points = convert(operand(points, name), real_dtype(x.dtype)), 1
        x = x / count**power if power else x
    scale = float(points**-power)
    *others, (last, length) = zip(chosen, lengths, strict=True)
    x = fit(x, last, length // 2 + 1 if to_real else length)
    if not to_real:
        x = _along(x, last, length, inverse, False, scale)
    for axis, size in others:
        x = _along(fit(x, axis, size), axis, size, inverse, False, 1.0)
    return _along(x, last, length, inverse, True, scale) if to_real else x


class FftType(enum.IntEnum):
    """The transforms that `lax.fft` can apply."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """A Fourier transform of the last axes, whose sizes on the side of the signal are given."""
    name = fft_type.upper() if isinstance(fft_type, str) else FftType(fft_type).name
    if name not in FftType.__members__:
        raise ValueError(f"fft takes one of {[*FftType.__members__]}, but got {fft_type!r}.")
    array, lengths = operand(x, "fft"), tuple(fft_lengths)
    expected = (*lengths[:-1], lengths[-1] // 2 + 1) if name == "IRFFT" and lengths else lengths
    if lengths and array.shape[-len(lengths) :] != expected:
        raise ValueError(f"{name} of lengths {lengths} cannot take the shape {array.shape}.")
    return transform(name.lower(), array, lengths, None, None)
