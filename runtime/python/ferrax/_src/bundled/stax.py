"""The layers of `example_libraries.stax`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ferrax._src.base.types import PyTree, Shape
from ferrax._src.lax import api as lax
from ferrax._src.lax import elementwise as each
from ferrax._src.nn.activations import elu, gelu, leaky_relu, relu, selu, sigmoid, softplus
from ferrax._src.nn.initializers import glorot_normal, normal, ones, zeros
from ferrax._src.nn.normalizations import log_softmax, softmax, standardize
from ferrax._src.numpy import api as jnp
from ferrax._src.random import discrete, keys
from ferrax._src.transforms.inspection import eval_shape

_Function = Callable[..., Any]
_Layer = tuple[_Function, _Function]


def _plain(function: _Function, shape: _Function = lambda shape: shape) -> _Layer:
    """A layer without parameters."""
    return (
        lambda rng, input_shape: (shape(input_shape), ()),
        lambda params, inputs, **kwargs: function(inputs),
    )


def _shape_after(function: _Function, shape: Shape, batch_in: int, batch_out: int) -> Shape:
    """The shape that `function` returns, for a batch size that may be unknown."""
    example = [1 if axis == batch_in else size for axis, size in enumerate(shape)]
    result = list(eval_shape(lambda: function(jnp.zeros(example))).shape)
    result[batch_out] = shape[batch_in]
    return tuple(result)


def Dense(out_dim: int, W_init: Any = None, b_init: Any = None) -> _Layer:
    """`inputs @ W + b`. The initializers default to `glorot_normal()` and `normal()`."""

    def init(rng: Any, input_shape: Shape) -> tuple[Shape, PyTree]:
        *batch, in_dim = input_shape
        for_weights, for_bias = keys.split(rng)
        weights = (W_init or glorot_normal())(for_weights, (in_dim, out_dim))
        return (*batch, out_dim), (weights, (b_init or normal())(for_bias, (out_dim,)))

    return init, lambda params, inputs, **kwargs: jnp.dot(inputs, params[0]) + params[1]


def _convolution(operation: _Function, doc: str) -> Callable[..., _Layer]:
    def layer(
        dimension_numbers: tuple[str, str, str],
        out_chan: int,
        filter_shape: Sequence[int],
        strides: Sequence[int] | None = None,
        padding: Any = "VALID",
        W_init: Any = None,
        b_init: Any = None,
    ) -> _Layer:
        source, kernel, result = dimension_numbers
        steps = strides or [1] * len(filter_shape)

        def apply(params: PyTree, inputs: Any, **kwargs: Any) -> Any:
            outputs = operation(
                inputs, params[0], steps, padding, dimension_numbers=dimension_numbers
            )
            return outputs + params[1]

        def init(rng: Any, input_shape: Shape) -> tuple[Shape, PyTree]:
            sizes = dict(zip((c for c in kernel if c not in "IO"), filter_shape, strict=True))
            sizes |= {"I": input_shape[source.index("C")], "O": out_chan}
            draw = W_init or glorot_normal(kernel.index("I"), kernel.index("O"))
            for_weights, for_bias = keys.split(rng)
            params = (
                draw(for_weights, tuple(sizes[c] for c in kernel)),
                (b_init or normal(1e-6))(
                    for_bias, tuple(out_chan if c == "C" else 1 for c in result)
                ),
            )

            def run(x: Any) -> Any:
                return apply(params, x.astype(params[0].dtype))

            return _shape_after(run, input_shape, source.index("N"), result.index("N")), params

        return init, apply

    layer.__doc__ = doc
    return layer


GeneralConv = _convolution(
    lax.conv_general_dilated, 'A convolution and a bias, in layouts like ("NHWC", "HWIO", "NHWC").'
)
GeneralConvTranspose = _convolution(lax.conv_transpose, "Like `GeneralConv`, but transposed.")
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: int | Sequence[int] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = zeros,
    gamma_init: Any = ones,
) -> _Layer:
    """Standardize over `axis` by the batch's own statistics, then learn a scale and a centre."""
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)

    def init(rng: Any, input_shape: Shape) -> tuple[Shape, PyTree]:
        reduced = {i % len(input_shape) for i in axes}
        shape = tuple(size for i, size in enumerate(input_shape) if i not in reduced)
        parts = zip((center, scale), (beta_init, gamma_init), keys.split(rng), strict=True)
        return input_shape, tuple(draw(key, shape) if used else () for used, draw, key in parts)

    def apply(params: PyTree, x: Any, **kwargs: Any) -> Any:
        y = standardize(x, axes, epsilon=epsilon)
        y = y * jnp.expand_dims(params[1], axes) if scale else y
        return y + jnp.expand_dims(params[0], axes) if center else y

    return init, apply


def elementwise(fun: _Function, **fun_kwargs: Any) -> _Layer:
    """A layer that applies a function which keeps the shape."""
    return _plain(functools.partial(fun, **fun_kwargs))


Elu, Exp, Gelu, LeakyRelu = map(elementwise, (elu, jnp.exp, gelu, leaky_relu))
Relu, Selu, Sigmoid, Softplus, Tanh = map(elementwise, (relu, selu, sigmoid, softplus, jnp.tanh))
LogSoftmax, Softmax = map(elementwise, (log_softmax, softmax))


def _pooling(pool: _Function, summary: str) -> Callable[..., _Layer]:
    def layer(
        window_shape: Sequence[int],
        strides: Sequence[int] | None = None,
        padding: str = "VALID",
        spec: str | None = None,
    ) -> _Layer:
        layout = spec or f"N{'.' * len(window_shape)}C"

        def full(spatial: Sequence[int]) -> Shape:
            sizes = iter(spatial)
            return tuple(1 if letter in "NC" else next(sizes) for letter in layout)

        def run(x: Any) -> Any:
            return pool(x, full(window_shape), full(strides or [1] * len(layout)), padding)

        batch = layout.index("N")
        return _plain(run, lambda shape: _shape_after(run, shape, batch, batch))

    layer.__doc__ = f'The {summary} of each window. `spec` is the layout, by default like "NHWC".'
    return layer


def _window_sum(x: Any, *window: Any) -> Any:
    return lax.reduce_window(x, 0.0, each.add, *window)


MaxPool = _pooling(lambda x, *window: lax.reduce_window(x, -math.inf, each.max, *window), "maximum")
SumPool = _pooling(_window_sum, "sum")
AvgPool = _pooling(lambda x, *w: _window_sum(x, *w) / _window_sum(jnp.ones_like(x), *w), "mean")

Identity = _plain(lambda x: x)
Flatten = _plain(lambda x: jnp.reshape(x, (x.shape[0], -1)), lambda s: (s[0], math.prod(s[1:])))
FanInSum = _plain(sum, lambda shapes: shapes[0])


def FanOut(num: int) -> _Layer:
    """A layer that passes its input on `num` times, for `parallel`."""
    return _plain(lambda x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> _Layer:
    """A layer that joins its inputs along `axis`."""

    def joined(shapes: Sequence[Shape]) -> Shape:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _plain(lambda inputs: jnp.concatenate(inputs, axis), joined)


def Dropout(rate: float, mode: str = "train") -> _Layer:
    """In the mode "train", keep each input with the probability `rate`, and scale it up."""

    def apply(params: PyTree, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        if rng is None:
            raise ValueError("Dropout needs a random key.\nFix: call apply(params, x, rng=key).")
        if mode != "train":
            return inputs
        return jnp.where(discrete.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Any, count: int) -> Any:
    return [None] * count if rng is None else keys.split(rng, count)


def serial(*layers: _Layer) -> _Layer:
    """The layers one after another."""

    def init(rng: Any, input_shape: Any) -> tuple[Any, PyTree]:
        shape, params = input_shape, []
        for start, _ in layers:
            rng, key = keys.split(rng)
            shape, own = start(key, shape)
            params.append(own)
        return shape, params

    def apply(params: PyTree, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        for (_, run), own, key in zip(layers, params, _keys(rng, len(layers)), strict=False):
            inputs = run(own, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: _Layer) -> _Layer:
    """The layers side by side, each on its own input, as between `FanOut` and `FanInSum`."""

    def init(rng: Any, input_shape: Any) -> tuple[Any, ...]:
        parts = zip(layers, _keys(rng, len(layers)), input_shape, strict=True)
        return tuple(zip(*(start(key, shape) for (start, _), key, shape in parts), strict=True))

    def apply(params: PyTree, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        parts = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [run(own, x, rng=key, **kwargs) for (_, run), own, x, key in parts]

    return init, apply


def shape_dependent(make_layer: Callable[[Shape], _Layer]) -> _Layer:
    """The layer that `make_layer` returns for the shape of the input."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
