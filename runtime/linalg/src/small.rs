//! Small factorizations and systems. Those of a stack are solved several at a time, one in each
//! lane of a vector, by the very operations that one alone would get.

use std::array::from_fn;

use bytemuck::cast_slice_mut;

use crate::dense::{Block, View};
use crate::scalar::Scalar;
use crate::simd::vectorized;
use crate::stack::Run;
use crate::triangular::Triangle;

/// The most rows or columns that count as small.
pub const SMALL: usize = 20;
const LANES: usize = 8;

/// Calls the function for the lanes that suit the run.
macro_rules! in_lanes {
    ($function:ident($run:expr $(, $argument:expr)*)) => {
        if $run.count() < LANES / 2 {
            $function::<T, 1>($run $(, $argument)*)
        } else {
            vectorized(
                #[inline(always)]
                |_| $function::<T, LANES>($run $(, $argument)*),
            )
        }
    };
}

/// Each lane gets an example, from `first` on. Lanes that are left over repeat the last.
#[inline(always)]
fn gather<'a, T: Scalar, const L: usize>(
    lanes: &mut [[T; L]],
    first: usize,
    count: usize,
    example: impl Fn(usize) -> View<'a, T>,
) {
    for lane in 0..L {
        let matrix = example((first + lane).min(count - 1));
        if let Some(elements) = matrix.as_slice() {
            lanes.iter_mut().zip(elements).for_each(|(x, element)| x[lane] = *element);
            continue;
        }
        for (i, row) in lanes.chunks_exact_mut(matrix.ncols()).enumerate() {
            row.iter_mut().enumerate().for_each(|(j, x)| x[lane] = matrix[(i, j)]);
        }
    }
}

#[inline(always)]
fn scatter<T: Copy, const L: usize>(lanes: &[[T; L]], examples: &mut [T]) {
    for (lane, example) in examples.chunks_exact_mut(lanes.len()).take(L).enumerate() {
        example.iter_mut().zip(lanes).for_each(|(element, x)| *element = x[lane]);
    }
}

/// `y -= factor * x`.
#[inline(always)]
fn subtract<T: Scalar, const L: usize>(y: &mut [[T; L]], factor: [T; L], x: &[[T; L]]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y = from_fn(|l| y[l] - factor[l] * x[l]));
}

#[inline(always)]
fn quotient<T: Scalar, const L: usize>(x: [T; L], divisor: [T; L]) -> [T; L] {
    from_fn(|l| x[l].over(divisor[l]))
}

/// Replaces the lower triangle by its factor, and says in which lanes there is one.
#[inline(always)]
fn factor_lower<T: Scalar, const L: usize>(a: &mut [[T; L]], n: usize) -> [bool; L] {
    let (mut column, mut is_positive) = ([[T::zero(); L]; SMALL], [true; L]);
    for j in 0..n {
        let root: [T::Real; L] = from_fn(|l| T::Real::real(a[j * n + j][l].re().sqrt()));
        is_positive = from_fn(|l| is_positive[l] & (root[l].re() > 0.0));
        a[j * n + j] = from_fn(|l| root[l].cast());
        for i in j + 1..n {
            let row = &mut a[i * n..][..=i];
            let x: [T; L] = from_fn(|l| row[j][l].over_real(root[l]));
            (row[j], column[i]) = (x, from_fn(|l| x[l].conj()));
            subtract(&mut row[j + 1..], x, &column[j + 1..]);
        }
    }
    is_positive
}

/// Replaces the lower triangle of a block by its factor, if it has one.
pub fn cholesky_block<T: Scalar>(mut a: Block<'_, T>) -> bool {
    let (n, mut elements) = (a.nrows(), [[T::zero()]; SMALL * SMALL]);
    gather(&mut elements[..n * n], 0, 1, |_| a.view());
    let [is_positive] = factor_lower(&mut elements, n);
    (0..n).for_each(|i| (0..=i).for_each(|j| a[(i, j)] = elements[i * n + j][0]));
    is_positive
}

/// `lower` starts as zeros.
pub fn cholesky<T: Scalar>(run: &Run<'_>, n: usize, lower: &mut [T]) {
    #[inline(always)]
    fn by<T: Scalar, const L: usize>(run: &Run<'_>, n: usize, lower: &mut [T]) {
        let mut a = vec![[T::zero(); L]; n * n];
        for (first, results) in (0..).step_by(L).zip(lower.chunks_mut(L * n * n)) {
            gather(&mut a, first, run.count(), |example| run.input(0, example));
            let is_positive = factor_lower(&mut a, n);
            for (i, row) in a.chunks_exact_mut(n).enumerate() {
                row[i + 1..].fill([T::zero(); L]);
                for lane in (0..L).filter(|&lane| !is_positive[lane]) {
                    row[..=i].iter_mut().for_each(|x| x[lane] = T::new(f64::NAN, f64::NAN));
                }
            }
            scatter(&a, results);
        }
    }
    in_lanes!(by(run, n, lower));
}

/// Fills the packed factors and the row swaps of square matrices.
pub fn lu<T: Scalar>(run: &Run<'_>, n: usize, packed: &mut [u8], pivots: &mut [i32]) {
    #[inline(always)]
    fn by<T: Scalar, const L: usize>(
        run: &Run<'_>,
        n: usize,
        packed: &mut [T],
        pivots: &mut [i32],
    ) {
        let (mut a, mut swaps) = (vec![[T::zero(); L]; n * n], [[0; L]; SMALL]);
        for first in (0..run.count()).step_by(L) {
            gather(&mut a, first, run.count(), |example| run.input(0, example));
            for j in 0..n {
                let (mut best, mut most) = ([j; L], a[j * n + j].map(T::size));
                for i in j + 1..n {
                    let size = a[i * n + j].map(T::size);
                    best = from_fn(|l| if size[l] > most[l] { i } else { best[l] });
                    most = from_fn(|l| if size[l] > most[l] { size[l] } else { most[l] });
                }
                swaps[j] = best.map(|i| i as i32);
                let (own, later) = a[j * n..].split_at_mut(n);
                for lane in (0..L).filter(|&lane| best[lane] != j) {
                    let pairs = own.iter_mut().zip(&mut later[(best[lane] - j - 1) * n..]);
                    pairs.for_each(|(x, y)| std::mem::swap(&mut x[lane], &mut y[lane]));
                }
                let divisor = from_fn(|l| if most[l] == 0.0 { T::one() } else { own[j][l] });
                for row in later.chunks_exact_mut(n) {
                    let factor = quotient(row[j], divisor);
                    row[j] = factor;
                    subtract(&mut row[j + 1..], factor, &own[j + 1..]);
                }
            }
            scatter(&a, &mut packed[first * n * n..]);
            scatter(&swaps[..n], &mut pivots[first * n..]);
        }
    }
    in_lanes!(by(run, n, cast_slice_mut(packed), pivots));
}

/// Solves `n` by `k` systems, with the first operand transposed or not.
pub fn solve<T: Scalar>(run: &Run<'_>, sizes: [usize; 2], how: (Triangle, bool), x: &mut [T]) {
    #[inline(always)]
    fn by<T: Scalar, const L: usize>(
        run: &Run<'_>,
        [n, k]: [usize; 2],
        (triangle, transposed): (Triangle, bool),
        results: &mut [T],
    ) {
        let mut both = vec![[T::zero(); L]; n * (n + k)];
        let (a, x) = both.split_at_mut(n * n);
        let (down, across) = if transposed { (1, n) } else { (n, 1) };
        for first in (0..run.count()).step_by(L) {
            gather(a, first, run.count(), |example| run.input(0, example));
            gather(x, first, run.count(), |example| run.input(1, example));
            for step in 0..n {
                let (j, _, pending) = triangle.order(step, n);
                let (before, rest) = x.split_at_mut(j * k);
                let (own, after) = rest.split_at_mut(k);
                if !triangle.unit {
                    own.iter_mut().for_each(|x| *x = quotient(*x, a[j * n + j]));
                }
                let rows = if triangle.lower { after } else { before };
                for (position, i) in pending.enumerate() {
                    subtract(&mut rows[position * k..][..k], a[i * down + j * across], own);
                }
            }
            scatter(x, &mut results[first * n * k..]);
        }
    }
    in_lanes!(by(run, sizes, how, x));
}
