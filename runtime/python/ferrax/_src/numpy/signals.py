"""Functions of sampled values: differences, integrals, interpolation, convolution and windows."""

import math
from collections.abc import Callable
from typing import Any

from ferrax._core import Array, bind, operand, promote
from ferrax._src.base.shapes import broadcast, exceeds, to_axes, to_axis
from ferrax._src.base.types import ArrayLike, Axes, DTypeLike
from ferrax._src.lax.common import (
    BOOL,
    along,
    default_float,
    describe,
    epsilon,
    filled,
    flat,
    index_along,
    inexact,
    join,
    kind,
    narrow,
    part,
    pick,
    positions,
    refuse_complex,
    resized,
    static,
    static_int,
    widen,
    with_rank,
)
from ferrax._src.lax.contraction import as_preferred, factors
from ferrax._src.numpy import arithmetic, reductions
from ferrax._src.numpy.joining import concatenate
from ferrax._src.numpy.searching import searchsorted
from ferrax._src.numpy.shaping import moveaxis
from ferrax._src.numpy.sorting import with_order
from ferrax._src.transforms.fused import fused

__all__ = [
    "bartlett", "blackman", "convolve", "correlate", "diff", "ediff1d", "gradient", "hamming",
    "hanning", "i0", "interp", "kaiser", "trapezoid", "unwrap",
]  # fmt: skip


@fused("n", "axis")
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Each element minus the one before it along `axis`, `n` times over.

    >>> diff(jnp.array([1, 4, 9]))
    Array([3, 5], dtype=int32)
    """
    # A table's times have exact differences, though no array can hold the times themselves.
    if hasattr(a, "__ferrax_diff__") and n > 0 and axis in (0, -1):
        return diff(a.__ferrax_diff__(prepend, append), n - 1)
    x, n = operand(a, "diff"), static_int(n, "the `n` of diff")
    if n == 0:
        return x
    if n < 0 or x.ndim == 0:
        raise ValueError(f"diff needs an axis and n >= 0, but got the shape {x.shape} and n={n}.")
    axis = to_axis(axis, x.ndim)
    pieces = [operand(piece, "diff") for piece in (prepend, x, append) if piece is not None]
    edge = resized(x.shape, axis, 1)
    x = concatenate([piece if piece.ndim else broadcast(piece, edge) for piece in pieces], axis)
    for _ in range(n):
        later, earlier = (index_along(x, axis, s) for s in (slice(1, None), slice(-1)))
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@fused()
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    """The differences of the flattened array, between `to_begin` and `to_end`."""
    steps = diff(ary if hasattr(ary, "__ferrax_diff__") else flat(operand(ary, "ediff1d")))
    return concatenate([x for x in (to_begin, steps, to_end) if x is not None], None, steps.dtype)


def _slope(f: Array, spacing: Array, axis: int) -> Array:
    size = f.shape[axis]
    if exceeds(2, size) or spacing.shape not in ((), (size,)):
        raise ValueError(
            f"gradient needs two samples along axis {axis}, and one spacing or a position for "
            f"each, but got {describe(f, spacing)}."
        )
    gaps = along(diff(spacing), axis, f.ndim) if spacing.ndim else spacing
    slopes = diff(f, axis=axis) / gaps
    if spacing.ndim:
        left, right = part(gaps, axis, 0, size - 2), part(gaps, axis, 1, size - 1)
        blend = part(slopes, axis, 0, size - 2) * right + part(slopes, axis, 1, size - 1) * left
        inner = blend / (left + right)
    else:
        inner = (part(f, axis, 2, size) - part(f, axis, 0, size - 2)) * 0.5 / spacing
    return join([part(slopes, axis, 0, 1), inner, part(slopes, axis, size - 2, size - 1)], axis)


@fused("axis", "edge_order")
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int | None = None
) -> Any:
    """Slopes estimated from samples by central differences, in a list if for several axes.

    `varargs` is one spacing for all axes, or for each a spacing or the samples' positions.
    """
    if edge_order not in (None, 1):
        raise NotImplementedError("gradient supports only an `edge_order` of 1.")
    samples, *spacings = promote("gradient", f, *(varargs or [1.0]), to="inexact")
    axes = to_axes(axis, samples.ndim)
    spacings = spacings * len(axes) if len(spacings) == 1 else spacings
    if len(spacings) != len(axes):
        raise TypeError(f"gradient needs 1 or {len(axes)} spacings, but got {len(varargs)}.")
    pairs = zip(map(widen, spacings), axes, strict=True)
    slopes = [narrow(_slope(widen(samples), *pair), samples) for pair in pairs]
    return slopes[0] if len(slopes) == 1 else slopes


@fused("axis")
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    """The integral of samples along `axis`, which lie at `x` or are `dx` apart."""
    if x is None:
        heights, widths = inexact(y, "trapezoid"), operand(dx, "trapezoid")
        widths = moveaxis(with_rank(widths, heights.ndim), axis, -1)
    else:
        heights, x = promote("trapezoid", y, x, to="inexact")
        widths = diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    heights = moveaxis(heights, axis, -1)
    return 0.5 * reductions.sum(widths * (heights[..., 1:] + heights[..., :-1]), -1)


@fused("axis")
def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    """Add whole periods to phases, to undo jumps along `axis` of over `discont` or half one."""
    phase, period = promote("unwrap", p, period, to="numeric")
    refuse_complex("unwrap", phase, error=ValueError)
    axis = to_axis(axis, phase.ndim)
    if phase.shape[axis] == 0:
        return phase
    half = period / 2 if kind(period) == "f" else period // 2
    jumps = diff(phase, axis=axis, prepend=part(phase, axis, 0, 1))
    wrapped = (jumps + half) % period - half
    wrapped = pick((wrapped == -half) & (jumps > 0), half, wrapped)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    return phase + reductions.cumsum(pick(is_small, 0, wrapped - jumps), axis)


@fused("extends")
def _interp(x: Array, xp: Array, fp: Array, beyond: Any, period: Any, extends: Any) -> Array:
    x, xp = promote("interp", x, xp, to="inexact")
    fp = inexact(fp, "interp")
    refuse_complex("interp", x, error=ValueError)
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ValueError(f"interp needs two vectors of one length, but got {describe(xp, fp)}.")
    if period is not None:
        if (period := operand(period, "interp")).ndim:
            raise ValueError(f"interp needs a scalar for `period`, but got {period.aval}.")
        period = abs(period)
        x, (xp, order) = x % period, with_order(xp % period)
        xp, fp = join([xp[-1:] - period, xp, xp[:1] + period]), fp[order]
        fp = join([fp[-1:], fp, fp[:1]])
    upper = arithmetic.clip(searchsorted(xp, x, "right"), 1, xp.size - 1)
    width = xp[upper] - xp[upper - 1]
    is_step = abs(width) <= epsilon(xp) ** 2
    fraction = (x - xp[upper - 1]) / pick(is_step, 1, width)
    result = pick(is_step, fp[upper - 1], fp[upper - 1] + fraction * (fp[upper] - fp[upper - 1]))
    ends = ((x < xp[0], fp[0]), (x > xp[-1], fp[-1]))
    for (outside, nearest), given, extend in zip(ends, beyond, extends, strict=True):
        if not extend and period is None:
            result = pick(outside, nearest if given is None else given, result)
    return result


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """The values at `x` of the broken line through `(xp, fp)`, where `xp` ascends.

    Beyond its ends it is `left` and `right`: the end values by default, or "extrapolate".

    >>> interp(1.5, jnp.array([1, 2]), jnp.array([10, 20]))
    Array(15., dtype=float32)
    """
    extends = tuple(isinstance(end, str) for end in (left, right))
    if any(isinstance(end, str) and end != "extrapolate" for end in (left, right)):
        raise ValueError(f'interp needs numbers or "extrapolate", but got {left!r} and {right!r}.')
    beyond = [None if isinstance(end, str) else end for end in (left, right)]
    x, xp, fp = (operand(array, "interp") for array in (x, xp, fp))
    return _interp(x, xp, fp, beyond, period, extends)


@fused("mode", "precision", "preferred_element_type")
def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The convolution of two vectors: wherever they overlap ("full"), only where one lies within
    the other ("valid"), or cut to the length of the longer ("same").

    >>> convolve(jnp.array([1, 2, 3]), jnp.array([1, 1]))
    Array([1., 3., 5., 3.], dtype=float32)
    """
    from ferrax._src.lax.convolution import conv_general_dilated

    given = factors("convolve", promote("convolve", a, v, to="inexact"), preferred_element_type)
    if any(x.ndim != 1 or x.size == 0 for x in given):
        raise ValueError(f"convolve and correlate need vectors, not empty: got {describe(*given)}.")
    kernel, signal = sorted(given[::-1], key=len)
    reach = len(kernel) - 1
    paddings = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    if mode not in paddings:
        raise ValueError(f"the mode must be one of {list(paddings)}, but got {mode!r}.")
    signal, kernel = with_rank(signal, 3), with_rank(kernel[::-1], 3)
    result = conv_general_dilated(signal, kernel, (1,), [paddings[mode]], precision=precision)
    return as_preferred(flat(result), preferred_element_type)


@fused("mode", "precision", "preferred_element_type")
def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The inner product of `v` with each shift of `a`. The modes are those of `convolve`."""
    a, v = promote("correlate", a, arithmetic.conj(v))
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError(f"correlate needs vectors, but got {describe(a, v)}.")
    # "same" cuts one more from the other end when the kernel is the longer.
    turn = -1 if len(a) < len(v) else 1
    result = convolve(
        a[::turn],
        v[::-turn],
        mode,
        precision=precision,
        preferred_element_type=preferred_element_type,
    )
    return result[::turn]


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    from ferrax._src.lax import special

    refuse_complex("i0", operand(x, "i0"), error=ValueError)
    return special.i0(x)


def _window(M: int, shape: Callable[[Array], Array]) -> Array:
    """`shape` sampled at `M` points from -1 to 1."""
    count = int(static(M, "the length of a window"))
    if count <= 1:
        return filled((max(count, 0),), 1, default_float())
    return shape((2 * positions(count, default_float()) - (count - 1)) / (count - 1))


def _cosines(M: int, *weights: float) -> Array:
    def shape(x: Array) -> Array:
        waves = (w * bind("cos", x * (k * math.pi)) for k, w in enumerate(weights[1:], 1))
        return weights[0] + sum(waves, next(waves))

    return _window(M, shape)


def bartlett(M: int) -> Array:
    """A triangular window of `M` points, zero at both ends."""
    return _window(M, lambda x: 1 - abs(x))


def blackman(M: int) -> Array:
    """The Blackman window of `M` points, a sum of two cosines with little leakage."""
    return _cosines(M, 0.42, 0.5, 0.08)


def hamming(M: int) -> Array:
    """The Hamming window of `M` points, a raised cosine that ends at 0.08."""
    return _cosines(M, 0.54, 0.46)


def hanning(M: int) -> Array:
    """The Hann window of `M` points, a raised cosine that ends at zero."""
    return _cosines(M, 0.5, 0.5)


def kaiser(M: int, beta: ArrayLike) -> Array:
    """The Kaiser window of `M` points, which narrows as `beta` grows."""
    return _window(M, lambda x: i0(bind("sqrt", 1 - x * x) * beta) / i0(beta))
