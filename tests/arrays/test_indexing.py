"""Indexing and `.at[]`: random indices against NumPy, and the modes against JAX."""

import random

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from expressions import check, table
from oracle import agree, assert_same, uniform


def random_index(rng, shape):
    entries, block = [], rng.choice([(3,), (2, 2), (1,)])
    for size in shape:
        kind = rng.choice(["int", "slice", "slice", "all", "array", "array", "mask"])
        if kind == "int":
            entries.append(rng.randrange(-size, size))
        elif kind == "array":
            own = [rng.choice([1, n]) for n in block[rng.randrange(len(block) + 1) :]]
            entries.append(np.random.default_rng(rng.getrandbits(32)).integers(-size, size, own))
        elif kind == "mask":
            entries.append(np.arange(size) == rng.randrange(size))
        else:
            bounds = [rng.choice([None, rng.randint(-6, 6)]) for _ in range(2)]
            entries.append(
                slice(*bounds, rng.choice([None, 2, -1, -3])) if kind == "slice" else slice(None)
            )
    if rng.random() < 0.5:
        start = rng.randrange(len(entries) + 1)
        entries[start : start + rng.randrange(3)] = [...]
    for _ in range(rng.randrange(3)):
        entries.insert(rng.randrange(len(entries) + 1), rng.choice([None, None, True]))
    return tuple(entries)


@pytest.mark.parametrize("seed", range(10))
def test_random_indices_agree_with_numpy(seed):
    rng = random.Random(seed)
    for _ in range(60):
        shape = [rng.randint(1, 5) for _ in range(rng.randint(0, 4))]
        x = np.arange(np.prod(shape), dtype="f4").reshape(shape)
        index = random_index(rng, shape)
        picked = np.asarray(x[index])
        values = 1000 + np.arange(picked.size, dtype="f4").reshape(picked.shape)
        added, raised, counts = x.copy(), x.copy(), np.zeros_like(x)
        np.add.at(added, index, values)
        np.maximum.at(raised, index, values)
        np.add.at(counts, index, 1)

        def run(x, index=index, values=values):
            # The values ascend, so the last to be set is the greatest.
            changed = [getattr(x.at[index], name)(values) for name in ("add", "max", "set")]
            return (
                x[index],
                x.at[index].get(mode="fill"),
                changed,
                fx.grad(lambda x: x[index].sum())(x),
            )

        expected = (picked, picked, [added, raised, raised], counts)
        assert_same(run(jnp.asarray(x)), expected)
        assert_same(fx.jit(run)(x), expected)


WILD = np.array([0, 3, 4, -1, -4, -5, 2**31 - 1, -(2**31), 3], "i4")


@pytest.mark.parametrize("mode", [None, "clip", "fill", "drop"])
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_wild_indices_in_each_mode(mode, dtype):
    def run(x, i):
        names = ["set", "add", "subtract", "multiply", "divide", "min", "max"]
        return (
            [x.at[index].get(mode=mode) for index in (i, (i, i[::-1]), 7, -7, (1, i.astype("u1")))],
            x.at[i].get(mode=mode, wrap_negative_indices=False),
            [getattr(x.at[i, 1:], name)(2, mode=mode) for name in names],
            x.at[9].set(0, mode=mode),
            x.at[i, 0].power(2, mode=mode),
            x.at[i, 0].apply(lambda v: 2 * v + 1, mode=mode),
        )

    agree(lambda lib, *xs: lib.jit(run)(*xs), np.arange(12, dtype=dtype).reshape(4, 3), WILD)


def test_huge_indices_never_wrap_into_range():
    x = jnp.arange(4)
    for index in (10**30, np.uint32(2**32 - 1), jnp.asarray(2**32 - 1, "uint32")):
        assert (x[index], x.at[index].set(9).tolist()) == (3, [0, 1, 2, 3])
    with fx.enable_x64():
        assert x[jnp.asarray([2**32, -(2**32)])].tolist() == [3, 0]
    assert x[:: 10**30].tolist() == [0]


@pytest.mark.parametrize(
    ("index", "error"),
    [
        (1.0, TypeError),
        ([0, 1], TypeError),
        ("name", TypeError),
        ((0, 0), IndexError),
        ((..., ...), IndexError),
        (np.array([True, False]), IndexError),
        (slice(None, None, 0), ValueError),
    ],
)
def test_bad_indices(index, error):
    with pytest.raises(error):
        jnp.ones(3)[index]


def test_empty_axes():
    assert jnp.ones((0, 2))[jnp.zeros(0, int)].shape == (0, 2)
    assert jnp.ones(0).at[0].set(1).shape == (0,)
    with pytest.raises(IndexError):
        jnp.ones(0)[0]


def test_updates_keep_the_dtype():
    with pytest.warns(FutureWarning, match="casts float32"):
        assert jnp.arange(2).at[0].set(2.7).tolist() == [2, 1]
    assert jnp.zeros(2, bool).at[jnp.array([0, 0])].add(True).tolist() == [True, False]
    with pytest.raises(ValueError, match="broadcast"):
        jnp.ones(3).at[0].set(jnp.ones(2))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_wider_values_are_combined_before_they_are_cast():
    def run(lib, counts, halves):
        twice = np.array([2, 2])
        return (
            [getattr(counts.at[twice], name)(0.5) for name in ("add", "subtract", "min", "set")],
            counts.at[2].multiply(1.5),
            counts.astype("u1").at[1].max(np.int32(256)),
            halves.at[np.zeros(8, int)].add(np.float32(0.25)),
        )

    agree(run, np.arange(3, dtype="i4"), np.float16([1024]), tolerance=0)


def test_unsigned_extremes_and_a_function_of_scalars():
    def run(lib, x):
        return (
            x.at[0].set(2**32 - 1),
            x.at[5].get(mode="fill", fill_value=-1),
            x.at[1:].apply(lambda v: lib.lax.cond(v > 1, lambda: v * 3, lambda: v.sum() + 7)),
        )

    agree(run, np.arange(3, dtype="u4"))


@table("""
    x[7], x[-9], x[1, 9], x[..., 9], x[7, 1:3], x[None, -9, ::-1]
    x[i], x[-i], x[i, i], x[:, i], x[i, None, 1:], x[i.astype("uint8")], x[1, i]
    x.at[i].get(), x.at[i].get(mode="clip"), x.at[i].get(mode="fill", fill_value=0)
    x.at[i].get(mode="promise_in_bounds"), x.at[-i].get(wrap_negative_indices=False)
    x[k], x[k, i], x[:, k], x.at[k].get(mode="clip"), x.at[k].get(mode="fill", fill_value=0)
    jnp.take(x, i, 0, mode="clip"), jnp.take(x, k, 1, mode="wrap"), jnp.take(x, i, fill_value=0)
    jnp.take_along_axis(x, k[None], 1, mode="clip"), jnp.choose(k, x[:, 0], mode="clip")
    lax.dynamic_slice(x, (i, -i), (2, 2)), lax.dynamic_index_in_dim(x, i)
    lax.fori_loop(0, 5, lambda t, total: total + x[t + 1] * x[t], x[0])
    fx.vmap(lambda j: fx.grad(lambda y: (y[j] ** 2).sum())(x))(k)
""")
def test_reads_out_of_range_have_the_gradients_of_jax(source):
    arrays = {"x": uniform(3, 4), "i": np.array(7, "int32"), "k": np.int32([-9, 1, 7])}
    check(source, arrays, gradient=True)


def test_a_scalar_read_has_its_gradient_beside_a_step_and_under_vmap():
    x = jnp.asarray(uniform(3, 4))
    for read in (lambda x, i: x[i, ::2], lambda x, i: fx.vmap(x.__getitem__)(jnp.array([0, i]))):
        assert_same(fx.jacrev(read)(x, 7), fx.jacrev(read)(x, 2))
