"""Taking and putting elements by index or by condition."""

from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, operand, promote
from ferrax._src.array import indexing
from ferrax._src.array.conversion import to_array
from ferrax._src.array.indexing import bounds
from ferrax._src.array.placement import typed_sharding
from ferrax._src.base.shapes import broadcast_shapes, convert, reshape
from ferrax._src.base.strictness import is_callers
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import (
    along,
    axis_or_flat,
    describe,
    filled,
    flat,
    index_along,
    no_out,
    part,
    pick,
    positions,
    resized,
    scalar,
    static,
    truth,
)
from ferrax._src.numpy import reductions
from ferrax._src.numpy.joining import stack
from ferrax._src.numpy.searching import result_size, true_positions, within
from ferrax._src.numpy.shaping import broadcast_arrays
from ferrax._src.transforms.fused import fused

__all__ = [
    "choose", "compress", "extract", "place", "put", "put_along_axis", "select", "take",
    "take_along_axis",
]  # fmt: skip


def _integers(indices: ArrayLike, function: str, error: type[Exception]) -> Array:
    index = operand(indices, function)
    if index.dtype.kind not in "iu":
        raise error(f"{function} needs integers for indices, but got {index.dtype}.")
    return index


def _check_not_inplace(inplace: bool, function: str) -> None:
    if inplace:
        raise ValueError(
            f"{function} cannot work in place, because arrays are immutable.\n"
            "Fix: pass inplace=False, and use the result."
        )


@bounds.checked(bounds.taken)
@fused("axis", "mode", "unique_indices", "indices_are_sorted")
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The slices at `indices` along `axis`, or the elements of the flattened array.

    An index that is out of range gives `fill_value`, which is NaN or an extreme integer by default,
    unless `mode` is "clip" or "wrap".

    >>> take(jnp.array([1.0, 2.0]), jnp.array([-1, 5]))
    Array([ 2., nan], dtype=float32)
    """
    no_out(out, "take")
    x, axis = axis_or_flat(operand(a, "take"), axis)
    index = operand(indices, "take")
    index = convert(index, operand(0, "take").dtype) if index.dtype.kind == "b" else index
    index = _integers(index, "take", ValueError)
    if mode == "raise":
        raise NotImplementedError('take does not support mode="raise".')
    if mode not in (None, "fill"):
        index, mode = within(index, x.shape[axis], mode, "take"), "promise_in_bounds"
    typed = typed_sharding(x.aval)
    if typed and typed.spec[axis] is not None and index.ndim and is_callers("take", [x]):
        raise TypeError(
            f"take reads {x.aval} along an axis that is divided, so its result could be laid out "
            "in several ways.\nFix: choose one, as in x.at[indices].get(out_sharding=P())."
        )
    key = (*[slice(None)] * axis, index)
    return indexing.get(x, key, mode=mode or "fill", fill_value=fill_value)


def _key_along(x: Array, index: Array, axis: int, function: str) -> tuple[Array, ...]:
    """The index that is `index` along `axis`, and each element's own position elsewhere."""
    if x.ndim != index.ndim:
        raise ValueError(f"{function} needs indices of the array's rank: got {describe(x, index)}.")
    broadcast_shapes(resized(x.shape, axis, 1), index.shape)
    own = (along(positions(size), other, x.ndim) for other, size in enumerate(x.shape))
    return tuple(index if other == axis else position for other, position in enumerate(own))


@bounds.checked(bounds.taken_along)
@fused("axis", "mode", "wrap_negative_indices")
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: ArrayLike | None = None,
    *,
    wrap_negative_indices: bool | None = None,
) -> Array:
    """Pick along `axis` with separate indices for each row, as `argsort` gives them.

    `indices` has the rank of `arr`. One that is out of range gives `fill_value`, as in `take`.
    """
    x, axis = axis_or_flat(operand(arr, "take_along_axis"), axis)
    key = _key_along(x, _integers(indices, "take_along_axis", TypeError), axis, "take_along_axis")
    if mode == "one_hot":
        mode, fill_value = "fill", False
    wrap = wrap_negative_indices is not False
    return indexing.get(x, key, mode=mode or "fill", fill_value=fill_value, wrap=wrap)


@fused("axis", "inplace", "mode")
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: Any = None,
) -> Array:
    """`arr` with `values` where `take_along_axis` would read. `inplace=False` is required."""
    name = "put_along_axis"
    _check_not_inplace(inplace, name)
    whole = operand(arr, name)
    x, axis = axis_or_flat(whole, axis)
    key = _key_along(x, _integers(indices, name, TypeError), axis, name)
    return reshape(x.at[key].set(values, mode=mode), whole.shape)


@fused("mode", "inplace")
def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    """`a` with `v`, repeated as needed, at the flat indices `ind`. `inplace=False` is required.

    An index that is out of range is clamped, or with `mode="wrap"` wrapped. With `mode="clip"`
    negative ones count as out of range.
    """
    _check_not_inplace(inplace, "put")
    x, index, values = operand(a, "put"), flat(operand(ind, "put")), flat(operand(v, "put"))
    if mode == "raise":
        raise NotImplementedError('put does not support mode="raise".')
    if 0 in (x.size, index.size, values.size):
        return x
    index = index if mode is None else within(index, x.size, mode, "put")
    in_turn = values[positions(index.size) % values.size]
    return reshape(flat(x).at[index].set(in_turn, mode="clip"), x.shape)


@fused("inplace")
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """`arr` with `vals`, in turn and repeated, where `mask` holds. `inplace=False` is required."""
    _check_not_inplace(inplace, "place")
    x, chosen, values = operand(arr, "place"), truth(mask, "place"), flat(operand(vals, "place"))
    if x.size != chosen.size or (x.size and not values.size):
        raise ValueError(
            f"place needs values and a mask of {x.size}: got {describe(values, chosen)}."
        )
    if not x.size:
        return x
    in_turn = convert(values, x.dtype)[(reductions.cumsum(chosen) - 1) % values.size]
    return reshape(pick(flat(chosen), in_turn, flat(x)), x.shape)


def choose(
    a: ArrayLike, choices: Sequence[ArrayLike] | Array, out: None = None, mode: str = "raise"
) -> Array:
    """For each element, the one in the same place of the choice that `a` numbers.

    Under jit, `mode` must be "clip" or "wrap".
    """
    no_out(out, "choose")
    index = within(_integers(a, "choose", TypeError), len(choices), mode, "choose")
    index, *options = broadcast_arrays(index, *choices)
    return take_along_axis(stack(options), index[None], 0, "promise_in_bounds")[0]


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """For each element, the choice of the first condition that holds there, or `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            "select needs one choice for each of at least one condition, "
            f"but got {len(condlist)} conditions and {len(choicelist)} choices."
        )
    result, *choices = promote("select", default, *choicelist)
    for condition, choice in list(zip(condlist, choices, strict=True))[::-1]:
        result = pick(truth(condition, "select"), choice, result)
    return result


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along `axis` where the vector `condition` holds.

    Under jit, give the length of the result as `size`. It is padded with `fill_value`.
    """
    no_out(out, "compress")
    mask = truth(to_array(condition, None, "compress"), "compress")
    x, axis = axis_or_flat(operand(a, "compress"), axis)
    length = x.shape[axis]
    if mask.ndim != 1:
        raise ValueError(f"compress needs a vector of conditions, but got the shape {mask.shape}.")
    if size is None and mask.size > length and static(reductions.any(mask[length:]), "compress"):
        raise ValueError(f"compress got a true condition beyond the {length} elements of the axis.")
    mask = part(mask, 0, 0, min(mask.size, length))
    count = result_size(mask, size, "compress")
    if count > length:
        raise ValueError(f"compress needs a `size` of at most {length}, but got {count}.")
    if mask.size == 0:
        return filled(resized(x.shape, axis, count), fill_value, x.dtype)
    found, valid = true_positions(mask, count)
    kept = index_along(x, axis, found)
    if size is None:
        return kept
    return pick(along(valid, axis, x.ndim), kept, scalar(fill_value, x.dtype))


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """The elements where `condition` holds, with both flattened. See `compress`."""
    return compress(flat(operand(condition, "extract")), arr, size=size, fill_value=fill_value)
