"""Signatures, static arguments and the three caches."""

import gc
import pickle
import weakref
from typing import NamedTuple

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pytest
from oracle import assert_same


def counting(**options):
    calls = []

    def f(x=0, y=0, *rest, **named):
        calls.append(x)
        return 0

    return fx.jit(f, **options), calls


def change(name, action):
    before = fx.stats()[name]
    action()
    return fx.stats()[name] - before


def test_a_hit_runs_no_python_and_is_counted():
    f, calls = counting()
    x = jnp.ones(3)
    assert change("traces", lambda: f(x)) == 1
    assert change("cache_hits", lambda: f(x + 1)) == 1
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.ones(2, "f4"), np.ones(3, "f4")),
        (np.ones(2, "f4"), np.ones(2, "i4")),
        (1.0, np.float32(1)),
        ([1], (1,)),
        ({"a": 1}, {"b": 1}),
        ({1: 1}, {1.0: 1}),
        ([[1], []], [[], [1]]),
        (None, ()),
    ],
)
def test_these_arguments_trace_apart(first, second):
    f, calls = counting()
    for argument in (first, second, first, second):
        f(argument)
    assert len(calls) == 2


class Pair(NamedTuple):
    a: float
    b: float


@pytest.mark.parametrize(
    ("values", "traces"),
    [
        ([1, 1.0, True], 3),
        ([(1,), (1.0,), ((1,),), ((True,),)], 4),
        ([0.0, -0.0, np.float32(0), np.float32(-0.0), 0j, complex(0, -0.0)], 6),
        ([float("nan"), float("nan"), (float("nan"),), (float("nan"),)], 2),
        ([Pair(1, 2), Pair(1.0, 2), (1, 2)], 3),
        ([-1, -2], 2),  # Their hashes are equal.
        (["ab", "".join("ab"), int("1000"), int("1000")], 2),
    ],
)
def test_statics_match_by_type_and_bits(values, traces):
    f, calls = counting(static_argnums=0)
    for value in values * 2:
        f(value)
    assert len(calls) == traces


def test_keywords_are_sorted_and_keyed():
    seen = []
    f = fx.jit(lambda *args, **kwargs: seen.append(list(kwargs)))
    f(b=1, a=2), f(a=2, b=1), f(1, 2), f(1, b=2)
    assert seen == [["a", "b"], [], ["b"]]


def test_one_static_option_implies_the_other():
    def f(x, y):
        return jnp.zeros(y) + x

    assert fx.jit(f, static_argnums=1)(1, y=2).shape == (2,)
    assert fx.jit(f, static_argnames="y")(1, 3).shape == (3,)
    with pytest.raises(TypeError, match="`y`"):
        fx.jit(f, static_argnums=(), static_argnames="y")(1, 3)


def test_a_negative_position_counts_the_arguments_passed():
    f, calls = counting(static_argnums=-1)
    f(1, y=2)
    assert calls == [1] and type(calls[0]) is int


@pytest.mark.parametrize(
    "options",
    [
        {"static_argnums": 2},
        {"static_argnums": -3},
        {"static_argnames": "z"},
        {"static_argnums": 0, "donate_argnames": "x"},
    ],
)
def test_bad_options_fail_at_decoration(options):
    with pytest.raises(ValueError):
        fx.jit(lambda x, y: x, **options)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"Non-hashable.*`x`.*list"):
        counting(static_argnums=0)[0]([1])
    with pytest.raises(ValueError, match="Non-hashable"):
        counting(static_argnums=0)[0](jnp.ones(2))
    with pytest.raises(TypeError, match=r"""`y\['k'\]`.*str(.|\n)*"y" to static_argnames"""):
        counting()[0](1, {"k": "text"})
    with pytest.raises(TypeError, match="result"):
        fx.jit(lambda: "text")()
    with pytest.raises(OverflowError):
        counting()[0](2**31)


def test_signature():
    f = fx.jit(lambda *a, **k: 0, static_argnums=2, static_argnames="mode")
    signature, leaves = f.signature(1, {"b": 2, "a": 3}, "s", z=4, mode="m", k=5)
    assert isinstance(signature, fx.ArgumentSignature)
    assert (signature.static_args, signature.static_arg_names) == (["s", "m"], ["mode"])
    assert (signature.dynamic_arg_names, leaves) == (["k", "z"], [1, 3, 2, 5, 4])
    assert signature.dynamic_arg_treedefs[1] == fx.tree.structure({"a": 0, "b": 0})
    assert f.signature(0, 0, 1)[0] == f.signature(5, 6, 1)[0] != f.signature(0, 0, 1.0)[0]


@pytest.mark.parametrize(
    ("value", "narrow", "wide", "weak"),
    [
        (1, "int32", "int64", True),
        (1.0, "float32", "float64", True),
        (1j, "complex64", "complex128", True),
        (np.float64(1), "float32", "float64", False),
        (True, "bool", "bool", False),
    ],
)
def test_arg_signature(value, narrow, wide, weak):
    assert fx.arg_signature(value) == fx.ArgSignature(np.dtype(narrow), (), weak)
    with fx.enable_x64():
        assert fx.arg_signature(value) == (np.dtype(wide), (), weak)


def test_explain_names_what_changed():
    f = fx.jit(lambda params, mode="a": 0, static_argnames="mode")
    f({"w": jnp.asarray(1.0)})
    f({"w": jnp.ones(())})
    assert "the weak type of params['w']: True -> False" in f.explain()
    f({"w": jnp.ones(4)})
    assert "the shape of params['w']: () -> (4,)" in f.explain()
    f([1], mode="a"), f([1], mode="b")
    assert f.explain().endswith("because of\n  static argument mode: 'a' -> 'b'")
    with fx.default_matmul_precision("highest"):
        f([1], mode="b")
    assert "default_matmul_precision: None -> 'highest'" in f.explain()


def test_a_new_definition_compiles_nothing():
    x = jnp.arange(5.0)

    def run(rate, table):
        f = fx.jit(lambda x: jnp.tanh(x * rate + 0.5) + table)
        assert_same(f(x), np.tanh(np.arange(5, dtype="f4") * rate + 0.5) + np.asarray(table))

    tables = [jnp.ones(5), x * 2, np.full(5, 3, "f4")]
    run(0.1, tables[0])
    for rate, table in [(0.2, tables[1]), (0.5, tables[2]), (1.0, tables[0]), (0.0, x), (2, x)]:
        assert change("compiles", lambda rate=rate, table=table: run(rate, table)) == 0


def test_programs_that_print_alike_keep_their_own_rules_and_callbacks():
    def make(slope, log):
        f = fx.custom_jvp(lambda x: x)
        f.defjvp(lambda xs, ts: (xs[0], slope * ts[0]))
        return fx.jit(lambda x: (fx.debug.callback(log.append, x), f(x))[1])

    logs = [], []
    assert [
        fx.grad(make(slope, log))(1.0) for slope, log in zip((2.0, 3.0), logs, strict=True)
    ] == [2, 3]
    assert logs == ([1], [1])


def test_eager_scalars_are_parameters():
    x, i = jnp.ones(7), jnp.arange(7)
    x * 1.5, i + 1, x.at[0].set(1.0)
    assert (
        change("compiles", lambda: [(x * (n + 0.5), i + n, x.at[n].set(n * 1.0)) for n in range(7)])
        == 0
    )


def test_a_self_referencing_closure_is_collected():
    def define():
        table = jnp.ones(1000)

        @fx.jit(static_argnums=1)
        def f(x, depth):
            return f(x + table, depth - 1) if depth else x

        f(1.0, 2)
        return weakref.ref(f)

    define()
    gc.collect()
    before = fx.stats()["live_bytes"]
    references = [define() for _ in range(1000)]
    gc.collect()
    assert fx.stats()["live_bytes"] == before
    assert not any(reference() for reference in references)


def test_a_cycle_through_a_static_argument_is_collected():
    class Model:
        def __init__(self):
            self.apply = fx.jit(lambda model, x: x, static_argnums=0)

    model = Model()
    model.apply(model, 1.0)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_the_signature_cache_is_bounded():
    f, _ = counting(static_argnums=0)
    for value in range(3000):
        f(value)
    assert 1000 < f._cache_size() <= 2048


def test_binds_as_a_method():
    class Scaler:
        factor = 3

        @fx.jit(static_argnums=0)
        def scale(self, x):
            """Its docstring."""
            return self.factor * x

    assert Scaler().scale(2) == 6
    assert Scaler.scale.__doc__ == "Its docstring."


def test_pickles():
    assert pickle.loads(pickle.dumps(fx.jit(pow, static_argnums=1)))(jnp.asarray(3), 2) == 9


def test_donation_reuses_memory_unless_it_is_exported():
    step = fx.jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.zeros(100_000)
    address = x.unsafe_buffer_pointer()
    y = step(x)
    assert y.unsafe_buffer_pointer() == address
    assert x.is_deleted() and x.shape == (100_000,)
    with pytest.raises(RuntimeError, match="deleted"):
        x + 1
    view, row = np.asarray(y), y.reshape(1, -1)
    assert step(y)[0] == 2
    assert view[0] == 1 and row[0, 0] == 1


def test_strided_arguments():
    x = np.arange(24, dtype="f4").reshape(4, 6)
    f = fx.jit(lambda a: (a, a * 2, a.sum(0)))
    for view in (lambda a: a[:, :4], lambda a: a.T[:4], lambda a: a[:, :4] + 0):
        assert_same(f(view(jnp.asarray(x))), (view(x), view(x) * 2, view(x).sum(0)))


def test_input_signature():
    f, calls = counting(input_signature=[fx.Spec([None, 3])])
    traces = fx.stats().traces
    f(jnp.ones((2, 3))), f(np.ones((5, 3))), f([[1, 2, 3]])
    assert len(calls) == fx.stats().traces - traces == 1
    for wrong in (jnp.ones((2, 4)), jnp.ones((2, 3), "float16"), jnp.ones(3)):
        with pytest.raises(TypeError):
            f(wrong)
    shapes = fx.eval_shape(lambda x: jnp.concatenate([x, x]), fx.Spec(("b", 3)))
    assert str(shapes.shape) == "(2*b, 3)"
    with pytest.raises(TypeError, match=r"\(b, 3\).*\(5, 3\)"):
        fx.eval_shape(lambda x: x + jnp.ones((5, 3)), fx.Spec(("b", 3)))


def test_a_long_unrolled_graph():
    def chain(x, steps):
        for _ in range(steps):
            x = x + 1e-3 * jnp.sin(x) * x
        return x.sum()

    x = np.linspace(0.1, 1, 8)
    value, slope = x.copy(), np.ones(8)
    for _ in range(5000):
        slope *= 1 + 1e-3 * (np.cos(value) * value + np.sin(value))
        value += 1e-3 * np.sin(value) * value
    with fx.enable_x64():
        result = fx.jit(fx.value_and_grad(chain), static_argnums=1)(x, 5000)
    assert_same(result, (value.sum(), slope), tolerance=1e-9)


@pytest.mark.parametrize("m", [fx, jax], ids=["ferrax", "jax"])
def test_jitting_one_function_again_uses_its_traces(m):
    traces = []

    def f(x, scale=1):
        traces.append(x.shape)
        return x * scale + len(traces)

    assert [int(m.jit(f)(x)) for x in (0, 10)] == [1, 11]
    assert m.jit(f)(np.zeros(1, "int32")) == 2
    assert [int(m.jit(f, static_argnums=1)(10, scale)) for scale in (2, 3, 2)] == [23, 34, 23]
    m.clear_caches()
    assert m.jit(f)(0) == 5


def test_shared_traces_end_with_their_function():
    def make(captured):
        return lambda x: x + captured

    gc.collect()
    before = fx.stats()["live_bytes"]
    fx.jit(make(jnp.arange(1e5)))(1.0)
    assert fx.stats()["live_bytes"] < before + 1e5


def test_a_function_bound_to_a_device_pickles_and_keeps_its_static_arguments():
    f = fx.jit(jnp.ones, static_argnums=0, device="cpu")
    assert pickle.loads(pickle.dumps(f))(2).committed
    assert fx.eval_shape(f, 2).shape == (2,)
    assert fx.jit(abs, input_signature=[fx.Spec(None)], backend="cpu")([1]).committed


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: fx.jit(abs, compiler_options={"xla_gpu_deterministic_ops": 1}), "deterministic"),
        (lambda: fx.jit(abs).lower(1).compile({"xla_allow_excess_precision": 0}), "precision"),
    ],
)
def test_what_is_unsupported_is_named(use, name):
    with pytest.raises(NotImplementedError, match=name):
        use()


def test_options_that_tune_xla_change_nothing():
    options = {"xla_backend_optimization_level": 0, "exec_time_optimization_effort": -1.0}
    assert fx.jit(abs, compiler_options=options)(-2) == 2
    assert fx.jit(abs).lower(-2).compile(options)(-3) == 3
    with pytest.raises(fx.errors.JaxRuntimeError, match="'fast'"):
        fx.jit(abs, compiler_options={"fast": True})


@pytest.mark.parametrize("name", ["only_positional", "rest"])
def test_an_argument_that_cannot_be_named_is_no_argname(name):
    def f(only_positional, /, *rest, **others):
        return only_positional * others["any_other"]

    with pytest.raises(ValueError, match=name):
        fx.jit(f, static_argnames=name)
    assert fx.jit(f, static_argnames="any_other")(2, any_other=3) == 6


def test_a_named_size_is_true_unless_it_may_be_zero():
    (n,) = fx.eval_shape(abs, fx.Spec(("n",))).shape
    assert n and -n
    for size in (n - 1, 1 - n):
        with pytest.raises(fx.errors.InconclusiveDimensionOperation):
            bool(size)


def test_a_static_argument_that_cannot_be_compared_is_named_as_the_cause():
    class Settings:
        weights = np.ones(2)

        def __hash__(self):
            return 0

        def __eq__(self, other):
            return self.weights == other.weights

    f = fx.jit(lambda settings: 1, static_argnums=0)
    f(Settings())
    with pytest.raises(ValueError, match=r"static argument of `<lambda>`.*ambiguous"):
        f(Settings())


def test_jit_refuses_what_it_would_silently_get_wrong():
    with pytest.raises(TypeError, match="above @jit"):
        fx.jit(staticmethod(abs))
    with pytest.raises(ValueError, match="use donate_argnums"):
        fx.jit(max, donate_argnames="x")


def test_a_struct_can_be_an_argument_while_nothing_runs():
    def f():
        return fx.jit(lambda x: x[0] + 1)(fx.ShapeDtypeStruct((2, 3), "int8"))

    assert fx.eval_shape(f) == fx.ShapeDtypeStruct((3,), "int8")
    for runs in (f, fx.jit(f)):
        with pytest.raises(TypeError, match="ShapeDtypeStruct"):
            runs()


@pytest.mark.parametrize("x", [1.0, np.ones((2, 3), "int8"), np.float16(1)], ids=repr)
def test_a_struct_like_an_array(x):
    def described(lib, x):
        struct = lib.ShapeDtypeStruct.like(x)
        seen.append((struct.shape, struct.dtype, struct.weak_type))

    seen = []
    for lib in (fx, jax):
        described(lib, lib.numpy.asarray(x))
        lib.jit(lambda x, lib=lib: described(lib, x))(x)
    assert seen[:2] == seen[2:]
