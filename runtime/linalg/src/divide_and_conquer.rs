//! Divide and conquer, for the vectors of large tridiagonal and bidiagonal matrices. Each half is
//! solved alone, in its own square on the diagonal of a matrix whose rows are the vectors. The link
//! between the halves is a change of rank one, and joining them is then mostly a matrix product.

use ferrax_ir::Result;
use ndarray::{Array2, s};

use crate::dense::{
    Block, COLUMNS, ROWS, around, copy, largest, norm, row, row_mut, rows_mut, scale,
};
use crate::givens::{Basis, Rotation, ascending};
use crate::product::add_product;
use crate::scalar::Scalar;
use crate::secular::{Poles, Root};
use crate::simd::vectorized;
use crate::watch::{Watch, cuts};
use crate::{eigh, svd};

/// Up to this many rows, iteration is quicker.
pub const LEAF: usize = 32;
/// Larger halves are solved in turn, each by all of the workers.
const LARGEST_TASK: usize = 512;

/// Replaces `diagonal` by the eigenvalues, in no order, and the zeros of `vectors` by their vectors.
/// Returns whether the iterations converged.
pub fn tridiagonal<R: Scalar>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    mut vectors: Block<'_, R>,
    watch: &Watch,
) -> Result<bool> {
    let n = diagonal.len();
    if n <= LEAF {
        let mut basis = Basis::new(n);
        let has_converged = eigh::diagonalize(diagonal, beside, &mut basis, watch)?;
        copy(vectors, basis.view());
        return Ok(has_converged);
    }
    let (half, link) = (n / 2, beside[n / 2 - 1]);
    diagonal[half - 1..=half].iter_mut().for_each(|x| *x -= link.abs());
    let (d, e) = (diagonal.split_at_mut(half), beside.split_at_mut(half));
    let [first, second] = squares(&mut vectors, half);
    let halves = [(d.0, &mut e.0[..half - 1], first), (d.1, e.1, second)];
    if !both(halves, n, watch, |(d, e, vectors), watch| tridiagonal(d, e, vectors, watch))? {
        return Ok(false);
    }

    let unit = power_of_two(largest(diagonal).max(2.0 * link.abs()));
    scale(diagonal, unit.recip());
    let root = (link.abs() / unit).sqrt();
    let mut side = Side::new(vectors, half);
    let mut z = side.ends([root, root.copysign(link)]);
    let mut kept: Vec<usize> = Vec::new();
    for i in ascending(diagonal) {
        if 2.0 * (z[i] * root).abs() <= R::EPSILON {
            continue;
        }
        if let Some(&before) = kept.last() {
            // Of two close values, one can be turned out of the link's reach.
            let (turn, radius) = Rotation::onto_axis(z[i], z[before]);
            let gap = diagonal[i] - diagonal[before];
            if (gap * turn.cos * turn.sin).abs() <= R::EPSILON {
                side.rotate(i, before, turn);
                z[i] = radius;
                diagonal[before] += turn.sin * turn.sin * gap;
                diagonal[i] -= turn.sin * turn.sin * gap;
                kept.pop();
            }
        }
        kept.push(i);
    }
    let join = Join::solve(Poles { are_squares: false }, diagonal, &mut z, kept, watch)?;
    side.mix(&join, false, watch)?;
    join.store_values(diagonal);
    scale(diagonal, unit);
    Ok(true)
}

/// Likewise for singular values, with the left vectors and then the right ones. If `beside` is as
/// long as `diagonal`, the matrix has one more column, and the last right vector is its null vector.
pub fn bidiagonal<R: Scalar>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    [mut left, mut right]: [Block<'_, R>; 2],
    watch: &Watch,
) -> Result<bool> {
    /// Relative to the largest element. Smaller ones could make the secular equation overflow.
    const LEAST: f64 = 1e-30;

    let n = diagonal.len();
    if n <= LEAF {
        return bidiagonal_leaf(diagonal, beside, [left, right], watch);
    }
    // Row `k` is the link. Its place among the right vectors goes to the first half's null vector.
    let k = n / 2;
    let link = [std::mem::take(&mut diagonal[k]), beside[k]];
    left[(k, k)] = R::one();
    let (d, e) = (diagonal.split_at_mut(k + 1), beside.split_at_mut(k + 1));
    let ([u1, u2], [v1, v2]) = (squares(&mut left, k + 1), squares(&mut right, k + 1));
    let halves =
        [(&mut d.0[..k], &mut e.0[..k], [u1.slice_move(s![..k, ..k]), v1]), (d.1, e.1, [u2, v2])];
    if !both(halves, n, watch, |(d, e, vectors), watch| bidiagonal(d, e, vectors, watch))? {
        return Ok(false);
    }

    let unit = power_of_two(largest(diagonal).max(largest(&link)));
    scale(diagonal, unit.recip());
    let [mut left, mut right] = [Side::new(left, k + 1), Side::new(right, k + 1)];
    let mut z = right.ends(link.map(|x| x / unit));
    if let Some(&extra) = z.get(n) {
        let turn;
        (turn, z[k]) = Rotation::onto_axis(z[k], extra);
        right.rotate(k, n, turn);
    }
    z[k] = z[k].abs().max(LEAST).copysign(z[k]);
    // The tests are relative to each value, which keeps small ones accurate.
    let mut kept = vec![k];
    for i in ascending(diagonal) {
        if i == k || z[i].abs() <= R::EPSILON * diagonal[i] + LEAST {
            continue;
        }
        diagonal[i] = diagonal[i].max(LEAST);
        let before = kept[kept.len() - 1];
        if diagonal[i] - diagonal[before] <= R::EPSILON * diagonal[i] {
            let turn;
            (turn, z[i]) = Rotation::onto_axis(z[i], z[before]);
            left.rotate(i, before, turn);
            right.rotate(i, before, turn);
            kept.pop();
        }
        kept.push(i);
    }
    let join = Join::solve(Poles { are_squares: true }, diagonal, &mut z, kept, watch)?;
    left.mix(&join, true, watch)?;
    right.mix(&join, false, watch)?;
    join.store_values(diagonal);
    if diagonal[k] < 2.0 * LEAST {
        diagonal[k] = 0.0;
    }
    scale(diagonal, unit);
    Ok(true)
}

fn bidiagonal_leaf<R: Scalar>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    [left, mut right]: [Block<'_, R>; 2],
    watch: &Watch,
) -> Result<bool> {
    let n = diagonal.len();
    let mut bases = [Basis::new(n), Basis::new(right.nrows())];
    if let Some(&(mut bulge)) = beside.get(n - 1) {
        // The extra column is chased out at the top.
        for i in (0..n).rev() {
            let turn;
            (turn, diagonal[i]) = Rotation::onto_axis(diagonal[i], bulge);
            bases[1].rotate(i, n, turn);
            if i > 0 {
                (beside[i - 1], bulge) = turn.of(beside[i - 1], 0.0);
            }
        }
    }
    let has_converged = svd::diagonalize(diagonal, &mut beside[..n - 1], &mut bases, watch)?;
    copy(left, bases[0].view());
    copy(right.view_mut(), bases[1].view());
    for (value, vector) in diagonal.iter_mut().zip(rows_mut(&mut right)) {
        scale(vector, value.signum());
        *value = value.abs();
    }
    Ok(has_converged)
}

fn squares<'a, R>(matrix: &'a mut Block<'_, R>, at: usize) -> [Block<'a, R>; 2] {
    let (top, bottom) = matrix.view_mut().split_at(ROWS, at);
    [top.split_at(COLUMNS, at).0, bottom.split_at(COLUMNS, at).1]
}

/// Whether `solve` succeeds on both halves of `n` rows.
fn both<P: Send>(
    halves: [P; 2],
    n: usize,
    watch: &Watch,
    solve: impl Fn(P, &Watch<'_>) -> Result<bool> + Sync,
) -> Result<bool> {
    let (mut successes, work) = ([false; 2], if n > 2 * LARGEST_TASK { 0 } else { 512 * n * n });
    watch.share(halves.into_iter().zip(&mut successes), work, |(half, success), watch| {
        solve(half, watch).map(|outcome| *success = outcome)
    })?;
    Ok(successes == [true; 2])
}

/// The largest that is at most `size`, unless that is next to nothing.
fn power_of_two(size: f64) -> f64 {
    size.log2().floor().max(-900.0).exp2()
}

/// The solved secular equation of the vectors that the link still reaches.
struct Join<'a> {
    poles: Poles,
    /// Their rows, by rising value, and the root that takes the place of each.
    kept: Vec<usize>,
    roots: Vec<Root>,
    /// These two are by row.
    values: Vec<f64>,
    z: &'a [f64],
}

impl<'a> Join<'a> {
    fn solve(
        poles: Poles,
        values: &[f64],
        z: &'a mut [f64],
        kept: Vec<usize>,
        watch: &Watch,
    ) -> Result<Self> {
        let mut reached = picked(z, &kept);
        let roots = poles.solve(&picked(values, &kept), &mut reached, watch)?;
        kept.iter().zip(reached).for_each(|(&i, corrected)| z[i] = corrected);
        Ok(Self { poles, kept, roots, values: values.to_vec(), z })
    }

    fn store_values(&self, values: &mut [f64]) {
        self.kept
            .iter()
            .zip(&self.roots)
            .for_each(|(&i, &root)| values[i] = self.poles.value(root));
    }
}

fn picked(all: &[f64], places: &[usize]) -> Vec<f64> {
    places.iter().map(|&i| all[i]).collect()
}

/// The vectors of two halves, on the way to being joined.
struct Side<'a, R> {
    vectors: Block<'a, R>,
    split: usize,
    /// For each vector, whether it has elements before the split, and after it.
    reach: Vec<[bool; 2]>,
}

impl<'a, R: Scalar> Side<'a, R> {
    fn new(vectors: Block<'a, R>, split: usize) -> Self {
        let reach = (0..vectors.nrows()).map(|i| [i < split, i >= split]).collect();
        Self { vectors, split, reach }
    }

    /// Each vector's product with a link that has these elements on either side of the split.
    fn ends(&self, link: [f64; 2]) -> Vec<f64> {
        let end =
            |i: usize, half: usize| link[half] * self.vectors[(i, self.split - 1 + half)].re();
        (0..self.reach.len()).map(|i| end(i, usize::from(i >= self.split))).collect()
    }

    /// Replaces the vectors `i` and `j` by `turn.of` them.
    fn rotate(&mut self, i: usize, j: usize, turn: Rotation) {
        let (mut before, later, _) = around(&mut self.vectors, i.max(j));
        let earlier = row_mut(&mut before, i.min(j));
        let (xs, ys) = if i < j { (earlier, later) } else { (later, earlier) };
        for (x, y) in xs.iter_mut().zip(ys) {
            let turned = turn.of(x.re(), y.re());
            (*x, *y) = (R::real(turned.0), R::real(turned.1));
        }
        self.reach[i] = [0, 1].map(|half| self.reach[i][half] || self.reach[j][half]);
        self.reach[j] = self.reach[i];
    }

    /// Replaces the kept vectors by those of the roots. `is_left` asks for left singular vectors.
    fn mix(&mut self, join: &Join<'_>, is_left: bool, watch: &Watch) -> Result<()> {
        let (count, n) = (join.kept.len(), self.vectors.ncols());
        // In this order, those that reach either half are consecutive, so no zeros are multiplied.
        let mut order = join.kept.clone();
        order.sort_by_key(|&i| (self.reach[i][1], !self.reach[i][0]));
        let reaching = |half: usize| order.iter().filter(|&&i| self.reach[i][half]).count();
        let halves = [(0..reaching(0), 0..self.split), (count - reaching(1)..count, self.split..n)];
        let sources = halves.map(|(members, columns)| {
            let mut elements = Vec::with_capacity(members.len() * columns.len());
            for &i in &order[members.clone()] {
                elements.extend_from_slice(&row(self.vectors.view(), i)[columns.clone()]);
            }
            let shape = (members.len(), columns.len());
            (members, columns, Array2::from_shape_vec(shape, elements).expect("whole rows"))
        });
        let (values, mut z) = (picked(&join.values, &order), picked(join.z, &order));
        let link = order.iter().position(|&i| is_left && i == join.kept[0]);
        if is_left {
            z.iter_mut().zip(&values).for_each(|(z, value)| *z *= value);
        }

        let mut rows: Vec<_> = rows_mut(&mut self.vectors).map(Some).collect();
        let parts = cuts(count, 6, (count / 48).clamp(8, 24)).map(|part| {
            let targets = join.kept[part.clone()].iter().filter_map(|&i| rows[i].take());
            (&join.roots[part], targets.collect::<Vec<_>>())
        });
        let work = count * count * (32 + n * R::COST / 2);
        watch.share(parts, work, |(roots, targets), watch| {
            let (mut exact, mut amounts) = (vec![0.0; count], Array2::zeros((roots.len(), count)));
            for (&root, amounts) in roots.iter().zip(rows_mut(&mut amounts.view_mut())) {
                vectorized(
                    #[inline(always)]
                    |_| {
                        for ((x, z), &value) in exact.iter_mut().zip(&z).zip(&values) {
                            *x = z / join.poles.distance(value, root);
                        }
                        link.inspect(|&link| exact[link] = -1.0);
                        let factor = norm(&exact).recip();
                        // Subnormal numbers would slow the product down.
                        for (amount, x) in amounts.iter_mut().zip(&exact) {
                            let counts = (x * factor).abs() > R::TINY.sqrt();
                            *amount = R::real(if counts { x * factor } else { 0.0 });
                        }
                    },
                );
            }
            let mut mixed = Array2::zeros((roots.len(), n));
            for (members, columns, source) in &sources {
                let amounts = amounts.slice(s![.., members.clone()]);
                let target = mixed.slice_mut(s![.., columns.clone()]);
                add_product(target, 1.0, amounts, source.view(), watch)?;
            }
            for (i, target) in targets.into_iter().enumerate() {
                target.copy_from_slice(row(mixed.view(), i));
            }
            Ok(())
        })
    }
}
