"""Operations across a named axis, whose members are a vmap's examples or a mesh's devices."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array, bind
from ferrax._src.base import pytrees
from ferrax._src.base.shapes import (
    convert,
    iota,
    move_axis,
    reshape,
    to_axes,
    to_axis,
    zeros_of,
)
from ferrax._src.base.sites import here
from ferrax._src.base.types import ArrayLike, PyTree
from ferrax._src.base.varying import varied
from ferrax._src.lax.common import narrow, widen
from ferrax._src.transforms.vmap import axis_key

Groups = Sequence[Sequence[int]] | None


def _names(axis_name: Hashable) -> list[Hashable]:
    return list(axis_name) if isinstance(axis_name, tuple | list) else [axis_name]


def _by_kind(axis_name: Hashable) -> tuple[tuple[Hashable, ...], list[int]]:
    """The named axes, and the integers that name none, which are axes of the arrays themselves."""
    bound = {key for key, *_ in _core.Context().named_axes()}
    positional = [x for x in _names(axis_name) if type(x) is int and axis_key(x) not in bound]
    return tuple(name for name in _names(axis_name) if name not in positional), positional


class _Members:
    """Those along some named axes, in row-major order. With groups, each sees only its own."""

    def __init__(self, function: str, axis_name: Hashable, groups: Groups = None) -> None:
        context = _core.Context()
        self.function = function
        self.keys = [axis_key(name) for name in _names(axis_name)]
        if len({*self.keys}) < len(self.keys):
            raise ValueError(f"{here()}{function} names an axis twice in {axis_name!r}.")
        self.sizes = [context.axis_size(key) for key in self.keys]
        self.checked = [key for key in self.keys if context.is_checked(key)]
        self.count = math.prod(self.sizes)
        self.groups = None if groups is None else [np.array(group, "int32") for group in groups]
        if self.groups is not None and sorted(i for g in self.groups for i in g) != [
            *range(self.count)
        ]:
            raise ValueError(
                f"{here()}{function}'s axis_index_groups must hold each index below {self.count} "
                f"once, but got {groups}."
            )

    @property
    def size(self) -> int:
        """How many each one sees."""
        sizes = {self.count} if self.groups is None else {*map(len, self.groups)}
        if len(sizes) > 1:
            raise ValueError(
                f"{here()}{self.function} needs groups of one size, but got {sorted(sizes)}."
            )
        return sizes.pop()

    def each(self, function: Callable[[Array], Array], x: PyTree) -> PyTree:
        return pytrees.tree_map(lambda a: function(self.varied(_core.operand(a, self.function))), x)

    def varied(self, x: Array) -> Array:
        return varied(x, self.checked)

    def index(self) -> Array:
        own = [bind("axis_index", axis=key, checked=key in self.checked) for key in self.keys]
        index = own[0] if own else _core.operand(np.int32(0), self.function)
        for position, size in zip(own[1:], self.sizes[1:], strict=True):
            index = index * size + position
        return index

    def looked_up(self, table: Any) -> Array:
        """This member's entry of a table."""
        return _core.operand(np.asarray(table, "int32"), self.function)[self.index()]

    def _place_in_groups(self) -> list[tuple[int, int]]:
        groups = enumerate(self.groups or ())
        places = {i: (number, at) for number, group in groups for at, i in enumerate(group)}
        return [places[i] for i in range(self.count)]

    def own_row(self, rows: Array) -> Array:
        """The row at this member's position in its group."""
        return rows[self.looked_up([at for _, at in self._place_in_groups()])]

    def gathered(self, x: Array, invariant: bool = False) -> Array:
        """A row from each member, of whatever group."""
        shape = x.shape
        for key, size in reversed([*zip(self.keys, self.sizes, strict=True)]):
            is_invariant = invariant and key in self.checked
            x = bind("all_gather", x, axis=key, size=size, invariant=is_invariant)
        return reshape(x, (self.count, *shape))

    def of_group(self, x: Array, combine: Callable[[Array], Array], invariant: bool) -> Array:
        """`combine` of the rows of this member's group. Each group's is computed once."""
        if self.groups is None:
            return combine(self.gathered(x, invariant))
        everyone = self.gathered(x)
        combined = bind("concatenate", *(combine(everyone[g])[None] for g in self.groups), axis=0)
        return combined[self.looked_up([number for number, _ in self._place_in_groups()])]

    def reduced(self, x: Array, combine: str) -> Array:
        if combine != "add" or self.groups is not None:
            return self.of_group(x, functools.partial(_reduce, combine, (0,)), invariant=True)
        for key in self.keys:
            x = bind("psum", x, axis=key, invariant=key in self.checked)
        return x

    def dealt(self, x: Array, axis: int, tiled: bool) -> Array:
        """`x` with a leading row for each member: a position of `axis`, or an equal block of it."""
        axis, size = to_axis(axis, x.ndim), self.size
        if x.shape[axis] % size if tiled else x.shape[axis] != size:
            wanted = "a multiple of" if tiled else "equal to"
            raise ValueError(
                f"{here()}{self.function} cannot share axis {axis} of {x.aval} among {size} "
                f"members.\nFix: make its size {wanted} {size}."
            )
        if tiled:
            x = reshape(x, (*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :]))
        return move_axis(x, axis, 0)


def _reduce(combine: str, axes: tuple[int, ...], x: Array) -> Array:
    return bind("reduce", x, combine=combine, axes=axes)


def _placed(stacked: Array, axis: int, tiled: bool) -> Array:
    """Move the leading axis to `axis`, or with `tiled` merge it into the axis there."""
    axis = to_axis(axis, stacked.ndim - tiled)
    moved = move_axis(stacked, 0, axis)
    shape = moved.shape
    return (
        reshape(moved, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))
        if tiled
        else moved
    )


def axis_size(axis_name: Hashable) -> int:
    """The number of members of a named axis, or of several together."""
    return _Members("axis_size", axis_name).count


def axis_index(axis_name: Hashable) -> Array:
    """The position of this member along a named axis, or along several in row-major order."""
    return _Members("axis_index", axis_name).index()


def _all_reduce(function: str, combine: str, x: PyTree, axis_name: Any, groups: Groups) -> PyTree:
    named, positional = _by_kind(axis_name)
    if positional and groups is not None:
        raise ValueError(f"{here()}{function} takes axis_index_groups only with named axes.")
    members = _Members(function, named, groups)
    is_even = len({*map(len, members.groups or ())}) < 2

    def reduce(leaf: Any) -> Any:
        if combine == "add" and type(leaf) in (int, float) and is_even and not positional:
            return leaf * members.size  # Stays a Python number, so that it can be used in a shape.
        array = _core.operand(leaf, function)
        if combine == "add":
            array = _core.promote(function, array, to="numeric")[0]
        if positional:
            array = _reduce(combine, tuple(sorted(to_axes(positional, array.ndim))), array)
        return members.reduced(members.varied(array), combine)

    return pytrees.tree_map(reduce, x)


def psum(x: PyTree, axis_name: Hashable, *, axis_index_groups: Groups = None) -> PyTree:
    """The sum of `x` over the members of a named axis, or over each group of their indices.

    >>> fx.vmap(lambda x: x / psum(x, "i"), axis_name="i")(jnp.array([1.0, 3.0]))
    Array([0.25, 0.75], dtype=float32)
    """
    return _all_reduce("psum", "add", x, axis_name, axis_index_groups)


def pmean(x: PyTree, axis_name: Hashable, *, axis_index_groups: Groups = None) -> PyTree:
    """The mean of `x` over the members of a named axis."""

    def total(leaf: Any, names: Any = axis_name) -> Any:
        return _all_reduce("pmean", "add", leaf, names, axis_index_groups)

    named, positional = _by_kind(axis_name)
    count = total(1, named)

    def mean(leaf: Any) -> Any:
        sizes = [np.shape(leaf)[axis] for axis in positional]
        share = total(widen(leaf) if isinstance(leaf, Array) else leaf) / (count * math.prod(sizes))
        return narrow(share, leaf) if isinstance(leaf, Array) else share

    return pytrees.tree_map(mean, x)


def pmax(x: PyTree, axis_name: Hashable, *, axis_index_groups: Groups = None) -> PyTree:
    """The greatest `x` among the members of a named axis."""
    return _all_reduce("pmax", "max", x, axis_name, axis_index_groups)


def pmin(x: PyTree, axis_name: Hashable, *, axis_index_groups: Groups = None) -> PyTree:
    """The least `x` among the members of a named axis."""
    return _all_reduce("pmin", "min", x, axis_name, axis_index_groups)


def _check_state(function: str, to: str, *states: str) -> None:
    if to not in states:
        raise ValueError(f"{here()}{function} needs one of {states} for `to`, but got {to!r}.")


def all_gather(
    x: PyTree,
    axis_name: Hashable,
    *,
    axis_index_groups: Groups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> PyTree:
    """The `x` of all members, stacked on a new `axis`, or with `tiled` joined along it.

    With `to="invarying"`, `shard_map` knows that all devices have the same result.
    """
    _check_state("all_gather", to, "varying", "invarying", "reduced")
    members = _Members("all_gather", axis_name, axis_index_groups)
    if not members.keys:
        return x

    def gather(array: Array) -> Array:
        shape = members.size, *array.shape
        rows = members.of_group(array, lambda rows: reshape(rows, shape), to == "invarying")
        return _placed(rows, axis, tiled)

    return members.each(gather, x)


def psum_scatter(
    x: PyTree,
    axis_name: Hashable,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> PyTree:
    """Like `psum`, but each member keeps only its own share of `scatter_dimension`."""
    members = _Members("psum_scatter", axis_name, axis_index_groups)
    if not members.keys:
        return x

    def share(array: Array) -> Array:
        [array] = _core.promote("psum_scatter", array, to="numeric")
        rows = members.dealt(array, scatter_dimension, tiled)
        if members.groups is not None:
            return members.own_row(members.reduced(rows, "add"))
        rows = reshape(rows, (*members.sizes, *rows.shape[1:]))
        for key in members.keys:
            rows = bind("psum_scatter", rows, axis=key)
        return rows

    return members.each(share, x)


def _exchanged(members: _Members, rows: Array) -> Array:
    """Row `j` of member `i` becomes row `i` of member `j`."""
    if members.groups is not None:
        return members.own_row(members.of_group(rows, lambda all: move_axis(all, 1, 0), False))
    grid = reshape(rows, (*members.sizes, *rows.shape[1:]))
    for at, key in enumerate(members.keys):
        grid = move_axis(bind("all_to_all", move_axis(grid, at, 0), axis=key), 0, at)
    return reshape(grid, rows.shape)


def all_to_all(
    x: PyTree,
    axis_name: Hashable,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: Groups = None,
    tiled: bool = False,
) -> PyTree:
    """Deal `split_axis` out among the members, and put what each receives on `concat_axis`."""
    members = _Members("all_to_all", axis_name, axis_index_groups)

    def exchange(array: Array) -> Array:
        received = _exchanged(members, members.dealt(array, split_axis, tiled))
        return _placed(received, concat_axis, tiled)

    return members.each(exchange, x)


def pswapaxes(
    x: PyTree, axis_name: Hashable, axis: int, *, axis_index_groups: Groups = None
) -> PyTree:
    """Exchange a named axis with the positional `axis`, which has the same size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def ragged_all_to_all(
    operand: ArrayLike,
    output: ArrayLike,
    input_offsets: ArrayLike,
    send_sizes: ArrayLike,
    output_offsets: ArrayLike,
    recv_sizes: ArrayLike,
    *,
    axis_name: Hashable,
    axis_index_groups: Groups = None,
) -> Array:
    """`output` with runs of rows from every member's `operand`.

    Each member sends an equal number of runs to each other one. A run has `send_sizes` rows from
    `input_offsets` on, and lands at `output_offsets` in its receiver. `recv_sizes` is implied.
    """
    members = _Members("ragged_all_to_all", axis_name, axis_index_groups)
    rows, target, *runs = members.each(
        lambda x: x, [operand, output, input_offsets, send_sizes, output_offsets, recv_sizes]
    )
    if any(x.ndim != 1 or x.shape != runs[0].shape or x.dtype.kind not in "iu" for x in runs):
        raise ValueError(
            f"{here()}ragged_all_to_all needs vectors of integers of one length for its offsets "
            f"and sizes, but got {[x.aval for x in runs]}."
        )
    start, size, landing = (
        _exchanged(members, members.dealt(convert(x, np.dtype("int32")), 0, tiled=True))[..., None]
        for x in runs[:3]
    )
    within = iota("int32", (1, 1, len(target)), 2) - landing
    is_hit = (within >= 0) & (within < size)
    source = iota("int32", (members.size, 1, 1), 0) * len(rows) + start + within
    chosen = _reduce("max", (0, 1), bind("select", is_hit, source, zeros_of(source.aval) - 1))
    sent = all_gather(rows, axis_name, axis_index_groups=axis_index_groups, tiled=True)
    is_written = reshape(chosen >= 0, (len(target), *[1] * (target.ndim - 1)))
    return bind("select", is_written, sent[chosen], target)


def ppermute(x: PyTree, axis_name: Hashable, perm: Sequence[tuple[int, int]]) -> PyTree:
    """Send `x` between members along `(source, destination)` pairs. The others get zeros."""
    members, perm = _Members("ppermute", axis_name), list(perm)
    size = members.count
    if any(len({end % size for end in ends}) != len(perm) for ends in zip(*perm, strict=True)):
        raise ValueError(
            f"{here()}ppermute needs distinct sources and destinations, but got {perm}."
        )
    senders = {int(destination % size): int(source % size) for source, destination in perm}
    if len(members.keys) == 1:
        sources = [senders.get(i) for i in range(size)]
        return members.each(lambda a: bind("ppermute", a, axis=members.keys[0], sources=sources), x)

    def receive(array: Array) -> Array:
        rows = bind("concatenate", members.gathered(array), zeros_of(array.aval)[None], axis=0)
        return rows[members.looked_up([senders.get(i, size) for i in range(size)])]

    return members.each(receive, x)


def pshuffle(x: PyTree, axis_name: Hashable, perm: Sequence[int]) -> PyTree:
    """Give member `i` the `x` of member `perm[i]`."""
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(f"{here()}pshuffle needs a permutation, but got {perm}.")
    return ppermute(x, axis_name, [(source, i) for i, source in enumerate(perm)])


def pbroadcast(x: PyTree, axis_name: Hashable, source: int) -> PyTree:
    """Give every member of a named axis the `x` of the one at `source`."""
    members = _Members("pbroadcast", axis_name)
    if not 0 <= source < members.count:
        raise ValueError(f"{here()}pbroadcast has no member {source} on the axis {axis_name!r}.")
    return members.each(lambda array: members.gathered(array)[source], x)


def pcast(x: PyTree, axis_name: Hashable, *, to: str) -> PyTree:
    """`x`, typed as differing between the devices along an axis, so that each has its own gradient.

    An "unreduced" or "reduced" value is typed as "varying", which gives the same numbers.
    """
    if isinstance(axis_name, set | frozenset):
        raise TypeError(f"{here()}pcast needs a name or a tuple of names, but got {axis_name!r}.")
    _check_state("pcast", to, "varying", "unreduced", "reduced")
    return _Members("pcast", axis_name).each(lambda array: array, x)
