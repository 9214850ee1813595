"""`ferrax.typing` names what arguments accept."""

import inspect

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import typing as fxt

NAMES = [
    "ArrayLike",
    "TensorLike",
    "TensorProtocol",
    "Shape",
    "ShapeSpec",
    "DTypeSpec",
    "DeviceSpec",
    "Initializer",
    "InitializerSpec",
    "DataType",
    "FeatureNames",
    "FeatureTypes",
    "BoosterParam",
    "IterationRange",
    "ModelIn",
]


def test_every_name_is_exported():
    assert set(NAMES) <= set(fxt.__all__) <= set(vars(fxt))
    assert fxt.TensorLike is fxt.ArrayLike


@pytest.mark.parametrize(
    ("function", "parameter", "alias"),
    [
        (jnp.sum, "a", fxt.ArrayLike),
        (jnp.zeros, "shape", fxt.ShapeSpec),
        (jnp.zeros, "dtype", fxt.DTypeSpec),
        (fx.asarray, "device", fxt.DeviceSpec),
        (fx.nn.init, "spec", fxt.InitializerSpec),
    ],
)
def test_our_signatures_use_them(function, parameter, alias):
    assert inspect.signature(function).parameters[parameter].annotation == alias


def test_dtype_specs():
    for spec in "float32", "f4", float, np.float32, np.dtype("float32"), jnp.float32, None:
        assert isinstance(spec, fxt.DTypeSpec)
        assert jnp.zeros(1, spec).dtype == "float32"
    assert not isinstance(32, fxt.DTypeSpec)
