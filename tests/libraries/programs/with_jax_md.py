"""Molecular dynamics with jax-md."""

import jax
import jax.numpy as jnp
import numpy as np
from jax_md import energy, minimize, partition, quantity, simulate, space

TOLERANCES = {"everyday": 1e-4, "deeper": 1e-4}


def lattice(side, spacing):
    """Particles near the points of a square grid, and the size of their box."""
    grid = np.indices((side, side)).reshape(2, -1).T + 0.5
    noise = np.random.default_rng(0).uniform(-0.05, 0.05, grid.shape)
    return jnp.asarray((grid + noise) * spacing, "float32"), side * spacing


def run(step, state, count):
    return jax.lax.fori_loop(0, count, lambda _, state: step(state), state)


def everyday():
    """Minimisation, and three kinds of dynamics, in a periodic box."""
    positions, box = lattice(4, 1.1)
    displacement, shift = space.periodic(box)
    soft = energy.soft_sphere_pair(
        displacement, species=np.arange(16) % 2, sigma=np.array([[1.2, 1.3], [1.3, 1.4]], "f")
    )

    @jax.jit
    def simulations(positions, key):
        start, step = minimize.fire_descent(soft, shift)
        results = {"fire": soft(run(step, start(positions), 20).position)}
        for name, (start, step) in {
            "nve": simulate.nve(soft, shift, 0.01),
            "nvt": simulate.nvt_nose_hoover(soft, shift, 0.01, 0.1, chain_steps=1, sy_steps=1),
            "langevin": simulate.nvt_langevin(soft, shift, 0.01, 0.1),
        }.items():
            extra = {"kT": 0.1} if name == "nve" else {}
            state = run(step, start(key, positions, **extra), 20)
            results[name] = state.position, quantity.temperature(momentum=state.momentum)
        return results

    return simulations(positions, jax.random.PRNGKey(0))


def deeper():
    """Neighbour lists over cells, their overflow, and a gradient through a trajectory."""
    positions, box = lattice(8, 1.15)
    displacement, shift = space.periodic(box)
    lists, potential = energy.lennard_jones_neighbor_list(
        displacement, box, r_onset=1.5, r_cutoff=2.0, dr_threshold=0.05, format=partition.Sparse
    )
    neighbours = lists.allocate(positions)

    def final_energy(sigma):
        start, step = simulate.nve(potential, shift, 0.005)
        state = start(jax.random.key(1), positions, 1.0, neighbor=neighbours, sigma=sigma)

        def advance(carry, _):
            state, near = carry
            state = step(state, neighbor=near, sigma=sigma)
            return (state, near.update(jax.lax.stop_gradient(state.position))), None

        (state, near), _ = jax.lax.scan(advance, (state, neighbours), length=10)
        return potential(state.position, neighbor=near), (state.position, near.idx)

    crowded = jax.jit(lambda x: neighbours.update(x).did_buffer_overflow)
    return {
        "first": neighbours.idx,
        "trajectory": jax.jit(jax.value_and_grad(final_energy, has_aux=True))(1.0),
        "overflow": [crowded(positions), crowded(positions / 3)],
    }
