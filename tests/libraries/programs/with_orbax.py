"""orbax: resuming a training run, and saving in the background while buffers are reused."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp

TOLERANCES = {"everyday": 1e-5, "deeper": 0.0}


def everyday():
    optimizer = optax.adam(0.05)
    params = {"w": jnp.linspace(-1, 1, 6).reshape(3, 2), "b": jnp.zeros(2)}
    start = {"params": params, "optimizer": optimizer.init(params), "key": jax.random.key(0)}

    @jax.jit
    def step(state):
        key, use = jax.random.split(state["key"])
        x = jax.random.normal(use, (8, 3))
        loss, grads = jax.value_and_grad(lambda p: jnp.mean((x @ p["w"] + p["b"] - 1) ** 2))(
            state["params"]
        )
        updates, moments = optimizer.update(grads, state["optimizer"])
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "optimizer": moments, "key": key}, loss

    options = ocp.CheckpointManagerOptions(max_to_keep=2, save_interval_steps=2)
    with tempfile.TemporaryDirectory() as folder:
        with ocp.CheckpointManager(folder, options=options) as manager:
            state = start
            for number in range(6):
                state, loss = step(state)
                notes = ocp.args.JsonSave({"loss": float(loss)})
                items = ocp.args.Composite(state=ocp.args.StandardSave(state), notes=notes)
                manager.save(number, args=items)
        with ocp.CheckpointManager(folder, options=options) as manager:
            like = jax.tree.map(ocp.utils.to_shape_dtype_struct, start)
            items = ocp.args.Composite(
                state=ocp.args.StandardRestore(like), notes=ocp.args.JsonRestore()
            )
            found = manager.restore(manager.latest_step(), args=items)
            kept = list(manager.all_steps())
    resumed, _ = step(found.state)
    return kept, found.notes["loss"], state, resumed


def saves_beside_reuse(folder):
    """Each save is still being written when its arrays are donated, updated in place or deleted."""
    bump = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)
    ramp = np.arange(1 << 18) % 100
    tree = {name: jnp.asarray(ramp, name) for name in ("float32", "bfloat16", "int32")}
    ref = jax.new_ref(jnp.asarray(ramp, "float32"))
    with ocp.CheckpointManager(folder) as manager:
        for number in range(3):
            doomed = tree["int32"] * 2
            saved = tree | {"ref": ref[...], "doomed": doomed}
            manager.save(number, args=ocp.args.StandardSave(saved))
            doomed.delete()
            del saved
            for _ in range(5):
                tree = bump(tree)
                ref[...] += 1
        manager.wait_until_finished()
        restored = [manager.restore(number) for number in range(3)]
    # What was restored may be donated too.
    return jax.tree.map(lambda x: np.bincount(np.asarray(x).astype(int)), bump(restored))


def saves_from_threads(folder):
    def round_trip(number):
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(folder / str(number), {"x": jnp.arange(4) * number})
            checkpointer.wait_until_finished()
            return checkpointer.restore(folder / str(number))

    with ThreadPoolExecutor(1) as pool:
        return list(pool.map(round_trip, range(2)))


def restores_in_other_forms(folder):
    weights = jnp.arange(6.0).reshape(2, 3) / 4
    tree = {"w": weights, "t": weights.T, "host": np.arange(3), "count": 3, "none": None}
    sharding = jax.NamedSharding(jax.make_mesh((1,), ("data",)), jax.P("data"))
    like = tree | {
        "w": jax.ShapeDtypeStruct((2, 3), jnp.bfloat16, sharding=sharding),
        "t": jax.ShapeDtypeStruct((4, 2), "float32", sharding=weights.format),
    }
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, tree)
        checkpointer.wait_until_finished()
        padded = checkpointer.restore(folder, like, strict=False)
        shape = checkpointer.metadata(folder).item_metadata["t"].shape
    as_numpy = {"w": ocp.RestoreArgs(restore_type=np.ndarray)}
    part = ocp.args.PyTreeRestore({"w": 0}, restore_args=as_numpy, partial_restore=True)
    return padded, shape, ocp.PyTreeCheckpointer().restore(folder, args=part)


def deeper():
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    parts = [saves_beside_reuse, saves_from_threads, restores_in_other_forms]
    with tempfile.TemporaryDirectory() as folder:
        results = {part.__name__: part(Path(folder, part.__name__)) for part in parts}
    return results, events.count("/jax/orbax/write/start")
