import inspect
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from device_specs import CPU_SPECS, TAKERS, cupy

every_taker = pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)


def test_the_table_has_every_numpy_function_that_takes_a_device():
    functions = {name: value for module in (jnp, jnp.fft) for name, value in vars(module).items()}
    takers = {
        name
        for name, value in functions.items()
        if inspect.isfunction(value) and "device" in inspect.signature(value).parameters
    }
    assert len(takers) > 10 and takers <= set(TAKERS)


@every_taker
def test_every_name_of_the_cpu_is_taken(take):
    assert {str(take(spec).device) for spec in CPU_SPECS} == {"cpu:0"}


@every_taker
def test_a_missing_gpu_is_an_error_and_never_a_fallback(take):
    for spec in (99, "99", "cuda:99", "gpu:99", "@cupy:99", (cupy, 99)):
        with pytest.raises(RuntimeError, match=r"(?s)cuda:99 is not available.*Fix"):
            take(spec)


@every_taker
def test_what_names_no_device_is_refused(take):
    for spec in ("@cupy", cupy, "tpu", "native:1", "cuda:", ""):
        with pytest.raises(ValueError, match="no device called"):
            take(spec)
    for spec in (1.5, True):
        with pytest.raises(TypeError, match="does not name a device"):
            take(spec)


def test_a_device_is_one_object_with_an_array_module():
    cpu = fx.get_device("cpu")
    assert all(fx.get_device(spec) is cpu for spec in CPU_SPECS)
    assert pickle.loads(pickle.dumps(cpu)) is cpu
    assert cpu.xp is jnp


def test_the_array_module_is_ours_if_any_argument_is():
    assert fx.get_array_module() is fx.get_array_module(np.ones(2), [1], 1.0) is np
    assert fx.get_array_module(np.ones(2), jnp.ones(2)) is jnp
    assert fx.jit(lambda x: fx.get_array_module(x).negative(x))(1) == -1


def test_an_array_on_the_cpu_has_no_cuda_interface():
    assert not hasattr(jnp.ones(2), "__cuda_array_interface__")
