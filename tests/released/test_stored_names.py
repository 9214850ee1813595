"""Pickles and weight files name functions and classes, and those names must last."""

import functools
import importlib
import io
import pickle
import pkgutil
import re
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax

RELEASE = Path(__file__).with_name("43847ef")
MATRIX = np.array([[2, 1], [1, 3]], "f4")
# Each pair was one object, stored under its first name. As in JAX, both now have a `__name__`.
FIRST_NAMES = {
    "abs": "absolute", "acos": "arccos", "acosh": "arccosh", "amax": "max", "amin": "min",
    "around": "round", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan", "atan2": "arctan2",
    "atanh": "arctanh", "bitwise_invert": "invert", "bitwise_left_shift": "left_shift",
    "bitwise_not": "invert", "bitwise_right_shift": "right_shift", "conj": "conjugate",
    "degrees": "rad2deg", "mod": "remainder", "pow": "power", "radians": "deg2rad",
    "true_divide": "divide",
}  # fmt: skip


def public_names():
    """Everything public that pickle takes, by its path."""
    found = (info.name for info in pkgutil.walk_packages(fx.__path__, "ferrax."))
    names = {}
    for module in ["ferrax", *(name for name in found if "._" not in name)]:
        for name in getattr(importlib.import_module(module), "__all__", ()):
            member = getattr(sys.modules[module], name)
            try:
                pickle.dumps(member)
            except (pickle.PicklingError, AttributeError, TypeError):
                continue
            names[f"{module}:{name}"] = member
    return names


def results():
    """The named tuples that functions return."""
    linalg, x = jnp.linalg, jnp.array([1, 1, 2])
    factors = (f(MATRIX) for f in (linalg.eig, linalg.eigh, linalg.qr, linalg.svd, linalg.slogdet))
    return [
        *factors,
        *(f(x) for f in (jnp.unique_all, jnp.unique_counts, jnp.unique_inverse)),
        fx.scipy.stats.mode(x),
        fx.scipy.optimize.minimize(lambda x: x @ x, jnp.ones(1), method="BFGS"),
        lax.conv_dimension_numbers((1, 1, 3), (1, 1, 3), None),
        lax.GatherDimensionNumbers((0,), (1,), (1,)),
        lax.ScatterDimensionNumbers((0,), (1,), (1,)),
    ]


def instances():
    x, mesh, policies = jnp.arange(3.0), fx.make_mesh((1,), ("x",)), fx.checkpoint_policies
    table = fx.data.table(io.StringIO("kind,y\nash,1\nelm,2\n"))
    optimizers = importlib.import_module("ferrax.example_libraries.optimizers")
    state = optimizers.momentum(0.1, 0.9)[0]({"w": x})
    program = fx.trace_program(jnp.sin, fx.Spec((None, 3)))
    with pytest.raises(TypeError) as bad_feed:
        program(x)
    # Without its traceback, whose paths tblib puts in a pickle once Dask has installed it.
    feed_error = bad_feed.type(*bad_feed.value.args)
    return [
        *results(),
        *(x, fx.random.key(1), fx.random.key(1).dtype, x.device, x.sharding, x.addressable_shards),
        *(fx.Spec((None, "n")), fx.ShapeDtypeStruct((2,), "int8"), fx.arg_signature(x)),
        *(mesh, mesh.abstract_mesh, fx.NamedSharding(mesh, fx.P("x", fx.P.UNCONSTRAINED))),
        *(fx.tree.structure({"a": (1, None)}), fx.tree.leaves_with_path([{"a": 1}])),
        *(fx.tree_util.GetAttrKey("a"), fx.tree_util.FlattenedIndexKey(1)),
        fx.tree_util.Partial(jnp.add, x),
        fx.tree_util.Partial(functools.partial(jnp.add, 1)),
        *(lax.Precision.HIGHEST, lax.GatherScatterMode.CLIP, lax.FftType.RFFT, lax.Tolerance(1.0)),
        *(lax.RoundingMethod.AWAY_FROM_ZERO, lax.linalg.SvdAlgorithm.QR),
        *(fx.image.ResizeMethod.LINEAR, fx.sharding.AxisType.Auto),
        *(fx.nn.initializers.HeNormal(2.0), fx.nn.initializers.Constant(3.0)),
        *(fx.jit(fx.nn.relu), fx.jit(jnp.sin, device="cpu")),
        fx.jit(jnp.sin, input_signature=[fx.Spec((None,))]),
        fx.jit(jnp.sin, input_signature=[fx.Spec((None,))], device="cpu"),
        *(fx.custom_jvp(jnp.sin), fx.custom_vjp(jnp.sin), program, program.compile("cpu")),
        *(table, state, optimizers.unpack_optimizer_state(state)),
        *(fx.flatten_util.ravel_pytree([x])[1], fx.scipy.stats.gaussian_kde(x)),
        *(jnp.einsum_path("ij,jk", MATRIX, MATRIX), jnp.__array_namespace_info__()),
        *(policies.dots_saveable, policies.save_only_these_names),
        policies.save_from_both_policies(
            policies.dots_saveable, policies.save_only_these_names("a")
        ),
        policies.offload_dot_with_no_batch_dims("device", offload_dst="pinned_host"),
        *(fx.profiler.Profile(), fx.profiler.Event("run", "sin", 0.0, 1.0, 0)),
        *(fx.errors.TracerBoolConversionError("a"), feed_error),
        *(fx.config.global_state(), fx.stats(), fx.jit(jnp.sin).explain()),
    ]


def write(folder):
    (folder / "names.pickle").write_bytes(pickle.dumps(public_names()))
    (folder / "instances.pickle").write_bytes(pickle.dumps(instances()))
    fx.save_weights(folder / "results.safetensors", results())


def described(x):
    """Without addresses, and without what changes as the process runs."""
    if isinstance(x, Exception) or type(x).__name__ in ("Stats", "JitState"):
        return type(x)
    if isinstance(x, frozenset):
        return x
    return type(x), re.sub(r"0x\w+|-?\d+\.\d*(e[-+]\d+)?|[-+ ]", "", repr(x))


def test_a_releases_functions_and_classes_load_as_todays():
    names = pickle.loads((RELEASE / "names.pickle").read_bytes())
    assert len(names) > 900
    for path, loaded in names.items():
        if isinstance(loaded, type) and issubclass(loaded, fx.P):
            # It was a tuple, and the oldest protocols need a class that still is one.
            assert type(loaded("x")) is fx.P and loaded("x") == fx.P("x")
        elif isinstance(loaded, type | types.FunctionType | fx._core.Dispatcher):
            # A few are no longer also under a second name.
            module, name = path.split(":")
            name = FIRST_NAMES.get(name, name) if module == "ferrax.numpy" else name
            assert loaded is getattr(importlib.import_module(module), name, loaded), path
            assert "_src" not in loaded.__module__, path


def test_a_releases_shardings_load_from_the_oldest_protocol():
    spec, sharding = pickle.loads((RELEASE / "sharding_protocol_0.pickle").read_bytes())
    assert isinstance(spec, fx.P) and spec == fx.P("x", None) and repr(spec) == "P('x', None)"
    assert sharding == fx.NamedSharding(fx.make_mesh((1,), ("x",)), fx.P("x"))
    assert type(pickle.loads(pickle.dumps(spec))) is fx.P


def test_a_releases_objects_load_as_todays():
    loaded = pickle.loads((RELEASE / "instances.pickle").read_bytes())
    for old, new in zip(loaded, instances(), strict=True):
        # A policy's maker was a partial call, and is now a function.
        if new is fx.checkpoint_policies.save_only_these_names:
            old, new = old("a"), new("a")
        assert described(old) == described(new)
    np.testing.assert_allclose(loaded[1].eigenvalues, np.linalg.eigvalsh(MATRIX), rtol=1e-5)


def test_a_releases_weights_have_todays_classes():
    loaded = fx.load_weights(RELEASE / "results.safetensors")
    assert list(map(type, loaded)) == list(map(type, results()))


@pytest.mark.parametrize("module", [pickle, cloudpickle], ids=lambda module: module.__name__)
def test_new_pickles_name_nothing_that_may_move(module):
    for x in [*public_names().values(), *instances()]:
        data = module.dumps(x)
        assert b"_src" not in data, x
        assert described(pickle.loads(data)) == described(x)


def test_cloudpickle_finds_methods_through_their_classes():
    data = cloudpickle.dumps((jnp.arange(2).reshape, fx.data.batches(MATRIX, 1).__len__))
    assert b"_src" not in data
    reshape, length = pickle.loads(data)
    assert (reshape(1, 2).tolist(), length()) == ([[0, 1]], 2)


def test_new_weights_name_nothing_that_may_move(tmp_path):
    fx.save_weights(path := tmp_path / "results.safetensors", results())
    assert b"_src" not in path.read_bytes()
    assert list(map(type, fx.load_weights(path))) == list(map(type, results()))


@pytest.mark.parametrize(
    "steps",
    [
        ["import ferrax.numpy as jnp; x = jnp.ones(1)", "x, x.device", "x.sharding", "jnp.sort"],
        ["import ferrax as fx", "fx.jit(abs)", "fx.make_mesh((1,), 'x')", "fx.nn.tanh"],
        ["from ferrax.data import batches; import numpy as np", "batches(np.eye(2), 1)"],
        ["import ferrax as fx", "fx.checkpoint_policies.save_only_these_names('a')", "fx.stats()"],
        ["from ferrax import nn, tree_util", "nn.tanh, nn.relu", "tree_util.tree_leaves"],
    ],
    ids=["numpy", "ferrax", "data", "no arrays", "nn"],
)
def test_names_do_not_depend_on_what_else_is_loaded(steps):
    lines = [f"assert b'_src' not in cloudpickle.dumps(({step}))" for step in steps[1:]]
    script = "\n".join(["import cloudpickle", steps[0], *lines])
    subprocess.run([sys.executable, "-c", script], check=True)


def test_old_names_load_in_a_process_that_has_imported_nothing():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[1].eigenvalues.sum().round())"
    data = (RELEASE / "instances.pickle").read_bytes()
    assert subprocess.check_output([sys.executable, "-c", script], input=data).strip() == b"5.0"


if __name__ == "__main__":
    write(Path(sys.argv[1]))
