//! Matrix products, cut into pieces for the workers and handed to the host's real kernels.

use bytemuck::cast_slice_mut;
use ferrax_ir::Result;
use ferrax_ir::host::Host;
use ndarray::{Array2, ShapeBuilder};

use crate::dense::{Block, COLUMNS, ROWS, View, copied, copy, elements_mut};
use crate::scalar::Scalar;
use crate::watch::{WORK_PER_TASK, Watch};

/// The most multiplications between which the work cannot be stopped.
const LONGEST: usize = 1 << 26;

type Piece<'a, T> = (Block<'a, T>, View<'a, T>, View<'a, T>);

/// `c += sign * a b`.
pub fn add_product<T: Scalar>(
    mut c: Block<'_, T>,
    sign: f64,
    a: View<'_, T>,
    b: View<'_, T>,
    watch: &Watch,
) -> Result<()> {
    let work = c.len().saturating_mul(a.ncols()).saturating_mul(T::COST);
    let task = |(c, a, b): Piece<'_, T>, watch: &Watch<'_>| {
        let work = c.len() * a.ncols();
        if work > 0 {
            add_piece(watch.host, c, sign, a, b)?;
        }
        watch.spend(work)
    };
    // Every cut makes one operand be read twice.
    let wanted = if watch.is_shared() { 0 } else { (work / WORK_PER_TASK).min(4).max(work >> 23) };
    let count = wanted.min(64).max(work.div_ceil(LONGEST));
    if count < 2 {
        return task((c.view_mut(), a.view(), b.view()), watch);
    }
    let mut pieces = Vec::new();
    cut((c.view_mut(), a.view(), b.view()), count, &mut pieces);
    watch.share(pieces, work, task)
}

fn cut<'a, T>((c, a, b): Piece<'a, T>, count: usize, pieces: &mut Vec<Piece<'a, T>>) {
    let (rows, columns) = c.dim();
    let halves = if count < 2 || rows <= 6 && columns <= 32 {
        return pieces.push((c, a, b));
    } else if columns > 32 && 2 * columns >= rows {
        let half = (columns / 2).next_multiple_of(16);
        let (c, b) = (c.split_at(COLUMNS, half), b.split_at(COLUMNS, half));
        [(c.0, a, b.0), (c.1, a, b.1)]
    } else {
        let half = (rows / 2).next_multiple_of(6);
        let (c, a) = (c.split_at(ROWS, half), a.split_at(ROWS, half));
        [(c.0, a.0, b), (c.1, a.1, b)]
    };
    halves.into_iter().for_each(|half| cut(half, count / 2, pieces));
}

fn add_piece<T: Scalar>(
    host: &dyn Host,
    mut c: Block<'_, T>,
    sign: f64,
    a: View<'_, T>,
    b: View<'_, T>,
) -> Result<()> {
    if !T::IS_COMPLEX {
        // SAFETY: a real type is its own `Real`.
        let (c, a, b) = unsafe {
            let real = |x: View<'_, T>| x.raw_view().cast().deref_into_view();
            (c.raw_view_mut().cast().deref_into_view_mut(), real(a), real(b))
        };
        return T::add_real_product(host, c, sign, a, b);
    }
    // A row of parts `[x, y]` times the rows `z` and `iz` is `(x + iy) z`.
    let (depth, columns) = b.dim();
    let mut doubled = Array2::<T>::zeros((depth, 2 * columns));
    copy(doubled.view_mut().split_at(COLUMNS, columns).0, b);
    for both in elements_mut(&mut doubled).chunks_exact_mut(2 * columns) {
        let (own, turned) = both.split_at_mut(columns);
        turned.iter_mut().zip(own).for_each(|(turned, z)| *turned = T::new(-z.im(), z.re()));
    }
    let b = View::from_shape((2 * depth, 2 * columns), cast_slice_mut(elements_mut(&mut doubled)));
    let gathered: Option<Array2<T>> =
        (a.strides()[1] != 1 || a.strides()[0] < 0).then(|| copied(a));
    let a = gathered.as_ref().map_or(a.view(), |x| x.view());
    let parts = |x: View<'_, T>| {
        assert!(x.ncols() == 1 || x.strides()[1] == 1);
        (x.nrows(), 2 * x.ncols()).strides((2 * x.strides()[0].unsigned_abs(), 1))
    };
    // SAFETY: both have contiguous rows that follow each other upwards in memory, and each of their
    // elements is two parts. `c` is borrowed exclusively.
    let (c, a) = unsafe {
        (
            Block::from_shape_ptr(parts(c.view()), c.as_mut_ptr().cast()),
            View::from_shape_ptr(parts(a), a.as_ptr().cast()),
        )
    };
    T::add_real_product(host, c, sign, a, b.expect("a whole matrix"))
}
