"""Tables: named, typed columns from files, frames and arrays."""

from ferrax._data.sources import table
from ferrax._data.table import Table

__all__ = ["Table", "table"]
