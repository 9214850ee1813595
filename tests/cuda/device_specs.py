"""Every way of naming a device, and every function that takes one."""

import tempfile
import types

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np

cupy = types.ModuleType("cupy")

CPU_SPECS = [
    *["cpu", "cpu:0", "@numpy", "@intel64", "native", "native:0", "-1"],
    *[-1, -7, np.int64(-1), np, ("native", 0), fx.get_device("cpu")],
]
GPU_SPECS = [
    0,
    np.int32(0),
    "0",
    "@cupy:0",
    "cuda:0",
    "gpu:0",
    "gpu",
    "cuda",
    (cupy, 0),
    ("cuda", 0),
]

X = np.ones(2, "f4")


def under_default(device):
    with fx.default_device(device):
        return jnp.asarray(X)


def from_file(device):
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", X)
        return fx.load_weights(f"{folder}/x.npy", device=device)


def from_program(device):
    with fx.static.program_guard(program := fx.static.Program()):
        y = -fx.static.data("x", (2,))
    return program.compile(device=device).run({"x": X}, [y], return_numpy=False)[0]


def from_model(device):
    with tempfile.TemporaryDirectory() as folder, fx.static.program_guard(fx.static.Program()):
        x = fx.static.data("x", (2,))
        fx.save_inference_model(f"{folder}/model", [x], [x * X])
        program, _, fetches = fx.load_inference_model(f"{folder}/model", device=device)
    return program.run({"x": X}, fetches, return_numpy=False)[0]


TAKERS = {
    **{
        name: lambda device, name=name: getattr(jnp, name)(2, device=device)
        for name in ["zeros", "ones", "empty", "arange", "eye", "array", "asarray"]
    },
    **{
        name: lambda device, name=name: getattr(jnp, name)(X, device=device)
        for name in ["zeros_like", "ones_like", "empty_like", "from_dlpack"]
    },
    "full": lambda device: jnp.full(2, 1.0, device=device),
    "full_like": lambda device: jnp.full_like(X, 1.0, device=device),
    "linspace": lambda device: jnp.linspace(0, 1, 2, device=device),
    "fftfreq": lambda device: jnp.fft.fftfreq(2, device=device),
    "rfftfreq": lambda device: jnp.fft.rfftfreq(2, device=device),
    "astype": lambda device: jnp.astype(X, "i4", device=device),
    "Array.astype": lambda device: jnp.asarray(X).astype("i4", device=device),
    "Array.to_device": lambda device: jnp.asarray(X).to_device(device),
    "fx.asarray": lambda device: fx.asarray(X, device=device),
    "device_put": lambda device: fx.device_put({"x": X}, device)["x"],
    "sharding": lambda device: fx.device_put(X, fx.sharding.SingleDeviceSharding(device)),
    "jit": lambda device: fx.jit(lambda x: x, device=device)(X),
    "nn.init": lambda device: fx.nn.init(1.0, 2, device=device),
    "load_weights": from_file,
    "Program.compile": from_program,
    "load_inference_model": from_model,
    "default_device": under_default,
}
