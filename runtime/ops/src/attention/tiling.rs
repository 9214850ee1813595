//! Chooses the blocks of scores: how many heads and queries are in each, and which keys they need.
//!
//! ```text
//! causal     █ · · ·       a narrow window     █ █ · ·
//!            █ █ · ·                           █ █ █ ·
//!            █ █ █ ·                           · █ █ █
//!            █ █ █ █                           · · █ █
//! ```

use std::ops::Range;

/// With fewer queries in a block, a product spends its time on reading the keys.
const LEAST_ROWS: usize = 64;
/// Blocks in one loop have one width, so a triangle is cut into steps. Each is compiled apart, and
/// with this many, a sixteenth of all scores is computed in vain.
const MOST_STEPS: usize = 8;

/// How far before and after its own position a query sees, where that hides any key.
#[derive(Clone, Copy)]
pub struct KeyRange {
    pub before: Option<i64>,
    pub after: Option<i64>,
}

impl KeyRange {
    pub fn new(before: i64, after: i64, queries: usize, keys: usize) -> Self {
        let (queries, keys) = (queries as i64, keys as i64);
        Self {
            before: (before < queries - 1).then_some(before.max(-keys)),
            after: (after < keys - 1).then_some(after.max(-queries)),
        }
    }

    /// The keys that any of `rows` sees.
    pub fn seen(&self, rows: Range<usize>, keys: usize) -> Range<usize> {
        let within = |key: i64| key.clamp(0, keys as i64) as usize;
        let first = self.before.map_or(0, |before| within(rows.start as i64 - before));
        first..self.after.map_or(keys, |after| within(rows.end as i64 + after))
    }

    /// The most keys that so many adjacent queries see.
    fn width(&self, rows: usize) -> Option<usize> {
        Some((rows as i64 + self.before? + self.after?).max(1) as usize)
    }

    /// The keys that a run of queries may need, which are never none, and how many each block takes.
    pub fn keys_of(&self, run: &BlockRun, keys: usize) -> (Range<usize>, usize) {
        let seen = self.seen(run.start..run.start + run.count * run.size, keys);
        let seen = if seen.is_empty() { 0..1 } else { seen };
        let width = self.width(run.size).map_or(seen.len(), |width| width.min(seen.len()));
        (seen, width)
    }
}

/// Blocks of one size that follow each other along an axis, and make one loop.
#[derive(Clone, Copy)]
pub struct BlockRun {
    pub start: usize,
    pub count: usize,
    pub size: usize,
}

/// Covers `length` with blocks of at most `most`, in about `steps` runs.
fn runs(length: usize, most: usize, steps: usize) -> Vec<BlockRun> {
    // Somewhat smaller blocks are better than a last one that needs code of its own.
    let size = (most.div_ceil(2)..=most).rev().find(|size| length.is_multiple_of(*size));
    let size = size.unwrap_or(most);
    let (blocks, rest) = (length / size, length % size);
    let each = blocks.div_ceil(steps);
    let run = |first| BlockRun { start: first * size, count: each.min(blocks - first), size };
    let last = (rest > 0).then_some(BlockRun { start: blocks * size, count: 1, size: rest });
    (0..blocks).step_by(each).map(run).chain(last).collect()
}

/// The runs along each axis of the scores but the last, for blocks of about `budget` scores. No axis
/// is empty.
pub fn tiling(
    scores: &[usize],
    features: usize,
    band: KeyRange,
    budget: usize,
) -> Vec<Vec<BlockRun>> {
    let (heads, &[queries, keys]) = scores.split_last_chunk().expect("scores are matrices");
    let (mut rows, mut width, mut steps) = (budget / keys, keys, 1);
    if let Some(window) = band.width(1).filter(|window| 4 * window <= keys) {
        // A block takes as many more keys than a query sees as it has rows.
        rows = (budget / window).min(window / 4);
        width = window + rows.max(LEAST_ROWS);
    } else if band.before.or(band.after).is_some() {
        // The more work there is, the more compiling it repays.
        let blocks = scores.iter().product::<usize>() / budget;
        steps = blocks.isqrt().clamp(2, MOST_STEPS);
        rows = rows.min(queries.div_ceil(steps));
    }
    // Far beyond the budget, a block shrinks to the size of its keys, or to a few rows of a product.
    let least = (8 * budget / width).max(features).clamp(LEAST_ROWS / 4, LEAST_ROWS);
    let along_queries = runs(queries, rows.max(least).min(queries), steps);
    let mut room = budget / (along_queries[0].size * width);
    let mut axes = vec![along_queries];
    for &size in heads.iter().rev() {
        axes.push(runs(size, room.clamp(1, size), 1));
        room /= size;
    }
    axes.reverse();
    axes
}
