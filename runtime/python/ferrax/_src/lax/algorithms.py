"""The algorithms that `precision=` can name. A product is at least as precise as its algorithm."""

import enum
from typing import NamedTuple

import numpy as np

from ferrax._src.base import dtypes
from ferrax._src.base.types import DTypeLike


class DotAlgorithm(NamedTuple):
    """The dtypes that a product may round its operands to, and must accumulate in. The counts say
    how it may build a precise product from several rough ones. The result's dtype is unchanged."""

    lhs_precision_type: DTypeLike
    rhs_precision_type: DTypeLike
    accumulation_type: DTypeLike
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False


def _scalar_type(word: str) -> DTypeLike:
    """For a part of a preset's name. TensorFloat-32 is stored as float32."""
    names = {"F16": "float16", "BF16": "bfloat16", "F64": "float64"}
    return dtypes.from_name(names.get(word, "float32")).type


class DotAlgorithmPreset(enum.Enum):
    """The usual algorithms, named after the types of both operands and of the accumulator. `_X3`
    stands for three rough products that make a precise one."""

    DEFAULT = 1
    ANY_F8_ANY_F8_F32 = 2
    ANY_F8_ANY_F8_F32_FAST_ACCUM = 3
    ANY_F8_ANY_F8_ANY = 4
    ANY_F8_ANY_F8_ANY_FAST_ACCUM = 5
    F16_F16_F16 = 6
    F16_F16_F32 = 7
    BF16_BF16_BF16 = 8
    BF16_BF16_F32 = 9
    BF16_BF16_F32_X3 = 10
    BF16_BF16_F32_X6 = 11
    BF16_BF16_F32_X9 = 12
    TF32_TF32_F32 = 13
    TF32_TF32_F32_X3 = 14
    F32_F32_F32 = 15
    F64_F64_F64 = 16

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"DotAlgorithmPreset.{self.name}"

    @property
    def supported_lhs_types(self) -> tuple[DTypeLike, ...] | None:
        """The dtypes that an operand is stored in, or None if the name leaves them open."""
        word, *others = self.name.split("_")
        if word in ("DEFAULT", "ANY"):
            return None
        if word != "BF16":
            return (_scalar_type(word),)
        return (np.float32,) if len(others) > 2 else (_scalar_type(word), np.float32)

    supported_rhs_types = supported_lhs_types

    @property
    def accumulation_type(self) -> DTypeLike:
        """The dtype of the sums, or None if the name leaves it open."""
        words = self.name.replace("ANY_F8", "F8").split("_")
        return None if len(words) < 3 or words[2] == "ANY" else _scalar_type(words[2])

    def supported_output_types(
        self, lhs_dtype: DTypeLike, rhs_dtype: DTypeLike
    ) -> tuple[DTypeLike, ...] | None:
        """The dtypes that the algorithm can store a result in, or None for any."""
        if (wide := self.accumulation_type) is None:
            return None
        if self.name.startswith("ANY"):
            narrow = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
            return (wide, *(dtypes.from_name(name).type for name in narrow))
        own = dtypes.promote_types(lhs_dtype, rhs_dtype).type
        keeps_half = self.name.endswith("16_F32") and own is _scalar_type(self.name.split("_")[0])
        return (wide, own) if keeps_half else (wide,)


def preset_name(algorithm: DotAlgorithm | DotAlgorithmPreset) -> str:
    """That of the roughest preset that is as precise as `algorithm`."""
    if isinstance(algorithm, DotAlgorithmPreset):
        return algorithm.name
    *operands, total = (dtypes.finfo(dtype).nmant for dtype in algorithm[:3])
    digits = max(operands)
    if max(digits, total) > 23:
        return "F64_F64_F64"
    if digits > 10 or max(algorithm[3:6]) > 1:
        return "F32_F32_F32"
    return "TF32_TF32_F32" if digits > 7 else "BF16_BF16_F32"
