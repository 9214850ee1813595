//! Running totals along an axis.

use std::sync::OnceLock;

use ferrax_ir::Combine;
use ferrax_ir::{DType, Result, bail};
use half::{bf16, f16};

use super::{LibraryOperand, in_pieces};
use crate::addresses::SharedAddresses;
use crate::watch::RunWatch;
use crate::workers;

/// The most lines that advance together.
const WIDTH: usize = 256;
const ELEMENTS_PER_TASK: usize = 1 << 14;
/// A single line of several such blocks is summed by blocks, which threads can share.
const BLOCK: usize = 1 << 15;

/// Neighbouring lines, whose results lie side by side. Steps are in elements.
struct Strip {
    source: *const u8,
    source_step: isize,
    source_across: isize,
    target: *mut u8,
    target_step: isize,
    length: usize,
    width: usize,
    /// Whether it is all of the array.
    is_alone: bool,
}

type StripScan = unsafe fn(&Strip, &RunWatch<'_>) -> Result<()>;

/// # Safety
/// `x` must be readable, and `out` writable for a dense array of its shape and dtype.
pub unsafe fn cumulative(
    x: &LibraryOperand<'_>,
    out: *mut u8,
    axis: usize,
    combine: Combine,
    reverse: bool,
    watch: &RunWatch<'_>,
) -> Result<()> {
    if x.elements() == 0 {
        return Ok(());
    }
    let scan = scan_for(x.dtype, combine)?;
    let (length, inner, item) = (x.sizes[axis], x.inner(axis), x.dtype.bytes() as isize);
    let last = x.sizes.len() - 1;
    let row = if axis == last { 1 } else { x.sizes[last] };
    let (strips_per_row, rows) = (row.div_ceil(WIDTH), x.elements() / length / row);
    let strips = rows * strips_per_row;
    let strips_per_task = ELEMENTS_PER_TASK.div_ceil(length * row.min(WIDTH));
    let (first, direction) = if reverse { (length - 1, -1) } else { (0, 1) };
    let shared = SharedAddresses((*x, out));
    workers::run(strips.div_ceil(strips_per_task), watch, &|task, watch| {
        let (x, out) = shared.get();
        for strip in task * strips_per_task..strips.min((task + 1) * strips_per_task) {
            let column = strip % strips_per_row * WIDTH;
            let line = strip / strips_per_row * row + column;
            let source = x.line_offset(axis, line) + first as isize * x.strides[axis];
            let target = (line / inner * length + first) * inner + line % inner;
            let strip = Strip {
                source: x.address.wrapping_offset(source * item),
                source_step: direction * x.strides[axis],
                source_across: x.strides[last],
                target: out.wrapping_offset(target as isize * item),
                target_step: direction * inner as isize,
                length,
                width: WIDTH.min(row - column),
                is_alone: strips == 1,
            };
            // SAFETY: the strip lies inside both arrays, and no other task has it.
            unsafe { scan(&strip, watch)? };
        }
        Ok(())
    })
}

#[inline(always)]
unsafe fn scan<T: Copy, Total: Copy>(
    strip: &Strip,
    watch: &RunWatch<'_>,
    widen: impl Fn(T) -> Total,
    combine: impl Fn(Total, Total) -> Total,
    narrow: impl Fn(Total) -> T,
) -> Result<()> {
    let &Strip { source, source_step, source_across, target, target_step, length, width, .. } =
        strip;
    let (source, target) = (source.cast::<T>(), target.cast::<T>());
    // SAFETY: the caller's strip holds `length` by `width` elements of `T`.
    let read = |i: usize, j: usize| unsafe {
        widen(*source.offset(i as isize * source_step + j as isize * source_across))
    };
    // SAFETY: as above.
    let write = |i: usize, j: usize, total| unsafe {
        *target.offset(i as isize * target_step).add(j) = narrow(total)
    };
    let mut total = read(0, 0);
    if width == 1 {
        write(0, 0, total);
        return in_pieces(length - 1, 8, watch, |i| {
            total = combine(total, read(i + 1, 0));
            write(i + 1, 0, total);
        });
    }
    let totals = &mut [total; WIDTH][..width];
    for (j, total) in totals.iter_mut().enumerate() {
        *total = read(0, j);
        write(0, j, *total);
    }
    in_pieces(length - 1, 4 * width as u64, watch, |i| {
        for (j, total) in totals.iter_mut().enumerate() {
            *total = combine(*total, read(i + 1, j));
            write(i + 1, j, *total);
        }
    })
}

/// As [`scan`], for sums. A long line takes two passes: for the totals of its blocks, and then within them.
#[inline(always)]
unsafe fn sum<T: Copy, Total: Copy + Send + Sync>(
    strip: &Strip,
    watch: &RunWatch<'_>,
    widen: impl Fn(T) -> Total + Sync,
    add: impl Fn(Total, Total) -> Total + Sync,
    narrow: impl Fn(Total) -> T + Sync,
) -> Result<()> {
    /// Enough separate sums that none waits for its last addition.
    const SUMS: usize = 16;
    let &Strip { source_step, target_step, length, .. } = strip;
    if !strip.is_alone || strip.width > 1 || length < 4 * BLOCK {
        // SAFETY: the caller's promise is passed on.
        return unsafe { scan(strip, watch, widen, add, narrow) };
    }
    let (source, target) =
        (SharedAddresses(strip.source.cast_mut()), SharedAddresses(strip.target));
    // SAFETY: the caller's strip holds `length` elements of `T`.
    let read =
        |i: usize| unsafe { widen(*source.get().cast::<T>().offset(i as isize * source_step)) };
    let blocks = length.div_ceil(BLOCK);
    let totals: Vec<_> = (1..blocks).map(|_| OnceLock::new()).collect();
    workers::run(blocks - 1, watch, &|block, watch| {
        let mut sums: [Total; SUMS] = std::array::from_fn(|j| read(block * BLOCK + j));
        for i in (block * BLOCK..(block + 1) * BLOCK).step_by(SUMS).skip(1) {
            sums.iter_mut().enumerate().for_each(|(j, sum)| *sum = add(*sum, read(i + j)));
        }
        totals[block].get_or_init(|| sums[1..].iter().copied().fold(sums[0], &add));
        watch.spend(2 * BLOCK as u64)
    })?;
    let mut totals: Vec<Total> = totals.into_iter().filter_map(OnceLock::into_inner).collect();
    (1..totals.len()).for_each(|block| totals[block] = add(totals[block - 1], totals[block]));
    workers::run(blocks, watch, &|block, watch| {
        let (first, target) = (block * BLOCK, target.get().cast::<T>());
        let mut total = block.checked_sub(1).map_or(read(0), |last| add(totals[last], read(first)));
        // SAFETY: as above, and no other task has this block.
        let write =
            |i: usize, total| unsafe { *target.offset(i as isize * target_step) = narrow(total) };
        write(first, total);
        for i in first + 1..length.min(first + BLOCK) {
            total = add(total, read(i));
            write(i, total);
        }
        watch.spend(8 * BLOCK as u64)
    })
}

/// Sums of narrower floats run in `f64`, so that long ones do not stall.
fn scan_for(dtype: DType, combine: Combine) -> Result<StripScan> {
    use Combine::*;
    macro_rules! of {
        ($scan:ident: $widen:expr, $combine:expr, $narrow:expr) => {
            // SAFETY: a `StripScan` is called with a valid strip of the dtype that it was chosen for.
            |strip, watch| unsafe { $scan(strip, watch, $widen, $combine, $narrow) }
        };
        ($widen:expr, $combine:expr, $narrow:expr) => {
            of!(scan: $widen, $combine, $narrow)
        };
    }
    macro_rules! integer {
        ($ordered:ty, $unsigned:ty) => {
            match combine {
                Add => of!(sum: |x| x, <$unsigned>::wrapping_add, |x| x),
                Mul => of!(|x| x, <$unsigned>::wrapping_mul, |x| x),
                Max => of!(|x| x, <$ordered>::max, |x| x),
                Min => of!(|x| x, <$ordered>::min, |x| x),
            }
        };
    }
    macro_rules! float {
        ($stored:ty, $product:ty, $narrow:expr) => {
            match combine {
                Add => of!(sum: <f64 as From<$stored>>::from, |x, y| x + y, |x| $narrow(x as $product)),
                Mul => of!(<$product as From<$stored>>::from, |x, y| x * y, $narrow),
                Max => of!(
                    <$product as From<$stored>>::from,
                    |x, y| if stays!(y, x, x) { x } else { y },
                    $narrow
                ),
                Min => of!(
                    <$product as From<$stored>>::from,
                    |x, y| if stays!(x, y, x) { x } else { y },
                    $narrow
                ),
            }
        };
    }
    macro_rules! stays {
        ($low:ident, $high:ident, $total:ident) => {
            $low < $high || $total.is_nan() || ($low == $high && $low.is_sign_negative())
        };
    }
    macro_rules! complex {
        ($part:ty) => {
            match combine {
                Add => {
                    of!(sum: |x: [$part; 2]| x.map(f64::from), |[a, b], [c, d]| [a + c, b + d], |x| x
                        .map(|x| x as $part))
                }
                Mul => {
                    of!(|x: [$part; 2]| x, |[a, b], [c, d]| [a * c - b * d, a * d + b * c], |x| x)
                }
                Max | Min => bail!(Type, "complex numbers have no running maximum or minimum."),
            }
        };
    }
    Ok(match dtype {
        DType::Bool | DType::U8 => integer!(u8, u8),
        DType::U16 => integer!(u16, u16),
        DType::U32 => integer!(u32, u32),
        DType::U64 => integer!(u64, u64),
        DType::I8 => integer!(i8, u8),
        DType::I16 => integer!(i16, u16),
        DType::I32 => integer!(i32, u32),
        DType::I64 => integer!(i64, u64),
        DType::BF16 => float!(bf16, f32, bf16::from_f32),
        DType::F16 => float!(f16, f32, f16::from_f32),
        DType::F32 => float!(f32, f32, std::convert::identity),
        DType::F64 => float!(f64, f64, std::convert::identity),
        DType::C64 => complex!(f32),
        DType::C128 => complex!(f64),
        DType::Key | DType::Float0 | DType::F8E4M3FN | DType::F8E5M2 => {
            bail!(Type, "{dtype} has no running totals.")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::watch;

    fn run<T: Copy>(
        x: &[T],
        dtype: DType,
        shape: (&[usize], &[isize]),
        axis: usize,
        how: (Combine, bool),
    ) -> Vec<T> {
        let view = LibraryOperand {
            address: x.as_ptr().cast_mut().cast(),
            dtype,
            sizes: shape.0,
            strides: shape.1,
        };
        let mut out = vec![x[0]; view.elements()];
        // SAFETY: the tests' strides stay inside `x`.
        unsafe {
            cumulative(&view, out.as_mut_ptr().cast(), axis, how.0, how.1, &watch()).unwrap()
        };
        out
    }

    #[test]
    fn every_axis_of_a_transposed_array_in_both_directions() {
        let (sizes, strides, dense) = ([7, 30, 300], [1, 2100, 7], [9000, 300, 1]);
        let x: Vec<i32> = (0..63_000).map(|i| i * 37 % 101 - 50).collect();
        for (axis, reverse) in (0..3).flat_map(|axis| [(axis, false), (axis, true)]) {
            let out = run(&x, DType::I32, (&sizes, &strides), axis, (Combine::Add, reverse));
            for (position, &total) in out.iter().enumerate() {
                let index = position / dense[axis] % sizes[axis];
                let before = match reverse {
                    false if index > 0 => out[position - dense[axis]],
                    true if index + 1 < sizes[axis] => out[position + dense[axis]],
                    _ => 0,
                };
                assert_eq!(
                    total,
                    before + x[crate::library::offset_of(position, &sizes, &strides) as usize]
                );
            }
        }
    }

    #[test]
    fn a_long_sum_does_not_drift() {
        let out = run(&[0.1f32], DType::F32, (&[1_000_000], &[0]), 0, (Combine::Add, false));
        assert_eq!(out[999_999], 100_000.0);
    }

    #[test]
    fn extremes_keep_nan_and_order_zeros() {
        let bits = |x: &[f32]| x.iter().map(|x| x.to_bits()).collect::<Vec<_>>();
        let extremes =
            |x: [f32; 5], combine| bits(&run(&x, DType::F32, (&[5], &[1]), 0, (combine, false)));
        let nan = f32::NAN;
        assert_eq!(
            extremes([-0.0, 0.0, -0.0, nan, 1.0], Combine::Max),
            bits(&[-0.0, 0.0, 0.0, nan, nan])
        );
        assert_eq!(
            extremes([0.0, -0.0, 0.0, nan, -1.0], Combine::Min),
            bits(&[0.0, -0.0, -0.0, nan, nan])
        );
    }
}
