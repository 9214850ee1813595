"""The protocols by which other objects become arrays."""

import array

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pyarrow as pa
import pytest
from ferrax import typing as fxt

# Each protocol gives its own place in the order.
PROTOCOLS = {
    "__ferrax_array__": lambda self, dtype=None, name=None: np.float32([0]),
    "__jax_array__": lambda self: jax.numpy.float32([1]),
    "__dlpack__": lambda self, **options: np.float32([2]).__dlpack__(**options),
    "__arrow_c_array__": lambda self, schema=None: pa.array(np.float32([3])).__arrow_c_array__(),
    "buffer": None,
    "__array__": lambda self, dtype=None, copy=None: np.float32([5]),
    "__tf_tensor__": lambda self, dtype=None, name=None: np.float32([6]),
}
USES = {
    "asarray": fx.asarray,
    "a ufunc": jnp.abs,
    "a reduction": lambda x: jnp.max(x, keepdims=True),
    "lax": fx.lax.abs,
    "nn": fx.nn.relu,
    "an operator": lambda x: jnp.zeros(1) + x,
    "a reflected operator": lambda x: x - jnp.zeros(1),
    "inside a list": lambda x: fx.asarray([x])[0],
    "concatenate": lambda x: jnp.concatenate([x]),
    "an update": lambda x: jnp.zeros(1).at[:].set(x),
    "jit": fx.jit(lambda x: x),
    "vmap": fx.vmap(lambda x: x),
    "grad": fx.grad(lambda x: (x * x).sum() / 2),
    "scan": lambda x: fx.lax.scan(lambda c, x: (c, x), 0, x)[1],
    "device_put": fx.device_put,
    "a ref": lambda x: fx.new_ref(x)[...],
    "init": lambda x: fx.nn.init(x, 1),
}


@pytest.mark.parametrize("use", USES)
def test_all_seven_protocols_are_tried_in_order_everywhere(use):
    for first in range(len(PROTOCOLS)):
        offered = dict(list(PROTOCOLS.items())[first:])
        if offered.pop("buffer", False) is None:
            thing = type("Thing", (array.array,), offered)("f", [4])
        else:
            thing = type("Thing", (), offered)()
        assert USES[use](thing).tolist() == [first]


def test_our_protocol_is_told_the_dtype_and_the_caller():
    class Thing:
        def __ferrax_array__(self, dtype=None, name=None):
            self.asked = dtype, name
            return np.float32([1.5])

    thing = Thing()
    assert isinstance(thing, fxt.TensorProtocol) and isinstance(thing, fxt.ArrayLike)
    assert fx.asarray(thing, "int32").tolist() == [1]
    assert thing.asked == (np.dtype("int32"), "asarray")


@pytest.mark.parametrize(
    "name", ["__ferrax_array__", "__jax_array__", "__array__", "__tf_tensor__"]
)
@pytest.mark.parametrize("result", ["text", None, object(), np.array(["a"])])
def test_every_protocols_result_is_validated(name, result):
    thing = type("Thing", (), {name: lambda *args, **options: result})()
    for use in fx.asarray, jnp.abs, fx.jit(lambda x: x):
        with pytest.raises(TypeError):
            use(thing)


def test_a_protocol_that_returns_its_own_object_is_refused():
    with pytest.raises(TypeError, match="__jax_array__"):
        fx.asarray(type("Thing", (), {"__jax_array__": lambda self: self})())
