//! Routines that are not generated: they take strided operands and write dense results.

mod attention;
mod claimed;
mod conv;
mod cumulative;
mod epilogue;
mod matmul;
mod sort;

pub use claimed::{claims, run_claimed};
pub use cumulative::cumulative;
pub use epilogue::Epilogue;
use ferrax_ir::{DType, Result, UninitBuffer};
pub use matmul::{Matrix as MatrixBlock, ProductFloat, matmul};
pub use sort::sort;

use crate::addresses::RawAddresses;
use crate::pool;
use crate::watch::RunWatch;

#[derive(Clone, Copy)]
pub struct LibraryOperand<'a> {
    /// Of the element whose indices are all zero.
    pub address: *mut u8,
    pub dtype: DType,
    pub sizes: &'a [usize],
    /// In elements.
    pub strides: &'a [isize],
}

// SAFETY: the rest is sizes, and its methods only compute addresses.
unsafe impl RawAddresses for LibraryOperand<'_> {}

impl LibraryOperand<'_> {
    fn elements(&self) -> usize {
        self.sizes.iter().product()
    }

    /// How many lines along `axis` lie side by side in a dense array of this shape.
    fn inner(&self, axis: usize) -> usize {
        self.sizes[axis + 1..].iter().product()
    }

    /// The offset of a line along `axis`, with lines numbered in row-major order.
    fn line_offset(&self, axis: usize, line: usize) -> isize {
        let inner = self.inner(axis);
        offset_of(line / inner, &self.sizes[..axis], &self.strides[..axis])
            + offset_of(line % inner, &self.sizes[axis + 1..], &self.strides[axis + 1..])
    }

    /// Calls `visit` with each element's line, in row-major order, its column and its address.
    fn for_each(
        &self,
        watch: &RunWatch<'_>,
        mut visit: impl FnMut(usize, usize, *mut u8),
    ) -> Result<()> {
        let last = self.sizes.len() - 1;
        let (length, item) = (self.sizes[last], self.dtype.bytes() as isize);
        for line in 0..self.elements() / length.max(1) {
            let start = offset_of(line, &self.sizes[..last], &self.strides[..last]);
            in_pieces(length, 4, watch, |i| {
                let offset = start + i as isize * self.strides[last];
                visit(line, i, self.address.wrapping_offset(offset * item));
            })?;
        }
        Ok(())
    }
}

/// The offset of the element at a row-major position.
fn offset_of(mut position: usize, sizes: &[usize], strides: &[isize]) -> isize {
    let mut offset = 0;
    for axis in (1..sizes.len()).rev() {
        offset += (position % sizes[axis]) as isize * strides[axis];
        position /= sizes[axis];
    }
    offset + position as isize * strides.first().unwrap_or(&0)
}

/// A loop over `0..count` that can be interrupted.
#[inline(always)]
fn in_pieces(
    count: usize,
    work_each: u64,
    watch: &RunWatch<'_>,
    mut step: impl FnMut(usize),
) -> Result<()> {
    const PIECE: usize = 1 << 14;
    let mut start = 0;
    while start < count {
        let end = count.min(start + PIECE);
        (start..end).for_each(&mut step);
        watch.spend((end - start) as u64 * work_each)?;
        start = end;
    }
    Ok(())
}

fn scratch<T>(count: usize) -> Result<(UninitBuffer, *mut T)> {
    let buffer = pool::allocate(count.saturating_mul(size_of::<T>()))?;
    let address = buffer.address().cast();
    Ok((buffer, address))
}
