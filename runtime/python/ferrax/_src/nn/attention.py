"""Attention, and products of blockwise scaled matrices."""

import math
from typing import Any

from ferrax._core import Array, bind_many
from ferrax._src.base.shapes import convert, reshape
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.common import (
    FLOAT32,
    INT32,
    along,
    is_traced,
    pick,
    positions,
    widened,
    with_rank,
)
from ferrax._src.lax.contraction import precision_name
from ferrax._src.lax.products import DotDimensionNumbers, dot_general
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

_NAME = "dot_product_attention"


def _rank_4(name: str, x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    if x.ndim > 4:
        raise ValueError(f"{_NAME} takes a {name} of up to 4 axes, but got {x.aval}.")
    return with_rank(x, 4)


def _within(lengths: ArrayLike, x: Array, axis: int) -> Array:
    """Which positions of `x` lie within the length of their sequence, along `axis` of four."""
    lengths, (batch, size, *_) = jnp.asarray(lengths), x.shape
    if lengths.shape != (batch,) or lengths.dtype.kind not in "iu":
        raise ValueError(f"{_NAME} needs {batch} integers for lengths, but got {lengths.aval}.")
    return along(positions(size, INT32), axis, 4) < along(lengths, 0, 4)


def _window_masks(before: ArrayLike, after: ArrayLike, q: Array, k: Array) -> list[Array]:
    """For a window whose size is not known yet, so that no keys can be skipped."""
    rows, columns = (along(positions(x.shape[1], INT32), at, 4) for x, at in [(q, 2), (k, 3)])
    return [rows - columns <= before, columns - rows <= after]


# With the scale static, equal calls share one number, and so can be merged.
@fused("scale", "is_causal", "local_window_size", "implementation", "return_residual")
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

    Long sequences go in blocks, as do their derivatives, so their scores are never all stored.
    """
    if implementation not in (None, "xla"):
        raise NotImplementedError(f"{_NAME} does not support implementation={implementation!r}.")
    q, k, v = _rank_4("query", query), _rank_4("key", key), _rank_4("value", value)
    if not (q.shape[0] == k.shape[0] == v.shape[0] and q.dtype == k.dtype == v.dtype):
        raise ValueError(f"{_NAME} cannot match query {q.aval}, key {k.aval} and value {v.aval}.")
    heads, groups = q.shape[2], k.shape[2]
    if type(heads) is type(groups) is int and groups and heads % groups:
        raise ValueError(
            f"{_NAME} got {heads} query heads, which must be a multiple of the {groups} key heads."
        )
    wide = widened(q.dtype)
    factor = jnp.asarray(1 / math.sqrt(q.shape[3]) if scale is None else scale, wide)
    others = [_rank_4("scale", factor)]
    if bias is not None:
        terms = _rank_4("bias", bias)
        others.append(convert(terms, wide) if terms.dtype.kind == "b" else terms)
    if mask is not None:
        others.append(_rank_4("mask", mask))
        if others[-1].dtype.kind != "b":
            raise ValueError(f"{_NAME} needs a mask of bools, but got {others[-1].dtype}.")
    if key_value_seq_lengths is not None:
        others.append(_within(key_value_seq_lengths, k, 3))
    if query_seq_lengths is not None:
        others.append(_within(query_seq_lengths, q, 2))
    size = local_window_size
    window = size if isinstance(size, tuple | list | None) else (size, size)
    if window is not None and is_traced(*window):
        others += _window_masks(*window, q, k)
        window = None
    result, *residual = bind_many(
        "attention",
        convert(q, q.dtype),
        k,
        v,
        *others,
        is_causal=bool(is_causal),
        local_window_size=window,
        precision=precision_name(None),
        return_residual=bool(return_residual),
    )
    if query_seq_lengths is not None:
        result = pick(_within(query_seq_lengths, q, 1), result, 0)
    shape = jnp.shape(query)
    result = reshape(result, shape)
    return (result, reshape(residual[0], shape[:-1])) if residual else result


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
