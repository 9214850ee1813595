//! The CPU's matrix kernels, for routines that work on blocks of their own memory.

use ferrax_cpu::{Block, Real};
use ferrax_ir::{Result, ensure};
use ndarray::{ArrayView2, ArrayViewMut2};

/// `c += factor * a b`, on this thread and without a pause. The rows of `c` must be contiguous.
///
/// ```
/// use ndarray::{array, s};
///
/// let (a, mut c) = (array![[1.0f32, 2.0]], array![[9.0, 9.0, 9.0], [9.0, 9.0, 9.0]]);
/// ferrax_runtime::add_product(c.slice_mut(s![.., 1..]), -2.0, a.t(), a.view())?;
/// assert_eq!(c, array![[9.0, 7.0, 5.0], [9.0, 5.0, 1.0]]);
/// # Ok::<(), ferrax_runtime::ir::Error>(())
/// ```
pub fn add_product<T: Real>(
    mut c: ArrayViewMut2<'_, T>,
    factor: T,
    a: ArrayView2<'_, T>,
    b: ArrayView2<'_, T>,
) -> Result<()> {
    let sizes @ [rows, depth, columns] = [a.nrows(), a.ncols(), b.ncols()];
    if sizes.contains(&0) {
        return Ok(());
    }
    ensure!(
        c.dim() == (rows, columns) && b.nrows() == depth && (columns == 1 || c.strides()[1] == 1),
        Value,
        "a product needs blocks of matching sizes, and a result with contiguous rows."
    );
    let operand = |x: ArrayView2<'_, T>| Block {
        start: x.as_ptr().cast_mut(),
        down: x.strides()[0],
        across: x.strides()[1],
    };
    let result = Block { start: c.as_mut_ptr(), down: c.strides()[0], across: 1 };
    // SAFETY: the sizes have been checked, and `c` is borrowed exclusively.
    unsafe { T::add_product([operand(a), operand(b), result], sizes, factor) }
}
