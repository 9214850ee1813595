"""Sliding windows: their padding, their contents, and reductions over them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax._core import Array, NamedSize, bind
from ferrax._src.base.shapes import broadcast, convert, exceeds, slice_along, to_shape
from ferrax._src.base.types import PyTree, Shape
from ferrax._src.lax.basics import like
from ferrax._src.lax.common import identity, narrow, pick, widen
from ferrax._src.lax.layout import dilated, pad
from ferrax._src.lax.reductions import Combiner, combine_of, on_elements, reduction_operands
from ferrax._src.transforms.fused import fused

Padding = str | Sequence[tuple[int, int]]
Pads = tuple[tuple[int, int], ...]

# Up to this many elements of a window are read one by one, in one kernel.
_MOST_UNROLLED = 16


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The padding before and after each axis that "VALID", "SAME" or "SAME_LOWER" stands for."""
    name = padding.upper()
    if name == "VALID":
        return [(0, 0)] * len(in_shape)
    if name not in ("SAME", "SAME_LOWER"):
        raise RuntimeError(f'padding must be "VALID", "SAME" or "SAME_LOWER", not {padding!r}.')
    pads = []
    for size, window, stride in zip(in_shape, window_shape, window_strides, strict=True):
        total = window - 1 - ((size - 1) % stride if window > 1 else 0)
        if window < stride or not isinstance(total, NamedSize):
            total = int(max(total, 0))
        less, more = total // 2, total - total // 2
        pads.append((less, more) if name == "SAME" else (more, less))
    return pads


def per_axis(function: str, name: str, given: Sequence[int] | None, count: int) -> Shape:
    """Positive sizes or steps, one for each axis, which are 1 by default."""
    sizes = (1,) * count if given is None else to_shape(given, function)
    if len(sizes) != count or any(size < 1 for size in sizes):
        raise TypeError(f"{function} needs {count} positive integers for {name}, but got {given}.")
    return sizes


def to_pads(
    function: str, padding: Padding, shape: Sequence[int], spans: Sequence[int], strides: Shape
) -> Pads:
    if isinstance(padding, str):
        return tuple(padtype_to_pads(shape, spans, strides, padding))
    pads = [to_shape(pair, function) for pair in padding]
    if len(pads) != len(shape) or any(len(pair) != 2 for pair in pads):
        raise ValueError(f"{function} needs {len(shape)} pairs (low, high) to pad by: {padding}.")
    return tuple((low, high) for low, high in pads)


def window_count(size: int, span: int, stride: int) -> int:
    """How many windows fit along an axis."""
    if exceeds(span, size):
        return 0
    return size - span + 1 if stride == 1 else (size - span) // stride + 1


def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape of the result of `reduce_window`."""
    ones = (1,) * len(operand_shape)
    sizes = map(dilated, operand_shape, base_dilation or ones)
    padded = [size + low + high for size, (low, high) in zip(sizes, padding, strict=True)]
    spans = map(dilated, window_dimensions, window_dilation or ones)
    return tuple(map(window_count, padded, spans, window_strides))


def _slide(
    arrays: list[Array], combine: Combiner, axis: int, size: int, stride: int, dilation: int
) -> list[Array]:
    """Reduces the windows along one axis, combining their elements in order."""

    def shifted(arrays: list[Array], offset: int, count: int, step: int) -> list[Array]:
        return [slice_along(x, axis, offset * dilation, count, step) for x in arrays]

    count = window_count(arrays[0].shape[axis], dilated(size, dilation), stride)
    if size <= _MOST_UNROLLED:
        return functools.reduce(combine, (shifted(arrays, i, count, stride) for i in range(size)))
    # A long window is a few short ones of pairs, and so takes a logarithmic number of passes.
    length = arrays[0].shape[axis] - dilation
    if dilation == 1 and (stride % 2 == 0 or count == 1):
        pairs = combine(*(shifted(arrays, i, (length + 1) // 2, 2) for i in (0, 1)))
        result = _slide(pairs, combine, axis, size // 2, (stride + 1) // 2, 1)
    else:
        pairs = combine(*(shifted(arrays, i, length, 1) for i in (0, 1)))
        result = _slide(pairs, combine, axis, size // 2, stride, 2 * dilation)
    result = shifted(result, 0, count, 1)
    return combine(result, shifted(arrays, size - 1, count, stride)) if size % 2 else result


def _pool(
    arrays: list[Array], starts: list[Array], fills: list[Array], combine: Combiner, geometry: Any
) -> list[Array]:
    sizes, strides, pads, base_dilation, dilation = geometry
    shape = reduce_window_shape_tuple(arrays[0].shape, *geometry)
    starts = [broadcast(start, shape) for start in starts]
    if 0 in shape:
        return [
            convert(start, x.dtype, x.weak_type) for start, x in zip(starts, arrays, strict=True)
        ]
    config = [(low, high, step - 1) for (low, high), step in zip(pads, base_dilation, strict=True)]
    arrays = [pad(x, fill, config) for x, fill in zip(arrays, fills, strict=True)]
    # The last axis goes first, so that the elements of a window meet in row-major order.
    for axis in reversed(range(len(shape))):
        if sizes[axis] > 1 or strides[axis] > 1:
            arrays = _slide(arrays, combine, axis, sizes[axis], strides[axis], dilation[axis])
    return combine(arrays, starts)


@fused("name", "geometry")
def _pool_by(name: str, x: Array, start: Array, geometry: Any) -> Array:
    def combine(first: list[Array], second: list[Array]) -> list[Array]:
        [a], [b] = first, second
        if name in ("add", "mul"):
            return [bind(name, a, b)]
        # At a tie the first element takes the whole derivative, where max would share it.
        return [pick((a >= b if name == "max" else a <= b) | (a != a), a, b)]

    wide, start = (widen(y) if name in ("add", "mul") else y for y in (x, start))
    [result] = _pool([wide], [start], [like(wide, identity(name, wide.dtype))], combine, geometry)
    return narrow(result, x)


def reduce_window(
    operand: PyTree,
    init_value: PyTree,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> PyTree:
    """Reduce each position of a sliding window with an associative function, such as `lax.max`
    or `lax.add` for pooling. `init_value` should be the identity of that function.

    >>> lax.reduce_window(jnp.array([1.0, 3, 2, 0]), -jnp.inf, lax.max, (2,), (2,))
    Array([3., 2.], dtype=float32)
    """
    name = "reduce_window"
    arrays, starts, tree = reduction_operands(name, operand, init_value)
    shape = arrays[0].shape
    sizes = per_axis(name, "window_dimensions", window_dimensions, len(shape))
    strides = per_axis(name, "window_strides", window_strides, len(shape))
    base_dilation = per_axis(name, "base_dilation", base_dilation, len(shape))
    dilation = per_axis(name, "window_dilation", window_dilation, len(shape))
    pads = to_pads(name, padding, shape, list(map(dilated, sizes, dilation)), strides)
    geometry = sizes, strides, pads, base_dilation, dilation
    if tree.num_nodes == 1 and (known := combine_of(computation, arrays)):
        return _pool_by(known, arrays[0], starts[0], geometry)
    combine = on_elements(name, computation, tree)
    return tree.unflatten(_pool(arrays, starts, starts, combine, geometry))
