//! Matrix products. Four types have kernels, and complex ones are rewritten in terms of them.

mod blocks;
mod factor;
mod kernels;
mod lanes;
mod method;
mod micro;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod panels;
mod room;
mod tasks;
#[cfg(test)]
mod tests;
mod update;

use std::ops::Neg;

use ferrax_ir::row_major;
use ferrax_ir::{DType, Result, bail};

pub use self::factor::Matrix;
pub use self::kernels::Kernels;
pub use self::lanes::{LaneNumber, Lanes, MOST_LANES};
pub use self::micro::{opaque, prefetch};
pub use self::panels::Panels;
pub use self::room::{Purpose, Room};
use self::tasks::multiply;
pub use self::update::ProductFloat;
use super::{Epilogue, LibraryOperand, scratch};
use crate::watch::RunWatch;

/// `[batch.., m, k]` times `[batch.., k, n]`.
///
/// # Safety
/// The operands must be readable, with those shapes and one dtype, where a half float counts as
/// `float32`. `out` must be writable for a dense `[batch.., m, n]` of that dtype, and overlap neither.
/// Only a real product can have an `epilogue`, which must be its own.
pub unsafe fn matmul(
    a: &LibraryOperand<'_>,
    b: &LibraryOperand<'_>,
    out: *mut u8,
    epilogue: Option<&Epilogue<'_>>,
    watch: &RunWatch<'_>,
) -> Result<()> {
    let last = a.sizes.len() - 1;
    let results = a.sizes[..last].iter().product::<usize>() * b.sizes[last];
    let dtype = if matches!(a.dtype, DType::BF16 | DType::F16) { DType::F32 } else { a.dtype };
    let (singles, doubles) = kernels::floats();
    // SAFETY: the caller's promise is passed on with the type that the dtype is stored as.
    // Wrapping sums and products have the same low bits, whatever the sign.
    unsafe {
        if results == 0 || a.sizes[last] == 0 {
            out.write_bytes(0, results * dtype.bytes());
            return epilogue.map_or(Ok(()), |epilogue| epilogue.all(watch));
        }
        match dtype {
            DType::F32 => multiply(singles, a, b, out.cast(), epilogue, watch),
            DType::F64 => multiply(doubles, a, b, out.cast(), epilogue, watch),
            DType::I32 | DType::U32 => {
                multiply(kernels::integers(), a, b, out.cast(), epilogue, watch)
            }
            DType::I64 | DType::U64 => multiply(&kernels::U64, a, b, out.cast(), epilogue, watch),
            DType::C64 => complex(singles, a, b, out.cast(), watch),
            DType::C128 => complex(doubles, a, b, out.cast(), watch),
            dtype => bail!(Type, "matmul does not accept {dtype}."),
        }
    }
}

/// The sizes and strides of a dense copy that stores a broadcast batch axis once, and whose
/// matrices are larger by `factors`.
struct Copied {
    stored: Vec<usize>,
    sizes: Vec<usize>,
    strides: Vec<isize>,
}

impl Copied {
    fn of(x: &LibraryOperand<'_>, factors: [usize; 2]) -> Self {
        let rank = x.sizes.len() - 2;
        let is_repeated = |axis: usize| axis < rank && x.strides[axis] == 0;
        let stored: Vec<_> =
            (0..rank + 2).map(|axis| if is_repeated(axis) { 1 } else { x.sizes[axis] }).collect();
        let enlarged = |sizes: &[usize]| {
            [&sizes[..rank], &[sizes[rank] * factors[0], sizes[rank + 1] * factors[1]]].concat()
        };
        let dense = row_major(&enlarged(&stored));
        let strides =
            (0..rank + 2).map(|axis| if is_repeated(axis) { 0 } else { dense[axis] }).collect();
        Self { stored, sizes: enlarged(x.sizes), strides }
    }

    fn source<'a>(&'a self, x: &LibraryOperand<'a>) -> LibraryOperand<'a> {
        LibraryOperand { sizes: &self.stored, ..*x }
    }

    /// `multiply` takes the type from its kernels, so the dtype is left as it was.
    fn at<'a, T>(&'a self, address: *mut T, x: &LibraryOperand<'_>) -> LibraryOperand<'a> {
        LibraryOperand {
            address: address.cast(),
            dtype: x.dtype,
            sizes: &self.sizes,
            strides: &self.strides,
        }
    }
}

/// A row of parts `[x, y]` times the real matrix `[[u, v], [-v, u]]` is `(x + iy)(u + iv)`.
unsafe fn complex<T: LaneNumber + Neg<Output = T>>(
    kernels: &'static Kernels<T>,
    a: &LibraryOperand<'_>,
    b: &LibraryOperand<'_>,
    out: *mut T,
    watch: &RunWatch<'_>,
) -> Result<()> {
    let (left, right) = (Copied::of(a, [1, 2]), Copied::of(b, [2, 2]));
    let (_left_memory, rows) = scratch::<[T; 2]>(left.source(a).elements())?;
    let (_right_memory, squares) = scratch::<[T; 2]>(2 * right.source(b).elements())?;
    let (depth, columns) = (a.sizes[a.sizes.len() - 1], b.sizes[b.sizes.len() - 1]);
    // SAFETY: the operands hold pairs of `T`, and the copies were sized for what is written.
    unsafe {
        left.source(a)
            .for_each(watch, |i, j, element| *rows.add(i * depth + j) = *element.cast())?;
        right.source(b).for_each(watch, |i, j, element| {
            let ([u, v], top) = (*element.cast::<[T; 2]>(), squares.add(2 * i * columns + j));
            (*top, *top.add(columns)) = ([u, v], [-v, u]);
        })?;
        multiply(kernels, &left.at(rows, a), &right.at(squares, b), out, None, watch)
    }
}
