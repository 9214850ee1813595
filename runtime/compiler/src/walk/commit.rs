//! A run with entrusted inputs, which overwrites them only once it is sure to finish.

use std::sync::atomic::Ordering::Relaxed;

use ferrax_ir::Result;
use ferrax_ir::backend::{Input, entrusted};

use super::{BlockFrame, PlanWalker, Runner};
use crate::plan::PlanBlock;

impl<R: Runner> PlanWalker<R> {
    #[inline(never)]
    pub(super) fn steps_with_commit(
        &self,
        block: &PlanBlock,
        frame: &mut BlockFrame<'_>,
        inputs: &[Input<'_>],
    ) -> Result<()> {
        let Some((bytes, is_committed)) = entrusted(inputs) else {
            return self.steps(&block.steps, frame);
        };
        let first = block.last_stretch(bytes, self.0.target());
        self.steps(&block.steps[..first], frame)?;
        for at in first..block.steps.len() {
            if block.steps[at].may_overwrite(|slot| frame[slot].awaits_commit())
                && let Some(_reserved) = self.0.reserve(block.growth(at, frame.holdings()))
            {
                is_committed.store(true, Relaxed);
                // A thread that has cloned an input either shows in its count, or sees the flag.
                std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
                frame.commit();
                return self.steps(&block.steps[at..], frame);
            }
            self.steps(&block.steps[at..=at], frame)?;
        }
        Ok(())
    }
}
