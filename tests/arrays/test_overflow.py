"""Numbers and positions that do not fit 32 bits are refused, unless a cast asks for them."""

import array

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from expressions import evaluate, table
from ferrax import lax
from oracle import LIBRARIES, assert_same

BIG = 2**40 + 5
LONG = 2**31 + 8
SCOPE = {"fx": fx, "jnp": jnp, "lax": lax, "np": np, "pd": pd, "pa": pa, "array": array}


def wide(value):
    with fx.enable_x64():
        return jnp.asarray(value)


def run(source, **names):
    return eval(source, SCOPE | {"wide": wide} | names)


@table("""
    jnp.asarray(np.array([1, n]))
    jnp.asarray(np.array([1, n]), int)
    jnp.asarray(np.array([1.0, n]), int)
    jnp.asarray(np.array([1, n], object), int)
    jnp.asarray(np.array([1, n], ">i8")[::-1])
    jnp.array(np.int64(n))
    jnp.array(n)
    jnp.array(n, int)
    jnp.array([1, n])
    jnp.array([[1], [n]], int)
    jnp.array([np.int32(1), np.int64(n)])
    jnp.array([jnp.asarray(1), n])
    jnp.array(range(n, n + 1))
    fx.jit(lambda x: jnp.array([x, np.int64(n)]))(1)
    fx.jit(lambda x: jnp.array([x, n]))(1)
    jnp.asarray(pd.Series([1, n]))
    jnp.asarray(pa.array([1, n]))
    jnp.asarray(array.array("q", [1, n]))
    fx.from_dlpack(np.array([1, n]))
    fx.device_put({"a": np.array([n])})["a"]
    jnp.asarray(0) + np.array([n])
    np.array([n]) + jnp.asarray(0)
    jnp.asarray(0) + n
    jnp.maximum(np.array([n]), np.array([n]))
    jnp.concatenate([np.array([n]), jnp.arange(1)])
    jnp.where(True, n, 0)
    jnp.sort(np.array([n, n]))
    fx.jit(lambda x: x)(np.array([n]))
    fx.jit(lambda x: x)(np.int64(n))
    fx.jit(lambda x: x)(n)
    fx.jit(lambda x: x + np.array([n]))(0)
    fx.jit(lambda x: x, input_signature=[fx.Spec((1,), int)])(np.array([n]))
    fx.trace_program(lambda x: x, fx.Spec((1,), int))([n])
    fx.vmap(lambda x: x)(np.array([n]))
    lax.scan(lambda c, x: (c, x), 0, np.array([n]))[1]
    fx.pure_callback(lambda: np.array([n]), fx.Spec((1,), int))
    fx.new_ref(np.array([n]))[...]
    jnp.arange(2).at[0].set(np.int64(n))
    jnp.arange(2).at[0].set(n)
    jnp.full(2, n)
    jnp.full(2, n, int)
    jnp.full(2, np.int64(n), int)
    jnp.full_like(jnp.arange(2), n)
    jnp.full_like(jnp.arange(2), np.int64(n))
    lax.full((2,), n, int)
    lax.full_like(jnp.arange(2), n)
    jnp.pad(jnp.arange(2), 1, constant_values=n)
    jnp.arange(n, n + 2)
    jnp.arange(0, 2 * n, n)
    jnp.astype(np.array([n]), int)
    lax.convert_element_type(np.array([n]), int)
    lax.convert_element_type(n, int)
    jnp.asarray(wide([n]))
    wide([n]).astype(int)
    wide([n]) + 0
    fx.vmap(lambda x: x + 0)(wide([n]))
    lax.scan(lambda c, x: (c, x + 0), 0, wide([n]))[1]
    jnp.arange(2).at[5].get(mode="fill", fill_value=n)
    jnp.arange(2).at[5].get(mode="fill", fill_value=np.int64(n))
    jnp.unique(jnp.arange(2), size=3, fill_value=n)
    jnp.compress(jnp.arange(2) > 0, jnp.arange(2), size=2, fill_value=n)
    fx.jit(lambda x: x + 0)(wide([n]))
""")
@pytest.mark.parametrize("n", [BIG, -BIG])
def test_an_integer_that_does_not_fit_needs_x64(source, n):
    with pytest.raises(OverflowError, match=r"Fix.*x64"):
        run(source, n=n)
    with fx.enable_x64():
        assert n in np.asarray(run(source, n=n))
    for limit in (2**31 - 2, -(2**31)):
        assert limit in np.asarray(run(source, n=limit))


@table("""
    jnp.arange(3)[np.array([n])]
    jnp.arange(3).at[np.array([n])].set(1)
    jnp.take(jnp.arange(3), np.array([n]))
    jnp.array(np.uint64(n))
    fx.random.choice(fx.random.key(0), n)
    jnp.array([np.uint32(2**31), np.int32(-1)])
    jnp.asarray(np.array([2**31], "uint32"), int)
    jnp.asarray(np.array([np.inf, 1e39]))
    jnp.asarray(np.array([1 - 1e39j]))
    jnp.asarray(np.array([1e39]), float)
    jnp.array([1.0, 1e39])
    jnp.asarray(np.array([np.finfo(float).max, 1e39]))
    jnp.linspace(0, 1e12, 3, dtype=int)
    jnp.zeros(2, "uint32").at[0].set(np.int64(n))
    jnp.ones(1) * np.float64(1e39)
    fx.trace_program(lambda x: x, fx.Spec((1,)))([1e39])
""")
def test_indices_and_floats_that_do_not_fit_need_x64(source):
    with pytest.raises(OverflowError, match=r"Fix.*x64"):
        run(source, n=2**32)


@table("""
    jnp.asarray(np.array([2**40 + 5]), "int32"), jnp.array(np.array([2**40 + 5]), jnp.uint8)
    jnp.int32(np.array([2**40 + 5])), jnp.uint32(np.array([-1, 2**32 - 1]))
    jnp.astype(np.array([2**40 + 5]), "int32"), lax.convert_element_type(np.int64(2**33 + 1), "i2")
    jnp.full(2, np.int64(2**40 + 5), "int32"), jnp.full(2, 2**32 - 1, "uint32")
    jnp.asarray(np.array([1.7e12]).astype(int), float), jnp.array([2**40, 0.5])
    jnp.asarray(np.array([np.nan, -np.inf, 1e-50, 3.4e38])), jnp.asarray(np.zeros((0, 2), int))
    jnp.asarray(float("inf")), jnp.array([np.inf, 1]), jnp.arange(2**31 - 2, 2**31)
    random.key(2**40 + 5), random.key(np.int64(2**40 + 5)), random.PRNGKey(np.array(-(2**35) - 1))
    random.key(np.uint64(2**63 + 7)), random.key(np.uint32(2**32 - 1))
    random.fold_in(random.key(0), np.int64(2**32 - 1)), random.fold_in(random.key(0), 2**32 - 1)
    fx.vmap(random.PRNGKey)(np.array([2**40 + 5, 2**32 - 1]))
    fx.vmap(random.key)(np.array([2**31]))
    fx.vmap(random.fold_in, (None, 0))(random.key(0), np.array([2**40 + 5, 2**32 - 1]))
    jnp.full_like(jnp.zeros(2, "uint32"), np.int64(2**32 - 1))
    jnp.zeros(2, "uint32").at[:].set(np.array([1, 2**32 - 1]))
""")
@pytest.mark.filterwarnings("ignore:scatter inputs:FutureWarning")
def test_casts_and_seeds_are_as_in_jax(source):
    assert_same(*(evaluate(library, source, {}) for library in LIBRARIES))


@table("""
    jnp.where(x > 0, x, least), jnp.clip(x, least, -least), x < -least, x.at[0].set(least)
    jnp.array([least, 1, -least]), jnp.full(2, least), fx.jit(jnp.minimum)(x, -least)
    jnp.array(1e300), fx.device_put(-1e300), jnp.pad(x, 1, constant_values=1e300)
""")
def test_floats_that_stand_for_infinity_become_it(source):
    source, arrays = source.replace("least", "np.finfo(float).min"), {"x": np.float32([-1, 2])}
    with np.errstate(over="ignore"):
        assert_same(*(evaluate(library, source, arrays) for library in LIBRARIES))


@pytest.mark.parametrize("dtype", [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)])
def test_integer_powers_wrap_as_in_numpy(dtype):
    rng, info = np.random.RandomState(0), np.iinfo(dtype)
    bases = np.r_[rng.randint(info.min, info.max, 20, dtype), np.arange(-4, 5).astype(dtype)]
    powers = np.r_[rng.randint(0, info.max, 20, dtype), np.arange(128, dtype=dtype)]
    with fx.enable_x64():
        assert_same(jnp.power(bases[:, None], powers), bases[:, None] ** powers)


def test_negative_powers_of_integers_round_towards_zero():
    bases, powers = np.int32([[-3], [-1], [1], [2], [3]]), np.int32([-1, -2, -64])
    assert_same(jnp.power(bases, powers), (bases.astype(float) ** powers).astype("int32"))


def test_a_cast_to_floats_keeps_the_value():
    stamps = np.array([BIG])
    for result in (jnp.astype(stamps, float), lax.convert_element_type(stamps, "float32")):
        assert_same(result, stamps.astype("float32"))
    assert_same(wide(stamps) * 1.0, stamps.astype("float32"))


def shape_of(source, **names):
    return fx.eval_shape(lambda x: run(source, x=x, n=LONG, **names), fx.Spec((LONG,)))


@table("""
    x.argmax()
    x.reshape(2, -1).argmin()
    jnp.nanargmax(x)
    lax.argmax(x, 0, int)
    x.argsort()
    jnp.lexsort([x])
    jnp.nonzero(x, size=1)[0]
    jnp.argwhere(x.reshape(2, -1), size=1)
    jnp.arange(n)
    jnp.indices((n,))
    jnp.searchsorted(x, 1.0)
    jnp.digitize(1.0, x)
    jnp.count_nonzero(x)
    (x > 0).sum()
    jnp.cumsum(x > 0)
    jnp.bincount(x.astype(int), length=2)
    jnp.unique(x, return_index=True, size=1)[1]
    jnp.unravel_index(jnp.int32(5), (2, n))[1]
    fx.random.categorical(fx.random.key(0), x)
""")
def test_a_position_past_int32_needs_x64(source):
    with pytest.raises(OverflowError, match=r"Fix.*x64"):
        shape_of(source)
    with fx.enable_x64():
        assert shape_of(source).dtype == "int64"


@table("""
    lax.top_k(x, 1)
    jnp.argpartition(x, 1)
    lax.argmax(x, 0, "int32")
    lax.iota("int32", n)
    x[jnp.int32(-1)]
    x.at[::2].set(0)
    lax.dynamic_slice(x, [jnp.int32(-1)], [1])
    jnp.take(x, jnp.int32(-1), mode="wrap")
    jnp.roll(x, x[0].astype(int))
    jnp.repeat(x[:2], jnp.array([1, 1]), total_repeat_length=n)
""")
def test_what_would_count_in_int32_is_refused(source):
    with pytest.raises(OverflowError, match="Fix"):
        shape_of(source)


def test_long_arrays_work_where_every_position_fits():
    assert shape_of("x.reshape(2, -1).argmax(1)").dtype == "int32"
    assert shape_of("x[: 2**31].argmax()").dtype == "int32"
    assert shape_of("(x.reshape(2, -1) > 0).sum(1)").shape == (2,)
    assert shape_of("x.at[:5].set(1).at[7].add(1)[-3:]").shape == (3,)


def test_a_named_size_is_checked_when_it_is_known():
    for function in (jnp.argmax, lambda x: x.shape[0]):
        with pytest.raises(ValueError, match="not fit int32"):
            shape_of("f(x)", f=fx.trace_program(function, fx.Spec(None)))
