//! Where the threads of a team must wait for each other: between two accesses, one of them a store,
//! that different threads might make to the same memory.

use std::collections::BTreeSet;

use ferrax_compiler::kernel::{BufferId, Inst, Kernel};

use super::shape::TeamShape;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum AccessKind {
    Load,
    /// Outside vector loops, which only the first thread makes.
    FirstStore,
    LaneStore,
}

/// Each with a number that is equal for buffers that may overlap.
type Accesses = BTreeSet<(usize, AccessKind)>;

fn accesses(kernel: &Kernel, code: &[Inst]) -> Accesses {
    // A result may have the memory of an operand, but only of one with its own dtype.
    let memory = |buffer: BufferId| match kernel.arguments.get(buffer.index()) {
        Some(dtype) => kernel.arguments.iter().position(|other| other == dtype).unwrap_or(0),
        None => buffer.index(),
    };
    let (mut open, mut found) = (Vec::new(), Accesses::new());
    for inst in code {
        match inst {
            Inst::Loop { vector, .. } => open.push(*vector),
            Inst::End => _ = open.pop(),
            Inst::Load(at) => _ = found.insert((memory(at.buffer), AccessKind::Load)),
            Inst::Store(at, _) => {
                found.insert((
                    memory(at.buffer),
                    if open.contains(&true) {
                        AccessKind::LaneStore
                    } else {
                        AccessKind::FirstStore
                    },
                ));
            }
            _ => {}
        }
    }
    found
}

/// For each instruction, whether a barrier goes before it.
pub fn barriers(kernel: &Kernel, shape: &TeamShape) -> Vec<bool> {
    let mut needed = vec![false; kernel.code.len()];
    // What has happened since the last barrier, and what may have by the end of each open loop.
    let (mut since, mut exits, mut at) = (Accesses::new(), Vec::new(), 0);
    while at < kernel.code.len() {
        let mut end = at;
        match kernel.code[at] {
            Inst::Loop { vector: true, .. } => end = shape.loop_at(at).end,
            Inst::Loop { .. } => {
                let this = shape.loop_at(at);
                let all = &since | &accesses(kernel, &kernel.code[at..this.end]);
                // An iteration follows the one before it, unless a team takes only one.
                if !this.is_range || shape.per_team > 1 {
                    since.clone_from(&all);
                }
                exits.push(all);
            }
            Inst::End => since = exits.pop().expect("loops nest"),
            _ => {}
        }
        let next = accesses(kernel, &kernel.code[at..=end]);
        needed[at] = next.iter().any(|&(memory, kind)| {
            let mut earlier =
                since.range((memory, AccessKind::Load)..=(memory, AccessKind::LaneStore));
            earlier.any(|&(_, other)| other != kind || kind == AccessKind::LaneStore)
        });
        if needed[at] {
            since.clear();
        }
        since.extend(next);
        at = end + 1;
    }
    needed
}
