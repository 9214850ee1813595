"""One array of initial weights, from any way of saying what it should hold."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrax._core import Array
from ferrax._src.array.conversion import from_numpy, to_array
from ferrax._src.base import dtypes
from ferrax._src.base.devices import place
from ferrax._src.base.sites import name_of
from ferrax._src.base.types import DeviceSpec, DType, DTypeSpec, InitializerSpec, Shape, ShapeSpec
from ferrax._src.nn.stock import (
    FILLING,
    Constant,
    Layout,
    LeCunNormal,
    Stock,
    agreed_dtype,
    fresh_key,
    from_io,
    io_shape,
    parameter_shape,
)


def init(
    spec: InitializerSpec,
    shape: ShapeSpec,
    *,
    key: Array | None = None,
    dtype: DTypeSpec = None,
    device: DeviceSpec = None,
    layout: Layout = "io",
) -> Array:
    """An array of initial weights.

    `spec` is a number, an array to broadcast, None for `LeCunNormal()`, a function of
    `(key, shape, dtype)`, or a function that fills a NumPy array in place. The dtype is `dtype`,
    else the initializer's own, else float32. `layout` says where inputs and outputs lie: "io" is
    `(*kernel, in, out)` and "oi" is `(out, in, *kernel)`. Without a `key`, random weights follow
    `numpy.random.seed`.

    >>> init(0.5, 3)
    Array([0.5, 0.5, 0.5], dtype=float32)
    >>> he = fx.nn.initializers.HeNormal()
    >>> init(he, (200, 50, 3, 3), key=fx.random.key(0), layout="oi").shape
    (200, 50, 3, 3)
    """
    sizes = parameter_shape(shape, layout)
    if isinstance(spec, type):
        raise TypeError(f"{spec.__name__} is a class, not an initializer.\nFix: call it first.")
    if spec is None:
        spec = LeCunNormal()
    elif not callable(spec):
        spec = Constant(spec)
    if isinstance(spec, Stock):
        return place(spec(key, sizes, dtype, layout=layout), device)

    own = getattr(spec, "dtype", None)
    signature = _keyed_signature(spec)
    if signature is None:
        return place(_filled(spec, sizes, agreed_dtype(dtype, own), layout), device)
    declared = signature.parameters.get("dtype")
    if dtype is None and own is None and declared and declared.default is not declared.empty:
        own = declared.default
    if getattr(spec, "_names_axes", False):
        layout = "io"
    drawn = _drawn(spec, signature, key, io_shape(sizes, layout), agreed_dtype(dtype, own))
    return place(from_io(drawn, layout), device)


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def _keyed_signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """The signature of a function of `(key, shape, ...)`, or None if it takes an array to fill."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some functions written in C have none.
        return None
    if _accepts(signature, 1) and list(signature.parameters)[1:2] != ["shape"]:
        return None
    if not ("dtype" in signature.parameters or _accepts(signature, 2) or _accepts(signature, 3)):
        raise TypeError(
            f"an initializer takes (key, shape, dtype) or one array to fill, but "
            f"{name_of(function)} takes {signature}."
        )
    return signature


def _drawn(
    function: Callable[..., Any],
    signature: inspect.Signature,
    key: Array | None,
    shape: Shape,
    dtype: DType,
) -> Array:
    key = fresh_key() if key is None else key
    if "dtype" in signature.parameters:
        result = function(key, shape, dtype=dtype)
    elif not _accepts(signature, 2):
        result = function(key, shape, dtype)
    else:
        # A third parameter that has a default and another name, such as a scale, is left alone.
        result = function(key, shape)
    if result is None:
        raise TypeError(f"the initializer {name_of(function)} returned None, not an array.")
    array = to_array(result, dtype, "nn.init")
    if array.shape != shape:
        raise ValueError(
            f"the initializer {name_of(function)} was asked for the shape {shape}, but returned "
            f"{array.shape}."
        )
    return array


def _fill(
    function: Callable[..., Any], shape: Shape, dtype: DType, bits: int
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """What `function` makes of an array whose scalars all have these bits, and which still do."""
    parts = 2 if dtype.kind == "c" else 1
    raw = np.full((*shape, parts), bits, f"u{dtype.itemsize // parts}")
    array = raw.view(dtype).reshape(shape)
    function(array)
    return array, (raw == bits).any(-1)


def _filled(function: Callable[..., Any], shape: Shape, dtype: DType, layout: Layout) -> Array:
    token = FILLING.set(layout)
    try:
        if dtypes.is_inexact(dtype):
            # A NaN that no computation makes, so that writing an ordinary NaN counts as writing.
            width = 8 * dtype.itemsize // (2 if dtype.kind == "c" else 1)
            array, untouched = _fill(function, shape, dtype, 2 ** (width - 1) - 3)
            unwritten = int(untouched.sum())
        else:
            # Every integer is a possible result, so only a second try shows that none was written.
            array, untouched = _fill(function, shape, dtype, 0)
            idle = untouched.all() and _fill(function, shape, dtype, 1)[1].all()
            unwritten = array.size if idle else 0
    finally:
        FILLING.reset(token)
    if unwritten:
        raise ValueError(
            f"the initializer {name_of(function)} left {unwritten} of {array.size} elements "
            "unwritten. A function of one argument fills it in place, and its result is ignored.\n"
            "Fix: assign to `array[...]`, or if it makes initializers, as he_normal does, call it."
        )
    return from_numpy(array, dtype)
