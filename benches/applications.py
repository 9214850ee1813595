"""Programs from other fields: `python versus_jax.py --workloads applications.py`.

The sizes are awkward on purpose. Those in float64 come last, since they switch 64-bit types on for
the rest of the process.
"""

from itertools import pairwise

import numpy as np
from versus_jax import workload


def normal(*shape, dtype="float32"):
    return np.random.normal(size=shape).astype(dtype)


@workload(target=1.5)
def gru_grad(jax, jnp):
    def loss(weights, inputs):
        def cell(h, x):
            gates = 1 / (1 + jnp.exp(-jnp.concatenate([x, h], 1) @ weights[0]))
            keep, reset = gates[:, :45], gates[:, 45:]
            new = jnp.tanh(jnp.concatenate([x, reset * h], 1) @ weights[1])
            return keep * h + (1 - keep) * new, h

        return (jax.lax.scan(cell, jnp.zeros((13, 45)), inputs)[1] ** 2).mean()

    return jax.grad(loss), ([normal(64, 90) / 8, normal(64, 45) / 8], normal(101, 13, 19))


@workload(target=1.5)
def attention(jax, jnp):
    def f(q, k, v):
        scores = q @ jnp.swapaxes(k, -1, -2) / 40**0.5
        position = jnp.arange(197)
        scores = jnp.where(position[:, None] >= position, scores, -1e9)
        e = jnp.exp(scores - scores.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True) @ v

    return f, tuple(normal(3, 6, 197, 40) for _ in range(3))


@workload(target=1.5)
def hmm_forward(jax, jnp):
    def f(transition, emission, observed):
        def step(belief, symbol):
            joint = belief[:, None] + transition
            top = joint.max(0)
            belief = top + jnp.log(jnp.exp(joint - top).sum(0)) + emission[symbol]
            return belief - belief.max(), belief.max()

        return jax.lax.scan(step, jnp.zeros(23), observed)[1]

    return f, (normal(23, 23), normal(50, 23), np.random.randint(0, 50, 3001).astype("int32"))


@workload(target=1.5)
def reaction_diffusion(jax, jnp):
    def laplacian(u):
        return sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u

    def step(_, fields):
        u, v = fields
        reaction = u * v * v
        du = 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        return u + du, v + 0.08 * laplacian(v) + reaction - 0.1 * v

    fields = tuple(np.random.uniform(0, 0.5, (301, 403)).astype("float32") for _ in range(2))
    return lambda u, v: jax.lax.fori_loop(0, 20, step, (u, v)), fields


@workload(target=1.5)
def lennard_jones_grad(jax, jnp):
    def energy(position):
        d = position[:, None] - position
        inverse = 1 / ((d * d).sum(-1) + 0.5 + jnp.eye(701)) ** 3
        return (inverse * inverse - inverse).sum()

    return jax.grad(energy), (4 * normal(701, 3),)


@workload(target=1.5)
def pendulum_ensemble(jax, jnp):
    def simulate(state):
        def slope(s):
            return jnp.stack([s[1], -jnp.sin(s[0]) - 0.3 * s[1]])

        def step(s, _):
            return s + 0.01 * slope(s + 0.005 * slope(s)), None

        return jax.lax.scan(step, state, None, length=300)[0]

    return jax.vmap(simulate), (normal(1001, 2),)


@workload(target=1.5)
def kmeans_step(jax, jnp):
    def f(points, centres):
        nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        counts = jnp.zeros(11).at[nearest].add(1)
        return jnp.zeros_like(centres).at[nearest].add(points) / counts[:, None]

    return f, (normal(20_011, 27), normal(11, 27))


@workload(target=1.5)
def logistic_grad(jax, jnp):
    def loss(w, x, y):
        return jnp.log1p(jnp.exp(-y * (x @ w))).mean()

    return jax.grad(loss), (normal(37) / 6, normal(50_021, 37), np.sign(normal(50_021)))


@workload(target=1.5)
def batch_norm_grad(jax, jnp):
    def loss(x, gain):
        d = x - x.mean(0)
        return jnp.tanh(d / jnp.sqrt((d * d).mean(0) + 1e-5) * gain + 1).sum()

    return jax.grad(loss, (0, 1)), (normal(3001, 250), normal(250))


@workload(target=1.5)
def histogram(jax, jnp):
    def f(x):
        return jnp.zeros(200, "int32").at[jnp.clip(x * 32, -100, 99).astype("int32") + 100].add(1)

    return f, (normal(1_000_003),)


@workload(target=1.5)
def cheapest_path(jax, jnp):
    def f(costs):
        def step(i, best):
            return best.at[i].set(jnp.minimum(best[i - 1], best[i - 2]) + costs[i])

        return jax.lax.fori_loop(2, 50_001, step, jnp.zeros(50_001))

    return f, (abs(normal(50_001)),)


@workload(target=1.5)
def filter_bank(jax, jnp):
    def f(signal, taps):
        return sum(taps[:, i, None] * signal[i : i + 100_003] for i in range(31))

    return f, (normal(100_033), normal(5, 31))


@workload(target=1.5)
def fourier_sums(jax, jnp):
    def f(time, signal, frequency):
        return abs((signal * jnp.exp(-1j * frequency[:, None] * time)).sum(1))

    return f, (normal(1999), normal(1999), normal(301))


@workload(target=1.5)
def lstm_grad(jax, jnp):
    def loss(weights, inputs):
        def cell(state, x):
            gates = x @ weights[0] + state[0] @ weights[1].T + weights[2]
            enter, keep, new, leave = jnp.split(gates, 4, axis=1)
            memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
            h = jax.nn.sigmoid(leave) * jnp.tanh(memory)
            return (h, memory), h

        return (jax.lax.scan(cell, (jnp.zeros((31, 100)),) * 2, inputs)[1] ** 2).mean()

    weights = [normal(33, 400) / 6, normal(400, 100) / 10, normal(400)]
    return jax.grad(loss), (weights, normal(50, 31, 33))


@workload(target=1.5)
def reservoir_grad(jax, jnp):
    def loss(weights, inputs):
        def cell(h, x):
            return jnp.tanh(h @ weights + x), h

        return jax.lax.scan(cell, inputs[0], inputs)[1].sum()

    return jax.grad(loss), (normal(65, 65) / 20, normal(1001, 65))


@workload(target=1.5)
def conjugate_gradient(jax, jnp):
    def screened_poisson(x):
        padded = jnp.pad(x, 1)
        return 4.1 * x - padded[2:, 1:-1] - padded[:-2, 1:-1] - padded[1:-1, 2:] - padded[1:-1, :-2]

    def step(_, state):
        x, residual, direction, size = state
        image = screened_poisson(direction)
        length = size / jnp.vdot(direction, image)
        residual = residual - length * image
        left = jnp.vdot(residual, residual)
        return x + length * direction, residual, residual + left / size * direction, left

    def solve(b):
        return jax.lax.fori_loop(0, 30, step, (0 * b, b, b, jnp.vdot(b, b)))[0]

    return solve, (normal(255, 255),)


@workload(target=1.5)
def sinkhorn(jax, jnp):
    def f(cost):
        def step(_, potential):
            rows = -jax.nn.logsumexp(potential - cost, axis=1)
            return -jax.nn.logsumexp(rows[:, None] - cost, axis=0)

        return jax.lax.fori_loop(0, 10, step, jnp.zeros(503))

    return f, (9 * abs(normal(401, 503)),)


@workload(target=1.5)
def image_network_grad(jax, jnp):
    def loss(kernels, x):
        layout = ("NHWC", "HWIO", "NHWC")
        for depth, kernel in enumerate(kernels):
            stride = (1 + depth % 2,) * 2
            x = jax.lax.conv_general_dilated(x, kernel, stride, "SAME", dimension_numbers=layout)
            x = jax.nn.silu(x)
        return (x * x).mean()

    kernels = [normal(3, 3, i, o) / (2 * i**0.5) for i, o in pairwise((3, 24, 48, 48, 96))]
    return jax.grad(loss), (kernels, normal(101, 30, 30, 3))


@workload(target=1.5)
def savings_bellman(jax, jnp):
    jax.config.update("jax_enable_x64", True)

    def f(wealth, income, transition):
        spent = 1.01 * wealth[:, None, None] + income[:, None] - wealth
        reward = jnp.where(spent > 0, -1 / spent, -jnp.inf)

        def step(_, value):
            return (reward + 0.96 * (value @ transition.T).T).max(-1)

        return jax.lax.fori_loop(0, 20, step, jnp.zeros((151, 21)))

    transition = np.random.dirichlet(np.ones(21), 21)
    return f, (np.linspace(0.01, 5, 151), np.linspace(0.5, 2, 21), transition)


@workload(target=1.5)
def kalman_filter(jax, jnp):
    jax.config.update("jax_enable_x64", True)

    def f(a, h, observed):
        def step(state, y):
            mean, cov = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(4)
            gain = cov @ h / (h @ cov @ h + 1)
            mean = mean + gain * (y - h @ mean)
            return (mean, cov - gain[:, None] * (h @ cov)), mean

        return jax.lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observed)[1]

    shapes = (4, 4), (4,), (5003,)
    return f, tuple(normal(*shape, dtype="float64") / 3 for shape in shapes)


@workload(target=1.5)
def asian_option(jax, jnp):
    jax.config.update("jax_enable_x64", True)

    def f(shocks):
        paths = 100 * jnp.exp(jnp.cumsum(0.0002 + 0.01 * shocks, 1))
        return jnp.maximum(paths.mean(1) - 101, 0).mean()

    return f, (normal(5003, 251, dtype="float64"),)


@workload(target=1.5)
def circuit_grad(jax, jnp):
    jax.config.update("jax_enable_x64", True)

    def chance(angles):
        state = jnp.zeros((2,) * 12, "complex128").at[(0,) * 12].set(1)
        for gate, angle in enumerate(angles):
            stay, flip = jnp.cos(angle), -1j * jnp.sin(angle)
            turned = jnp.tensordot(jnp.array([[stay, flip], [flip, stay]]), state, (1, gate % 12))
            state = jnp.moveaxis(turned, 0, gate % 12)
        return (abs(state[0]) ** 2).sum()

    return jax.grad(chance), (normal(14, dtype="float64"),)
