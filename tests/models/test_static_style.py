"""Programs that are built one statement at a time, and run with feeds."""

import threading

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax, static
from oracle import assert_same, uniform


@pytest.fixture
def program():
    program = fx.Program()
    with static.program_guard(program):
        yield program


def test_the_guard_swaps_the_default_program_and_restores_it():
    main, inner, seen = static.default_main_program(), fx.Program(), []
    with pytest.raises(KeyError), static.program_guard(inner):
        assert static.default_main_program() is inner
        thread = threading.Thread(target=lambda: seen.append(static.default_main_program()))
        thread.start()
        thread.join()
        raise KeyError
    assert static.default_main_program() is main is seen[0]
    with pytest.raises(TypeError, match="needs a Program"), static.program_guard(None):
        pass


def test_no_guard_is_needed_and_concrete_arrays_stay_eager():
    x = static.data("unguarded", [-1, 2])
    w = jnp.ones(2) * 3
    y = x @ w
    assert isinstance(w, fx.Value) and isinstance(y, fx.Symbol)
    [result] = static.default_main_program().run({"unguarded": [[1, 2]]}, [y])
    assert isinstance(result, np.ndarray) and result.tolist() == [9]


def test_none_and_minus_one_are_one_batch(program):
    x, y = static.data("x", [None, 3]), static.data("y", [-1, 3])
    assert (x + y).shape == x.shape
    with pytest.raises(ValueError, match=r"feed `y`.*`batch` is 2 in the feed `x`"):
        program.run({"x": uniform(2, 3), "y": uniform(4, 3)}, [x + y])


def test_only_what_the_fetches_need_runs(program):
    calls = []
    x, label = static.data("x", [None]), static.data("label", [None])

    @fx.jit
    def both(x, label):
        fx.debug.callback(lambda v: calls.append("x"), x)
        fx.debug.callback(lambda v: calls.append("label"), label)
        return 2 * x, (2 * x - label).sum()

    y, loss = both(x, label)
    assert program.run({"x": [1, 2]}, [y])[0].tolist() == [2, 4]
    assert calls == ["x"]
    with pytest.raises(ValueError, match=r"need the feeds \['label'\]"):
        program.run({"x": [1, 2]}, [loss])
    assert program.run({"x": [1, 2], "label": [1, 1]}, loss) == [4]
    assert calls == ["x", "x", "label"]


def test_feeds_are_checked_by_name(program):
    y = static.data("pixels", [None, 3]).sum()
    for wrong in (
        np.ones((2, 4)),
        np.ones(3),
        jnp.ones((2, 3), int),
        np.ones((2, 3), complex),
        "a",
    ):
        with pytest.raises(TypeError, match=r"feed `pixels` must be float32\[batch,3\]"):
            program.run({"pixels": wrong}, [y])
    with pytest.warns(UserWarning, match=r"no feed called \['extra'\]"):
        assert program.run({"pixels": np.ones((2, 3)), "extra": 0}, [y]) == [6]
    with pytest.raises(TypeError, match="map names"):
        program.run([np.ones((2, 3))], [y])
    with pytest.raises(ValueError, match="no array called 'y'"):
        program.run({}, ["y"])
    with pytest.raises(ValueError, match="needs a fetch_list"):
        program.run({})


def test_integers_that_do_not_fit_a_feed_are_refused(program):
    pixels = static.data("pixels", [None], "uint8")
    assert program.run({"pixels": np.array([0, 255])}, [pixels])[0].tolist() == [0, 255]
    for wrong in ([300], np.array([0, 300]), np.array([-1], "int8"), [np.int64(2**32)]):
        with pytest.raises(ValueError, match=r"feed `pixels`.*out of bounds"):
            program.run({"pixels": wrong}, [pixels])
        with pytest.raises(OverflowError, match="out of bounds"):
            fx.jit(abs, input_signature=[fx.Spec(None, "uint8")])(wrong)


@pytest.mark.parametrize("dtype", ["uint32", "float32"])
def test_integers_that_fit_a_feed_need_not_fit_int32(dtype):
    assert fx.trace_program(abs, fx.Spec(None, dtype))([2**31]).tolist() == [2**31]


def test_a_custom_rule_is_kept(program):
    double = fx.custom_jvp(lambda x: 2 * x)
    double.defjvps(lambda tangent, y, x: 10 * tangent)
    y = double(static.data("x", [None]))
    slope = fx.grad(lambda x: program.run({"x": x}, y, return_numpy=False)[0].sum())
    assert slope(jnp.ones(2)).tolist() == [10, 10]


def test_declaring_a_feed_again(program):
    first = static.data("x", [None, 2])
    assert static.data("x", [None, 2]) is first
    wider = static.data("x", [None, 3])
    assert program.feed_names == ["x"] and program.feed_vars[0] is wider
    assert program.run({"x": np.ones((1, 3))}, [wider.sum()]) == [3]
    assert program.run({"x": np.ones((1, 2))}, [first.sum()]) == [2]


def test_symbols_have_no_values(program):
    x = static.data("x", [])
    with pytest.raises(fx.errors.TracerBoolConversionError, match="depends on `x`"):
        bool(x > 0)
    with pytest.raises(fx.errors.TracerArrayConversionError):
        np.asarray(x)
    with pytest.raises(TypeError, match="cannot be called"):
        program(1.0)


def test_two_programs_do_not_mix(program):
    x = static.data("x", [])
    with static.program_guard(fx.Program()):
        y = static.data("x", [])
    with pytest.raises(ValueError, match="another Program"):
        x + y
    with pytest.raises(ValueError, match="another Program"):
        program.run({"x": 1}, [y])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.shape[0] + jnp.ones(x.shape) * jnp.arange(x.shape[0])[:, None],
        lambda x: jnp.zeros((x.shape[0], 2)),
        lambda x: jnp.arange(9.0)[x.shape[0] - 1 : x.shape[0]],
        lambda x: lax.scan(lambda c, _: (c + 1, None), 0, length=x.shape[0])[0],
        lambda x: x + fx.random.normal(fx.random.key(0), x.shape),
        lambda x: fx.jit(lambda w: x @ w)(jnp.ones(3)),
        lambda x: fx.grad(lambda w: fx.nn.relu(x @ w).mean())(jnp.ones(3)),
        lambda x: fx.vmap(lambda row: jnp.sort(row) * row.max())(x),
        lambda x: lax.scan(lambda c, row: (c * 0.5 + row, c), jnp.zeros(3), x)[1],
        lambda x: lax.cond(x.sum() > 0, lambda: x, lambda: -x),
        lambda x: jnp.linalg.solve(x.T @ x + jnp.eye(3), x.T),
        lambda x: jnp.array([x.min(), x.max()]),
        lambda x: fx.trace_program(fx.nn.softmax, fx.Spec(("rows", 3)))(x),
    ],
)
def test_static_agrees_with_eager(function):
    program = fx.Program()
    with static.program_guard(program):
        x = static.data("x", [None, 3])
    y = function(x)
    for rows in (1, 4):
        value = uniform(rows, 3)
        assert_same(program.run({"x": value}, [y])[0], function(jnp.asarray(value)))


def test_a_size_comes_from_whichever_feed_is_given(program):
    x, _ = static.data("x", [None]), static.data("y", [None])
    assert program.run({"y": [5, 5, 5]}, [jnp.arange(x.shape[0])])[0].tolist() == [0, 1, 2]


def test_training_with_refs(program):
    x, label = static.data("x", [None, 2]), static.data("label", [None])
    w = fx.new_ref(jnp.zeros(2))
    y = x @ w[...]
    loss, slope = fx.value_and_grad(lambda w: ((x @ w - label) ** 2).mean())(w[...])
    w[...] -= 0.5 * slope
    feed = {"x": np.eye(2), "label": [2, 4]}
    assert program.run(feed, [loss]) == program.run(feed, [loss]) == [10]
    assert [program.run(feed, [loss, w])[0] for _ in range(3)] == [10, 2.5, 0.625]
    assert program.run({"x": np.eye(2)}, [y])[0].tolist() == [1.75, 3.5]


def test_a_ref_made_under_vmap_is_no_parameter(program):
    def total(row):
        ref = fx.new_ref(0.0)
        ref[...] += row.sum()
        return fx.freeze(ref)

    y = fx.vmap(total)(static.data("x", [2, 2]))
    assert program.run({"x": [[1, 2], [3, 4]]}, [y])[0].tolist() == [3, 7]


def test_a_ref_is_read_at_each_run():
    program, v = fx.Program(), fx.new_ref(1.0)
    with static.program_guard(program):
        x = static.data("x", [])
        y = fx.jit(lambda x: x + v[...])(x)
        v[...] = 2.0
    assert program.run({"x": 10}, [y]) == [12]
    v[...] = 3.0
    assert program.run({"x": 10}, [y]) == [13]
    with pytest.raises(ValueError, match="under program_guard"):
        v[...] = x
    assert v[...] == 3


def test_compiled_programs(program):
    y = static.data("x", [None]) * jnp.asarray(2.0)
    compiled = program.compile("cpu")
    assert isinstance(compiled, static.CompiledProgram) and compiled.program is program
    [result] = compiled.run({"x": [1, 2]}, [y], return_numpy=False)
    assert result.tolist() == [2, 4] and result.committed
    compiles = fx.stats().compiles
    compiled.run({"x": [3, 4]}, [y])
    assert fx.stats().compiles == compiles
    assert fx.trace_program(jnp.negative, fx.Spec(None)).compile()([1]).tolist() == [-1]
    with pytest.raises(RuntimeError):
        program.compile("cuda:99")


def test_both_styles_and_jit_share_their_code(program):
    def function(x):
        return jnp.tanh(x * x + 12345).sum(1)

    x = uniform(11, 13)
    y = function(static.data("x", [None, 13]))
    assert "tanh" in repr(program)
    expected = fx.jit(function)(x)
    compiles = fx.stats().compiles
    results = [*program.run({"x": x}, [y]), fx.trace_program(function, fx.Spec((None, 13)))(x)]
    assert fx.stats().compiles == compiles
    assert_same(results, [expected] * 2, tolerance=0)
