//! Which keys each block of queries sees.
//!
//! A mask or a bias usually serves many heads. So it is read once, into a summary with an entry for
//! each block and key, and each head then finds the keys that it may skip from that.

use std::ops::Range;

use ferrax_ir::{Result, UninitBuffer};

use super::heads::Stack;
use super::lanes::Real;
use super::{BLOCK, TILE};
use crate::addresses::{RawAddresses, SharedAddresses};
use crate::library::matmul::Matrix;
use crate::library::scratch;
use crate::watch::RunWatch;
use crate::workers;

/// A bias below this is most likely meant as a mask. Whether it acts as one is checked afterwards.
const FAINT: f64 = -1000.0;
/// The keys that are summarised at a time, whose entries stay in the first cache.
const STRIP: usize = 1024;
/// Elements that are worth handing to another thread.
const ELEMENTS_PER_TASK: usize = 1 << 17;

// SAFETY: it is sizes, and its methods only compute addresses.
unsafe impl<T> RawAddresses for &Stack<T> {}

/// An entry for each matrix, block and key, stored once along what is broadcast.
pub struct Summary<E> {
    _memory: UninitBuffer,
    entries: *mut E,
    /// For blocks, then for keys: 1 where they are broadcast.
    sizes: [usize; 2],
    number_of: Box<dyn Fn(usize) -> usize>,
}

impl<E: Copy> Summary<E> {
    /// `summarise` is given a block's rows, and writes an entry for each of so many columns.
    unsafe fn new<T: 'static>(
        stack: &Stack<T>,
        [queries, keys]: [usize; 2],
        watch: &RunWatch<'_>,
        summarise: unsafe fn(Matrix<T>, [usize; 2], *mut E),
    ) -> Result<Self> {
        let ((stack, number_of), first) = (stack.distinct(), stack.of(0));
        let blocks = if first.down == 0 { 1 } else { queries.div_ceil(BLOCK) };
        let keys = if first.across == 0 { 1 } else { keys };
        let count = stack.count() * blocks;
        let (memory, entries) = scratch::<E>(count * keys)?;
        let each = ELEMENTS_PER_TASK.div_ceil(BLOCK * keys);
        let shared = SharedAddresses((&stack, entries));
        workers::run(count.div_ceil(each), watch, &|task, watch| {
            let (stack, entries) = shared.get();
            for line in task * each..count.min((task + 1) * each) {
                let row = line % blocks * BLOCK;
                for key in (0..keys).step_by(STRIP) {
                    let sizes = [BLOCK.min(queries - row), STRIP.min(keys - key)];
                    let strip = stack.of(line / blocks).from(row, key);
                    // SAFETY: the strip is in the caller's operand, and its entries are this task's.
                    unsafe { summarise(strip, sizes, entries.add(line * keys + key)) };
                    watch.spend((sizes[0] * sizes[1]) as u64)?;
                }
            }
            Ok(())
        })?;
        Ok(Self { _memory: memory, entries, sizes: [blocks, keys], number_of: Box::new(number_of) })
    }

    fn line(&self, head: usize, block: usize) -> &[E] {
        let [blocks, keys] = self.sizes;
        let line = (self.number_of)(head) * blocks + block.min(blocks - 1);
        // SAFETY: `new` has written every line.
        unsafe { std::slice::from_raw_parts(self.entries.add(line * keys), keys) }
    }
}

/// Combines each of `totals` with its column's element in the first row of `from`.
#[inline(always)]
unsafe fn fold_row<T: Copy, E>(from: Matrix<T>, totals: &mut [E], combine: impl Fn(&mut E, T)) {
    let totals = totals.iter_mut().enumerate();
    // SAFETY: the caller has a column for each total. The first loop is for the vectoriser.
    unsafe {
        if from.across == 1 {
            totals.for_each(|(at, total)| combine(total, *from.start.add(at)));
        } else {
            totals.for_each(|(at, total)| combine(total, *from.from(0, at).start));
        }
    }
}

/// A bit for each row.
unsafe fn mask_bits(mask: Matrix<u8>, [rows, columns]: [usize; 2], entries: *mut u64) {
    let mut planes = [[0u8; STRIP]; BLOCK / 8];
    // SAFETY: the caller has these rows and columns, and an entry for each column.
    unsafe {
        for row in 0..if mask.down == 0 { 1 } else { rows } {
            let bit = 1 << (row % 8);
            fold_row(mask.from(row, 0), &mut planes[row / 8][..columns], |byte, flag| {
                *byte |= if flag == 0 { 0 } else { bit };
            });
        }
        for column in 0..columns.min(STRIP) {
            let bits = u64::from_le_bytes(planes.each_ref().map(|plane| plane[column]));
            entries.add(column).write(if mask.down == 0 { bits.wrapping_neg() } else { bits });
        }
    }
}

#[derive(Clone, Copy)]
pub struct BiasBounds<T> {
    greatest: T,
    /// Of the squares, so that it is zero only if all are, and NaN if any is.
    sum: T,
}

unsafe fn bias_bounds<T: Real>(
    bias: Matrix<T>,
    [rows, columns]: [usize; 2],
    to: *mut BiasBounds<T>,
) {
    let (mut greatest, mut sums) = ([T::of(f64::NEG_INFINITY); STRIP], [T::default(); STRIP]);
    // SAFETY: as for `mask_bits`.
    unsafe {
        for row in 0..if bias.down == 0 { 1 } else { rows } {
            let row = bias.from(row, 0);
            fold_row(row, &mut greatest[..columns], |most, x| {
                *most = if x > *most { x } else { *most }
            });
            fold_row(row, &mut sums[..columns], |sum, x| *sum = sum.plus(x * x));
        }
        (0..columns)
            .for_each(|at| to.add(at).write(BiasBounds { greatest: greatest[at], sum: sums[at] }));
    }
}

/// All that can hide a key from a query.
pub struct Visibility<T> {
    keys: usize,
    /// How far before and after its own position a query sees.
    band: [i64; 2],
    masks: Vec<Summary<u64>>,
    bias: Option<Summary<BiasBounds<T>>>,
    /// Whether any score is replaced.
    pub is_masked: bool,
}

/// The keys of one block of queries.
#[derive(Default)]
pub struct Sight {
    /// The keys that the band leaves.
    within: Range<usize>,
    /// For each of those, a bit for each query that sees it.
    bits: Vec<u64>,
    /// The bits of all the queries.
    everyone: u64,
    /// Tiles of keys, in order, outside which all are masked or have a faint bias.
    pub tiles: Vec<Range<usize>>,
    /// The greatest of those faint biases.
    pub faint: f64,
}

impl<T: Real> Visibility<T> {
    /// # Safety
    /// The masks and the bias must be readable, with these `[queries, keys]`.
    pub unsafe fn new(
        sizes @ [queries, keys]: [usize; 2],
        [before, after]: [i64; 2],
        masks: &[Stack<u8>],
        bias: Option<&Stack<T>>,
        watch: &RunWatch<'_>,
    ) -> Result<Self> {
        let longest = (queries + keys) as i64;
        let band = [before, after].map(|reach| reach.clamp(-longest, longest));
        let is_masked = !masks.is_empty() || band != [longest; 2];
        // For one head, a summary would cost as much as it could save.
        let is_shared =
            |bias: &&Stack<T>| bias.of(0).down == 0 || bias.distinct().0.count() < bias.count();
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let masks = masks.iter().map(|mask| Summary::new(mask, sizes, watch, mask_bits));
            let bias =
                bias.filter(is_shared).map(|bias| Summary::new(bias, sizes, watch, bias_bounds));
            Ok(Self {
                keys,
                band,
                masks: masks.collect::<Result<_>>()?,
                bias: bias.transpose()?,
                is_masked,
            })
        }
    }

    /// Fills in what the queries `rows` of `head` see.
    pub fn look(&self, head: usize, rows: Range<usize>, sight: &mut Sight) {
        let ([before, after], first, block) = (self.band, rows.start as i64, rows.start / BLOCK);
        let key = |position: i64| position.clamp(0, self.keys as i64) as usize;
        let within = key(first - before)..key((rows.end as i64 + after).max(first - before));
        let below =
            |query: i64| u64::MAX.unbounded_shl((query - first).clamp(0, 64) as u32) ^ u64::MAX;
        sight.everyone = below(rows.end as i64);
        sight.bits.clear();
        sight.bits.resize(within.len(), sight.everyone);
        // Only keys near the ends of the band are hidden from some queries.
        let near = BLOCK.min(within.len());
        for at in (0..near).chain(near.max(within.len() - near)..within.len()) {
            let key = (within.start + at) as i64;
            sight.bits[at] &= below(key + before + 1) & !below(key - after);
        }
        for mask in &self.masks {
            match mask.line(head, block) {
                [all] => sight.bits.iter_mut().for_each(|bits| *bits &= all),
                line => sight.bits.iter_mut().zip(&line[within.clone()]).for_each(|(a, b)| *a &= b),
            }
        }

        let bias = self.bias.as_ref().map(|bias| bias.line(head, block));
        sight.faint = f64::NEG_INFINITY;
        let mut is_skipped = |key: &usize| {
            let bounds = bias.map(|line| line[(*key).min(line.len() - 1)]);
            let faint = bounds.filter(|x| x.greatest.into() < FAINT && !x.sum.into().is_nan());
            faint.inspect(|x| sight.faint = sight.faint.max(x.greatest.into()));
            faint.is_some() || sight.bits[key - within.start] == 0
        };
        sight.tiles.clear();
        let mut next = within.start;
        while let Some(start) = (next..within.end).find(|key| !is_skipped(key)) {
            next = within.end.min(start + TILE);
            let last = (start..next).rfind(|key| !is_skipped(key)).unwrap_or(start);
            sight.tiles.push(start..last + 1);
        }
        sight.within = within;
    }

    /// Whether the bias of `head` is known to be zero for these keys and the block of `row`.
    pub fn is_unbiased(&self, head: usize, row: usize, keys: Range<usize>) -> bool {
        self.bias.as_ref().is_some_and(|bias| {
            let line = bias.line(head, row / BLOCK);
            line.get(keys).unwrap_or(line).iter().all(|x| x.sum == T::default())
        })
    }

    /// The tiles of keys that `sight` leaves out.
    pub fn skipped(&self, sight: &Sight) -> Vec<Range<usize>> {
        let starts = [0].into_iter().chain(sight.tiles.iter().map(|tile| tile.end));
        let ends = sight.tiles.iter().map(|tile| tile.start).chain([self.keys]);
        let cut = |(start, end): (usize, usize)| {
            (start..end).step_by(TILE).map(move |at| at..(at + TILE).min(end))
        };
        starts.zip(ends).flat_map(cut).collect()
    }
}

impl Sight {
    /// The bits of a tile of keys, or `None` if all are set. They may be put in `room`.
    pub fn seen<'a>(&'a self, keys: Range<usize>, room: &'a mut [u64; TILE]) -> Option<&'a [u64]> {
        let of = |key: usize| key.wrapping_sub(self.within.start);
        if let Some(bits) = self.bits.get(of(keys.start)..of(keys.end)) {
            return (bits.iter().fold(u64::MAX, |all, x| all & x) != self.everyone).then_some(bits);
        }
        let room = &mut room[..keys.len()];
        room.iter_mut().zip(keys).for_each(|(x, key)| *x = *self.bits.get(of(key)).unwrap_or(&0));
        Some(room)
    }
}
