//! Loop scheduling: chooses the loops of a nest. Axes are collapsed, unrolled, interchanged, tiled and
//! vectorized, and long sums are blocked and split.
//!
//! ```text
//! stage y[i,j,k] = x[i,j,k] * w[k]     =>     lanes ij in 0..5000:
//!   over [100, 50, 3]                           k = 0, 1 and 2, unrolled
//! ```

use ferrax_ir::{Combine, Kinds, Target};

use crate::group::reduced;
use crate::kernel::Address;
use crate::linear::stride;
use crate::stage::{ComputeStage, POSITION, SHORT};
use crate::teams::{cover_finely, reduction_chunk};

/// No loop is longer than this unless one axis is, so that indices fit 32 bits with room to spare.
pub const LONGEST_LOOP: usize = 1 << 30;
/// The most instructions that unrolling may produce, which bounds the time to compile, and the most
/// copies of a body, which is about as many as there are vector registers.
const UNROLLED_LENGTH: usize = 1600;
const MOST_COPIES: usize = 16;
/// How many terms are added up before their total joins the others, in a vector or a plain loop.
/// Rounding errors grow with the terms in one accumulator, and a vector loop has some dozens of those.
const VECTOR_BLOCK: usize = 4096;
const PLAIN_BLOCK: usize = 128;
/// Rows that are read side by side when columns are summed; a prefetcher follows about so many.
const STREAMS: usize = 32;
/// Reductions run side by side only if they are so cheap that loads are what they wait for.
const MOST_JAMMED_COST: u64 = 10;
/// Work that outweighs waking a thread, and the most that may pass between two polls: about a
/// millisecond of scalar code.
const SHARED_WORK: u64 = 1 << 16;
const UNPOLLED_WORK: u64 = 1 << 21;

/// One loop. With a `step` of 1 it gives the index of its axis; with more, it narrows the range of
/// the axis to a tile for the loops inside it.
#[derive(Clone, Copy)]
pub struct LoopLevel {
    pub axis: usize,
    /// The most iterations.
    pub count: usize,
    pub step: usize,
    pub vector: bool,
}

impl LoopLevel {
    /// Cuts this loop down to one tile, and returns the loop over tiles.
    pub fn tile(&mut self, step: usize) -> Self {
        let count = std::mem::replace(&mut self.count, step).div_ceil(step);
        Self { axis: self.axis, count, step, vector: false }
    }
}

#[derive(Default)]
pub struct Loops {
    /// The full size of every axis that has a loop or is unrolled; the others have been merged.
    pub axes: Vec<(usize, usize)>,
    /// Over reduced axes, outside all others. Each iteration writes its own partial results.
    pub split: usize,
    /// The `split` loops, then those over kept axes.
    pub outer: Vec<LoopLevel>,
    /// Over reduced axes.
    pub inner: Vec<LoopLevel>,
    pub unrolled_kept: Vec<LoopLevel>,
    pub unrolled_reduced: Vec<LoopLevel>,
    /// A loop of `outer` whose tiles are unrolled, and the size of its axis.
    pub jammed: Option<(LoopLevel, usize)>,
}

fn count(levels: &[LoopLevel]) -> usize {
    levels.iter().map(|level| level.count).product()
}

/// The loops over `axes`. Neighbouring axes collapse into one loop if every address steps through them
/// as through one long axis. That loop goes by the number of the last of them.
pub fn merged<'a>(
    stages: impl Iterator<Item = &'a ComputeStage> + Clone,
    axes: std::ops::Range<usize>,
) -> Vec<LoopLevel> {
    let mut levels: Vec<LoopLevel> = Vec::new();
    let Some(first) = stages.clone().next() else { return levels };
    for axis in axes {
        let size = first.sizes[axis];
        let follows = |stage: &ComputeStage| {
            (stage.reduced >> (axis - 1) ^ stage.reduced >> axis) & 1 == 0
                && stage.ordered != axis
                && stage
                    .addresses()
                    .all(|at| stride(&at.terms, axis - 1) == stride(&at.terms, axis) * size as i64)
        };
        match levels.last_mut() {
            Some(last) if last.count * size <= LONGEST_LOOP && stages.clone().all(follows) => {
                (last.axis, last.count) = (axis, last.count * size);
            }
            _ => levels.push(LoopLevel { axis, count: size, step: 1, vector: false }),
        }
    }
    levels
}

impl Loops {
    /// For the axes after the first `rows`. Only a nest that is `alone` in its kernel is split.
    pub fn new(nest: &[ComputeStage], rows: usize, alone: bool, target: &Target) -> Self {
        let (reduced, ordered) = (reduced(nest), nest[0].ordered);
        let is_reduced = |level: &LoopLevel| reduced >> level.axis & 1 == 1;
        let mut levels = merged(nest.iter(), rows..nest[0].rank());
        let mut loops = Self {
            axes: levels.iter().map(|level| (level.axis, level.count)).collect(),
            ..Self::default()
        };

        let free = || levels.iter().filter(|level| level.axis >= ordered);
        let short = if free().map(|level| level.count).product::<usize>() < target.lanes {
            target.lanes
        } else {
            SHORT
        };
        let length: usize = nest.iter().map(|stage| stage.body.code.len()).sum();
        let mut copies = 1;
        for at in (0..levels.len()).rev() {
            let LoopLevel { axis, count, .. } = levels[at];
            if axis >= ordered
                && count <= short
                && copies * count <= (UNROLLED_LENGTH / length).min(MOST_COPIES)
            {
                copies *= count;
                let level = levels.remove(at);
                if is_reduced(&level) {
                    &mut loops.unrolled_reduced
                } else {
                    &mut loops.unrolled_kept
                }
                .insert(0, level);
            }
        }

        let price = |level: &LoopLevel| {
            nest.iter().map(|stage| stage.price_along(level.axis, level.count)).sum::<u64>()
        };
        if let Some(at) = (0..levels.len())
            .rev()
            .filter(|&at| levels[at].axis >= ordered)
            .min_by_key(|&at| price(&levels[at]))
        {
            let level = levels.remove(at);
            levels.push(LoopLevel { vector: true, ..level });
        }
        (loops.inner, loops.outer) = levels.into_iter().partition(is_reduced);
        if alone && loops.inner.is_empty() {
            loops.tile_transposes(nest);
        } else if alone {
            loops.split_reduction(nest, copies, target);
        }
        if nest.iter().any(|stage| {
            stage.combine == Some(Combine::Add)
                && stage.body.dtype(stage.writes[0].1).is(Kinds::FLOAT)
        }) {
            loops.block_sums();
        }
        loops.jam(nest, target.jammed_reductions);
        loops
    }

    /// Tiles a vector loop whose lanes lie in different rows of an array, as in a transpose. The
    /// cache lines of those few rows are then used up before they are evicted.
    fn tile_transposes(&mut self, nest: &[ComputeStage]) {
        let Some((along, others)) = self.outer.split_last_mut() else { return };
        let addresses =
            || nest.iter().flat_map(ComputeStage::addresses).filter(|at| at.buffer != POSITION);
        // Lanes that are 64 scalars apart share no cache line, where steps of `other` do.
        let crosses = |other: &LoopLevel| {
            other.axis >= nest[0].ordered
                && addresses().any(|at| {
                    stride(&at.terms, along.axis).abs() >= 64
                        && stride(&at.terms, other.axis).abs() <= 2
                })
        };
        if let Some(at) = others.iter().position(crosses).filter(|_| along.count >= 128) {
            let tiles = along.tile(4 * nest[0].lanes);
            self.outer.insert(at, tiles);
        }
    }

    /// Moves the outer part of a long reduction outside the kept axes. The cut depends on shapes
    /// alone, so results do not depend on the number of threads.
    fn split_reduction(&mut self, nest: &[ComputeStage], copies: usize, target: &Target) {
        let (kept, terms) = (count(&self.outer), count(&self.inner));
        let work = nest
            .iter()
            .map(|stage| stage.cost)
            .sum::<u64>()
            .saturating_mul((terms * copies) as u64);
        let across = self.outer.last().filter(|level| level.vector);
        // Sliding windows move along every axis too, but over the same elements. Their partial
        // results could be far larger than the array.
        let is_streamed = |at: &&Address| {
            let levels = || self.outer.iter().chain(&self.inner);
            let step = |level: &LoopLevel| stride(&at.terms, level.axis).unsigned_abs() as usize;
            at.buffer != POSITION
                && levels().all(|level| step(level) != 0)
                && levels().map(|level| step(level) * level.count).sum::<usize>() >= kept * terms
        };
        // A sum down the columns of a matrix that is too large for the cache.
        let columns = across.is_some_and(|level| level.count > 8 * target.lanes)
            && kept * terms >= target.cached_elements()
            && nest.iter().flat_map(ComputeStage::addresses).any(|at| is_streamed(&at));
        let tasks = if across.is_some() { kept / (8 * target.lanes) } else { kept };
        let block = if across.is_some() { PLAIN_BLOCK } else { 2 * VECTOR_BLOCK };
        let polled = terms / work.div_ceil(UNPOLLED_WORK).max(1) as usize;
        let chunk =
            if let Some(chunk) = reduction_chunk(target, kept, terms, work, across.is_some()) {
                chunk
            } else if columns {
                STREAMS
            } else if tasks < target.threads && work.saturating_mul(kept as u64) > SHARED_WORK {
                // A few thousand parts, or up to a million if Stop would otherwise have to wait.
                block.max(polled.clamp(terms >> 20, terms >> 12))
            } else if work > UNPOLLED_WORK {
                block.max(polled)
            } else {
                return;
            };
        if terms < 2 * chunk {
            return;
        }
        let (mut at, mut inside) = (self.inner.len() - 1, 1);
        while inside * self.inner[at].count <= chunk {
            inside *= self.inner[at].count;
            at -= 1;
        }
        let mut split: Vec<LoopLevel> = self.inner.drain(..at).collect();
        let step = chunk / inside;
        let step =
            if self.inner[0].vector { step.next_multiple_of(8 * target.lanes) } else { step };
        split.push(if step == 1 { self.inner.remove(0) } else { self.inner[0].tile(step) });
        self.split = split.len();
        self.outer.splice(..0, split);
    }

    /// Runs a few reductions side by side if they read the same vectors, as the rows of a matrix do
    /// in a product with a vector.
    fn jam(&mut self, nest: &[ComputeStage], copies: usize) {
        let is_light = copies > 1
            && nest.iter().map(|stage| stage.cost).sum::<u64>() <= MOST_JAMMED_COST
            && nest.iter().all(|stage| stage.combine.is_some())
            && self.unrolled_kept.is_empty()
            && self.unrolled_reduced.is_empty();
        let along = self.outer.iter().chain(&self.inner).find(|level| level.vector).copied();
        let (true, Some(along), Some(innermost)) = (is_light, along, self.inner.last()) else {
            return;
        };
        let shares_vectors = |level: &LoopLevel| {
            let is_shared = |stage: &ComputeStage, at: &Address| {
                let moves = |level: &LoopLevel| stride(&at.terms, level.axis) != 0;
                moves(&along) && moves(innermost) && !moves(level) && stage.indirect(at) == 0
            };
            nest.iter().any(|stage| stage.loads().any(|at| is_shared(stage, at)))
        };
        let mut kept = self.outer[self.split..].iter_mut().rev();
        let suits = |level: &&mut LoopLevel| {
            !level.vector && level.step == 1 && level.count >= 4 * copies && shares_vectors(level)
        };
        if let Some(level) = kept.find(suits) {
            let size = level.count;
            *level = level.tile(copies);
            self.jammed = Some((*level, size));
        }
    }

    /// Tiles long sums, so that each tile has an accumulator of its own.
    fn block_sums(&mut self) {
        for at in (0..self.inner.len()).rev() {
            let level = &mut self.inner[at];
            let block = if level.vector { VECTOR_BLOCK } else { PLAIN_BLOCK };
            if level.count > 2 * block {
                let tiles = level.tile(block.max(level.count.isqrt().next_multiple_of(block)));
                self.inner.insert(at, tiles);
            }
        }
    }

    /// The number of partial results for each whole one.
    pub fn parts(&self) -> usize {
        count(&self.outer[..self.split])
    }
}

/// How many of the outermost `levels` to run as one loop over the kernel's range: enough to share
/// out `work` and to poll in between.
pub fn cover_with_grid(levels: &mut Vec<LoopLevel>, work: u64, target: &Target) -> usize {
    if target.teams.is_some() {
        return cover_finely(levels, work);
    }
    let mut extent = 1;
    for at in 0..levels.len() {
        let (level, each) = (levels[at], work / extent as u64);
        if at > 0 {
            // With 32 units, a few threads can even out their shares.
            let fine_enough = each <= SHARED_WORK / 2 || extent >= 32 && each <= UNPOLLED_WORK;
            let is_tiled = levels[..at].iter().any(|outer| outer.axis == level.axis);
            if fine_enough || is_tiled || extent * level.count > LONGEST_LOOP {
                return at;
            }
            if level.vector {
                let step = level
                    .count
                    .div_ceil((each / (SHARED_WORK / 2)) as usize)
                    .next_multiple_of(8 * target.lanes);
                let tiles = levels[at].tile(step.min(level.count));
                levels.insert(at, tiles);
                return at + 1;
            }
        }
        extent *= level.count;
    }
    levels.len()
}
