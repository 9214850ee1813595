"""Notices in a script: retraces, indices out of range and narrowed values."""

import warnings

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax._src.base import notices as _notices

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
    exec(compile(source, "script.py", "exec"), names)
    return names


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


def test_a_value_that_keeps_changing_gets_one_notice(notices):
    script("f = fx.jit(lambda v: v * rate)\nfor rate in range(30): f(X)")
    (line,) = notices()
    assert "`rate` keeps changing (0, 1, 2, …)" in line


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
        ("X.take(jnp.array([3]))", "NaN"),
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
def test_values_that_would_change_on_import_are_refused_at_their_line(convert):
    with pytest.raises(OverflowError, match="does not fit") as caught:
        convert()
    assert str(caught.value).startswith(f"{__file__}:{convert.__code__.co_firstlineno}: ")


def test_rounding_gets_no_warning_and_one_switch_silences_every_notice(notices):
    with warnings.catch_warnings(action="error"):
        jnp.asarray(np.array([0.1, 1e-300, np.inf, np.nan])), jnp.asarray(np.array([2**31 - 1]))
        fx.config.update("ferrax_notices", False)
        try:
            script("X[7]; f = fx.jit(lambda v: v * lr)\nfor lr in range(20): f(X)")
            with pytest.raises(OverflowError):
                jnp.asarray(np.array([2**40 + 5]))
        finally:
            fx.config.update("ferrax_notices", True)
    assert notices() == []
