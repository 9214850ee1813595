"""From a table's own numbers to the dtype of an array. Rounding may change them, nothing else."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrax._src.base import dtypes
from ferrax._src.base.sites import warn
from ferrax._src.io.tables import times
from ferrax._src.io.tables.schema import Schema
from ferrax._src.io.tables.storage import Columns, Host, Matrix, Sparse, Store, first_rounded

_X64 = 'call config.update("jax_enable_x64", True)'


def in_seconds(store: Store) -> Store:
    """With each time as its seconds since 1970."""
    if not isinstance(store, Columns):
        return store
    return Columns([times.seconds(array) for array in store.arrays], store.length)


def matrix(store: Store, schema: Schema, dtype: np.dtype[Any]) -> Host:
    if dtype.kind == "c":
        return matrix(store, schema, np.finfo(dtype).dtype).astype(dtype)
    if dtype.kind not in "biuf" or dtypes.is_ml_float(dtype):
        return matrix(store, schema, np.dtype(np.float64)).astype(dtype)
    store = in_seconds(store)
    if dtype.kind == "f":
        return to_floats(store.matrix, store, schema, dtype)
    if isinstance(store, Columns):
        return Columns([_exactly(x, dtype) for x in store.arrays], store.length).matrix(dtype)
    if isinstance(store, Matrix):
        return _exactly(store.array, dtype)
    if len(store.data) < store.shape[0] * store.width:
        raise ValueError(f"the table has absent entries, which {dtype} cannot mark as missing.")
    return _exactly(store.data.reshape(store.shape), dtype)


def column(numbers: Host, schema: Schema, position: int, dtype: np.dtype[Any]) -> Host:
    if dtype.kind == "f":
        _check_exact(numbers, schema, position, dtype)
        return _narrowed(
            partial(np.ascontiguousarray, numbers), dtype, lambda: (position, numbers), schema
        )
    narrow = np.ascontiguousarray(numbers, dtype)
    if dtype != numbers.dtype and len(lost := numbers[narrow != numbers]):
        raise OverflowError(
            f"{schema.subject(position)} holds {lost[0]}, which does not fit {dtype}.\n"
            f"Fix: {_X64}, or use .to_pandas()."
        )
    return narrow


def to_floats(
    cast: Callable[[Any], Host], store: Store, schema: Schema, dtype: np.dtype[Any]
) -> Host:
    """`cast(dtype)`, which gives the numbers of `store`, unless it spoils one."""
    for position in _suspects(store, schema, dtype):
        _check_exact(store.column(position), schema, position, dtype)

    def culprit() -> tuple[int, Host]:
        if isinstance(store, Sparse):
            positions = store.indices[_overflows(store.data, dtype)][:1].tolist()
        else:
            positions = range(schema.width)
        columns = ((position, store.column(position)) for position in positions)
        return next(pair for pair in columns if _overflows(pair[1], dtype).any())

    return _narrowed(cast, dtype, culprit, schema)


def _suspects(store: Store, schema: Schema, dtype: np.dtype[Any]) -> list[int]:
    """The columns to check. Looking at each of a wide table's would take too long."""
    if isinstance(store, Sparse):
        is_int = schema.usual_type == "int"
        unusual = [at for at, kind in schema.other_types.items() if (kind == "int") != is_int]
        if not (is_int or unusual):
            return []
        entries = np.isin(store.indices, unusual, invert=is_int)
        lost = first_rounded(store.data[entries], dtype)
        return store.indices[entries & (store.data == lost)][:1].tolist() if lost else []
    if isinstance(store, Matrix) and not schema.other_types:
        is_spoiled = schema.usual_type == "int" and first_rounded(store.array, dtype)
        return list(range(schema.width)) if is_spoiled else []
    return list(range(schema.width))


def _check_exact(numbers: Host, schema: Schema, position: int, dtype: np.dtype[Any]) -> None:
    kind, key = schema.type(position), schema.key(position)
    if kind == "int" and (lost := first_rounded(numbers, dtype)):
        # A count of people is as good rounded as a float is, so this is no error.
        warn(
            f"column {key!r} holds integers such as {lost}, which {dtype} rounds.\n"
            f"Fix: drop it if it is an identifier, read it with feature_types={{{key!r}: "
            f'"float"}} to accept the rounding, or {_X64} and use .to_array("int64").'
        )
    if kind == "time" and dtype.itemsize < 8:
        with np.errstate(over="ignore"):
            errors = abs(numbers.astype(dtype) - numbers)
        if (errors > 0).any():
            raise ValueError(
                f"column {key!r} holds times, and {dtype} would move their seconds since 1970 by "
                f"up to {np.nanmax(errors):.3g}.\nFix: use .drop({key!r}), and t[{key!r}] - "
                f"t[{key!r}].min() for seconds from the start; or read it with "
                f'feature_types={{{key!r}: "float"}} to accept the rounding.'
            )


def _overflows(numbers: Host, dtype: np.dtype[Any]) -> Host:
    with np.errstate(over="ignore"):
        return np.asarray(np.isinf(numbers.astype(dtype)) & ~np.isinf(numbers))


def _narrowed(
    cast: Callable[[Any], Host],
    dtype: np.dtype[Any],
    culprit: Callable[[], tuple[int, Host]],
    schema: Schema,
) -> Host:
    try:
        with np.errstate(over="raise"):
            return cast(dtype)
    except FloatingPointError:
        position, numbers = culprit()
    large = numbers[_overflows(numbers, dtype)][0]
    raise OverflowError(
        f"{schema.subject(position)} holds {large}, which is too large for {dtype}.\n"
        f"Fix: read it with missing={large} if that marks a gap, or {_X64} and use .to_array()."
    )


def _exactly(numbers: Host, dtype: np.dtype[Any]) -> Host:
    with np.errstate(invalid="ignore"):
        cast = numbers.astype(dtype, order="C")
    # A float this large may stand for an integer that was rounded.
    is_coarse = numbers.dtype.kind == "f" and abs(numbers) >= 2**53
    if len(lost := numbers[(cast != numbers) | is_coarse]):
        raise ValueError(f"the table holds {lost[0]}, which does not convert exactly to {dtype}.")
    return cast
