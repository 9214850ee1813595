"""Notices in a script: stale captures, retraces, indices out of range and narrowed values."""

import dataclasses
import functools
import gc
import sys
import types
import warnings
import weakref

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import _notices, lax

X = jnp.arange(3.0)


@pytest.fixture
def notices(capsys):
    def read():
        output = capsys.readouterr()
        assert output.out == ""
        return output.err.splitlines()

    _notices._seen.clear()
    return read


def script(source):
    names = {"__name__": "script", "fx": fx, "jnp": jnp, "np": np, "X": X, "lax": lax}
    names |= {"dataclasses": dataclasses, "functools": functools, "types": types}
    exec(compile(source, "script.py", "exec"), names)
    return names


CLASS = """
class Model:
    def __init__(self): self.rate, self.steps = 1.0, 0
    def scale(self, v): return v * self.rate
    def __call__(self, v): return self.scale(v)
    @property
    def twice(self): return 2 * self.rate
    @functools.partial(fx.jit, static_argnums=0)
    def jitted(self, v): return v * self.rate
m = Model()
"""
CLOSURE = """
def make():
    k = 1.0
    def change(new):
        nonlocal k
        k = new
    return lambda v: v * k, change
g, change = make()
"""
STALE = [
    ("lr = 0.1; f = fx.jit(lambda v: v * lr)", "lr = 0.5", "`lr` (0.1 -> 0.5)"),
    ("lr = 1; g = lambda v: v * lr; f = fx.jit(lambda v: g(v))", "lr = 2", "`lr`"),
    ("lr = 1.; f = fx.jit(fx.vmap(fx.grad(lambda v: v * lr)))", "lr = 2.", "`lr`"),
    ("lr = 1; g = fx.jit(lambda v: v * lr); f = fx.jit(lambda v: g(v))", "lr = 2", "`lr`"),
    ("lr = 1; f = fx.jit(lambda v: lax.map(lambda u: u * lr, v))", "lr = 2", "`lr`"),
    ("lr = 1; f = fx.jit(functools.partial(lambda k, v: k * v * lr, 3))", "lr = 2", "`lr`"),
    (
        "lr = 1; g = fx.custom_jvp(lambda v: v * lr); g.defjvp(print); f = fx.jit(g)",
        "lr = 2",
        "`lr`",
    ),
    ("w = jnp.ones(3); f = fx.jit(lambda v: v * w)", "w = w + 1", "`w`"),
    ("w = np.ones(9999); f = fx.jit(lambda v: v * w.sum())", "w = w + 1", "`w`"),
    ("act = jnp.sin; f = fx.jit(lambda v: act(v))", "act = jnp.cos", "`act`"),
    ("g = lambda v: v; f = fx.jit(lambda v: g(v))", "g = lambda v: -v", "`g`"),
    ("c = {'a': 1, 'b': 1}; f = fx.jit(lambda v: v * c['a'])", "c['a'] = 2", "`c['a']` (1 -> 2)"),
    ("c = {'a': 1}; f = fx.jit(lambda v: v * c.get('a'))", "c = {'a': 2}", "`c['a']`"),
    ("p = [X, X]; f = fx.jit(lambda v: v * sum(p))", "p[1] = -X", "`p[1]`"),
    ("c = types.SimpleNamespace(a=1); f = fx.jit(lambda v: v * c.a)", "c.a = 2", "`c.a`"),
    (CLOSURE + "f = fx.jit(g)", "change(2.0)", "`k` (1.0 -> 2.0)"),
    (CLASS + "f = fx.jit(m.scale)", "m.rate = 3.0", "`self.rate`"),
    (CLASS + "f = fx.jit(lambda v: m(v))", "m.rate = 3.0", "`self.rate`"),
    (CLASS + "f = fx.jit(lambda v: v * m.twice)", "m.rate = 3.0", "`self.rate`"),
    (CLASS + "f = m.jitted", "m.rate = 3.0", "`self.rate`"),
    ("lr = 1; g = lambda v: v * lr; f = lambda v: fx.jit(g)(v)", "lr = 2", "`lr`"),
    ("r = np.poly1d([1]); f = fx.jit(lambda v: v * r.deriv(0)(0))", "r = np.poly1d([2])", "`r`"),
    ("n = 10**5000; k = 1; f = fx.jit(lambda v: v * (n % 7) * k)", "k = 2", "`k`"),
]
FRESH = [
    ("lr = 0.1; f = fx.jit(lambda v: v * lr)", "lr = float('0.1')"),
    ("v = 1; f = fx.jit(lambda v: v)", "v = 2"),
    ("w = jnp.ones(3); f = fx.jit(lambda v: v * w)", "w = jnp.ones(3)"),
    ("w = jnp.ones(3); f = fx.jit(lambda v: v * w)", "del w"),
    ("def g(v): return -v\nf = fx.jit(lambda v: g(v))", "\n\ndef g(v): return -v"),
    ("c = {'a': 1, 'b': 1}; f = fx.jit(lambda v: v * c['a'])", "c = {'a': 1, 'b': 2}"),
    (CLASS + "f = fx.jit(lambda v: m(v))", "m.steps += 1"),
    ("n = 0\n@fx.jit\ndef f(v):\n global n\n n += 1\n return v", "f(X[:1])"),
    ("n = [0]\n@fx.jit\ndef f(v):\n n[0] += 1\n return v", "f(X[:1])"),
    (CLASS + "@fx.jit\ndef f(v):\n m.steps += 1\n return v", "f(X[:1])"),
    ("log = []\n@fx.jit\ndef f(v):\n log.append(len(log))\n return v", "f(X[:1])"),
    ("k = 1\n@fx.jit\ndef f(v):\n fx.debug.callback(lambda _: k, v)\n return v", "k = 2"),
]


@pytest.mark.parametrize(("setup", "change", "named"), STALE)
def test_a_stale_capture_keeps_its_value_and_gets_one_notice(notices, setup, change, named):
    names = script(setup)
    before = names["f"](X)
    exec(change, names)
    assert notices() == []
    assert all((names["f"](X) == before).all() for _ in range(3))
    (line,) = notices()
    assert named in line


@pytest.mark.parametrize(("setup", "change"), FRESH)
def test_what_leaves_a_trace_right_gets_no_notice(notices, setup, change):
    names = script(setup)
    names["f"](X)
    exec(compile(change, "script.py", "exec"), names)
    names["f"](X)
    assert notices() == []


def test_a_hot_loop_finds_a_rebinding_and_runs_no_python_until_then(notices):
    names = script("a, b, c = 1, 2, 3; f = fx.jit(lambda v: v * a * b * c)")
    f, calls = names["f"], []
    f(X)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    for _ in range(1000):
        f(X)
    sys.setprofile(None)
    assert calls == []
    names["b"] = 4
    f(X), f(X), f(X)
    assert "`b` (2 -> 4)" in notices()[0]


def test_a_new_shape_sees_the_new_value_and_clearing_the_cache_mends_it(notices):
    names = script("lr = 1; f = fx.jit(lambda v: v * lr); f(X); lr = 2")
    f = names["f"]
    assert f(X[1:])[0] == 2
    assert "earlier signatures" in notices()[0]
    assert [record.stale for record in f._records()] == [["lr: 1 -> 2"], []]
    f.clear_cache()
    assert f(X)[1] == f(X)[1] == 2
    assert notices() == []


def test_watching_keeps_nothing_alive():
    names = script(CLASS + "w = np.ones(9999); m.f = fx.jit(lambda v, m=m: m(v) * w[0]); m.f(X)")
    array, model = weakref.ref(names.pop("w")), weakref.ref(names["m"])
    assert array() is None
    del names["m"]
    gc.collect()
    assert model() is None


def test_many_shapes_get_one_notice(notices):
    f = fx.jit(lambda params, batch: batch["x"].sum())
    for size in range(1, 21):
        f(X, {"x": jnp.ones((2, size))})
        assert size >= 10 or notices() == []
    (line,) = notices()
    assert "axis 1 of `batch['x']`" in line


def test_many_static_values_and_structures_get_one_notice_each(notices):
    f, g = fx.jit(lambda x, rate: x, static_argnames="rate"), fx.jit(lambda xs: 0)
    for step in range(12):
        f(X, step / 10), g([X] * step)
    static, structure = notices()
    assert "static argument `rate`" in static
    assert "structure of `xs`" in structure


def test_records_and_explanations():
    f = fx.jit(lambda p, key: 0, static_argnames="key")
    same = type("Config", (), {"__repr__": lambda _: "Config()"})
    first = same()
    for p, key in [({"a": {"b": X}}, first)] * 3 + [
        ({"a": {"c": X}}, first),
        ({"a": {"c": X}}, same()),
    ]:
        f(p, key)
    records = f._records()
    assert [record.hits for record in records] == [2, 0, 0]
    assert records[0].signature == "p['a']['b']: f32[3], key=Config()"
    assert records[0].trace_ms > 0
    assert records[0].site.startswith(__file__)
    assert records[1].reasons[0].startswith("the structure of p['a']: ")
    assert "do not compare equal" in records[2].reasons[0]
    assert f.explain().count("because of") == 2


def test_logging_options(caplog):
    f = fx.jit(lambda x: x)
    with fx.explain_cache_misses():
        f(X), f(X[1:]), f(X)
    assert len(caplog.messages) == 2
    assert "the shape of x: (3,) -> (2,)" in caplog.messages[1]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("X[7]", "index 7 is out of range for axis 0 with size 3, so it was clamped"),
        ("X[-4]", "index -4 "),
        ("X[None, :, None][..., 0, 3, :]", "index 3 is out of range for axis 1 with size 3"),
        ("X[np.array([0, 5])]", "index 5 "),
        ("X[jnp.array([[0, 1], [200, 2]], 'uint8').T]", "index 200 "),
        ("X[10**30]", "out of range"),
        ("fx.jit(lambda v: v[7])(X)", "clamped"),
        ("fx.grad(lambda v: v[7])(X)", "clamped"),
        ("X.at[7].get()", "clamped"),
        ("X.at[3].set(0)", "dropped"),
        ("X.at[3].subtract(1)", "dropped"),
        ("jnp.take(X, jnp.array([3]))", "NaN"),
        ("jnp.take_along_axis(X, jnp.array([3]), 0)", "NaN"),
        ("lax.dynamic_slice(X, (2,), (2,))", "a slice of 2 from 2"),
        ("lax.dynamic_slice_in_dim(X, -1, 2)", "a slice of 2 from -1"),
        ("lax.dynamic_index_in_dim(X, 3)", "a slice of 1 from 3"),
        ("lax.dynamic_update_slice(X, X[:2], (2,))", "clamped"),
    ],
)
def test_a_concrete_index_out_of_range_gets_one_notice(notices, expression, words):
    script(f"\nfor _ in range(3): {expression}")
    (line,) = notices()
    assert line.startswith("notice: script.py:2: ")
    assert words in line


def test_indices_that_fit_are_traced_or_are_meant_get_no_notice(notices):
    X[-3], X[1:9], X[jnp.array([2, -3])], X[X > 0], X[jnp.array([], int)]
    fx.jit(lambda i: X[i])(7), fx.vmap(lambda i: X[i])(jnp.array([7]))
    X.at[7].get(mode="clip"), X.at[7].set(0, mode="drop"), jnp.take(X, 7, fill_value=0)
    lax.dynamic_slice(X, (1,), (2,)), lax.dynamic_slice(X, (-2,), (2,))
    jnp.repeat(X, np.array([1, 1, 0])), jnp.bincount(jnp.array([9]), length=2)
    assert notices() == []


@pytest.mark.parametrize(
    "convert",
    [
        lambda: jnp.asarray(np.array([2**40 + 5])),
        lambda: jnp.asarray(np.array([2**63], "uint64")),
        lambda: jnp.asarray(np.array([1e300, np.inf])),
        lambda: jnp.array([np.int64(2**40), 1]),
        lambda: jnp.array([np.array([1e300])]),
        lambda: jnp.from_dlpack(np.array([2**40])),
        lambda: fx.device_put(np.int64(2**40)),
        lambda: fx.jit(lambda x: x)(np.array([2**40])),
        lambda: X[0] + np.array([2**40]),
    ],
)
def test_values_that_change_on_import_get_one_warning(convert):
    with pytest.warns(UserWarning, match="changed values") as caught:
        convert()
    assert [warning.filename for warning in caught] == [__file__]


def test_rounding_gets_no_warning_and_one_switch_silences_everything(notices):
    with warnings.catch_warnings(action="error"):
        jnp.asarray(np.array([0.1, 1e-300, np.inf, np.nan])), jnp.asarray(np.array([2**31 - 1]))
        fx.config.update("ferrax_notices", False)
        try:
            script("X[7]; lr = 1; f = fx.jit(lambda v: v * lr); f(X); lr = 2; f(X)")
            assert jnp.asarray(np.array([2**40 + 5])) == 5
        finally:
            fx.config.update("ferrax_notices", True)
    assert notices() == []
