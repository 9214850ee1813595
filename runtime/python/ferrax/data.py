"""Tables: named, typed columns from files, frames and arrays, whole or a batch at a time."""

from ferrax._src import naming as _naming
from ferrax._src.io.tables.batches import Batches, batches
from ferrax._src.io.tables.sources import table
from ferrax._src.io.tables.table import Table
from ferrax._src.io.tables.times import Times

__all__ = ["Batches", "Table", "Times", "batches", "table"]

_naming.publish(__name__)
