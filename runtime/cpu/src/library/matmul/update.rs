//! Lends the matrix kernels to other routines.

use ferrax_ir::Result;

use super::blocks::Product;
use super::factor::Matrix;
use super::kernels::{Kernels, floats};
use super::lanes::LaneNumber;
use super::method::ProductMethod;

pub trait ProductFloat: LaneNumber {
    /// The fastest that this processor runs.
    fn kernels() -> &'static Kernels<Self>;

    /// `c += factor * a b`. It runs on this thread,
    /// in its floating-point mode, and cannot be stopped, so the caller cuts up long work.
    ///
    /// # Safety
    /// The blocks must have these sizes, none of them zero. `c` must be writable, have contiguous
    /// rows, and overlap neither operand.
    unsafe fn add_product(
        [a, b, c]: [Matrix<Self>; 3],
        sizes @ [rows, depth, columns]: [usize; 3],
        factor: Self,
    ) -> Result<()> {
        let (kernels, a, b, adds) = (Self::kernels(), a.into(), b.into(), Some(factor));
        let method = ProductMethod::new::<Self>(&b, sizes);
        let product =
            Product { kernels, a, b, packed: None, c, rows, depth, columns, method, adds };
        // SAFETY: the caller's promise is passed on.
        unsafe { product.compute(None) }
    }
}

impl ProductFloat for f32 {
    fn kernels() -> &'static Kernels<Self> {
        floats().0
    }
}

impl ProductFloat for f64 {
    fn kernels() -> &'static Kernels<Self> {
        floats().1
    }
}
