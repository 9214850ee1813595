//! Sharing a pass among threads. The pieces are fixed by the shape, so results never vary.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use super::{Error, Reading};

/// Elements in one piece of a pass: about a millisecond of work.
pub const PIECE: usize = 1 << 20;

impl Reading<'_> {
    /// The result of each of `count` tasks, which together read `elements`.
    pub(super) fn map<T: Send>(
        &self,
        count: usize,
        elements: usize,
        task: impl Fn(usize) -> T + Sync,
    ) -> Result<Vec<T>, Error> {
        if elements <= PIECE {
            return Ok((0..count).map(task).collect());
        }
        let next = AtomicUsize::new(0);
        let claim = || Some(next.fetch_add(1, Relaxed)).filter(|&index| index < count);
        let work = |index| (index, task(index));
        let mut done = thread::scope(|scope| {
            let help = || std::iter::from_fn(claim).map(work).collect::<Vec<_>>();
            // A thread that cannot be started leaves its share to the others.
            let helpers: Vec<_> = (1..self.threads.min(count).min(elements.div_ceil(PIECE)))
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, help).ok())
                .collect();
            let mut done = Vec::new();
            while let Some(index) = claim() {
                done.push(work(index));
                if (self.should_stop)() {
                    next.store(count, Relaxed);
                    return Err(Error::Stopped);
                }
            }
            for helper in helpers {
                done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            Ok(done)
        })?;
        done.sort_unstable_by_key(|(index, _)| *index);
        Ok(done.into_iter().map(|(_, result)| result).collect())
    }

    /// The result of `task` on each piece of `0..elements`.
    pub(super) fn map_pieces<T: Send>(
        &self,
        elements: usize,
        task: impl Fn(std::ops::Range<usize>) -> T + Sync,
    ) -> Result<Vec<T>, Error> {
        let piece = |index: usize| task(index * PIECE..elements.min((index + 1) * PIECE));
        self.map(elements.div_ceil(PIECE), elements, piece)
    }
}
