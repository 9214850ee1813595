"""Trains a small network with optax, on whatever `jax` is. As a script it prints the results."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax

STEPS = 12
OPTIMIZERS = {
    "sgd": lambda: optax.sgd(0.1, momentum=0.9, nesterov=True),
    "adam": lambda: optax.adam(0.02),
    "adamw": lambda: optax.adamw(0.02, weight_decay=0.1, mask={"w": True, "b": False, "v": True}),
    "lbfgs": lambda: optax.lbfgs(memory_size=4),
    "clipping": lambda: optax.chain(
        optax.clip(0.2), optax.clip_by_global_norm(0.3), optax.rmsprop(0.02)
    ),
    "schedules": lambda: optax.inject_hyperparams(optax.adam)(
        optax.warmup_cosine_decay_schedule(0.0, 0.05, 3, STEPS),
        b1=optax.exponential_decay(0.9, 4, 0.95, staircase=True),
    ),
    "accumulation": lambda: optax.MultiSteps(optax.apply_if_finite(optax.adafactor(0.1), 2), 2),
}


def train(name):
    """The loss before each step, and then the final parameters."""
    rng = np.random.default_rng(0)
    x, labels = jnp.asarray(rng.normal(size=(32, 4))), jnp.asarray(rng.integers(3, size=32))
    shapes = {"w": (4, 8), "b": (8,), "v": (8, 3)}
    params = {key: jnp.asarray(rng.normal(size=shape) / 2) for key, shape in shapes.items()}
    optimizer = OPTIMIZERS[name]()

    def loss(p):
        logits = jnp.tanh(x @ p["w"] + p["b"]) @ p["v"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(params)
        extra = {"value": value, "grad": grad, "value_fn": loss} if name == "lbfgs" else {}
        updates, state = optimizer.update(grad, state, params, **extra)
        return optax.apply_updates(params, updates), state, value

    state, losses = jax.jit(optimizer.init)(params), []
    for _ in range(STEPS):
        params, state, value = step(params, state)
        losses.append(float(value))
    return [losses, *(np.asarray(leaf).tolist() for leaf in jax.tree.leaves(params))]


if __name__ == "__main__":
    print(json.dumps({"library": jax.__name__, **{name: train(name) for name in OPTIMIZERS}}))
