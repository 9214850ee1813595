//! The steps that are not kernels: library routines, calls to the host, loops and branches.

use ferrax_ir::backend::Session;
use ferrax_ir::{Result, Value, ensure};
use smallvec::SmallVec;

use super::{ArrayHandle, BlockFrame, PlanWalker, Runner};
use crate::plan::{Callee, PlacedArray, PlanBlock, PlanStep, SlotId};

type Handles = SmallVec<[ArrayHandle; 8]>;

impl<R: Runner> PlanWalker<R> {
    #[inline(never)]
    pub(super) fn call(
        &self,
        step: &PlanStep,
        call: &Callee,
        operands: &[PlacedArray],
        results: &[SlotId],
        frame: &mut BlockFrame<'_>,
    ) -> Result<()> {
        let arrays = match *call {
            Callee::Matmul { .. }
            | Callee::Sort { .. }
            | Callee::Cumulative { .. }
            | Callee::Named { claimed: true, .. } => {
                // SAFETY: the plan has placed the operands, and allocated the results.
                return unsafe { self.0.library(step, call, operands, results, frame) };
            }
            Callee::Opaque { slot, .. } => self.on_host(
                |session, values| session.call(slot, values),
                operands,
                results,
                frame,
            )?,
            Callee::Named { ref op, results: ref types, claimed: false } => {
                let run = |session: &dyn Session, values| session.run(op, values, types);
                self.on_host(run, operands, results, frame)?
            }
            Callee::Scan { ref body, constants, carries, length, reverse } => {
                let mut arrays = hand_over(frame, operands);
                let mut steps: SmallVec<[isize; 8]> = (operands[constants + carries..].iter())
                    .map(|place| place.strides[0] * place.ty.dtype.bytes() as isize)
                    .collect();
                for &stack in &results[carries..] {
                    arrays.push(self.allocate(frame.bytes(stack))?);
                    steps.push((frame.bytes(stack) / length) as isize);
                }
                self.scan(body, &mut arrays, constants, &steps, length, reverse)?;
                arrays.drain(constants + carries..operands.len());
                arrays.drain(..constants);
                arrays
            }
            Callee::While { ref condition, ref body, constants } => {
                let mut arrays = hand_over(frame, operands);
                self.repeat(condition, body, &mut arrays, constants)?;
                arrays.drain(..constants);
                arrays
            }
            Callee::Cond { ref branches } => self.branch(branches, hand_over(frame, operands))?,
        };
        results.iter().zip(arrays).for_each(|(&slot, held)| frame[slot] = held);
        Ok(())
    }

    fn on_host(
        &self,
        run: impl FnOnce(&dyn Session, Vec<Value>) -> Result<Vec<Value>>,
        operands: &[PlacedArray],
        results: &[SlotId],
        frame: &mut BlockFrame<'_>,
    ) -> Result<Handles> {
        let operands = operands
            .iter()
            .map(|place| frame.hand_over(place).into_value(place))
            .collect::<Result<_>>()?;
        let values = self.0.on_host(|session| run(session, operands))?;
        let is_declared = |(value, &slot): (&Value, &SlotId)| {
            let storage = frame.storage(slot);
            (value.device(), value.ty().dtype.parts().0) == (self.0.device(), storage.dtype)
                && value.ty().bytes() == storage.bytes()
                && value.layout().is_none()
        };
        let fits = values.len() == results.len() && values.iter().zip(results).all(is_declared);
        ensure!(
            fits,
            Runtime,
            "a callback returned {values:?}, which are not the dense arrays that it declared."
        );
        Ok(values.iter().map(ArrayHandle::of).collect())
    }

    /// Runs a loop's body once, replacing the `carries`, which are its inputs from `first` on.
    pub(super) fn iterate(
        &self,
        body: &PlanBlock,
        frame: &mut BlockFrame<'_>,
        first: SlotId,
        carries: &mut [ArrayHandle],
    ) -> Result<()> {
        for (slot, carry) in (first..).zip(&mut *carries) {
            frame[slot] = carry.take();
        }
        self.steps(&body.steps, frame)?;
        for (carry, place) in carries.iter_mut().zip(&body.results) {
            *carry = frame.hand_over(place);
        }
        self.0.observer().inspect(|observer| observer.advance(1));
        self.0.poll()
    }

    fn repeat(
        &self,
        condition: &PlanBlock,
        body: &PlanBlock,
        arrays: &mut [ArrayHandle],
        constants: usize,
    ) -> Result<()> {
        let (mut test, mut frame) = (BlockFrame::new(condition), BlockFrame::new(body));
        test.prepare(&self.0)?;
        frame.prepare(&self.0)?;
        (0..constants).for_each(|slot| frame.lend(slot, &arrays[slot]));
        loop {
            arrays.iter().enumerate().for_each(|(slot, held)| test.lend(slot, held));
            self.steps(&condition.steps, &mut test)?;
            // SAFETY: a condition's result is one bool, which the temporary keeps alive.
            if unsafe { self.0.read(test.hand_over(&condition.results[0]).address) }? == [0] {
                return Ok(());
            }
            (constants..arrays.len()).for_each(|slot| test[slot].release());
            self.iterate(body, &mut frame, constants, &mut arrays[constants..])?;
        }
    }

    fn branch(&self, branches: &[PlanBlock], mut arrays: Handles) -> Result<Handles> {
        // SAFETY: the first operand of a branch is one `I32`.
        let index = i32::from_ne_bytes(unsafe { self.0.read(arrays[0].address) }?);
        let block = &branches[(index.max(0) as usize).min(branches.len() - 1)];
        let mut frame = BlockFrame::new(block);
        frame.prepare(&self.0)?;
        arrays.drain(..).skip(1).enumerate().for_each(|(slot, held)| frame[slot] = held);
        self.steps(&block.steps, &mut frame)?;
        Ok(hand_over(&mut frame, &block.results))
    }
}

#[inline]
fn hand_over(frame: &mut BlockFrame<'_>, places: &[PlacedArray]) -> Handles {
    places.iter().map(|place| frame.hand_over(place)).collect()
}
