"""`pad` and its modes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrax._core import Array, NamedSize, bind, operand
from ferrax._src.array.conversion import to_array
from ferrax._src.base.shapes import broadcast, convert, to_axis
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import filled, join, part, resized, scalar, static
from ferrax._src.numpy import arithmetic, reductions
from ferrax._src.numpy.creation import linspace
from ferrax._src.numpy.mapping import apply_along_axis
from ferrax._src.numpy.shaping import flip, squeeze
from ferrax._src.numpy.statistics import median
from ferrax._src.transforms.fused import fused

__all__ = ["pad"]

_Widths = tuple[tuple[int, int], ...]
_STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
# The one keyword that each mode takes.
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("edge", "wrap", "empty")),
}


def _check_pairs(shape: tuple[int, ...], rank: int, name: str) -> None:
    if shape not in ((), (1,), (2,), (1, 1), (1, 2), (rank, 1), (rank, 2)):
        raise ValueError(
            f"pad needs a number, a pair or {rank} pairs for `{name}`, but got the shape {shape}."
        )


def _static_pairs(given: Any, rank: int, name: str) -> _Widths:
    """A number before and after for each axis."""
    if isinstance(given, dict):
        by_axis = {to_axis(axis, rank): pair for axis, pair in given.items()}
        return tuple(_static_pairs(by_axis.get(axis, 0), 1, name)[0] for axis in range(rank))
    table = np.asarray(static(given, f"the `{name}` of pad"))
    _check_pairs(table.shape, rank, name)
    if not all(isinstance(n, int | np.integer | NamedSize) for n in table.flat):
        raise TypeError(f"pad needs integers for `{name}`, but got {given}.")
    if table.dtype != object and (table < 0).any():
        raise ValueError(f"pad needs a `{name}` that is not negative, but got {given}.")
    return tuple(map(tuple, np.broadcast_to(table, (rank, 2)).tolist()))


def _with_constant(x: Array, widths: _Widths, value: Array) -> Array:
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    starts = [before for before, _ in widths]
    fill = convert(value, x.dtype, x.weak_type)
    return bind("pad", x, fill, starts=starts, steps=[1] * x.ndim, shape=shape)


def _mirrored(x: Array, axis: int, width: int, skip: int, odd: bool) -> Array:
    """`width` elements to put before `x`. `skip` is 1 if the edge itself is not mirrored."""
    size, grown = x.shape[axis], x
    if size == 1:
        return broadcast(x, resized(x.shape, axis, width))
    if isinstance(size, NamedSize):
        image = flip(part(x, axis, skip, skip + width), axis)
        return 2 * part(x, axis, 0, 1) - image if odd else image
    while (missing := size + width - grown.shape[axis]) > 0:
        image = flip(part(grown, axis, skip, skip + min(missing, grown.shape[axis] - skip)), axis)
        grown = join([2 * part(grown, axis, 0, 1) - image if odd else image, grown], axis)
    return part(grown, axis, 0, width)


def _margin(x: Array, axis: int, width: int, mode: str, option: Any) -> Array:
    """What goes before `x` along `axis`."""
    size, shape = x.shape[axis], resized(x.shape, axis, width)
    if mode == "constant" or width == 0:
        return filled(shape, option if width else 0, x.dtype)
    if size == 0:
        raise ValueError(f"pad cannot extend the empty axis {axis} with the mode {mode!r}.")
    if mode == "edge":
        return broadcast(part(x, axis, 0, 1), shape)
    if mode == "wrap" and isinstance(size, NamedSize):
        return part(x, axis, size - width, size)
    if mode == "wrap":
        return join([part(x, axis, size - width % size, size), *[x] * (width // size)], axis)
    if mode == "linear_ramp":
        edge = squeeze(part(x, axis, 0, 1), axis)
        ramp: Array = linspace(option, edge, width, endpoint=False, dtype=x.dtype, axis=axis)
        return ramp
    if mode in _STATISTICS:
        if option == 0:
            raise ValueError("pad needs a `stat_length` of at least 1.")
        sample = part(x, axis, 0, min(option or size, size))
        value = _STATISTICS[mode](sample, axis, keepdims=True)
        value = arithmetic.round(value) if x.dtype.kind in "iu" else value
        return broadcast(convert(value, x.dtype), shape)
    return _mirrored(x, axis, width, int(mode == "reflect"), option == "odd")


@fused("widths", "mode", "options")
def _pad(x: Array, widths: _Widths, mode: str, options: Any, values: Array | None) -> Array:
    if values is not None:
        if mode == "constant" and values.ndim == 0:
            return _with_constant(x, widths, values)
        options = broadcast(values, (x.ndim, 2))
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, options, strict=True)):
        front = _margin(x, axis, before, mode, first)
        back = flip(_margin(flip(x, axis), axis, after, mode, last), axis)
        x = convert(join([front, x, back], axis), x.dtype, x.weak_type)
    return x


def pad(
    array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any
) -> Array:
    """Extend each axis by `pad_width`: a number, a `(before, after)` pair, or a pair per axis.

    The modes, with their keywords, are "constant" (`constant_values`), "edge", "wrap", "empty",
    "reflect" and "symmetric" (`reflect_type`), "linear_ramp" (`end_values`), "maximum", "minimum",
    "mean" and "median" (`stat_length`), or a function of `(row, widths, axis, kwargs)`.

    >>> pad(jnp.array([1, 2, 3]), (2, 1), "reflect")
    Array([3, 2, 1, 2, 3, 2], dtype=int32)
    """
    x = operand(array, "pad")
    widths = _static_pairs(pad_width, x.ndim, "pad_width")
    if callable(mode):
        x = _with_constant(x, widths, scalar(0, x.dtype))
        for axis, pair in enumerate(widths):
            x = apply_along_axis(mode, axis, x, pair, axis, kwargs)
        return x
    if mode not in _KEYWORDS:
        raise NotImplementedError(f"pad has the modes {sorted(_KEYWORDS)}, but got {mode!r}.")
    keyword = _KEYWORDS[mode]
    if unknown := set(kwargs) - {keyword}:
        raise ValueError(f"pad with the mode {mode!r} does not take {sorted(unknown)}.")
    given = kwargs.get(keyword or "")
    if mode in ("constant", "empty", "linear_ramp"):
        given = 0 if given is None else given
        values = scalar(given, x.dtype) if type(given) is int else to_array(given, None, "pad")
        _check_pairs(values.shape, x.ndim, keyword or "")
        return _pad(x, widths, mode if keyword else "constant", None, values)
    if keyword == "stat_length" and given is not None:
        return _pad(x, widths, mode, _static_pairs(given, x.ndim, keyword), None)
    if given not in (None, "even", "odd"):
        raise ValueError(f'pad needs "even" or "odd" for `reflect_type`, but got {given!r}.')
    return _pad(x, widths, mode, ((given, given),) * x.ndim, None)
