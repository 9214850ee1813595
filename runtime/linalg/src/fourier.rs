//! Discrete Fourier transforms along the last axis, as linear operations.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ferrax_ir::primitives::Opaque;
use ferrax_ir::transform::{Dual, Operand};
use ferrax_ir::{Array, Cx, DType, Result, Tangent, Type, Value, bail, ensure};
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};

use crate::bind;
use crate::host::{Host, Routine, for_each_example};
use crate::scalar::Scalar;

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Complex,
    /// A real signal, to the half of its spectrum that determines the rest.
    FromReal,
    ToReal,
}

/// `y[k] = scale * sum(x[j] * exp(∓2πi jk / length))`, with the plus sign if `inverse`.
#[derive(Clone, Copy)]
pub struct Fourier {
    pub host: &'static dyn Host,
    pub signal: Signal,
    pub inverse: bool,
    pub length: usize,
    pub scale: f64,
    /// How often each element of a half spectrum counts, besides those that are their own mirror
    /// images: 1 for a plain sum, or 2 to stand for the missing half too.
    pub weight: f64,
}

impl Fourier {
    pub fn bind(self, cx: &Cx, x: &Array) -> Result<Array> {
        let (real, complex) = match x.dtype() {
            DType::F32 | DType::C64 => (DType::F32, DType::C64),
            DType::F64 | DType::C128 => (DType::F64, DType::C128),
            _ => {
                bail!(Type, "a Fourier transform needs single or double precision, not {}.", x.ty())
            }
        };
        let (whole, half) = (self.length, self.length / 2 + 1);
        let (from, to) = match self.signal {
            Signal::Complex => ((complex, whole), (complex, whole)),
            Signal::FromReal => ((real, whole), (complex, half)),
            Signal::ToReal => ((complex, half), (real, whole)),
        };
        let fits = whole > 0 && x.dtype() == from.0 && x.shape().last() == Some(&from.1.into());
        ensure!(fits, Value, "this Fourier transform of length {whole} cannot take {}.", x.ty());
        let result = Type::new(to.0, x.shape().replaced(x.rank() - 1, to.1.into()));
        Ok(bind(cx, Arc::new(self), vec![result], std::slice::from_ref(x))?.swap_remove(0))
    }

    /// Transforms one signal.
    fn routine<R: Scalar + FftNum>(self) -> Box<Routine<'static>> {
        let (n, zero) = (self.length, Complex::new(R::zero(), R::zero()));
        if self.signal == Signal::Complex {
            let direction =
                if self.inverse { FftDirection::Inverse } else { FftDirection::Forward };
            let plan = planned(self, || FftPlanner::<R>::new().plan_fft(n, direction));
            let (mut scratch, scale) =
                (vec![zero; plan.get_inplace_scratch_len()], R::real(self.scale));
            return Box::new(move |inputs, outputs, _| {
                let parts = cast_slice_mut::<_, R>(outputs[0]).iter_mut();
                parts.zip(cast_slice::<_, R>(inputs[0])).for_each(|(y, x)| *y = *x * scale);
                plan.process_with_scratch(cast_slice_mut(outputs[0]), &mut scratch);
                Ok(())
            });
        }
        if self.signal == Signal::FromReal {
            let plan = planned(self, || RealFftPlanner::<R>::new().plan_fft_forward(n));
            let (mut signal, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
            return Box::new(move |inputs, outputs, _| {
                signal.copy_from_slice(cast_slice(inputs[0]));
                let spectrum = cast_slice_mut(outputs[0]);
                plan.process_with_scratch(&mut signal, spectrum, &mut scratch)
                    .expect("fitting sizes");
                self.weigh(spectrum, self.weight, self.inverse);
                Ok(())
            });
        }
        let plan = planned(self, || RealFftPlanner::<R>::new().plan_fft_inverse(n));
        let (mut spectrum, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
        Box::new(move |inputs, outputs, _| {
            spectrum.copy_from_slice(cast_slice(inputs[0]));
            // The plan itself counts the missing half.
            self.weigh(&mut spectrum, self.weight / 2.0, !self.inverse);
            plan.process_with_scratch(&mut spectrum, cast_slice_mut(outputs[0]), &mut scratch)
                .expect("fitting sizes, and real ends");
            Ok(())
        })
    }

    /// Scales half a spectrum. The elements that are their own mirror images become real.
    fn weigh<R: Scalar>(self, spectrum: &mut [Complex<R>], weight: f64, conjugate: bool) {
        let paired = 1..self.length.div_ceil(2);
        let factor = R::real(self.scale * weight);
        let im_factor = if conjugate { -factor } else { factor };
        for z in &mut spectrum[paired.clone()] {
            (z.re, z.im) = (z.re * factor, z.im * im_factor);
        }
        for k in (0..paired.start).chain(paired.end..spectrum.len()) {
            spectrum[k] = Complex::new(spectrum[k].re.scaled(self.scale), R::zero());
        }
    }
}

/// A recent plan of this type, length and direction, or else a new one.
fn planned<P: Clone + 'static>(transform: Fourier, make: impl FnOnce() -> P) -> P {
    const PLANS: usize = 16;
    const TOTAL_LENGTH: usize = 1 << 23;
    type Entry = ((usize, bool), Box<dyn Any>);
    thread_local!(static RECENT: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) });
    let key = (transform.length, transform.inverse);
    RECENT.with_borrow_mut(|recent| {
        let mut matching = recent.iter().filter(|entry| entry.0 == key);
        if let Some(plan) = matching.find_map(|entry| entry.1.downcast_ref::<P>()) {
            return plan.clone();
        }
        while recent.len() >= PLANS
            || recent.iter().map(|entry| entry.0.0).sum::<usize>() > TOTAL_LENGTH
        {
            recent.remove(0);
        }
        let plan = make();
        recent.push((key, Box::new(plan.clone())));
        plan
    })
}

impl Opaque for Fourier {
    fn call(&self, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        // Plans take memory in a way that cannot fail gently, so the room is tried first.
        drop(self.host.allocate(self.length.saturating_mul(4 * results[0].dtype.bytes()))?);
        let mut routine = match results[0].dtype.parts().0 {
            DType::F32 => self.routine::<f32>(),
            _ => self.routine::<f64>(),
        };
        for_each_example(self.host, operands, results, results[0].rank() - 1, &mut routine)
    }

    fn jvp(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let Dual { primal, tangent } = &operands[0];
        let primal = self.bind(cx, primal)?;
        Ok(vec![Dual { primal, tangent: tangent.as_ref().map(|t| self.bind(cx, t)).transpose()? }])
    }

    /// The matrix of the transform is symmetric, so only its two ends change places.
    fn transpose(&self, cx: &Cx, _: &[Operand], cotangents: &[Tangent]) -> Result<Vec<Tangent>> {
        let signal = match self.signal {
            Signal::Complex => Signal::Complex,
            Signal::FromReal => Signal::ToReal,
            Signal::ToReal => Signal::FromReal,
        };
        let back = Self { signal, ..*self };
        Ok(vec![cotangents[0].as_ref().map(|x| back.bind(cx, x)).transpose()?])
    }
}
