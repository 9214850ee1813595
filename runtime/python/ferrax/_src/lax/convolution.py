"""The convolutions of `lax`: their arguments, on the way to the `conv` operation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.base.shapes import iota, move_axis, permute, reshape
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape
from ferrax._src.lax.basics import check_same_dtype, inverse, like
from ferrax._src.lax.common import INT32, resized
from ferrax._src.lax.contraction import as_preferred, precision_name, product_dtype
from ferrax._src.lax.convolution_shapes import (
    ConvDimensionNumbers,
    ConvGeneralDilatedDimensionNumbers,
    conv_dimension_numbers,
    reordered,
    transposed_pads,
)
from ferrax._src.lax.layout import dilated, pad, rev
from ferrax._src.lax.options import PrecisionLike
from ferrax._src.lax.products import dot_general
from ferrax._src.lax.windows import Padding, Pads, Steps, per_axis, to_pads, window_count
from ferrax._src.transforms.fused import fused

Layouts = ConvGeneralDilatedDimensionNumbers


class _Geometry(NamedTuple):
    """For each axis of space, under the operation's names."""

    window_strides: Shape
    padding: Pads
    lhs_dilation: Shape
    rhs_dilation: Shape


def _measure(
    function: str,
    space: Shape,
    taps: Shape,
    strides: Steps,
    padding: Padding,
    lhs_dilation: Steps,
    rhs_dilation: Steps,
) -> _Geometry:
    strides = per_axis(function, "window_strides", strides, len(space), ValueError)
    lhs_dilation = per_axis(function, "lhs_dilation", lhs_dilation, len(space))
    rhs_dilation = per_axis(function, "rhs_dilation", rhs_dilation, len(space))
    if isinstance(padding, str) and set(lhs_dilation) - {1}:
        raise ValueError(
            f"with lhs_dilation, {function} needs pairs to pad by, not {padding!r}.\n"
            "Fix: give pairs (low, high), or use conv_transpose."
        )
    pads = to_pads(function, padding, space, list(map(dilated, taps, rhs_dilation)), strides)
    return _Geometry(strides, pads, lhs_dilation, rhs_dilation)


def _layouts(lhs: Shape, rhs: Shape, dimension_numbers: Layouts) -> ConvDimensionNumbers:
    layouts = ConvDimensionNumbers(*map(tuple, conv_dimension_numbers(lhs, rhs, dimension_numbers)))
    if not 2 <= len(lhs) == len(rhs) or any(sorted(s) != list(range(len(lhs))) for s in layouts):
        raise ValueError(f"a convolution cannot apply {layouts} to the shapes {lhs} and {rhs}.")
    return layouts


@fused(
    "window_strides", "padding", "lhs_dilation", "rhs_dilation", "dimension_numbers",
    "feature_group_count", "batch_group_count", "precision", "preferred_element_type",
    "out_sharding",
)  # fmt: skip
def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Steps = None,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: Any = None,
) -> Array:
    """Slide the kernel `rhs` over `lhs`, without flipping it. `padding` is "VALID", "SAME" or a
    pair for each axis of space. The default layouts are `("NCHW", "OIHW", "NCHW")`.

    >>> x, w = jnp.ones((8, 28, 28, 3)), jnp.ones((5, 5, 3, 16))
    >>> layouts = ("NHWC", "HWIO", "NHWC")
    >>> lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=layouts).shape
    (8, 14, 14, 16)
    """
    name = "conv_general_dilated"
    x, kernel = _core.operand(lhs, name), _core.operand(rhs, name)
    check_same_dtype(name, x, kernel)
    layouts = _layouts(x.shape, kernel.shape, dimension_numbers)
    space, taps = (
        reordered(x.shape, layouts.lhs_spec[2:]),
        reordered(kernel.shape, layouts.rhs_spec[2:]),
    )
    geometry = _measure(name, space, taps, window_strides, padding, lhs_dilation, rhs_dilation)
    wide = product_dtype(name, x.dtype, preferred_element_type)
    result = bind(
        "conv",
        x,
        kernel,
        **layouts._asdict(),
        **geometry._asdict(),
        feature_group_count=feature_group_count,
        batch_group_count=batch_group_count,
        precision=precision_name(precision),
        preferred_element_type=None if wide == x.dtype else wide,
    )
    return as_preferred(result, preferred_element_type)


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: str,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """Slide a kernel (outputs, inputs, space..) over an input (batch, features, space..)."""
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Steps,
    rhs_dilation: Steps,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """As `conv`, with any padding, and with gaps between the elements of either operand."""
    options: dict[str, Any] = {
        "precision": precision,
        "preferred_element_type": preferred_element_type,
    }
    return conv_general_dilated(
        lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation, **options
    )


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A convolution that enlarges its input by `strides`, by default in `("NHWC", "HWIO", "NHWC")`.

    With `transpose_kernel` it is the transpose of the convolution that has this kernel. With
    `use_consistent_padding`, pairs in `padding` are that convolution's, as strings always are.
    """
    name = "conv_transpose"
    x, kernel = _core.operand(lhs, name), _core.operand(rhs, name)
    if dimension_numbers is None:
        rank, space = x.ndim, range(1, x.ndim - 1)
        image = (0, rank - 1, *space)
        dimension_numbers = ConvDimensionNumbers(
            image, (rank - 1, rank - 2, *range(rank - 2)), image
        )
    layouts = _layouts(x.shape, kernel.shape, dimension_numbers)
    outputs, inputs, *taps = layouts.rhs_spec
    if isinstance(padding, str) or use_consistent_padding:
        dilation = per_axis(name, "rhs_dilation", rhs_dilation, len(taps))
        spans = list(map(dilated, reordered(kernel.shape, taps), dilation))
        padding = transposed_pads(spans, per_axis(name, "strides", strides, len(taps)), padding)
    if transpose_kernel:
        kernel, layouts = rev(kernel, taps), layouts._replace(rhs_spec=(inputs, outputs, *taps))
    options: dict[str, Any] = {
        "precision": precision,
        "preferred_element_type": preferred_element_type,
    }
    ones = (1,) * len(taps)
    return conv_general_dilated(x, kernel, ones, padding, strides, rhs_dilation, layouts, **options)


def _features_last(spec: Sequence[int]) -> Shape:
    return (spec[0], *spec[2:], spec[1])


@fused("layouts", "taps", "geometry")
def _patches(x: Array, layouts: ConvDimensionNumbers, taps: Shape, geometry: _Geometry) -> Array:
    """By indexing, since a convolution with an identity kernel would multiply mostly zeros."""
    strides, pads, lhs_dilation, dilation = geometry
    gaps = [(*ends, step - 1) for ends, step in zip(pads, lhs_dilation, strict=True)]
    x = pad(permute(x, _features_last(layouts.lhs_spec)), like(x, 0), [(0, 0, 0), *gaps, (0, 0, 0)])
    counts = map(window_count, x.shape[1:-1], map(dilated, taps, dilation), strides)
    places, space = (x.shape[0], *counts), len(taps)
    shape = (*places, *taps)

    def positions(axis: int) -> Array:
        return iota(INT32, resized((1,) * len(shape), axis, shape[axis]), axis)

    indices = [
        positions(1 + axis) * strides[axis] + positions(1 + space + axis) * dilation[axis]
        for axis in range(space)
    ]
    axes = range(1 + space)
    patches = bind("gather", x, positions(0), *indices, axes=list(axes), window=[1] * len(axes))
    patches = move_axis(reshape(patches, (*shape, x.shape[-1])), len(shape), len(places))
    patches = reshape(patches, (*places, x.shape[-1] * math.prod(taps)))
    return permute(patches, inverse(_features_last(layouts.out_spec)))


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Steps = None,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """What a kernel of `filter_shape` would see at each position, flattened onto the axis of
    features: all taps of the first feature, then those of the second, and so on."""
    name = "conv_general_dilated_patches"
    precision_name(precision)
    x = _core.operand(lhs, name)
    taps = per_axis(name, "filter_shape", filter_shape, x.ndim - 2)
    layouts = _layouts(x.shape, (1, 1, *taps), dimension_numbers)
    space = reordered(x.shape, layouts.lhs_spec[2:])
    geometry = _measure(name, space, taps, window_strides, padding, lhs_dilation, rhs_dilation)
    return as_preferred(_patches(x, layouts, taps, geometry), preferred_element_type)


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Steps = None,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution with its own weights at each position. The space of `rhs` is that of the
    result, and its inputs are the features of `conv_general_dilated_patches`."""
    steps = lhs_dilation, rhs_dilation
    patches = conv_general_dilated_patches(
        lhs, filter_shape, window_strides, padding, *steps, dimension_numbers, precision
    )
    weights = _core.operand(rhs, "conv_general_dilated_local")
    _, own, out = _layouts(patches.shape, weights.shape, dimension_numbers)
    result = dot_general(patches, weights, (([out[1]], [own[1]]), (out[2:], own[2:])), precision)
    return permute(result, inverse((*out[2:], out[0], out[1])))
