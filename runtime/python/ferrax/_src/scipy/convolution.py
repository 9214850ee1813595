"""Convolution and correlation of arrays of any rank."""

from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, promote
from ferrax._src.base.shapes import slice_along, to_axes
from ferrax._src.base.types import ArrayLike, Axes
from ferrax._src.lax.convolution import conv_general_dilated
from ferrax._src.linalg.common import choose
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy import fft
from ferrax._src.transforms.fused import fused


def _operands(function: str, in1: ArrayLike, in2: ArrayLike, mode: str) -> list[Array]:
    choose(function, "mode", mode, ("full", "same", "valid"))
    x, y = promote(function, in1, in2, to="inexact")
    if x.ndim != y.ndim or not x.size or not y.size:
        raise ValueError(
            f"{function} needs arrays of one rank that are not empty, not {x.shape} and {y.shape}."
        )
    return [x, y]


def _windows(mode: str, first: Sequence[int], second: Sequence[int]) -> list[tuple[int, int]]:
    """Along each axis, the start and size of the part of the full convolution that is kept."""
    pairs = list(zip(first, second, strict=True))
    if mode == "valid":
        if any(m < n for m, n in pairs) and any(m > n for m, n in pairs):
            raise ValueError(
                f"in 'valid' mode one array must cover the other, unlike {first} and {second}."
            )
        return [(min(m, n) - 1, abs(m - n) + 1) for m, n in pairs]
    return [((n - 1) // 2, m) if mode == "same" else (0, m + n - 1) for m, n in pairs]


def _smooth_size(least: int) -> int:
    """A size near `least` that has only small factors."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))


@fused("mode", "axes")
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axes = None) -> Array:
    """`convolve` along `axes` by Fourier transforms, which is quicker for two large arrays."""
    x, y = _operands("fftconvolve", in1, in2, mode)
    chosen = to_axes(axes, x.ndim)
    first, second = ([z.shape[axis] for axis in chosen] for z in (x, y))
    sizes = [_smooth_size(m + n - 1) for m, n in zip(first, second, strict=True)]
    forward, back = (fft.fftn, fft.ifftn) if x.dtype.kind == "c" else (fft.rfftn, fft.irfftn)
    result = back(forward(x, sizes, chosen) * forward(y, sizes, chosen), sizes, chosen)
    for axis, (start, size) in zip(chosen, _windows(mode, first, second), strict=True):
        result = slice_along(result, axis, start, size)
    return result.astype(x.dtype)


@fused("mode", "method", "precision")
def convolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """The convolution of two arrays of one rank, summed directly unless `method` is "fft".

    The mode "same" keeps the shape of `in1`, and "valid" keeps only complete overlaps.

    >>> convolve(jnp.array([1.0, 2.0, 3.0]), jnp.array([1.0, 1.0]))
    Array([1., 3., 5., 3.], dtype=float32)
    """
    choose("convolve", "method", method, ("auto", "direct", "fft"))
    if method == "fft":
        return fftconvolve(in1, in2, mode)
    x, y = _operands("convolve", in1, in2, mode)
    windows = _windows(mode, x.shape, y.shape)
    image, kernel = (x, y) if x.size >= y.size else (y, x)
    padding = [
        (n - 1 - start, start + size - m)
        for (start, size), m, n in zip(windows, image.shape, kernel.shape, strict=True)
    ]
    arrays = image[None, None], jnp.flip(kernel)[None, None]
    return conv_general_dilated(*arrays, [1] * x.ndim, padding, precision=precision)[0, 0]


@fused("mode", "method", "precision")
def correlate(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """The cross-correlation: `convolve` with `in2` reversed and conjugated."""
    return convolve(in1, jnp.conj(jnp.flip(in2)), mode, method, precision)


def _check_planes(
    function: str, in1: ArrayLike, in2: ArrayLike, boundary: str, fill: float
) -> None:
    if boundary != "fill" or fill != 0:
        raise NotImplementedError(
            f"{function} supports only boundary='fill' with fillvalue=0.\n"
            "Fix: pad with jnp.pad, and use mode='valid'."
        )
    if jnp.ndim(in1) != 2 or jnp.ndim(in2) != 2:
        raise ValueError(
            f"{function} needs two matrices, not {jnp.shape(in1)} and {jnp.shape(in2)}."
        )


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """`convolve` for two matrices, with zeros beyond their edges."""
    _check_planes("convolve2d", in1, in2, boundary, fillvalue)
    return convolve(in1, in2, mode, precision=precision)


@fused("mode", "boundary", "fillvalue", "precision")
def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """`correlate` for two matrices. In the mode "same", an even kernel is centred a step later."""
    _check_planes("correlate2d", in1, in2, boundary, fillvalue)
    return jnp.flip(convolve(jnp.flip(in1), jnp.conj(in2), mode, precision=precision))
