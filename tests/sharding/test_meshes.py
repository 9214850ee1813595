"""The number of CPU devices, and what meshes and shardings say without any array."""

import copy
import itertools
import os
import pickle
import subprocess
import sys

import ferrax as fx
import numpy as np
import pytest
from oracle import LIBRARIES, on_both

FLAG = "--xla_force_host_platform_device_count"
SPECS = [(), ("x",), (None, "y"), ("y", "x"), (("x", "y"),), (None, ("y", "x")), ("z", "x")]
both = pytest.mark.parametrize("m", LIBRARIES, ids=lambda m: m.__name__)


def alike(function):
    ours, theirs = on_both(function)
    assert ours == theirs


def printed(script, **variables):
    command = [sys.executable, "-c", f"import os, ferrax as fx\n{script}"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.stdout.split() or done.stderr


def test_the_flag_is_read_whenever_devices_are_listed():
    script = f"""
print(fx.device_count())
x = fx.numpy.ones(2)
os.environ["XLA_FLAGS"] = "{FLAG}=2 --xla_other {FLAG}=5"
print(fx.device_count(), fx.devices()[4])
os.environ["XLA_FLAGS"] = "--xla_other"
print(fx.local_device_count())
fx.config.update("jax_num_cpu_devices", 4)
print(len(fx.devices("cpu")), x.device is fx.devices()[0])
"""
    assert printed(script, XLA_FLAGS=f"--xla_other=1 {FLAG}=3") == [
        "3",
        "5",
        "cpu:4",
        "5",
        "4",
        "True",
    ]


def test_the_option_outranks_the_flag():
    assert printed("print(fx.device_count())", XLA_FLAGS=f"{FLAG}=3", JAX_NUM_CPU_DEVICES="6") == [
        "6"
    ]


def test_a_count_that_is_no_number_is_refused():
    assert f"{FLAG}=many" in printed("fx.devices()", XLA_FLAGS=f"{FLAG}=many")
    with pytest.raises(ValueError, match="at least 1"):
        fx.config.update("jax_num_cpu_devices", 0)


def test_devices():
    alike(lambda m: [(repr(d), d.id, d.platform, d.process_index) for d in m.local_devices()])
    assert pickle.loads(pickle.dumps(fx.devices())) == fx.devices()
    assert fx.get_device("cpu:7") is fx.devices()[7]
    with pytest.raises(ValueError, match="jax_num_cpu_devices"):
        fx.get_device("cpu:8")


def test_meshes():
    def describe(m):
        kinds = m.sharding.AxisType
        meshes = [
            m.make_mesh((4, 2), ("x", "y")),
            m.make_mesh((3,), "x", (kinds.Auto,)),
            m.sharding.Mesh(np.array(m.devices()[::-1]).reshape(2, 4), ["a", "b"]),
            m.sharding.get_mesh(),
        ]
        manual = meshes[0].abstract_mesh.update_axis_types({"y": kinds.Manual})
        assert meshes[0] == m.make_mesh((4, 2), ("x", "y")) != meshes[0].abstract_mesh
        assert meshes[2] != meshes[2].update(meshes[2].devices[::-1])
        texts = [(str(s), repr(s), str(s.abstract_mesh), repr(s.shape), s.size) for s in meshes]
        return texts, meshes[2].device_ids.tolist(), repr(manual), manual.manual_axes

    alike(describe)


def test_which_device_holds_what():
    def describe(m):
        mesh = m.sharding.Mesh(np.array(m.devices()[::-1]).reshape(4, 1, 2), ("x", "z", "y"))
        shardings = [m.NamedSharding(mesh, m.P(*spec)) for spec in SPECS]
        shardings.append(
            m.NamedSharding(mesh.update(mesh.devices.reshape(2, 1, 4)), m.P(("x", "y")))
        )
        shardings.append(m.sharding.SingleDeviceSharding(m.devices()[3]))
        return [
            [(d.id, at) for d, at in s.devices_indices_map((8, 16, 3)).items()]
            + [repr(s), s.shard_shape((8, 16, 3)), s.is_fully_replicated, s.num_devices]
            for s in shardings
        ], [(a == b, a.is_equivalent_to(b, 2)) for a, b in itertools.product(shardings, repeat=2)]

    alike(describe)


def test_the_current_mesh():
    def describe(m):
        mesh, seen = m.make_mesh((4, 2), ("x", "y")), []

        def look():
            seen.append((str(m.sharding.get_mesh()), m.sharding.get_abstract_mesh().axis_names))

        with m.set_mesh(mesh):
            look()
            with m.sharding.use_abstract_mesh(m.sharding.AbstractMesh((8,), ("a",))):
                look()
            look()
        look()
        return seen

    alike(describe)


def test_shardings_can_be_pickled_and_copied():
    mesh = fx.make_mesh((4, 2), ("x", "y"))
    for over in mesh, mesh.abstract_mesh:
        sharding = fx.NamedSharding(over, fx.P("x", unreduced={"y"}))
        for other in pickle.loads(pickle.dumps(sharding)), copy.deepcopy(sharding):
            assert other == sharding != sharding.update(spec=fx.P("x"))
            assert (hash(other), repr(other)) == (hash(sharding), repr(sharding))


@both
@pytest.mark.parametrize(
    "mistake",
    [
        lambda m: m.make_mesh((4, 4), ("x", "y")),
        lambda m: m.make_mesh((4.5j,), ("x",)),
        lambda m: m.sharding.Mesh(m.devices(), (None,)),
        lambda m: m.NamedSharding(m.make_mesh((8,), "x"), m.P("x")).shard_shape((12,)),
        lambda m: m.NamedSharding(m.sharding.AbstractMesh((8,), ("x",)), m.P()).device_set,
        lambda m: m.P("x", unreduced={"x"}),
        lambda m: m.set_mesh(m.sharding.AbstractMesh((8,), ("x",))),
    ],
)
def test_mistakes(m, mistake):
    with pytest.raises(ValueError):
        mistake(m)
