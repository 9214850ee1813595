"""Argument checks and small building blocks, for `lax` and all that is built on it."""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ferrax import _core
from ferrax._core import Array, NamedSize, Symbol, bind, operand, promote
from ferrax._src.array.conversion import from_numpy
from ferrax._src.array.narrowing import bound_for, check_integer
from ferrax._src.base import dtypes
from ferrax._src.base.config import enable_x64
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import (
    broadcast,
    broadcast_shapes,
    convert,
    insert_axes,
    iota,
    reshape,
    slice_along,
    to_axis,
)
from ferrax._src.base.sites import Subject, name_of
from ferrax._src.base.strictness import check_ranks
from ferrax._src.base.types import ArrayLike, DType, DTypeLike
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.provenance import DescribedRule

F = TypeVar("F", bound=Callable[..., Any])
OutSharding: TypeAlias = object
"""A `NamedSharding` for the result, or a `PartitionSpec` of the current mesh."""

BOOL: DType = np.dtype(bool)
INT32: DType = np.dtype("int32")
FLOAT32: DType = np.dtype("float32")


def named(function: F, name: str, doc: str, module: str = "ferrax.numpy") -> F:
    """Present a generated function as `<module>.<name>`, under which it also pickles."""
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, doc
    return function


def no_out(out: object, function: str) -> None:
    if out is not None:
        raise NotImplementedError(
            f"{function} does not support `out`, because arrays are immutable.\n"
            "Fix: use the result that it returns."
        )


def static(value: Any, use: str) -> Any:
    """A value that must be known while tracing, with arrays read out as NumPy's."""
    return value._concrete(use).numpy()[()] if isinstance(value, Array) else value


def static_int(value: Any, use: str) -> int:
    if isinstance(value, NamedSize):
        return value  # type: ignore[return-value]
    return operator.index(static(value, use))


def is_traced(*values: Any) -> bool:
    return any(isinstance(x, Symbol) and isinstance(x._primal, Symbol) for x in values)


def check_broadcast(function: str, *arrays: Array, error: type[Exception] = TypeError) -> None:
    try:
        broadcast_shapes(*(x.shape for x in arrays))
    except ValueError:
        raise error(
            f"{function} got incompatible shapes for broadcasting: {describe(*arrays)}."
        ) from None


def kind(x: Array) -> str:
    return dtypes.kind(x.dtype)


def default_int() -> DType:
    return dtypes.canonicalize_dtype(int)


def default_float() -> DType:
    return dtypes.canonicalize_dtype(float)


def inexact_dtype(dtype: DType) -> DType:
    return _core.result_type("promotion", [(dtype, False)], "inexact")[0]


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def widened(dtype: DType) -> DType:
    """The dtype to do several steps of arithmetic in: float32 for narrower floats."""
    return FLOAT32 if dtype.itemsize <= 2 and dtypes.kind(dtype) == "f" else dtype


def widen(x: Array) -> Array:
    return convert(x, widened(x.dtype), x.weak_type)


def narrow(result: Array, x: Array) -> Array:
    """Undoes `widen(x)` on what was computed from it."""
    return result if x.dtype is widened(x.dtype) else convert(result, x.dtype, result.weak_type)


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and greatest values, which for floats are infinite if they can be."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtypes.lacks_infinity(dtype):
        return float(dtypes.finfo(dtype).min), float(dtypes.finfo(dtype).max)
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def identity(combine: str, dtype: DType) -> Any:
    """The number that "add", "mul", "max" or "min" leaves others unchanged by."""
    return int(combine == "mul") if combine in ("add", "mul") else limits(dtype)[combine == "min"]


def combine_for(combine: str, dtype: DType) -> str:
    """Bools add by "max", and multiply by "min"."""
    return {"add": "max", "mul": "min"}.get(combine, combine) if dtype == BOOL else combine


def combine_along(x: Array, combine: str, axes: Sequence[int]) -> Array:
    """Reduces by "add", "mul", "max" or "min". Complex numbers are ordered by real part first."""
    if x.dtype.kind != "c" or combine in ("add", "mul"):
        return bind("reduce", x, combine=combine, axes=sorted(axes))
    first = combine_along(bind("real", x), combine, axes)
    tied = bind("real", x) == insert_axes(first, axes)
    rest = pick(tied, bind("imag", x), identity(combine, x.dtype))
    return bind("complex", first, combine_along(rest, combine, axes))


def epsilon(x: Array) -> float:
    return float(finfo(x.dtype).eps)


def inexact(x: ArrayLike, function: str) -> Array:
    return promote(function, x, to="inexact")[0]


def strong(x: Array) -> Array:
    return convert(x, x.dtype)


def scalar(value: Any, dtype: DType, asked: DTypeLike = None) -> Array:
    """A Python number or an array in `dtype`. Integers that do not fit wrap around, unless
    `check_integer` refuses them."""
    if isinstance(value, dtypes.PYTHON_SCALARS):
        check_integer(value, dtype, asked)
        return from_numpy(np.asarray(value).astype(dtype), dtype)
    return convert(operand(bound_for(value, dtype), "a fill value"), dtype)


def filled(shape: Sequence[int], value: Any, dtype: DType) -> Array:
    return broadcast(scalar(value, dtype), shape)


def truth(x: ArrayLike, function: str) -> Array:
    return convert(operand(x, function), BOOL)


def pick(condition: Array, x: Any, y: Any) -> Array:
    """`where` for a condition that is already bool."""
    return bind("select", condition, *promote("where", x, y))


def refuse_complex(function: str, *arrays: Array, error: type[Exception] = TypeError) -> None:
    for x in arrays:
        if x.dtype.kind == "c":
            raise error(f"{function} needs real numbers, but got {x.dtype}.")


def describe(*arrays: Array) -> str:
    return " and ".join(f"{x.shape} of {x.dtype}" for x in arrays)


def flat(x: Array) -> Array:
    return reshape(x, (x.size,))


def axis_or_flat(x: Array, axis: int | None) -> tuple[Array, int]:
    """NumPy's convention that no axis means the only axis of the flattened array."""
    return (flat(x), 0) if axis is None else (x, to_axis(axis, x.ndim))


def resized(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """`shape` with any number of sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def with_rank(x: Array, rank: int) -> Array:
    """With leading axes of size 1 added, up to `rank`."""
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector laid along one axis, to broadcast against an array of `rank`."""
    return reshape(vector, resized((1,) * rank, axis, vector.size))


def positions(size: int, dtype: DType | None = None) -> Array:
    if dtype is not None and dtype.kind in "bc":
        return convert(iota(INT32, (size,), 0), dtype)
    return iota(default_int() if dtype is None else dtype, (size,), 0)


def diagonal_offsets(rows: int, columns: int) -> Array:
    """Column minus row, for each element of a matrix."""
    return iota(INT32, (1, columns), 1) - iota(INT32, (rows, 1), 0)


def to_diagonal(k: ArrayLike, function: str) -> Array:
    """The number of a diagonal, to compare with `diagonal_offsets`. A far one must not wrap."""
    offset = operand(k, function)
    if offset.dtype != "int64":
        return offset
    least, greatest = (scalar(end, offset.dtype) for end in limits(INT32))
    return convert(bind("min", bind("max", offset, least), greatest), INT32, offset.weak_type)


def index_along(x: Array, axis: int, index: Any) -> Array:
    return x[(*[slice(None)] * axis, index)]


def part(x: Array, axis: int, start: int, stop: int) -> Array:
    """`x[start:stop]` along an axis, for bounds that are in range."""
    return slice_along(x, axis, start, stop - start)


def join(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Concatenate arrays of one dtype."""
    return arrays[0] if len(arrays) == 1 else bind("concatenate", *arrays, axis=axis)


def stacked(members: Sequence[Array], axis: int) -> Array:
    """Join arrays of one dtype along a new axis."""
    shape = members[0].shape
    axis = to_axis(axis, len(shape) + 1)
    for x in members:
        if x.shape != shape:
            raise ValueError(f"stack needs arrays of one shape, but got {shape} and {x.shape}.")
    return join([reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in members], axis)


def with_slopes(
    function: Callable[..., Array], slopes: Callable[..., Sequence[Array]]
) -> Callable[..., Array]:
    """An elementwise function whose partial derivatives are `slopes(result, *operands)`."""
    subject = Subject("custom_jvp", function)

    def apply(*operands: Array) -> Array:
        return _core.custom_call(subject, lambda xs: [function(*xs)], described, operands)[0]

    def rule(
        operands: list[Array], tangents: list[Array | None]
    ) -> tuple[list[Array], list[Array]]:
        # The rule can run long after a formula that turned to double precision has turned back.
        with enable_x64(True) if operands[0].dtype == np.float64 else contextlib.nullcontext():
            result = apply(*operands)
            pairs = zip(tangents, slopes(result, *operands), strict=True)
            terms = [tangent * slope for tangent, slope in pairs if tangent is not None]
            return [result], [broadcast(sum(terms[1:], terms[0]), result.shape)]

    described = DescribedRule(rule, name_of(function), None, fills_zeros=False, is_forward=True)
    return apply


@fused()
def power_of_integers(base: Array, exponent: Array) -> Array:
    return bind("pow", base, convert(exponent, base.dtype, weak=True))


def log_of_sum(name: str, scale: float) -> Callable[[ArrayLike, ArrayLike], Array]:
    """`log(b ** x1 + b ** x2)` to the base `b`, whose natural logarithm is `scale`."""

    def log1p_exp(x: Array) -> Array:
        return bind("log1p", bind("exp", x)) / scale

    def value(x1: Array, x2: Array) -> Array:
        larger = bind("max", x1, x2)
        if x1.dtype.kind == "c":
            result = larger + log1p_exp((x1 + x2 - 2 * larger) * scale)
            half_turn = math.pi / scale
            wrapped = (bind("imag", result) + half_turn) % (2 * half_turn) - half_turn
            return bind("complex", bind("real", result), wrapped)
        gap = x1 - x2
        return pick(gap != gap, x1 + x2, larger + log1p_exp(abs(gap) * -scale))

    def slopes(_: Array, x1: Array, x2: Array) -> list[Array]:
        # From the gap, since a large result has lost its digits. Equal infinities share the slope.
        gap = pick((x1 == x2) & (abs(x1) == math.inf), 0, x1 - x2) * scale
        return [bind("logistic", gap), bind("logistic", -gap)]

    differentiable = with_slopes(value, slopes)

    @fused()
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        check_ranks(name, x1, x2)
        return differentiable(*promote(name, x1, x2, to="inexact"))

    return function
