//! Scratch memory for the tasks of one job.

use ferrax_ir::Result;

use super::vectors::LINE;
use crate::library::matmul::{Purpose, Room};
use crate::library::scratch;
use crate::watch::RunWatch;
use crate::workers;

/// A thread keeps up to so many floats. More would not stay in its core's cache anyway.
const MOST_KEPT: usize = 1 << 19;
/// Fewer multiplications take only a few microseconds.
const LEAST_SHARED_WORK: usize = 1 << 18;

/// Runs each task with `N` pieces of scratch memory of these sizes, which start on cache lines. A
/// vector may be read from any place in them.
pub fn run<const N: usize>(
    tasks: usize,
    work: usize,
    sizes: [usize; N],
    watch: &RunWatch<'_>,
    task: impl Fn(usize, [*mut f32; N], &RunWatch<'_>) -> Result<()> + Sync,
) -> Result<()> {
    let mut total = 0;
    let starts = sizes.map(|size| {
        let start = total;
        total += size.next_multiple_of(LINE) + LINE;
        start
    });
    let with_room = |at: usize, watch: &RunWatch<'_>| {
        let run = |room: *mut f32| task(at, starts.map(|start| room.wrapping_add(start)), watch);
        if total > MOST_KEPT {
            let (_memory, room) = scratch(total)?;
            return run(room);
        }
        let mut room = Room::take::<f32>(Purpose::Blocks, total)?;
        room.relabel(0);
        run(room.start())
    };
    if work < LEAST_SHARED_WORK || tasks == 0 {
        return (0..tasks).try_for_each(|at| with_room(at, watch));
    }
    workers::run(tasks, watch, &with_room)
}
