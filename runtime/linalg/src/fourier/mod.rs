//! Discrete Fourier transforms along an axis. Many short lines go through [`bands`], and others
//! one by one through RustFFT.

#[cfg(target_arch = "x86_64")]
mod bands;
#[cfg(target_arch = "x86_64")]
mod butterflies;
#[cfg(target_arch = "x86_64")]
mod lines;
#[cfg(target_arch = "x86_64")]
mod vectors;

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Lru, Result, Type, Value, spelled};
use ndarray::s;
use num_complex::Complex;
use rustfft::FftDirection;

use crate::dense::{View, store};
use crate::fft::{self, FftPlan, FftReal};
use crate::scalar::Scalar;
use crate::simd::vectorized;
use crate::stack::{for_each_run, zeroed};
use crate::watch::{PIECE, Watch};

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Complex,
    /// A real signal, to the half of its spectrum that determines the rest.
    FromReal,
    ToReal,
}

spelled!(Signal { Complex: "complex", FromReal: "from_real", ToReal: "to_real" });

/// `y[k] = scale * sum(x[j] * exp(∓2πi jk / length))`, with the plus sign if `inverse`.
#[derive(Clone, Copy)]
pub struct Fourier {
    pub signal: Signal,
    pub inverse: bool,
    pub length: usize,
    pub scale: f64,
    /// How often each element of a half spectrum counts, besides those that are their own mirror
    /// images: 1 for a plain sum, or 2 to stand for the missing half too.
    pub weight: f64,
    /// How many axes follow that of the lines: none, unless they [suit bands](Self::suits_bands).
    pub trailing: usize,
}

impl Fourier {
    pub fn run(
        self,
        host: &dyn Host,
        operands: Vec<Value>,
        results: &[Type],
    ) -> Result<Vec<Value>> {
        #[cfg(target_arch = "x86_64")]
        if self.suits_bands(&results[0]) {
            return operands.into_iter().map(|x| self.run_in_bands(host, x, &results[0])).collect();
        }
        assert!(self.trailing == 0, "single lines lie along the last axis");
        match results[0].dtype.parts().0 {
            DType::F32 => self.run_as::<f32>(host, operands, results),
            _ => self.run_as::<f64>(host, operands, results),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn suits_bands(self, _: &Type) -> bool {
        false
    }

    fn run_as<R: FftReal>(
        self,
        host: &dyn Host,
        operands: Vec<Value>,
        results: &[Type],
    ) -> Result<Vec<Value>>
    where
        Complex<R>: Scalar,
    {
        let (n, rank) = (self.length, results[0].rank() - 1);
        let plan = self.cached(|direction| {
            // Plans take memory in a way that cannot fail gently, so the room is tried first.
            drop(host.allocate(n.saturating_mul(12 * size_of::<R>()))?);
            Plan::<R>::new(self, direction, &Watch::new(host))
        })?;
        let work = fft::work::<R>(plan.fft.length());
        for_each_run(host, operands, results, rank, work, &|run, outputs, watch| {
            let line_bytes = outputs[0].len() / run.count();
            // Enough lines to use whole cache lines of a transposed operand.
            let most = (2048 / n).max(8).min(run.count());
            let staged =
                if self.signal == Signal::Complex { 0 } else { most * (plan.fft.length() + 1) };
            // The host's memory is quicker to get than the heap's when it is large.
            let count = staged + plan.fft.scratch_length();
            let memory = host.allocate(count.max(1).saturating_mul(size_of::<Complex<R>>()))?;
            // SAFETY: the buffer is new, aligned for every dtype, and outlives the slice.
            let elements = unsafe { zeroed(memory.address().cast(), count, watch) }?;
            let (staged, scratch) = elements.split_at_mut(staged);
            let mut done = 0;
            while done < run.count() {
                let results = &mut outputs[0][done * line_bytes..];
                done += match self.signal {
                    Signal::Complex => {
                        let lines = run.lines::<Complex<R>>(done, most);
                        let results = &mut cast_slice_mut(results)[..lines.len()];
                        store_lines::<_, Complex<R>>(results, lines, watch)?;
                        if self.scale != 1.0 {
                            let scale = R::real(self.scale);
                            watch.update(results, |_, z| *z = z.scale(scale))?;
                        }
                        plan.fft.run(results, scratch, watch)?;
                        lines.nrows()
                    }
                    Signal::FromReal => {
                        let lines = run.lines(done, most);
                        self.to_spectra(
                            &plan,
                            lines,
                            cast_slice_mut(results),
                            staged,
                            scratch,
                            watch,
                        )?;
                        lines.nrows()
                    }
                    Signal::ToReal => {
                        let lines = run.lines(done, most);
                        self.to_signals(
                            &plan,
                            lines,
                            cast_slice_mut(results),
                            staged,
                            scratch,
                            watch,
                        )?;
                        lines.nrows()
                    }
                };
            }
            Ok(())
        })
    }

    /// A real signal of even length is transformed as a complex one of half that length.
    fn is_halved(self) -> bool {
        self.signal != Signal::Complex && self.length.is_multiple_of(2)
    }

    fn complex_length(self) -> usize {
        if self.is_halved() { self.length / 2 } else { self.length }
    }

    fn to_spectra<R: FftReal>(
        self,
        plan: &Plan<R>,
        lines: View<'_, R>,
        results: &mut [Complex<R>],
        staged: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
        watch: &Watch<'_>,
    ) -> Result<()>
    where
        Complex<R>: Scalar,
    {
        let (half, length) = (self.length / 2, plan.fft.length());
        let staged = &mut staged[..lines.nrows() * length];
        if self.is_halved() {
            store_lines::<R, R>(cast_slice_mut(staged), lines, watch)?;
        } else {
            store_lines(staged, lines, watch)?;
        }
        plan.fft.run(staged, scratch, watch)?;
        let scale = R::real(self.scale);
        let share = if self.is_halved() { 0.5 } else { 1.0 };
        let factors = part_factors(self.scale * self.weight * share, self.inverse);
        for (z, x) in staged.chunks_exact(length).zip(results.chunks_exact_mut(half + 1)) {
            if self.is_halved() {
                plan.untangle(&z[1..], &mut x[1..half], R::one(), factors, watch)?;
                x[0] = Complex::from((z[0].re + z[0].im) * scale);
                x[half] = Complex::from((z[0].re - z[0].im) * scale);
            } else {
                watch.in_pieces(x, |start, x| {
                    x.iter_mut().zip(&z[start..]).for_each(|(x, z)| *x = by_parts(*z, factors));
                })?;
                x[0] = Complex::from(z[0].re * scale);
            }
        }
        Ok(())
    }

    fn to_signals<R: FftReal>(
        self,
        plan: &Plan<R>,
        lines: View<'_, Complex<R>>,
        results: &mut [R],
        staged: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
        watch: &Watch<'_>,
    ) -> Result<()>
    where
        Complex<R>: Scalar,
    {
        let (n, half, scale) = (self.length, self.length / 2, R::real(self.scale));
        // The plan counts the missing half too.
        let factors = part_factors(self.scale * self.weight / 2.0, !self.inverse);
        let results = &mut results[..lines.nrows() * n];
        if !self.is_halved() {
            let staged = &mut staged[..results.len()];
            for (z, x) in staged.chunks_exact_mut(n).zip(lines.rows()) {
                z[0] = Complex::from(x[0].re * scale);
                let (low, high) = z[1..].split_at_mut(half);
                watch.update(low, |k, z| *z = by_parts(x[k + 1], factors))?;
                watch.update(high, |k, z| *z = low[half - 1 - k].conj())?;
            }
            plan.fft.run(staged, scratch, watch)?;
            return watch.update(results, |at, x| *x = staged[at].re);
        }
        let (spectra, results) = (&mut staged[..lines.len()], cast_slice_mut(results));
        store_lines(spectra, lines, watch)?;
        let direction = if self.inverse { -R::one() } else { R::one() };
        for (x, z) in spectra.chunks_exact(half + 1).zip(results.chunks_exact_mut(half)) {
            plan.untangle(&x[1..half], &mut z[1..], direction, factors, watch)?;
            let (first, last) = (x[0].re * scale, x[half].re * scale);
            z[0] = Complex::new(first + last, first - last);
        }
        plan.fft.run(results, scratch, watch)
    }

    /// A recent plan of this type, kind and length, or else a new one.
    fn cached<P: Any + Send + Sync>(
        self,
        make: impl FnOnce(FftDirection) -> Result<P>,
    ) -> Result<Arc<P>> {
        const PLANS: usize = 16;
        const TOTAL_LENGTH: usize = 1 << 24;
        type Plans = Lru<(TypeId, usize, bool, bool), Arc<dyn Any + Send + Sync>>;
        thread_local! {
            static RECENT: RefCell<Plans> = const { RefCell::new(Lru::weighted(PLANS, TOTAL_LENGTH)) };
        }
        let is_inverse =
            self.signal == Signal::ToReal || self.signal == Signal::Complex && self.inverse;
        let key = (TypeId::of::<P>(), self.length, self.is_halved(), is_inverse);
        let known = RECENT.with_borrow_mut(|recent| recent.get(&key).cloned());
        if let Some(Ok(plan)) = known.map(Arc::downcast) {
            return Ok(plan);
        }
        drop(RECENT.with_borrow_mut(|recent| recent.make_room(self.length)));
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let plan = Arc::new(make(direction)?);
        drop(RECENT.with_borrow_mut(|all| all.insert_weighted(key, plan.clone(), self.length)));
        Ok(plan)
    }
}

/// As [`store`], for what may be one very long line.
#[inline]
fn store_lines<T: Scalar, U: Scalar>(
    target: &mut [U],
    lines: View<'_, T>,
    watch: &Watch<'_>,
) -> Result<()> {
    if lines.ncols() <= PIECE {
        store(target, lines);
        return Ok(());
    }
    target.chunks_exact_mut(lines.ncols()).enumerate().try_for_each(|(row, target)| {
        watch.in_pieces(target, |start, piece| {
            store(piece, lines.slice(s![row..=row, start..start + piece.len()]));
        })
    })
}

/// What to multiply real and imaginary parts by.
fn part_factors<R: FftReal>(factor: f64, conjugate: bool) -> [R; 2] {
    [R::real(factor), R::real(if conjugate { -factor } else { factor })]
}

#[inline(always)]
fn by_parts<R: FftReal>(z: Complex<R>, [re, im]: [R; 2]) -> Complex<R> {
    Complex::new(z.re * re, z.im * im)
}

struct Plan<R> {
    fft: FftPlan<R>,
    /// If it is halved: the parts of `-i exp(-2πi k / n)`, for `k` in `1..n / 2`.
    twiddles: [Vec<R>; 2],
}

impl<R: FftReal> Plan<R>
where
    Complex<R>: Scalar,
{
    fn new(fourier: Fourier, direction: FftDirection, watch: &Watch<'_>) -> Result<Self> {
        let (n, length) = (fourier.length, fourier.complex_length());
        let count = if fourier.is_halved() { length } else { 0 };
        // Angles of at most a quarter turn keep the zeros exact.
        let sine = |quarters: f64| R::real(-(quarters / n as f64 * FRAC_PI_2).sin());
        let inner = count.saturating_sub(1);
        let twiddles = [
            watch.tabulate(inner, |at| sine(4.0 * (at + 1).min(inner - at) as f64))?,
            watch.tabulate(inner, |at| sine(n as f64 - 4.0 * (at + 1) as f64))?,
        ];
        Ok(Self { fft: FftPlan::new(length, direction, watch)?, twiddles })
    }

    /// Goes from the inner part of a halved signal's spectrum to twice that of the real signal's,
    /// or back if `direction` is -1.
    fn untangle(
        &self,
        from: &[Complex<R>],
        to: &mut [Complex<R>],
        direction: R,
        factors: [R; 2],
        watch: &Watch<'_>,
    ) -> Result<()> {
        watch.in_pieces(to, |start, to| {
            vectorized(
                #[inline(always)]
                |_| {
                    let twiddles = self.twiddles[0][start..].iter().zip(&self.twiddles[1][start..]);
                    let pairs = from[start..].iter().zip(from[..from.len() - start].iter().rev());
                    for ((to, (own, mirrored)), (&re, &im)) in
                        to.iter_mut().zip(pairs).zip(twiddles)
                    {
                        let (sum, difference) = (own + mirrored.conj(), own - mirrored.conj());
                        *to =
                            by_parts(sum + Complex::new(re, im * direction) * difference, factors);
                    }
                },
            );
        })
    }
}
