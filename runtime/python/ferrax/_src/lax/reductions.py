"""Reducing whole axes, and running totals along one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, PyTreeDef, ShapedArray, bind
from ferrax._src.array.placement import laid_out, map_shardings
from ferrax._src.base import dtypes
from ferrax._src.base.config import allow_f16_reductions
from ferrax._src.base.shapes import broadcast, convert, permute, reshape, slice_along
from ferrax._src.base.sites import Subject
from ferrax._src.base.types import ArrayLike, DTypeLike, PyTree
from ferrax._src.lax import elementwise
from ferrax._src.lax.basics import INT64, check_kind, check_same_dtype
from ferrax._src.lax.common import (
    BOOL,
    INT32,
    combine_along,
    flat,
    join,
    limits,
    log_of_sum,
)
from ferrax._src.transforms.associative_scan import associative_scan
from ferrax._src.transforms.control_flow import scan
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.vmap import vmap

Combiner = Callable[[list[Array], list[Array]], list[Array]]


def _ascending(function: str, axes: Sequence[int], x: Array) -> list[int]:
    result = sorted({int(axis) for axis in axes})
    if len(result) != len(axes) or not all(0 <= axis < x.ndim for axis in result):
        raise ValueError(f"{function} needs distinct axes of {x.aval}, from 0 up, but got {axes}.")
    return result


def _reduce(function: str, combine: str, operand: ArrayLike, axes: Sequence[int]) -> Array:
    x = _core.operand(operand, function)
    return combine_along(x, combine, _ascending(function, axes, x))


def reduce_sum(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """The sum over `axes`, in the dtype of `operand`."""
    total = _reduce("reduce_sum", "add", operand, axes)
    is_half = total.dtype.itemsize == 2 and dtypes.is_inexact(total.dtype)
    if is_half and not allow_f16_reductions.value and total.size != _core.operand(operand, "").size:
        raise ValueError(
            f"reduce_sum got {total.dtype}, but jax_allow_f16_reductions is False.\n"
            "Fix: convert it to float32."
        )
    return laid_out(total, out_sharding)


def reduce_prod(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The product over `axes`, in the dtype of `operand`."""
    return _reduce("reduce_prod", "mul", operand, axes)


def reduce_max(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The greatest element over `axes`."""
    return _reduce("reduce_max", "max", operand, axes)


def reduce_min(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The least element over `axes`."""
    return _reduce("reduce_min", "min", operand, axes)


@fused("name", "axes")
def _reduce_bits(name: str, operand: ArrayLike, axes: Sequence[int]) -> Array:
    x = _core.operand(operand, f"reduce_{name}")
    check_kind(f"reduce_{name}", x, "biu", "integers or bools")
    if x.dtype is BOOL and name != "xor":
        return _reduce(f"reduce_{name}", "min" if name == "and" else "max", x, axes)
    zero = convert(_core.operand(False, name), x.dtype)
    start = ~zero if name == "and" else zero
    return fold([x], [start], lambda a, b: [bind(name, *a, *b)], _ascending(name, axes, x))[0]


def reduce_and(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that are set in every element over `axes`."""
    return _reduce_bits("and", operand, tuple(axes))


def reduce_or(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that are set in some element over `axes`."""
    return _reduce_bits("or", operand, tuple(axes))


def reduce_xor(operand: ArrayLike, axes: Sequence[int]) -> Array:
    """The bits that are set in an odd number of elements over `axes`."""
    return _reduce_bits("xor", operand, tuple(axes))


def fold(
    arrays: list[Array], starts: list[Array], combine: Combiner, axes: list[int]
) -> list[Array]:
    """Combines neighbours until one is left, so that `combine` need not commute."""
    shape = arrays[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    size, rest = math.prod(shape[axis] for axis in axes), [shape[axis] for axis in kept]
    starts = [broadcast(start, rest) for start in starts]
    arrays = [reshape(permute(x, axes + kept), (size, *rest)) for x in arrays]
    if isinstance(size, _core.NamedSize):
        starts = [convert(start, x.dtype) for start, x in zip(starts, arrays, strict=True)]
        folded: list[Array] = scan(lambda all, x: (combine(all, x), None), starts, arrays)[0]
        return folded
    while size > 1:
        half, odd = divmod(size, 2)
        paired = combine(*([slice_along(x, 0, first, half, 2) for x in arrays] for first in (0, 1)))
        if odd:
            tails = [slice_along(x, 0, size - 1, 1) for x in arrays]
            paired = [join(parts, 0) for parts in zip(paired, tails, strict=True)]
        arrays, size = paired, half + odd
    return combine(starts, [reshape(x, rest) for x in arrays]) if size else starts


def _saturated(start: Any) -> Any:
    """The limits of NumPy's 64-bit integers are the identities of `min` and `max`, and stay those
    while x64 is off."""
    if not isinstance(start, np.ndarray | np.integer) or start.ndim or start.dtype.kind not in "iu":
        return start
    dtype = dtypes.canonicalize_dtype(start.dtype)
    ends = dict(zip(limits(start.dtype), limits(dtype), strict=True))
    return dtype.type(ends[int(start)]) if int(start) in ends else start


def reduction_operands(
    function: str, operands: PyTree, init_values: PyTree, error: type[Exception] = ValueError
) -> tuple[list[Array], list[Array], PyTreeDef]:
    """The leaves of both, checked against each other. `error` is JAX's for a wrong shape."""
    (leaves, tree), (inits, init_tree) = _core.flatten(operands), _core.flatten(init_values)
    if tree != init_tree or not leaves:
        raise ValueError(f"{function} needs operands and initial values of one structure.")
    arrays = [_core.operand(x, function) for x in leaves]
    starts = [_core.operand(_saturated(x), function) for x in inits]
    for x, start in zip(arrays, starts, strict=True):
        if start.ndim or x.shape != arrays[0].shape:
            raise error(f"{function} needs operands of one shape and scalar initial values.")
    # A Python number takes the dtype of its operand.
    starts = [
        convert(start, x.dtype, weak=True) if start.weak_type else start
        for x, start in zip(arrays, starts, strict=True)
    ]
    for x, start in zip(arrays, starts, strict=True):
        check_same_dtype(function, x, start)
    return arrays, starts, tree


def on_elements(
    function: str, computation: Callable[..., Any], tree: PyTreeDef, is_exact: bool = False
) -> Combiner:
    """Extends a function of two pytrees of scalars to the leaves of pytrees of arrays. Only the
    leaves of its result count, unless `is_exact`."""

    def on_scalars(a: list[Array], b: list[Array]) -> list[Array]:
        leaves, returned = _core.flatten(computation(tree.unflatten(a), tree.unflatten(b)))
        if is_exact and returned != tree:
            raise ValueError(f"the computation of {function} returns {returned} for {tree}.")
        results = [_core.operand(leaf, function) for leaf in leaves]
        if [(x.shape, x.dtype) for x in results] != [((), x.dtype) for x in a]:
            got, wanted = [x.aval for x in results], [x.aval for x in a]
            raise TypeError(f"the computation of {function} returns {got} for operands {wanted}.")
        return results

    def combine(a: list[Array], b: list[Array]) -> list[Array]:
        results = vmap(on_scalars)([flat(x) for x in a], [flat(x) for x in b])
        return [reshape(x, a[0].shape) for x in results]

    return combine


_OPERATIONS = {
    "add": elementwise.add,
    "mul": elementwise.mul,
    "max": elementwise.max,
    "min": elementwise.min,
    "and": elementwise.bitwise_and,
    "or": elementwise.bitwise_or,
    "xor": elementwise.bitwise_xor,
}


def _sole_operation(computation: Callable[[Any, Any], Any], x: Array) -> str | None:
    """The name of the operation that `computation` applies to its two operands, if that is all."""

    def apply(scalars: list[Array]) -> list[Array]:
        result = computation(*scalars)
        return [result] if isinstance(result, Array) else []

    program = _core.trace(Subject("jit", computation), apply, [ShapedArray((), x.dtype)] * 2)
    _, inputs, equations, outputs = program.listing()
    if len(equations) != 1 or program.captured:
        return None
    [(operation, operands, results)] = equations
    are_variables = all(type(atom) is int for atom in (*operands, *outputs))
    is_all = are_variables and operands in (inputs, inputs[::-1]) and outputs == results
    return operation.name if is_all else None


def reducer_of(computation: Callable[[Any, Any], Any], x: Array) -> str | None:
    """The name that the runtime's reductions have for `computation`, if they have it."""
    kind = dtypes.kind(x.dtype)
    name = next((name for name, own in _OPERATIONS.items() if own is computation), None)
    if name is None:
        name = _sole_operation(computation, x)
        # As in JAX, `jnp.maximum` shares a derivative between each tied pair, and not evenly.
        if name in ("max", "min") and kind == "f":
            return None
    if kind == "b" and name in ("and", "or"):
        return "min" if name == "and" else "max"
    kinds = "iufc" if name in ("add", "mul") else "biuf" if name in ("max", "min") else "biu"
    return name if name in _OPERATIONS and kind in kinds else None


def reduce(
    operands: PyTree,
    init_values: PyTree,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> PyTree:
    """Reduce `dimensions` with any associative function of two scalars, or of two pytrees of them.

    >>> lax.reduce(jnp.array([12, 18, 30]), 0, jnp.gcd, [0])
    Array(6, dtype=int32)
    """
    if out_sharding is not None:
        results = reduce(operands, init_values, computation, dimensions)
        return map_shardings(laid_out, results, out_sharding, "reduce")
    arrays, starts, tree = reduction_operands("reduce", operands, init_values)
    axes = _ascending("reduce", dimensions, arrays[0])
    if tree.num_nodes == 1 and (name := reducer_of(computation, arrays[0])):
        if name in ("and", "or", "xor"):
            return bind(name, starts[0], _reduce_bits(name, arrays[0], tuple(axes)))
        return bind(name, starts[0], bind("reduce", arrays[0], combine=name, axes=axes))
    return tree.unflatten(fold(arrays, starts, on_elements("reduce", computation, tree), axes))


def _position(combine: str, operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    name = f"arg{combine}"
    x, dtype = _core.operand(operand, name), dtypes.canonicalize_dtype(index_dtype)
    if dtype.kind not in "iu":
        raise TypeError(f"{name} needs an integer index_dtype, but got {dtype}.")
    (axis,), wide = _ascending(name, [axis], x), INT64 if dtype.itemsize == 8 else INT32
    return convert(bind("arg_reduce", x, combine=combine, axis=axis, dtype=wide), dtype)


def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The first position of the greatest element along an axis."""
    return _position("max", operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The first position of the least element along an axis."""
    return _position("min", operand, axis, index_dtype)


def _running(function: str, combine: str, operand: ArrayLike, axis: int, reverse: bool) -> Array:
    x = _core.operand(operand, function)
    (axis,) = _ascending(function, [axis], x)
    if x.dtype.kind == "c" and combine in ("max", "min"):
        extremes: Array = associative_scan(_OPERATIONS[combine], x, reverse, axis)
        return extremes
    return bind("cumulative", x, combine=combine, axis=axis, reverse=bool(reverse))


def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running sums along an axis, from its end if `reverse`."""
    return _running("cumsum", "add", operand, axis, reverse)


def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Running products along an axis, from its end if `reverse`."""
    return _running("cumprod", "mul", operand, axis, reverse)


def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The greatest element so far along an axis, from its end if `reverse`."""
    return _running("cummax", "max", operand, axis, reverse)


def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The least element so far along an axis, from its end if `reverse`."""
    return _running("cummin", "min", operand, axis, reverse)


_logaddexp = log_of_sum("logaddexp", 1)


@fused("axis", "reverse")
def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))` along an axis, without overflow."""
    x = _core.operand(operand, "cumlogsumexp")
    check_kind("cumlogsumexp", x, "fc", "floats")
    (axis,) = _ascending("cumlogsumexp", [axis], x)
    result: Array = associative_scan(_logaddexp, x, reverse, axis)
    return result
