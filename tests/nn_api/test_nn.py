"""`nn`, its initializers and `ops` against JAX."""

# ruff: noqa: E501 - a case is one line

from pathlib import Path

import ferrax
import jax
import numpy as np
import pytest
from expressions import check, check_refused, table, uncovered
from ferrax import nn
from oracle import uniform

ARRAYS = {
    "corners": np.array([-200, -6, -3, -1, -0.3, 0, 0.4, 1, 3, 6, 7, 200], "float32"),
    "edges": np.array([-np.inf, np.inf, np.nan, 0], "float32"),
    "x": uniform(4, 6),
    "y": uniform(4, 6, seed=1),
    "keep": uniform(4, 6, seed=2) > -1,
    "ids": np.array([2, 0, 2, -1], "int32"),
    "k": np.array([3, 5], "uint32"),
    "q": uniform(2, 5, 4, 3),
    "kv": uniform(2, 6, 2, 3),
}
ACTIVATIONS = """
celu elu gelu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log_sigmoid mish relu
relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus swish tanh
"""

SMOOTH = """
nn.gelu(corners, False), nn.elu(x, y), nn.celu(x, 2.0), nn.leaky_relu(x, y), nn.squareplus(x, 1), nn.glu(x), nn.glu(x, 0)
nn.log1mexp(abs(corners) + 1e-3), nn.softmax(corners), nn.log_softmax(corners), nn.softmax(x, (0, 1)), nn.softmax(x[:0], 0)
nn.softmax(x, 0, keep), jnp.exp(nn.log_softmax(x, where=keep)), nn.softmax(x, where=keep & False)
nn.logsumexp(corners), nn.logsumexp(x, 1, abs(y), True), nn.logsumexp(x, 0, y, return_sign=True), nn.logsumexp(x, where=keep)
nn.logmeanexp(x), nn.logmeanexp(x, 1, keep, True)
nn.standardize(x), nn.standardize(x, 1, where=keep, algorithm="stable"), nn.standardize(x, mean=y, variance=2.0, epsilon=0.1)
nn.dot_product_attention(q, kv, kv[::-1]), nn.dot_product_attention(q[0], q[1], q[0], x[:, None, :5], scale=2.0)
nn.dot_product_attention(q, kv, kv, mask=keep[:, None], is_causal=True, local_window_size=(2, 0), return_residual=True)[0]
nn.dot_product_attention(q, kv, kv, query_seq_lengths=jnp.array([2, 5]), key_value_seq_lengths=jnp.array([6, 3]))
nn.scaled_dot_general(x, y, (((1,), (1,)), ((), ())))
ops.segment_sum(x, ids, 4), ops.segment_sum(x, ids, 2, mode="clip"), ops.segment_sum(x, ids, 3, bucket_size=3)
ops.segment_prod(x[:2], ids[:2], 3, unique_indices=True), jnp.tanh(ops.segment_max(x, ids, 3)), jnp.tanh(ops.segment_min(x, ids, 3))
"""

PLAIN = """
nn.one_hot(ids, 3), nn.one_hot([[1, 2]], 4, dtype=bool, axis=1), nn.one_hot(1, 2, dtype=int), nn.one_hot(ids, 0)
fx.vmap(lambda _: nn.one_hot(ids, 4, axis="a"), axis_name="a")(x)
nn.relu(ids), nn.relu(2.0), nn.relu6(ids), nn.gelu(ids), nn.softplus(ids), nn.leaky_relu(ids), nn.softmax(ids), nn.hard_tanh(ids)
nn.logsumexp(edges[:1]), nn.logsumexp(edges[:2]), nn.logsumexp(edges), nn.logsumexp(x, b=-1.0), nn.logsumexp(x[:0]), nn.logsumexp(x + 1j * y, 0)
nn.logsumexp(x + 1j * y, return_sign=True), nn.logsumexp(edges, b=jnp.array([1, 0, 0, 2])), nn.softmax(edges[:1]), nn.log1mexp(edges)
nn.log_softmax(x, where=keep & False), nn.dot_product_attention(q, kv, kv, return_residual=True)
[f(x.astype(jnp.bfloat16)) for f in (nn.gelu, nn.softmax, nn.silu, nn.elu, nn.standardize)]
nn.dot_product_attention(*[q.astype(jnp.bfloat16)] * 3, is_causal=True)
ops.segment_max(ids, ids, 4), ops.segment_min(keep, ids, 4), ops.segment_prod(ids, ids, 3), ops.segment_sum(x, ids, 0)
init.zeros(k, (2,)), init.ones(k, [2], int), init.constant(x[0])(k, (2, 6)), init.constant(2, "int8")(k, (1,))
init.uniform()(k, (9,)), init.normal(2.0, "float16")(k, (9,)), init.truncated_normal(3.0, None, 0.0, 1.0)(k, (9,))
[f()(k, (3, 4, 5)) for f in (init.glorot_normal, init.he_normal, init.lecun_normal, init.xavier_normal, init.kaiming_normal)]
[f()(k, (3, 4, 5)) for f in (init.glorot_uniform, init.he_uniform, init.lecun_uniform, init.xavier_uniform, init.kaiming_uniform)]
[init.variance_scaling(3.0, m, "normal", (0, 1), 3, 2)(k, (2, 3, 2, 5)) for m in ("fan_in", "fan_out", "fan_geo_avg")]
[init.variance_scaling(1, "fan_avg", d)(k, (3, 4), "complex64") for d in ("normal", "uniform", "truncated_normal")]
init.orthogonal(2.0, 1)(k, (2, 3, 2)), init.orthogonal()(k, (2, 5)), init.delta_orthogonal()(k, (4, 3, 2, 3))
"""

REFUSED = """
nn.relu([1.0])
nn.standardize(x, algorithm="best")
nn.dot_product_attention(q, kv, q)
nn.dot_product_attention(q, kv, kv, mask=x[0])
fx.jit(lambda n: nn.one_hot(ids, n))(3)
fx.jit(ops.segment_sum)(x, ids)
ops.segment_sum(x, ids, -1)
ops.segment_sum(x, ids[:3], 3)
ops.segment_sum(x, x[:, 0], 3)
init.he_normal()(k, (3,))
init.variance_scaling(1.0, "fan", "normal")(k, (3, 3))
init.orthogonal()(k, (3,))
init.delta_orthogonal()(k, (3, 4, 2))
"""


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_activations_at_their_corners(name):
    check(f"nn.{name}(corners)", ARRAYS, gradient=True)
    check(f"nn.{name}(edges), nn.{name}(0.5)", ARRAYS, weak=True)


@table(SMOOTH)
def test_values_and_gradients(source):
    check(source, ARRAYS, 5e-5, gradient=True)


@table(PLAIN)
def test_values(source):
    check(source, ARRAYS)


@table(REFUSED)
def test_misuse(source):
    check_refused(source, ARRAYS)


def test_segments_are_counted_from_their_ids():
    assert ferrax.ops.segment_sum(np.arange(4), ARRAYS["ids"]).tolist() == [1, 0, 2]


def test_narrow_labels_do_not_wrap():
    assert nn.one_hot(np.uint8(3), 300).sum() == 1


def test_scaled_matmul():
    a, b, a_scales, b_scales = (
        uniform(2, 3, 8),
        uniform(2, 5, 8),
        uniform(2, 3, 2),
        uniform(2, 5, 2),
    )
    expected = (a * a_scales.repeat(4, -1)) @ (b * b_scales.repeat(4, -1)).mT
    np.testing.assert_allclose(nn.scaled_matmul(a, b, a_scales, b_scales), expected, atol=1e-5)


def test_every_name_has_a_case():
    absent = {name for name in dir(jax.nn) if name[0] != "_"} - set(nn.__all__)
    assert absent == {"get_scaled_dot_general_config"}
    assert uncovered(nn, "nn", SMOOTH, PLAIN) - set(ACTIVATIONS.split()) == {
        "init",  # not JAX's, and tested in test_init.py
        "initializers",
        "scaled_matmul",
    }
    # Chainer's initializers have their cases in test_init.py.
    chainers = set(nn.initializers.__all__) - set(dir(jax.nn.initializers))
    tested = Path(__file__).with_name("test_init.py").read_text()
    assert not {name for name in chainers if name not in tested}
    assert uncovered(nn.initializers, "init", PLAIN) - chainers == {"Initializer"}
    assert not uncovered(ferrax.ops, "ops", SMOOTH)
