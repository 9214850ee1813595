"""An estimate of a Program's work, counted on its equations, before any are fused."""

import collections
import math
from typing import Any

from ferrax._core import Program, ShapedArray

_FLOPS, _TRANSCENDENTALS, _BYTES = "flops", "transcendentals", "bytes accessed"
_SIMPLE = """
    abs add and ceil clz complex conj convert div eq floor ge gt imag le lt max min mul ne neg not
    or population_count real rem rint select shift_left shift_right_arithmetic shift_right_logical
    sign sub trunc xor cumulative
"""
_COSTLY = """
    acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erf_inv erfc exp expm1 lgamma log log1p
    logistic pow rsqrt sin sinh sqrt tan tanh
"""
# What each element of the result counts as.
_UNITS = dict.fromkeys(_SIMPLE.split(), _FLOPS) | dict.fromkeys(_COSTLY.split(), _TRANSCENDENTALS)
# A derivative of attention computes its two products again, and three more.
_ATTENTION_DERIVATIVE = 2.5

Cost = collections.Counter[str]


def _overlaps(size: int, window: int, count: int, axis: int, params: dict[str, Any]) -> int:
    """Along one axis of a convolution: the products that meet neither padding nor a gap."""
    stride, spacing, reach = (
        params[name][axis] for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    starts = (tap * reach - params["padding"][axis][0] for tap in range(window))
    places = (x for start in starts for x in range(start, start + count * stride, stride))
    return sum(0 <= x < size * spacing and not x % spacing for x in places)


def _convolution(types: list[ShapedArray], params: dict[str, Any]) -> float:
    specs = params["lhs_spec"], params["rhs_spec"], params["out_spec"]
    lhs, rhs, out = (
        [ty.shape[axis - len(spec)] for axis in spec] for ty, spec in zip(types, specs, strict=True)
    )
    axes = enumerate(zip(lhs[2:], rhs[2:], out[2:], strict=True))
    overlaps = math.prod(_overlaps(*sizes, axis, params) for axis, sizes in axes)
    stacked = math.prod(types[2].shape[: -len(out)])
    return float(2 * stacked * out[0] * out[1] * rhs[1] * overlaps)


def _flops(
    name: str, operands: list[ShapedArray], result: ShapedArray, params: dict[str, Any]
) -> float:
    match name:
        case "dot_general":
            contracted = params["dimension_numbers"][0][0]
            return 2 * result.size * math.prod(operands[0].shape[axis] for axis in contracted)
        case "matmul":
            return 2 * result.size * operands[0].shape[-1]
        case "conv":
            return _convolution([*operands, result], params)
        case "attention":
            plain = 4 * operands[0].size * operands[1].shape[-3]
            return float(plain * _ATTENTION_DERIVATIVE ** len(params.get("derivatives", ())))
        case "reduce" | "arg_reduce":
            return max(operands[0].size - result.size, 0)
        case "reduce_window" | "arg_reduce_window":
            return float(result.size * (math.prod(params["window_dimensions"]) - 1))
        case "integer_pow":
            exponent = max(abs(params["exponent"]), 1)
            return float(result.size * (exponent.bit_length() + exponent.bit_count() - 2))
        case "scatter":
            return operands[1].size
    return 0


def _cost(program: Program) -> Cost:
    total = Cost()
    types, _, equations, _ = program.listing()
    for operation, inputs, outputs in equations:
        name, params = operation.name, operation.params
        held = (x for value in params.values() for x in (value if type(value) is list else [value]))
        bodies = [_cost(x) for x in held if isinstance(x, Program)]
        if name == "cond":
            total += max(bodies, key=lambda cost: cost[_FLOPS])
        elif bodies:
            repeats = params["length"] if name == "scan" else 1
            total += Cost({key: repeats * count for key, count in sum(bodies, Cost()).items()})
        elif outputs:
            operands = [types[x] if isinstance(x, int) else x.aval for x in inputs]
            results = [types[x] for x in outputs]
            total[_BYTES] += sum(ty.size * ty.dtype.itemsize for ty in (*operands, *results))
            if name in _UNITS:
                total[_UNITS[name]] += results[0].size
            else:
                total[_FLOPS] += int(_flops(name, operands, results[0], params))
    return total


def estimate_cost(program: Program) -> dict[str, float] | None:
    """The counts under JAX's names for them, or None if they depend on named sizes."""
    if any(type(size) is not int for ty in program.in_types for size in ty.shape):
        return None
    needed, _ = program.pruned([True] * len(program.out_types), [True] * len(program.in_types))
    cost = _cost(needed)
    return {key: float(cost[key]) for key in (_FLOPS, _TRANSCENDENTALS, _BYTES)}
