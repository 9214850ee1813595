//! Discrete Fourier transforms along an axis.

use ferrax_ir::host::Host;
use ferrax_ir::primitives::{exactly, only};
use ferrax_ir::transform::{Axis, Batched, Operand, bind_spread};
use ferrax_ir::{
    Array, Cx, DType, Dim, Op, Primitive, Result, Tangent, Target, Type, Value, bail, ensure,
    primitive,
};
use ferrax_linalg::{Fourier, Signal};

primitive! {
    /// `y[k] = scale * sum(x[j] * exp(∓2πi jk / length))`, with the plus sign if `inverse`.
    Fft("fft") {
        signal: Signal,
        inverse: bool,
        length: Dim,
        scale: f64,
        /// How often each element of a half spectrum counts, besides those that are their own
        /// mirror images: 1 for a plain sum, or 2 to stand for the missing half too.
        weight: f64,
        /// How many axes follow the one that is transformed.
        trailing: usize = 0,
    }
}

impl Fft {
    fn routine(&self) -> Result<Fourier> {
        let Self { signal, inverse, scale, weight, trailing, .. } = *self;
        let length = self.length.require_fixed(Self::NAME)?;
        Ok(Fourier { signal, inverse, length, scale, weight, trailing })
    }
}

impl Primitive for Fft {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [x] = exactly(Self::NAME, operands)?;
        let (real, complex) = match x.dtype {
            DType::F32 | DType::C64 => (DType::F32, DType::C64),
            DType::F64 | DType::C128 => (DType::F64, DType::C128),
            _ => bail!(Type, "a Fourier transform needs single or double precision, not {x}."),
        };
        let whole = &self.length;
        let half = &whole.floor_divide(&2.into()).expect("a positive divisor") + &Dim::ONE;
        let (from, to) = match self.signal {
            Signal::Complex => ((complex, whole), (complex, whole)),
            Signal::FromReal => ((real, whole), (complex, &half)),
            Signal::ToReal => ((complex, &half), (real, whole)),
        };
        ensure!(
            self.trailing < x.rank(),
            Value,
            "{x} has too few axes for this Fourier transform."
        );
        let axis = x.rank() - 1 - self.trailing;
        ensure!(
            Dim::ONE.may_be_at_most(whole) && x.dtype == from.0 && x.shape[axis] == *from.1,
            Value,
            "this Fourier transform of length {whole} cannot take {x}."
        );
        let shape = x.shape.replaced(axis, to.1.clone());
        shape.check().map(|()| vec![Type::new(to.0, shape)])
    }

    fn decomposes(&self, _: &Target, operands: &[&Type]) -> bool {
        self.trailing > 0 && !self.routine().is_ok_and(|routine| routine.suits_bands(operands[0]))
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let last = operands[0].rank() - 1;
        let lines = cx.move_axis(&operands[0], last - self.trailing, last)?;
        let lines =
            cx.apply(Self { trailing: 0, length: self.length.clone(), ..*self }, &[&lines])?;
        Ok(vec![cx.move_axis(&lines, last, last - self.trailing)?])
    }

    fn run(&self, host: &dyn Host, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        self.routine()?.run(host, operands, results)
    }

    /// The matrix of the transform is symmetric, so only its two ends change places.
    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        _: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let signal = match self.signal {
            Signal::Complex => Signal::Complex,
            Signal::FromReal => Signal::ToReal,
            Signal::ToReal => Signal::FromReal,
        };
        let back = Self { signal, length: self.length.clone(), ..*self };
        Ok(vec![Some(cx.apply(back, &[only(cotangents)])?)])
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        bind_spread(cx, op.clone(), axis, operands)
    }
}
