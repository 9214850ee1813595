"""Each `lax.*_p` takes the operands and parameters of JAX's equations, and gives JAX's results."""

# ruff: noqa: E501 - a case is one line

import enum
import functools

import ferrax
import jax
import jax.extend.core
import numpy as np
from expressions import QUICK_TO_COMPILE, _function, _used, table
from ferrax import lax
from ferrax.extend import core
from oracle import assert_same
from test_lax import ARRAYS

CASES = """
[f(p) for f in (lax.sin, lax.cos, lax.tan, lax.asin, lax.acos, lax.atan, lax.sinh, lax.cosh, lax.tanh, lax.asinh, lax.atanh)], lax.acosh(p + 1)
[f(p) for f in (lax.exp, lax.exp2, lax.expm1, lax.log, lax.log1p, lax.logistic, lax.sqrt, lax.rsqrt, lax.cbrt, lax.square)]
[f(p) for f in (lax.erf, lax.erfc, lax.erf_inv, lax.lgamma, lax.digamma, lax.bessel_i0e, lax.bessel_i1e)]
[f(p + 2, p) for f in (lax.igamma, lax.igammac, lax.igamma_grad_a, lax.zeta)], lax.polygamma(2.0, p + 1), lax.betainc(2.0, 3.0, p)
[f(x) for f in (lax.abs, lax.neg, lax.sign, lax.floor, lax.ceil, lax.is_finite, lax.stop_gradient, jnp.copy)], x**3
[lax.round(edges, method) for method in lax.RoundingMethod], lax.reduce_precision(x, 5, 2), lax.clamp(-0.5, x, p)
[f(p, x) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.pow, lax.atan2, lax.max, lax.min, lax.nextafter, lax.complex)]
[f(i, j) for f in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.mulhi)]
[f(i, j) for f in (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)], ~i, lax.clz(i), lax.population_count(i)
lax.real(z), lax.imag(z), lax.conj(z), lax.conj(x), lax.fft(z, "fft", (3, 4)), lax.fft(z, "irfft", (7,))
lax.convert_element_type(x, "int8"), lax.bitcast_convert_type(i, "int16"), lax.broadcasted_iota("int32", (2, 3), 1), lax.optimization_barrier((x, y))
lax.select(b, x, y), lax.select_n(j % 3, x, y, p), lax.broadcast_in_dim(x, (3, 2, 4), (0, 2)), lax.tile(x, (2, 3)), lax.squeeze(t[:1], (0,))
lax.reshape(t, (24,), (2, 0, 1)), lax.transpose(t, (1, 2, 0)), lax.rev(t, (0, 2)), lax.pad(x, v[0], [(-1, 1, 2), (0, 2, 0)]), x[1:, ::3]
lax.concatenate([x, y], 1), lax.stack([x, y], 1), lax.split(v, (2, 5)), lax.unstack(x, 1)
lax.dynamic_slice(x, (at[2, 0], 1), (2, 2)), lax.dynamic_update_slice(x, y[:2, :2], (at[0, 1], 1))
[f(t, (2, 0)) for f in (lax.reduce_sum, lax.reduce_prod, lax.reduce_max, lax.reduce_min)], [f(j, (1,)) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
[f(x, 1, True) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)], lax.argmax(x, 1, "int32"), lax.argmin(x, 0, "uint8")
lax.sort((ties, ties[::-1]), 0), lax.top_k(x, 2, axis=0), lax.dot_general(t, w, (((2,), (0,)), ((0,), (1,))), "highest")
lax.conv_general_dilated(image, kernel[:, :2], (1, 2), [(2, -1), (0, 3)], (2, 1), (1, 2), ("NCWH", "OIHW", "NHWC"), 2)
[lax.reduce_window(x, start, f, (2, 2), (1, 2), "SAME") for start, f in [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)]]
[lax.gather(x, at, lax.GatherDimensionNumbers((0, 2), (), (1, 0)), (2, 3), mode=mode, fill_value=5) for mode in ("clip", "fill")]
[f(x, rows, y, lax.ScatterDimensionNumbers((1,), (0,), (0,))) for f in (lax.scatter, lax.scatter_add, lax.scatter_sub, lax.scatter_mul, lax.scatter_max, lax.scatter_min)]
lax.scan(lambda c, e: (c * v[0] + e, c), y[0], x, reverse=True), lax.switch(j[0, 3], [lax.neg, lax.abs], x)
lax.while_loop(lambda c: c < j[1, 1], lambda c: c + j[0, 2], 0)
lax.linalg.cholesky(x @ x.T + jnp.eye(3)), lax.linalg.eigh(x @ x.T)[1], lax.linalg.svd(x, compute_uv=False)
lax.linalg.lu(x), abs(lax.linalg.qr(x.T, full_matrices=False)[1]), lax.linalg.triangular_solve(p[:, :3] + 1, x, left_side=True, transpose_a=True)
jnp.sort(abs(lax.linalg.eig(x[:, :3])[0])), jnp.sort(lax.linalg.schur(x @ x.T)[0].sum(0)), lax.linalg.hessenberg(x.T @ y), lax.linalg.tridiagonal(x.T @ x)[1:]
lax.linalg.householder_product(x.T, v[:3]), lax.linalg.ormqr(x.T, v[:3], y, left=False, transpose=True), lax.linalg.lu_pivots_to_permutation(j[0] % 5, 6)
lax.linalg.cholesky_update(jnp.triu(p[:, :3] + 1), v[:3]), lax.linalg.symmetric_product(x, y @ y.T, alpha=2.0, beta=0.5), lax.linalg.tridiagonal_solve(x[0], p[0] + 5, x[1], y.T)
lax.psum(x, "a"), lax.pmax(x, "a"), lax.pmin(x, "a"), lax.axis_index("a"), lax.all_gather(x, "a", axis=1, tiled=True)
"""


def translated(value):
    """A part of JAX's jaxpr, made of ferrax's objects."""

    @functools.cache
    def var(theirs):
        return core.Var(ferrax.core.ShapedArray(theirs.aval.shape, theirs.aval.dtype))

    def atom(x):
        if not hasattr(x, "val"):
            return var(x)
        return core.Literal(number := np.asarray(x.val, x.aval.dtype), ferrax.typeof(number))

    def equation(eqn):
        primitive = getattr(core.primitives, name_of(eqn))
        assert primitive.multiple_results == eqn.primitive.multiple_results
        params = {name: translated(value) for name, value in eqn.params.items()}
        return core.new_jaxpr_eqn(
            map(atom, eqn.invars), map(var, eqn.outvars), primitive, params, ()
        )

    if hasattr(value, "consts"):
        return core.ClosedJaxpr(translated(value.jaxpr), map(np.asarray, value.consts))
    if hasattr(value, "eqns"):
        variables = value.constvars, value.invars, value.outvars
        return core.Jaxpr(*(map(atom, atoms) for atoms in variables), map(equation, value.eqns))
    if isinstance(value, enum.Enum):
        return getattr(lax, type(value).__name__)[value.name]
    if hasattr(value, "_fields"):
        return getattr(lax, type(value).__name__)(*value)
    return tuple(map(translated, value)) if type(value) is tuple else value


def name_of(eqn):
    return f"{eqn.primitive.name.replace('-', '_')}_p"


@functools.cache
def jaxpr_of(source):
    return jax.make_jaxpr(_function(jax, source), axis_env=[("a", 2)])(_used(jax, source, ARRAYS))


@table(CASES)
def test_the_equations_of_jax_give_its_results(source):
    closed = jaxpr_of(source)
    arrays = [np.asarray(x) for x in jax.tree.leaves(_used(jax, source, ARRAYS))]
    ours, theirs = core.jaxpr_as_fun(translated(closed)), jax.extend.core.jaxpr_as_fun(closed)
    if '"a"' in source:
        ours, theirs = ferrax.vmap(ours, axis_name="a"), jax.vmap(theirs, axis_name="a")
        arrays = [np.stack([x, x[::-1]]) for x in arrays]
    assert_same(ours(*arrays), jax.jit(theirs, compiler_options=QUICK_TO_COMPILE)(*arrays), 5e-5)


def test_every_primitive_has_a_case():
    jaxprs = [jaxpr_of(source).jaxpr for source in CASES.strip().splitlines()]
    jaxprs += [body for jaxpr in jaxprs for body in jax.extend.core.subjaxprs(jaxpr)]
    bound = {name_of(eqn) for jaxpr in jaxprs for eqn in jaxpr.eqns}
    assert {name for name in (*lax.__all__, *lax.linalg.__all__) if name.endswith("_p")} <= bound
