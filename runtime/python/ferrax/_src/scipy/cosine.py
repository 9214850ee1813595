"""The discrete cosine transform, by way of a Fourier transform of the mirrored signal."""

import math
from collections.abc import Sequence

from ferrax._core import Array
from ferrax._src.base.shapes import to_axes
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact
from ferrax._src.lax.fft import Sizes, fit
from ferrax._src.linalg.common import choose, refuse
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy import fft
from ferrax._src.transforms.fused import fused


def _along_last(x: Array, inverse: bool, norm: str | None) -> Array:
    if x.dtype.kind == "c":
        return _along_last(x.real, inverse, norm) + 1j * _along_last(x.imag, inverse, norm)
    n = x.shape[-1]
    k = jnp.arange(n, dtype=jnp.result_type(x, "float32"))
    twiddle = jnp.exp(-0.5j * math.pi / n * k)
    if norm == "ortho":
        twiddle = twiddle / jnp.sqrt(jnp.where(k == 0, 4.0 * n, 2.0 * n))
    elif norm == "forward":
        twiddle = twiddle / (2 * n)
    if inverse:
        return fft.irfft(x / twiddle, 2 * n)[..., :n]
    return (fft.rfft(jnp.concatenate([x, x[..., ::-1]], -1))[..., :n] * twiddle).real


@fused("name", "type", "s", "axes", "norm")
def _transform(
    name: str, x: ArrayLike, type: int, s: Sizes, axes: Sizes, norm: str | None
) -> Array:
    refuse(name, type=None if type == 2 else type)
    choose(name, "norm", norm, (None, "backward", "ortho", "forward"))
    y = inexact(x, name)
    chosen = to_axes(range(-len(s), 0) if axes is None and s is not None else axes, y.ndim)
    for axis, size in zip(chosen, s or [y.shape[axis] for axis in chosen], strict=True):
        last = jnp.moveaxis(fit(y, axis, size), axis, -1)
        y = jnp.moveaxis(_along_last(last, name.startswith("i"), norm), -1, axis)
    return y


def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The cosine transform of type 2 along an axis, which is first cut or padded to `n` points."""
    return _transform("dct", x, type, None if n is None else (n,), (axis,), norm)


def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The inverse of `dct`."""
    return _transform("idct", x, type, None if n is None else (n,), (axis,), norm)


def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """`dct` along several axes, by default all."""
    return _transform("dctn", x, type, s, axes, norm)


def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """The inverse of `dctn`."""
    return _transform("idctn", x, type, s, axes, norm)
