"""Checking the arguments that samplers share."""

import functools
import inspect
import math
from typing import Any, cast

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast_shapes, convert, to_shape
from ferrax._src.base.types import DType, DTypeLike, Shape
from ferrax._src.lax.common import F, widened
from ferrax._src.random.stream import Key

_KINDS = {"f": "float", "fc": "float or complex", "iu": "integer", "u": "unsigned integer"}


def sample_dtype(function: str, dtype: DTypeLike, kinds: str = "f") -> DType:
    """With `kinds` empty any dtype will do, and the default is an integer."""
    default: DTypeLike = "uint64" if kinds[:1] == "u" else float if kinds[:1] == "f" else int
    result = dtypes.requested(dtype, function, default)
    if kinds and dtypes.kind(result) not in kinds:
        raise ValueError(f"the dtype of {function} must be of {_KINDS[kinds]} kind, not {result}.")
    return result


def at_least_single(function: F) -> F:
    """Half floats are `float32` samples, rounded once. Their own few bits reach no tail."""

    @functools.wraps(function, updated=())
    def run(*args: Any, **kwargs: Any) -> Array:
        call = inspect.signature(function).bind(*args, **kwargs)
        dtype = dtypes.requested(call.arguments.get("dtype"), function.__name__)
        call.arguments["dtype"] = widened(dtype)
        samples: Array = function(*call.args, **call.kwargs)
        return samples if dtype is widened(dtype) else convert(samples, dtype)

    return cast(F, run)


def is_few(shape: Shape) -> bool:
    """Whether to draw so many samples in two ways, and pick. A branch would cost more, since it
    keeps a loop around it from becoming one kernel."""
    return all(type(size) is int for size in shape) and math.prod(shape) <= 16


def sample_shape(function: str, shape: Any, *parameters: Shape) -> Shape:
    """`shape`, to which the shapes of the parameters must broadcast, or else their common one."""
    if shape is None:
        return broadcast_shapes(*parameters)
    result = to_shape(shape, function)
    if any(isinstance(size, int) and size < 0 for size in result):
        raise TypeError(f"{function} needs a shape with no negative sizes, but got {result}.")
    if broadcast_shapes(result, *parameters) != result:
        raise ValueError(
            f"{function} has parameters of shapes {list(parameters)}, which do not broadcast to "
            f"shape={result}.\nFix: end the shape with theirs."
        )
    return result


def prepare(
    function: str,
    key: Any,
    shape: Any,
    dtype: DTypeLike,
    *parameters: Any,
    kinds: str = "f",
) -> tuple[Key, Shape, DType, list[Array]]:
    """Everything checked, with the parameters in the dtype of the samples."""
    words, dtype = Key.single(key, function), sample_dtype(function, dtype, kinds)
    arrays = [convert(_core.operand(x, function), dtype) for x in parameters]
    return words, sample_shape(function, shape, *(x.shape for x in arrays)), dtype, arrays
