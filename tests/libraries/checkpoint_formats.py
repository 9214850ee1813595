"""Writes one training state in each library's format, or reads it, on whatever `import jax` gives.

python checkpoint_formats.py write=FOLDER read=FOLDER

Reading leaves `read.pickle` in the folder: for each format, the leaves that were read and those
that were meant, or a traceback.
"""

import functools
import pickle
import sys
import traceback
from pathlib import Path

import equinox as eqx
import flax
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import orbax.checkpoint as ocp
import orbax.checkpoint.experimental.v1 as ocp_v1
import safetensors.flax
from flax import nnx
from flax.training import checkpoints

DTYPES = ["bool", "int8", "uint16", "int32", "uint32", "float16", "float32", "complex64"]


def filled(tree, seed):
    """Other numbers in each array, made by NumPy so that both runtimes have the same bits."""
    rng = np.random.default_rng(seed)

    def fill(x):
        if not isinstance(x, jax.Array):
            return x + seed if type(x) in (int, float) else x
        if is_key(x):
            return jax.random.wrap_key_data(fill(jax.random.key_data(x)))
        return jnp.asarray(np.asarray(rng.uniform(-99, 99, x.shape).round(2) % 99).astype(x.dtype))

    return jax.tree.map(fill, tree)


def is_key(x):
    return isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def arrays(seed):
    kinds = {
        np.dtype(d).name: jnp.asarray(np.zeros((2, 3), d)) for d in [*DTYPES, ml_dtypes.bfloat16]
    }
    made = filled({**kinds, "scalar": jnp.asarray(np.float32(0))}, seed)
    # Views, whose elements are not in order in memory.
    views = {"transposed": made["bfloat16"].T, "reversed": made["float32"][:, ::-1]}
    return made | views | {"broadcast": jnp.broadcast_to(made["scalar"], (2, 3))}


def state(seed, keys=True):
    params = {name: arrays(0)[name] for name in ("float32", "bfloat16")}
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1)).init(params)
    rest = {"optimizer": optimizer, "step": 7, "rate": 0.25, "old_key": jax.random.PRNGKey(0)}
    if keys:
        rest |= {"key": jax.random.key(0), "keys": jax.random.split(jax.random.key(0), (2, 3))}
    return filled(rest, seed) | {"arrays": arrays(seed)}


def abstract(tree):
    return jax.tree.map(ocp.utils.to_shape_dtype_struct, tree)


def on_a_mesh(seed):
    sharding = jax.NamedSharding(jax.make_mesh((1,), ("data",)), jax.P())
    return jax.device_put(arrays(seed), sharding)


@functools.cache
def nnx_layers():
    rngs = nnx.Rngs(0)
    linear = nnx.Linear(2, 3, param_dtype=jnp.bfloat16, rngs=rngs)
    return nnx.Sequential(linear, nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))


def nnx_state(seed):
    return filled(nnx.state(nnx_layers()), seed)


def equinox_model(seed):
    layer = eqx.nn.Linear(2, 3, dtype=jnp.bfloat16, key=jax.random.key(0))
    return filled((layer, eqx.nn.Dropout(0.5)), seed), state(seed, keys=False)


def save_standard(path, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)


def save_managed(path, tree):
    with ocp.CheckpointManager(path) as manager:
        manager.save(3, args=ocp.args.Composite(state=ocp.args.StandardSave(tree)))


def load_managed(path, like):
    with ocp.CheckpointManager(path) as manager:
        wanted = ocp.args.Composite(state=ocp.args.StandardRestore(abstract(like)))
        return manager.restore(manager.latest_step(), args=wanted).state


def load_standard(path, like):
    return ocp.StandardCheckpointer().restore(path, abstract(like))


def load_as_saved(path, like):
    return ocp.PyTreeCheckpointer().restore(path)


# The tree for a seed, how to save one, and how to load one that is like another.
FORMATS = {
    "orbax_standard": (state, save_standard, load_standard),
    "orbax_manager": (state, save_managed, load_managed),
    "orbax_nnx": (nnx_state, save_standard, load_standard),
    "orbax_without_a_target": (arrays, ocp.PyTreeCheckpointer().save, load_as_saved),
    "orbax_on_a_mesh": (on_a_mesh, save_standard, load_as_saved),
    "orbax_v1": (state, ocp_v1.save, lambda path, like: ocp_v1.load(path, abstract(like))),
    "flax_serialization": (
        functools.partial(state, keys=False),
        lambda path, tree: path.write_bytes(flax.serialization.to_bytes(tree)),
        lambda path, like: flax.serialization.from_bytes(like, path.read_bytes()),
    ),
    "flax_checkpoints": (
        functools.partial(state, keys=False),
        lambda path, tree: checkpoints.save_checkpoint(path, tree, step=2),
        checkpoints.restore_checkpoint,
    ),
    "equinox": (
        equinox_model,
        lambda path, tree: eqx.tree_serialise_leaves(path.with_suffix(".eqx"), tree),
        lambda path, like: eqx.tree_deserialise_leaves(path.with_suffix(".eqx"), like),
    ),
    "safetensors": (
        arrays,
        lambda path, tree: safetensors.flax.save_file(tree, path),
        lambda path, like: safetensors.flax.load_file(path),
    ),
}


def leaves(tree):
    """The dtype's name and the elements of each leaf, by its path."""
    return {
        jax.tree_util.keystr(path): (
            str(getattr(x, "dtype", type(x).__name__)),
            np.asarray(jax.random.key_data(x) if is_key(x) else x).tolist(),
        )
        for path, x in jax.tree.leaves_with_path(tree)
    }


def write(folder):
    folder.mkdir()
    for name, (make, save, _) in FORMATS.items():
        try:
            save(folder / name, make(1))
        except Exception:
            (folder / f"{name}.error").write_text(traceback.format_exc())


def read(folder):
    results = {}
    for name, (make, _, load) in FORMATS.items():
        failure = folder / f"{name}.error"
        try:
            results[name] = leaves(load(folder / name, make(2))), leaves(make(1))
        except Exception:
            results[name] = failure.read_text() if failure.exists() else traceback.format_exc()
    (folder / "read.pickle").write_bytes(pickle.dumps((jax.__name__, results)))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        action, _, where = argument.partition("=")
        {"write": write, "read": read}[action](Path(where))
