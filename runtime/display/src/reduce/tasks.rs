//! Sharing a pass among threads. The pieces are fixed by the shape, so results never vary.

use ferrax_ir::Result;

use super::SummaryOptions;

/// Elements in one piece of a pass: about a millisecond of work.
pub const PIECE: usize = 1 << 20;

impl SummaryOptions<'_> {
    /// The result of each of `count` tasks, which together read `elements`.
    pub(super) fn map<T: Send>(
        &self,
        count: usize,
        elements: usize,
        task: impl Fn(usize) -> T + Sync,
    ) -> Result<Vec<T>> {
        if elements <= PIECE {
            return Ok((0..count).map(task).collect());
        }
        self.host.map(0..count, task)
    }

    /// The result of `task` on each piece of `0..elements`.
    pub(super) fn map_pieces<T: Send>(
        &self,
        elements: usize,
        task: impl Fn(std::ops::Range<usize>) -> T + Sync,
    ) -> Result<Vec<T>> {
        let piece = |index: usize| task(index * PIECE..elements.min((index + 1) * PIECE));
        self.map(elements.div_ceil(PIECE), elements, piece)
    }
}
