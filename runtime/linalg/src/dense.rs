//! The vector and matrix operations in which the factorizations spend their time.

use std::any::TypeId;
use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, CowArray, Ix2};

use crate::scalar::Scalar;
use crate::simd::vectorized;

pub type View<'a, T> = ArrayView2<'a, T>;
/// The elements of each row are adjacent, unless a routine says that it takes any strides.
pub type Block<'a, T> = ArrayViewMut2<'a, T>;

pub const ROWS: Axis = Axis(0);
pub const COLUMNS: Axis = Axis(1);

/// Shorter vectors are handled in line, where a call would cost more than it saves.
const LONG: usize = 16;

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
            |_| run(y, factor, x),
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
        |_| {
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
    let most = vectorized(
        #[inline(always)]
        |_| parts.iter().map(|part| part.re().abs().to_bits() as i64).fold(0, i64::max),
    );
    f64::from_bits(most as u64)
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

#[inline(always)]
pub fn divide<T: Scalar>(x: &mut [T], divisor: T) {
    x.iter_mut().for_each(|x| *x = x.over(divisor));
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

/// Copies between any layouts.
pub fn copy<T: Scalar>(mut target: Block<'_, T>, mut source: View<'_, T>) {
    assert_eq!(target.dim(), source.dim());
    if target.strides()[1] != 1 {
        (target, source) = (target.reversed_axes(), source.reversed_axes());
    }
    let (rows, columns) = source.dim();
    match (target.strides()[1], source.strides()) {
        (1, [_, 1]) if columns >= 4 => {
            (0..rows).for_each(|i| row_mut(&mut target, i).copy_from_slice(row(source, i)));
        }
        (1, [1, _]) if rows >= 4 && columns >= 4 => transpose(target, source.t()),
        _ => target.assign(&source),
    }
}

/// Both have contiguous rows, and at least four each way. The last squares overlap their neighbours.
fn transpose<T: Scalar>(mut target: Block<'_, T>, source: View<'_, T>) {
    /// Rows of the source that are read together: a whole cache line of the target, or more.
    const BAND: usize = 16;
    let (rows, columns) = source.dim();
    let (from, from_step) = (source.as_ptr(), source.strides()[0]);
    let (to, to_step) = (target.as_mut_ptr(), target.strides()[0]);
    for band in (0..rows).step_by(BAND) {
        for j in (0..columns).step_by(4) {
            for i in (band..rows.min(band + BAND)).step_by(4) {
                let (i, j) = (i.min(rows - 4) as isize, j.min(columns - 4) as isize);
                // SAFETY: the square at (i, j) lies inside the source, and its mirror in the target.
                unsafe {
                    let line = |k| from.offset((i + k) * from_step + j).cast::<[T; 4]>().read();
                    let turned = turn([line(0), line(1), line(2), line(3)]);
                    for (k, line) in (0..4).zip(turned) {
                        to.offset((j + k) * to_step + i).cast::<[T; 4]>().write(line);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn turn<T: Scalar>(square: [[T; 4]; 4]) -> [[T; 4]; 4] {
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 {
        let [mut a, mut b, mut c, mut d] = bytemuck::cast(square);
        // SAFETY: every x86-64 has SSE.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        return bytemuck::cast([a, b, c, d]);
    }
    let column = |j: usize| [square[0][j], square[1][j], square[2][j], square[3][j]];
    [column(0), column(1), column(2), column(3)]
}

/// Copies into row-major order, and converts.
pub fn store<T: Scalar, U: Scalar>(target: &mut [U], source: View<'_, T>) {
    if TypeId::of::<T>() == TypeId::of::<U>() {
        return copy(whole(bytemuck::cast_slice_mut(target), source.dim()), source);
    }
    whole(target, source.dim()).zip_mut_with(&source, |target, x| *target = x.cast());
}

/// The matrix that these elements are in row-major order.
pub fn whole<T>(elements: &mut [T], shape: (usize, usize)) -> Block<'_, T> {
    Block::from_shape(shape, elements).expect("a whole matrix")
}

/// Cuts along an axis, into ranges that follow each other from the start.
pub fn pieces<T>(
    matrix: Block<'_, T>,
    axis: Axis,
    ranges: impl Iterator<Item = Range<usize>>,
) -> impl Iterator<Item = Block<'_, T>> {
    ranges.scan(Some(matrix), move |rest, range| {
        let (piece, later) = rest.take()?.split_at(axis, range.len());
        *rest = Some(later);
        Some(piece)
    })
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
