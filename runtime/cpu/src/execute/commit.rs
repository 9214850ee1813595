//! A run with entrusted inputs, which overwrites them only once it is sure to finish.

use std::sync::atomic::Ordering::Relaxed;

use ferrax_compiler::Target;
use ferrax_compiler::plan::Block;
use ferrax_ir::Result;
use ferrax_ir::backend::{Input, entrusted};

use super::Run;
use super::frame::Frame;
use crate::memory_limit::Overdraft;
use crate::pool;

impl Run<'_> {
    #[inline(never)]
    pub(super) fn steps_with_commit(
        &self,
        block: &Block,
        frame: &mut Frame<'_>,
        inputs: &[Input<'_>],
    ) -> Result<()> {
        let Some((bytes, is_committed)) = entrusted(inputs) else {
            return self.steps(block, frame);
        };
        let first = block.last_stretch(bytes, Target::Cpu);
        self.some_steps(block, &block.steps[..first], frame)?;
        for at in first..block.steps.len() {
            if block.steps[at].may_overwrite(|slot| frame[slot].awaits_commit())
                && pool::has_room(block.growth(at, frame.holdings()))
            {
                let _overdraft = Overdraft::new();
                is_committed.store(true, Relaxed);
                frame.commit();
                return self.some_steps(block, &block.steps[at..], frame);
            }
            self.some_steps(block, &block.steps[at..=at], frame)?;
        }
        Ok(())
    }
}
