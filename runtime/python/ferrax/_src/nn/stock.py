"""Initializers with Chainer's definitions, drawn from a key."""

import contextvars
import dataclasses
import math
from typing import Any, ClassVar, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from ferrax._core import Array, ShapedArray, bind, callback
from ferrax._src.array.conversion import to_array
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast, convert, permute, reshape, to_shape
from ferrax._src.base.types import ArrayLike, DType, DTypeSpec, Shape, ShapeSpec
from ferrax._src.nn.initializers import fans, orthogonal
from ferrax._src.numpy import api as jnp
from ferrax._src.random import continuous, keys

Layout: TypeAlias = Literal["io", "oi"]

# The layout of an array that is filled in place: Chainer's, unless `nn.init` was told another.
FILLING: contextvars.ContextVar[Layout] = contextvars.ContextVar("layout", default="oi")


def _draw_words(*_: object) -> list[Array]:
    return [jnp.asarray(np.random.randint(2**32, size=2, dtype=np.uint32))]


def fresh_key() -> Array:
    """A key from NumPy's global generator, which `numpy.random.seed` controls. Under a
    transformation it is drawn anew for each call, iteration and example."""
    [words] = callback(_draw_words, [], [ShapedArray((2,), np.uint32)], True, "draw")
    return keys.wrap_key_data(words)


def agreed_dtype(asked: DTypeSpec, own: DTypeSpec) -> DType:
    """The dtype that was asked for, else the initializer's own, else float32."""
    given = [
        dtypes.requested(dtype, "an initializer") for dtype in (asked, own) if dtype is not None
    ]
    if len(set(given)) > 1:
        raise ValueError(
            f"the dtype {given[0]} was asked of an initializer whose own is {given[1]}.\n"
            "Fix: give only one of them."
        )
    return given[0] if given else np.dtype("float32")


def parameter_shape(shape: ShapeSpec, layout: str) -> Shape:
    """`shape` as a tuple, once it and `layout` have been checked."""
    if layout not in ("io", "oi"):
        raise ValueError(
            f'layout is "io", for (*kernel, in, out), or "oi", for (out, in, *kernel), '
            f"not {layout!r}."
        )
    sizes = to_shape(shape, "an initializer")
    if any(size < 0 for size in sizes):
        raise ValueError(f"sizes cannot be negative, but got the shape {sizes}.")
    return sizes


def io_shape(shape: Shape, layout: Layout) -> Shape:
    """The same sizes as `(*kernel, in, out)`."""
    return (*shape[2:], *shape[1::-1]) if layout == "oi" else shape


def from_io(x: Array, layout: Layout) -> Array:
    """Weights that lie as `(*kernel, in, out)`, in `layout`."""
    if layout == "io" or x.ndim < 2:
        return x
    return bind("copy", permute(x, (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2))))


class Stock:
    """Called as JAX's initializers are, or with a NumPy array to fill as Chainer's are."""

    dtype: DTypeSpec
    _is_random: ClassVar[bool] = True

    @overload
    def __call__(self, array: NDArray[Any], /) -> None: ...
    @overload
    def __call__(
        self, key: Array | None, shape: ShapeSpec, dtype: DTypeSpec = None, *, layout: Layout = "io"
    ) -> Array: ...
    def __call__(
        self,
        key: Any,
        shape: ShapeSpec | None = None,
        dtype: DTypeSpec = None,
        *,
        layout: Layout = "io",
    ) -> Array | None:
        if shape is not None:
            sizes, dtype = parameter_shape(shape, layout), agreed_dtype(dtype, self.dtype)
            return self._make(
                fresh_key() if key is None and self._is_random else key, sizes, dtype, layout
            )
        if not isinstance(key, np.ndarray):
            raise TypeError(
                f"{type(self).__name__} takes (key, shape, dtype), or a NumPy array to fill, but "
                f"got only a {type(key).__name__}.\nFix: use fx.nn.init(initializer, shape)."
            )
        dtype = dtypes.canonicalize_dtype(key.dtype)
        key[...] = self(None, key.shape, dtype, layout=FILLING.get())
        return None

    def _make(self, key: Array, shape: Shape, dtype: DType, layout: Layout) -> Array:
        if not dtypes.is_inexact(dtype):
            raise ValueError(f"{type(self).__name__} makes floating weights, not {dtype}.")
        # Narrow floats are rounded once, from float32 samples.
        working = dtype if dtype.itemsize >= 4 else np.dtype("float32")
        return from_io(convert(self._draw(key, io_shape(shape, layout), working), dtype), layout)

    def _draw(self, key: Array, shape: Shape, dtype: DType) -> Array:
        """Weights that lie as `(*kernel, in, out)`."""
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class Normal(Stock):
    """Normal weights with mean 0 and standard deviation `scale`."""

    scale: float = 0.05
    dtype: DTypeSpec = None

    def _draw(self, key: Array, shape: Shape, dtype: DType) -> Array:
        return continuous.normal(key, shape, dtype) * jnp.asarray(self.scale, dtype)


@dataclasses.dataclass(eq=False)
class Uniform(Stock):
    """Weights spread evenly from `-scale` to `scale`."""

    scale: float = 0.05
    dtype: DTypeSpec = None

    def _draw(self, key: Array, shape: Shape, dtype: DType) -> Array:
        return continuous.uniform(key, shape, dtype, -1, 1) * jnp.asarray(self.scale, dtype)


@dataclasses.dataclass(eq=False)
class _FanScaled(Stock):
    scale: float = 1.0
    dtype: DTypeSpec = None
    _is_uniform: ClassVar[bool] = False

    def _fan(self, fan_in: float, fan_out: float) -> float:
        """The variance is `scale**2` over this."""
        raise NotImplementedError

    def _draw(self, key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(
                f"{type(self).__name__} needs axes for inputs and outputs, but got the shape "
                f"{shape}.\nFix: give a bias a number, such as 0, or Normal()."
            )
        deviation = self.scale / math.sqrt(self._fan(*fans(shape, -2, -1, ())) or 1)
        unscaled = Uniform(math.sqrt(3) * deviation) if self._is_uniform else Normal(deviation)
        return unscaled._draw(key, shape, dtype)


class LeCunNormal(_FanScaled):
    """Normal weights, not truncated, with variance `scale**2 / fan_in`."""

    def _fan(self, fan_in: float, fan_out: float) -> float:
        return fan_in


class LeCunUniform(LeCunNormal):
    """Uniform weights with mean 0 and variance `scale**2 / fan_in`."""

    _is_uniform = True


class GlorotNormal(_FanScaled):
    """Normal weights, not truncated, with variance `2 * scale**2 / (fan_in + fan_out)`."""

    def _fan(self, fan_in: float, fan_out: float) -> float:
        return (fan_in + fan_out) / 2


class GlorotUniform(GlorotNormal):
    """Uniform weights with mean 0 and variance `2 * scale**2 / (fan_in + fan_out)`."""

    _is_uniform = True


@dataclasses.dataclass(eq=False)
class HeNormal(_FanScaled):
    """Normal weights, not truncated, with variance `2 * scale**2` over the fan that is named."""

    fan_option: Literal["fan_in", "fan_out"] = "fan_in"

    def __post_init__(self) -> None:
        if self.fan_option not in ("fan_in", "fan_out"):
            raise ValueError(f'fan_option is "fan_in" or "fan_out", not {self.fan_option!r}.')

    def _fan(self, fan_in: float, fan_out: float) -> float:
        return (fan_in if self.fan_option == "fan_in" else fan_out) / 2


class HeUniform(_FanScaled):
    """Uniform weights with mean 0 and variance `2 * scale**2 / fan_in`."""

    _is_uniform = True

    def _fan(self, fan_in: float, fan_out: float) -> float:
        return fan_in / 2


@dataclasses.dataclass(eq=False)
class Orthogonal(Stock):
    """`scale` times a matrix of `(out, all other axes)` with orthonormal rows, or else columns.

    `mode` can insist on the matrix's form: "projection" has no more outputs than inputs,
    "embedding" has no fewer, and "basis" is square.
    """

    scale: float = 1.1
    dtype: DTypeSpec = None
    mode: Literal["auto", "projection", "embedding", "basis"] = "auto"

    def __post_init__(self) -> None:
        if self.mode not in ("auto", "projection", "embedding", "basis"):
            raise ValueError(
                f'mode is "auto", "projection", "embedding" or "basis", not {self.mode!r}.'
            )

    def _draw(self, key: Array, shape: Shape, dtype: DType) -> Array:
        inputs, outputs = math.prod(shape[:-1]), math.prod(shape[-1:])
        refusing = "projection" if outputs > inputs else "embedding"
        if inputs != outputs and self.mode in (refusing, "basis"):
            raise ValueError(
                f"weights with {inputs} inputs and {outputs} outputs cannot be in the mode "
                f'{self.mode!r}.\nFix: use mode="auto".'
            )
        return reshape(orthogonal(self.scale)(key, (inputs, outputs), dtype), shape)


@dataclasses.dataclass(eq=False)
class Identity(Stock):
    """`scale` times the identity matrix."""

    scale: float = 1.0
    dtype: DTypeSpec = None
    _is_random = False

    def _make(self, key: Array, shape: Shape, dtype: DType, layout: Layout) -> Array:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"Identity makes square matrices, but got the shape {shape}.")
        diagonal = Constant(self.scale)(None, (), dtype)
        return jnp.where(jnp.eye(shape[0], dtype=bool), diagonal, jnp.zeros((), dtype))


@dataclasses.dataclass(eq=False)
class Constant(Stock):
    """A number, or an array that is broadcast to the shape."""

    fill_value: ArrayLike
    dtype: DTypeSpec = None
    _is_random = False

    def _make(self, key: Array, shape: Shape, dtype: DType, layout: Layout) -> Array:
        value = self.fill_value
        if value is None or isinstance(value, str | bytes | list | tuple):
            raise TypeError(
                f"a {type(value).__name__} cannot initialize weights.\n"
                "Fix: give a number, an array, or an initializer such as HeNormal()."
            )
        if isinstance(value, float) and not math.isfinite(value) and not dtypes.is_inexact(dtype):
            raise ValueError(f"{dtype} cannot hold {value}.")
        array = to_array(value, dtype, "an initializer")
        pairs = zip(reversed(array.shape), reversed(shape), strict=False)
        if array.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
            raise ValueError(f"an array of shape {array.shape} does not broadcast to {shape}.")
        # A copy, so that donating the weights never deletes the caller's array.
        return bind("copy", broadcast(array, shape))


class Zero(Constant):
    """All zeros."""

    def __init__(self, dtype: DTypeSpec = None) -> None:
        super().__init__(0, dtype)


class One(Constant):
    """All ones."""

    def __init__(self, dtype: DTypeSpec = None) -> None:
        super().__init__(1, dtype)


class NaN(Constant):
    """All NaN, which shows up weights that are used before they are loaded."""

    def __init__(self, dtype: DTypeSpec = None) -> None:
        super().__init__(math.nan, dtype)


@dataclasses.dataclass(eq=False)
class _Filter(Stock):
    interpolation: Literal["linear"] = "linear"
    dtype: DTypeSpec = None
    _is_random = False
    _sums_to_one: ClassVar[bool]

    def __post_init__(self) -> None:
        if self.interpolation != "linear":
            raise ValueError(f'the only interpolation is "linear", not {self.interpolation!r}.')

    def _draw(self, key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 3 or shape[-2] not in (1, shape[-1]):
            raise ValueError(
                f"{type(self).__name__} needs a kernel, and one input or as many as outputs, but "
                f"(*kernel, in, out) is {shape}."
            )
        *kernel, inputs, outputs = shape
        weights = (
            jnp.eye(outputs, dtype=dtype) if inputs > 1 else jnp.ones((inputs, outputs), dtype)
        )
        for size in reversed(kernel):
            taps = [1 - abs(i - (size - 1) / 2) / math.ceil(size / 2) for i in range(size)]
            total = sum(taps) if self._sums_to_one else 1
            column = jnp.asarray([tap / total for tap in taps], dtype)
            weights = reshape(column, (size, *[1] * weights.ndim)) * weights
        return weights


class UpsamplingDeconvFilter(_Filter):
    """Interpolates each channel linearly, in a transposed convolution of stride `(k + 1) // 2`."""

    _sums_to_one = False


class DownsamplingConvFilter(_Filter):
    """The taps of `UpsamplingDeconvFilter`, scaled so that each channel's sum to 1."""

    _sums_to_one = True
