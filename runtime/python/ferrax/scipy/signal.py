"""Convolution and correlation."""

from ferrax._scipy.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"]
