"""Sorting entries, and adding up those at one place."""

from ferrax._core import Array, bind
from ferrax._src.lax.basics import like
from ferrax._src.lax.common import BOOL, filled
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.positions import (
    listing,
    masked,
    put,
    ranks,
    running_count,
    sort_order,
    take,
    total,
)
from ferrax._src.transforms.control_flow import cond
from ferrax._src.transforms.fused import fused


def _ascends(m: Entries) -> Array:
    """Whether the entries are in row-major order."""
    holds = filled((), True, BOOL)
    for column in reversed(m.columns):
        before, after = column[..., :-1], column[..., 1:]
        holds = (before < after) | ((before == after) & holds)
    return holds.all()


@fused()
def sort_entries(m: Entries) -> Entries:
    """`is_sorted` is not relied on: negative indices ascend as given, but not by their places."""
    if not m.columns:
        return m.replace(is_sorted=True)
    *columns, order = cond(
        _ascends(m),
        lambda: [*m.columns, listing(m.column_shape)],
        lambda: sort_order(m.columns, m.column_shape),
    )
    return m.replace(data=take(m.data, order), columns=tuple(columns), is_sorted=True)


def is_nonzero(data: Array, rank: int) -> Array:
    """For each position on the first `rank` axes."""
    return total(data != like(data, 0), range(rank, data.ndim))


@fused()
def without_zeros(m: Entries) -> Entries:
    return m.keeping(is_nonzero(m.data, m.n_batch + 1))


def packed_slots(keep: Array) -> Array:
    """The slots that move the entries to keep to the front. The others get -1."""
    return masked(keep, running_count(keep) - 1, -1)


@fused()
def sorted_slots(m: Entries) -> Array:
    """The slots that sort the entries, and bring duplicates together. Padding gets -1."""
    inside = m.inside()
    return masked(inside, ranks(m.keeping(inside).columns, m.column_shape), -1)


@fused()
def slots_used(slots: Array) -> Array:
    """The most in any member of the batch."""
    if not slots.size:
        return total(slots, range(slots.ndim))
    return bind("reduce", slots, combine="max", axes=[*range(slots.ndim)]) + 1


@fused("nse", "is_sorted")
def merge(m: Entries, slots: Array, nse: int, is_sorted: bool = True) -> Entries:
    """Add up the entries that have one slot. They must be those at one place."""
    pairs = zip(m.columns, m.sparse_shape, strict=True)
    columns = tuple(put(c, slots, nse, fill=size) for c, size in pairs)
    is_unique = bool(columns) or nse < 2
    return Entries(put(m.data, slots, nse), columns, m.shape, m.n_batch, is_sorted, is_unique)


@fused()
def without_duplicates(m: Entries) -> Entries:
    return m if m.is_unique else merge(m, sorted_slots(m), min(m.nse, m.sparse_size))


def shrunk(m: Entries) -> Entries:
    """With no more entries than places."""
    if m.nse <= m.sparse_size:
        return m
    if not m.is_unique:
        return without_duplicates(m)
    return merge(m, packed_slots(m.inside()), m.sparse_size, is_sorted=False)


def is_first_at_its_place(m: Entries) -> Array:
    slots, numbers = sorted_slots(m), listing(m.column_shape)
    # The last write wins.
    firsts = put(numbers[..., ::-1], slots[..., ::-1], m.nse, fill=0)
    return take(firsts, slots) == numbers
