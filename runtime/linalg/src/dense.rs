//! The vector and matrix operations in which the factorizations spend their time.

use ferrax_ir::Result;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, CowArray, Ix2};

use crate::host::Watch;
use crate::scalar::Scalar;

pub type View<'a, T> = ArrayView2<'a, T>;
/// The elements of each row are adjacent.
pub type Block<'a, T> = ArrayViewMut2<'a, T>;

pub const ROWS: Axis = Axis(0);
pub const COLUMNS: Axis = Axis(1);

/// Shorter vectors are handled in line, where a call would cost more than it saves.
const LONG: usize = 16;

/// Runs `work` compiled for the widest vectors that this processor has.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { wide(work) };
    }
    work()
}

pub fn row<'a, T>(matrix: View<'a, T>, index: usize) -> &'a [T] {
    matrix.index_axis_move(ROWS, index).to_slice().expect("adjacent elements")
}

pub fn row_mut<'a, T>(matrix: &'a mut Block<'_, T>, index: usize) -> &'a mut [T] {
    matrix.row_mut(index).into_slice().expect("adjacent elements")
}

pub fn rows_mut<'a, T>(matrix: &'a mut Block<'_, T>) -> impl Iterator<Item = &'a mut [T]> {
    matrix.outer_iter_mut().map(|row| row.into_slice().expect("adjacent elements"))
}

/// The rows before `index`, that row, and those after it.
pub fn around<'a, T>(
    matrix: &'a mut Block<'_, T>,
    index: usize,
) -> (Block<'a, T>, &'a mut [T], Block<'a, T>) {
    let (before, rest) = matrix.view_mut().split_at(ROWS, index);
    let (own, after) = rest.split_at(ROWS, 1);
    (before, own.index_axis_move(ROWS, 0).into_slice().expect("adjacent elements"), after)
}

pub fn swap_rows<T>(matrix: &mut Block<'_, T>, first: usize, later: usize) {
    if first != later {
        let (mut before, own, _) = around(matrix, later);
        row_mut(&mut before, first).swap_with_slice(own);
    }
}

/// `y += factor * x`.
#[inline(always)]
pub fn add_multiple<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
    #[inline(always)]
    fn run<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
        for (y, x) in y.iter_mut().zip(x) {
            *y = *y + factor * *x;
        }
    }
    #[inline(never)]
    fn long<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
        vectorized(
            #[inline(always)]
            || run(y, factor, x),
        );
    }
    if y.len() < LONG { run(y, factor, x) } else { long(y, factor, x) }
}

/// The sum of `term` over pairs, kept in several parts so that it vectorizes.
#[inline(always)]
fn sum_pairs<T: Copy, S: Scalar>(x: &[T], y: &[T], term: impl Fn(T, T) -> S) -> S {
    let serial = |x: &[T], y: &[T]| x.iter().zip(y).fold(S::zero(), |s, (x, y)| s + term(*x, *y));
    if x.len() < 2 * LONG {
        return serial(x, y);
    }
    let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<LONG>(), y.as_chunks::<LONG>());
    let parts = vectorized(
        #[inline(always)]
        || {
            let mut parts = [S::zero(); LONG];
            for (x, y) in xs.iter().zip(ys) {
                for lane in 0..LONG {
                    parts[lane] = parts[lane] + term(x[lane], y[lane]);
                }
            }
            parts
        },
    );
    parts.into_iter().fold(serial(x_rest, y_rest), |sum, part| sum + part)
}

pub fn dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    sum_pairs(x, y, |x, y| x * y)
}

/// The inner product, which conjugates `x`.
pub fn inner<T: Scalar>(x: &[T], y: &[T]) -> T {
    sum_pairs(x, y, |x, y| x.conj() * y)
}

/// The largest part of any element, or NaN if there is one.
pub fn largest<T: Scalar>(x: &[T]) -> f64 {
    let parts: &[T::Real] = bytemuck::cast_slice(x);
    // Magnitudes order as their bits do, with NaN last.
    f64::from_bits(parts.iter().map(|part| part.re().abs().to_bits()).max().unwrap_or(0))
}

pub fn norm<T: Scalar>(x: &[T]) -> f64 {
    let parts: &[T::Real] = bytemuck::cast_slice(x);
    let square: f64 = sum_pairs(parts, parts, |x, _| x.re() * x.re());
    if (1e-280..1e280).contains(&square) {
        return square.sqrt();
    }
    let unit = largest(x);
    if unit == 0.0 || !unit.is_finite() {
        return unit;
    }
    unit * parts.iter().map(|part| (part.re() / unit).powi(2)).sum::<f64>().sqrt()
}

pub fn scale<T: Scalar>(x: &mut [T], factor: f64) {
    x.iter_mut().for_each(|x| *x = x.scaled(factor));
}

pub fn divide<T: Scalar>(x: &mut [T], divisor: T) {
    x.iter_mut().for_each(|x| *x = x.over(divisor));
}

/// `c += sign * a b`, in pieces between which the work can be stopped.
pub fn add_product<T: Scalar>(
    mut c: Block<'_, T>,
    sign: f64,
    a: View<'_, T>,
    b: View<'_, T>,
    watch: &Watch,
) -> Result<()> {
    const PIECE: usize = 1 << 30;
    let work = c.len().saturating_mul(a.ncols());
    if work == 0 {
        return Ok(());
    }
    if work <= PIECE || c.len() == 1 {
        general_mat_mul(T::real(sign), &a, &b, T::one(), &mut c);
        return watch.spend(work);
    }
    let (axis, half) =
        if c.nrows() >= c.ncols() { (ROWS, c.nrows() / 2) } else { (COLUMNS, c.ncols() / 2) };
    let (first, second) = c.split_at(axis, half);
    let (a, b) = if axis == ROWS {
        (a.split_at(axis, half), (b, b))
    } else {
        ((a, a), b.split_at(axis, half))
    };
    add_product(first, sign, a.0, b.0, watch)?;
    add_product(second, sign, a.1, b.1, watch)
}

pub fn conjugated<T: Scalar>(matrix: View<'_, T>) -> CowArray<'_, T, Ix2> {
    if T::IS_COMPLEX { matrix.mapv(T::conj).into() } else { matrix.into() }
}

pub fn conjugate<T: Scalar>(matrix: &mut Array2<T>) {
    elements_mut(matrix).iter_mut().for_each(|x| *x = x.conj());
}

pub fn elements_mut<T>(matrix: &mut Array2<T>) -> &mut [T] {
    matrix.as_slice_mut().expect("row-major order")
}

/// Copies into row-major order, in tiles, which suits a source that is transposed.
pub fn store<T: Scalar, U: Scalar>(target: &mut [U], source: View<'_, T>) {
    const TILE: usize = 16;
    let (rows, columns) = source.dim();
    for first in (0..columns).step_by(TILE) {
        let last = columns.min(first + TILE);
        for i in 0..rows {
            for (j, target) in (first..).zip(&mut target[i * columns..][first..last]) {
                *target = source[(i, j)].cast();
            }
        }
    }
}

/// A copy in row-major order.
pub fn copied<T: Scalar, U: Scalar>(source: View<'_, T>) -> Array2<U> {
    let mut copy = Array2::zeros(source.dim());
    store(elements_mut(&mut copy), source);
    copy
}

/// Brings very large or small elements near 1, so that their squares are safe, and returns the
/// factor that undoes it. `None` means that an element is not finite.
pub fn normalize<T: Scalar>(matrix: &mut Array2<T>) -> Option<f64> {
    let size = Some(largest(elements_mut(matrix))).filter(|size| size.is_finite())?;
    if size == 0.0 || (1e-6..1e6).contains(&size) {
        return Some(1.0);
    }
    let unit = size.log2().floor().clamp(-1000.0, 1000.0).exp2();
    scale(elements_mut(matrix), unit.recip());
    Some(unit)
}
