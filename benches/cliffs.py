"""Transforms, searches, scans and scatters: `python versus_jax.py --workloads cliffs.py`.

Each has a shape of work that plain loop fusion serves badly. Those in float64 come last, since they
switch 64-bit types on for the rest of the process.
"""

import numpy as np
from versus_jax import workload


def normal(*shape, dtype="float32"):
    return np.random.normal(size=shape).astype(dtype)


def whole(bound, *shape):
    return np.random.randint(0, bound, shape, "int32")


@workload(target=1.5, name="qubits_10", qubits=10, layers=3)
@workload(target=1.5, name="qubits_15", qubits=15, layers=2)
@workload(target=1.5, name="qubits_20", qubits=20, layers=1)
@workload(target=1.5, name="qubits_11_grad", qubits=11, layers=2, grad=True)
@workload(target=1.5, name="qubits_17_grad", qubits=17, layers=1, grad=True)
def state_vector(jax, jnp, qubits, layers, grad=False):
    def apply(gate, state, wires):
        count = len(wires)
        turned = jnp.tensordot(gate, state, (tuple(range(count, 2 * count)), wires))
        return jnp.moveaxis(turned, tuple(range(count)), wires)

    def energy(angles, coupling):
        state = jnp.zeros((2,) * qubits, "complex64").at[(0,) * qubits].set(1)
        for layer in angles:
            for wire, angle in enumerate(layer):
                stay, flip = jnp.cos(angle), -1j * jnp.sin(angle)
                state = apply(jnp.array([[stay, flip], [flip, stay]]), state, (wire,))
            for wire in range(qubits - 1):
                state = apply(coupling, state, (wire, wire + 1))
        chances = (state * state.conj()).real
        return chances.reshape(512, -1).sum(1) @ jnp.arange(512.0)

    coupling = np.linalg.qr(normal(4, 4) + 1j * normal(4, 4))[0].reshape(2, 2, 2, 2)
    return jax.grad(energy) if grad else energy, (normal(layers, qubits), coupling)


def recurrence(jax, decay, drive, axis=0):
    def combine(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    return jax.lax.associative_scan(combine, (decay, drive), axis=axis)[1]


@workload(target=1.5, name="selective_scan_grad", shape=(3, 501, 48, 16), axis=1)
@workload(target=1.5, name="gated_scan_grad", shape=(2003, 96), axis=0)
@workload(target=1.5, name="long_scan_grad", shape=(100_003,), axis=0)
@workload(target=1.5, name="row_scan_grad", shape=(37, 3001), axis=1)
def scan_grad(jax, jnp, shape, axis):
    def loss(gate, drive):
        return (recurrence(jax, jax.nn.sigmoid(gate), drive, axis) ** 2).mean()

    return jax.grad(loss, (0, 1)), (normal(*shape), normal(*shape))


@workload(target=1.5)
def diagonal_ssm_grad(jax, jnp):
    def loss(weights, inputs):
        rate, phase, enter, leave = weights
        decay = jnp.exp(-jnp.exp(rate) + 1j * phase)

        def layer(u):
            drive = u @ enter[0] + 1j * (u @ enter[1])
            states = recurrence(jax, jnp.broadcast_to(decay, drive.shape), drive)
            return states.real @ leave[0] - states.imag @ leave[1]

        return (jax.vmap(layer)(inputs) ** 2).mean()

    weights = normal(60) - 2, normal(60), normal(2, 24, 60), normal(2, 60, 24)
    return jax.grad(loss), (weights, normal(5, 784, 24))


def vorticity(jax, jnp, n, dtype):
    def f(field):
        ky, kx = jnp.fft.fftfreq(n, 1 / n)[:, None], jnp.fft.rfftfreq(n, 1 / n)
        squared = kx**2 + ky**2

        def step(w, _):
            stream = w / jnp.maximum(squared, 1)
            parts = 1j * ky * stream, -1j * kx * stream, 1j * kx * w, 1j * ky * w
            u, v, wx, wy = (jnp.fft.irfft2(part, (n, n)) for part in parts)
            advection = jnp.fft.rfft2(u * wx + v * wy) * (squared < (n / 3) ** 2)
            return (w - 0.01 * advection) / (1 + 1e-5 * squared), None

        return jnp.fft.irfft2(jax.lax.scan(step, jnp.fft.rfft2(field), length=10)[0], (n, n))

    return f, (normal(n, n, dtype=dtype),)


def kuramoto(jax, jnp, n, dtype):
    def f(u):
        k = jnp.fft.rfftfreq(n, 20 / n)
        growth = jnp.exp(0.01 * (k**2 - k**4))

        def step(v, _):
            return growth * (v - 0.005j * k * jnp.fft.rfft(jnp.fft.irfft(v, n) ** 2)), None

        return jnp.fft.irfft(jax.lax.scan(step, jnp.fft.rfft(u), length=500)[0], n)

    return f, (normal(n, dtype=dtype),)


def schroedinger(jax, jnp, shape, dtype):
    def f(field, kinetic):
        def step(_, psi):
            psi = psi * jnp.exp(0.01j * (psi.real**2 + psi.imag**2))
            return jnp.fft.ifftn(jnp.fft.fftn(psi) * drift)

        drift = jnp.exp(1j * kinetic)
        return jax.lax.fori_loop(0, 5, step, field + 0j).real

    return f, (normal(*shape, dtype=dtype), normal(*shape, dtype=dtype))


workload(1.5, "vorticity_64", n=64, dtype="float32")(vorticity)
workload(1.5, "vorticity_250", n=250, dtype="float32")(vorticity)
workload(1.5, "kuramoto_384", n=384, dtype="float32")(kuramoto)
workload(1.5, "schroedinger_3d", shape=(48, 40, 36), dtype="float32")(schroedinger)
workload(1.5, "schroedinger_primes", shape=(101, 211), dtype="float32")(schroedinger)
workload(1.5, "schroedinger_line", shape=(1 << 17,), dtype="float32")(schroedinger)


@workload(target=1.5)
def long_convolution_grad(jax, jnp):
    def loss(taps, x):
        spectrum = jnp.fft.rfft(x, 2000, axis=1) * jnp.fft.rfft(taps, 2000, axis=0)
        return jnp.tanh(jnp.fft.irfft(spectrum, axis=1)[:, :1000]).mean()

    return jax.grad(loss, (0, 1)), (normal(1000, 50) / 30, normal(6, 1000, 50))


@workload(target=1.5, name="interp", queries=(300_007,), knots=(1001,))
@workload(target=1.5, name="interp_mapped", queries=(301, 1003), knots=(301, 200))
@workload(target=1.5, name="interp_mapped_points", queries=(20_011,), knots=(20_011, 33))
def interp(jax, jnp, queries, knots):
    f = jax.vmap(jnp.interp) if len(knots) > 1 else jnp.interp
    return f, (normal(*queries), np.sort(normal(*knots)), normal(*knots))


@workload(target=1.5, name="search", queries=(200_003,), knots=(100_003,))
@workload(target=1.5, name="search_mapped", queries=(101, 2003), knots=(101, 2003))
def search(jax, jnp, queries, knots):
    f = jax.vmap(jnp.searchsorted) if len(knots) > 1 else jnp.searchsorted
    return f, (np.sort(normal(*knots)), normal(*queries))


@workload(target=1.5)
def endogenous_grid(jax, jnp):
    def f(assets, income, transition):
        def step(_, spent):
            wanted = (0.97 * transition @ spent**-2) ** -0.5
            cash = 1.02 * assets + income[:, None]
            return jax.vmap(jnp.interp)(cash, wanted + assets, wanted)

        return jax.lax.fori_loop(0, 100, step, 0.1 * assets + income[:, None])

    grids = np.linspace(0, 20, 500), np.linspace(0.5, 2, 7), np.random.dirichlet(np.ones(7), 7)
    return f, tuple(grid.astype("float32") for grid in grids)


@workload(target=1.5)
def long_argsort(jax, jnp):
    return jnp.argsort, (normal(500_009),)


@workload(target=1.5)
def weighted_histogram(jax, jnp):
    return lambda x, w: jnp.histogram(x, 77, (-3, 3), w)[0], (normal(700_001), normal(700_001))


@workload(target=1.5)
def segment_maxima(jax, jnp):
    def f(x, segments):
        return jnp.full(3001, -9.0).at[segments].max(x)

    return f, (normal(900_001), whole(3001, 900_001))


@workload(target=1.5)
def message_passing(jax, jnp):
    def f(nodes, senders, receivers):
        return jnp.zeros_like(nodes).at[receivers].add(nodes[senders])

    return f, (normal(10_007, 48), whole(10_007, 120_011), whole(10_007, 120_011))


@workload(target=1.5)
def cloud_in_cell(jax, jnp):
    def f(position):
        cell = jnp.floor(position).astype("int32")
        part, grid = position - cell, jnp.zeros((129, 129))
        for i, j in np.ndindex(2, 2):
            weight = abs(1 - i - part[:, 0]) * abs(1 - j - part[:, 1])
            grid = grid.at[cell[:, 0] + i, cell[:, 1] + j].add(weight)
        return grid

    return f, (np.random.uniform(0, 127.9, (300_007, 2)).astype("float32"),)


@workload(target=1.5, name="vorticity_f64", build=vorticity, n=192)
@workload(target=1.5, name="kuramoto_f64", build=kuramoto, n=1000)
@workload(target=1.5, name="schroedinger_f64", build=schroedinger, shape=(256, 256))
def in_float64(jax, jnp, build, **options):
    jax.config.update("jax_enable_x64", True)
    return build(jax, jnp, dtype="float64", **options)
