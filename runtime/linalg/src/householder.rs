//! Reflections `1 - tau v vᴴ`.
//!
//! Reflections act on columns, so every matrix here is stored transposed: a row of storage is a
//! column. Each `v` starts with a 1, which is not stored.

use ferrax_ir::Result;
use ndarray::Array2;

use crate::dense::{
    Block, COLUMNS, ROWS, View, add_multiple, around, conjugated, inner, norm, pieces, row,
    rows_mut, scale,
};
use crate::product::add_product;
use crate::scalar::{Scalar, length};
use crate::simd::{Inner, Multiplier, Pack, Simd, vectorized};
use crate::triangular::{Triangle, solve};
use crate::watch::{Watch, cuts};

/// How many reflections are applied together, as matrix products.
pub const GROUP: usize = 48;
/// With fewer reflections or columns than this, they are applied one by one.
pub const FEW: usize = 12;
/// A shorter reflection is not worth packing.
const LEAST_PACKS: usize = 4;

/// Finds the reflection whose adjoint takes `x` to a real multiple of the first axis. Leaves that
/// multiple in `x[0]` and the rest of `v` after it, and returns `tau`.
pub fn reflection<T: Scalar>(x: &mut [T]) -> T {
    let (head, rest) = (x[0], norm(&x[1..]));
    if rest == 0.0 && head.im() == 0.0 {
        return T::zero();
    }
    let size = length(head.modulus(), rest);
    let least = T::TINY / T::EPSILON;
    if size < least || size > least.recip() && size.is_finite() {
        // Tiny numbers have too few digits to give an orthogonal reflection, and huge ones overflow.
        let unit = T::EPSILON.powi(if size < least { 2 } else { -2 });
        scale(x, unit.recip());
        let tau = reflection(x);
        x[0] = x[0].scaled(unit);
        return tau;
    }
    let image = -size.copysign(head.re());
    let factor = T::one().over(head - T::real(image));
    x[1..].iter_mut().for_each(|x| *x = *x * factor);
    x[0] = T::real(image);
    T::new((image - head.re()) / image, -head.im() / image)
}

/// Reflects the last `1 + tail.len()` elements of each column.
pub fn reflect<T: Scalar>(tail: &[T], tau: T, columns: &mut Block<'_, T>) {
    if tau == T::zero() {
        return;
    }
    let start = columns.ncols() - tail.len();
    if tail.len() >= LEAST_PACKS * Pack::<T>::LANES {
        return reflect_in_packs(tail, tau, columns);
    }
    for column in rows_mut(columns) {
        let (before, rest) = column.split_at_mut(start);
        let head = &mut before[start - 1];
        let amount = tau * (*head + inner(tail, rest));
        *head = *head - amount;
        add_multiple(rest, -amount, tail);
    }
}

/// As [`reflect`], four columns at a time. The last pack overlaps the one before, where `v` is taken as zero.
fn reflect_in_packs<T: Scalar>(tail: &[T], tau: T, columns: &mut Block<'_, T>) {
    #[inline(always)]
    fn run<T: Scalar, const N: usize>(simd: Simd, v: &[Pack<T>], tau: T, columns: [&mut [T]; N]) {
        let (lanes, last) = (Pack::<T>::LANES, columns[0].len() - Pack::<T>::LANES);
        assert!(columns.iter().all(|column| column.len() == last + lanes));
        let starts = columns.map(|column| column.as_mut_ptr());
        let at = |i: usize, j: usize| starts[i].wrapping_add(last.min(j * lanes)).cast::<Pack<T>>();
        let mut sums = [Inner::zero(); N];
        for (j, &v) in v.iter().enumerate() {
            for (i, sum) in sums.iter_mut().enumerate() {
                // SAFETY: a pack that starts at `last` or before lies inside its column.
                simd.add_inner(sum, v, unsafe { at(i, j).read_unaligned() });
            }
        }
        let mut amounts = [Multiplier::of(tau); N];
        for (amount, sum) in amounts.iter_mut().zip(sums) {
            *amount = Multiplier::of(-tau * sum.total());
        }
        for (j, &v) in v.iter().enumerate() {
            for (i, &amount) in amounts.iter().enumerate() {
                // SAFETY: as above.
                unsafe {
                    at(i, j).write_unaligned(simd.add_multiple(
                        at(i, j).read_unaligned(),
                        amount,
                        v,
                    ))
                };
            }
        }
    }
    let (length, lanes) = (tail.len() + 1, Pack::<T>::LANES);
    let mut packs = vec![Pack::<T>::zero(); length.div_ceil(lanes)];
    let v: &mut [T] = bytemuck::cast_slice_mut(&mut packs);
    let (whole, overlap) = (v.len() - lanes, v.len() - length);
    v[0] = T::one();
    v[1..whole].copy_from_slice(&tail[..whole - 1]);
    v[whole + overlap..].copy_from_slice(&tail[whole - 1..]);
    let start = columns.ncols() - length;
    let mut columns = rows_mut(columns).map(|column| &mut column[start..]).fuse();
    vectorized(
        #[inline(always)]
        |simd| loop {
            match [columns.next(), columns.next(), columns.next(), columns.next()] {
                [Some(a), Some(b), Some(c), Some(d)] => run(simd, &packs, tau, [a, b, c, d]),
                rest => {
                    for column in rest.into_iter().flatten() {
                        run(simd, &packs, tau, [column]);
                    }
                    return;
                }
            }
        },
    );
}

/// Multiplies the last `1 + tail.len()` columns by the reflection, from the right. Their elements
/// before `first` are left alone.
pub fn reflect_across<T: Scalar>(tail: &[T], tau: T, columns: &mut Block<'_, T>, first: usize) {
    let start = columns.nrows() - tail.len() - 1;
    let (_, head, mut rest) = around(columns, start);
    let mut image = head[first..].to_vec();
    rows_mut(&mut rest).zip(tail).for_each(|(x, v)| add_multiple(&mut image, *v, &x[first..]));
    add_multiple(&mut head[first..], -tau, &image);
    for (column, v) in rows_mut(&mut rest).zip(tail) {
        add_multiple(&mut column[first..], -tau * v.conj(), &image);
    }
}

/// The product `Q` of reflections. The `j`th has its implied 1 at `vectors[(j, j + shift)]`.
pub struct Reflections<'a, T> {
    pub vectors: View<'a, T>,
    pub taus: &'a [T],
    pub shift: usize,
}

impl<T: Scalar> Reflections<'_, T> {
    /// Multiplies each column by `Q`, or by its adjoint.
    pub fn apply(&self, adjoint: bool, mut columns: Block<'_, T>, watch: &Watch) -> Result<()> {
        let count = self.taus.len();
        let order = |step: usize, steps: usize| if adjoint { step } else { steps - 1 - step };
        if count < FEW || columns.nrows() < FEW {
            return (0..count).try_for_each(|step| {
                let j = order(step, count);
                let tail = &row(self.vectors, j)[j + self.shift + 1..];
                reflect(tail, self.tau(j, adjoint), &mut columns);
                watch.spend(columns.len())
            });
        }
        let groups = count.div_ceil(GROUP);
        (0..groups).try_for_each(|step| {
            let start = GROUP * order(step, groups);
            let reached = columns.view_mut().split_at(COLUMNS, start + self.shift).1;
            self.apply_group(start, GROUP.min(count - start), adjoint, reached, watch)
        })
    }

    fn tau(&self, j: usize, adjoint: bool) -> T {
        if adjoint { self.taus[j].conj() } else { self.taus[j] }
    }

    /// How much of each `v` to subtract depends on the earlier ones only through the inner
    /// products of the `v`s, so the columns are read once and written once.
    fn apply_group(
        &self,
        start: usize,
        count: usize,
        adjoint: bool,
        columns: Block<'_, T>,
        watch: &Watch,
    ) -> Result<()> {
        let (number, length) = columns.dim();
        let mut vectors = Array2::zeros((count, length));
        for (j, v) in rows_mut(&mut vectors.view_mut()).enumerate() {
            v[j] = T::one();
            v[j + 1..].copy_from_slice(&row(self.vectors, start + j)[start + self.shift + j + 1..]);
        }
        let duals = conjugated(vectors.view());
        // For each `v` and column, what to subtract if that reflection were the only one.
        let alone = |columns: View<'_, T>, watch: &Watch<'_>| {
            let mut amounts = Array2::zeros((count, columns.nrows()));
            add_product(amounts.view_mut(), 1.0, duals.view(), columns.t(), watch)?;
            for (j, own) in rows_mut(&mut amounts.view_mut()).enumerate() {
                let tau = self.tau(start + j, adjoint);
                own.iter_mut().for_each(|amount| *amount = *amount * tau);
            }
            Result::Ok(amounts)
        };
        let overlaps = alone(vectors.view(), watch)?;
        let work = 2 * count * columns.len() * T::COST;
        let ranges = cuts(number, 16, (number / 128).clamp(4, 8));
        watch.share(pieces(columns, ROWS, ranges), work, |columns, watch| {
            let mut amounts = alone(columns.view(), watch)?;
            let earlier = Triangle { lower: adjoint, unit: true };
            solve(overlaps.view(), earlier, amounts.view_mut(), watch)?;
            add_product(columns, -1.0, amounts.t(), vectors.view(), watch)
        })
    }
}
