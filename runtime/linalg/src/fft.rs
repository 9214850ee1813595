//! Complex FFTs of any length. RustFFT cannot be stopped, so a long one is made of short ones.

use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

use ferrax_ir::Result;
use ndarray::{Axis, s};
use num_complex::{Complex, Complex64};
use rustfft::{FftDirection, FftNum, FftPlanner};

use crate::dense::{copy, pieces, store, whole};
use crate::scalar::Scalar;
use crate::simd::vectorized;
use crate::watch::{Watch, cuts};

/// RustFFT plans and runs a line of this size in a fraction of a second, whatever its length.
const MOST_DIRECT_BYTES: usize = 16 << 20;
/// The same, if its length has no large prime factor.
const MOST_DIRECT_COMPOSITE_BYTES: usize = 64 << 20;
/// A band of longer rows would not stay in the caches.
const LONGEST_ROW: usize = 1 << 16;
/// Twiddle factors are made for so many rows at a time, each as a product with the first.
const TWIDDLE_RUN: usize = 64;
/// Columns that are transformed together, so that whole cache lines are read.
const BAND: usize = 16;

pub trait FftReal: Scalar + FftNum {}

impl<R: Scalar + FftNum> FftReal for R {}

/// The cost of a transform, in the multiplications of a matrix product.
pub fn work<R>(length: usize) -> usize {
    (4 * size_of::<R>() * (length.ilog2() as usize + 4)).saturating_mul(length)
}

pub enum FftPlan<R> {
    Direct(Arc<dyn rustfft::Fft<R>>),
    FourStep(FourStep<R>),
    Bluestein(Bluestein<R>),
}

impl<R: FftReal> FftPlan<R>
where
    Complex<R>: Scalar,
{
    pub fn new(length: usize, direction: FftDirection, watch: &Watch<'_>) -> Result<Self> {
        let size = length.saturating_mul(size_of::<Complex<R>>());
        let direct = || Self::Direct(FftPlanner::new().plan_fft(length, direction));
        if size <= MOST_DIRECT_BYTES {
            return Ok(direct());
        }
        let rows = (1..=length.isqrt()).rfind(|&rows| length.is_multiple_of(rows)).unwrap_or(1);
        Ok(if length / rows > LONGEST_ROW.max(2 * rows) {
            Self::Bluestein(Bluestein::new(length, direction, watch)?)
        } else if size <= MOST_DIRECT_COMPOSITE_BYTES {
            direct()
        } else {
            Self::FourStep(FourStep::new([rows, length / rows], direction))
        })
    }

    pub fn length(&self) -> usize {
        match self {
            Self::Direct(fft) => fft.len(),
            Self::FourStep(fft) => fft.length(),
            Self::Bluestein(fft) => fft.chirp.len(),
        }
    }

    pub fn scratch_length(&self) -> usize {
        match self {
            Self::Direct(fft) => fft.get_inplace_scratch_len(),
            Self::FourStep(fft) => fft.length(),
            Self::Bluestein(fft) => 2 * fft.inner.length(),
        }
    }

    /// Transforms each of the lines that lie one after another in `lines`.
    pub fn run(
        &self,
        lines: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
        watch: &Watch<'_>,
    ) -> Result<()> {
        match self {
            Self::Direct(fft) => {
                fft.process_with_scratch(lines, scratch);
                Ok(())
            }
            Self::FourStep(fft) => (lines.chunks_exact_mut(self.length()))
                .try_for_each(|line| fft.run(line, scratch, watch)),
            Self::Bluestein(fft) => (lines.chunks_exact_mut(self.length()))
                .try_for_each(|line| fft.run(line, scratch, watch)),
        }
    }
}

/// Takes the line as a matrix: transforms its columns, multiplies by twiddle factors, transforms its
/// rows, and reads the result down the columns.
pub struct FourStep<R> {
    down: Arc<dyn rustfft::Fft<R>>,
    across: Arc<dyn rustfft::Fft<R>>,
    roots: Roots,
}

impl<R: FftReal> FourStep<R>
where
    Complex<R>: Scalar,
{
    fn new([rows, columns]: [usize; 2], direction: FftDirection) -> Self {
        let mut planner = FftPlanner::new();
        Self {
            down: planner.plan_fft(rows, direction),
            across: planner.plan_fft(columns, direction),
            roots: Roots::new(rows * columns, direction),
        }
    }

    fn length(&self) -> usize {
        self.down.len() * self.across.len()
    }

    fn twiddle(&self, column: usize, elements: &mut [Complex<R>]) {
        let rows = elements.len();
        let root = |row: usize| self.roots.power(row % rows * column).cast::<Complex<R>>();
        let steps: [_; TWIDDLE_RUN] = std::array::from_fn(root);
        vectorized(
            #[inline(always)]
            |_| {
                for (index, run) in elements.chunks_mut(TWIDDLE_RUN).enumerate() {
                    let first = root(index * TWIDDLE_RUN);
                    run.iter_mut().zip(&steps).for_each(|(z, &step)| *z = *z * (first * step));
                }
            },
        );
    }

    fn run(
        &self,
        line: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
        watch: &Watch<'_>,
    ) -> Result<()> {
        let (rows, columns, cost) = (self.down.len(), self.across.len(), work::<R>(line.len()) / 2);
        let (matrix, turned) = (whole(line, (rows, columns)), &mut scratch[..rows * columns]);
        watch.share(turned.chunks_mut(BAND * rows).enumerate(), cost, |(index, band), watch| {
            let first = index * BAND;
            store(band, matrix.slice(s![.., first..first + band.len() / rows]).reversed_axes());
            self.down.process(band);
            for (column, elements) in (first..).zip(band.chunks_exact_mut(rows)) {
                self.twiddle(column, elements);
            }
            watch.spend(work::<R>(band.len()))
        })?;

        let turned = whole(turned, (columns, rows));
        let bands = || cuts(rows, BAND, 1);
        let results = pieces(whole(line, (columns, rows)), Axis(1), bands());
        watch.share(bands().zip(results), cost, |(band, results), watch| {
            let mut elements = vec![Complex::from(R::zero()); results.len()];
            store(&mut elements, turned.slice(s![.., band.clone()]).reversed_axes());
            self.across.process(&mut elements);
            copy(results, whole(&mut elements, (band.len(), columns)).t());
            watch.spend(work::<R>(elements.len()))
        })
    }
}

/// For a length with a large prime factor: a convolution with a chirp, by transforms of a length
/// that splits well.
pub struct Bluestein<R> {
    inner: FourStep<R>,
    /// `exp(∓πi j² / length)`.
    chirp: Vec<Complex<R>>,
    /// The spectrum of its conjugate, over the inner length.
    filter: Vec<Complex<R>>,
}

impl<R: FftReal> Bluestein<R>
where
    Complex<R>: Scalar,
{
    fn new(length: usize, direction: FftDirection, watch: &Watch<'_>) -> Result<Self> {
        let least = 2 * length - 1;
        let rows = least.isqrt().next_power_of_two();
        let columns = least.div_ceil(rows);
        // RustFFT is quickest with small factors, and this adds an eighth at most.
        let columns = columns.next_multiple_of(1 << columns.ilog2().saturating_sub(3));
        let inner = FourStep::new([rows, columns], FftDirection::Forward);
        let (size, zero) = (inner.length(), Complex::from(R::zero()));

        let roots = Roots::new(2 * length, direction);
        let square = |j: usize| (j as u128 * j as u128 % (2 * length) as u128) as usize;
        let chirp: Vec<Complex<R>> = watch.tabulate(length, |j| roots.power(square(j)).cast())?;
        let mut filter = watch.tabulate(size, |j| {
            chirp.get(j.min(size - j)).map_or(zero, |z| z.conj().scaled(1.0 / size as f64))
        })?;
        inner.run(&mut filter, &mut watch.tabulate(size, |_| zero)?, watch)?;
        Ok(Self { inner, chirp, filter })
    }

    fn run(
        &self,
        line: &mut [Complex<R>],
        scratch: &mut [Complex<R>],
        watch: &Watch<'_>,
    ) -> Result<()> {
        let (padded, scratch) = scratch.split_at_mut(self.inner.length());
        let (start, rest) = padded.split_at_mut(line.len());
        watch.update(start, |j, z| *z = line[j] * self.chirp[j])?;
        watch.update(rest, |_, z| *z = Complex::from(R::zero()))?;
        self.inner.run(padded, scratch, watch)?;
        // Between two conjugations, the same transform runs backwards.
        watch.update(padded, |j, z| *z = (*z * self.filter[j]).conj())?;
        self.inner.run(padded, scratch, watch)?;
        watch.update(line, |j, z| *z = padded[j].conj() * self.chirp[j])
    }
}

/// `exp(∓2πi power / order)`.
pub fn root(power: usize, order: usize, direction: FftDirection) -> Complex64 {
    // An angle of at most an eighth of a turn has the least rounding error.
    let quarters = (4 * power + order / 2) / order;
    let rest = ((4 * power) as f64 - (quarters * order) as f64) / order as f64;
    let z = Complex64::cis(rest * FRAC_PI_2) * Complex64::I.powu(quarters as u32);
    if direction == FftDirection::Forward { z.conj() } else { z }
}

/// The powers of `exp(∓2πi / order)`, each as a product from two short tables.
struct Roots {
    shift: u32,
    coarse: Vec<Complex64>,
    fine: Vec<Complex64>,
}

impl Roots {
    fn new(order: usize, direction: FftDirection) -> Self {
        let root = |power: usize| root(power, order, direction);
        let shift = order.ilog2() / 2;
        let coarse = (0..order).step_by(1 << shift).map(root).collect();
        Self { shift, coarse, fine: (0..1 << shift).map(root).collect() }
    }

    #[inline]
    fn power(&self, power: usize) -> Complex64 {
        self.coarse[power >> self.shift] * self.fine[power & (self.fine.len() - 1)]
    }
}

#[cfg(test)]
mod tests {
    use ferrax_ir::host::Alone;

    use super::*;

    #[test]
    fn the_long_methods_agree_with_the_direct_one() -> Result<()> {
        let watch = Watch::new(&Alone);
        for direction in [FftDirection::Forward, FftDirection::Inverse] {
            let split = [[3, 5], [16, 64], [70, 131]]
                .map(|shape| Ok(FftPlan::<f64>::FourStep(FourStep::new(shape, direction))));
            let chirped = [2, 97, 5003]
                .map(|length| Bluestein::new(length, direction, &watch).map(FftPlan::Bluestein));
            for fft in split.into_iter().chain(chirped) {
                let fft = fft?;
                let signal = |j: usize| Complex::new((j * j % 101) as f64, (j % 7) as f64);
                let mut lines: Vec<_> = (0..2 * fft.length()).map(signal).collect();
                let mut expected = lines.clone();
                FftPlanner::new().plan_fft(fft.length(), direction).process(&mut expected);
                fft.run(&mut lines, &mut vec![Complex::ONE; fft.scratch_length()], &watch)?;
                let is_close = |(a, b): (&Complex64, &Complex64)| (a - b).norm() < 1e-9;
                assert!(lines.iter().zip(&expected).all(is_close), "length {}", fft.length());
            }
        }
        Ok(())
    }
}
