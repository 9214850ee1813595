"""The layouts of a convolution's operands, and the shape of its result."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ferrax._src.base.types import Shape
from ferrax._src.lax.basics import inverse
from ferrax._src.lax.layout import dilated
from ferrax._src.lax.windows import Padding, to_pads, window_count


class ConvDimensionNumbers(NamedTuple):
    """Where the axes are. The input and the output list batch, features, then space; the kernel
    lists output features, input features, then space."""

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers: TypeAlias = ConvDimensionNumbers | tuple[str, str, str] | None


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Shape, Shape, Shape]:
    """The three lists of axes for layouts such as `("NHWC", "HWIO", "NHWC")`."""
    space = "".join(letter for letter in dimension_numbers[1] if letter not in "OI")
    orders = []
    for layout, letters in zip(dimension_numbers, ("NC", "OI", "NC"), strict=True):
        if sorted(layout) != sorted(set(letters + space)):
            raise TypeError(
                f"the layout {layout!r} must have each letter of {letters + space!r} once."
            )
        orders.append(tuple(map(layout.index, letters + space)))
    return orders[0], orders[1], orders[2]


def conv_dimension_numbers(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> ConvDimensionNumbers:
    """Layouts as lists of axes. None means `("NCHW", "OIHW", "NCHW")`, in any rank."""
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        return dimension_numbers
    rank = len(lhs_shape)
    if rank != len(rhs_shape):
        raise TypeError(f"a convolution needs operands of one rank: {lhs_shape} and {rhs_shape}.")
    if dimension_numbers is None:
        return ConvDimensionNumbers(*[tuple(range(rank))] * 3)
    if [isinstance(layout, str) and len(layout) for layout in dimension_numbers] != [rank] * 3:
        raise TypeError(
            f"dimension_numbers must be 3 strings of {rank} letters: {dimension_numbers}"
        )
    return ConvDimensionNumbers(*conv_general_permutations(dimension_numbers))


def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of the result of `conv`."""
    space, window = lhs_shape[2:], rhs_shape[2:]
    pads = to_pads("conv_shape_tuple", pads, space, window, tuple(strides))
    padded = [size + low + high for size, (low, high) in zip(space, pads, strict=True)]
    counts = map(window_count, padded, window, strides)
    return (lhs_shape[0] // batch_group_count, rhs_shape[0], *counts)


def reordered(shape: Sequence[int], order: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in order)


def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Sequence[str],
) -> Shape:
    """The shape of the result of a convolution in these layouts, without dilation."""
    lhs, rhs, out = conv_general_permutations(dimension_numbers)
    shapes = reordered(lhs_shape, lhs), reordered(rhs_shape, rhs)
    return reordered(conv_shape_tuple(*shapes, window_strides, padding), inverse(out))


def transposed_pads(
    spans: Sequence[int], strides: Sequence[int], padding: Padding
) -> list[tuple[int, int]]:
    """The padding that undoes the change of size of a convolution which was padded so."""
    if not isinstance(padding, str):
        pairs = zip(spans, padding, strict=True)
        return [(span - 1 - low, span - 1 - high) for span, (low, high) in pairs]
    if padding not in ("SAME", "VALID"):
        raise ValueError(f'conv_transpose pads by "SAME", "VALID" or pairs, but got {padding!r}.')
    pads = []
    for span, stride in zip(spans, strides, strict=True):
        if padding == "VALID":
            pads.append((span - 1, max(span, stride) - 1))
        else:
            low = min(span - 1, (span + stride - 1) // 2)
            pads.append((low, span + stride - 2 - low))
    return pads


def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: Sequence[str],
) -> Shape:
    """The shape of the result of `conv_transpose`."""
    lhs, rhs, out = conv_general_permutations(dimension_numbers)
    (batch, channels, *space), kernel = reordered(lhs_shape, lhs), reordered(rhs_shape, rhs)
    if isinstance(padding, str):
        padding = transposed_pads(kernel[2:], window_strides, padding)
    spread = (batch, channels, *map(dilated, space, window_strides))
    return reordered(conv_shape_tuple(spread, kernel, (1,) * len(space), padding), inverse(out))
