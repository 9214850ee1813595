"""Attention, and products of blockwise scaled matrices."""

import math
from typing import Any

from ferrax._core import Array, bind
from ferrax._src.base.dtypes import finfo
from ferrax._src.base.shapes import convert, move_axis, reshape
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.common import (
    FLOAT32,
    INT32,
    along,
    pick,
    positions,
    widened,
    with_rank,
)
from ferrax._src.lax.products import DotDimensionNumbers, dot_general
from ferrax._src.nn.normalizations import logsumexp, softmax
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.fused import fused

_NAME = "dot_product_attention"


def _rank_4(name: str, x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    if x.ndim > 4:
        raise ValueError(f"{_NAME} takes a {name} of up to 4 axes, but got {x.aval}.")
    return with_rank(x, 4)


def _within(position: Array, lengths: ArrayLike, batch: int) -> Array:
    lengths = jnp.asarray(lengths)
    if lengths.shape != (batch,) or lengths.dtype.kind not in "iu":
        raise ValueError(f"{_NAME} needs {batch} integers for lengths, but got {lengths.aval}.")
    return position < along(lengths, 0, 4)


@fused("is_causal", "local_window_size", "implementation", "return_residual")
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """`softmax(scale * query @ key.T + bias) @ value` for each head.

    Operands are (batch, position, head, feature), with or without the batch; groups of query heads
    may share a key head. `bias` and `mask` broadcast to (batch, head, query, key). With
    `return_residual`, the logarithm of each softmax's denominator is returned too.
    """
    if implementation not in (None, "xla"):
        raise NotImplementedError(f"{_NAME} does not support implementation={implementation!r}.")
    q, k, v = _rank_4("query", query), _rank_4("key", key), _rank_4("value", value)
    (batch, queries, heads, features), (_, keys, shared, _) = q.shape, k.shape
    same_sizes = k.shape == v.shape == (batch, keys, shared, features)
    if not (same_sizes and shared and heads % shared == 0 and q.dtype == k.dtype == v.dtype):
        raise ValueError(f"{_NAME} cannot match query {q.aval}, key {k.aval} and value {v.aval}.")
    wide, grouped = widened(q.dtype), (batch, shared, heads // shared * queries)
    q = reshape(move_axis(q, 2, 1), (*grouped, features))
    logits = dot_general(q, k, (((3,), (3,)), ((0, 1), (0, 2))), preferred_element_type=wide)
    logits = reshape(logits, (batch, heads, queries, keys))
    logits *= jnp.asarray(1 / math.sqrt(features) if scale is None else scale, wide)
    if bias is not None:
        logits = convert(logits + _rank_4("bias", bias), wide)

    row, column = along(positions(queries, INT32), 2, 4), along(positions(keys, INT32), 3, 4)
    conditions = [] if mask is None else [_rank_4("mask", mask)]
    if conditions and conditions[0].dtype.kind != "b":
        raise ValueError(f"{_NAME} needs a mask of bools, but got {conditions[0].dtype}.")
    if is_causal:
        conditions.append(column <= row)
    if (window := local_window_size) is not None:
        before, after = (window, window) if isinstance(window, int) else window
        conditions.append((row - before <= column) & (column <= row + after))
    for position, lengths in ((row, query_seq_lengths), (column, key_value_seq_lengths)):
        if lengths is not None:
            conditions.append(_within(position, lengths, batch))
    for condition in conditions:
        # Finite, so that a query which may see nothing gets an average instead of NaN.
        logits = pick(condition, logits, -0.7 * float(finfo(FLOAT32).max))

    weights = reshape(convert(softmax(logits), v.dtype), (*grouped, keys))
    result = reshape(bind("matmul", weights, move_axis(v, 2, 1)), (batch, heads, queries, features))
    if query_seq_lengths is not None:
        result = pick(_within(row, query_seq_lengths, batch), result, 0)
    shape = jnp.shape(query)
    result = reshape(move_axis(result, 1, 2), shape)
    if not return_residual:
        return result
    residual = convert(stop_gradient(logsumexp(logits, -1)), v.dtype)
    return result, reshape(move_axis(residual, 1, 2), shape[:-1])


def _scaled(x: Array, scales: Array, dtype: Any) -> Array:
    if x.ndim != 3 or scales.shape[:-1] != x.shape[:-1] or x.shape[-1] % scales.shape[-1]:
        raise ValueError(f"scaled_matmul cannot scale blocks of {x.aval} by {scales.aval}.")
    blocks = reshape(convert(x, dtype), (*scales.shape, x.shape[-1] // scales.shape[-1]))
    return reshape(blocks * convert(scales, dtype)[..., None], x.shape)


@fused("preferred_element_type")
def scaled_matmul(
    lhs: Array,
    rhs: Array,
    lhs_scales: Array,
    rhs_scales: Array,
    preferred_element_type: DTypeLike = FLOAT32,
) -> Array:
    """(batch, m, k) times the transpose of (batch, n, k), after each block of the last axis is
    multiplied by its scale."""
    a, b = _scaled(lhs, lhs_scales, FLOAT32), _scaled(rhs, rhs_scales, FLOAT32)
    return dot_general(a, b, (((2,), (2,)), ((0,), (0,))), None, preferred_element_type)


def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    preferred_element_type: DTypeLike = FLOAT32,
    configs: Any = None,
    implementation: str | None = None,
) -> Array:
    """`lax.dot_general`. Quantizing by `configs` needs 8-bit floats, and is not supported."""
    if configs is not None or implementation is not None:
        raise NotImplementedError("scaled_dot_general does not support configs or implementation.")
    return dot_general(lhs, rhs, dimension_numbers, None, preferred_element_type)
