"""The CPU's routine for attention, by name and where a program spells attention out."""

import os
import subprocess
import sys
from functools import partial

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import nn
from oracle import assert_same, uniform, x64

MASKED = -0.7 * float(np.finfo("f4").max)


def exact(q, k, v, cotangent, mask=True, bias=0.0, fill=MASKED):
    """The result and its three cotangents, by NumPy, with the scores rounded as they are stored."""
    dtype, scale, sharers = q.dtype, q.shape[-1] ** -0.5, q.shape[2] // k.shape[2]
    q, k, v, c = (x.astype("f8").swapaxes(1, 2) for x in (q, k, v, cotangent))
    k, v = k.repeat(sharers, 1), v.repeat(sharers, 1)
    with np.errstate(invalid="ignore"):
        scores = np.where(mask, (q @ k.mT * scale + bias).astype(dtype), fill).astype("f8")
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        pulled = c @ v.mT
        pulled = weights * (pulled - (weights * pulled).sum(-1, keepdims=True))
        pulled = np.where(mask, pulled, 0) * scale
        shared = pulled.mT @ q, weights.mT @ c
        shared = [x.reshape(len(x), -1, sharers, *x.shape[2:]).sum(2) for x in shared]
        return [x.swapaxes(1, 2).astype(dtype) for x in (weights @ v, pulled @ k, *shared)]


def with_cotangents(attend):
    def both(q, k, v, cotangent):
        result, pull = fx.vjp(attend, q, k, v)
        return [result, *pull(cotangent)]

    return fx.jit(both)


def steps(function, *arguments):
    """How many times the plan calls the routine, and how many other products it has."""
    plan = function.lower(*arguments).compile().as_text()
    return plan.count("= attention"), plan.count("= matmul")


def operands(queries, keys, heads=2, key_heads=2, features=8, examples=2, dtype="f4"):
    sizes = [(queries, heads), (keys, key_heads), (keys, key_heads), (queries, heads)]
    return [uniform(examples, *x, features, seed=at, dtype=dtype) for at, x in enumerate(sizes)]


def check(attend, arrays, tolerance=2e-4, **options):
    both = with_cotangents(attend)
    assert steps(both, *arrays) == (2, 0) or arrays[0].shape[1] < 12
    assert_same(both(*arrays), exact(*arrays, **options), tolerance, scale=1.0)


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_masks_and_biases_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 5, 12, 17, 63, 64, 65, 130, 200, 333], 2).tolist()
    key_heads, sharers, examples = rng.integers(1, 4, 3).tolist()
    features, dtype = int(rng.choice([2, 7, 16, 24, 80])), rng.choice(["f4", "f4", "f8"])
    arrays = operands(queries, keys, key_heads * sharers, key_heads, features, examples, dtype)

    def term():
        return rng.normal(
            size=[rng.choice([1, n, n]) for n in (examples, key_heads * sharers, queries, keys)]
        )

    options, distance = {}, np.arange(keys) - np.arange(queries)[:, None]
    mask = np.ones(distance.shape, bool)
    if rng.random() < 0.5:
        options["mask"] = mask = (term() > -1) & (distance < rng.choice([30, 999]))
    if rng.random() < 0.5:
        options["bias"] = term().astype(dtype)
    if rng.random() < 0.3:
        options["is_causal"], mask = True, mask & (distance <= 0)
    if rng.random() < 0.3:
        options["local_window_size"] = before, after = tuple(rng.integers(-5, 90, 2).tolist())
        mask = mask & (-before <= distance) & (distance <= after)
    with x64(dtype == "f8"):
        attend = partial(nn.dot_product_attention, **options)
        tolerance = 2e-4 if dtype == "f4" else 1e-11
        check(attend, arrays, tolerance, mask=mask, bias=options.get("bias", 0))


EARLIER = np.tri(200, dtype=bool)
ADDED = np.where(EARLIER, 0, -1e9).astype("f4")


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("operand", range(4))
@pytest.mark.parametrize("hiding", [{"mask": EARLIER}, {"bias": ADDED}], ids=["mask", "bias"])
def test_skipping_keys_loses_no_nan(hiding, operand, odd):
    arrays = operands(200, 200)
    arrays[operand][0, 190 if operand in (1, 2) else 3, 1, 2] = odd
    ours = with_cotangents(partial(nn.dot_product_attention, **hiding))(*arrays)
    finite = [
        [np.where(np.isfinite(x), x, np.nan) for x in y] for y in (ours, exact(*arrays, **hiding))
    ]
    assert_same(*finite, 2e-4)


@pytest.mark.parametrize("odd", [-np.inf, np.nan, -1e30])
def test_a_row_of_odd_biases_gives_what_the_formula_does(odd):
    bias = ADDED.copy()
    bias[70] = odd
    check(partial(nn.dot_product_attention, bias=bias), operands(200, 200), bias=bias)


def test_scores_may_outweigh_a_bias_that_looks_like_a_mask():
    q, k, v, _ = operands(200, 200, features=4)
    q[:], k[:, -1] = 1, 1500
    result = nn.dot_product_attention(q, k, v, np.where(EARLIER, 0, -2000).astype("f4"))
    assert_same(result, np.broadcast_to(v[:, -1:], v.shape))


def test_more_keys_than_the_reverse_pass_keeps():
    check(nn.dot_product_attention, operands(20, 9001, 1, 1, examples=1))


def test_operands_may_have_any_strides():
    arrays, mask = operands(70, 110), uniform(70, 110) > -1
    bias = uniform(2, 70, 110)

    def turned(x):
        return jnp.asarray(x.T[::-1].copy())[::-1].T

    both = with_cotangents(partial(nn.dot_product_attention, bias=turned(bias), mask=turned(mask)))
    assert_same(both(*map(turned, arrays)), exact(*arrays, mask, bias), 2e-4)


def test_threads_change_no_bit():
    code = """if True:
        import hashlib, ferrax as fx
        def total(q, k):
            return (fx.nn.dot_product_attention(q, k, k, is_causal=True) ** 2).sum()
        k = fx.random.normal(fx.random.key(0), (700, 1, 24))
        slopes = [fx.grad(total, (0, 1))(q, k) for q in (k.repeat(3, 1), k[:1].repeat(2, 1))]
        print(hashlib.sha1(b"".join(x.tobytes() for x in fx.tree.leaves(slopes))).hexdigest())
    """
    settings = [os.environ | {"FERRAX_NUM_THREADS": count} for count in "15"]
    assert (
        len({subprocess.check_output([sys.executable, "-c", code], env=x) for x in settings}) == 1
    )


MASK = np.tri(70, 90, dtype=bool) & (np.arange(70) != 66)[:, None]
BIAS = uniform(2, 70, 90)


def by_einsum(q, k, v, change=lambda scores: scores):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(8)
    return jnp.einsum("bhqk,bkhd->bqhd", nn.softmax(change(scores)), v)


def by_matmul(q, k, v):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return (nn.softmax(8**-0.5 * (q @ k.mT) + BIAS) @ v).swapaxes(1, 2)


def by_vmap(q, k, v):
    def head(q, k, v):
        return nn.softmax(jnp.where(MASK, (q / np.sqrt(8)) @ k.T, -1e9)) @ v

    return fx.vmap(fx.vmap(head, 1, 1))(q, k, v)


def with_keys_first(q, k, v):
    weights = nn.softmax(jnp.einsum("bkhd,bqhd->bkqh", k, q) / 2 * 2**-0.5, axis=1)
    return jnp.einsum("bkhd,bkqh->bqhd", v, weights)


def in_groups(q, k, v):
    scores = jnp.einsum("bqhgd,bkhd->bhgqk", q.reshape(2, 70, 2, -1, 8), k) / np.sqrt(8)
    return jnp.einsum("bhgqk,bkhd->bqhgd", nn.softmax(scores), v).reshape(q.shape)


def masked(fill):
    return partial(by_einsum, change=lambda x: jnp.where(MASK, x, fill)), {
        "mask": MASK,
        "fill": fill,
    }


SPELLINGS = {
    "einsum": (by_einsum, {}),
    "matmul": (by_matmul, {"bias": BIAS}),
    "vmap": (by_vmap, {"mask": MASK, "fill": -1e9}),
    "keys first": (with_keys_first, {}),
    "infinite fill": masked(-np.inf),
    "fill that hides nothing": masked(0.5),
    "inverted mask": (
        partial(by_einsum, change=lambda x: jnp.where(~MASK, -1e4, x - BIAS)),
        {"mask": MASK, "fill": -1e4, "bias": -BIAS},
    ),
    "scale last": (
        partial(by_einsum, change=lambda x: jnp.where(MASK, x * 4 + BIAS, -6) / 4),
        {"mask": MASK, "fill": -1.5, "bias": BIAS / 4},
    ),
    "checkpoint": (fx.checkpoint(by_vmap), {"mask": MASK, "fill": -1e9}),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_attention_that_is_spelled_out_goes_to_the_routine(name):
    attend, options = SPELLINGS[name]
    check(attend, operands(70, 90), **options)


def test_heads_may_share_keys_in_a_spelling():
    check(in_groups, operands(70, 90, heads=6))


@pytest.mark.parametrize("operand", range(3))
def test_a_spelling_may_be_differentiated_in_one_operand(operand):
    *arrays, cotangent = operands(70, 90)
    slope = fx.jit(fx.grad(lambda *x: jnp.vdot(by_einsum(*x), cotangent), operand))
    assert steps(slope, *arrays) == (1, 0)
    assert_same(slope(*arrays), exact(*arrays, cotangent)[1 + operand], 2e-4)


def test_a_spelling_is_found_in_a_loop():
    def layers(x):
        return fx.lax.scan(lambda x, _: (by_einsum(x, x, x), None), x, length=2)[0]

    x = operands(70, 90)[0]
    assert steps(fx.jit(layers), x) == (1, 0)
    once = exact(x, x, x, x)[0]
    assert_same(fx.jit(layers)(x), exact(once, once, once, x)[0], 2e-4)


def test_the_derivative_of_a_loop_keeps_no_scores():
    # It does keep them in a process that has used a sharding, as other tests do.
    code = "import test_fused_attention as t; t.check_the_derivative_of_a_loop()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def check_the_derivative_of_a_loop():
    def total(x):
        layer = partial(by_einsum, change=lambda x: jnp.where(EARLIER, x, -jnp.inf))
        return (fx.lax.scan(lambda x, _: (layer(x, x, x), None), x, length=2)[0] ** 2).sum()

    x, slope = operands(200, 200)[0], fx.jit(fx.grad(total))
    assert steps(slope, x) == (2, 0)
    once = exact(x, x, x, x, EARLIER)[0]
    pulled = sum(exact(once, once, once, 2 * exact(once, once, once, x, EARLIER)[0], EARLIER)[1:])
    assert_same(slope(x), sum(exact(x, x, x, pulled, EARLIER)[1:]), 2e-4)


@pytest.mark.parametrize("examples", [0, 2])
def test_the_derivative_of_a_loop_may_be_mapped_over_the_fill(examples):
    def layer(x, fill):
        return by_einsum(x, x, x, lambda x: jnp.where(MASK[:, :70], x, fill)), None

    def looped(x, fills):
        return fx.lax.scan(layer, x, fills)[0].sum()

    def unrolled(x, fills):
        return layer(layer(x, fills[0])[0], fills[1])[0].sum()

    arrays = operands(70, 70, examples=examples)[0], uniform(3, 2)
    ours, plain = (fx.vmap(fx.grad(f, (0, 1)), (None, 0))(*arrays) for f in (looped, unrolled))
    assert_same(ours, plain, 2e-4)


@pytest.mark.parametrize("queries", [1, 16])
def test_a_loop_that_learns_a_bias_has_a_derivative(queries):
    q, k, v, _ = operands(queries, 16, examples=1)

    def loss(q, bias):
        return (by_einsum(q, k, v, lambda x: x + bias) ** 2).sum()

    def step(bias, _=None):
        of_query, of_bias = fx.grad(loss, (0, 1))(q, bias)
        return bias - of_bias * of_query.mean(), None

    def slope(train):
        return fx.grad(lambda bias: (train(bias)[0] ** 2).sum())(uniform(1, 2, queries, 16))

    looped = slope(lambda bias: fx.lax.scan(step, bias, length=2))
    assert_same(looped, slope(lambda bias: step(step(bias)[0])), 2e-4)


@pytest.mark.parametrize("shape", [(2, 200, 200), (2, 1, 1, 200), (2, 2, 200, 200)])
def test_a_bias_may_be_learned(shape):
    def by_name(q, k, v, bias):
        return nn.dot_product_attention(q, k, v, bias, EARLIER)

    def spelled(q, k, v, bias):
        return by_einsum(q, k, v, lambda x: jnp.where(EARLIER, x + bias, -1e9))

    def slopes(attend):
        return fx.grad(lambda *x: (attend(*x) ** 2).sum(), range(4))

    arrays = *operands(200, 200)[:3], uniform(*shape)
    for attend in (by_name, spelled):
        assert steps(fx.jit(slopes(attend)), *arrays) == (2, 0)
        assert_same(fx.jit(slopes(attend))(*arrays), slopes(spelled)(*arrays), 2e-4)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("spelling", ["bqhd,bkhd->bhqk", "bqhd,bkhd->bhkq", "bqhd,bkhd->hbqk"])
@pytest.mark.parametrize("is_key_first", [False, True])
def test_a_product_stores_no_copies_of_repeated_keys(spelling, queries, is_key_first):
    q, k, *_ = operands(queries, 500, heads=6)
    left, right, result = spelling.replace("->", ",").split(",")

    def scores(q, k):
        pairs = [q, k.repeat(3, 2)][:: -1 if is_key_first else 1]
        return jnp.einsum(f"{right},{left}->{result}" if is_key_first else spelling, *pairs)

    both = fx.jit(lambda q, k: scores(q, k) - scores(-q, k))
    assert f"f32[{3 * k.size}]" not in both.lower(q, k).compile().as_text()
    assert_same(both(q, k), 2 * np.einsum(spelling, q, k.repeat(3, 2)), 2e-4)


def test_keys_that_are_tiled_are_not_taken_for_repeated():
    q, k, *_ = operands(1, 500, heads=6)
    tiled = k[:, :, [0, 1] * 3]
    attend = fx.jit(lambda q, k: by_einsum(q, *[jnp.tile(k, (3, 1))] * 2))
    assert_same(attend(q, k), exact(q, tiled, tiled, q)[0], 2e-4)


def with_weights(q, k, v):
    weights = nn.softmax(q @ k.mT)
    return weights @ v + weights[..., :8]


NEAR_MISSES = {
    "weights are used": with_weights,
    "softmax over queries": lambda q, k, v: nn.softmax(q @ k.mT, axis=-2) @ v,
    "softmax over examples": lambda q, k, v: nn.softmax(q @ k.mT, axis=0) @ v,
    "transposed weights": lambda q, k, v: nn.softmax(q @ k.mT).mT @ v,
    "capped scores": lambda q, k, v: nn.softmax(jnp.tanh(q @ k.mT)) @ v,
    "negated scores": lambda q, k, v: nn.softmax(1 - q @ k.mT) @ v,
    "a scale for each key": lambda q, k, v: nn.softmax(q @ k.mT * v[0, :, 0]) @ v,
    "a learned scale": lambda q, k, v: nn.softmax(q @ k.mT * v[0, 0, 0]) @ v,
    "a learned bias": lambda q, k, v: nn.softmax(q @ k.mT + v[0, :, 0]) @ v,
    "a learned bias, then a scale": lambda q, k, v: nn.softmax((q @ k.mT + v[0, :, 0]) / 3) @ v,
    "a learned fill": lambda q, k, v: (
        nn.softmax(jnp.where(MASK[:24, :24], q @ k.mT, v[0, 0, 0])) @ v
    ),
    "two biases of scores": lambda q, k, v: nn.softmax(q @ k.mT + k @ v.mT) @ v,
    "narrow values": lambda q, k, v: jnp.tile(nn.softmax(q @ k.mT) @ v[..., :4], 2),
    "shared values": lambda q, k, v: nn.softmax(q @ k.mT) @ v[0],
    "shared queries": lambda q, k, v: nn.softmax(q[0] @ k.mT) @ v,
    "broadcast keys": lambda q, k, v: nn.softmax(q @ k[:1].mT) @ v[:1],
    "a stopped key": lambda q, k, v: nn.softmax(q @ fx.lax.stop_gradient(k).mT) @ v,
    "two values": lambda q, k, v: (lambda w: w @ v * (w @ k))(nn.softmax(q @ k.mT)),
}


@pytest.mark.parametrize("attend", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_what_is_nearly_attention_keeps_its_meaning(attend):
    *arrays, cotangent = (jnp.asarray(uniform(24, 24, 8, seed=seed) / 2) for seed in range(4))
    result, pull = fx.vjp(attend, *arrays)
    assert_same(fx.jit(attend)(*arrays), result, 2e-4)
    assert_same(with_cotangents(attend)(*arrays, cotangent), [result, *pull(cotangent)], 2e-4)
