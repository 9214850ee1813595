"""The functions of `lax` as primitives, which take JAX's parameters."""

from ferrax._src.lax import elementwise
from ferrax._src.transforms.autodiff import stop_gradient
from ferrax._src.transforms.primitives.builtin import Builtin

__all__ = [
    "abs_p", "acos_p", "acosh_p", "add_p", "and_p", "asin_p", "asinh_p", "atan2_p", "atan_p",
    "atanh_p", "cbrt_p", "ceil_p", "clamp_p", "clz_p", "complex_p", "conj_p", "cos_p", "cosh_p",
    "div_p", "eq_p", "erf_inv_p", "erf_p", "erfc_p", "exp2_p", "exp_p", "expm1_p", "floor_p",
    "ge_p", "gt_p", "imag_p", "integer_pow_p", "is_finite_p", "le_p", "lgamma_p", "log1p_p",
    "log_p", "logistic_p", "lt_p", "max_p", "min_p", "mul_p", "ne_p", "neg_p", "not_p", "or_p",
    "population_count_p", "pow_p", "real_p", "rem_p", "round_p", "rsqrt_p", "select_n_p",
    "shift_left_p", "shift_right_arithmetic_p", "shift_right_logical_p", "sign_p", "sin_p",
    "sinh_p", "sqrt_p", "square_p", "stop_gradient_p", "sub_p", "tan_p", "tanh_p", "xor_p",
]  # fmt: skip

abs_p = Builtin("abs", elementwise.abs)
acos_p = Builtin("acos", elementwise.acos)
acosh_p = Builtin("acosh", elementwise.acosh)
add_p = Builtin("add", elementwise.add)
and_p = Builtin("and", elementwise.bitwise_and)
asin_p = Builtin("asin", elementwise.asin)
asinh_p = Builtin("asinh", elementwise.asinh)
atan_p = Builtin("atan", elementwise.atan)
atan2_p = Builtin("atan2", elementwise.atan2)
atanh_p = Builtin("atanh", elementwise.atanh)
cbrt_p = Builtin("cbrt", elementwise.cbrt)
ceil_p = Builtin("ceil", elementwise.ceil)
clamp_p = Builtin("clamp", elementwise.clamp)
clz_p = Builtin("clz", elementwise.clz)
complex_p = Builtin("complex", elementwise.complex)
conj_p = Builtin("conj", elementwise.conj)
cos_p = Builtin("cos", elementwise.cos)
cosh_p = Builtin("cosh", elementwise.cosh)
div_p = Builtin("div", elementwise.div)
eq_p = Builtin("eq", elementwise.eq)
erf_p = Builtin("erf", elementwise.erf)
erf_inv_p = Builtin("erf_inv", elementwise.erf_inv)
erfc_p = Builtin("erfc", elementwise.erfc)
exp_p = Builtin("exp", elementwise.exp)
exp2_p = Builtin("exp2", elementwise.exp2)
expm1_p = Builtin("expm1", elementwise.expm1)
floor_p = Builtin("floor", elementwise.floor)
ge_p = Builtin("ge", elementwise.ge)
gt_p = Builtin("gt", elementwise.gt)
imag_p = Builtin("imag", elementwise.imag)
integer_pow_p = Builtin("integer_pow", elementwise.integer_pow)
is_finite_p = Builtin("is_finite", elementwise.is_finite)
le_p = Builtin("le", elementwise.le)
lgamma_p = Builtin("lgamma", elementwise.lgamma)
log_p = Builtin("log", elementwise.log)
log1p_p = Builtin("log1p", elementwise.log1p)
logistic_p = Builtin("logistic", elementwise.logistic)
lt_p = Builtin("lt", elementwise.lt)
max_p = Builtin("max", elementwise.max)
min_p = Builtin("min", elementwise.min)
mul_p = Builtin("mul", elementwise.mul)
ne_p = Builtin("ne", elementwise.ne)
neg_p = Builtin("neg", elementwise.neg)
not_p = Builtin("not", elementwise.bitwise_not)
or_p = Builtin("or", elementwise.bitwise_or)
population_count_p = Builtin("population_count", elementwise.population_count)
pow_p = Builtin("pow", elementwise.pow)
real_p = Builtin("real", elementwise.real)
rem_p = Builtin("rem", elementwise.rem)
round_p = Builtin("round", elementwise.round)
rsqrt_p = Builtin("rsqrt", elementwise.rsqrt)
select_n_p = Builtin("select_n", elementwise.select_n)
shift_left_p = Builtin("shift_left", elementwise.shift_left)
shift_right_arithmetic_p = Builtin("shift_right_arithmetic", elementwise.shift_right_arithmetic)
shift_right_logical_p = Builtin("shift_right_logical", elementwise.shift_right_logical)
sign_p = Builtin("sign", elementwise.sign)
sin_p = Builtin("sin", elementwise.sin)
sinh_p = Builtin("sinh", elementwise.sinh)
sqrt_p = Builtin("sqrt", elementwise.sqrt)
square_p = Builtin("square", elementwise.square)
stop_gradient_p = Builtin("stop_gradient", stop_gradient)
sub_p = Builtin("sub", elementwise.sub)
tan_p = Builtin("tan", elementwise.tan)
tanh_p = Builtin("tanh", elementwise.tanh)
xor_p = Builtin("xor", elementwise.bitwise_xor)
