"""The one form that all sparse arrays are computed in."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from ferrax._core import Array, bind
from ferrax._src.base.pytree_nodes import register_dataclass
from ferrax._src.base.shapes import broadcast, broadcast_shapes
from ferrax._src.base.types import Shape
from ferrax._src.lax.basics import like
from ferrax._src.lax.common import INT32, filled
from ferrax._src.sparse.positions import all_of, batch_coordinates, masked


@dataclasses.dataclass(frozen=True, eq=False)
class Entries:
    """A list of values with their places. The axes of `shape` are batch, sparse, then dense.

    `data` has the shape `(*batch, nse, *dense)`. There is a column of indices for each sparse
    axis, and all have one shape `(*batch, nse)`. In either, a batch axis may have size 1. Entries
    at one place add up. An entry with an index out of range is padding, whatever its value.

    A plain matrix also keeps the rows and columns that it was `given`, in a `format` of the
    operation `sparse_matmul`. A product reads those, and then `columns` is never computed.
    """

    data: Array
    columns: tuple[Array, ...]
    shape: Shape
    n_batch: int
    is_sorted: bool = False
    is_unique: bool = False
    given: tuple[Array, ...] = ()
    format: str = "coo"

    @property
    def nse(self) -> int:
        return self.data.shape[self.n_batch]

    @property
    def first_dense(self) -> int:
        return self.n_batch + len(self.columns)

    @property
    def n_dense(self) -> int:
        return len(self.shape) - self.first_dense

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: self.n_batch]

    @property
    def sparse_shape(self) -> Shape:
        return self.shape[self.n_batch : self.first_dense]

    @property
    def dense_shape(self) -> Shape:
        return self.shape[self.first_dense :]

    @property
    def sparse_size(self) -> int:
        return math.prod(self.sparse_shape)

    @property
    def column_shape(self) -> Shape:
        return self.columns[0].shape if self.columns else (*[1] * self.n_batch, self.nse)

    @property
    def positions(self) -> Shape:
        """The shape of the list, with its whole batch."""
        return (*self.batch_shape, self.nse)

    def replace(self, **changes: Any) -> "Entries":
        moves = "columns" in changes or "shape" in changes
        forgotten: dict[str, Any] = {"given": (), "format": "coo"} if moves else {}
        return dataclasses.replace(self, **forgotten | changes)

    def shares_places(self, other: "Entries") -> bool:
        """Whether the two have the very same index arrays."""
        return (self.shape, self.positions, list(map(id, self.columns))) == (
            other.shape,
            other.positions,
            list(map(id, other.columns)),
        )

    def coordinates(self) -> list[Array]:
        """The index of each entry on each batch and sparse axis."""
        return [*batch_coordinates(self.batch_shape), *self.columns]

    def inside(self) -> Array:
        """Which entries are not padding."""
        pairs = zip(self.columns, self.sparse_shape, strict=True)
        return all_of([(c >= 0) & (c < size) for c, size in pairs], self.column_shape)

    def values(self) -> Array:
        """The data with its whole batch, and with zeros for padding."""
        return broadcast(masked(self.inside(), self.data), self.positions + self.dense_shape)

    def keeping(self, keep: Array) -> "Entries":
        """With padding for the other entries: zeros, whose indices are the sizes of their axes."""
        shape = broadcast_shapes(keep.shape, *(c.shape for c in self.columns))
        columns = tuple(
            broadcast(bind("select", keep, c, like(c, size)), shape)
            for c, size in zip(self.columns, self.sparse_shape, strict=True)
        )
        return self.replace(
            data=masked(keep, self.data),
            columns=columns,
            is_sorted=False,
            # Without indices, padding is a duplicate.
            is_unique=self.is_unique and (bool(columns) or self.nse < 2),
        )


register_dataclass(
    Entries, ["data", "columns", "given"], ["shape", "n_batch", "is_sorted", "is_unique", "format"]
)


def padding(shape: Sequence[int], dtype: Any, n_batch: int, n_dense: int, nse: int) -> Entries:
    """An array of zeros."""
    first_dense = len(shape) - n_dense
    positions = (*shape[:n_batch], nse)
    columns = tuple(filled(positions, size, INT32) for size in shape[n_batch:first_dense])
    data = filled((*positions, *shape[first_dense:]), 0, dtype)
    return Entries(data, columns, tuple(shape), n_batch, True, bool(columns) or nse < 2)
