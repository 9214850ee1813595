//! Elementwise primitives. Most are rows of a table: the family supplies shapes and batching, and
//! a row gives the scalar code and the derivative.

mod arithmetic;
mod complex;
mod convert;
mod digamma;
mod logic;
mod random;
mod real;
mod select;
mod term;
mod transcendental;

pub use arithmetic::*;
pub use convert::{Bitcast, Convert, StopGradient};
pub use logic::*;
pub use random::{KeyWords, MAKE_KEY, Threefry};
pub use select::Select;
pub use term::{Algebra, Term};
pub use transcendental::*;

use std::cell::RefCell;

use self::complex::Complex;
use self::real::{Builder, Real};
use super::{all_weak, check_same_dtype, only};
use crate::op::not_linear;
use crate::scalar::{Element, Elementwise, Scalars};
use crate::transform::{Axis, Batched, Dual, Operand};
use crate::{
    Array, Cx, DType, Described, Error, Form, Kinds, Op, Param, Params, Primitive, Result, Shape,
    Tangent, Type, bail, ensure, joined,
};

pub(crate) fn all_pointwise() -> impl Iterator<Item = &'static Pointwise> {
    let tables = [arithmetic::TABLE, logic::TABLE, transcendental::TABLE];
    tables.into_iter().flatten().copied().chain([&MAKE_KEY])
}

/// Declares rows, and lists them in `TABLE`.
macro_rules! table {
    ($($(#[$doc:meta])* $name:ident = $row:expr;)*) => {
        $($(#[$doc])* pub static $name: Pointwise = $row;)*
        pub(super) static TABLE: &[&Pointwise] = &[$(&$name),*];
    };
}
use table;

/// The dtype of a result, given the operands'.
#[derive(Clone, Copy, PartialEq)]
enum Yields {
    Same,
    Bool,
    /// The dtype of a complex number's parts.
    Part,
    Complex,
    Key,
}

/// One element in registers.
#[derive(Clone, Copy)]
enum Item<'a> {
    Real(Real<'a>),
    Pair(Complex<'a>),
}

type OnReal = for<'a> fn(&[Real<'a>]) -> Item<'a>;
type OnPair = for<'a> fn(&[Complex<'a>]) -> Item<'a>;
/// The contribution of one operand, from its position and tangent, all operands, and the result.
type Slope = for<'a> fn(usize, Term<'a>, &[Term<'a>], Term<'a>) -> Term<'a>;
/// The cotangent of one linear operand, from its position, the result's cotangent, and the
/// operands that are known. `None` if the operation is not linear in those that are not.
type Adjoint = for<'a> fn(usize, Term<'a>, &[Option<Term<'a>>]) -> Option<Term<'a>>;

/// An elementwise primitive with no parameters, whose operands have one dtype.
pub struct Pointwise {
    pub name: &'static str,
    pub arity: usize,
    pub accepts: Kinds,
    yields: Yields,
    on_real: OnReal,
    on_pair: Option<OnPair>,
    /// `None` where the derivative is zero.
    slope: Option<Slope>,
    adjoint: Option<Adjoint>,
}

impl Pointwise {
    const fn new(name: &'static str, arity: usize, accepts: Kinds, on_real: OnReal) -> Self {
        Self {
            name,
            arity,
            accepts,
            yields: Yields::Same,
            on_real,
            on_pair: None,
            slope: None,
            adjoint: None,
        }
    }

    /// Extends the primitive to complex numbers.
    const fn complex(self, on_pair: OnPair) -> Self {
        Self { on_pair: Some(on_pair), accepts: self.accepts.or(Kinds::COMPLEX), ..self }
    }

    const fn yields(self, yields: Yields) -> Self {
        Self { yields, ..self }
    }

    const fn slope(self, slope: Slope) -> Self {
        Self { slope: Some(slope), ..self }
    }

    const fn adjoint(self, adjoint: Adjoint) -> Self {
        Self { adjoint: Some(adjoint), ..self }
    }
}

impl Described for Pointwise {
    fn name(&self) -> &'static str {
        self.name
    }

    fn params(&self) -> Params {
        Params::new()
    }

    fn rebuild(&self, params: &[(&str, Param)]) -> Result<Op> {
        crate::registry::build(self.name, params)
    }
}

impl Primitive for Pointwise {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (name, arity) = (self.name, self.arity);
        ensure!(
            operands.len() == arity,
            Type,
            "{name} takes {arity} operands, but got {}.",
            operands.len()
        );
        check_same_dtype(name, operands)?;
        let dtype = operands[0].dtype;
        ensure!(
            dtype.is(self.accepts),
            Type,
            "{name} does not take {}: it needs {} values.",
            joined(operands, " and "),
            self.accepts
        );
        let dtype = match (self.yields, dtype) {
            (Yields::Same, _) => dtype,
            (Yields::Bool, _) => DType::Bool,
            (Yields::Part, _) => dtype.parts().0,
            (Yields::Complex, DType::F32) => DType::C64,
            (Yields::Complex, DType::F64) => DType::C128,
            (Yields::Key, DType::U32) => DType::Key,
            _ => bail!(Type, "{name} does not take {dtype} values."),
        };
        let weak = all_weak(operands) && dtype.is(Kinds::NUMBER);
        Ok(vec![Type { weak, ..Type::new(dtype, common_shape(name, operands)?) }])
    }

    fn form(&self) -> Form<'_> {
        Form::Elementwise(self)
    }

    fn tangent(&self, cx: &Cx, _: &Op, operands: &[Dual], result: &Array) -> Result<Tangent> {
        let Some(slope) = self.slope else { return Ok(None) };
        let algebra = Algebra::new(cx);
        let primals: Vec<_> =
            operands.iter().map(|operand| algebra.term(&operand.primal)).collect();
        let contributions = operands.iter().enumerate().filter_map(|(position, operand)| {
            Some(slope(
                position,
                algebra.term(operand.tangent.as_ref()?),
                &primals,
                algebra.term(result),
            ))
        });
        contributions.reduce(|a, b| a + b).map(Term::array).transpose()
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let algebra = Algebra::new(cx);
        let known: Vec<_> =
            operands.iter().map(|operand| operand.known().map(|x| algebra.term(x))).collect();
        let pull = |position: usize| {
            if known[position].is_some() {
                return Ok(None);
            }
            match self
                .adjoint
                .and_then(|adjoint| adjoint(position, algebra.term(only(cotangents)), &known))
            {
                Some(term) => term.array().map(Some),
                None => not_linear(self.name),
            }
        };
        (0..operands.len()).map(pull).collect()
    }

    fn batch(&self, cx: &Cx, op: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        batch_elementwise(cx, op, operands)
    }
}

impl Elementwise for Pointwise {
    fn lower(&self, code: &mut dyn Scalars, operands: &[Element]) -> Vec<Element> {
        // Widening would change the bits of a NaN.
        if std::ptr::eq(self, &COPY) {
            return operands.to_vec();
        }
        vec![lower_widened(code, operands, self.on_real, |z| {
            self.on_pair.expect("only complex rows accept pairs")(z)
        })]
    }
}

/// Runs scalar code, with narrow floats computed in `F32` and rounded once at the end.
fn lower_widened(
    code: &mut dyn Scalars,
    operands: &[Element],
    on_real: impl for<'a> Fn(&[Real<'a>]) -> Item<'a>,
    on_pair: impl for<'a> Fn(&[Complex<'a>]) -> Item<'a>,
) -> Element {
    let builder = Builder(RefCell::new(code));
    let (mut reals, mut pairs) = (Vec::new(), Vec::new());
    for operand in operands {
        match builder.item(*operand) {
            Item::Real(real) => reals.push(real),
            Item::Pair(pair) => pairs.push(pair),
        }
    }
    let half = reals.first().map(|x| x.dtype()).filter(|dtype| *dtype != dtype.arithmetic());
    if half.is_some() {
        reals.iter_mut().for_each(|x| *x = x.cast(DType::F32));
    }
    let result = if reals.is_empty() { on_pair(&pairs) } else { on_real(&reals) };
    match (result, half) {
        (Item::Real(x), Some(half)) if x.dtype() == DType::F32 => {
            Item::Real(x.cast(half)).element()
        }
        _ => result.element(),
    }
}

impl Item<'_> {
    fn element(self) -> Element {
        match self {
            Self::Real(x) => Element::One(x.reg),
            Self::Pair(z) => Element::Pair(z.re.reg, z.im.reg),
        }
    }
}

fn common_shape(name: &str, operands: &[&Type]) -> Result<Shape> {
    let shape = operands.iter().try_fold(Shape::SCALAR, |shape, ty| ty.shape.broadcast(&shape));
    let Some(shape) = shape else {
        let shapes =
            joined(operands.iter().map(|ty| format!("{} of {}", ty.shape, ty.dtype)), " and ");
        let message = format!(
            "{name} got incompatible shapes for broadcasting: {shapes}.\n\
             Fix: counted from the right, sizes must be equal or 1; insert an axis with x[:, None]."
        );
        // The class of the exception follows JAX.
        let ranks: Vec<_> = operands.iter().map(|ty| ty.rank()).filter(|rank| *rank > 0).collect();
        return Err(if ranks.iter().all(|rank| *rank == ranks[0]) {
            Error::Type(message)
        } else {
            Error::Value(message)
        });
    };
    shape.check()?;
    Ok(shape)
}

fn batch_elementwise(cx: &Cx, op: &Op, operands: &[Batched]) -> Result<Vec<Batched>> {
    let rank = operands.iter().map(Batched::rank).max().unwrap_or(0);
    let aligned: Vec<_> =
        operands.iter().map(|operand| operand.aligned(cx, rank)).collect::<Result<_>>()?;
    Ok(cx.bind_all(op.clone(), &aligned)?.into_iter().map(Batched::mapped).collect())
}

/// Implements an arithmetic operator between two `$ty`, and with an `f64` on either side.
macro_rules! operator {
    ($ty:ident, $trait:ident, $method:ident, |$x:ident, $y:ident| $body:expr) => {
        impl<'a> std::ops::$trait for $ty<'a> {
            type Output = Self;

            // A complex product or quotient is made of other operators.
            #[allow(clippy::suspicious_arithmetic_impl)]
            fn $method(self, $y: Self) -> Self {
                let $x = self;
                $body
            }
        }

        impl<'a> std::ops::$trait<f64> for $ty<'a> {
            type Output = Self;

            fn $method(self, number: f64) -> Self {
                self.$method(self.like(number))
            }
        }

        impl<'a> std::ops::$trait<$ty<'a>> for f64 {
            type Output = $ty<'a>;

            fn $method(self, x: $ty<'a>) -> $ty<'a> {
                x.like(self).$method(x)
            }
        }
    };
}
use operator;
