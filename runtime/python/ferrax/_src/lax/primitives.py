"""The functions of `lax` as primitives, which take JAX's operands and parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ferrax._core import Array, bind, operand
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import convert
from ferrax._src.base.sites import here
from ferrax._src.lax import api, elementwise
from ferrax._src.lax.common import BOOL
from ferrax._src.transforms.jaxprs.calls import cond_p, scan_p, while_p
from ferrax._src.transforms.primitives.builtin import FirstOrder

__all__ = [
    "abs_p", "acos_p", "acosh_p", "add_p", "all_gather_p", "and_p", "argmax_p", "argmin_p",
    "asin_p", "asinh_p", "atan2_p", "atan_p", "atanh_p", "axis_index_p", "bessel_i0e_p",
    "bessel_i1e_p", "bitcast_convert_type_p", "broadcast_in_dim_p", "cbrt_p", "ceil_p", "clamp_p",
    "clz_p", "complex_p", "concatenate_p", "cond_p", "conj_p", "conv_general_dilated_p",
    "convert_element_type_p", "copy_p", "cos_p", "cosh_p", "cumlogsumexp_p", "cummax_p", "cummin_p",
    "cumprod_p", "cumsum_p", "digamma_p", "div_p", "dot_general_p", "dynamic_slice_p",
    "dynamic_update_slice_p", "eq_p", "erf_inv_p", "erf_p", "erfc_p", "exp2_p", "exp_p", "expm1_p",
    "fft_p", "floor_p", "gather_p", "ge_p", "gt_p", "igamma_grad_a_p", "igamma_p", "igammac_p",
    "imag_p", "integer_pow_p", "iota_p", "is_finite_p", "le_p", "lgamma_p", "log1p_p", "log_p",
    "logistic_p", "lt_p", "max_p", "min_p", "mul_p", "mulhi_p", "ne_p", "neg_p", "nextafter_p",
    "not_p", "optimization_barrier_p", "or_p", "pad_p", "pmax_p", "pmin_p", "polygamma_p",
    "population_count_p", "pow_p", "psum_p", "real_p", "reduce_and_p", "reduce_max_p",
    "reduce_min_p", "reduce_or_p", "reduce_precision_p", "reduce_prod_p", "reduce_sum_p",
    "reduce_window_max_p", "reduce_window_min_p", "reduce_window_sum_p", "reduce_xor_p",
    "regularized_incomplete_beta_p", "rem_p", "reshape_p", "rev_p", "round_p", "rsqrt_p", "scan_p",
    "scatter_add_p", "scatter_max_p", "scatter_min_p", "scatter_mul_p", "scatter_p",
    "scatter_sub_p", "select_n_p", "shift_left_p", "shift_right_arithmetic_p",
    "shift_right_logical_p", "sign_p", "sin_p", "sinh_p", "slice_p", "sort_p", "split_p", "sqrt_p",
    "square_p", "squeeze_p", "stack_p", "stop_gradient_p", "sub_p", "tan_p", "tanh_p", "tile_p",
    "top_k_p", "transpose_p", "unstack_p", "while_p", "xor_p", "zeta_p",
]  # fmt: skip

Function = Callable[..., Any]


def _pow(x: Any, y: Any) -> Array:
    """Unlike `lax.pow`, it takes an integer base, as the runtime does."""
    base = operand(x, "pow")
    return elementwise.pow(base, y) if dtypes.is_inexact(base.dtype) else bind("pow", base, y)


def _order(name: str, x: Any, y: Any) -> Array:
    """Unlike `lax.lt` and the like, it takes complex numbers, as the runtime does."""
    return bind(name, *elementwise.pair(name, x, y))


def _select_n(which: Any, *cases: Any) -> Array:
    if len(cases) == 2 and operand(which, "select_n").dtype is BOOL:
        return elementwise.select(which, cases[1], cases[0])
    return elementwise.select_n(which, *cases)


def _convert(x: Any, *, new_dtype: Any, weak_type: bool = False) -> Array:
    dtype = dtypes.canonicalize_dtype(new_dtype)
    return convert(operand(x, "convert_element_type"), dtype, weak_type)


def _position(function: Function, x: Any, *, axes: Sequence[int], index_dtype: Any) -> Any:
    [axis] = axes
    return function(x, axis, index_dtype)


def _dynamic_slice(x: Any, *starts: Any, slice_sizes: Sequence[int]) -> Array:
    return api.dynamic_slice(x, starts, slice_sizes, allow_negative_indices=False)


def _dynamic_update_slice(x: Any, update: Any, *starts: Any) -> Array:
    return api.dynamic_update_slice(x, update, starts, allow_negative_indices=False)


def _scatter(
    function: Function,
    *operands: Any,
    update_jaxpr: Any = None,
    update_consts: Any = (),
    **params: Any,
) -> Any:
    """The primitive's name says what its `update_jaxpr` does, except for a plain scatter."""
    if function is api.scatter and update_jaxpr is not None:
        raise NotImplementedError(
            f"{here()}scatter_p takes no update_jaxpr.\nFix: call lax.scatter_apply."
        )
    return function(*operands, **params)


def _reduce_window(reducer: str, x: Any, **windows: Any) -> Array:
    return bind("reduce_window", x, reducer=reducer, **windows)


def _collective(function: Function, x: Any, *, axes: Any, axis_index_groups: Any = None) -> Any:
    return function(x, axes, axis_index_groups=axis_index_groups)


def _all_gather(x: Any, *, all_gather_dimension: int, axis_size: int, **params: Any) -> Any:
    return api.all_gather(x, axis=all_gather_dimension, **params)


abs_p = FirstOrder("abs", elementwise.abs)
acos_p = FirstOrder("acos", elementwise.acos)
acosh_p = FirstOrder("acosh", elementwise.acosh)
add_p = FirstOrder("add", elementwise.add)
all_gather_p = FirstOrder("all_gather", _all_gather)
and_p = FirstOrder("and", elementwise.bitwise_and)
argmax_p = FirstOrder("argmax", partial(_position, api.argmax))
argmin_p = FirstOrder("argmin", partial(_position, api.argmin))
asin_p = FirstOrder("asin", elementwise.asin)
asinh_p = FirstOrder("asinh", elementwise.asinh)
atan_p = FirstOrder("atan", elementwise.atan)
atan2_p = FirstOrder("atan2", elementwise.atan2)
atanh_p = FirstOrder("atanh", elementwise.atanh)
axis_index_p = FirstOrder("axis_index", api.axis_index)
bessel_i0e_p = FirstOrder("bessel_i0e", api.bessel_i0e)
bessel_i1e_p = FirstOrder("bessel_i1e", api.bessel_i1e)
bitcast_convert_type_p = FirstOrder("bitcast_convert_type", api.bitcast_convert_type)
broadcast_in_dim_p = FirstOrder("broadcast_in_dim", api.broadcast_in_dim)
cbrt_p = FirstOrder("cbrt", elementwise.cbrt)
ceil_p = FirstOrder("ceil", elementwise.ceil)
clamp_p = FirstOrder("clamp", elementwise.clamp)
clz_p = FirstOrder("clz", elementwise.clz)
complex_p = FirstOrder("complex", elementwise.complex)
concatenate_p = FirstOrder("concatenate", lambda *xs, dimension: api.concatenate(xs, dimension))
conj_p = FirstOrder("conj", lambda x, input_dtype=None: elementwise.conj(x))
conv_general_dilated_p = FirstOrder("conv_general_dilated", api.conv_general_dilated)
convert_element_type_p = FirstOrder("convert_element_type", _convert)
copy_p = FirstOrder("copy", partial(bind, "copy"))
cos_p = FirstOrder("cos", elementwise.cos)
cosh_p = FirstOrder("cosh", elementwise.cosh)
cumlogsumexp_p = FirstOrder("cumlogsumexp", api.cumlogsumexp)
cummax_p = FirstOrder("cummax", api.cummax)
cummin_p = FirstOrder("cummin", api.cummin)
cumprod_p = FirstOrder("cumprod", api.cumprod)
cumsum_p = FirstOrder("cumsum", api.cumsum)
digamma_p = FirstOrder("digamma", api.digamma)
div_p = FirstOrder("div", elementwise.div)
dot_general_p = FirstOrder("dot_general", api.dot_general)
dynamic_slice_p = FirstOrder("dynamic_slice", _dynamic_slice)
dynamic_update_slice_p = FirstOrder("dynamic_update_slice", _dynamic_update_slice)
eq_p = FirstOrder("eq", elementwise.eq)
erf_p = FirstOrder("erf", elementwise.erf)
erf_inv_p = FirstOrder("erf_inv", elementwise.erf_inv)
erfc_p = FirstOrder("erfc", elementwise.erfc)
exp_p = FirstOrder("exp", elementwise.exp)
exp2_p = FirstOrder("exp2", elementwise.exp2)
expm1_p = FirstOrder("expm1", elementwise.expm1)
fft_p = FirstOrder("fft", api.fft)
floor_p = FirstOrder("floor", elementwise.floor)
gather_p = FirstOrder("gather", api.gather)
ge_p = FirstOrder("ge", partial(_order, "ge"))
gt_p = FirstOrder("gt", partial(_order, "gt"))
igamma_p = FirstOrder("igamma", api.igamma)
igamma_grad_a_p = FirstOrder("igamma_grad_a", api.igamma_grad_a)
igammac_p = FirstOrder("igammac", api.igammac)
imag_p = FirstOrder("imag", elementwise.imag)
integer_pow_p = FirstOrder("integer_pow", elementwise.integer_pow)
iota_p = FirstOrder("iota", api.broadcasted_iota)
is_finite_p = FirstOrder("is_finite", elementwise.is_finite)
le_p = FirstOrder("le", partial(_order, "le"))
lgamma_p = FirstOrder("lgamma", elementwise.lgamma)
log_p = FirstOrder("log", elementwise.log)
log1p_p = FirstOrder("log1p", elementwise.log1p)
logistic_p = FirstOrder("logistic", elementwise.logistic)
lt_p = FirstOrder("lt", partial(_order, "lt"))
max_p = FirstOrder("max", elementwise.max)
min_p = FirstOrder("min", elementwise.min)
mul_p = FirstOrder("mul", elementwise.mul)
mulhi_p = FirstOrder("mulhi", api.mulhi)
ne_p = FirstOrder("ne", elementwise.ne)
neg_p = FirstOrder("neg", elementwise.neg)
nextafter_p = FirstOrder("nextafter", api.nextafter)
not_p = FirstOrder("not", elementwise.bitwise_not)
optimization_barrier_p = FirstOrder(
    "optimization_barrier", lambda *xs: api.optimization_barrier(xs), True
)
or_p = FirstOrder("or", elementwise.bitwise_or)
pad_p = FirstOrder("pad", api.pad)
pmax_p = FirstOrder("pmax", partial(_collective, api.pmax))
pmin_p = FirstOrder("pmin", partial(_collective, api.pmin))
polygamma_p = FirstOrder("polygamma", api.polygamma)
population_count_p = FirstOrder("population_count", elementwise.population_count)
pow_p = FirstOrder("pow", _pow)
psum_p = FirstOrder("psum", partial(_collective, api.psum))
real_p = FirstOrder("real", elementwise.real)
reduce_and_p = FirstOrder("reduce_and", api.reduce_and)
reduce_max_p = FirstOrder("reduce_max", api.reduce_max)
reduce_min_p = FirstOrder("reduce_min", api.reduce_min)
reduce_or_p = FirstOrder("reduce_or", api.reduce_or)
reduce_precision_p = FirstOrder("reduce_precision", api.reduce_precision)
reduce_prod_p = FirstOrder("reduce_prod", api.reduce_prod)
reduce_sum_p = FirstOrder("reduce_sum", api.reduce_sum)
reduce_window_max_p = FirstOrder("reduce_window_max", partial(_reduce_window, "max"))
reduce_window_min_p = FirstOrder("reduce_window_min", partial(_reduce_window, "min"))
reduce_window_sum_p = FirstOrder("reduce_window_sum", partial(_reduce_window, "add"))
reduce_xor_p = FirstOrder("reduce_xor", api.reduce_xor)
regularized_incomplete_beta_p = FirstOrder("regularized_incomplete_beta", api.betainc)
rem_p = FirstOrder("rem", elementwise.rem)
reshape_p = FirstOrder("reshape", api.reshape)
rev_p = FirstOrder("rev", api.rev)
round_p = FirstOrder("round", elementwise.round)
rsqrt_p = FirstOrder("rsqrt", elementwise.rsqrt)
scatter_p = FirstOrder("scatter", partial(_scatter, api.scatter))
scatter_add_p = FirstOrder("scatter-add", partial(_scatter, api.scatter_add))
scatter_max_p = FirstOrder("scatter-max", partial(_scatter, api.scatter_max))
scatter_min_p = FirstOrder("scatter-min", partial(_scatter, api.scatter_min))
scatter_mul_p = FirstOrder("scatter-mul", partial(_scatter, api.scatter_mul))
scatter_sub_p = FirstOrder("scatter-sub", partial(_scatter, api.scatter_sub))
select_n_p = FirstOrder("select_n", _select_n)
shift_left_p = FirstOrder("shift_left", elementwise.shift_left)
shift_right_arithmetic_p = FirstOrder("shift_right_arithmetic", elementwise.shift_right_arithmetic)
shift_right_logical_p = FirstOrder("shift_right_logical", elementwise.shift_right_logical)
sign_p = FirstOrder("sign", elementwise.sign)
sin_p = FirstOrder("sin", elementwise.sin)
sinh_p = FirstOrder("sinh", elementwise.sinh)
slice_p = FirstOrder("slice", api.slice)
sort_p = FirstOrder("sort", lambda *xs, **params: api.sort(xs, **params), True)
split_p = FirstOrder("split", api.split, True)
sqrt_p = FirstOrder("sqrt", elementwise.sqrt)
square_p = FirstOrder("square", elementwise.square)
squeeze_p = FirstOrder("squeeze", api.squeeze)
stack_p = FirstOrder("stack", lambda *xs, axis: api.stack(xs, axis))
stop_gradient_p = FirstOrder("stop_gradient", api.stop_gradient)
sub_p = FirstOrder("sub", elementwise.sub)
tan_p = FirstOrder("tan", elementwise.tan)
tanh_p = FirstOrder("tanh", elementwise.tanh)
tile_p = FirstOrder("tile", api.tile)
top_k_p = FirstOrder("top_k", api.top_k, True)
transpose_p = FirstOrder("transpose", api.transpose)
unstack_p = FirstOrder("unstack", api.unstack, True)
xor_p = FirstOrder("xor", elementwise.bitwise_xor)
zeta_p = FirstOrder("zeta", api.zeta)
