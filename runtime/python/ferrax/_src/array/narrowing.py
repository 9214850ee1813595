"""64-bit numbers on their way into 32 bits, which is all that arrays have while x64 is off."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ferrax._core import Array, Value
from ferrax._src.base import dtypes
from ferrax._src.base.config import x64_enabled
from ferrax._src.base.dtypes import is_narrowed
from ferrax._src.base.sites import here
from ferrax._src.base.types import DType, DTypeLike

F = TypeVar("F", bound=Callable[..., Any])

ENABLE_X64 = 'Fix: call config.update("jax_enable_x64", True)'
INT32_MAX = 2**31 - 1
_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")


def _does_not_fit(value: Any, target: DType) -> OverflowError:
    return OverflowError(
        f"{here()}{value} does not fit {target}, which is used while x64 is off.\n"
        f"{ENABLE_X64}, or cast the data yourself."
    )


def narrowed(x: np.ndarray, target: DType) -> np.ndarray:
    """64-bit data in the 32-bit dtype of its kind. It may be rounded, but must not overflow. The
    greatest float is no measurement: it stands for infinity, and becomes that."""
    if target.kind in "iu":
        least, end = (-(2**31), 2**31) if target.kind == "i" else (0, 2**32)
        # Python's own search starts sooner than NumPy's.
        for extreme in x.ravel().tolist() if x.size <= 32 else (int(x.min()), int(x.max())):
            if not least <= extreme < end:
                raise _does_not_fit(extreme, target)
        return x.astype(target)
    try:
        with np.errstate(over="raise", invalid="ignore", under="ignore"):
            return x.astype(target)
    except FloatingPointError:
        parts = np.stack([x.real, x.imag])
    sizes = np.where(np.abs(parts) < np.finfo(float).max, np.abs(parts), 0)
    with np.errstate(all="ignore"):
        if np.isinf(sizes.max().astype(target)):
            raise _does_not_fit(parts.flat[sizes.argmax()], target)
        return x.astype(target)


def bound_for(value: Any, dtype: DType) -> Any:
    """NumPy's integers need not fit int32 on their way into an array of uint32, as hashes are."""
    is_wide = isinstance(value, np.ndarray | np.integer) and value.dtype == _INT64
    if is_wide and dtype == "uint32" and not x64_enabled() and value.max(initial=0) > INT32_MAX:
        return narrowed(np.asarray(value), dtype)
    return value


def to_seed(seed: Any) -> Any:
    """An integer of up to 64 bits loses its upper half unless x64 is enabled."""
    if type(seed) is int:
        if -(2**31) <= seed < 2**31:
            return seed
        seed = np.int64(seed)
    is_known = isinstance(seed, np.ndarray | np.integer | Value)
    if is_known and seed.dtype.kind in "iu" and seed.dtype.itemsize == 8:
        return seed.astype(dtypes.canonicalize_dtype(seed.dtype))
    return seed


def takes_seeds(function: F) -> F:
    """Tells `vmap`, which converts the arguments before `function` sees them, to use `to_seed`."""
    vars(function)["_takes_seeds"] = True
    return function


def check_narrowing(x: Array, dtype: DType) -> None:
    """Refuse `x`, made under x64, if it has this 64-bit dtype and does not fit its narrow form."""
    if dtype.itemsize >= 8 and x.dtype is dtype and isinstance(x, Value) and is_narrowed(dtype):
        narrowed(x.numpy(), dtypes.canonicalize_dtype(dtype))


def check_integer(value: Any, dtype: DType, asked: DTypeLike = None) -> None:
    """Refuse a Python integer that is too large for `dtype` because x64 is off. If the caller
    `asked` for that very dtype, this is a cast, which wraps around."""
    if type(value) is not int or -INT32_MAX - 1 <= value <= INT32_MAX or x64_enabled():
        return
    is_cast = asked is not None and not is_narrowed(asked)
    if not is_cast and (dtype == "int32" or (dtype == "uint32" and not 0 <= value < 2**32)):
        raise _does_not_fit(value, dtype)


def counting_dtype(count: int, function: str) -> DType:
    """The narrower of int32 and int64 that holds `count`, a number of elements."""
    if type(count) is not int or count <= INT32_MAX:
        return _INT32
    if not x64_enabled():
        raise OverflowError(
            f"{here()}{function} counts up to {count}, which does not fit int32.\n{ENABLE_X64}."
        )
    return _INT64
