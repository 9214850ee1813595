"""Tables: named, typed columns from files, frames and arrays, whole or a batch at a time."""

from ferrax._data.batches import Batches, batches
from ferrax._data.sources import table
from ferrax._data.table import Table
from ferrax._data.times import Times

__all__ = ["Batches", "Table", "Times", "batches", "table"]
