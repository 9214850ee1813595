"""Convolutions, from gathered patches and matrix products, so that every rule follows from theirs.

Inside this module an input is (batch, space.., features), and a kernel (space.., inputs, outputs).
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array, ShapedArray, bind
from ferrax._src.base.shapes import (
    convert,
    iota,
    move_axis,
    permute,
    reshape,
    slice_along,
    zeros_of,
)
from ferrax._src.base.types import ArrayLike, DTypeLike, Shape
from ferrax._src.lax.basics import check_same_dtype, inverse, like
from ferrax._src.lax.common import INT32, filled, join, resized, widened
from ferrax._src.lax.contraction import as_preferred, factors, precision_name
from ferrax._src.lax.convolution_shapes import (
    ConvDimensionNumbers,
    ConvGeneralDilatedDimensionNumbers,
    conv_dimension_numbers,
    reordered,
    transposed_pads,
)
from ferrax._src.lax.layout import dilated, pad, rev
from ferrax._src.lax.options import PrecisionLike, check_unsharded
from ferrax._src.lax.products import dot_general
from ferrax._src.lax.slicing import dynamic_slice_in_dim
from ferrax._src.lax.windows import Padding, Pads, per_axis, to_pads, window_count
from ferrax._src.transforms.autodiff import linear_transpose
from ferrax._src.transforms.checkpoint import checkpoint
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused

Layouts = ConvGeneralDilatedDimensionNumbers
Steps = Sequence[int] | None

# Patches repeat the input once for each tap. A large batch is cut into pieces with this many.
_PIECE_ELEMENTS = 1 << 21
# Where one example has more than this, the kernel is cut too.
_MOST_PATCH_ELEMENTS = 1 << 25
# A sum of this many shifted products still makes one kernel.
_MOST_SHIFTS = 64
# From this many positions, an example is worth a matrix product of its own.
_LONG_LINE = 256


class _Geometry(NamedTuple):
    """For each axis of space."""

    taps: Shape
    strides: Shape
    pads: Pads
    input_dilation: Shape
    dilation: Shape

    def padded(self, x: Array) -> Array:
        space = [
            (*ends, step - 1) for ends, step in zip(self.pads, self.input_dilation, strict=True)
        ]
        return pad(x, like(x, 0), [(0, 0, 0), *space, (0, 0, 0)])

    def counts(self, padded: Array) -> Shape:
        spans = map(dilated, self.taps, self.dilation)
        return tuple(map(window_count, padded.shape[1:-1], spans, self.strides))


def _measure(
    function: str,
    space: Shape,
    taps: Shape,
    strides: Steps,
    padding: Padding,
    lhs_dilation: Steps,
    rhs_dilation: Steps,
) -> _Geometry:
    strides = per_axis(function, "window_strides", strides, len(space))
    lhs_dilation = per_axis(function, "lhs_dilation", lhs_dilation, len(space))
    rhs_dilation = per_axis(function, "rhs_dilation", rhs_dilation, len(space))
    if isinstance(padding, str) and set(lhs_dilation) - {1}:
        raise ValueError(
            f"with lhs_dilation, {function} needs pairs to pad by, not {padding!r}.\n"
            "Fix: give pairs (low, high), or use conv_transpose."
        )
    pads = to_pads(function, padding, space, list(map(dilated, taps, rhs_dilation)), strides)
    return _Geometry(taps, strides, pads, lhs_dilation, rhs_dilation)


def _features_last(spec: Sequence[int]) -> Shape:
    return (spec[0], *spec[2:], spec[1])


def _patches(x: Array, geometry: _Geometry) -> Array:
    """(batch, positions.., taps.., features), from a padded input."""
    counts, (taps, strides, _, _, dilation) = geometry.counts(x), geometry
    shape, space = (x.shape[0], *counts, *taps, x.shape[-1]), len(taps)
    if set(taps) <= {1} and 0 not in shape:
        kept = (x.shape[0], *counts, x.shape[-1])
        return reshape(
            bind("slice", x, starts=[0] * x.ndim, steps=[1, *strides, 1], shape=kept), shape
        )

    def positions(axis: int) -> Array:
        return iota(INT32, resized((1,) * (len(shape) - 1), axis, shape[axis]), axis)

    indices = [
        positions(1 + axis) * strides[axis] + positions(1 + space + axis) * dilation[axis]
        for axis in range(space)
    ]
    axes = range(1 + space)
    gathered = bind("gather", x, positions(0), *indices, axes=list(axes), window=[1] * len(axes))
    return reshape(gathered, shape)


def _by_product(x: Array, kernel: Array, geometry: _Geometry, groups: int) -> Array:
    patches, (inputs, outputs) = _patches(x, geometry), kernel.shape[-2:]
    places, taps = patches.shape[: x.ndim - 1], math.prod(geometry.taps)
    if groups == 1 and x.ndim == 3 and isinstance(places[1], int) and places[1] >= _LONG_LINE:
        # Along one axis the patches overlap in the input, and are read where they lie.
        weights = reshape(kernel, (1, taps * inputs, outputs))
        weights = bind("broadcast", weights, shape=(places[0], taps * inputs, outputs))
        return bind("matmul", reshape(patches, (*places, taps * inputs)), weights)
    rows = move_axis(reshape(patches, (math.prod(places), taps, groups, inputs)), 2, 0)
    rows = reshape(rows, (groups, math.prod(places), taps * inputs))
    columns = move_axis(reshape(kernel, (taps * inputs, groups, outputs // groups)), 1, 0)
    return reshape(move_axis(bind("matmul", rows, columns), 0, 1), (*places, outputs))


def _by_shifts(x: Array, kernel: Array, geometry: _Geometry) -> Array:
    """For one input feature to each output: a stencil, which needs no patches."""
    shape, terms = (x.shape[0], *geometry.counts(x), x.shape[-1]), []
    weights = reshape(kernel, (math.prod(geometry.taps), kernel.shape[-1]))
    for number, tap in enumerate(itertools.product(*map(range, geometry.taps))):
        starts = [0, *(i * step for i, step in zip(tap, geometry.dilation, strict=True)), 0]
        shifted = bind("slice", x, starts=starts, steps=[1, *geometry.strides, 1], shape=shape)
        terms.append(bind("mul", shifted, slice_along(weights, 0, number, 1)))
    return sum(terms[1:], terms[0])


def _in_parts(x: Array, kernel: Array, geometry: _Geometry, groups: int, most: int) -> Array:
    """Sums convolutions of at most about `most` taps, cut from the kernel's first long axis."""
    taps, counts = geometry.taps, geometry.counts(x)
    axis = next(axis for axis, size in enumerate(taps) if size > 1)
    size = max(most // math.prod(taps[axis + 1 :]), 1)
    turns, rest = divmod(taps[axis], size)
    step, reach = geometry.dilation[axis], (counts[axis] - 1) * geometry.strides[axis]

    def convolve(first: Any, count: int) -> Array:
        seen = dynamic_slice_in_dim(x, first * step, reach + dilated(count, step), axis + 1)
        own = geometry._replace(taps=resized(taps, axis, count))
        return _correlate(seen, dynamic_slice_in_dim(kernel, first, count, axis), own, groups)

    shape = (x.shape[0], *counts, kernel.shape[-1])
    start = convolve(turns * size, rest) if rest else filled(shape, 0, x.dtype)
    firsts = iota(INT32, (turns,), 0) * size
    part: Any = functools.partial(convolve, count=size)
    # Otherwise the gradient would keep a copy of the input for every tap.
    part = checkpoint(part) if math.prod(taps) > _MOST_SHIFTS else part
    total: Array = scan(lambda total, first: (total + part(first), None), start, firsts)[0]
    return total


def _by_examples(x: Array, kernel: Array, geometry: _Geometry, groups: int, count: int) -> Array:
    """Convolves `count` examples at a time. Reverse mode makes their patches again."""
    turns, rest = divmod(x.shape[0], count)
    convolve = checkpoint(lambda x, kernel: _correlate(x, kernel, geometry, groups))
    pieces = reshape(slice_along(x, 0, 0, turns * count), (turns, count, *x.shape[1:]))
    results = scan(lambda _, piece: (None, convolve(piece, kernel)), None, pieces)[1]
    last = [convolve(slice_along(x, 0, turns * count, rest), kernel)] if rest else []
    return join([reshape(results, (turns * count, *results.shape[2:])), *last])


def _correlate(x: Array, kernel: Array, geometry: _Geometry, groups: int) -> Array:
    shape, taps = (x.shape[0], *geometry.counts(x), kernel.shape[-1]), math.prod(geometry.taps)
    if 0 in shape or not kernel.size:
        return filled(shape, 0, x.dtype)
    is_stencil = kernel.shape[-2:] == (1, groups)
    size = math.prod(shape[:-1]) * x.shape[-1]
    if not is_stencil and isinstance(size, int) and size * taps > 2 * _PIECE_ELEMENTS:
        batch, most = shape[0], max(_PIECE_ELEMENTS * shape[0] // (size * taps), 1)
        if batch > 1 and taps > 1:
            # Equal pieces leave nothing to join.
            equal = (count for count in range(most, most // 2, -1) if batch % count == 0)
            return _by_examples(x, kernel, geometry, groups, next(equal, most))
    fitting = _MOST_PATCH_ELEMENTS // size if isinstance(size, int) else taps
    most = _MOST_SHIFTS if is_stencil else max(fitting, 1)
    if taps > most:
        return _in_parts(x, kernel, geometry, groups, most)
    return (
        _by_shifts(x, kernel, geometry) if is_stencil else _by_product(x, kernel, geometry, groups)
    )


def _spread(x: Array, kernel: Array, geometry: _Geometry) -> Array:
    """For a dilated input: the transpose of a strided convolution, which multiplies no gaps."""
    taps, strides, pads, input_dilation, dilation = geometry
    spans = list(map(dilated, taps, dilation))
    pads = tuple(transposed_pads(spans, strides, pads))
    reverse = _Geometry(taps, input_dilation, pads, strides, dilation)
    flipped, padded = rev(kernel, range(len(taps))).mT, geometry.padded(x)
    result = ShapedArray((x.shape[0], *geometry.counts(padded), kernel.shape[-1]), x.dtype)
    if 0 in result.shape or 0 in x.shape:
        return zeros_of(result)
    spread: Array = linear_transpose(
        lambda y: _correlate(reverse.padded(y), flipped, reverse, 1), zeros_of(result)
    )(x)[0]
    return spread


@fused("layouts", "geometry", "groups", "batch_groups", "preferred")
def _convolve(
    lhs: Array,
    rhs: Array,
    layouts: ConvDimensionNumbers,
    geometry: _Geometry,
    groups: int,
    batch_groups: int,
    preferred: DTypeLike,
) -> Array:
    x, kernel = factors("a convolution", [lhs, rhs], preferred)
    x = permute(x, _features_last(layouts.lhs_spec))
    kernel = permute(kernel, (*layouts.rhs_spec[2:], layouts.rhs_spec[1], layouts.rhs_spec[0]))
    (batch, *space, features), (inputs, outputs) = x.shape, kernel.shape[-2:]
    if min(groups, batch_groups) != 1 or outputs % (groups * batch_groups):
        raise ValueError(
            f"feature_group_count={groups} and batch_group_count={batch_groups} must be positive "
            f"and divide the kernel's {outputs} outputs, and one of them must be 1."
        )
    if features != inputs * groups or (batch_groups > 1 and batch % batch_groups):
        raise ValueError(
            f"an input with a batch of {batch} and {features} features does not fit a kernel for "
            f"{inputs} features, with feature_group_count={groups} and batch_group_count="
            f"{batch_groups}.\nFix: check dimension_numbers against {lhs.shape} and {rhs.shape}."
        )
    if batch_groups > 1:
        # Each group of the batch becomes a group of features.
        groups, batch = batch_groups, batch // batch_groups
        x = move_axis(reshape(x, (groups, batch, *space, features)), 0, x.ndim - 1)
        x = reshape(x, (batch, *space, groups * features))
    dtype, wide = x.dtype, INT32 if x.dtype.kind == "b" else widened(x.dtype)
    x, kernel = convert(x, wide), convert(kernel, wide)
    is_enlarging = set(geometry.strides) == {1} != set(geometry.input_dilation)
    if is_enlarging and groups == 1 and wide.kind == "f":
        result = _spread(x, kernel, geometry)
    else:
        result = _correlate(geometry.padded(x), kernel, geometry, groups)
    result = as_preferred(convert(result, dtype), preferred)
    return permute(result, inverse(_features_last(layouts.out_spec)))


def _layouts(lhs: Shape, rhs: Shape, dimension_numbers: Layouts) -> ConvDimensionNumbers:
    layouts = ConvDimensionNumbers(*map(tuple, conv_dimension_numbers(lhs, rhs, dimension_numbers)))
    if not 2 <= len(lhs) == len(rhs) or any(sorted(s) != list(range(len(lhs))) for s in layouts):
        raise ValueError(f"a convolution cannot apply {layouts} to the shapes {lhs} and {rhs}.")
    return layouts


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
    precision_name(precision)
    check_unsharded(name, out_sharding)
    x, kernel = _core.operand(lhs, name), _core.operand(rhs, name)
    check_same_dtype(name, x, kernel)
    layouts = _layouts(x.shape, kernel.shape, dimension_numbers)
    space, taps = (
        reordered(x.shape, layouts.lhs_spec[2:]),
        reordered(kernel.shape, layouts.rhs_spec[2:]),
    )
    geometry = _measure(name, space, taps, window_strides, padding, lhs_dilation, rhs_dilation)
    groups = feature_group_count, batch_group_count
    return _convolve(x, kernel, layouts, geometry, *groups, preferred_element_type)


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


@fused("layouts", "geometry")
def _flat_patches(x: Array, layouts: ConvDimensionNumbers, geometry: _Geometry) -> Array:
    patches = _patches(geometry.padded(permute(x, _features_last(layouts.lhs_spec))), geometry)
    last = x.ndim - 1
    shape = (*patches.shape[:last], math.prod(patches.shape[last:]))
    patches = reshape(move_axis(patches, patches.ndim - 1, last), shape)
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
    return as_preferred(_flat_patches(x, layouts, geometry), preferred_element_type)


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
    result = dot_general(patches, weights, (([out[1]], [own[1]]), (out[2:], own[2:])))
    return permute(result, inverse((*out[2:], out[0], out[1])))
