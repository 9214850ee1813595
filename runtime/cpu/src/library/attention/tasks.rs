//! Shares the blocks of queries out between threads.
//!
//! A task takes whole groups of heads that share a key, or every so-manyth block of one group. The
//! blocks of a group add to the same cotangents, so there the cut depends on the shapes alone.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use ferrax_ir::{Result, UninitBuffer};

use super::block::Worker;
use super::lanes::Real;
use super::{BLOCK, Problem};
use crate::addresses::SharedAddresses;
use crate::library::matmul::Matrix;
use crate::library::{in_pieces, scratch};
use crate::watch::RunWatch;
use crate::{TARGET, workers};

/// Multiplications in each product that are worth handing to another thread.
const WORK_PER_TASK: usize = 1 << 17;
/// Each part of a group copies the key and the value, which a few blocks repay.
const LEAST_BLOCKS: usize = 2;

/// Adds up the parts of one cotangent in order, whichever ends first.
#[derive(Default)]
struct Sum {
    /// How many parts the result has.
    added: usize,
    /// Copies of those that came early.
    early: BTreeMap<usize, UninitBuffer>,
}

impl Sum {
    /// `total` must be a dense key, and `result` shaped like one and reached through this sum alone.
    unsafe fn add<T: Real>(
        &mut self,
        problem: &Problem<T>,
        part: usize,
        total: *mut T,
        result: Matrix<T>,
        watch: &RunWatch<'_>,
    ) -> Result<()> {
        // SAFETY: the caller has both arrays, and a copy is as large.
        unsafe {
            if part > self.added {
                let (copy, start) = scratch(problem.keys * problem.features)?;
                self.early.insert(part, copy);
                return problem.copy_sequence([problem.dense(total), problem.dense(start)], watch);
            }
            self.add_next(problem, total, result, watch)?;
            while let Some(copy) = self.early.remove(&self.added) {
                self.add_next(problem, copy.address().cast(), result, watch)?;
            }
        }
        Ok(())
    }

    unsafe fn add_next<T: Real>(
        &mut self,
        problem: &Problem<T>,
        total: *mut T,
        result: Matrix<T>,
        watch: &RunWatch<'_>,
    ) -> Result<()> {
        let (total, features) = (problem.dense(total), problem.features);
        self.added += 1;
        // SAFETY: as for `add`. A result's rows are contiguous.
        unsafe {
            if self.added == 1 {
                return problem.copy_sequence([total, result], watch);
            }
            in_pieces(problem.keys, features as u64, watch, |key| {
                let (from, to) = (total.from(key, 0).start, result.from(key, 0).start);
                (0..features).for_each(|at| *to.add(at) = (*to.add(at)).plus(*from.add(at)));
            })
        }
    }
}

/// # Safety
/// The problem's operands must be readable, and its results writable.
pub unsafe fn attend<T: Real>(problem: &Problem<T>, watch: &RunWatch<'_>) -> Result<()> {
    let (groups, sharers) = (problem.heads.groups, problem.heads.sharers);
    let (blocks, count) = (problem.queries.div_ceil(BLOCK), problem.keys * problem.features);
    let work = (sharers * problem.queries.max(16)).saturating_mul(count);
    let is_reverse = problem.cotangent.is_some();
    let wanted = match workers::count() {
        _ if is_reverse => TARGET.threads,
        1 => 1,
        threads => 4 * threads,
    };
    let most = (sharers * blocks / LEAST_BLOCKS).min(work / WORK_PER_TASK).max(1);
    let parts = wanted.div_ceil(groups).min(most);
    let each = if parts > 1 {
        1
    } else {
        (WORK_PER_TASK / work).max(groups / (16 * workers::count())).max(1)
    };
    let sums: Vec<[Mutex<Sum>; 2]> =
        (0..if parts > 1 { groups } else { 0 }).map(|_| Default::default()).collect();

    let shared = SharedAddresses(problem);
    workers::run(groups.div_ceil(each) * parts, watch, &|task, watch| {
        let (problem, first, part) = (shared.get(), task / parts * each, task % parts);
        let mut worker = Worker::new(problem, watch)?;
        for group in first..groups.min(first + each) {
            worker.enter(group * sharers)?;
            for unit in (part..sharers * blocks).step_by(parts) {
                let (head, block) = (group * sharers + unit / blocks, unit % blocks);
                // SAFETY: no other task has this block.
                unsafe {
                    if is_reverse {
                        worker.reverse(head, block)?
                    } else {
                        worker.forward(head, block)?
                    }
                }
            }
            for (side, result) in problem.results[1..].iter().enumerate() {
                let (Some(total), Some(result)) = (worker.totals[side], result) else { continue };
                let alone = Mutex::default();
                let sum = sums.get(group).map_or(&alone, |sums| &sums[side]);
                let mut sum = sum.lock().unwrap_or_else(PoisonError::into_inner);
                // SAFETY: the tasks that have this group share its sum.
                unsafe { sum.add(problem, part, total, result.of(group * sharers), watch)? };
            }
        }
        Ok(())
    })
}
