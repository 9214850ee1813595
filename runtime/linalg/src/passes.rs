//! What the reductions to tridiagonal and to bidiagonal form share.
//!
//! Both are bound by memory. So each step puts off its update, and the next one applies it while
//! forming its own products: the matrix is passed over once a step, a few columns at a time.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::dense::add_multiple;
use crate::scalar::Scalar;
use crate::simd::Padded;

const MOST_TASKS: usize = 32;

/// Columns that are passed over together: as many as leave their factors in registers.
pub const fn together<T: Scalar>() -> usize {
    if T::IS_COMPLEX { 2 } else { 4 }
}

/// Into how many tasks a pass over this many packs is cut, and its cost for `Watch::share`.
pub fn tasks_and_work(packs: usize) -> (usize, usize) {
    let tasks = match packs {
        ..8_000 => 1,
        8_000..64_000 => 2,
        _ => (packs / 32_000).next_power_of_two().min(MOST_TASKS),
    };
    (tasks, 72 * packs)
}

/// Takes the next `count` elements off the front.
pub fn take<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    rest.split_off_mut(..count).expect("enough elements")
}

/// The first `N` rows, each from `first` on.
#[inline(always)]
pub fn rows_from<P, const N: usize>(
    mut rows: &mut [P],
    first: usize,
    width: usize,
) -> [&mut [P]; N] {
    from_fn(|_| &mut take(&mut rows, width)[first..width])
}

/// Adds the parts in `range` of the first `tasks` rows to the first.
pub fn total<T: Scalar>(sums: &mut Padded<T>, tasks: usize, range: Range<usize>) -> &mut [T] {
    let (first, others) = sums.packs[..tasks * sums.width].split_at_mut(sums.width);
    let first = &mut cast_slice_mut(first)[range.clone()];
    for other in others.chunks_exact(sums.width) {
        add_multiple(first, T::one(), &cast_slice(other)[range.clone()]);
    }
    first
}
