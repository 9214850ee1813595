//! Finds the results that could be written past the caches.
//!
//! An ordinary store first reads its cache line from memory, which is wasted on a result that is
//! too large to stay cached. A streaming store does not, but must be aligned to a whole vector.

use ferrax_compiler::kernel::{Address, BufferId, Inst, Kernel};
use ferrax_ir::scalar::Reg;

/// A store that bypasses the caches must be aligned to its whole vector.
pub const ALIGNMENT: usize = 32;

/// Results that are never read, and are written by one store in long, aligned runs.
#[derive(Default)]
pub struct Streams {
    pub arguments: Vec<BufferId>,
    /// What all of them take for one unit of the grid's extent.
    pub bytes_per_unit: usize,
}

impl Streams {
    pub fn of(kernel: &Kernel) -> Self {
        let mut accesses = vec![0; kernel.arguments.len() + kernel.scratch.len()];
        for inst in &kernel.code {
            if let Some(address) = inst.address() {
                accesses[address.buffer.index()] += 1;
            }
        }
        let mut streams = Self::default();
        for inst in &kernel.code {
            if let Inst::Store(address, _) = inst
                && accesses[address.buffer.index()] == 1
                && let Some(bytes) = bytes_per_unit(kernel, address)
            {
                streams.arguments.push(address.buffer);
                streams.bytes_per_unit += bytes;
            }
        }
        streams
    }

    /// Whether the results are aligned, and none is an operand being updated in place.
    pub fn suit(&self, pointers: &[*mut u8]) -> bool {
        let suits = |pointer: *mut u8| {
            pointer.addr().is_multiple_of(ALIGNMENT)
                && pointers.iter().filter(|&&other| other == pointer).count() == 1
        };
        self.arguments.iter().all(|&argument| suits(pointers[argument.index()]))
    }
}

/// A vector loop over the range itself relies on ranges starting at multiples of eight.
fn bytes_per_unit(kernel: &Kernel, address: &Address) -> Option<usize> {
    /// Shorter runs would leave too many cache lines written in part.
    const SHORTEST_RUN: u64 = 256;
    let bytes = Some(kernel.arguments.get(address.buffer.index())?.bytes() as i64)
        .filter(|&bytes| bytes >= 4)?;
    let is_aligned = |scalars: i64| scalars * bytes % ALIGNMENT as i64 == 0;
    let inst = |x: Reg| &kernel.code[x.0 as usize];
    let (mut per_unit, mut has_run) = (None, false);
    for &(index, stride) in &address.terms {
        let &Inst::Loop { start, end, vector } = inst(index) else { return None };
        if *inst(start) == Inst::RangeStart {
            per_unit = Some(stride.unsigned_abs() as usize * bytes as usize);
        }
        match (vector, stride, inst(start), inst(end)) {
            (true, 1, Inst::RangeStart, Inst::RangeEnd)
            | (true, 1, Inst::Const(0), Inst::Const(SHORTEST_RUN..)) => has_run = true,
            (false, ..) if is_aligned(stride) => {}
            _ => return None,
        }
    }
    per_unit.filter(|_| has_run && is_aligned(address.offset))
}
