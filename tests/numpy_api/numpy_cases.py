"""Expressions to evaluate on ferrax and on JAX, one to a line, and the inputs that they name."""

# ruff: noqa: E501

import numpy as np
from oracle import uniform

nan, inf = np.nan, np.inf


def floats(*values):
    return np.array(values, "float32")


def integers(*values):
    return np.array(values, "int32")


INPUTS = {
    "v": uniform(5),
    "w": uniform(5, seed=1),
    "u": uniform(3),
    "m": uniform(3, 4),
    "n": uniform(4, 5),
    "sq": uniform(3, 3),
    "t": uniform(2, 3, 4),
    "p": uniform(5, low=0.1, high=0.9),
    "rising": floats(-1.5, -0.5, 0.25, 1, 3),
    "edge": floats(0, -0.0, 1, -1, 0.5, -2.5, 1.5, inf, -inf, nan),
    "ties": floats(2, 0, 2, -1, 0, 2),
    "holes": floats([1, nan, 3, 4], [nan, nan, nan, nan], [2, -1, nan, 7]),
    "none": np.zeros((0, 3), "float32"),
    "h": uniform(5, dtype="float16"),
    "z": uniform(5, dtype="complex64"),
    "zm": uniform(3, 5, dtype="complex64"),
    "i": integers(3, -7, 0, 12, 3),
    "j": integers(2, 3, -4, 0, -1),
    "k": integers(2, 0, 1, 2, 2),
    "im": integers([1, 0, 2, 1], [1, 0, 2, 1], [0, 2, 2, 0]),
    "two": np.array(2, "int32"),
    "small": np.array([100, -100, 7, 127, 0], "int8"),
    "byte": np.array([200, 3, 0, 255, 17], "uint8"),
    "b": np.array([True, False, True, True, False]),
    "bm": np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool),
}


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def each(names, template):
    """One expression that applies `template` to every name, so that JAX compiles only once."""
    return ["[" + ", ".join(template.format(f=name) for name in names.split()) + "]"]


REAL = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos
    arctan arcsinh arccosh arctanh asin acos atan asinh acosh atanh deg2rad rad2deg degrees radians
    sinc fabs reciprocal"""
COMPLEX = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh sinc reciprocal abs sign square rint round angle real imag conj"""
ANY = """abs absolute positive square floor ceil trunc rint isnan isinf isfinite isposinf isneginf
    logical_not real imag conj conjugate iscomplex isreal signbit nan_to_num"""
PAIRS = """add multiply maximum minimum fmax fmin equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor divide true_divide"""
DIVISIONS = "subtract mod remainder fmod floor_divide divmod"
REAL_PAIRS = "arctan2 atan2 hypot logaddexp logaddexp2 copysign heaviside float_power power pow"
BITS = """bitwise_and bitwise_or bitwise_xor left_shift right_shift bitwise_left_shift
    bitwise_right_shift"""
REDUCTIONS = "sum prod max min amax amin all any mean var std count_nonzero"
NAN_REDUCTIONS = (
    """nansum nanprod nanmax nanmin nanmean nanvar nanstd nanmedian nanargmax nanargmin"""
)
SCALAR_TYPES = """float8_e4m3fn float8_e5m2
bool bool_ int8 int16 int32 uint8 uint16 uint32 float16 bfloat16 float32 single
    complex64 csingle"""

ELEMENTWISE = [
    *each(REAL, "jnp.{f}(edge)"),
    *each(REAL, "jnp.{f}(k)"),
    *each(REAL, "jnp.{f}(h)"),
    *each(COMPLEX, "jnp.{f}(z)"),
    *(case for x in ("edge", "i", "b", "byte", "h") for case in each(ANY, f"jnp.{{f}}({x})")),
    *each("negative sign spacing modf frexp angle round around", "jnp.{f}(edge)"),
    *each("negative sign invert bitwise_not bitwise_invert bitwise_count", "jnp.{f}(small)"),
    *each(f"{PAIRS} {DIVISIONS} {REAL_PAIRS} nextafter", "jnp.{f}(edge[:, None], edge)"),
    *each(f"{PAIRS} {DIVISIONS} {BITS} gcd lcm", "jnp.{f}(i[:, None], j)"),
    *each(f"{PAIRS} {DIVISIONS} {BITS} power", "jnp.{f}(byte, 3)"),
    *each(f"{PAIRS} {BITS} power", "jnp.{f}(b[:, None], b)"),
    *each(f"{PAIRS} {DIVISIONS} {REAL_PAIRS}", "jnp.{f}(p.astype('float16'), 0.75)"),
    *each("add multiply divide maximum power logaddexp logaddexp2 isclose", "jnp.{f}(z, z[::-1])"),
    *lines("""
    [v // w, v % w, divmod(v, 2), 2 // v, 2 % v, divmod(2, v), p**w, 2**v, v**3, v**-2, i**2, b**2]
    [i & j, i | j, i ^ j, 1 & i, 1 | i, 1 ^ i, i << k, i >> k, 1 << k, 64 >> k, ~i, ~b, abs(v), +v]
    [v**k, k**k, v ** np.int32(2), v**2.0, round(v), round(v, 1), np.ones(5, 'float32') ** v]
    [jnp.round(v * 100, -1), jnp.round(z, 1), jnp.round(h, 2), jnp.round(i, 2), jnp.angle(z, True)]
    [jnp.clip(edge, -1, 1), jnp.clip(i, max=2.5), jnp.clip(v, w), jnp.clip(byte, 5, 1), v.clip(0)]
    [jnp.where(b, v, 0), jnp.where(i, 1, 2.5), jnp.where(bm, m[0], im), jnp.where(True, h, 1.0)]
    [jnp.isclose(edge[:, None], edge, equal_nan=True), jnp.isclose(v, w, 0.5, 0.2), jnp.isclose(i, j)]
    [jnp.allclose(v, v + 1e-7), jnp.allclose(v, w), jnp.array_equiv(v, v[None]), jnp.array_equiv(v, w)]
    [jnp.array_equal(edge, edge), jnp.array_equal(edge, edge, True), jnp.array_equal(v, u)]
    [jnp.ldexp(edge[:, None], j), jnp.ldexp(1e-30, 200), jnp.ldexp(h, k), jnp.frexp(h), jnp.i0(v)]
    [jnp.nan_to_num(edge, nan=1, posinf=2, neginf=3), jnp.nan_to_num(edge, nan=-jnp.inf), jnp.nan_to_num(edge, nan=jnp.inf, posinf=2), jnp.nan_to_num(z * edge[5:]), jnp.isinf(z), jnp.isnan(z)]
    [jnp.packbits(bm), jnp.packbits(bm, 0, 'little'), jnp.unpackbits(byte), jnp.unpackbits(byte, count=-3)]
    [jnp.unpackbits(byte[None], 0, 11, 'little'), i.byteswap(), byte.byteswap(), b.view('uint8')]
    [v.view('int32'), v.view('uint8'), m.view('complex64'), z.view('float32'), im.astype('int8').view('int32')]
    [jnp.packbits(small), jnp.round(v, 40), jnp.round(h, 5), jnp.spacing(h), jnp.array_equal(k[:2], [2, 0]), jnp.array_equiv([[2]], two)]
    [jnp.sin(1), jnp.add(1, 2), jnp.exp2(2), jnp.where(True, 1, 2), jnp.power(2, 3), jnp.log2(8.0), jnp.abs(-1)]
    [jnp.mod(5, 3), jnp.floor_divide(5.0, 3), jnp.clip(5, 1, 3), jnp.logaddexp(1.0, 2), jnp.square(True)]
    """),
]

CREATION = [
    *each(SCALAR_TYPES, "jnp.{f}(k)"),
    *lines("""
    [jnp.array([1, 2.5]), jnp.array(1), jnp.array([v, w]), jnp.array(v, ndmin=3), jnp.asarray(i, float)]
    [jnp.copy(v), v.copy(), jnp.astype(edge, 'int8'), v.astype(bool), jnp.astype(i, None), z.real, z.imag]
    [jnp.zeros(3), jnp.ones((2, 0), int), jnp.empty([2], bool), jnp.zeros(()), jnp.ones(np.int8(2), 'bfloat16')]
    [jnp.full(2, 3), jnp.full((2, 5), v), jnp.full(2, 2.7, int), jnp.full(2, 2**32 - 1, 'uint32'), jnp.full(2, two)]
    [jnp.zeros_like(v), jnp.ones_like(1.0), jnp.empty_like(i, shape=2), jnp.full_like(i, 2.5), jnp.full_like(m, m[0], 'float16')]
    [jnp.arange(4), jnp.arange(2.5), jnp.arange(1, 9, 3), jnp.arange(5, 0, -2), jnp.arange(3, 1), jnp.arange(-2)]
    [jnp.arange(0, 1, 0.1), jnp.arange(-3, 3, 0.7), jnp.arange(3, dtype='uint8'), jnp.arange(2, 5, dtype=complex), jnp.arange(9, step=4), jnp.arange(1, 3000, 0.5, 'float16')]
    [jnp.arange(-10, 10, 0.001), jnp.arange(1000, 1001, 1e-3), jnp.arange(0.5, 9, 1.5, int)]
    [jnp.linspace(0, 1, 7), jnp.linspace(v, w, 3, axis=1), jnp.linspace(1, 9, 4, False, True), jnp.linspace(0, 10, 4, dtype=int)]
    [jnp.linspace(2, 3, 1, retstep=True), jnp.linspace(2, 3, 0), jnp.linspace(0, 1j, 3), jnp.linspace(2, 3, 1, False, True)]
    [jnp.logspace(0, 2, 4), jnp.logspace(v, w, 3, base=2, axis=-1), jnp.geomspace(1, 1000, 4), jnp.geomspace(-p, -2, 3, axis=1)]
    [jnp.eye(2), jnp.eye(3, 4, 1, int), jnp.eye(4, k=two), jnp.identity(2, bool), jnp.tri(3, 4, -1), jnp.tri(2, dtype=int)]
    [jnp.meshgrid(u, i), jnp.meshgrid(u, v, k, indexing='ij'), jnp.meshgrid(u, v, k, sparse=True), jnp.ix_(k, i)]
    [jnp.indices((2, 3)), jnp.indices((2, 3), float, True), jnp.mgrid[:2, 0:1:3j], jnp.ogrid[:2, 1:7:2], jnp.mgrid[1:4]]
    [jnp.r_[1:4, 0, v], jnp.c_[v, w], jnp.r_['0,2', v, w], jnp.r_['1,2,0', v, w], jnp.r_['c', u], jnp.c_[m, u], jnp.r_['0,3,1', v]]
    [m[jnp.s_[1:, ::2]], m[jnp.index_exp[1]], v[:, jnp.newaxis], jnp.array([jnp.pi, jnp.e, jnp.inf, jnp.nan, jnp.euler_gamma])]
    [jnp.bartlett(5), jnp.blackman(6), jnp.hamming(5), jnp.hanning(4), jnp.kaiser(5, 3.0), jnp.hanning(1), jnp.hamming(0), jnp.hanning(4.0)]
    [jnp.frombuffer(b'abcd', 'uint8', offset=1), jnp.fromstring('1 2.5', sep=' '), jnp.fromfunction(lambda r, c: 3 * r - c, (2, 3))]
    """),
]

SHAPES = lines("""
    [jnp.reshape(t, (4, -1)), t.reshape(-1), t.reshape(6, 4, order='F'), jnp.ravel(m, 'F'), m.flatten(), m.ravel(), none.reshape(3, 0)]
    [jnp.transpose(t), t.transpose(1, -1, 0), t.transpose((1, 0, 2)), t.T, t.mT, jnp.permute_dims(m, (1, 0)), jnp.matrix_transpose(t)]
    [jnp.swapaxes(t, 0, -1), jnp.moveaxis(t, (0, 1), (-1, 0)), jnp.rollaxis(t, 2), jnp.rollaxis(t, 0, 3), jnp.rollaxis(t, 0, -1)]
    [jnp.expand_dims(m, (0, -1)), jnp.expand_dims(v, 1), jnp.squeeze(m[None, :, :1]), m[None, :1].squeeze(1), t.swapaxes(0, 1)]
    [jnp.atleast_1d(two), jnp.atleast_2d(v, two), jnp.atleast_3d(two, v, m, t), jnp.broadcast_to(v, (2, 5)), jnp.broadcast_arrays(u[:, None], i)]
    [jnp.flip(t), jnp.flip(t, (0, 2)), jnp.fliplr(m), jnp.flipud(none), jnp.rot90(m), jnp.rot90(t, -1, (2, 1)), jnp.rot90(m, 2)]
    [jnp.concatenate([v, i]), jnp.concatenate([m, sq], -1), jnp.concatenate(t, 1), jnp.concat([m, v], axis=None), jnp.concatenate([v, w], dtype=int)]
    [jnp.stack([v, i], -1), jnp.stack(t, 1), jnp.stack([1, 2.0]), jnp.unstack(m, axis=1), jnp.append(m, 1), jnp.append(m, m, 0)]
    [jnp.vstack([v, w]), jnp.hstack([v, 1]), jnp.hstack([m, sq]), jnp.dstack([v, w]), jnp.column_stack([u, m]), jnp.vstack(t), jnp.hstack(t)]
    [jnp.block([[sq, m], [u, m[0]]]), jnp.block([1, v]), jnp.block([[[1]], [[2]]]), jnp.tile(v, 2), jnp.tile(m, (2, 1, 2)), jnp.tile(t, 0)]
    [jnp.split(m, 2, 1), jnp.split(v, [1, 1, 4]), jnp.array_split(v, 3), jnp.hsplit(m, [3]), jnp.vsplit(m, 3), jnp.dsplit(t, np.array([1]))]
    [jnp.repeat(m, 2), m.repeat(2, 0), jnp.repeat(m, np.array([1, 0, 2]), 0), jnp.repeat(v, k, total_repeat_length=9), jnp.repeat(v, 2, total_repeat_length=3)]
    [jnp.roll(m, 5), jnp.roll(m, (1, -1), (0, 1)), jnp.roll(m, 1, (0, 1)), jnp.roll(v, two), jnp.roll(m, j[:2], 1), jnp.roll(none, 1, 0), jnp.roll(jnp.arange(200), small[1])]
    [jnp.resize(v, (3, 4)), jnp.resize(m, 2), jnp.delete(m, -1, 1), jnp.delete(v, slice(0, 5, 2)), jnp.delete(v, k[:2], assume_unique_indices=True)]
    [jnp.delete(v, np.array([1, -4, 3])), jnp.delete(m, np.array([True, False, True]), 0), jnp.delete(v, np.arange(0))]
    [jnp.delete(v, 0), jnp.delete(m, -3, 0), jnp.delete(v[:1], 0), jnp.insert(v, 5, u), jnp.insert(m, -1, m[:2], 0), jnp.insert(m, -4, 7, 1), jnp.repeat(two, 3, 0)]
    [jnp.add.accumulate(small), jnp.multiply.accumulate(byte), jnp.add.accumulate(b), jnp.logical_and.reduce(bm, 1, where=bm[::-1]), jnp.bitwise_or.reduce(none > 0), jnp.logical_and.accumulate(i)]
    [jnp.insert(v, 2, 9), jnp.insert(m, 1, u, 1), jnp.insert(v, j[:3], u), jnp.insert(m, slice(0, 3, 2), 7, 0), jnp.insert(v, np.array([1]), u)]
    [jnp.pad(m, 1), jnp.pad(i, (0, 2), constant_values=7.5), jnp.pad(m, ((1, 0), (2, 1)), constant_values=((1, 2), (3, 4)))]
    [jnp.pad(m, (2, 7), mode) for mode in ('edge', 'wrap', 'reflect', 'symmetric', 'empty')]
    [jnp.pad(u, (7, 2), mode, reflect_type='odd') for mode in ('reflect', 'symmetric')] + [jnp.pad(u[:1], 2, 'reflect')]
    [jnp.pad(i, 2, mode, stat_length=(2, 3)) for mode in ('maximum', 'minimum', 'mean', 'median')]
    [jnp.pad(m, (1, 2), 'mean'), jnp.pad(m, (3, 2), 'linear_ramp', end_values=(1, -1)), jnp.pad(m, 1, lambda row, *_: row.at[0].set(9))]
    [jnp.tril(t), jnp.triu(m, 1), jnp.tril(bm, -1), jnp.diag(m, 1), jnp.diag(u, -2), jnp.diagflat(m[:2, :2], 1), jnp.diag(m, 9), jnp.diag(b)]
    [jnp.diagonal(t, -1, 2, 1), t.diagonal(), jnp.trace(m), t.trace(1, 1, 2), jnp.trace(bm), jnp.trace(m, -two), jnp.vander(u), jnp.vander(i, 3, True)]
    [jnp.tril_indices(3, 0, 4), jnp.triu_indices(4, 1), jnp.tril_indices_from(m, -1), jnp.triu_indices_from(m, -1), jnp.mask_indices(3, jnp.triu, size=6)]
    [jnp.diag_indices(2, 3), jnp.diag_indices_from(sq), jnp.fill_diagonal(m, 0, inplace=False), jnp.fill_diagonal(m, v[:2], inplace=False)]
""")

TOTALS = [
    *(
        case
        for arguments in ("t", "t, (0, -1), keepdims=True", "small", "byte", "bm, 1", "h", "2.0")
        for case in each(REDUCTIONS, f"jnp.{{f}}({arguments})")
    ),
    *each("sum prod max min mean var std cumsum", "jnp.{f}(zm, 1)"),
    *each("sum prod all any mean var", "jnp.{f}(none, 0)"),
    *each("sum prod max min", "jnp.{f}(m, 1, initial=0.5, where=bm)"),
    *each("all any mean var std", "m.{f}(1, where=bm)"),
    *each("max min argmax argmin ptp median cumsum", "jnp.{f}(holes, 1)"),
    *each("argmax argmin ptp cumsum cumprod", "ties.{f}()"),
    *each("cumsum cumprod cumulative_sum cumulative_prod", "(jnp.{f}(small), jnp.{f}(b))"),
    *each(f"{NAN_REDUCTIONS} nancumsum nancumprod", "jnp.{f}(holes, 1)"),
    *each(NAN_REDUCTIONS, "jnp.{f}(im, keepdims=True)"),
    *lines("""
    [jnp.sum(v, dtype=int), jnp.sum(small, promote_integers=False), jnp.sum(i, dtype=bool), jnp.mean(i, dtype='float16'), jnp.sum(m, ())]
    [jnp.var(m, 0, ddof=1), jnp.std(v, correction=2), jnp.var(u, ddof=3), jnp.var(m, 1, mean=u[:, None]), jnp.nanvar(holes, 0, ddof=1)]
    [jnp.argmax(t, 1, keepdims=True), jnp.argmin(bm), jnp.cumulative_sum(m, axis=1, include_initial=True), jnp.max(none, 0, initial=1)]
    [jnp.quantile(t, p, 1, method=how) for how in ('linear', 'lower', 'higher', 'midpoint', 'nearest', 'inverted_cdf')]
    [jnp.percentile(t, 30, (0, 2), keepdims=True), jnp.median(i), jnp.median(m, 1), jnp.nanquantile(holes, p, 1), jnp.nanpercentile(holes, 80)]
    [jnp.quantile(v, p, weights=p, method='inverted_cdf'), jnp.quantile(m, 0.5, 0, weights=p[:3], method='inverted_cdf'), jnp.quantile(h, 0.3)]
    [jnp.average(im), jnp.average(m, 0, p[:3], True), jnp.average(m, 1, returned=True, keepdims=True), jnp.average(t, (2, 1), m.T**2)]
    [jnp.cov(m), jnp.cov(v, w), jnp.cov(m, rowvar=False, bias=True), jnp.cov(v), jnp.cov(zm, fweights=k, aweights=p, ddof=2)]
    [jnp.corrcoef(m), jnp.corrcoef(v, w), jnp.corrcoef(zm), jnp.corrcoef(v)]
    [jnp.bincount(j, length=3), jnp.bincount(k, v, length=4), jnp.histogram(m, 4), jnp.histogram(i, rising, weights=p, density=True)]
    [jnp.histogram(v, 3, (-1, 1)), jnp.histogram_bin_edges(u * 0, 2), jnp.histogram2d(v, w, (2, 3)), jnp.histogramdd(n.T[:, :2], 2, weights=p, density=True)]
    [jnp.diff(m), jnp.diff(m, 2, 0), jnp.diff(b), jnp.diff(m, prepend=0, append=sq), jnp.ediff1d(im, 1.5, u), jnp.unwrap(v * 5), jnp.unwrap(m, axis=0, period=1)]
    [jnp.gradient(m), jnp.gradient(i, 2), jnp.gradient(n, rising, axis=1), jnp.trapezoid(m), jnp.trapezoid(n, rising), jnp.trapezoid(m, dx=2, axis=0)]
    [jnp.unwrap(i, period=5), jnp.trapezoid(m, dx=m[1:], axis=0), jnp.quantile(v, 0.5, weights=w, method='inverted_cdf')]
    [jnp.interp(edge, rising, v), jnp.interp(m * 3, rising, i, 0, 'extrapolate'), jnp.interp(m * 3, w, v, period=2.5), jnp.interp(0, rising, z)]
    [f(x, y, mode) for f in (jnp.convolve, jnp.correlate) for x, y in ((z, m[0]), (m[0], z)) for mode in ('full', 'same', 'valid')]
    [jnp.polyval(v, m), jnp.polyval(i, 2), jnp.polyval(t.ravel(), p), jnp.polyadd(u, i), jnp.polysub(u, v), jnp.polymul(u, i), jnp.poly(u), jnp.poly(z)]
    [jnp.polyder(i, 2), jnp.polyint(u), jnp.polyint(u, 2, v[:2]), jnp.polydiv(v, u), jnp.polydiv(u, v)]
    """),
]

PRODUCTS = lines("""
    [m @ n, v @ w, m @ n[:, 0], u @ m, t @ n, sq @ t, u @ t, t @ t.mT, t[:, None] @ t.mT, im @ n, bm @ bm.T, small @ small, zm @ z, none @ m, none.T @ none]
    [jnp.matmul(small, small, preferred_element_type='int32'), jnp.dot(h, h, preferred_element_type='float32'), jnp.matmul(m, n, precision='highest', out_sharding=None)]
    [jnp.dot(m, n), jnp.dot(t, t.mT), jnp.dot(2, v), v.dot(w), jnp.vdot(zm, zm), jnp.inner(t, m), jnp.inner(2, v), jnp.outer(m, i), jnp.kron(m, u), jnp.kron(b, t)]
    [jnp.tensordot(t, m), jnp.tensordot(t, n, 1), jnp.tensordot(u, v, 0), jnp.tensordot(t, m.T, ([1, 2], [1, 0])), jnp.tensordot(m, sq, (0, 1))]
    [jnp.vecdot(zm, z), jnp.vecdot(m, sq[:, :1], axis=0), jnp.matvec(t, m[0]), jnp.vecmat(z[:3], zm), jnp.cross(sq, u), jnp.cross(m, m[::-1], axis=0)]
    [m[None] @ t.mT, t.reshape(2, 1, 3, 1, 4) @ jnp.stack([t, -t]).reshape(4, 3, 4, 1), t[:0, None] @ t.mT, t[:, :1, :1] @ t[:1, :1]]
    [jnp.cross(u[:2], v[:2]), jnp.cross(u[:2], sq, axisc=0)]
    [jnp.einsum('ij,jk', m, n), jnp.einsum('ii', sq), jnp.einsum('ii->i', sq), jnp.einsum('ji', m), jnp.einsum('ijk->j', t), jnp.einsum('i,j', u, i)]
    [jnp.einsum('bij,bkj->kbi', t, t), jnp.einsum('...j,jk->...k', t, n), jnp.einsum('...i,...i', t, m), jnp.einsum(',i', 2, v), jnp.einsum('ij,ij->i', m, m[:1])]
    [jnp.einsum('ab,bc,cd,d,aa->c', m, n, n.T, m[0], sq, optimize=how) for how in ('auto', 'greedy', False, [(0, 4), (0, 1), (0, 1), (0, 1)])]
    [jnp.einsum(m, [0, 1], n, [1, 2], [2, 0]), jnp.einsum(t, [..., 1], n, [1, 0]), jnp.einsum('ij,kj', bm, bm), jnp.einsum('i->', small), jnp.einsum('i,i', h, h, preferred_element_type='float32')]
    jnp.einsum('ab,bc,cd,de,ef,fg,gh,hi,ij->aj', *[sq / 2] * 9)
""")

ORDER = lines("""
    [jnp.unravel_index(i, (two, two + 1)), jnp.unravel_index(j, jnp.stack([two, two])), jit(jnp.unravel_index)(byte, (4, 5, 6)), jnp.unravel_index(3, two)]
    [jnp.setxor1d(i, i, size=2), jnp.intersect1d(i[:2], j[:1], size=2), jnp.maximum.at(z, k, z[::-1], inplace=False)]
    [jnp.indices((2, 3), 'complex64'), jnp.fromfunction(lambda x: x, (3,), dtype='complex64'), jnp.eye(2, k=2**31 - 1)]
    [jnp.sort(edge), jnp.sort(m, 0), jnp.sort(m, None), jnp.sort(edge, descending=True), z.sort(), jnp.sort(b), jnp.sort_complex(i), jnp.sort(none, 0)]
    [jnp.argsort(ties), jnp.argsort(ties, descending=True), edge.argsort(), jnp.argsort(im, 0, dtype='int16'), jnp.lexsort((v, k)), jnp.lexsort(im)]
    [jnp.partition(v, 1), jnp.partition(m, -2, 0), jnp.argpartition(ties, 2), m.argpartition(1)]
    [jnp.searchsorted(jnp.sort(edge), edge, side) for side in ('left', 'right')] + [rising.searchsorted(m), jnp.searchsorted(v, w, sorter=v.argsort())]
    [jnp.digitize(edge[:-1], bins, right) for bins in (rising, rising[::-1]) for right in (False, True)] + [jnp.searchsorted(v[:0], w)]
    [jnp.nonzero(im, size=12), b.nonzero(size=2), jnp.where(bm, size=9, fill_value=(-1, -2)), jnp.flatnonzero(m > 0, size=9, fill_value=-1), jnp.argwhere(bm, size=3)]
    [jnp.unravel_index(i * 2, (3, 4)), jnp.ravel_multi_index((i, j), (3, 4), 'clip'), jnp.ravel_multi_index((i, j), (3, 4), 'wrap', 'F')]
    [jnp.unravel_index(small, (5, 9)), jnp.unravel_index(byte, (9, 9)), jnp.unravel_index(i, (2**20, 2**20)), jnp.take_along_axis(v, i, 0, 'one_hot')]
    [jnp.take(m, i), m.take(im, 1), jnp.take(v, i, mode='clip'), jnp.take(v, i, mode='wrap'), jnp.take(j, i), jnp.take(v, i, fill_value=0), jnp.take(m, 1, 0)]
    [jnp.take_along_axis(m, im, 0), jnp.take_along_axis(m, j[None], 1), jnp.take_along_axis(m[:1], im, 1), jnp.take_along_axis(m, i, None), jnp.take_along_axis(v, i, 0, 'clip')]
    [jnp.put_along_axis(m, k[:3, None], 9, 1, inplace=False), jnp.put(m, i[:4], u, inplace=False), jnp.put(v, i[1:], u, 'wrap', inplace=False), jnp.place(m, bm, u, inplace=False)]
    [jnp.choose(j, [v, w, 0], mode='clip'), j.choose(n, mode='wrap'), jnp.select([v > 1, v > 0], [i, w], 7), jnp.compress(b[:4], m, 1, size=4, fill_value=9), jnp.extract(bm, m, size=3)]
    [jnp.unique(i, True, True, True, size=6), jnp.unique(ties, size=2, return_counts=True), jnp.unique(im, axis=0, size=3, fill_value=-1), jnp.unique_all(im, size=4)]
    [jnp.isin(im, j), jnp.isin(i, jnp.arange(-40, 40, 2), invert=True), jnp.isin(edge, jnp.tile(edge[3:], 9)), jnp.isin(v, none), jnp.union1d(i, j, size=9)]
    [jnp.intersect1d(i, j, size=3, fill_value=-9), jnp.intersect1d(i, j, return_indices=True, size=3), jnp.setdiff1d(i, j, size=4), jnp.setxor1d(i, j, size=7)]
""")

MAPPING = [
    *each("add multiply maximum minimum subtract logaddexp", "jnp.{f}.reduce(m, 1)"),
    *each(
        "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor",
        "jnp.{f}.reduce(im)",
    ),
    *each("add multiply maximum subtract", "jnp.{f}.accumulate(m, 1)"),
    *each("add multiply maximum subtract", "jnp.{f}.at(v, k, w, inplace=False)"),
    *lines("""
    [jnp.add.reduce(bm, None), jnp.add.reduceat(v, j[:3] % 5), jnp.multiply.outer(u, m), jnp.negative.at(v, k, inplace=False), jnp.logical_or.accumulate(b)]
    [jnp.frompyfunc(lambda x, y: 2 * x + y, 2, 1, identity=0).reduce(m, 1, keepdims=True, where=bm), jnp.ufunc(lambda x: (x, -x), 1, 2)(m)]
    [jnp.vectorize(lambda x, y: jnp.stack([x, y]).sum())(u[:, None], v), jnp.vectorize(lambda x, n: x**n, excluded={1})(m, 2)]
    jnp.vectorize(lambda x, y: (x @ y, x.sum()), signature='(m,n),(n)->(m),()')(t[:, None], m)
    [jnp.vectorize(lambda x: {'pair': jnp.stack([x, -x])})(m), jnp.vectorize(jnp.add)([1, 2], m[:, :1]), jnp.logaddexp.reduce(m, 1, where=bm)]
    [jnp.apply_along_axis(lambda x: jnp.outer(x, x[:2]), 1, t), jnp.apply_along_axis(jnp.sum, 0, t), jnp.apply_over_axes(jnp.sum, t, [0, 2])]
    [jnp.piecewise(v, [v < 0, v < -1], [jnp.sin, 7, lambda x: x * x]), jnp.piecewise(i, [i > 0], [lambda x, c: x + c], 2)]
    """),
]

TRACEABLE = ELEMENTWISE + CREATION + SHAPES + TOTALS + PRODUCTS + ORDER + MAPPING

# Those whose dtypes follow the default width.
_WIDENS = ("(small", "cov(", "histogram", "argsort", "nonzero(", "unique(", "percentile", "interp(")
WIDENING = CREATION + [case for case in TOTALS + ORDER if any(word in case for word in _WIDENS)]

# Sizes that depend on the data, and results that are not arrays.
EAGER = lines("""
    [jnp.setxor1d(x, y, True) for x, y in ((rising, ties[:2]), (edge[2:], edge[-3:]), (i, j[:3]), (none, none))]
    [jnp.asarray(np.arange(3.0), copy=False), jnp.asarray([1, 2], copy=False), jnp.fft.fft(z[:0]), jnp.fft.ifft2(none)]
    [jnp.nonzero(bm), jnp.where(b), jnp.argwhere(two), jnp.flatnonzero(none), jnp.compress(b, v), m.compress(b[:3], 0), jnp.extract(bm, m)]
    [jnp.unique(holes), jnp.unique(im, True, True, True, 1), jnp.unique(none), jnp.unique_values(holes), jnp.unique_counts(b), jnp.unique_inverse(im)]
    jnp.unique(jnp.array([2, complex(0, np.nan), 1, complex(3, np.nan), 1]))
    [jnp.union1d(i, j), jnp.intersect1d(i, j, return_indices=True), jnp.setdiff1d(i, j), jnp.setxor1d(i, j)]
    [jnp.repeat(v, k), jnp.delete(v, k), jnp.delete(v, b), jnp.trim_zeros(ties[1:5]), jnp.trim_zeros(i * 0), jnp.bincount(k, minlength=5), v**two]
    [jnp.choose(k, n), jnp.ravel_multi_index((k, k), (3, 4)), jnp.arange(two), jnp.zeros(two), jnp.split(m, two, 1), jnp.from_dlpack(v)]
    [jnp.polydiv(jnp.array([1.0, 0, -1]), jnp.array([1.0, 1]), trim_leading_zeros=True), jnp.polymul(ties[1:], u, trim_leading_zeros=True)]
""")

# These go through a factorization, and so are less exact.
FACTORIZED = lines("""
    [jnp.polyfit(rising, v, 2), jnp.polyfit(rising, n.T, 1, w=p, cov=True), jnp.polyfit(rising, v, 1, cov='unscaled'), jnp.polyfit(rising, v, 2, full=True)]
    [jnp.sort(abs(jnp.roots(v))), jnp.sort(abs(jnp.roots(ties[1:], strip_zeros=False))), jnp.roots(u[:1]), jnp.poly(sq)]
""")

# Python values, which must be equal.
ANSWERS = lines("""
    [jnp.isscalar(type('Wrapped', (), {'__jax_array__': lambda _, x=x: x})()) for x in (two, v)] + [m.on_device_size_in_bytes()]
    [jnp.shape(m), jnp.ndim(2.0), jnp.size(t), jnp.size(t, -1), jnp.broadcast_shapes((3, 1), 4), jnp.iterable(v), jnp.iterable(two), 3 in i, 4 in i]
    [jnp.isscalar(x) for x in (1, two, v, 'a', None, np.float32(1))] + [jnp.iscomplexobj(z), jnp.isrealobj(z), jnp.iscomplexobj(1), isinstance(v, jnp.ndarray)]
    [jnp.result_type(*x) for x in ((h, 1.0), (small, byte), (1, 2.0), (b, 1), ('uint32', i), ('uint64', i), (float,), (jnp.bfloat16, h))]
    [jnp.promote_types(*x) for x in ((int, float), ('int64', 'int8'), (int, 'uint8'), ('float16', complex), ('uint64', 'int8'), ('uint32', 'int8'), (bool, bool))]
    [jnp.issubdtype(x, y) for x in (jnp.bfloat16, jnp.uint8, complex, bool) for y in (jnp.floating, jnp.inexact, jnp.integer, jnp.number, jnp.generic, jnp.signedinteger, jnp.unsignedinteger, jnp.complexfloating, jnp.flexible, jnp.character, jnp.object_)]
    [jnp.isdtype(x.dtype, y) for x in (b, i, byte, h, z) for y in ('bool', 'integral', 'unsigned integer', 'real floating', 'numeric', (jnp.int32, 'complex floating'))]
    [jnp.dtype(x) for x in (jnp.int64, jnp.int_, jnp.uint, jnp.uint64, jnp.float64, jnp.float_, jnp.double, jnp.complex128, jnp.complex_, jnp.cdouble)]
    [jnp.float32 == np.float32, v.dtype == jnp.float32, jnp.int8 != np.int8, {np.float32: 1}[jnp.float32], isinstance(np.int8(1), jnp.int8), repr(jnp.int8).split('.')[-1]]
    [float(jnp.finfo(jnp.bfloat16).eps), jnp.iinfo(i.dtype).max, jnp.can_cast(jnp.int8, jnp.float32), jnp.ComplexWarning, jnp.array_str(i), jnp.array_repr(np.ones(2))]
    [jnp.add.identity, jnp.add.nin, jnp.negative.nargs, repr(jnp.add), jnp.__array_api_version__, v.__array_namespace__() is jnp]
    [(info := jnp.__array_namespace_info__()).capabilities(), info.default_dtypes(), info.dtypes(kind='integral'), info.default_device()]
    [jnp.einsum_path('ij,jk,k', m, n, v)[0], jnp.einsum_path('i,ij,jk', u, m, n)[0]]
""")

# Each is differentiated with respect to the float inputs that it names.
DIFFERENTIABLE = [
    *each(REAL.replace("arccosh", "").replace("acosh", ""), "jnp.{f}(p)"),
    *each(
        "abs fabs sinc i0 square sign floor round sort cumprod prod max min ptp", "jnp.{f}(ties)"
    ),
    *each(
        "maximum minimum fmax hypot logaddexp logaddexp2 copysign heaviside",
        "jnp.{f}(ties, ties[::-1])",
    ),
    *each("mod fmod floor_divide arctan2 power", "jnp.{f}(p, w)"),
    *each("nansum nanmean nanmax nanvar nanstd nanprod nan_to_num", "jnp.{f}(holes)"),
    *each("mean var std median cov corrcoef trace tril diag diff gradient", "jnp.{f}(m)"),
    *lines("""
    [jnp.logaddexp(edge[8:9, None], v), jnp.clip(ties, 0, 2), ties**0, ties ** (k[:1] * 0), jnp.where(ties > 0, ties, 0), jnp.vander(v)]
    [jnp.ldexp(v, j), jnp.frexp(v)[0], jnp.modf(v)[0], jnp.angle(v + 1j * w), jnp.linspace(v, w, 3), jnp.full((2, 5), v)]
    [jnp.take(v, i, fill_value=0), jnp.take_along_axis(m, im, 1), jnp.repeat(v, k, total_repeat_length=8), jnp.roll(v, two), jnp.pad(m, 4, 'reflect')]
    [jnp.interp(w, rising, v), jnp.quantile(m, p, 1), jnp.convolve(v, u), jnp.polyval(u, v), jnp.histogram(i, 3, weights=v)[0], jnp.unique(v, size=3)]
    [jnp.einsum('ii,ij,jk->k', sq, m, n), t @ n, sq @ t, jnp.cross(sq, u), jnp.piecewise(v, [v > 0], [jnp.sqrt, jnp.sin]), jnp.logaddexp.reduce(m)]
    """),
]

# Each raises the same class of exception in both.
REFUSED = lines("""
    jnp.tensordot(t, u, ([1], [0, 1]))
    jnp.interp(v, rising, w, period=u[:1])
    m @ m
    v @ u
    v @ 2
    t @ jnp.ones((3, 4, 2))
    jnp.dot(m, m)
    jnp.tensordot(m, n)
    jnp.einsum('ij,ij', m, n)
    jnp.einsum('ij->k', m)
    jnp.einsum('i', m)
    jnp.cross(v, w)
    v % [1]
    [1] @ v
    v & v
    v // z
    i**-1
    v ** 'a'
    jnp.sum([1, 2])
    jnp.sin([1.0])
    jnp.add(v, u)
    jnp.where(b, u, u)
    jnp.where(b, v)
    jnp.sum(m, 2)
    jnp.sum(m, (0, 0))
    jnp.sum(v, out=v)
    jnp.sum(v, where=i)
    jnp.max(none)
    jnp.max(v, where=b)
    jnp.argmin(none)
    jnp.var(v, ddof=1, correction=1)
    jnp.cumulative_sum(m)
    m.reshape(5)
    m.reshape(-1, 5)
    m.reshape(-1, -1)
    m.transpose(0, 0)
    m.squeeze(0)
    v.mT
    jnp.broadcast_to(m, (4,))
    jnp.concatenate([m, n])
    jnp.concatenate([])
    jnp.concatenate([two, two])
    jnp.stack([u, v])
    jnp.split(v, 2)
    jnp.split(v, [3, 2])
    jnp.zeros(-1)
    jnp.zeros(2.0)
    jnp.zeros(2, 'U1')
    jnp.linspace(0, 1, -1)
    jnp.arange(v)
    jnp.arange(2j)
    jnp.ravel_multi_index((k, k), (2**20, 2**20))
    jnp.uint8(300)
    jnp.pad(v, -1)
    jnp.pad(v, 1.5)
    jnp.pad(v, 1, 'edge', constant_values=1)
    jnp.take(v, w)
    jnp.take_along_axis(m, k, 0)
    jnp.put(v, k, 1)
    jnp.choose(i, n)
    jnp.searchsorted(m, 1)
    jnp.sort(v, kind='quicksort')
    jnp.nonzero(two)
    jnp.quantile(v, 0.5, method='cubic')
    jnp.average(m, weights=u)
    jnp.bincount(v)
    jnp.diag(t)
    jnp.gcd(v, w)
    jnp.vectorize(jnp.dot, signature='(n),(n)->()')(u, v)
    jnp.maximum.reduce(none)
    jit(jnp.nonzero)(b)
    jit(jnp.unique)(i)
    jit(jnp.arange)(two)
    jit(jnp.zeros)(two)
    jit(jnp.repeat)(v, k)
    jit(jnp.bincount)(k)
    jit(jnp.sum)(m, 0)
    jnp.no_such_function
""")
