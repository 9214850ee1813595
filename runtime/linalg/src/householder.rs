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
use crate::triangular::{Triangle, solve};
use crate::watch::{Watch, cuts};

/// How many reflections are applied together, as matrix products.
pub const GROUP: usize = 48;
/// With fewer reflections or columns than this, they are applied one by one.
pub const FEW: usize = 12;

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
    for column in rows_mut(columns) {
        let (before, rest) = column.split_at_mut(start);
        let head = &mut before[start - 1];
        let amount = tau * (*head + inner(tail, rest));
        *head = *head - amount;
        add_multiple(rest, -amount, tail);
    }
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
