"""Each operation of `lax` against JAX."""

# ruff: noqa: E501 - a case is one line

import inspect

import ferrax
import ferrax.extend.core
import jax
import numpy as np
import pytest
from expressions import check, check_refused, evaluate, table, uncovered
from ferrax import lax
from oracle import assert_same, uniform, x64

EDGES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 0.49999997, 65520.0, 1e-6, 3.4e38, np.inf, -np.inf, np.nan]
ARRAYS = {
    "x": uniform(3, 4),
    "y": uniform(3, 4, seed=1),
    "p": uniform(3, 4, low=0.1, high=0.9),
    "z": uniform(3, 4, dtype="complex64"),
    "v": uniform(7),
    "t": uniform(2, 3, 4),
    "w": uniform(4, 2, 5),
    "long": np.round(uniform(3, 90) * 3),
    "ties": np.round(uniform(5, 6)),
    "edges": np.array(EDGES, "float32"),
    "i": np.array([[7, -7, 0, 2**31 - 1], [-(2**31), 1, -1, 12], [5, 3, 255, 256]], "int32"),
    "j": np.array([[2, 2, 3, -1], [-1, 31, 4, 5], [0, 33, 7, 2**30]], "int32"),
    "b": uniform(3, 4) > 0,
    "at": np.array([[0, 1], [2, 3], [-1, 0], [1, 9], [0, 1]], "int32"),
    "rows": np.array([[2], [0], [7]], "int32"),
    "image": uniform(2, 4, 7, 6),
    "kernel": uniform(6, 4, 3, 2),
}

SMOOTH = """
lax.abs(x), lax.neg(x), lax.sign(x), lax.square(x), lax.reciprocal(p), lax.integer_pow(x, 3)
lax.sin(x), lax.cos(x), lax.tan(p), lax.asin(p), lax.acos(p), lax.atan(x), lax.atan2(x, y)
lax.sinh(x), lax.cosh(x), lax.tanh(x), lax.asinh(x), lax.acosh(p + 1), lax.atanh(p)
lax.exp(x), lax.exp2(x), lax.expm1(x), lax.log(p), lax.log1p(p), lax.logistic(x)
lax.sqrt(p), lax.rsqrt(p), lax.cbrt(x), lax.erf(x), lax.erfc(x), lax.erf_inv(p), lax.lgamma(p)
lax.digamma(p), lax.polygamma(2.0, p + 1), lax.bessel_i0e(x), lax.bessel_i1e(x)
lax.igamma(2.5, p), lax.igammac(0.5, p), lax.betainc(2.0, 3.0, p)
lax.add(x, y), lax.sub(x, 1.0), lax.mul(x, y[:1]), lax.div(x, p), lax.rem(x, p), lax.pow(p, x)
lax.max(ties, 0.0), lax.min(ties, ties[::-1]), lax.pow(ties, 0), lax.pow(ties, 3)
lax.clamp(-1.0, ties, 1.0), lax.clamp(y, x, p), lax.stop_gradient(x) * x
lax.select(b, x, y), lax.select(True, x, y), lax.select_n(b, x, y), lax.select_n(j % 3, x, y, p)
lax.real(lax.complex(x, y) ** 2), lax.imag(lax.conj(lax.complex(x, y))), lax.reduce_precision(x, 5, 2)
lax.broadcast(x, (2,)), lax.broadcast_in_dim(x, (3, 2, 4), (0, 2)), lax.broadcast_like(v[:4], x)
lax.broadcast_in_dim(x[:1], (4, 5), (1, 0)), lax.broadcast_to_rank(v, 3), lax.tile(x, (2, 3))
lax.reshape(t, (4, 6)), lax.reshape(t, (24,), (2, 0, 1)), lax.transpose(t, (1, 2, 0)), lax.rev(t, (0, 2))
lax.collapse(t, 1), lax.collapse(t, 0, -1), lax.expand_dims(x, (0, -1)), lax.squeeze(t[:1], (0,))
lax.concatenate([x, y], 1), lax.stack([x, y], -1), lax.split(v, (2, 0, 5)), lax.unstack(x, 1)
lax.pad(x, v[0], [(1, 2, 1), (0, 0, 0)]), lax.pad(x, 0.0, [(-1, 1, 2), (-3, -2, 1)])
lax.pad(v, 1.0, [(-9, 4, 0)]), lax.pad(v[:0], 1.0, [(1, 1, 3)]), lax.pad(v, 1.0, [(-1, 1, 0)])
lax.slice(x, (1, 0), (3, 4), (1, 3)), lax.slice_in_dim(x, -3, None, 2, 1), lax.index_in_dim(x, -1, 1, False)
[lax.dynamic_slice(x, start, (2, 2)) for start in at], lax.dynamic_slice(x, (1, 1), (0, 4))
lax.dynamic_slice(v, (at[2, 0],), (3,), allow_negative_indices=False), lax.dynamic_slice(v, [at[2, 0].astype("uint32")], [2])
[lax.dynamic_update_slice(x, y[:2, :2], start) for start in at], lax.dynamic_update_slice(x, y, (5, 5))
lax.dynamic_slice_in_dim(x, at[1, 1], 2, -1), lax.dynamic_index_in_dim(x, at[2, 0], 0, False)
lax.dynamic_update_slice_in_dim(x, y[:, :2], at[3, 1], 1), lax.dynamic_update_index_in_dim(x, y[0], -1, 0)
lax.sort(x), lax.sort((ties, ties[::-1], ties.cumsum(0)), 0, num_keys=2), lax.sort_key_val(x, y)
lax.top_k(ties, 4), lax.top_k(long, 5), lax.top_k(long.T, 20, axis=0), lax.top_k(x, 0)
lax.top_k(jnp.tile(long, 31)[:, 1:] * (jnp.arange(2789) % 7), 40), lax.top_k(long.reshape(2, -1), 2)
lax.approx_max_k(x, 4, aggregate_to_topk=False)[0].sum(1), lax.approx_max_k(x, 2)[0], lax.approx_min_k(x, 2, 0)[0]
lax.cumsum(x, 1), lax.cumprod(x, 0, True), lax.cummax(x), lax.cummin(x, 1, True), lax.cumlogsumexp(50 * x, 1)
lax.reduce_sum(t, (2, 0)), lax.reduce_prod(x, (1,)), lax.reduce_max(ties, (1,)), lax.reduce_min(x, ())
lax.reduce(x, 0.0, lax.add, (0,)), lax.reduce(ties, -np.inf, lax.max, (1,))
lax.reduce(t, 0.0, lambda a, b: a + b + a * b, (0, 1))
lax.dot(x, y.T), lax.dot(v, v), lax.dot(x, v[:4]), lax.batch_matmul(t, w.transpose(1, 0, 2))
lax.dot_general(t, w, (((2,), (0,)), ((0,), (1,))), "highest"), lax.dot_general(v, x, (((), ()), ((), ())))
lax.dot_general(t, w, (([2, 0], [0, 1]), ([], [])), lax.Precision.HIGH)
lax.ragged_dot(ties[:, :3], t, jnp.array([1, 3]))
lax.ragged_dot_general(y, w, jnp.array([1, 2]), lax.RaggedDotDimensionNumbers((([1], [0]), ([], [])), [0], [1]))
lax.dot(x, y.T, precision=lax.DotAlgorithmPreset.F32_F32_F32), lax.dot(x, j[0] % 5), lax.dot(x, z.T).real
lax.index_take(t, (at[:, 0], at[:, 1]), (0, 2))
lax.optimization_barrier((x, y)), lax.stage(x), lax.platform_dependent(x, cpu=lax.sin, default=lax.cos)
"""

GATHERS = """
[lax.gather(x, at, lax.GatherDimensionNumbers((), (0, 1), (0, 1)), (1, 1), mode=m) for m in (None, "clip")]
lax.gather(x, at, lax.GatherDimensionNumbers((0, 2), (), (1, 0)), (2, 3), mode="fill", fill_value=5)
lax.gather(t, rows, lax.GatherDimensionNumbers((0, 1), (1,), (1,)), (2, 1, 3), mode=lax.GatherScatterMode.CLIP)
lax.gather(x, rows, lax.GatherDimensionNumbers((1,), (), (1,), (0,), (0,)), (1, 2), mode="clip")
lax.gather(x, rows[:, :0], lax.GatherDimensionNumbers((1, 2), (), ()), (3, 4))
[f(x, at, v[:5], lax.ScatterDimensionNumbers((), (0, 1), (0, 1))) for f in (lax.scatter_add, lax.scatter_sub)]
[f(x, rows, y.T[:3], lax.ScatterDimensionNumbers((0,), (0,), (0,))) for f in (lax.scatter_max, lax.scatter_min)]
lax.scatter(x, rows, y[:, :2], lax.ScatterDimensionNumbers((1,), (), (1,), (0,), (0,)), mode="clip")
lax.scatter_mul(x, rows, y, lax.ScatterDimensionNumbers((1,), (0,), (0,)), unique_indices=True)
lax.scatter_add(t, at[:2], t[:, :2, :2], lax.ScatterDimensionNumbers((0, 2), (1,), (1, 2)), mode="clip")
"""

WINDOWS = """
lax.reduce_window(ties, -np.inf, lax.max, (2, 3), (1, 1), "SAME")
lax.reduce_window(ties, np.inf, lax.min, (2, 2), (2, 2))
lax.reduce_window(image, 0.0, lax.add, (1, 1, 3, 2), (1, 2, 2, 1), "SAME_LOWER")
lax.reduce_window(ties, 0.0, lax.add, (2, 2), (1, 2), [(1, 0), (2, 1)], (2, 1), (1, 2))
[lax.reduce_window(long, -np.inf, lax.max, (1, n), (1, s)) for n, s in [(37, 1), (41, 6), (90, 1), (89, 7)]]
lax.reduce_window(long, 0.0, lax.add, (2, 35), (1, 4), "SAME", None, (1, 2))
lax.conv(image, kernel, (1, 1), "VALID"), lax.conv(image, kernel, (2, 3), "SAME")
lax.conv(image, kernel[:, :, :1, :1], (2, 1), "SAME"), lax.conv(x, y, (), "VALID")
lax.conv_with_general_padding(image, kernel, (1, 2), [(2, -1), (0, 3)], (2, 1), (1, 2))
lax.conv_general_dilated(image, kernel[:, :2], (1, 1), "SAME", feature_group_count=2)
lax.conv_general_dilated(image, kernel[:4, :1], (2, 1), "SAME", None, (1, 2), feature_group_count=4)
lax.conv_general_dilated(image[:, :3], kernel[:, :1], (1, 1), "VALID", feature_group_count=3)
lax.conv_general_dilated(image, kernel, (1, 1), "VALID", batch_group_count=2)
lax.conv_general_dilated(image, kernel, (1, 2), "SAME", dimension_numbers=("NWHC", "IHOW", "CHNW"))
lax.conv(long[None, :1], long[None, 1:2, :71], (3,), "SAME"), lax.conv(t, w[:, :1].repeat(3, 1), (1,), "VALID")
[lax.conv_transpose(t, w.transpose(1, 0, 2), (s,), pad) for s in (1, 2, 5) for pad in ("SAME", "VALID")]
lax.conv_transpose(image, kernel.transpose(2, 3, 1, 0), (2, 3), "SAME", (2, 1), transpose_kernel=True)
[lax.conv_transpose(t, w.transpose(1, 0, 2), (2,), [(1, 0)], use_consistent_padding=u) for u in (True, False)]
lax.conv_with_general_padding(image, kernel, (1, 1), [(5, -2), (0, 4)], (2, 3), (1, 2))
lax.conv_with_general_padding(image[:, :1], kernel[:1, :1], (1, 1), [(1, 1), (0, 1)], (2, 3), None)
lax.conv_general_dilated_patches(image, (2, 3), (2, 1), "SAME", dimension_numbers=("NHWC", "OIHW", "NCWH"))
lax.conv_general_dilated_local(t, image[:, :, :6, :3].transpose(0, 2, 3, 1)[..., 0], (1,), "VALID", (2,))
"""

EXACT = """
lax.floor(edges), lax.ceil(edges), lax.round(edges), lax.round(edges, lax.RoundingMethod.TO_NEAREST_EVEN)
lax.is_finite(edges), lax.sign(edges), lax.sort(edges), lax.top_k(edges, 3), lax.top_k(edges, 13)
lax.eq(i, j), lax.ne(i, j), lax.lt(x, y), lax.le(i, j), lax.gt(edges, 0.0), lax.ge(i, 0)
lax.div(i, j), lax.rem(i, j), lax.add(1, 2), lax.mul(2.0, 3.0), lax.max(b, b[::-1]), lax.abs(i)
lax.bitwise_and(i, j), lax.bitwise_or(i, j), lax.bitwise_xor(b, True), lax.bitwise_not(i)
lax.shift_left(i, j), lax.shift_right_logical(i, j), lax.shift_right_arithmetic(i, j)
lax.clz(i), lax.population_count(i), [lax.mulhi(i.astype(d), j.astype(d)) for d in ("i4", "u4")]
lax.nextafter(edges[:, None], edges[None]).view("int32")[:-1, :-1], lax.nextafter(edges, 1.0)
[lax.nextafter(x.astype(d), y.astype(d)) for d in (jnp.float16, jnp.bfloat16)]
[lax.reduce_precision(edges, e, m) for e, m in [(5, 10), (8, 7), (3, 1), (8, 23), (11, 30)]]
[lax.convert_element_type(x * 9, d) for d in ("int8", bool, jnp.bfloat16, complex)]
lax.convert_element_type(2**32 - 1, "uint32"), lax.convert_element_type(3, float), lax.conj(x), lax.conj(z)
[lax.bitcast_convert_type(i, d) for d in ("float32", "uint8", "int16", "uint32")]
lax.bitcast_convert_type(i.astype("int8"), "uint32"), lax.bitcast_convert_type(x[:, :2].astype("f2"), "f4")
lax.full((2, 3), 1), lax.full([2], 1.5, "float16"), lax.full_like(x, 2), lax.full_like(1.0, 2, shape=(2,))
lax.iota("int8", 3), lax.broadcasted_iota(float, (2, 3), 1), lax.iota(complex, 2), lax.shape_as_value((2, 3))
lax.empty((0, 2), "int32"), lax.mul(i.astype("int8"), j.astype("int8"), out_dtype="int32")
lax.top_k(jnp.full(200, i[1, 0]), 3), lax.top_k(jnp.tile(edges, 200), 1), lax.top_k(jnp.zeros((0, 99)), 1)
lax.argmax(ties, 1, "int32"), lax.argmin(edges, 0, "uint8"), lax.top_k(i, 3), lax.top_k(b, 2), lax.top_k(i.ravel(), 3)
[f(a, (1,)) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor) for a in (b, i, i[:, :3], i[:, :0])]
lax.reduce(i, 5, lax.add, (0,)), lax.reduce(b, False, lax.bitwise_or, (1,)), lax.reduce(j, 0, jnp.maximum, (0, 1))
lax.reduce((x, j), (-np.inf, 0), lambda a, b: (lax.max(a[0], b[0]), jnp.where(a[0] > b[0], a[1], b[1])), (1,))
lax.reduce_window(j, 0, lax.bitwise_xor, (2, 2), (1, 1), "SAME"), lax.reduce_window(edges, -np.inf, lax.max, (2,))
lax.reduce_window((i, j), (0, 1), lambda a, b: (a[0] + b[0], a[1] * b[1]), (1, 2)), lax.reduce_window(x, 0.0, lax.add, (5, 1))
lax.dot(i.astype("int8"), j.T.astype("int8"), preferred_element_type="int32"), lax.dot(b, b.T)
[lax.dot((j % 3).astype(c), (j.T % 4).astype(d)) for c, d in [("i1", "u1"), ("u4", "i2"), ("f2", "bfloat16"), ("i4", "f2"), ("?", "u1")]]
lax.dot(j.astype("i1"), j.T.astype("u1"), preferred_element_type="i4"), lax.dot(lax.full((4,), 2.0), x[0].astype("f2") * 0)
lax.reduce_max(jnp.round(z), (1,)), lax.reduce_min(jnp.round(z), (0, 1)), lax.reduce_max(z, ())
[lax.gather(v[:0], rows[:0], lax.GatherDimensionNumbers((), (0,), (0,)), (1,), mode=m) for m in (None, "clip", "fill")]
[lax.rng_bit_generator(i[0].astype("u4"), s, "u4", lax.RandomAlgorithm.RNG_THREE_FRY) for s in [(), (0,), (3, 5), (3, 2, 4)]]
[lax.rng_bit_generator(i[1, ::-1].astype("u4") | j[0, 3].astype("u4"), (5,), d, lax.RandomAlgorithm.RNG_THREE_FRY) for d in ("u1", "u2")]
lax.scaled_dot(ties[:, :4], ties[:4], lhs_scale=ties[:, 4:], rhs_scale=ties[:1]), lax.scaled_dot(ties, ties.T, preferred_element_type="f4")
lax.scaled_dot(jnp.round(t), jnp.round(t), rhs_scale=jnp.round(t[:, :1, :2]), dimension_numbers=(((1, 2), (1, 2)), ((0,), (0,))))
lax.conv(j[None], j[None, :, :2], (1,), "SAME"), lax.conv(b, b[1:], (), "VALID")
[lax.gather(a, rows, lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 4), mode="fill") for a in (x, i, b, i.astype("u1"))]
lax.scatter_apply(x, at, lambda e: 2 * e, lax.ScatterDimensionNumbers((), (0, 1), (0, 1)), update_shape=(5,))
lax.scan(lambda c, e: (c + e, c), j[0, 0], j[0]), lax.map(lax.neg, j), lax.associative_scan(lax.add, j)
lax.while_loop(lambda c: c < 9, lambda c: c + 4, 0), lax.fori_loop(0, 3, lax.add, j)
lax.cond(b[0, 0], lax.neg, lax.abs, j), lax.switch(j[0, 0], [lax.neg, lax.abs], j)
fx.vmap(lambda r: (lax.psum(r, "a"), lax.pmax(r, "a"), lax.pmin(r, "a"), lax.pmean(r * 0 + 3, "a")), axis_name="a")(j)
fx.vmap(lambda r: (lax.axis_index("a") * lax.axis_size("a"), lax.all_gather(r, "a")), axis_name="a")(j)
fx.vmap(lambda r: (lax.pshuffle(r, "a", [2, 0, 1]), lax.ppermute(r, "a", [(0, 1), (1, 2), (2, 0)])), axis_name="a")(j)
fx.vmap(lambda r: (lax.all_to_all(r, "a", 0, 0), lax.pswapaxes(r, "a", 0), lax.psum_scatter(r, "a")), axis_name="a")(j[:, :3])
"""

CLOSE = """
lax.cummax(z, 1), lax.cummin(z, 0, reverse=True), lax.atan2(z, z[::-1])
lax.igamma_grad_a(x, y), lax.igamma_grad_a(edges[-1], p)
[lax.reduce(x, 2.0, f, (1,)) for f in (jnp.add, lambda a, b: b * a, lambda a, b: b)]
lax.reduce(j, 9, jnp.bitwise_xor, (0,)), lax.reduce(b, True, jnp.logical_and, (0,)), lax.reduce(b, False, jnp.add, (1,))
[lax.reduce_window(i, 3, f, (2, 2)) for f in (lambda a, b: a | b, jnp.minimum, lambda a, b: a, lambda a, b: b)]
lax.zeta(3.0, p + 1), lax.igamma_grad_a(p + 1, p), lax.random_gamma_grad(p + 1, p)
lax.fft(z, "fft", (3, 4)), lax.fft(z, lax.FftType.IFFT, (4,)), lax.fft(x, "RFFT", (4,)), lax.fft(z, "irfft", (7,))
"""

WIDE = """
lax.bitcast_convert_type(x.astype("f8"), "uint16"), lax.bitcast_convert_type(i[:, :2], "int64")
lax.nextafter(x.astype("f8"), 0.0), lax.reduce_precision(x.astype("f8") / 3, 8, 30), lax.top_k(long.astype("f8"), 3)
lax.rng_bit_generator(i[1, :2].astype("u8"), (3, 1), "u8", lax.RandomAlgorithm.RNG_THREE_FRY)
lax.mulhi(i.astype("i8") << 31, j.astype("i8") << 30), lax.dynamic_slice(v, [2**40], [2]), lax.argmax(x, 0, int)
"""

STATIC = """
lax.broadcast_shapes((3, 1), (4,)), lax.dtype(1.0), lax.dtype(np.arange(2)), str(lax.Precision("float32"))
[lax.padtype_to_pads((7, 8, 2), (3, 4, 1), (2, 3, 4), pad) for pad in ("same", "SAME_LOWER", "VALID")]
lax.reduce_window_shape_tuple((7, 8), (3, 9), (2, 1), [(1, 0), (0, 0)], (2, 1), (2, 1))
tuple(lax.conv_dimension_numbers((1, 2, 3, 4), (1, 2, 3, 4), ("NWHC", "HWIO", "CNHW")))
[(p.value, str(p), repr(p), p.accumulation_type, p.supported_lhs_types, p.supported_rhs_types) for p in lax.DotAlgorithmPreset]
[p.supported_output_types(d, d) for p in list(lax.DotAlgorithmPreset)[3:] for d in ("float16", jnp.bfloat16, "float32")]
tuple(lax.DotAlgorithm("float16", "float16", "float32"))
lax.conv_general_permutations(("NHC", "OHI", "CHN")), tuple(lax.ConvDimensionNumbers((0, 1), (1, 0), (0, 1)))
lax.conv_shape_tuple((4, 3, 9), (5, 3, 2), (2,), "SAME", 2)
lax.conv_general_shape_tuple((4, 9, 3), (2, 3, 5), (2,), [(1, 1)], ("NHC", "HIO", "NCH"))
lax.conv_transpose_shape_tuple((4, 9, 3), (2, 3, 5), (3,), "VALID", ("NHC", "HIO", "NHC"))
"""

REFUSED = """
lax.add(1, 1.0)
lax.add(x, v[:4])
lax.sin(i)
lax.pow(i, j)
lax.lt(z, z)
lax.ge(1j, 2j)
lax.broadcast_shapes((-1,))
lax.broadcast_shapes("ab")
lax.dynamic_slice(x, (np.int32(1), np.int16(1)), (1, 1))
lax.dynamic_update_slice(x, y, (np.uint8(0), i[0, 0]))
lax.reduce_window(v, 0.0, lambda a, b: [a + b], (2,))
lax.gather(x, at, lax.GatherDimensionNumbers((), (1, 0), (0, 1)), (1, 1))
lax.rng_uniform(0.0, 1, (2,))
lax.rng_uniform(v, v, (7,))
lax.select(b, x, i)
lax.select(b[0], x, y)
lax.select_n(b, x, y, p)
lax.clamp(v[:4], x, 1.0)
lax.full((2,), v)
lax.transpose(x, (0, 0))
lax.squeeze(x, (0,))
lax.concatenate([x, i], 0)
lax.concatenate([], 0)
lax.broadcast_in_dim(x, (3, 5), (0, 1))
lax.split(v, (2, 2))
lax.pad(v, 0.0, [(-5, -5, 0)])
lax.pad(v, 0.0, [(0, 0, -1)])
lax.pad(v, v, [(0, 0, 0)])
lax.scan(lambda c, e: (c, e), 0, v, unroll=-1)
lax.reduce_window(v, v[:1], lax.add, (2,))
lax.conv(image, kernel, (1,), "SAME")
lax.rng_bit_generator(i[0].astype("u4"), (2,), "int32")
lax.scaled_dot(x, y.T, lhs_scale=x)
lax.scaled_dot(x, y.T, lhs_scale=x[:2, :2])
lax.scaled_dot(v, v)
lax.index_in_dim(v, 7)
lax.dynamic_slice(v, (0,), (8,))
lax.dynamic_slice(v, (0.0,), (1,))
lax.dynamic_slice(x, (0,), (1, 1))
lax.dynamic_update_slice(v[:2], v, (0,))
lax.top_k(v, 8)
lax.cumsum(x, -1)
lax.dot_general(x, y, (((1,), (0,)), ((), ())))
lax.dot(x, y.T, precision="best")
lax.bitcast_convert_type(i.astype("int8")[:, :3], "int32")
lax.gather(x, at, lax.GatherDimensionNumbers((), (0, 1), (0, 1)), (2, 1))
lax.gather(x, rows, lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 5))
lax.gather(x, rows, lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 4), mode="wrap")
lax.scatter(x, rows, y[:2], lax.ScatterDimensionNumbers((1,), (0,), (0,)))
lax.reduce_window(x, 0.0, lax.add, (2,))
lax.conv(image, kernel[:, :3], (1, 1), "SAME")
lax.conv(image, kernel, (1, 1), "FULL")
lax.conv_general_dilated(image, kernel, (1, 1), "SAME", (2, 2))
lax.conv_general_dilated(image, kernel, (1, 1), "SAME", dimension_numbers=("NCHW", "OIHD", "NCHW"))
"""


@table(SMOOTH, GATHERS, WINDOWS)
def test_values_and_gradients(source):
    check(source, ARRAYS, 5e-5, gradient=True)


@table(EXACT)
def test_exact_values_and_weak_types(source):
    check(source, ARRAYS, 0, weak=True)


@table(CLOSE)
def test_values(source):
    check(source, ARRAYS)


@table(WIDE)
def test_64_bits(source):
    with x64():
        check(source, ARRAYS, 0)


@table(STATIC)
def test_shapes_and_layouts(source):
    assert evaluate(ferrax, source, ARRAYS) == evaluate(jax, source, ARRAYS)


@table(REFUSED)
def test_misuse(source):
    check_refused(source, ARRAYS)


@table("lax.reshape(x, (5,))", "lax.slice(v, (2,), (9,))", "lax.slice(v, (-1,), (2,))")
def test_sizes_that_do_not_fit(source):
    with pytest.raises(TypeError, match="cannot"):
        evaluate(ferrax, source, ARRAYS)


def test_a_named_batch_size():
    def network(x):
        x = lax.conv(x, ARRAYS["kernel"], (1, 1), "SAME")
        x = lax.reduce_window(ferrax.nn.relu(x), -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2))
        x = lax.conv_transpose(x, ARRAYS["image"][:, :, :3], (2, 2), "SAME")
        x = lax.dynamic_slice_in_dim(lax.collapse(x, 1), 3, 40, 1)
        x *= ferrax.random.bernoulli(ferrax.random.key(0), 0.9, x.shape)
        return lax.top_k(ferrax.nn.softmax(lax.slice_in_dim(x, 1, -1, 1, 1) / 99), 2)

    general = ferrax.jit(network, input_signature=[ferrax.Spec((None, 4, 7, 6))])
    for batch in (1, 3):
        assert_same(
            general(uniform(batch, 4, 7, 6)), [*map(np.asarray, network(uniform(batch, 4, 7, 6)))]
        )


def test_hints_keep_values():
    x = ferrax.asarray(ARRAYS["x"])
    assert (lax.with_sharding_constraint(x, None) == x).all()
    assert (lax.composite(lax.neg, "my.neg")(x) == -x).all()
    spread = ferrax.vmap(
        lambda r: lax.pbroadcast(lax.pcast(r, "a", to="varying"), "a", 1), axis_name="a"
    )
    assert (spread(x) == x[1]).all()
    assert (lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST) == lax.exp(x)).all()
    with pytest.raises(NotImplementedError, match="accuracy"):
        lax.exp(x, accuracy=lax.Tolerance(ulps=1))


@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("expm1", np.exp),
        ("tanh", lambda x: np.cosh(x) ** -2),
        ("logistic", lambda x: np.cosh(x / 2) ** -2 / 4),
    ],
)
def test_the_highest_accuracy_keeps_the_digits_of_small_slopes(name, slope):
    x = np.linspace(-40, 40, 17)
    slopes = ferrax.vmap(
        ferrax.grad(lambda x: getattr(lax, name)(x, accuracy=lax.AccuracyMode.HIGHEST))
    )
    np.testing.assert_allclose(slopes(x), slope(x), rtol=2e-6)
    np.testing.assert_allclose(ferrax.jit(slopes)(x), slope(x), rtol=2e-6)


def test_tokens_pass_through_transformations():
    def step(carry, x):
        return (carry[0] + x, lax.after_all(carry[1], lax.create_token())), None

    total = ferrax.jit(lambda token, x: lax.scan(step, (0.0, token), x)[0])
    slope, token = ferrax.grad(total, 1, has_aux=True)(lax.create_token(), np.ones(2))
    assert slope.tolist() == [1, 1] and isinstance(token, ferrax.extend.core.Token)
    with pytest.raises(TypeError, match="needs tokens"):
        lax.after_all(slope)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_sink_can_keep_unused_work(is_kept):
    seen = []

    def sunk(x):
        unused = ferrax.pure_callback(lambda x: seen.append(x) or x, x, x)
        return lax.dce_sink({"a": unused}, prevent_mlir_dce=is_kept)

    ferrax.jit(sunk)(2.0)
    assert seen == [2.0] * is_kept


def test_the_default_generator_of_bits_is_threefry():
    key = np.arange(4, dtype="uint32")
    named = lax.rng_bit_generator(key, (3,), algorithm=lax.RandomAlgorithm.RNG_THREE_FRY)
    assert_same(lax.rng_bit_generator(key, (3,)), named)
    with pytest.raises(NotImplementedError, match="RNG_PHILOX"):
        lax.rng_bit_generator(key, (3,), algorithm=lax.RandomAlgorithm.RNG_PHILOX)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "bfloat16", "float32"])
def test_rng_uniform_draws_anew_in_each_call(dtype):
    draw = ferrax.jit(lambda a, b: [lax.rng_uniform(a, b, (50, 80)) for _ in range(2)])
    bounds = ferrax.numpy.array([3, 7], dtype)
    samples = [*draw(*bounds), *draw(*bounds), lax.rng_uniform(*bounds, (50, 80))]
    assert {(x.shape, x.dtype.name) for x in samples} == {((50, 80), dtype)}
    assert len({np.asarray(x).tobytes() for x in samples}) == 5
    # Each count is within 12 standard deviations.
    counts = np.bincount(np.asarray(samples, "float32").astype(int).ravel())
    np.testing.assert_allclose(counts, [0, 0, 0, 5000, 5000, 5000, 5000], rtol=0.15)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_the_limits_of_64_bits_stay_identities_without_x64(dtype):
    x, info = np.array([3, 9, 5], dtype), np.iinfo(dtype)
    assert lax.reduce(x, dtype(info.max), lax.min, (0,)) == 3
    assert lax.reduce_window(x, np.array(info.min, dtype), lax.max, (2,)).tolist() == [9, 9]
    with pytest.raises(OverflowError, match="x64"):
        lax.reduce(x, dtype(info.max - 1), lax.min, (0,))


def test_a_computation_that_only_adds_is_a_plain_sum():
    def primitives(computation):
        jaxpr = ferrax.make_jaxpr(lambda x: lax.reduce(x, 0.0, computation, (0,)))(ARRAYS["v"])
        return {equation.primitive for equation in jaxpr.eqns}

    for computation in (ferrax.numpy.add, lambda a, b: b + a):
        assert lax.reduce_sum_p in primitives(computation)
    for computation in (lambda a, b: a + a, lambda a, b: a + 1, lambda a, b: (a + b, b)[1]):
        assert lax.reduce_sum_p not in primitives(computation)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_loses_precision_as_float32_does(dtype):
    x = ferrax.numpy.array([0.09375, 0.3125, -1.75, 13, 20, 448], dtype)
    expected = lax.reduce_precision(x.astype("float32"), 3, 1).astype(dtype)
    assert_same(lax.reduce_precision(x, 3, 1).astype("float32"), expected.astype("float32"), 0)
    assert (lax.reduce_precision(x, 5, 3) == x).all()


def test_a_jaxpr_can_order_complex_numbers():
    z = ARRAYS["z"]
    jaxpr = ferrax.make_jaxpr(ferrax.numpy.less)(z, z[::-1])
    [equation] = jaxpr.eqns
    assert_same(equation.primitive.bind(z, z[::-1]), z < z[::-1])


def test_strict_promotion_refuses_none_of_the_cases_that_jax_accepts():
    def is_refused(library, source):
        with library.numpy_dtype_promotion("strict"), library.numpy_rank_promotion("raise"):
            try:
                library.eval_shape(lambda: evaluate(library, source, ARRAYS))
            except ValueError:
                return True
        return False

    sources = "".join([SMOOTH, GATHERS, WINDOWS, EXACT, CLOSE]).split("\n")
    assert [x for x in sources if x and is_refused(ferrax, x) and not is_refused(jax, x)] == []


def test_every_name_has_a_case():
    aliases = {"ConvGeneralDilatedDimensionNumbers", "DotDimensionNumbers", "PrecisionLike"}
    elsewhere = {"custom_linear_solve", "custom_root", "ragged_all_to_all"}
    cases = (
        SMOOTH,
        GATHERS,
        WINDOWS,
        EXACT,
        CLOSE,
        STATIC,
        inspect.getsource(test_hints_keep_values),
        inspect.getsource(test_rng_uniform_draws_anew_in_each_call),
        inspect.getsource(test_tokens_pass_through_transformations),
        inspect.getsource(test_a_sink_can_keep_unused_work),
    )
    # The primitives have theirs in test_lax_primitives.py.
    functions = {name for name in uncovered(lax, "lax", *cases) if not name.endswith("_p")}
    assert functions == aliases | elsewhere


def test_most_of_jax_is_covered():
    names = {name for name in dir(jax.lax) if name[0] != "_" and not name.endswith("_p")}
    assert len(names & set(lax.__all__)) >= 0.85 * len(names)
