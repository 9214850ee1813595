//! How work is cut for a device whose threads run in [teams](Target::teams), as a GPU's do. It needs
//! thousands of small ranges, where a CPU needs a few long ones.

use ferrax_ir::Target;

use crate::nest::{LONGEST_LOOP, LoopLevel};

/// The most work in one part of a reduction, so that Stop need not wait, unless that would make over a
/// million parts.
const PART_WORK: u64 = 1 << 24;

/// How many of a reduction's `terms` go in each part, if the target has teams. There are `kept`
/// reductions, each of `work`, and threads lie either `across` them or along the terms.
pub fn reduction_chunk(
    target: &Target,
    kept: usize,
    terms: usize,
    work: u64,
    across: bool,
) -> Option<usize> {
    let teams = target.teams?;
    // With fewer terms, a thread or a team would spend its time writing partial results.
    let (least, wanted) = if across { (64, target.threads) } else { (8192, teams) };
    let stoppable = (terms / work.div_ceil(PART_WORK).max(1) as usize).max(terms >> 20);
    Some((terms / (wanted / kept).max(1)).min(stoppable).max(least))
}

/// As [`cover_with_grid`](crate::nest::cover_with_grid), but leaves a team no more than one tile of
/// a vector loop.
pub fn cover_finely(levels: &mut Vec<LoopLevel>, work: u64) -> usize {
    let mut extent = 1;
    for at in 0..levels.len() {
        let level = levels[at];
        if at > 0 {
            let is_tiled = levels[..at].iter().any(|outer| outer.axis == level.axis);
            if is_tiled {
                return at;
            }
            if level.vector {
                // A block's 256 threads take one element each, or four if each is cheap.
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
