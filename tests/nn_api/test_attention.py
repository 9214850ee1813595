"""Attention on sequences that are long enough to go in blocks."""

import re

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import nn
from oracle import agree, assert_same, staged, uniform

# Over a million scores, with ragged ends and two heads to each key.
QUERIES, KEYS = 383, 353
Q = uniform(2, QUERIES, 4, 4)
K, V = (uniform(2, KEYS, 2, 4, seed=seed) for seed in (1, 2))
BIAS = uniform(1, 4, QUERIES, KEYS)
# Whole rows are masked, or have no score above that of a masked key.
MASK = (uniform(2, 1, QUERIES, KEYS) > 0) & (uniform(2, 1, QUERIES, 1) > -1)
PADDING = np.where(np.arange(KEYS) < 90, np.finfo("f4").min, 0).astype("f4")

OPTIONS = {
    "plain": {},
    "causal": {"is_causal": True},
    "narrow window": {"local_window_size": (20, 7)},
    "wide window": {"local_window_size": 150, "scale": 0.3},
    "mask": {"mask": MASK, "is_causal": True},
    "padding by bias": {"bias": PADDING, "is_causal": True},
    "lengths": {
        "query_seq_lengths": np.array([300, QUERIES], "i4"),
        "key_value_seq_lengths": np.array([0, 200], "i4"),
        "local_window_size": (30, 0),
    },
}


def agrees(function, *arguments, tolerance=2e-4):
    def compiled(lib, *arguments):
        return staged(lib, lambda *arguments: function(lib, *arguments))(*arguments)

    agree(compiled, *arguments, tolerance=tolerance)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_results_and_gradients_agree_with_jax(options):
    arrays = {name: x for name, x in options.items() if isinstance(x, np.ndarray)}

    def both(lib, q, k, v, arrays):
        def attend(*x):
            return lib.nn.dot_product_attention(*x, return_residual=True, **options | arrays)

        result, pull, residual = lib.vjp(attend, q, k, v, has_aux=True)
        return result, residual, pull(q)

    agrees(both, Q, K, V, arrays)


def loss(lib, q, k, v, bias, scale):
    options = {"scale": scale, "local_window_size": (20, 7)}
    return (lib.nn.dot_product_attention(q, k, v, bias, **options) ** 2).sum() / 100


OPERANDS = Q, K, V, BIAS, np.array(0.4, "f4")


@pytest.mark.parametrize("outer", ["forward", "reverse"])
def test_second_derivatives_in_every_operand_agree_with_jax(outer):
    def second(lib, x):
        slope = lib.grad(lambda x: loss(lib, *x))
        return lib.jvp(slope, (x,), (x,)) if outer == "forward" else lib.vjp(slope, x)[1](x)

    agrees(second, OPERANDS)


def test_forward_mode_agrees_with_jax():
    def tangent(lib, *x):
        return lib.jvp(lambda *x: lib.nn.dot_product_attention(*x, is_causal=True), x, x)

    agrees(tangent, Q, K, V, BIAS)


@pytest.mark.parametrize("mapped", range(5))
def test_vmap_in_one_operand_agrees_with_a_loop(mapped):
    def own(*x):
        return loss(fx, *x)

    slopes, axes = fx.grad(own, range(5)), [0 if at == mapped else None for at in range(5)]
    rows = [[x * n if at == mapped else x for at, x in enumerate(OPERANDS)] for n in (1, -1)]
    stacked = [np.stack([x, -x]) if at == mapped else x for at, x in enumerate(OPERANDS)]
    looped = fx.tree.map(lambda *x: np.stack(x), *(slopes(*row) for row in rows))
    assert_same(fx.vmap(slopes, axes)(*stacked), looped)
    summed = tuple(x if at == mapped else x.sum(0) for at, x in enumerate(looped))
    assert_same(fx.grad(lambda *x: fx.vmap(own, axes)(*x).sum(), range(5))(*stacked), summed)


def test_checkpointed_layers_in_a_scan_agree_with_jax():
    def slope(lib, x):
        def layer(x, _):
            return lib.nn.dot_product_attention(x, x, x, is_causal=True), None

        return lib.grad(lambda x: lib.lax.scan(lib.checkpoint(layer), x, length=2)[0].sum())(x)

    agrees(slope, uniform(600, 3, 4))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_half_floats_come_close_to_single_precision(dtype, tolerance):
    def both(*x):
        result, pull = fx.vjp(lambda *x: nn.dot_product_attention(*x, **OPTIONS["mask"]), *x)
        return result, *pull(x[0])

    narrow = [jnp.asarray(x, dtype) for x in (Q, K, V)]
    for ours, exact in zip(both(*narrow), both(*(x.astype("f4") for x in narrow)), strict=True):
        assert ours.dtype == dtype
        assert abs(ours - exact).max() < tolerance * abs(exact).max()


def test_attention_is_linear_in_its_value_alone():
    def attend(v):
        return nn.dot_product_attention(Q, K, v, is_causal=True)

    assert_same(fx.linear_transpose(attend, V)(Q), fx.vjp(attend, V)[1](Q))
    with pytest.raises(NotImplementedError, match="not linear"):
        fx.linear_transpose(lambda k: nn.dot_product_attention(Q, k, V), K)(Q)


def plan_of(function, *shapes):
    return fx.jit(function).lower(*(fx.Spec(shape) for shape in shapes)).compile().as_text()


def largest_buffer(plan):
    return max(map(int, re.findall(r"new \w+\[(\d+)\]", plan)))


def total(q, bias, **options):
    return nn.dot_product_attention(q, q, q, bias, bias > 0, **options).sum()


@pytest.mark.parametrize(
    "function",
    [
        total,
        fx.grad(total, (0, 1)),
        fx.grad(lambda q, bias: total(q, bias, is_causal=True)),
        lambda *x: fx.jvp(fx.grad(total), x, x),
        fx.grad(lambda q, bias: fx.vmap(total, (0, None))(q, bias).sum(), (0, 1)),
        fx.vmap(fx.grad(fx.checkpoint(total)), (0, None)),
    ],
)
def test_no_buffer_holds_the_scores_of_even_one_head(function):
    assert largest_buffer(plan_of(function, (2, 4096, 4, 16), (4096,))) <= 4096**2 / 16


def test_mapped_gradients_that_share_long_keys_keep_no_scores():
    slopes = fx.vmap(fx.grad(lambda q, k: nn.dot_product_attention(q, k, k).sum()), (0, None))
    assert largest_buffer(plan_of(slopes, (64, 64, 1, 16), (8192, 1, 16))) <= 2 * 64 * 8192


@pytest.mark.parametrize(("queries", "keys", "heads"), [(128, 2**18, 1), (48, 2**15, 8)])
def test_few_queries_with_many_keys_need_no_buffer_larger_than_the_keys(queries, keys, heads):
    slope = fx.grad(lambda q, k: nn.dot_product_attention(q, k, k).sum(), (0, 1))
    plan = plan_of(slope, (queries, heads, 16), (keys, heads, 16))
    assert largest_buffer(plan) <= keys * heads * 16


def test_few_queries_with_many_keys_agree_with_jax():
    def both(lib, q, k):
        result, pull = lib.vjp(lambda q, k: lib.nn.dot_product_attention(q, k, k), q, k)
        return result, pull(q)

    agrees(both, uniform(67, 1, 2), uniform(70_001, 1, 2, seed=1))


@pytest.mark.parametrize("scale", [None, 0.2, np.float32(0.2)])
def test_equal_calls_are_computed_once(scale):
    def products(count):
        def calls(q):
            return [nn.dot_product_attention(q, q, q, scale=scale) for _ in range(count)]

        return plan_of(calls, (2048, 2, 8)).count("= attention")

    assert products(2) == products(1) == 1


def test_each_layer_of_a_scan_may_have_its_own_window():
    def layers(lib, x, sizes):
        def layer(x, size):
            return lib.nn.dot_product_attention(x, x, x, local_window_size=(size, 7 - size)), x

        return lib.lax.scan(layer, x, sizes)

    agrees(layers, uniform(20, 2, 4), np.array([0, 2, 7], "i4"))


def test_the_result_is_never_weak():
    x = jnp.full((3, 1, 2), 0.5)
    assert_same(nn.dot_product_attention(x, x, x), np.full(x.shape, 0.5, "f4"), weak=True)


def test_the_plan_does_not_grow_with_the_length():
    def products(length):
        slope = fx.grad(lambda q: nn.dot_product_attention(q, q, q, is_causal=True).sum())
        return plan_of(lambda q: fx.jvp(slope, (q,), (q,)), (length, 2, 8)).count("matmul")

    assert products(2**13) == products(2**20) > 0


def test_a_window_skips_the_keys_that_it_hides():
    def attend(q):
        return nn.dot_product_attention(q, q, q, local_window_size=32)

    assert largest_buffer(plan_of(lambda q: fx.jvp(attend, (q,), (q,)), (2**14, 1, 1))) <= 2**14


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0)])
def test_an_empty_sequence_gives_zeros(queries, keys):
    q, k = jnp.ones((queries, 2, 4)), jnp.ones((keys, 2, 4))
    assert_same(nn.dot_product_attention(q, k, k), np.zeros(q.shape, "f4"))
    assert_same(fx.grad(lambda k: nn.dot_product_attention(q, k, k).sum())(k), 0 * k)


def test_a_bias_that_does_not_broadcast_is_refused():
    with pytest.raises(ValueError, match=r"cannot broadcast float32\[1,2,383,353\].*\nFix"):
        nn.dot_product_attention(Q, K, V, BIAS[:, :2])


def test_one_gradient_serves_every_length():
    slope = fx.grad(lambda q, k: nn.dot_product_attention(q, k, k, is_causal=True).sum(), (0, 1))
    general = fx.jit(slope, input_signature=[fx.Spec(("b", "t", 4, 4)), fx.Spec(("b", "s", 2, 4))])
    for q, k in [(Q, K), (Q[:1, :1], K[:1, :5])]:
        assert_same(general(q, k), slope(q, k))


def test_query_heads_must_be_a_multiple_of_the_key_heads():
    query, key = np.ones((1, 4, 5, 8), "float32"), np.ones((1, 4, 2, 8), "float32")
    with pytest.raises(ValueError, match="5 query heads, which must be a multiple of the 2"):
        fx.nn.dot_product_attention(query, key, key)
