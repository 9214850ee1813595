"""Sliding windows: their padding, and reductions over them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrax import _core
from ferrax._core import Array, NamedSize, bind
from ferrax._src.base.shapes import broadcast, exceeds, to_shape
from ferrax._src.base.types import PyTree, Shape
from ferrax._src.lax.common import identity, pick, widened
from ferrax._src.lax.layout import dilated
from ferrax._src.lax.reductions import on_elements, reducer_of, reduction_operands
from ferrax._src.transforms.fused import fused

Padding = str | Sequence[tuple[int, int]]
Pads = tuple[tuple[int, int], ...]
Steps = Sequence[int] | None


class _Windows(NamedTuple):
    """For each axis, under the operation's names."""

    window_dimensions: Shape
    window_strides: Shape
    padding: Pads
    base_dilation: Shape
    window_dilation: Shape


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


def per_axis(
    function: str, name: str, given: Steps, count: int, error: type[Exception] = TypeError
) -> Shape:
    """Positive sizes or steps, one for each axis, which are 1 by default."""
    sizes = (1,) * count if given is None else to_shape(given, function)
    if len(sizes) != count or any(size < 1 for size in sizes):
        raise error(f"{function} needs {count} positive integers for {name}, but got {given}.")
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


def _is_identity(reducer: str, init_value: Any, x: Array) -> bool:
    is_plain = isinstance(init_value, int | float | np.generic | np.ndarray)
    if not is_plain or reducer in ("and", "or", "xor"):
        return False
    # Infinity is one even for the float that lacks it, and would make it NaN.
    return any(init_value == identity(reducer, dtype) for dtype in (x.dtype, widened(x.dtype)))


def _measure(
    shape: Shape, sizes: Steps, strides: Steps, padding: Padding, base: Steps, dilation: Steps
) -> _Windows:
    name, rank = "reduce_window", len(shape)
    sizes = per_axis(name, "window_dimensions", sizes, rank)
    strides = per_axis(name, "window_strides", strides, rank)
    base = per_axis(name, "base_dilation", base, rank)
    dilation = per_axis(name, "window_dilation", dilation, rank)
    pads = to_pads(name, padding, shape, list(map(dilated, sizes, dilation)), strides)
    return _Windows(sizes, strides, pads, base, dilation)


@fused("reducer", "sizes", "strides", "padding", "base", "dilation")
def _pool(
    x: Array,
    start: Array | None,
    reducer: str,
    sizes: Steps,
    strides: Steps,
    padding: Padding,
    base: Steps,
    dilation: Steps,
) -> Array:
    windows = _measure(x.shape, sizes, strides, padding, base, dilation)
    y = bind("reduce_window", x, reducer=reducer, **windows._asdict())
    if start is None:
        return y
    if reducer not in ("max", "min"):
        return bind(reducer, y, start)
    # At a tie the window takes the whole derivative, where max would share it.
    return pick((y >= start if reducer == "max" else y <= start) | (y != y), y, start)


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
    arrays, starts, tree = reduction_operands(name, operand, init_value, TypeError)
    x = arrays[0]
    geometry = window_dimensions, window_strides, padding, base_dilation, window_dilation
    if tree.num_nodes == 1 and (reducer := reducer_of(computation, x)):
        start = None if _is_identity(reducer, init_value, x) else starts[0]
        return _pool(x, start, reducer, *geometry)
    combine, count = on_elements(name, computation, tree, is_exact=True), len(arrays)
    results = _core.slide(
        lambda both: combine(both[:count], both[count:]),
        list(zip(arrays, starts, strict=True)),
        _measure(x.shape, *geometry),
    )
    if results[0].size != 0:
        results = combine([broadcast(start, results[0].shape) for start in starts], results)
    return tree.unflatten(results)
