"""Shardings of arrays: how they are set, read and carried along, beside JAX."""

import copy
import importlib
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import LIBRARIES, assert_same, on_both, uniform

X, W = uniform(8, 4), uniform(4, 6)
both = pytest.mark.parametrize("m", LIBRARIES, ids=lambda m: m.__name__)
kinds = pytest.mark.parametrize("kind", ["Auto", "Explicit"])


def mesh_of(m, kind="Auto"):
    return m.make_mesh((4, 2), ("x", "y"), (m.sharding.AxisType[kind],) * 2)


def named(m, *spec, kind="Auto"):
    return m.NamedSharding(mesh_of(m, kind), m.P(*spec))


def put(m, x, *spec):
    return m.device_put(x, m.P(*spec))


def whereabouts(m, x):
    indices = x.sharding.devices_indices_map(x.shape)
    held = sorted((device.id, str(index)) for device, index in indices.items())
    return type(x.sharding).__name__, held, x.committed, str(m.typeof(x))


def assert_placed_alike(function, kind=None):
    """`function(library)` gives equal arrays, laid out alike, under a mesh of this kind."""

    def run(m):
        with m.set_mesh(kind and mesh_of(m, kind)):
            results = function(m)
        return results, [whereabouts(m, x) for x in m.tree.leaves(results)]

    (ours, our_places), (theirs, their_places) = on_both(run)
    assert our_places == their_places
    assert_same(ours, theirs)


def operations(m, x, w):
    np_, product = m.numpy, x @ w
    return [
        np_.sin(x) + 1, x.T, x.sum(1), x.sum(), x.argmax(1), product, x.reshape(4, 2, 4), x[:, :2],
        x[:, None], np_.concatenate([x, x], 1), np_.where(x > 0, x, 0), m.nn.softmax(x),
        np_.einsum("ij,jk->ki", x, w), np_.cumsum(x, 1), np_.sort(x, 1),
        m.nn.one_hot(x.argmax(1), 3), x.astype("int32"), np_.stack([x, x]),
        np_.pad(x, ((0, 0), (1, 1))),
    ]  # fmt: skip


@kinds
@pytest.mark.parametrize("jitted", [False, True])
def test_results_are_divided_as_their_operands_are(kind, jitted):
    def run(m):
        def function(x, w):
            return operations(m, x, w)

        return (m.jit(function) if jitted else function)(put(m, X, "x"), put(m, W, None, "y"))

    assert_placed_alike(run, kind)


@kinds
def test_shardings_pass_through_transformations_and_control_flow(kind):
    def run(m):
        x, w = put(m, X, "x"), put(m, W, None, "y")

        def loss(w, x):
            return m.numpy.tanh(x @ w).mean()

        return [
            m.grad(loss, (0, 1))(w, x),
            m.jit(m.value_and_grad(m.checkpoint(loss), (0, 1)))(w, x),
            m.jvp(m.numpy.sin, (x,), (x,)),
            m.vmap(lambda row: row * row.sum())(x),
            m.vmap(m.numpy.cos, 1, 0)(x),
            m.lax.scan(lambda c, _: (c * 2, c.sum(1)), x, length=3),
            m.lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] + 1), (0, x))[1],
            m.jit(lambda x: m.lax.cond(x.sum() > 0, m.numpy.sin, m.numpy.cos, x))(x),
            m.jit(lambda x: x + 1, donate_argnums=0)(x * 2),
        ]

    assert_placed_alike(run, kind)


@pytest.mark.parametrize("is_spread", [False, True])
def test_gradients_go_back_across_devices(is_spread):
    def run(m):
        first, second = m.devices()[0], m.devices()[5]
        if is_spread:
            halves = m.devices()[:4], m.devices()[4:]
            first, second = (m.NamedSharding(m.sharding.Mesh(x, "x"), m.P("x")) for x in halves)

        def loss(a, b):
            return (m.numpy.sin(m.device_put(m.jit(m.numpy.square)(a), second)) * b).sum()

        arguments = m.device_put(X, first), m.device_put(X, second)
        gradients = m.grad(loss, (0, 1))(*arguments)
        return [x - gradient for x, gradient in zip(arguments, gradients, strict=True)]

    assert_placed_alike(run)


def test_specs_are_spelled_as_jax_spells_them():
    def run(m):
        def hint(sharding):
            return m.jit(lambda x: m.lax.with_sharding_constraint(2 * x, sharding))

        long = named(m, "x", None)
        mixed = m.make_mesh((4, 2), ("x", "y"), tuple(m.sharding.AxisType)[1::-1])
        results = [
            hint(long)(X),
            hint(long)(m.device_put(X, long)),
            m.jit(m.numpy.sin, out_shardings=long)(X),
            m.device_put(X, long) + 1,
            m.device_put(X, named(m, "x", kind="Explicit")) + 1,
        ]
        with m.set_mesh(mixed):
            both = hint(m.P("y"))(put(m, X, "x"))
        return [tuple(x.sharding.spec) for x in results], both.sharding.spec[0]

    ours, theirs = on_both(run)
    assert ours == theirs


def test_maps_over_devices_label_their_results():
    def run(m):
        x = m.device_put(X, named(m, "x"))
        specs = {"in_specs": m.P("x", "y"), "out_specs": m.P("y", "x")}
        swap = m.shard_map(m.numpy.sin, mesh=mesh_of(m), **specs)
        gradient = m.jit(m.grad(lambda x: swap(x).sum()))(X)
        return swap(x), m.jit(swap)(x), gradient, m.pmap(m.numpy.sin)(X[:4])

    assert_placed_alike(run)


def test_a_convolution_keeps_its_batch_and_features_divided():
    def run(m):
        x, w = put(m, uniform(8, 5, 5, 3), "x"), put(m, uniform(2, 2, 3, 4), None, None, None, "y")
        numbers = "NHWC", "HWIO", "NHWC"
        return m.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers)

    assert_placed_alike(run, "Auto")


def test_jit_and_constraints_lay_arrays_out():
    def run(m):
        rows, columns = named(m, "x"), named(m, None, "y")
        constrain, x = m.lax.with_sharding_constraint, m.device_put(X, rows)

        def scale(x, n, tree):
            return x * n, tree["a"] + 1

        return [
            m.jit(m.numpy.sin, out_shardings=columns)(x),
            m.jit(m.numpy.sin, in_shardings=columns)(X),
            m.jit(m.numpy.sin)(X),
            m.jit(scale, static_argnums=1, in_shardings=[rows, columns])(X, 2, {"a": X}),
            m.jit(lambda x: (x, x.T), out_shardings=(columns, None))(x),
            m.jit(lambda: m.numpy.ones((8, 4)), out_shardings=rows)(),
            m.jit(m.numpy.sin, out_shardings=m.sharding.SingleDeviceSharding(m.devices()[3]))(X),
            m.jit(lambda x: constrain(x, columns) + 1)(X),
            m.jit(lambda x: constrain(x, named(m, m.P.UNCONSTRAINED, "y")) + 1)(x),
            m.jit(lambda x: constrain(x, rows) + 1)(X[:3]),
            m.jit(m.vmap(lambda x: constrain(x, named(m, "y"))))(x),
            m.jit(m.grad(lambda x: (constrain(x, columns) ** 2).sum()))(X),
            constrain({"a": X, "b": x}, columns),
        ]

    assert_placed_alike(run)


def test_out_sharding_lays_a_result_out():
    def run(m):
        np_, key, rows = m.numpy, m.random.key(0), m.P("x")
        x, w = put(m, X, None, "y"), put(m, W, "y")
        return [
            np_.zeros((8, 2), out_sharding=rows),
            np_.arange(8, out_sharding=rows),
            np_.ones_like(x, out_sharding=rows),
            np_.zeros_like(x),
            m.jit(np_.ones_like)(x),
            np_.array(X, out_sharding=rows),
            np_.asarray(X, "int32", out_sharding=rows),
            np_.dot(x, w, out_sharding=rows),
            np_.matmul(x, w, out_sharding=rows),
            np_.einsum("ij,jk", x, w, out_sharding=rows),
            m.lax.dot(x, w, out_sharding=rows),
            x.reshape(32, out_sharding=rows),
            np_.broadcast_to(X[0], (8, 4), out_sharding=rows),
            x.at[np.arange(4)].get(out_sharding=rows),
            x.at[0].set(1, out_sharding=rows),
            m.random.normal(key, (8, 2), out_sharding=rows),
            m.random.permutation(key, 8, out_sharding=rows),
            m.random.poisson(key, 3.0, (8,), out_sharding=rows),
            m.random.geometric(key, 0.5, (8,), out_sharding=rows),
            m.nn.initializers.lecun_normal()(key, (8, 2), out_sharding=rows),
            m.reshard(x, m.P("y", "x")),
        ]

    assert_placed_alike(run, "Explicit")


def test_device_arguments_take_shardings_and_any_device():
    def run(m):
        np_, rows, third = m.numpy, named(m, "x"), m.devices()[2]
        x = m.device_put(X, rows)
        with m.default_device(third):
            new = [np_.ones(2), np_.asarray(X), m.jit(np_.sin)(X), m.device_put(X, m.devices()[0])]
        return [
            *new, new[0] + 1, np_.ones((8, 2), device=rows), np_.asarray(X, device=rows),
            np_.zeros_like(x), np_.zeros_like(x, shape=3), x.to_device(third) * 2, copy.deepcopy(x),
            pickle.loads(pickle.dumps(x)), m.device_put(x, m.devices()[0]) + 1, m.device_put(x),
        ]  # fmt: skip

    assert_placed_alike(run)


@pytest.mark.parametrize("spec", [(), ("x",), ("y", "x"), (None, ("y",)), (("y", "x"),)])
def test_shards_are_jaxs_and_make_the_array_again(spec):
    def run(m):
        sharding = named(m, *spec)
        x = m.device_put(X, sharding)
        shards, parts = x.addressable_shards, [s.data for s in x.addressable_shards]
        assert x.sharding == x.device == sharding
        assert x.devices() == set(m.devices())
        for again in (
            m.make_array_from_single_device_arrays(X.shape, sharding, parts[::-1]),
            m.make_array_from_callback(X.shape, sharding, X.__getitem__),
            m.make_array_from_process_local_data(sharding, X),
        ):
            assert again.sharding == sharding
            np.testing.assert_array_equal(again, X)
        facts = [(s.device.id, s.data.device.id, s.index, s.replica_id) for s in shards]
        return facts, [part.tolist() for part in parts], x.addressable_data(5).tolist()

    ours, theirs = on_both(run)
    assert ours == theirs


def test_the_shards_of_an_unreduced_array_are_terms_of_its_sum():
    sharding = fx.NamedSharding(mesh_of(fx, "Explicit"), fx.P("x", None, unreduced={"y"}))
    x = fx.device_put(X, sharding)
    parts = [shard.data for shard in x.addressable_shards]
    assert str(fx.typeof(x)) == "float32[8@x,4]{U:y}"
    np.testing.assert_array_equal(np.add(parts[2], np.asarray(parts[3])), X[2:4])
    np.testing.assert_array_equal(
        fx.make_array_from_single_device_arrays(X.shape, sharding, parts), X
    )


def test_the_one_processs_arrays_are_the_global_ones():
    def run(m):
        hosts = importlib.import_module(f"{m.__name__}.experimental.multihost_utils")
        specs = m.P("x"), m.P()
        arrays = hosts.host_local_array_to_global_array((X, W), mesh_of(m), specs)
        return arrays, hosts.global_array_to_host_local_array(arrays, mesh_of(m), specs)

    assert_placed_alike(run)


def test_copies_that_differ_make_no_array():
    parts = [fx.device_put(np.float32([device.id]), device) for device in fx.devices()]
    with pytest.raises(ValueError, match="on cpu:1 differs"):
        fx.make_array_from_single_device_arrays((4,), named(fx, "x"), parts)


def test_the_types_of_mesh_axes_can_change_for_a_function():
    def run(m):
        seen = []

        def add(a, b):
            seen.append((str(m.typeof(a)), str(m.sharding.get_abstract_mesh().axis_types)))
            return a + b

        def outer(x):
            loose = m.sharding.auto_axes(add, out_sharding=m.P(None, "x"))(x, x.T)
            half = m.sharding.auto_axes(add, axes="y")(x, x, out_sharding=m.P("x"))
            return loose, half

        x = put(m, X[:4], "x", "y")
        results = outer(x), m.jit(outer)(x), m.jit(m.grad(lambda x: outer(x)[0].sum()))(x)
        with m.set_mesh(mesh_of(m)):
            firm = m.sharding.explicit_axes(add, in_sharding=(m.P("y"), m.P("y")))
            results += (m.jit(firm)(put(m, X, "x"), X),)
        assert {*seen} == {
            ("float32[4,4]", "(Auto, Auto)"),
            ("float32[4@x,4]", "(Explicit, Auto)"),
            ("float32[8@y,4]", "(Explicit, Explicit)"),
        }
        return results

    assert_placed_alike(run, "Explicit")


def test_a_trace_depends_on_the_mesh_and_on_explicit_axes_alone():
    seen = []
    f = fx.jit(lambda x: seen.append((str(x.aval), fx.sharding.get_abstract_mesh().size)) or x)
    auto = [named(fx, "x"), named(fx, None, "y"), fx.devices()[3]]
    explicit = [named(fx, "x", kind="Explicit"), named(fx, "y", kind="Explicit")]
    for place in auto + explicit:
        x = fx.device_put(X, place)
        assert whereabouts(fx, f(x)) == whereabouts(fx, x)
    with fx.set_mesh(mesh_of(fx)):
        f(X), f(X)
    assert f(X).sharding == fx.sharding.SingleDeviceSharding(fx.devices()[0])
    types = "float32[8,4]", "float32[8@x,4]", "float32[8@y,4]"
    assert seen == [*((ty, 0) for ty in types), (types[0], 8)]


def test_shardings_change_no_code():
    fx.jit(lambda x: jnp.tanh(x @ W).sum(1))(X)
    before = fx.stats()["compiles"]
    constrain = fx.lax.with_sharding_constraint
    f = fx.jit(lambda x: constrain(jnp.tanh(x @ W), named(fx, "x")).sum(1))
    assert f(fx.device_put(X, named(fx, "y"))).sharding.spec == fx.P("x")
    assert fx.stats()["compiles"] == before


def test_lowering_knows_where_arguments_and_results_are():
    def run(m):
        struct = m.ShapeDtypeStruct(X.shape, X.dtype, sharding=named(m, "x"))
        typed = m.ShapeDtypeStruct(X.shape, X.dtype, sharding=named(m, "x", kind="Explicit"))
        compiled = m.jit(lambda x: x.T * 2).lower(struct).compile()
        shardings = [
            compiled.input_shardings[0][0],
            compiled.output_shardings,
            compiled(m.device_put(X, struct.sharding)).sharding,
            m.jit(m.numpy.sin, out_shardings=named(m, "y")).eval_shape(X).sharding,
            m.eval_shape(m.numpy.transpose, typed).sharding,
        ]
        return [tuple(sharding.spec) for sharding in shardings]

    ours, theirs = on_both(run)
    assert ours == theirs


def test_a_ref_and_a_saved_model_take_sharded_arrays(tmp_path):
    x = fx.device_put(X, named(fx, "x"))
    ref = fx.new_ref(x)
    ref[...] += 1
    assert ref[...].sharding == x.sharding

    def double(x):
        return fx.lax.with_sharding_constraint(2 * x, named(fx, None, "y"))

    program = fx.trace_program(double, X)
    fx.save_inference_model(tmp_path / "m", program.feed_vars, program.fetch_vars, program=program)
    np.testing.assert_array_equal(fx.load_inference_model(tmp_path / "m")[0](x), 2 * X)


@both
def test_what_cannot_be_laid_out_is_refused(m):
    a, b = (m.device_put(X, device) for device in m.devices()[:2])
    for refused in (
        lambda: a + b,
        lambda: m.jit(m.numpy.add)(a, b),
        lambda: m.device_put(X[:3], named(m, "x")),
        lambda: m.device_put(X[0], named(m, "x", "y")),
        lambda: m.device_put(X, m.P("x")),
        lambda: m.jit(m.numpy.sin, out_shardings=named(m, "x"))(X[:3]),
        lambda: m.jit(m.numpy.sin, in_shardings=(None, named(m, "x")))(X),
        lambda: m.make_array_from_callback(X.shape, named(m, "x"), lambda _: X),
    ):
        with pytest.raises(ValueError):
            refused()


@both
def test_explicit_shardings_must_decide_a_result(m):
    with m.set_mesh(mesh_of(m, "Explicit")):
        x, y = put(m, X[:4], "x"), put(m, X[:4], None, "x")
        for refused in (
            lambda: x + y,
            lambda: m.numpy.dot(y, x),
            lambda: m.jit(lambda: y @ x)(),
            lambda: m.numpy.take(x, np.arange(2), axis=0),
        ):
            with pytest.raises(Exception, match=r"[Ss]hard|duplicate"):
                refused()


def test_a_sharding_can_be_inspected_and_drawn_under_jit(capsys):
    seen = []

    @fx.jit
    def f(x):
        fx.debug.inspect_array_sharding(x.T, callback=lambda sharding: seen.append(sharding.spec))
        fx.debug.visualize_array_sharding(x)
        return x

    x = fx.device_put(X, named(fx, "y"))
    f(x), f(x), f(fx.device_put(X, named(fx, None, "y")))
    assert seen == [fx.P(None, "y"), fx.P("y")]
    assert capsys.readouterr().out.splitlines() == [
        "┌───────────────┐",
        "│  CPU 0,2,4,6  │",
        "├───────────────┤",
        "│  CPU 1,3,5,7  │",
        "└───────────────┘",
        "┌───────────────┬───────────────┐",
        "│  CPU 0,2,4,6  │  CPU 1,3,5,7  │",
        "└───────────────┴───────────────┘",
    ]


def test_a_display_shows_which_device_holds_what():
    x = fx.device_put(uniform(8, 2, 6), named(fx, "x", None, "y"))
    markup = x._repr_html_()
    assert "Sharded over 8 devices" in markup
    cells = markup.split("<td ")[-8:]
    for shard, cell in zip(x.addressable_shards, cells, strict=True):
        rows, _, columns = shard.index
        assert f"CPU {shard.device.id}<" in cell
        assert f"[{rows.start}:{rows.stop}, :, {columns.start}:{columns.stop}]" in cell
    assert "Replicated over 8 devices" in x.sum()._repr_html_()
    assert "devices" not in jnp.asarray(np.asarray(x))._repr_html_()
