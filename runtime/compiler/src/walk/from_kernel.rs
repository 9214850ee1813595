//! The steps that an inlined loop leaves to the backend. Their arrays lie in the kernel's own memory.

use std::ptr::NonNull;

use ferrax_ir::{Buffer, Result};

use super::{ArrayHandle, BlockFrame, PlanWalker, Runner};
use crate::plan::{Callee, PlanBlock, PlanStep};

impl<R: Runner> PlanWalker<R> {
    /// Runs one of a launch's [calls](crate::plan::KernelCalls).
    ///
    /// # Safety
    /// The runner must have the plan's code, and `addresses` must be the table that the kernel gave.
    #[inline]
    pub unsafe fn run_call(&self, block: &PlanBlock, addresses: *const *mut u8) -> Result<()> {
        let (step, mut frame) = (&block.steps[0], BlockFrame::new(block));
        frame.prepare(&self.0)?;
        let _observed = self.enter(step)?;
        // SAFETY: the table has an address for each slot, and the kernel has placed the arrays.
        unsafe {
            (0..block.given).for_each(|slot| frame[slot].address = *addresses.add(slot));
            match step {
                PlanStep::Launch(launch) => self.0.launch(step, launch, &frame),
                PlanStep::Call { call, operands, results } if call.is_library() => {
                    self.0.library(step, call, operands, results, &frame)
                }
                PlanStep::Call { call, operands, results } => {
                    // A callback may keep its operands. An operation only borrows them.
                    for place in operands {
                        let (span, width) = (place.span(), place.ty.dtype.parts().0.bytes());
                        let (first, bytes) = (span.start * width as isize, span.len() * width);
                        let from = frame.start_of(place).wrapping_offset(first);
                        let mut held = match (call, NonNull::new(from)) {
                            (Callee::Named { .. }, Some(from)) => ArrayHandle::whole(
                                Buffer::foreign(from, bytes, self.0.device(), Box::new(())),
                            ),
                            _ => {
                                let copy = self.allocate(bytes)?;
                                self.0.copy(step, from, copy.address, bytes)?;
                                copy
                            }
                        };
                        held.address = held.address.wrapping_offset(-first - place.offset);
                        frame[place.slot] = held;
                    }
                    self.call(step, call, operands, results, &mut frame)?;
                    results.iter().try_for_each(|&slot| {
                        self.0.copy(
                            step,
                            frame.address(slot),
                            *addresses.add(slot),
                            frame.bytes(slot),
                        )
                    })
                }
                _ => unreachable!("a kernel does every other step itself"),
            }
        }
    }
}
