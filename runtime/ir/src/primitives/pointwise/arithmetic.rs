//! Arithmetic, rounding, powers and the parts of complex numbers.

use super::{
    Complex, GE, Item, LOG, Pointwise, Real, Term, Yields, batch_elementwise, lower_widened, table,
};
use crate::primitive;
use crate::primitives::{check_kind, exactly};
use crate::scalar::{BinaryOp, Comparison, Element, Elementwise, Scalars, UnaryOp};
use crate::transform::{Axis, Batched, Dual};
use crate::{Array, Cx, Form, Kinds, Op, Primitive, Result, Tangent, Type, ensure};

const ORDERED: Kinds = Kinds::REAL.or(Kinds::BOOL);

table! {
    /// Changes nothing but the layout: its result is always dense.
    COPY = Pointwise::new("copy", 1, Kinds::STORED, |x| x[0].item())
        .complex(|z| z[0].item())
        .slope(|_, t, _, _| t)
        .adjoint(|_, ct, _| Some(ct));
    NEG = Pointwise::new("neg", 1, Kinds::REAL, |x| (-x[0]).item())
        .complex(|z| (-z[0]).item())
        .slope(|_, t, _, _| -t)
        .adjoint(|_, ct, _| Some(-ct));
    ADD = Pointwise::new("add", 2, Kinds::REAL, |x| (x[0] + x[1]).item())
        .complex(|z| (z[0] + z[1]).item())
        .slope(|_, t, _, _| t)
        .adjoint(|_, ct, _| Some(ct));
    SUB = Pointwise::new("sub", 2, Kinds::REAL, |x| (x[0] - x[1]).item())
        .complex(|z| (z[0] - z[1]).item())
        .slope(|side, t, _, _| if side == 0 { t } else { -t })
        .adjoint(|side, ct, _| Some(if side == 0 { ct } else { -ct }));
    MUL = Pointwise::new("mul", 2, Kinds::REAL, |x| (x[0] * x[1]).item())
        .complex(|z| (z[0] * z[1]).item())
        .slope(|side, t, x, _| t * x[1 - side])
        .adjoint(|side, ct, x| Some(ct * x[1 - side]?));
    DIV = Pointwise::new("div", 2, Kinds::REAL, |x| (x[0] / x[1]).item())
        .complex(|z| (z[0] / z[1]).item())
        .slope(|side, t, x, y| if side == 0 { t / x[1] } else { t * (-y / x[1]) })
        .adjoint(|_, ct, x| Some(ct / x[1]?));
    REM = Pointwise::new("rem", 2, Kinds::REAL, |x| x[0].binary(BinaryOp::Rem, x[1]).item())
        .slope(|side, t, x, _| if side == 0 { t } else { t * -(x[0] / x[1]).map(&TRUNC) });
    MAX = Pointwise::new("max", 2, ORDERED, |x| extreme(x, BinaryOp::Max, BinaryOp::Or))
        .complex(|z| Complex::select(z[1].precedes(Comparison::Lt, z[0]), z[0], z[1]).item())
        .slope(share_of_extreme);
    MIN = Pointwise::new("min", 2, ORDERED, |x| extreme(x, BinaryOp::Min, BinaryOp::And))
        .complex(|z| Complex::select(z[0].precedes(Comparison::Lt, z[1]), z[0], z[1]).item())
        .slope(share_of_extreme);
    ABS = Pointwise::new("abs", 1, Kinds::SIGNED.or(Kinds::FLOAT), |x| x[0].abs().item())
        .complex(|z| z[0].abs().item())
        .yields(Yields::Part)
        .slope(|_, t, x, y| {
            if x[0].is_complex() {
                let along = |part| t.map(part) * (x[0].map(part) / y.nonzero());
                along(&REAL) + along(&IMAG)
            } else {
                x[0].with(&GE, &[y.like(0.0)]).select(t, -t)
            }
        });
    SIGN = Pointwise::new("sign", 1, Kinds::REAL, |x| {
        let zero = x[0].like(0);
        zero.less(x[0]).select(zero.like(1), x[0].less(zero).select(zero.like(-1), x[0])).item()
    })
    .complex(|z| z[0].sign().item());
    FLOOR = Pointwise::new("floor", 1, Kinds::FLOAT, |x| x[0].unary(UnaryOp::Floor).item());
    CEIL = Pointwise::new("ceil", 1, Kinds::FLOAT, |x| x[0].unary(UnaryOp::Ceil).item());
    TRUNC = Pointwise::new("trunc", 1, Kinds::FLOAT, |x| x[0].unary(UnaryOp::Trunc).item());
    /// To the nearest integer, and to the even one at a tie.
    RINT = Pointwise::new("rint", 1, Kinds::FLOAT, |x| x[0].unary(UnaryOp::RoundEven).item());
    POW = Pointwise::new("pow", 2, Kinds::REAL, |x| {
        if x[0].is(Kinds::FLOAT) { x[0].binary(BinaryOp::Pow, x[1]) } else { integer_power(x[0], x[1]) }.item()
    })
    .complex(|z| z[0].pow(z[1]).item())
    .slope(|side, t, x, y| {
        // `x ** 0` is flat at zero, and so is `inf ** y` below zero. The formulas give `0 * inf`.
        let (zero, one) = (y.like(0.0), y.like(1.0));
        t * if side == 0 {
            let inverse = (1.0 / x[0].nonzero()).map(&ABS);
            let safe = inverse.equals(inverse.like(f64::INFINITY)).select(one, x[0].nonzero());
            x[1] * x[1].equals(zero).select(safe, x[0]).with(&POW, &[x[1] - 1.0])
        } else {
            y.equals(zero).select(one, x[0].nonzero()).map(&LOG) * y
        }
    });
    REAL = Pointwise::new("real", 1, Kinds::COMPLEX, |x| x[0].item())
        .complex(|z| z[0].re.item())
        .yields(Yields::Part)
        .slope(|_, t, _, _| t.map(&REAL))
        .adjoint(|_, ct, _| Some(ct.with(&COMPLEX, &[ct.like(0.0)])));
    // Transposes do not conjugate, hence the signs here and in `COMPLEX`.
    IMAG = Pointwise::new("imag", 1, Kinds::COMPLEX, |x| x[0].like(0).item())
        .complex(|z| z[0].im.item())
        .yields(Yields::Part)
        .slope(|_, t, _, _| t.map(&IMAG))
        .adjoint(|_, ct, _| Some(ct.like(0.0).with(&COMPLEX, &[-ct])));
    CONJ = Pointwise::new("conj", 1, Kinds::COMPLEX, |x| x[0].item())
        .complex(|z| z[0].conj().item())
        .slope(|_, t, _, _| t.map(&CONJ))
        .adjoint(|_, ct, _| Some(ct.map(&CONJ)));
    COMPLEX = Pointwise::new("complex", 2, Kinds::FLOAT, |x| Complex { re: x[0], im: x[1] }.item())
        .yields(Yields::Complex)
        .slope(|side, t, _, _| if side == 0 { t.with(&COMPLEX, &[t.like(0.0)]) } else { t.like(0.0).with(&COMPLEX, &[t]) })
        .adjoint(|side, ct, _| Some(if side == 0 { ct.map(&REAL) } else { -ct.map(&IMAG) }));
}

fn extreme<'a>(x: &[Real<'a>], on_numbers: BinaryOp, on_bools: BinaryOp) -> Item<'a> {
    x[0].binary(if x[0].is(Kinds::BOOL) { on_bools } else { on_numbers }, x[1]).item()
}

/// The operand that was chosen gets the derivative; at a tie each gets half.
fn share_of_extreme<'a>(side: usize, t: Term<'a>, x: &[Term<'a>], y: Term<'a>) -> Term<'a> {
    let share = x[1 - side].equals(y).select(y.like(0.5), y.like(1.0));
    t * x[side].equals(y).select(share, y.like(0.0))
}

/// Wraps around as repeated multiplication does. A negative power is rounded towards zero.
fn integer_power<'a>(mut base: Real<'a>, exponent: Real<'a>) -> Real<'a> {
    let (zero, one) = (base.like(0), base.like(1));
    let is_fraction = exponent.less(zero) & (base.less(base.like(-1)) | one.less(base));
    let steps = (4 * base.dtype().bytes() as i64 - 2).max(3);
    let mut power = one;
    for bit in 0..steps {
        power = (exponent & exponent.like(1_i64 << bit)).equals(0.0).select(power, power * base);
        base = base * base;
    }
    // By now an even base is zero. An odd one is `1 + d`, where `d * d` wraps to zero, so that its
    // n-th power is `1 + n * d`.
    let rest = exponent.binary(BinaryOp::ShiftRightLogical, exponent.like(steps));
    let vanishes = base.equals(0.0) & rest.compare(Comparison::Ne, zero);
    (vanishes | is_fraction).select(zero, power * (one + rest * (base - one)))
}

primitive! {
    /// A power with a fixed exponent, by repeated squaring.
    IntegerPow("integer_pow") { exponent: i64 }
}

impl IntegerPow {
    /// To the exponent's magnitude.
    fn raise<T: Copy + std::ops::Mul<Output = T>>(
        &self,
        mut base: T,
        one: T,
        square: fn(T) -> T,
    ) -> T {
        let (mut power, mut rest) = (None, self.exponent.unsigned_abs());
        while rest > 0 {
            if rest & 1 == 1 {
                power = Some(power.map_or(base, |power| power * base));
            }
            rest >>= 1;
            if rest > 0 {
                base = square(base);
            }
        }
        power.unwrap_or(one)
    }
}

impl Primitive for IntegerPow {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        check_kind("power", x, Kinds::NUMBER)?;
        ensure!(
            self.exponent >= 0 || x.dtype.is(Kinds::INEXACT),
            Type,
            "integers cannot be raised to negative powers, but got {x} ** {}.\nFix: convert to a float first.",
            self.exponent
        );
        Ok(vec![x.clone()])
    }

    fn form(&self) -> Form<'_> {
        Form::Elementwise(self)
    }

    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        let (x, t) = (&operands[0].primal, operands[0].dense_tangent(cx)?);
        let lower = match self.exponent {
            0 => return Ok(None),
            1 => return Ok(Some(t)),
            2 => x.clone(),
            exponent => cx.apply(Self { exponent: exponent.saturating_sub(1) }, &[x])?,
        };
        cx.mul(&t, &cx.mul(&x.scalar_like(self.exponent), &lower)?).map(Some)
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Elementwise for IntegerPow {
    fn lower(&self, code: &mut dyn Scalars, operands: &[Element]) -> Vec<Element> {
        vec![lower_widened(
            code,
            operands,
            |x| {
                let power = self.raise(x[0], x[0].like(1), |x| x * x);
                if self.exponent < 0 { 1.0 / power } else { power }.item()
            },
            |z| {
                // A complex power that overflows is NaN, so its inverse would not be zero.
                let base = if self.exponent < 0 { 1.0 / z[0] } else { z[0] };
                self.raise(base, base.like(1.0), |z| z.square()).item()
            },
        )]
    }
}

impl Cx {
    pub fn add(&self, x: &Array, y: &Array) -> Result<Array> {
        self.apply(&ADD, &[x, y])
    }

    pub fn sub(&self, x: &Array, y: &Array) -> Result<Array> {
        self.apply(&SUB, &[x, y])
    }

    pub fn mul(&self, x: &Array, y: &Array) -> Result<Array> {
        self.apply(&MUL, &[x, y])
    }

    pub fn div(&self, x: &Array, y: &Array) -> Result<Array> {
        self.apply(&DIV, &[x, y])
    }

    pub fn add_tangents(&self, x: Tangent, y: Tangent) -> Result<Tangent> {
        match (x, y) {
            (Some(x), Some(y)) => self.add(&x, &y).map(Some),
            (x, y) => Ok(x.or(y)),
        }
    }
}
