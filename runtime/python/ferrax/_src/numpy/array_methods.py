"""The members of `Array` that are written in Python.

`_core.pyi` declares the class: every member, with its types. This is the one place that adds to it.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ferrax._core import Array, NamedSize, ShapedArray, bind, matrix_product
from ferrax._src import hooks, lazy
from ferrax._src.array import export, indexing, interchange, placement
from ferrax._src.array.conversion import coerce
from ferrax._src.base.devices import place
from ferrax._src.base.types import DeviceSpec, DTypeLike
from ferrax._src.lax.common import BOOL, OutSharding
from ferrax._src.numpy import arithmetic, creation, logic, products, reductions, shaping

_Operator = Callable[[Any, Any], Array]
_OPERANDS = (Array, int, float, complex, np.ndarray, np.generic, NamedSize)


def _operator(symbol: str, function: Callable[[Any, Any], Any], reflected: bool) -> _Operator:
    def method(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            if type(other) in (list, tuple, dict, set):
                raise TypeError(
                    f"unsupported operand type for {symbol}: an array and a "
                    f"{type(other).__name__}.\nFix: convert it with jnp.array()."
                )
            if (other := coerce(other)) is None:
                return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(symbol: str, function: Callable[[Any, Any], Any]) -> tuple[_Operator, _Operator]:
    """The method and its reflection."""
    return _operator(symbol, function, False), _operator(symbol, function, True)


_power, _reflected_power = _operators("**", arithmetic.power)
_matmul, _reflected_matmul = _operators("@", products.matmul)


class _Later:
    """A method that is a function of a rare topic. It takes this one's place on first use."""

    def __init__(self, topic: str) -> None:
        self._topic = topic

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, array: Array | None, owner: type | None = None) -> Any:
        function = lazy.resolve(f"ferrax._src.numpy.{self._topic}:{self._name}")
        setattr(Array, self._name, function)
        return function.__get__(array, owner)


class _Members:
    """Copied onto `Array`, which is the type of each `self`."""

    __floordiv__, __rfloordiv__ = _operators("//", arithmetic.floor_divide)
    __mod__, __rmod__ = _operators("%", arithmetic.remainder)
    __divmod__, __rdivmod__ = _operators("divmod()", arithmetic.divmod)
    __and__, __rand__ = _operators("&", logic.bitwise_and._call)
    __or__, __ror__ = _operators("|", logic.bitwise_or._call)
    __xor__, __rxor__ = _operators("^", logic.bitwise_xor._call)
    __lshift__, __rlshift__ = _operators("<<", logic.left_shift)
    __rshift__, __rrshift__ = _operators(">>", logic.right_shift)
    __rpow__, __rmatmul__ = _reflected_power, _reflected_matmul

    def __pow__(self: Any, other: Any) -> Array:
        if type(other) is int and self.dtype is not BOOL:
            return bind("integer_pow", self, exponent=other)
        return _power(self, other)

    def __matmul__(self: Any, other: Any) -> Array:
        if isinstance(other, Array) and self.ndim == 2 == other.ndim:
            try:
                return matrix_product(self, other)
            except TypeError:
                pass  # The general path promotes, or words the error.
        return _matmul(self, other)

    def __round__(self: Any, ndigits: int | None = None) -> Array:
        rounded = arithmetic.round(self, ndigits or 0)
        return creation.astype(rounded, int) if ndigits is None else rounded

    def __contains__(self: Any, value: Any) -> bool:
        if self.ndim != 1 or shaping.ndim(value):
            raise ValueError("`in` needs a scalar and a vector.\nFix: use jnp.isin.")
        return bool(reductions.any(logic.equal(self, value)))

    def __array_namespace__(self: Any, /, *, api_version: str | None = None) -> ModuleType:
        namespace = hooks.numpy
        if api_version not in (None, namespace.__array_api_version__):
            raise ValueError(f"the Array API version is {namespace.__array_api_version__}.")
        return namespace

    def astype(self: Any, dtype: DTypeLike, copy: bool = False, device: DeviceSpec = None) -> Array:
        """This array converted to `dtype`."""
        return creation.astype(self, dtype, copy=copy, device=device)

    def reshape(
        self: Any, *shape: Any, order: str = "C", out_sharding: OutSharding = None
    ) -> Array:
        """The same elements in a new shape, given as a tuple or as separate sizes."""
        sizes = shape[0] if len(shape) == 1 else shape
        return shaping.reshape(self, sizes, order, out_sharding=out_sharding)

    def transpose(self: Any, *axes: Any) -> Array:
        """Reverse the axes, or put them in an order given as a tuple or as separate axes."""
        is_whole = len(axes) == 1 and (axes[0] is None or np.ndim(axes[0]))
        return shaping.transpose(self, axes[0] if is_whole else axes or None)

    def to_device(self: Any, device: DeviceSpec, *, stream: None = None) -> Array:
        """This array on `device`."""
        if stream is not None:
            raise NotImplementedError("to_device does not support `stream`.")
        return place(self, device)

    def compress(
        self: Any,
        condition: Any,
        axis: int | None = None,
        *,
        size: int | None = None,
        fill_value: Any = 0,
        out: None = None,
    ) -> Any:
        """The slices of this array where `condition` holds, as `jnp.compress` gives them."""
        return hooks.numpy.compress(
            condition, self, axis, size=size, fill_value=fill_value, out=out
        )

    def __setstate__(self: Any, state: Any) -> None:
        """Only JAX's pickles of random keys have a state."""
        hooks.restore_jax_keys(self, state)

    __abs__ = arithmetic.absolute
    __pos__ = arithmetic.positive
    __invert__ = logic.invert
    T = property(shaping.transpose, doc="This array with its axes reversed.")
    mT = property(shaping.matrix_transpose)
    flat = property(shaping.ravel)
    real = property(arithmetic.real)
    imag = property(arithmetic.imag)
    conj = conjugate = arithmetic.conjugate
    clip = arithmetic.clip
    round = arithmetic.round
    copy = creation.copy
    dot = products.dot
    all = reductions.all
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    prod = reductions.prod
    ptp = reductions.ptp
    std = reductions.std
    sum = reductions.sum
    var = reductions.var
    flatten = ravel = shaping.ravel
    squeeze = shaping.squeeze
    swapaxes = shaping.swapaxes
    argpartition = _Later("sorting")
    argsort = _Later("sorting")
    sort = _Later("sorting")
    nonzero = _Later("searching")
    searchsorted = _Later("searching")
    choose = _Later("selection")
    take = _Later("selection")
    repeat = _Later("editing")
    diagonal = _Later("matrices")
    trace = _Later("matrices")
    view = _Later("bits")
    byteswap = _Later("bits")

    at = property(indexing.Indexer, doc=indexing.Indexer.__doc__)
    __setitem__ = export.refuse_assignment
    __iter__ = export.rows
    __reversed__ = export.reversed_rows

    numpy = export.numpy
    item = export.item
    tolist = export.tolist
    tobytes = export.tobytes
    __array__ = export.to_numpy
    __dlpack__ = export.to_dlpack
    __dlpack_device__ = interchange.dlpack_device
    __cuda_array_interface__ = property(interchange.to_interface)
    __copy__ = __deepcopy__ = export.copy
    __reduce__ = export.reduce
    __repr__ = export.to_repr
    __str__ = export.to_str
    __format__ = export.to_format
    _repr_html_ = export.to_html

    itemsize = property(export.itemsize)
    nbytes = property(export.nbytes)
    device = property(placement.device)
    sharding = property(placement.sharding)
    format = property(export.layout_and_sharding)
    addressable_shards = global_shards = property(placement.addressable_shards)
    is_fully_addressable = property(lambda self: self.sharding.is_fully_addressable)
    is_fully_replicated = property(lambda self: self.sharding.is_fully_replicated)
    devices = placement.devices
    addressable_data = placement.addressable_data
    copy_to_host_async = export.copy_to_host_async
    is_ready = export.is_ready
    on_device_size_in_bytes = placement.on_device_size_in_bytes


def install() -> None:
    for name, member in vars(_Members).items():
        if callable(member) or isinstance(member, property | _Later):
            setattr(Array, name, member)
            # Python's own errors show this name, as for a misspelled keyword.
            if getattr(member, "__qualname__", "").startswith("_Members."):
                member.__module__, member.__qualname__ = "ferrax", f"Array.{name}"
    ShapedArray.sharding = property(placement.sharding_of_type)  # type: ignore[assignment]
