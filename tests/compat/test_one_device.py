"""pmap, shardings and the steps of jit, against JAX on one device."""

import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import LIBRARIES, agree, on_both, uniform

X = uniform(2, 3)
both = pytest.mark.parametrize("m", LIBRARIES, ids=lambda m: m.__name__)


def mesh_of(m):
    return m.sharding.Mesh(np.array(m.devices()).reshape(1, 1), ("x", "y"))


def test_pmap():
    def run(m, x):
        def f(a, power, b, *, c):
            return m.lax.pmean(a**power, "i") + b * c + m.lax.axis_index("i")

        mapped = m.pmap(f, "i", in_axes=(1, None, None), out_axes=1, static_broadcasted_argnums=1)
        return m.value_and_grad(lambda x: mapped(x[:, None], 2, 3.0, c=x[:1]).sum())(x)

    agree(run, X)
    assert fx.pmap(lambda p: p["w"].sum(0))({"w": X[None]}).shape == (1, 3)


def test_shard_map():
    def run(m, x):
        def f(a, b):
            return m.lax.psum(a @ b, "y") + m.lax.axis_index("x"), m.lax.all_gather(b, "y")

        specs = {"in_specs": (m.P("x", "y"), m.P("y")), "out_specs": (m.P("x"), m.P("y"))}
        sharded = m.shard_map(f, mesh=mesh_of(m), **specs)
        return m.jit(sharded)(x, x.T), m.jit(m.grad(lambda x: sharded(x, x.T)[0].sum()))(x)

    agree(run, X)


def test_the_older_shard_map_and_pjit():
    from ferrax.experimental import mesh_utils, pjit, shard_map

    mesh = fx.sharding.Mesh(mesh_utils.create_device_mesh((1,)), "i")
    f = shard_map.shard_map(lambda x: fx.lax.psum(x, "i"), mesh, fx.P("i"), fx.P(), check_rep=False)
    np.testing.assert_array_equal(pjit.pjit(f, in_shardings=fx.P("i"))(X), X)


def test_placing_arrays():
    def run(m, x):
        sharding = m.NamedSharding(mesh_of(m), m.P("x"))
        placed = m.device_put({"a": x, "b": [x]}, {"a": sharding, "b": m.devices()[0]})
        made = (
            m.make_array_from_callback(X.shape, sharding, X.__getitem__),
            m.make_array_from_process_local_data(sharding, X),
            m.make_array_from_single_device_arrays(X.shape, sharding, [x]),
            m.numpy.zeros(2, device=sharding),
        )
        f = m.jit(lambda x: m.lax.with_sharding_constraint(x, sharding), out_shardings=sharding)
        with m.set_mesh(m.make_mesh((1,), ("d",))):
            moved = m.reshard(x, m.P("d"))
            moved = m.sharding.auto_axes(m.numpy.sin)(moved, out_sharding=m.P("d"))
        with m.set_mesh(mesh_of(m)):
            cosine = m.sharding.explicit_axes(m.numpy.cos, in_sharding=(m.P("x"),))
            made += (m.jit(cosine)(X),)
        return placed, made, f(x), moved, x.addressable_shards[0].data, x.addressable_data(0)

    agree(run, X)


def test_descriptions():
    def describe(m, x):
        mesh = m.make_mesh((1,), ("d",))
        sharding = m.NamedSharding(mesh, m.P("d", None))
        with m.set_mesh(mesh):
            inside = m.sharding.get_abstract_mesh().axis_names
        return [
            [repr(item) for item in (mesh, sharding, m.P("d"), x.sharding)],
            (inside, m.sharding.get_abstract_mesh().empty, dict(mesh.shape), mesh.devices.shape),
            (sharding.shard_shape((2, 3)), sharding == m.NamedSharding(mesh, m.P("d", None))),
            (
                x.is_fully_replicated,
                x.addressable_shards[0].index,
                tuple(m.typeof(x).sharding.spec),
            ),
            (m.process_count(), m.process_index(), m.process_indices()),
            (
                len(m.tree.leaves([m.P("d", None)])),
                pickle.loads(pickle.dumps(m.P("d"))) == m.P("d"),
            ),
        ]

    ours, theirs = on_both(describe, X)
    assert ours == theirs


@both
@pytest.mark.parametrize(
    "mistake",
    [
        lambda m: m.pmap(lambda x: x)(X),
        lambda m: m.make_mesh((4, 2), ("x", "y")),
        lambda m: m.sharding.Mesh(m.devices(), ("x", "y")),
        lambda m: m.NamedSharding(mesh_of(m), m.P("z")),
        lambda m: m.device_put(X[0], m.NamedSharding(mesh_of(m), m.P("x", "y"))),
        lambda m: m.shard_map(abs, in_specs=m.P(), out_specs=m.P())(X),
    ],
)
def test_mistakes(m, mistake):
    with pytest.raises(ValueError):
        mistake(m)


@both
def test_compiling_ahead(m):
    traces = []

    def f(x, power, *, shift):
        traces.append(power)
        return {"y": x**power + shift}

    jitted = m.jit(f, static_argnums=1)
    spec = m.ShapeDtypeStruct(X.shape, X.dtype)
    compiled = jitted.lower(spec, 2, shift=1.0).compile()
    np.testing.assert_allclose(compiled(X, shift=3.0)["y"], X**2 + 3, rtol=1e-6)
    assert traces == [2]
    assert jitted.eval_shape(spec, 2, shift=1.0)["y"].shape == X.shape
    assert "integer_pow" in str(jitted.trace(spec, 2, shift=1.0).jaxpr)
    assert compiled.as_text() and jitted.lower(spec, 2, shift=1.0).as_text()
    for wrong in [(X.T,), (X, 2), (X.astype("int32"),)]:
        with pytest.raises(TypeError):
            compiled(*wrong, shift=3.0)


def test_compile_does_the_compiling():
    x = jnp.asarray(X)
    compiled = fx.jit(lambda x: jnp.tanh(x).cumsum(1).T).lower(x).compile()
    before = fx.stats()["compiles"]
    compiled(x)
    assert fx.stats()["compiles"] == before


def test_ensure_compile_time_eval():
    def run(m, x):
        @m.jit
        def f(x):
            with m.ensure_compile_time_eval():
                count, y = int(m.numpy.arange(3).sum()), m.numpy.sin(x)
            return m.numpy.tile(y, count)

        return f(x)

    agree(run, X)


def test_labels_change_no_result():
    def run(m, x):
        from importlib import import_module

        name = import_module(f"{m.__name__}.ad_checkpoint").checkpoint_name

        @m.named_scope("outer")
        def f(x):
            return m.named_call(m.numpy.sin, name="inner")(name(x * x, "square")).sum()

        policies = m.checkpoint_policies
        chosen = (policies.dots_saveable, policies.save_only_these_names("square"))
        with m.log_compiles(False), m.debug_nans(False):
            return [m.jit(m.grad(m.checkpoint(f, policy=policy)))(x) for policy in chosen]

    agree(run, X)


def test_unsupported_options_are_refused():
    with pytest.raises(NotImplementedError, match="jax_default_prng"), fx.default_prng_impl("rbg"):
        pass
    with fx.log_compiles():
        assert fx.config.values["jax_log_compiles"] is True
    assert fx.config.jax_log_compiles is False


def test_reports(capsys):
    fx.debug.visualize_array_sharding(jnp.ones(3))
    assert "CPU 0" in capsys.readouterr().out
    for wrap, count in [(lambda f: f, 2), (fx.checkpoint, 1)]:
        fx.ad_checkpoint.print_saved_residuals(wrap(lambda x: jnp.sin(jnp.sin(x))), X)
        assert capsys.readouterr().out.split() == ["float32[2,3]"] * count
