"""Discrete Fourier transforms."""

from collections.abc import Sequence

from ferrax._core import Array, operand
from ferrax._src.base import dtypes
from ferrax._src.base.devices import place
from ferrax._src.base.shapes import convert, slice_along, to_axes
from ferrax._src.base.types import ArrayLike, Axes, DeviceSpec, DTypeLike
from ferrax._src.lax.fft import Sizes, transform
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused


def _one(name: str, a: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    if isinstance(axis, Sequence):
        raise ValueError(f"{name} works along one axis, but got {axis}.\nFix: use fftn or rfftn.")
    return transform(name, a, None if n is None else (n,), (-1 if axis is None else axis,), norm)


def _many(name: str, a: ArrayLike, s: Sizes, axes: Sizes, norm: str | None) -> Array:
    if name.endswith("2") and (axes is None or len(axes) != 2):
        raise ValueError(f"{name} works along two axes, but got {axes}.")
    s, axes = (None if sizes is None else tuple(sizes) for sizes in (s, axes))
    return transform(name, a, s, axes, norm)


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
