"""`table`, and the choice of a reader for each kind of source."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ferrax._data import memory
from ferrax._data.memory import is_instance
from ferrax._data.options import Options
from ferrax._data.schema import Key
from ferrax._data.table import Table
from ferrax.typing import DataType, FeatureNames, FeatureTypes


def from_memory(x: Any, options: Options) -> Table:
    options.allow(f"a {type(x).__name__}")
    if isinstance(x, Table):
        return memory.from_table(x, options)
    if isinstance(x, list | tuple):
        return memory.from_rows(x, options)
    if is_instance(x, "pandas", "DataFrame", "Series"):
        return memory.from_pandas(x, options)
    if is_instance(x, "scipy.sparse", "sparray", "spmatrix"):
        return memory.from_scipy(x, options)
    return memory.from_array(x, options)


def table(
    x: DataType,
    *,
    feature_names: FeatureNames | None = None,
    feature_types: FeatureTypes | Mapping[Any, str] | None = None,
    missing: float | str | Sequence[float | str] | None = math.nan,
    label: Key | None = None,
    columns: Sequence[Key] | None = None,
    drop: Sequence[Key] | None = None,
    **file_options: Any,
) -> Table:
    """Make a Table from an array, nested lists, a sparse matrix or a frame."""
    options = Options(feature_names, feature_types, missing, label, columns, drop, file_options)
    choices = (feature_names, feature_types, label, columns, drop)
    is_plain = all(choice is None for choice in choices) and not any(options.gaps)
    return x if isinstance(x, Table) and is_plain and not file_options else from_memory(x, options)
