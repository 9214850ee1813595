"""Spectra of signals, from the Fourier transforms of overlapping segments."""

import itertools
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, promote
from ferrax._src.base.shapes import to_axis
from ferrax._src.base.sites import warn
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import inexact
from ferrax._src.linalg.common import choose, refuse
from ferrax._src.numpy import api as jnp
from ferrax._src.numpy import fft
from ferrax._src.scipy.windows import named_window

Window = str | tuple[Any, ...] | ArrayLike

_EXTENSIONS: dict[str, dict[str, Any]] = {
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def detrend(
    data: ArrayLike,
    axis: int = -1,
    type: str = "linear",
    bp: int | Sequence[int] = 0,
    overwrite_data: None = None,
) -> Array:
    """`data` less its "constant" mean, or its "linear" fit between each two break points `bp`."""
    choose("detrend", "type", type, ("constant", "linear"))
    refuse("detrend", overwrite_data=overwrite_data)
    x = jnp.moveaxis(inexact(jnp.asarray(data), "detrend"), axis, -1)
    breaks = sorted({0, x.shape[-1]})
    if type == "linear":
        breaks = sorted({*breaks, *([bp] if isinstance(bp, int) else map(int, bp))})
    if breaks[0] < 0 or breaks[-1] > x.shape[-1]:
        raise ValueError(f"detrend needs break points from 0 to {x.shape[-1]}, but got {bp}.")
    pieces = []
    for start, end in itertools.pairwise(breaks):
        piece = x[..., start:end] - jnp.mean(x[..., start:end], -1, keepdims=True)
        if type == "linear" and end - start > 1:
            ramp = jnp.linspace(-1, 1, end - start, dtype=x.real.dtype)
            piece = piece - (piece @ ramp)[..., None] * ramp / (ramp @ ramp)
        pieces.append(piece)
    return jnp.moveaxis(jnp.concatenate(pieces, -1), -1, axis)


def _weights(window: Window, size: int | None, like: Array) -> Array:
    if isinstance(window, str | tuple):
        assert size is not None
        window = named_window(window, size)
    weights = jnp.asarray(window)
    weights = weights.astype(like.dtype if weights.dtype.kind == "c" else like.real.dtype)
    if weights.ndim != 1 or size not in (None, len(weights)):
        raise ValueError(f"a window must be a vector of nperseg={size}, not {weights.shape}.")
    return weights


def _step(size: int, noverlap: int | None) -> int:
    step = size - (size // 2 if noverlap is None else noverlap)
    if step < 1:
        raise ValueError(f"noverlap must be less than nperseg, but got {noverlap} and {size}.")
    return step


def _segments(count: int, size: int, step: int) -> Array:
    return step * jnp.arange(count)[:, None] + jnp.arange(size)


def _pad(x: Array, before: int, after: int, **how: Any) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], **how)


class _Analysis:
    """How signals like `x`, along its last axis, are cut up and transformed."""

    def __init__(
        self,
        x: Array,
        window: Window,
        nperseg: int | None,
        noverlap: int | None,
        nfft: int | None,
        trend: Any,
        onesided: bool,
    ) -> None:
        if isinstance(window, str | tuple):
            nperseg = 256 if nperseg is None else nperseg
            if nperseg > x.shape[-1]:
                warn(f"nperseg={nperseg} is longer than the signal, so {x.shape[-1]} is used.")
                nperseg = x.shape[-1]
        self.weights, self.trend = _weights(window, nperseg, x), trend
        self.size = len(self.weights)
        self.step, self.points = _step(self.size, noverlap), nfft or self.size
        self.onesided = onesided and x.dtype.kind != "c"
        if self.size > min(self.points, x.shape[-1]):
            raise ValueError(f"a window of {self.size} is longer than nfft or the signal.")

    def frequencies(self, fs: ArrayLike) -> Array:
        spaced = fft.rfftfreq if self.onesided else fft.fftfreq
        return spaced(self.points, 1 / jnp.asarray(fs), dtype=self.weights.real.dtype)

    def spectra(self, x: Array) -> Array:
        """With segments, and then frequencies, along the last two axes."""
        parts = x[..., _segments((x.shape[-1] - self.size) // self.step + 1, self.size, self.step)]
        if self.trend:
            parts = self.trend(parts) if callable(self.trend) else detrend(parts, type=self.trend)
        return (fft.rfft if self.onesided else fft.fft)(parts * self.weights, self.points)


def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The short-time Fourier transform: frequencies, times, and a spectrum for each time.

    Frequencies take the place of `axis`, and times lie along a new last axis.
    """
    choose("stft", "boundary", boundary, [*_EXTENSIONS, None])
    signal = jnp.moveaxis(inexact(x, "stft"), axis, -1)
    plan = _Analysis(signal, window, nperseg, noverlap, nfft, detrend, return_onesided)
    if boundary:
        signal = _pad(signal, plan.size // 2, plan.size // 2, **_EXTENSIONS[boundary])
    if padded:
        signal = _pad(signal, 0, (plan.size - signal.shape[-1]) % plan.step)
    spectra = plan.spectra(signal) / jnp.sum(plan.weights)
    starts = plan.step * jnp.arange(spectra.shape[-2], dtype=plan.weights.real.dtype)
    times = (starts + (0 if boundary else plan.size / 2)) / fs
    return plan.frequencies(fs), times, jnp.moveaxis(spectra, -1, to_axis(axis, signal.ndim))


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The inverse of `stft`: the times, and the signal."""
    spectra = jnp.moveaxis(inexact(Zxx, "istft"), (time_axis, freq_axis), (-2, -1))
    *batch, count, bins = spectra.shape
    implied = 2 * (bins - 1) if input_onesided else bins
    size = nperseg or implied
    points = nfft or (size if input_onesided and size == implied + 1 else implied)
    if points < size:
        raise ValueError(f"nfft must be at least nperseg, but got {points} and {size}.")
    parts = (fft.irfft if input_onesided else fft.ifft)(spectra, points)[..., :size]
    weights, step = _weights(window, size, parts), _step(size, noverlap)
    places, length = _segments(count, size, step), (count - 1) * step + size
    total = jnp.zeros((*batch, length), parts.dtype).at[..., places].add(parts * weights)
    cover = jnp.zeros(length, weights.dtype).at[places].add(weights * weights)
    signal = total * jnp.sum(weights) / jnp.where(abs(cover) > 1e-10, cover, 1)
    signal = signal[..., size // 2 : length - size // 2] if boundary else signal
    time, frequency = (to_axis(axis, spectra.ndim) for axis in (time_axis, freq_axis))
    times = jnp.arange(signal.shape[-1], dtype=weights.real.dtype) / fs
    return times, jnp.moveaxis(signal, -1, time - (frequency < time))


def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """Frequencies, and the cross spectral density of two signals, averaged over segments."""
    choose("csd", "scaling", scaling, ("density", "spectrum"))
    choose("csd", "average", average, ("mean", "median"))
    given = promote("csd", *([x] if y is None else [x, y]), to="inexact")
    length = max(signal.shape[axis] for signal in given)
    signals = [_pad(jnp.moveaxis(s, axis, -1), 0, length - s.shape[axis]) for s in given]
    plan = _Analysis(signals[0], window, nperseg, noverlap, nfft, detrend, return_onesided)
    spectra = [plan.spectra(signal) for signal in signals]
    power = jnp.conj(spectra[0]) * spectra[-1]
    if average == "median":
        # The median of a few exponentially distributed values is below their mean by this factor.
        bias = sum((-1) ** k / (k + 1) for k in range((power.shape[-2] - 1) // 2 * 2 + 1))
        power = (jnp.median(power.real, -2) + 1j * jnp.median(power.imag, -2)) / bias
    else:
        power = jnp.mean(power, -2)
    weights = plan.weights
    power = power / (
        jnp.vdot(weights, weights) * fs if scaling == "density" else abs(jnp.sum(weights)) ** 2
    )
    if plan.onesided:
        power = power.at[..., 1 : (plan.points + 1) // 2].multiply(2)
    return plan.frequencies(fs), jnp.moveaxis(power, -1, axis)


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """Frequencies, and the power spectral density of a signal, averaged over segments."""
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    frequencies, power = csd(x, None, *options)
    return frequencies, power.real
