"""What checkpointing and logging libraries ask about the process, its devices and its options."""

import copy
import importlib
import pickle

import numpy as np
import pytest
from oracle import on_both, uniform
from test_alias import output

X = uniform(2, 3)


def part(m, name):
    return importlib.import_module(f"{m.__name__}.{name}")


def assert_alike(function):
    ours, theirs = on_both(function, X)
    assert repr(ours) == repr(theirs)


def test_listeners_hear_their_kind_of_event_until_they_leave():
    def run(m, _):
        heard, monitoring = [], m.monitoring

        def listen(event, *values, **labels):
            heard.append((event, values, labels))

        def record():
            monitoring.record_event("a", label=1)
            monitoring.record_event_duration_secs("b", 0.5)
            monitoring.record_event_time_span("c", 1.0, 2.0)
            monitoring.record_scalar("d", 3)

        for kind in ("event", "event_duration_secs", "event_time_span", "scalar"):
            getattr(monitoring, f"register_{kind}_listener")(listen)
            record()
            getattr(monitoring, f"unregister_{kind.removesuffix('_secs')}_listener")(listen)
        record()
        return heard

    assert_alike(run)


def test_one_process_gathers_and_broadcasts():
    def run(m, x):
        utils = part(m, "experimental.multihost_utils")
        utils.sync_global_devices("here")
        tree = {"x": x, "number": 1.0}
        gathered = [utils.process_allgather(tree, tiled) for tiled in (False, True)]
        return gathered, utils.broadcast_one_to_all(tree), m.distributed.is_initialized()

    assert_alike(run)


def test_a_format_stands_for_its_sharding():
    def run(m, x):
        layout = part(m, "experimental.layout")
        put = m.device_put(np.asarray(x), layout.Format(None, x.sharding))
        struct = m.ShapeDtypeStruct.like(put).update(shape=(4, 4))
        return x.format, put, struct.shape, struct.sharding, m.ShapeDtypeStruct((), "i4").format

    assert_alike(run)


def test_a_device_has_a_backend_and_a_memory():
    def run(m, x):
        backend = part(m, "extend.backend").get_backend()
        memory = x.device.addressable_memories()[0]
        return backend.platform, backend.devices(), x.device.client == backend, memory.kind

    assert_alike(run)


def test_a_sharding_is_updated():
    def run(m, _):
        types = m.sharding.AxisType.Auto, m.sharding.AxisType.Explicit
        mesh = m.make_mesh((1, 1), ("x", "y"), types)
        sharding = m.NamedSharding(mesh, m.P("x")).update(spec=[None, "y"])
        axes = mesh.shape_tuple, mesh.auto_axes, mesh.explicit_axes, mesh.device_ids.tolist()
        return sharding.with_memory_kind("device"), sharding.spec.update(partitions=["x"]), axes

    assert_alike(run)


def test_a_partition_spec_reads_like_a_tuple_but_is_none():
    def run(m, _):
        spec = m.P("x", ["y"], (), ("a", "b"))
        sums = spec + m.P("z"), spec + ("z",), ("z",) + spec  # noqa: RUF005
        same = spec == copy.deepcopy(spec) == pickle.loads(pickle.dumps(spec))
        return isinstance(spec, tuple), [*spec], spec[1:], spec.index(("y",)), sums, same

    assert_alike(run)


@pytest.mark.parametrize(
    "start",
    ["jax.config.parse_flags_with_absl(); main()", "jax.config.config_with_absl(); app.run(main)"],
)
def test_absl_flags_set_options(start):
    source = f"""
        import sys, jax
        from absl import app
        sys.argv[1:] = ["--jax_enable_x64", "--jax_numpy_rank_promotion=raise"]
        main = lambda *_: print(jax.numpy.ones(1).dtype, jax.config.jax_numpy_rank_promotion)
        {start}
    """
    assert output(source, "1") == "float64 raise"
