"""What the Array API standard lets a program ask about a namespace."""

from typing import Any

import numpy as np

from ferrax._src.base.devices import Device, devices
from ferrax._src.base.dtypes import canonicalize_dtype
from ferrax._src.base.types import DeviceSpec, DType
from ferrax._src.naming import stored
from ferrax._src.numpy.scalar_types import isdtype

__all__ = ["__array_namespace_info__"]

_CODES = "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16"
_STANDARD_DTYPES = [np.dtype(code) for code in _CODES.split()]


@stored
class NamespaceInfo:
    """The capabilities, devices and dtypes of `ferrax.numpy`."""

    def capabilities(self) -> dict[str, Any]:
        """What works everywhere. Shapes that depend on data work only outside jit."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> None:
        """None, which leaves an array free to go to whichever device is the default."""

    def devices(self) -> list[Device | None]:
        """Every value that `device=` takes."""
        return [None, *devices()]

    def default_dtypes(self, *, device: DeviceSpec = None) -> dict[str, DType]:
        """The dtype that each kind of number gets when none is asked for."""
        kinds = {"real floating": float, "complex floating": complex, "integral": int}
        return {name: canonicalize_dtype(kind) for name, kind in {**kinds, "indexing": int}.items()}

    def dtypes(self, *, device: DeviceSpec = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes that are available now, by name, or those of one `kind`."""
        available = (dtype for dtype in _STANDARD_DTYPES if canonicalize_dtype(dtype) == dtype)
        return {dtype.name: dtype for dtype in available if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """An object that lists the capabilities, devices and dtypes of this namespace."""
    return NamespaceInfo()
