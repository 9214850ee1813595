"""A training step on eight CPU devices: `python versus_jax.py --workloads data_parallel.py`.

Each model is written in JAX's three ways: with `pmap`, with `shard_map`, and with `jit` on a batch
that is sharded.
"""

import os
from itertools import pairwise, product

import numpy as np
from versus_jax import workload

DEVICES = 8
os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={DEVICES}"


def normal(*shape):
    return np.random.normal(size=shape).astype("float32")


def dense(jax, jnp, batch, *widths):
    def loss(layers, x, y):
        for w, b in layers[:-1]:
            x = jax.nn.relu(x @ w + b)
        return ((x @ layers[-1][0] + layers[-1][1] - y) ** 2).mean()

    layers = [(normal(m, n) / m**0.5, normal(n)) for m, n in pairwise(widths)]
    return loss, layers, normal(batch, widths[0]), normal(batch, widths[-1])


def convolutional(jax, jnp):
    def loss(weights, x, y):
        for w in weights[:-1]:
            layout = ("NHWC", "HWIO", "NHWC")
            x = jnp.tanh(jax.lax.conv_general_dilated(x, w, (2, 2), "SAME", None, None, layout))
        return -(jax.nn.log_softmax(x.mean((1, 2)) @ weights[-1]) * y).mean()

    weights = [normal(3, 3, 3, 32) / 5, normal(3, 3, 32, 64) / 17, normal(64, 10) / 8]
    return loss, weights, normal(128, 32, 32, 3), np.eye(10, dtype="float32")[np.arange(128) % 10]


MODELS = {
    "small": lambda jax, jnp: dense(jax, jnp, 64, 16, 64, 64, 4),
    "large": lambda jax, jnp: dense(jax, jnp, 1024, 784, 512, 512, 10),
    "cnn": convolutional,
}


def step(jax, jnp, model, way):
    loss, weights, *batch = MODELS[model](jax, jnp)
    mesh, by_rows, whole = jax.sharding.Mesh(jax.devices(), ("data",)), jax.P("data"), jax.P()

    def descend(weights, gradient):
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradient)

    def placed(arrays, spec):
        return jax.device_put(arrays, jax.NamedSharding(mesh, spec))

    def with_pmap(weights, x, y):
        return descend(weights, jax.lax.pmean(jax.grad(loss)(weights, x, y), "data"))

    @jax.shard_map(mesh=mesh, in_specs=(whole, by_rows, by_rows), out_specs=whole)
    def with_shard_map(weights, x, y):
        return descend(weights, jax.grad(lambda w: jax.lax.pmean(loss(w, x, y), "data"))(weights))

    def with_jit(weights, x, y):
        return descend(weights, jax.grad(loss)(weights, x, y))

    if way == "pmap":
        copies = jax.tree.map(lambda w: np.stack([w] * DEVICES), weights)
        parts = [x.reshape(DEVICES, -1, *x.shape[1:]) for x in batch]
        return jax.pmap(with_pmap, "data"), placed((copies, *parts), by_rows)
    function = with_shard_map if way == "shard_map" else with_jit
    return jax.jit(function), (placed(weights, whole), *placed(batch, by_rows))


for model, way in product(MODELS, ("pmap", "shard_map", "jit")):
    workload(target=1, name=f"{model}_{way}", jit=False, model=model, way=way)(step)
