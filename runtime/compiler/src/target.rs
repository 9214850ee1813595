//! What differs between the kinds of device that plans are made for: how finely work is cut.

use crate::nest::{LONGEST_LOOP, Level};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// A few threads, each given long ranges.
    #[default]
    Cpu,
    /// Thousands of teams of threads. A team takes one unit of a range and shares its vector loops.
    Gpu,
}

/// How many threads, or teams of them, keep a large GPU busy.
const THREADS: usize = 1 << 17;
const TEAMS: usize = 1 << 10;
/// The most work in one part of a reduction, unless that would make over a million parts.
const PART_WORK: u64 = 1 << 24;

/// How many of a reduction's `terms` go in each part on a GPU. There are `kept` reductions, each
/// of `work`, and threads lie either `across` them or along the terms.
pub fn reduction_chunk(kept: usize, terms: usize, work: u64, across: bool) -> usize {
    let (least, wanted) = if across { (64, THREADS) } else { (8192, TEAMS) };
    let stoppable = (terms / work.div_ceil(PART_WORK).max(1) as usize).max(terms >> 20);
    (terms / (wanted / kept).max(1)).min(stoppable).max(least)
}

/// As [`cover_with_grid`](crate::nest::cover_with_grid), but leaves a team no more than one tile of
/// a vector loop.
pub fn cover_finely(levels: &mut Vec<Level>, work: u64) -> usize {
    let mut extent = 1;
    for at in 0..levels.len() {
        let level = levels[at];
        if at > 0 {
            let is_tiled = levels[..at].iter().any(|outer| outer.axis == level.axis);
            if is_tiled {
                return at;
            }
            if level.vector {
                let step = if work / (extent * level.count) as u64 > 64 { 256 } else { 1024 };
                if level.count <= step || extent * level.count.div_ceil(step) > LONGEST_LOOP {
                    return at;
                }
                let tiles = levels[at].tile(step);
                levels.insert(at, tiles);
                return at + 1;
            }
            if extent * level.count > LONGEST_LOOP {
                return at;
            }
        }
        extent *= level.count;
    }
    levels.len()
}
