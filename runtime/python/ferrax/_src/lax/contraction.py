"""The way to the `dot_general` operation, for the products of `lax` and `numpy`."""

import enum
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, bind, promote
from ferrax._src.base import dtypes
from ferrax._src.base.config import option
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import DType, DTypeLike

_PRECISIONS = ("default", "high", "highest")
# JAX's names, and those of its algorithms, by the least precision that is as good.
PRECISION_LEVELS: dict[Any, int] = {
    **dict.fromkeys([None, "default", "fastest", "bfloat16"], 0),
    **dict.fromkeys(["DEFAULT", "BF16_BF16_BF16", "BF16_BF16_F32"], 0),
    **dict.fromkeys(["high", "bfloat16_3x", "tensorfloat32"], 1),
    **dict.fromkeys(["F16_F16_F16", "F16_F16_F32", "TF32_TF32_F32"], 1),
    **dict.fromkeys(["highest", "float32", "F32_F32_F32", "TF32_TF32_F32_X3"], 2),
    **dict.fromkeys(["BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9"], 2),
}


def precision_name(precision: Any) -> str | None:
    """What an operation takes for `precision=`. Without one, `default_matmul_precision` decides,
    and of one for each operand, the higher."""
    if precision is None and (precision := option("default_matmul_precision")) is None:
        return None
    is_pair = isinstance(precision, tuple | list) and len(precision) == 2
    parts = precision if is_pair else [precision]
    names = [part.name.lower() if isinstance(part, enum.Enum) else part for part in parts]
    if not all(isinstance(name, str | None) and name in PRECISION_LEVELS for name in names):
        raise ValueError(
            f"precision must be None, a lax.Precision, one of {_PRECISIONS} or a pair of these, "
            f"but got {precision!r}."
        )
    return _PRECISIONS[max(PRECISION_LEVELS[name] for name in names)]


def product_dtype(function: str, dtype: DType, preferred: DTypeLike) -> DType:
    """The dtype to multiply in, which holds both that of the operands and the preferred one."""
    if preferred is None:
        return dtype
    wide = dtypes.promote_types(dtype, dtypes.requested(preferred, function))
    return dtypes.canonicalize_dtype(wide)


def factors(function: str, arrays: Sequence[Any], preferred: DTypeLike) -> list[Array]:
    """The operands in the dtype to multiply in."""
    promoted = promote(function, *arrays)
    if preferred is None:
        return promoted
    return [convert(x, product_dtype(function, x.dtype, preferred)) for x in promoted]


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
    product = bind(
        "dot_general",
        a,
        b,
        dimension_numbers=(tuple(map(tuple, summed)), tuple(map(tuple, batch))),
        precision=precision_name(precision),
        preferred_element_type=None if wide == a.dtype else wide,
    )
    return as_preferred(product, preferred)
