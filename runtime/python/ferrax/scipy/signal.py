"""Convolution, correlation, and the spectra of signals."""

from ferrax._src import naming as _naming
from ferrax._src.scipy.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from ferrax._src.scipy.spectra import csd, detrend, istft, stft, welch

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "istft",
    "stft",
    "welch",
]

_naming.publish(__name__)
