"""Numbers from anything that offers Arrow's PyCapsule interface."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrax import _core


def host(raw: tuple[str, Any]) -> NDArray[Any]:
    """A view of memory that a Rust reader gives, as a dtype's name and bytes."""
    dtype, data = raw
    return np.asarray(data).view(dtype)


def _assembled(parts: dict[str, Any]) -> NDArray[Any]:
    if "values" in parts:
        values = host(parts["values"])
    elif "items" in parts:
        items = _assembled(parts["items"])
        values = items.reshape(parts["rows"], parts["width"], *items.shape[1:])
    else:
        columns = [_assembled(field) for field in parts["fields"]]
        values = np.column_stack(columns) if columns else np.zeros((parts["rows"], 0))
    if parts["gaps"] is not None:
        dtype = values.dtype if values.dtype.kind == "f" else np.float64
        values = np.require(values, dtype, "W")
        values[host(parts["gaps"])] = np.nan
    return values


def to_numpy(x: Any) -> NDArray[Any]:
    """Arrow data, as a read-only view where it can be one. A fixed-size list adds an axis, and a
    struct's fields become columns. Nulls become NaN, which makes integers and bools floats.
    """
    if hasattr(x, "__arrow_c_array__"):
        return _assembled(_core.arrow_parts(*x.__arrow_c_array__()))
    batches = _core.ArrowBatches(x.__arrow_c_stream__())
    chunks = [_assembled(parts) for parts in iter(batches.next_batch, None)]
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
