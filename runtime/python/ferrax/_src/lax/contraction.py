"""The way to the `dot_general` operation, for the products of `lax` and `numpy`."""

import enum
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, bind, operand, promote
from ferrax._src.base import dtypes
from ferrax._src.base.config import option
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import DType, DTypeLike
from ferrax._src.lax.algorithms import DotAlgorithm, DotAlgorithmPreset, preset_name
from ferrax._src.lax.common import widened

_PRECISIONS = ("default", "high", "highest")
# JAX's names, and those of its algorithms, by the least precision that is as good.
PRECISION_LEVELS: dict[Any, int] = {
    **dict.fromkeys([None, "default", "fastest", "bfloat16"], 0),
    **dict.fromkeys(["DEFAULT", "BF16_BF16_BF16", "BF16_BF16_F32"], 0),
    **dict.fromkeys([name for name in DotAlgorithmPreset.__members__ if "F8" in name], 0),
    **dict.fromkeys(["high", "bfloat16_3x", "tensorfloat32"], 1),
    **dict.fromkeys(["F16_F16_F16", "F16_F16_F32", "TF32_TF32_F32"], 1),
    **dict.fromkeys(["highest", "float32", "F32_F32_F32", "F64_F64_F64", "TF32_TF32_F32_X3"], 2),
    **dict.fromkeys(["BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9"], 2),
}


def _in_force(precision: Any) -> Any:
    """`precision`, or else `default_matmul_precision`. An algorithm becomes a name."""
    if precision is None:
        return option("default_matmul_precision")
    is_algorithm = isinstance(precision, DotAlgorithm | DotAlgorithmPreset)
    return preset_name(precision) if is_algorithm else precision


def precision_name(precision: Any) -> str | None:
    """What an operation takes for `precision=`. Without one, `default_matmul_precision` decides,
    and of one for each operand, the higher."""
    if (precision := _in_force(precision)) is None:
        return None
    is_pair = isinstance(precision, tuple | list) and len(precision) == 2
    parts = precision if is_pair else [precision]
    names = [part.name.lower() if isinstance(part, enum.Enum) else part for part in parts]
    if not all(isinstance(name, str | None) and name in PRECISION_LEVELS for name in names):
        raise ValueError(
            f"precision must be None, a lax.Precision, one of {_PRECISIONS}, a pair of these, "
            f"or a lax.DotAlgorithmPreset, but got {precision!r}."
        )
    return _PRECISIONS[max(PRECISION_LEVELS[name] for name in names)]


def product_dtype(function: str, dtype: DType, preferred: DTypeLike) -> DType:
    """The dtype to multiply in, which holds both that of the operands and the preferred one."""
    if preferred is None:
        return dtype
    pair = dtype, dtypes.requested(preferred, function)
    # An 8-bit float promotes with no other float.
    if pair[0] is not pair[1] and any(map(dtypes.is_float8, pair)):
        pair = widened(pair[0]), widened(pair[1])
    return dtypes.canonicalize_dtype(dtypes.promote_types(*pair))


def factors(function: str, arrays: Sequence[Any], preferred: DTypeLike) -> list[Array]:
    """The operands in the dtype to multiply in."""
    promoted = promote(function, *arrays)
    if preferred is None:
        return promoted
    return [convert(x, product_dtype(function, x.dtype, preferred)) for x in promoted]


def _breadth(dtype: DType) -> tuple[bool, int, int, int, bool]:
    """XLA's order of dtypes: by kind, then range, then digits."""
    info = dtypes.finfo(dtype) if dtypes.is_inexact(dtype) else None
    exponent, digits = (info.maxexp, info.nmant) if info else (0, 0)
    size = 0 if dtype.kind == "b" else dtype.itemsize
    return dtype.kind == "c", exponent, digits, size, dtype.kind != "u"


def in_one_dtype(
    function: str, lhs: Any, rhs: Any, preferred: DTypeLike
) -> tuple[Array, Array, DTypeLike]:
    """The operands of a product in `lax`, and the dtype to prefer. They may differ even under
    strict promotion, and the result then has the broader of their dtypes."""
    a, b = operand(lhs, function), operand(rhs, function)
    if a.dtype is b.dtype:
        return a, b, preferred
    broader = max(a.dtype, b.dtype, key=_breadth)
    # Neither of two narrow floats need hold the other.
    wide = product_dtype(function, widened(broader), preferred)
    return convert(a, wide), convert(b, wide), broader if preferred is None else preferred


def as_preferred(result: Array, preferred: DTypeLike) -> Array:
    return result if preferred is None else convert(result, dtypes.canonicalize_dtype(preferred))


def contract(
    a: Array,
    b: Array,
    summed: tuple[Sequence[int], Sequence[int]],
    batch: tuple[Sequence[int], Sequence[int]] = ((), ()),
    precision: Any = None,
    preferred: DTypeLike = None,
) -> Array:
    """Sum products over pairs of axes of two arrays of one dtype. The result has the batch axes,
    then `a`'s, then `b`'s."""
    wide = product_dtype("dot_general", a.dtype, preferred)
    if (precision := _in_force(precision)) == "F64_F64_F64" and dtypes.is_inexact(wide):
        preferred = wide if preferred is None else preferred
        wide = dtypes.from_name("complex128" if wide.kind == "c" else "float64")
    product = bind(
        "dot_general",
        a,
        b,
        dimension_numbers=(tuple(map(tuple, summed)), tuple(map(tuple, batch))),
        precision=precision_name(precision),
        preferred_element_type=None if wide == a.dtype else wide,
    )
    return as_preferred(product, preferred)
