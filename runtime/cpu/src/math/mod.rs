//! Transcendental functions as straight-line arithmetic, so that they vectorise and fuse.
//!
//! Arguments that are too rare to deserve instructions go to the library, behind a guard.

pub mod bits;
mod coefficients;
mod erf;
mod exp;
mod gamma;
mod log;
mod pow;
#[cfg(test)]
mod tests;
mod trig;
pub mod whole;

use ferrax_ir::scalar::{BinaryOp, UnaryOp};
use ferrax_ir::{DType, Kinds};

use self::coefficients::ByWidth;
pub use self::coefficients::EXP;
use crate::expand::Expr;

pub fn unary(op: UnaryOp, x: Expr<'_>) -> Option<Expr<'_>> {
    use UnaryOp::*;
    Some(match op {
        Exp => exp::exp(x),
        Expm1 => exp::expm1(x),
        Sinh => exp::sinh(x),
        Cosh => exp::cosh(x),
        Tanh => exp::tanh(x),
        Log => log::log(x),
        Log1p => log::log1p(x),
        Asinh => log::asinh(x),
        Acosh => log::acosh(x),
        Atanh => log::atanh(x),
        Sin | Cos | Tan => trig::circular(op, x),
        Asin => trig::asin(x),
        Acos => trig::acos(x),
        Atan => trig::atan(x),
        Cbrt if x.dtype == DType::F32 => pow::single_cube_root(x),
        Cbrt => pow::double_cube_root(x),
        Lgamma => gamma::lgamma(x),
        Erf => erf::erf(x),
        Erfc => erf::erfc(x),
        ErfInv => erf::erf_inv(x),
        _ => return None,
    })
}

pub fn binary<'a>(op: BinaryOp, x: Expr<'a>, y: Expr<'a>) -> Option<Expr<'a>> {
    match op {
        BinaryOp::Pow => Some(pow::pow(x, y)),
        BinaryOp::Rem if x.dtype.is(Kinds::FLOAT) => Some(whole::remainder(x, y)),
        BinaryOp::Atan2 => Some(trig::atan2(x, y)),
        _ => None,
    }
}

fn fitted<'a>(x: Expr<'a>, coefficients: ByWidth) -> Expr<'a> {
    x.polynomial(x.by_width(coefficients[0], coefficients[1]))
}

fn mantissa_bits(x: Expr<'_>) -> u64 {
    x.by_width(23, 52)
}

fn exponent_bias(x: Expr<'_>) -> f64 {
    x.by_width(127.0, 1023.0)
}

/// Adding this rounds a small float to an integer, and leaves that integer in the sum's low bits.
fn rounder(x: Expr<'_>) -> f64 {
    (3u64 << (mantissa_bits(x) - 1)) as f64
}

/// What `ln 2` loses when it is rounded to `f32`, and to `f64`.
pub const LN_2_REMAINDER: [f64; 2] = [-1.904_654_212_125_933_6e-9, 2.319_046_813_846_299_6e-17];

fn ln_2_remainder(x: Expr<'_>) -> f64 {
    x.by_width(LN_2_REMAINDER[0], LN_2_REMAINDER[1])
}
