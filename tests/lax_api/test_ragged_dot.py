"""Ragged products, at sizes that are multiplied in blocks and at sizes that are masked."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from expressions import check, check_refused, table
from ferrax import lax
from oracle import assert_same, uniform, x64

BY_TERMS = lax.RaggedDotDimensionNumbers((([0], [0]), ([], [])), [0], [])
ARRAYS = {
    "a": uniform(2, 3, 40, 4),
    "w": uniform(2, 4, 8, 5),
    "b": uniform(5, 2, 40, 3),
    "sizes": np.array([3, 0, 11, 1, 0, 9, 2, 7], "int32"),
    "each": np.abs(uniform(2, 3, 8) * 5).astype("int32"),
}


def written_out(*cases):
    numbers = "lax.RaggedDotDimensionNumbers"
    return table(*(f"lax.ragged_dot_general({given}, {numbers}({axes}))" for given, axes in cases))


@written_out(
    ("a, w, each", "(([3], [1]), ([0], [0])), [2], [2]"),
    ("a, w, sizes", "(([3], [1]), ([0], [0])), [2], [2]"),
    ("a, w[:, :, :2], each[:, 0, :2] % 3", "(([3], [1]), ([0], [0])), [1], [2]"),
)
def test_groups_along_an_axis_that_is_kept(source):
    check(source, ARRAYS, 2e-4, gradient=True)


@written_out(
    ("a, b, each", "(([1, 2], [3, 2]), ([0], [1])), [2], []"),
    ("a, b, each[:, 0]", "(([2, 1], [2, 3]), ([0], [1])), [2], []"),
    ("a[0], b[:, 0], sizes[:2]", "(([1], [1]), ([0], [2])), [1], []"),
    ("a, b, each[:, 0]", "(([2], [2]), ([0, 1], [1, 3])), [1], []"),
)
def test_groups_along_a_summed_axis_or_a_batch_axis(source):
    check(source, ARRAYS, 2e-4)


@written_out(
    ("a, w, each", "(([3], [1]), ([0], [0])), [1, 2], [2]"),
    ("a, w, each", "(([3], [1]), ([0], [0])), [4], [2]"),
    ("a, w, each", "(([3], [1]), ([0], [0])), [2], []"),
    ("a, w, each", "(([3], [1]), ([0], [0])), [2], [1]"),
    ("a, w, each", "(([3], [1]), ([0], [0])), [2], [3]"),
    ("a, w, sizes", "(([3], [1]), ([0], [0])), [3], [2]"),
    ("a, w, each", "(([3], [3]), ([0], [0])), [2], [2]"),
    ("a, w, each[0]", "(([3], [1]), ([0], [0])), [2], [2]"),
    ("a, w, sizes * 1.0", "(([3], [1]), ([0], [0])), [2], [2]"),
    ("a, w, sizes[0]", "(([3], [1]), ([0], [0])), [2], [2]"),
)
def test_misuse(source):
    check_refused(source, ARRAYS)


@pytest.mark.parametrize("rows", [0, 3, 17, 100])
@pytest.mark.parametrize(
    "sizes",
    [[0] * 8, [1] * 8, [8] * 7 + [44], [0] * 7 + [100], [90, 90] + [1] * 6, [-2, 5], []],
    ids=str,
)
def test_any_sizes_beside_a_loop(rows, sizes):
    x, y, w = uniform(rows, 3), uniform(rows, 2), uniform(len(sizes), 3, 2)
    sizes = np.array(sizes, "int8")
    bounds = np.cumsum([0, *np.maximum(sizes, 0)], dtype=int)
    products, sums = np.zeros_like(y), np.zeros_like(w)
    for group, own in enumerate(map(slice, bounds, bounds[1:])):
        products[own], sums[group] = x[own] @ w[group], x[own].T @ y[own]
    assert_same(lax.ragged_dot(x, w, sizes), products, 1e-4)
    result, pull = fx.vjp(lambda y: lax.ragged_dot_general(x, y, sizes, BY_TERMS), y)
    assert_same((result, *pull(w)), (sums, products), 1e-4)


@pytest.mark.parametrize(
    "size, dtype", [(255, "uint8"), (2**31 - 1, "int32"), (2**31, "uint32"), (2**32 + 1, "int64")]
)
def test_a_group_may_reach_far_past_the_last_row(size, dtype):
    x, w = uniform(6, 4), uniform(5, 4, 2)
    with x64():
        products = lax.ragged_dot(x, w, np.array([2, size, size, 3, 1], dtype))
    assert_same(products, np.concatenate([x[:2] @ w[0], x[2:] @ w[1]]))


def test_half_floats_are_summed_in_single_precision():
    x, sizes = jnp.ones((4000, 1), jnp.bfloat16), jnp.array([3968] + [1] * 31)
    assert_same(lax.ragged_dot_general(x, x, sizes, BY_TERMS)[:, 0, 0], sizes.astype(x.dtype), 0)
    wide = lax.ragged_dot_general(x, x, sizes + 1, BY_TERMS, preferred_element_type="float32")
    assert_same(wide[0, 0, 0], np.float32(3969), 0)


def test_the_work_does_not_grow_with_the_number_of_groups():
    rows, width, groups = 1024, 128, 32
    shapes = [(rows, width), (groups, width, width)]
    given = [*map(jnp.ones, shapes), jnp.full(groups, rows // groups)]
    flops = fx.jit(lax.ragged_dot).lower(*given).cost_analysis()["flops"]
    assert flops < 2 * (2 * rows * width * width)


def test_a_named_number_of_rows():
    w, sizes = uniform(8, 4, 5), ARRAYS["sizes"]
    general = fx.jit(lambda x: lax.ragged_dot(x, w, sizes), input_signature=[fx.Spec((None, 4))])
    assert_same(general(uniform(40, 4)), lax.ragged_dot(uniform(40, 4), w, sizes))
