"""Gather and scatter with XLA's dimension numbers, over the runtime's simpler primitives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast, convert, iota, permute, reshape, to_shape
from ferrax._src.base.types import ArrayLike, DType
from ferrax._src.lax.basics import (
    cast,
    check_same_dtype,
    checked_axes,
    clip,
    inverse,
    like,
    remove_axes,
)
from ferrax._src.lax.common import BOOL, INT32, combine_for, flat, identity, named, pick
from ferrax._src.lax.layout import stack, unstack
from ferrax._src.lax.options import GatherScatterMode
from ferrax._src.lax.slicing import to_index, widen_index
from ferrax._src.transforms.control_flow import fori_loop
from ferrax._src.transforms.fused import fused
from ferrax._src.transforms.vmap import vmap

Mode = str | GatherScatterMode | None


class GatherDimensionNumbers(NamedTuple):
    """How `gather` lays out its work. `offset_dims` are the axes of the result that run through
    each slice, `collapsed_slice_dims` the axes of the operand that slices lose, and
    `start_index_map` the axis that each part of an index applies to. Batching axes pair up."""

    offset_dims: tuple[int, ...]
    collapsed_slice_dims: tuple[int, ...]
    start_index_map: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()


class ScatterDimensionNumbers(NamedTuple):
    """How `scatter` lays out its work: field for field as `GatherDimensionNumbers`, with the
    updates in the place of the result."""

    update_window_dims: tuple[int, ...]
    inserted_window_dims: tuple[int, ...]
    scatter_dims_to_operand_dims: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    scatter_indices_batching_dims: tuple[int, ...] = ()


class _Boxes:
    """The boxes of an array that a gather reads or a scatter writes."""

    def __init__(self, function: str, x: Array, indices: ArrayLike, numbers: Any) -> None:
        self.function, self.shape = function, x.shape
        indices = to_index(function, indices)
        offsets, collapsed, indexed, batched, index_batched = map(tuple, numbers)
        if not indices.ndim or indices.shape[-1] != len(indexed):
            raise TypeError(f"{function} got {indices.aval} to index the axes {indexed}.")
        self.positions = indices.shape[:-1]
        self.lost = checked_axes(function, collapsed + batched, x.ndim)
        if any(list(axes) != sorted(axes) for axes in (collapsed, batched)):
            raise TypeError(f"{function} needs ascending axes, but got {collapsed} and {batched}.")
        self.kept = [axis for axis in range(x.ndim) if axis not in self.lost]
        rank = len(self.positions) + len(self.kept)
        checked_axes(function, indexed + batched, x.ndim)
        checked_axes(function, index_batched, len(self.positions))
        checked_axes(function, offsets, rank)
        if len(offsets) != len(self.kept) or list(offsets) != sorted(offsets):
            raise TypeError(f"{function} needs {len(self.kept)} ascending window axes: {offsets}.")
        if [x.shape[axis] for axis in batched] != [self.positions[a] for a in index_batched]:
            raise TypeError(f"{function} got unequal batching axes in {x.aval} and {indices.aval}.")
        # The axes of the user's result or updates: those of positions, then those of a window.
        self.order = [axis for axis in range(rank) if axis not in offsets] + list(offsets)
        self.starts = {
            axis: widen_index(function, start, x.shape[axis])
            for axis, start in zip(indexed, unstack(indices, -1), strict=True)
        }
        for axis, own in zip(batched, index_batched, strict=True):
            self.starts[axis] = iota(INT32, self.positions, own)

    def corners(self, sizes: Sequence[int], clipped: bool) -> dict[int, Array]:
        """The starts of windows of these sizes, by ascending axis."""
        if len(sizes) != len(self.shape) or not all(
            size == whole or not isinstance(whole, int) or 0 <= size < whole
            for size, whole in zip(sizes, self.shape, strict=True)
        ):
            raise TypeError(f"{self.function} cannot fit a window {sizes} in shape {self.shape}.")
        corners = {}
        for axis, (size, whole) in enumerate(zip(sizes, self.shape, strict=True)):
            if (start := self.starts.get(axis)) is not None:
                corners[axis] = clip(start, 0, whole - size) if clipped else start
            elif size != whole or not (self.starts or axis):
                corners[axis] = broadcast(cast(0, INT32), self.positions)
        return corners

    def fit(self, sizes: Sequence[int]) -> Array:
        """Whether each window lies inside the array."""
        inside = broadcast(cast(True, BOOL), self.positions)
        for axis, start in self.starts.items():
            inside &= (start >= 0) & (start <= like(start, self.shape[axis] - sizes[axis]))
        return reshape(inside, self.positions + (1,) * len(sizes))


def _default_fill(dtype: DType) -> Any:
    if dtypes.is_inexact(dtype):
        return float("nan")
    return identity("max" if dtype.kind == "i" else "min", dtype)


@fused("numbers", "sizes", "mode")
def _gather(
    operand: ArrayLike, indices: ArrayLike, numbers: Any, sizes: Any, mode: Any, fill: Any
) -> Array:
    x = _core.operand(operand, "gather")
    windows = _Boxes("gather", x, indices, numbers)
    if 0 in windows.positions and len(sizes) == x.ndim:
        # Nothing is read, so even an axis without elements can be indexed.
        sizes = tuple(
            x.shape[a] if x.shape[a] == 0 and a in windows.lost else n for a, n in enumerate(sizes)
        )
    corners = windows.corners(sizes, mode is GatherScatterMode.CLIP)
    if any(sizes[axis] != 1 and x.shape[axis] != 0 for axis in windows.lost):
        raise TypeError(f"gather needs slices of size 1 on the axes {windows.lost}: {sizes}.")
    if corners:
        window = [sizes[axis] for axis in corners]
        x = bind("gather", x, *corners.values(), axes=list(corners), window=window)
    else:
        x = broadcast(x, windows.positions)
    if mode is GatherScatterMode.FILL_OR_DROP:
        fill = like(x, _default_fill(x.dtype) if fill is None else fill)
        x = bind("select", windows.fit(sizes), x, fill)
    x = remove_axes(x, [len(windows.positions) + axis for axis in windows.lost])
    return permute(x, inverse(windows.order))


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Mode = None,
    fill_value: Any = None,
) -> Array:
    """Read a slice at each index, which is a vector on the last axis of `start_indices`. For most
    purposes `x[...]` is simpler.

    >>> numbers = lax.GatherDimensionNumbers((1,), (), (0,))
    >>> lax.gather(jnp.arange(5), jnp.array([[3], [0]]), numbers, (2,))
    Array([[3, 4],
           [0, 1]], dtype=int32)
    """
    mode = GatherScatterMode.from_any("promise_in_bounds" if mode is None else mode)
    numbers, sizes = tuple(map(tuple, dimension_numbers)), to_shape(slice_sizes, "gather")
    return _gather(operand, start_indices, numbers, sizes, mode, fill_value)


def index_take(src: Array, idxs: Sequence[Array], axes: Sequence[int]) -> Array:
    """Index each of `axes` by a vector from `idxs`, wrapping around. The picks make axis 0."""
    indices = stack([index % src.shape[axis] for index, axis in zip(idxs, axes, strict=True)], 1)
    offsets = tuple(range(1, src.ndim - len(axes) + 1))
    sizes = [1 if axis in axes else size for axis, size in enumerate(src.shape)]
    return gather(src, indices, GatherDimensionNumbers(offsets, tuple(axes), tuple(axes)), sizes)


@fused("how", "numbers", "unique", "mode")
def scatter_by(
    how: str | None,
    operand: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    numbers: Any,
    unique: bool,
    mode: Mode,
) -> Array:
    x, values = _core.operand(operand, "scatter"), _core.operand(updates, "scatter")
    check_same_dtype("scatter", x, values)
    windows = _Boxes("scatter", x, indices, numbers)
    count = len(windows.positions)
    if values.ndim != len(windows.order) or windows.positions != tuple(
        values.shape[axis] for axis in windows.order[:count]
    ):
        raise TypeError(f"scatter got updates {values.aval} for {windows.positions} positions.")
    values = permute(values, windows.order)
    spans = dict(zip(windows.kept, values.shape[count:], strict=True))
    sizes = tuple(spans.get(axis, 1) for axis in range(x.ndim))
    if not x.size:
        return x
    corners = windows.corners(sizes, GatherScatterMode.from_any(mode) is GatherScatterMode.CLIP)
    if how == "sub":
        how, values = "add", -values
    how = how and combine_for(how, x.dtype)
    # A scalar is treated as a vector of one element.
    corners = corners or {0: broadcast(cast(0, INT32), windows.positions)}
    target, values = (
        reshape(x, x.shape or (1,)),
        reshape(values, windows.positions + (sizes or (1,))),
    )
    result = bind(
        "scatter", target, values, *corners.values(), axes=list(corners), combine=how, unique=unique
    )
    return reshape(result, x.shape)


def _scatterer(name: str, how: str | None, doc: str) -> Callable[..., Array]:
    def function(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
    ) -> Array:
        numbers = tuple(map(tuple, dimension_numbers))
        return scatter_by(
            how, operand, scatter_indices, updates, numbers, bool(unique_indices), mode
        )

    doc += "\n\nBy default a window that does not fit is dropped. `x.at[...]` is often simpler."
    return named(function, name, doc, "ferrax.lax")


scatter = _scatterer("scatter", None, "Replace a window at each index with `updates`.")
scatter_add = _scatterer("scatter_add", "add", "Add `updates` to a window at each index.")
scatter_sub = _scatterer("scatter_sub", "sub", "Subtract `updates` from a window at each index.")
scatter_mul = _scatterer("scatter_mul", "mul", "Multiply a window at each index by `updates`.")
scatter_max = _scatterer("scatter_max", "max", "Raise a window at each index to `updates`.")
scatter_min = _scatterer("scatter_min", "min", "Lower a window at each index to `updates`.")


def scatter_apply(
    operand: Array,
    scatter_indices: Array,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """Apply a function of one scalar to each element, once for each window that covers it.
    `update_shape` is the shape that the updates of a `scatter` would have."""
    x = _core.operand(operand, "scatter_apply")
    zeros, ones = broadcast(cast(0, INT32), x.shape), broadcast(cast(1, INT32), update_shape)
    return apply_repeatedly(
        func, x, scatter_add(zeros, scatter_indices, ones, dimension_numbers, mode=mode)
    )


def apply_repeatedly(func: Callable[[Array], Array], x: Array, times: Array) -> Array:
    """Apply a function of one scalar to each element, as often as `times` says for it."""
    counts = flat(times)

    def apply(turn: Array, values: Array) -> Array:
        return pick(counts > turn, convert(vmap(func)(values), x.dtype, x.weak_type), values)

    most = bind("reduce", counts, combine="max", axes=[0])
    return reshape(fori_loop(0, most, apply, flat(x)), x.shape)
