//! Stable sorting of several arrays by some of them.
//!
//! Each key becomes unsigned integers with the same order. A line's positions are sorted stably by
//! one of those after another, from the least significant, and then all operands are gathered.
//!
//! Threads take whole lines. If there are too few, each takes a range of values of a line instead: it
//! picks those out, and knows from how many are less where they go. A stable sort has only one result,
//! so the ranges may depend on the number of threads.

use std::ops::{Range, RangeInclusive};
use std::{mem, slice};

use ferrax_ir::{DType, Kinds, Number, Result};

use super::{LibraryOperand, in_pieces, scratch};
use crate::addresses::SharedAddresses;
use crate::watch::RunWatch;
use crate::workers;

/// Sorting this many outweighs handing a task to a worker.
const ELEMENTS_PER_TASK: usize = 1 << 11;
/// Counting passes beat comparisons from this many elements for each byte of the key.
const RADIX_LENGTH_PER_BYTE: usize = 64;
/// Every thread that shares a line reads all of it, which pays only so far.
const LEAST_SHARE: usize = 1 << 13;
const MOST_SHARES: usize = 8;
/// Enough to make shares equal within a few percent.
const SAMPLES: usize = 1 << 10;

trait RankWord: Copy + Ord + Into<u64> {
    fn truncate(bits: u64) -> Self;
}

impl RankWord for u32 {
    fn truncate(bits: u64) -> Self {
        bits as u32
    }
}

impl RankWord for u64 {
    fn truncate(bits: u64) -> Self {
        bits
    }
}

#[derive(Clone, Copy)]
struct SortRecord<W> {
    rank: W,
    position: W,
}

/// # Safety
/// The operands must be readable and have one shape. Each of `outs` must be writable for a dense
/// array like its operand, and overlap nothing else.
pub unsafe fn sort(
    operands: &[LibraryOperand<'_>],
    outs: &[*mut u8],
    axis: usize,
    keys: usize,
    watch: &RunWatch<'_>,
) -> Result<()> {
    let Some(first) = operands.first().filter(|first| first.elements() > 0) else { return Ok(()) };
    let length = first.sizes[axis];
    let (lines, lines_per_task) = (first.elements() / length, ELEMENTS_PER_TASK.div_ceil(length));
    let is_narrow = length <= u32::MAX as usize
        && operands[..keys].iter().all(|key| key.dtype.parts().0.bytes() <= 4);
    let sort_lines = if is_narrow { sort_lines::<u32> } else { sort_lines::<u64> };
    let shares = (workers::count() / lines).min(length / LEAST_SHARE).clamp(1, MOST_SHARES);
    let shared = SharedAddresses((operands, outs));
    workers::run(lines.div_ceil(lines_per_task) * shares, watch, &|task, watch| {
        let ((operands, outs), (task, share)) = (shared.get(), (task / shares, task % shares));
        let lines = task * lines_per_task..lines.min((task + 1) * lines_per_task);
        // SAFETY: the caller vouches for the arrays, and no other task has this share of these lines.
        unsafe { sort_lines(operands, outs, axis, keys, lines, [share, shares], watch) }
    })
}

/// One real part of a key, along one line.
struct KeyLine {
    source: *const u8,
    step: isize,
    bytes: usize,
    order: KeyOrder,
}

impl KeyLine {
    fn new(key: &LibraryOperand<'_>, axis: usize, line: usize, part: usize) -> Self {
        let ((source, step), dtype) = (line_of(key, axis, line), key.dtype.parts().0);
        let source = source.wrapping_add(part * dtype.bytes());
        Self { source, step, bytes: dtype.bytes(), order: KeyOrder::of(dtype) }
    }

    /// # Safety
    /// `position` must be less than the line's length.
    #[inline(always)]
    unsafe fn rank(&self, position: usize) -> u64 {
        // SAFETY: the caller's promise.
        self.order
            .rank(unsafe { read(self.source.offset(position as isize * self.step), self.bytes) })
    }

    /// The ranks of one of several shares, which are disjoint and hold every rank between them.
    ///
    /// # Safety
    /// `length` must be the line's.
    unsafe fn share(&self, length: usize, [share, shares]: [usize; 2]) -> RangeInclusive<u64> {
        // SAFETY: the positions are less than the length.
        let sample = |at: usize| unsafe { self.rank(at * length / SAMPLES) };
        let mut samples: [u64; SAMPLES] = std::array::from_fn(sample);
        let mut first = |share: usize| match share {
            0 => 0,
            _ => (*samples.select_nth_unstable(share * SAMPLES / shares).1).max(1),
        };
        first(share)..=if share + 1 == shares { u64::MAX } else { first(share + 1) - 1 }
    }
}

/// The address of a line, and its step in bytes.
fn line_of(x: &LibraryOperand<'_>, axis: usize, line: usize) -> (*const u8, isize) {
    let item = x.dtype.bytes() as isize;
    (x.address.wrapping_offset(x.line_offset(axis, line) * item), x.strides[axis] * item)
}

unsafe fn sort_lines<W: RankWord>(
    operands: &[LibraryOperand<'_>],
    outs: &[*mut u8],
    axis: usize,
    keys: usize,
    lines: Range<usize>,
    share: [usize; 2],
    watch: &RunWatch<'_>,
) -> Result<()> {
    let (length, inner) = (operands[0].sizes[axis], operands[0].inner(axis));
    // A share touches only as much of this as it needs.
    let (_memory, start) = scratch::<SortRecord<W>>(2 * length)?;
    for line in lines {
        let record = |rank: u64, position: usize| SortRecord {
            rank: W::truncate(rank),
            position: W::truncate(position as u64),
        };
        let (leading, mut less, mut count) = (KeyLine::new(&operands[0], axis, line, 0), 0, 0);
        // SAFETY: `count` never passes `i`, and the items are written before they are viewed.
        let (mut items, mut spare) = unsafe {
            let (least, most) =
                if share[1] == 1 { 0..=u64::MAX } else { leading.share(length, share) }
                    .into_inner();
            in_pieces(length, 16, watch, |i| {
                let rank = leading.rank(i);
                start.add(count).write(record(rank, i));
                count += usize::from((least <= rank) & (rank <= most));
                less += usize::from(rank < least);
            })?;
            in_pieces(count, 4, watch, |i| start.add(count + i).write(record(0, 0)))?;
            slice::from_raw_parts_mut(start, 2 * count).split_at_mut(count)
        };
        let is_ranked = keys == 1 && operands[0].dtype.parts().1 == 1;
        for key in operands[..keys].iter().rev() {
            for part in (0..key.dtype.parts().1).rev() {
                let key = KeyLine::new(key, axis, line, part);
                if !is_ranked {
                    in_pieces(count, 16, watch, |i| {
                        // SAFETY: positions are less than the line's length.
                        let rank = unsafe { key.rank(items[i].position.into() as usize) };
                        items[i].rank = W::truncate(rank);
                    })?;
                }
                if count < RADIX_LENGTH_PER_BYTE * key.bytes {
                    items.sort_by_key(|item| item.rank);
                    watch.spend(64 * count as u64)?;
                    continue;
                }
                for byte in 0..key.bytes {
                    if distribute(items, spare, 8 * byte, watch)? {
                        mem::swap(&mut items, &mut spare);
                    }
                }
            }
        }
        for (operand, out) in operands.iter().zip(outs) {
            let ((source, step), bytes) = (line_of(operand, axis, line), operand.dtype.bytes());
            let target =
                out.wrapping_add(((line / inner * length + less) * inner + line % inner) * bytes);
            // SAFETY: both lines have `length` elements of this size, and shares take turns in the result.
            in_pieces(count, 16, watch, |i| unsafe {
                copy(
                    source.offset(items[i].position.into() as isize * step),
                    target.add(i * inner * bytes),
                    bytes,
                );
            })?;
        }
    }
    Ok(())
}

/// One counting pass. Returns false, having moved nothing, if all items have the same digit.
fn distribute<W: RankWord>(
    items: &[SortRecord<W>],
    sorted: &mut [SortRecord<W>],
    shift: usize,
    watch: &RunWatch<'_>,
) -> Result<bool> {
    let digit = |i: usize| usize::from((items[i].rank.into() >> shift) as u8);
    let mut places = [0; 256];
    in_pieces(items.len(), 4, watch, |i| places[digit(i)] += 1)?;
    if places[digit(0)] == items.len() {
        return Ok(false);
    }
    places.iter_mut().fold(0, |start, count| start + mem::replace(count, start));
    in_pieces(items.len(), 16, watch, |i| {
        let place = &mut places[digit(i)];
        sorted[*place] = items[i];
        *place += 1;
    })?;
    Ok(true)
}

#[derive(Clone, Copy)]
enum KeyOrder {
    Integer { sign: u64 },
    Float { sign: u64, extreme: u64 },
}

impl KeyOrder {
    fn of(dtype: DType) -> Self {
        let sign = 1 << (8 * dtype.bytes() - 1);
        if dtype.is(Kinds::FLOAT) {
            Self::Float {
                sign,
                extreme: Number::Float(dtype.float_extreme()).to_bits(dtype) as u64,
            }
        } else {
            Self::Integer { sign: if dtype.is(Kinds::SIGNED) { sign } else { 0 } }
        }
    }

    #[inline(always)]
    fn rank(self, bits: u64) -> u64 {
        match self {
            Self::Integer { sign } => bits ^ sign,
            Self::Float { sign, extreme } => {
                let magnitude = bits & !sign;
                let number = std::hint::select_unpredictable(
                    bits < sign,
                    sign + magnitude,
                    sign - magnitude,
                );
                if magnitude > extreme { sign | (sign - 1) } else { number }
            }
        }
    }
}

#[inline(always)]
unsafe fn read(source: *const u8, bytes: usize) -> u64 {
    // SAFETY: the caller's address holds an aligned scalar of this size.
    unsafe {
        match bytes {
            1 => source.read().into(),
            2 => source.cast::<u16>().read().into(),
            4 => source.cast::<u32>().read().into(),
            _ => source.cast::<u64>().read(),
        }
    }
}

/// Fixed sizes become single moves.
#[inline(always)]
unsafe fn copy(source: *const u8, target: *mut u8, bytes: usize) {
    // SAFETY: the caller's addresses hold distinct elements of this size.
    unsafe {
        match bytes {
            4 => target.copy_from_nonoverlapping(source, 4),
            8 => target.copy_from_nonoverlapping(source, 8),
            _ => target.copy_from_nonoverlapping(source, bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{KernelRandom, watch};

    #[test]
    fn agrees_with_a_stable_sort_by_two_keys() {
        let mut random = KernelRandom(1);
        let floats = [
            f64::NAN,
            -f64::NAN,
            0.0,
            -0.0,
            f64::INFINITY,
            f64::NEG_INFINITY,
            1.5,
            -1.5,
            -1e300,
            3e-7,
        ];
        for (length, lines) in [(1, 3), (9, 700), (300, 5), (2500, 3)] {
            let count = length * lines;
            let first: Vec<i8> = (0..count).map(|_| random.pick(&[-128, -1, 0, 5, 127])).collect();
            let second: Vec<f64> = (0..count).map(|_| random.pick(&floats)).collect();
            let tags: Vec<u32> = (0..count as u32).collect();
            let (sizes, strides) = ([length, lines], [1, length as isize]);
            let view = |address: *const u8, dtype| LibraryOperand {
                address: address.cast_mut(),
                dtype,
                sizes: &sizes,
                strides: &strides,
            };
            let operands = [
                view(first.as_ptr().cast(), DType::I8),
                view(second.as_ptr().cast(), DType::F64),
                view(tags.as_ptr().cast(), DType::U32),
            ];
            let mut out = (first.clone(), second.clone(), tags.clone());
            let outs =
                [out.0.as_mut_ptr().cast(), out.1.as_mut_ptr().cast(), out.2.as_mut_ptr().cast()];
            // SAFETY: all six vectors have `count` elements.
            unsafe { sort(&operands, &outs, 0, 2, &watch()).unwrap() };
            for line in 0..lines {
                let mut expected: Vec<usize> = (line * length..(line + 1) * length).collect();
                expected.sort_by(|&i, &j| {
                    let (x, y) = (second[i], second[j]);
                    first[i]
                        .cmp(&first[j])
                        .then(x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan())))
                });
                for (i, from) in expected.into_iter().enumerate() {
                    let at = i * lines + line;
                    assert_eq!(
                        (out.0[at], out.1[at].to_bits(), out.2[at]),
                        (first[from], second[from].to_bits(), tags[from])
                    );
                }
            }
        }
    }

    #[test]
    fn complex_numbers_sort_by_real_then_imaginary_part() {
        let x = [[2.0f32, -1.0], [1.0, 5.0], [2.0, -3.0], [-4.0, 0.0]];
        let mut out = x;
        let view = LibraryOperand {
            address: x.as_ptr().cast_mut().cast(),
            dtype: DType::C64,
            sizes: &[4],
            strides: &[1],
        };
        // SAFETY: both arrays have four elements.
        unsafe { sort(&[view], &[out.as_mut_ptr().cast()], 0, 1, &watch()).unwrap() };
        assert_eq!(out, [[-4.0, 0.0], [1.0, 5.0], [2.0, -3.0], [2.0, -1.0]]);
    }
}
