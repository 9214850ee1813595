//! Vector registers of any element type, and matrices whose rows are whole registers.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};
use ndarray::ShapeBuilder;

use crate::dense::{Block, View};
use crate::scalar::Scalar;

/// Stands for the instructions in use. It is a constant once [`vectorized`] has been inlined.
#[derive(Clone, Copy)]
pub struct Simd {
    #[cfg(target_arch = "x86_64")]
    has_avx2_and_fma: bool,
}

/// Runs `work` compiled for the widest vectors that this processor has.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce(Simd) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide<R>(work: impl FnOnce(Simd) -> R) -> R {
            work(Simd { has_avx2_and_fma: true })
        }
        // SAFETY: the processor has both.
        return unsafe { wide(work) };
    }
    work(Simd::PORTABLE)
}

#[cfg(target_arch = "x86_64")]
type Register = __m256;
#[cfg(not(target_arch = "x86_64"))]
type Register = [u64; 4];

/// 32 bytes of numbers.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pack<T>(Register, PhantomData<T>);

// SAFETY: it is a plain register, for which any bits will do.
unsafe impl<T> Zeroable for Pack<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Pod for Pack<T> {}

impl<T: Scalar> Pack<T> {
    pub const LANES: usize = 32 / size_of::<T>();
    const IS_SINGLE: bool = size_of::<T::Real>() == 4;

    #[inline(always)]
    pub fn zero() -> Self {
        Self::zeroed()
    }

    #[inline(always)]
    fn alternating(even: f64, odd: f64) -> Self {
        if Self::IS_SINGLE { cast([[even as f32, odd as f32]; 4]) } else { cast([[even, odd]; 2]) }
    }

    /// Real and imaginary parts change places.
    #[inline(always)]
    fn crossed(self) -> Self {
        if Self::IS_SINGLE {
            let [a, b, c, d, e, f, g, h]: [f32; 8] = cast(self);
            cast([b, a, d, c, f, e, h, g])
        } else {
            let [a, b, c, d]: [f64; 4] = cast(self);
            cast([b, a, d, c])
        }
    }

    /// The sums of the parts in even and in odd places.
    #[inline(always)]
    fn totals(self) -> [f64; 2] {
        if Self::IS_SINGLE {
            let [a, b, c, d, e, f, g, h]: [f32; 8] = cast(self);
            [((a + e) + (c + g)).into(), ((b + f) + (d + h)).into()]
        } else {
            let [a, b, c, d]: [f64; 4] = cast(self);
            [a + c, b + d]
        }
    }
}

/// One number, ready to multiply packs by.
#[derive(Clone, Copy)]
pub struct Multiplier<T>([Pack<T>; 2]);

impl<T: Scalar> Multiplier<T> {
    #[inline(always)]
    pub fn of(x: T) -> Self {
        Self([Pack::alternating(x.re(), x.re()), Pack::alternating(-x.im(), x.im())])
    }
}

/// An inner product in the making.
#[derive(Clone, Copy)]
pub struct Inner<T>([Pack<T>; 2]);

impl<T: Scalar> Inner<T> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self([Pack::zero(); 2])
    }

    #[inline(always)]
    pub fn total(self) -> T {
        let ([a, b], [c, d]) = (self.0[0].totals(), self.0[1].totals());
        T::new(a + b, c - d)
    }
}

impl Simd {
    const PORTABLE: Self = Self {
        #[cfg(target_arch = "x86_64")]
        has_avx2_and_fma: false,
    };

    /// `x * y + z` for each real part.
    #[inline(always)]
    fn fused<T: Scalar>(self, x: Pack<T>, y: Pack<T>, z: Pack<T>) -> Pack<T> {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2_and_fma {
            // SAFETY: the processor has FMA.
            return unsafe {
                if Pack::<T>::IS_SINGLE {
                    cast(_mm256_fmadd_ps(x.0, y.0, z.0))
                } else {
                    cast(_mm256_fmadd_pd(cast(x), cast(y), cast(z)))
                }
            };
        }
        #[inline(always)]
        fn by_parts<R: Scalar, const N: usize>([x, y, z]: [[R; N]; 3]) -> [R; N] {
            std::array::from_fn(|i| x[i] * y[i] + z[i])
        }
        if Pack::<T>::IS_SINGLE {
            cast(by_parts::<f32, 8>(cast([x, y, z])))
        } else {
            cast(by_parts::<f64, 4>(cast([x, y, z])))
        }
    }

    /// `y + factor * x`.
    #[inline(always)]
    pub fn add_multiple<T: Scalar>(self, y: Pack<T>, factor: Multiplier<T>, x: Pack<T>) -> Pack<T> {
        let y = self.fused(factor.0[0], x, y);
        if T::IS_COMPLEX { self.fused(factor.0[1], x.crossed(), y) } else { y }
    }

    /// Adds the products of the conjugates of `x` with `y`.
    #[inline(always)]
    pub fn add_inner<T: Scalar>(self, sum: &mut Inner<T>, x: Pack<T>, y: Pack<T>) {
        sum.0[0] = self.fused(x, y, sum.0[0]);
        if T::IS_COMPLEX {
            sum.0[1] = self.fused(x, y.crossed(), sum.0[1]);
        }
    }
}

/// A matrix whose rows are aligned and filled up with zeros, so that loops have no ragged ends.
pub struct Padded<T> {
    pub packs: Vec<Pack<T>>,
    /// Of a row, in packs.
    pub width: usize,
    rows: usize,
}

impl<T: Scalar> Padded<T> {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        let width = columns.div_ceil(Pack::<T>::LANES);
        Self { packs: vec![Pack::zero(); rows * width], width, rows }
    }

    fn stride(&self) -> usize {
        self.width * Pack::<T>::LANES
    }

    fn span(&self, row: usize) -> Range<usize> {
        row * self.width..(row + 1) * self.width
    }

    pub fn row(&self, row: usize) -> &[T] {
        cast_slice(&self.packs[self.span(row)])
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        let span = self.span(row);
        cast_slice_mut(&mut self.packs[span])
    }

    pub fn view(&self, columns: usize) -> View<'_, T> {
        let shape = (self.rows, columns).strides((self.stride(), 1));
        View::from_shape(shape, cast_slice(&self.packs)).expect("columns inside the rows")
    }

    pub fn block(&mut self, columns: usize) -> Block<'_, T> {
        let shape = (self.rows, columns).strides((self.stride(), 1));
        Block::from_shape(shape, cast_slice_mut(&mut self.packs)).expect("columns inside the rows")
    }
}

#[cfg(test)]
mod tests {
    use num_complex::{Complex32, Complex64};

    use super::*;

    fn agrees_with_scalars<T: Scalar + std::fmt::Debug>(simd: Simd) {
        let numbers = |step: f64| -> Vec<T> {
            (0..Pack::<T>::LANES).map(|i| T::new(i as f64 * step - 3.0, step - i as f64)).collect()
        };
        let (x, y, factor) = (numbers(2.0), numbers(5.0), T::new(3.0, -7.0));
        let [xs, ys] = [&x, &y].map(|x| bytemuck::pod_read_unaligned::<Pack<T>>(cast_slice(x)));
        let expected: Vec<_> = x.iter().zip(&y).map(|(x, y)| *y + factor * *x).collect();
        assert_eq!(
            cast_slice::<_, T>(&[simd.add_multiple(ys, Multiplier::of(factor), xs)]),
            expected
        );
        let mut sum = Inner::zero();
        simd.add_inner(&mut sum, xs, ys);
        assert_eq!(sum.total(), x.iter().zip(&y).fold(T::zero(), |s, (x, y)| s + x.conj() * *y));
    }

    #[test]
    fn both_instruction_sets_agree_with_scalars() {
        for simd in [Simd::PORTABLE, vectorized(|simd| simd)] {
            agrees_with_scalars::<f32>(simd);
            agrees_with_scalars::<f64>(simd);
            agrees_with_scalars::<Complex32>(simd);
            agrees_with_scalars::<Complex64>(simd);
        }
    }
}
