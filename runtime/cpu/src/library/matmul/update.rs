//! Lends the matrix kernels to routines outside this crate.

use ferrax_ir::Result;

use super::blocks::add_product;
pub use super::micro::Matrix as MatrixBlock;
use super::micro::floats;

pub trait ProductFloat: Copy {
    /// `c += factor * a b`, given `[a, b, c]` and `[rows, depth, columns]`. It runs on this thread,
    /// keeps subnormals and cannot be stopped, so the caller cuts up long work.
    ///
    /// # Safety
    /// The blocks must have these sizes, none of them zero. `c` must be writable, have contiguous
    /// rows, and overlap neither operand.
    unsafe fn add_product(
        blocks: [MatrixBlock<Self>; 3],
        sizes: [usize; 3],
        factor: Self,
    ) -> Result<()>;
}

impl ProductFloat for f32 {
    unsafe fn add_product(
        blocks: [MatrixBlock<Self>; 3],
        sizes: [usize; 3],
        factor: Self,
    ) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { add_product(floats().0, blocks, sizes, factor) }
    }
}

impl ProductFloat for f64 {
    unsafe fn add_product(
        blocks: [MatrixBlock<Self>; 3],
        sizes: [usize; 3],
        factor: Self,
    ) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { add_product(floats().1, blocks, sizes, factor) }
    }
}
