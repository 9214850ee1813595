"""Finding the entries that have given indices, by a sort: the join of two lists."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrax._core import Array, Symbol, bind
from ferrax._src.array.narrowing import INT32_MAX
from ferrax._src.base.shapes import broadcast, broadcast_shapes, convert
from ferrax._src.base.sites import here
from ferrax._src.lax.common import BOOL, INT32, filled, join, part
from ferrax._src.sparse.duplicates import without_duplicates
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.positions import (
    listing,
    masked,
    owners,
    put,
    ranks,
    running_count,
    sort_order,
    take,
)
from ferrax._src.transforms.fused import fused

# A result has room for the worst case, so that its shape is the same with and without jit. Past
# this many entries that costs too much, and they are counted if the indices are known.
MOST_UNCOUNTED = 2**20


class Matches(NamedTuple):
    """A query matches the entries whose numbers are `order[first : first + count]`."""

    order: Array
    first: Array
    counts: Array


@fused("axes")
def find(queries: Sequence[Array], asked: Array, m: Entries, axes: tuple[int, ...]) -> Matches:
    """`queries` has indices for the sparse axes with these numbers. Where `asked` is false, nothing
    matches."""
    batch = broadcast_shapes(asked.shape[:-1], m.column_shape[:-1])
    last, count = len(batch), asked.shape[-1]
    length = count + m.nse
    keys = []
    for query, axis in zip(queries, axes, strict=True):
        lists = convert(query, m.columns[axis].dtype), m.columns[axis]
        keys.append(join([broadcast(x, (*batch, x.shape[-1])) for x in lists], last))
    groups = ranks(keys, (*batch, length))
    wanted, held = part(groups, last, 0, count), part(groups, last, count, length)
    held = masked(m.inside(), held, length)
    sizes = put(filled(held.shape, 1, INT32), held, length)
    first = take(running_count(sizes) - sizes, wanted)
    return Matches(sort_order([held], held.shape)[1], first, masked(asked, take(sizes, wanted)))


def room(bound: int, copies: int, counts: Array, measure: Callable[[Any], Any]) -> int:
    """How long a list must be, of which `copies` are made. `measure` finds that from `counts`."""
    if bound * copies > MOST_UNCOUNTED and not isinstance(counts, Symbol):
        bound = int(np.max(measure(np.asarray(counts)), initial=0))
    if bound > INT32_MAX:
        raise MemoryError(
            f"{here()}the sparse result needs room for {bound:,} entries.\nFix: compute it outside "
            "jit, where only the entries that occur take room, or multiply by one factor at a time."
        )
    return bound


class Products(NamedTuple):
    """A list of pairs of entries: their product, the indices of each, and which are real."""

    data: Array
    left: list[Array]
    right: list[Array]
    inside: Array


def multiply(x: Array, y: Array) -> Array:
    return bind("and" if x.dtype is BOOL else "mul", x, y)


@fused("length")
def _products(a: Entries, b: Entries, matches: Matches, length: int) -> Products:
    ends = running_count(matches.counts)
    left = owners(ends, length)
    offsets = take(matches.first - (ends - matches.counts), left)
    right, inside = take(matches.order, offsets + listing(left.shape)), left < a.nse
    data = multiply(masked(inside, take(a.data, left)), masked(inside, take(b.data, right)))
    return Products(
        data, [take(c, left) for c in a.columns], [take(c, right) for c in b.columns], inside
    )


def products(a: Entries, b: Entries, left: Sequence[int], right: Sequence[int]) -> Products:
    """Multiply all entries that agree on the sparse axes with these numbers. The batch axes of the
    two broadcast together, and so do the dense ones."""
    a, b = without_duplicates(a), without_duplicates(b)

    def most_at_one_key(m: Entries, keys: Sequence[int]) -> int:
        return min(m.nse, math.prod(n for k, n in enumerate(m.sparse_shape) if k not in keys))

    matches = find([a.columns[axis] for axis in left], a.inside(), b, tuple(right))
    bound = min(a.nse * most_at_one_key(b, right), b.nse * most_at_one_key(a, left))
    copies = math.prod(matches.counts.shape[:-1])
    length = room(bound, copies, matches.counts, lambda counts: counts.sum(-1, np.int64))
    return _products(a, b, matches, length)
