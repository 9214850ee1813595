//! Takes the steps of a block in turn. Only a branch, a while loop and an opaque call wait for the
//! GPU, and of a loop's state, only its condition comes to the host.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrax_compiler::Target;
use ferrax_compiler::plan::{Block, Call, Home, Launch, Place, Slot, Step};
use ferrax_ir::backend::Session;
use ferrax_ir::observe::Observer;
use ferrax_ir::{Result, Value, ensure};

use super::prepare::Prepared;
use super::slots::{Array, Slots};
use crate::Gpu;
use crate::modules::Function;
use crate::queue::{Command, Watch};
use crate::routine::{Routine, Stage, Word};

pub struct Walk<'a> {
    pub gpu: &'a Gpu,
    pub functions: &'a [Arc<Function>],
    pub session: &'a dyn Session,
    pub observer: Option<&'a dyn Observer>,
    pub watch: Watch<'a>,
}

impl Walk<'_> {
    pub fn steps(&self, prepared: &[Prepared], slots: &mut Slots<'_>) -> Result<()> {
        self.some_steps(prepared, slots, 0..prepared.len())
    }

    /// For a run with so many `bytes` entrusted, which it overwrites only once it is sure to finish.
    pub fn steps_with_commit(
        &self,
        prepared: &[Prepared],
        slots: &mut Slots<'_>,
        bytes: usize,
        is_committed: &AtomicBool,
    ) -> Result<()> {
        // Routines run on the host, whose memory is not counted here.
        let (block, first) = (slots.block, slots.block.last_stretch(bytes, Target::Gpu));
        self.some_steps(prepared, slots, 0..first)?;
        let has_room = |bytes| bytes == 0 || self.gpu.buffer(bytes).is_ok();
        for at in first..prepared.len() {
            if block.steps[at].may_overwrite(|slot| slots[slot].awaits_commit())
                && has_room(block.growth(at, slots.holdings()))
            {
                is_committed.store(true, Ordering::Relaxed);
                slots.commit();
                return self.some_steps(prepared, slots, at..prepared.len());
            }
            self.some_steps(prepared, slots, at..at + 1)?;
        }
        Ok(())
    }

    fn some_steps(
        &self,
        prepared: &[Prepared],
        slots: &mut Slots<'_>,
        range: Range<usize>,
    ) -> Result<()> {
        for (step, prepared) in slots.block.steps[range.clone()].iter().zip(&prepared[range]) {
            match self
                .observer
                .filter(|_| !matches!(step, Step::Allocate { .. } | Step::Release(_)))
            {
                None => self.step(step, prepared, slots)?,
                // An observer reads the host's clock, so each step is waited for.
                Some(observer) => {
                    self.gpu.finish(&self.watch)?;
                    observer.enter(step.id());
                    let outcome = self
                        .step(step, prepared, slots)
                        .and_then(|()| self.gpu.finish(&self.watch));
                    observer.leave();
                    outcome?;
                }
            }
        }
        self.watch.tick()
    }

    fn step(&self, step: &Step, prepared: &Prepared, slots: &mut Slots<'_>) -> Result<()> {
        let (storage, routine) = (&slots.block.slots, &prepared.routine);
        match *step {
            Step::Allocate { slot, reuse } => {
                let reused = reuse.and_then(|from| slots[from].take_if_exclusive());
                slots[slot] = reused.map_or_else(|| self.allocate(storage[slot].bytes()), Ok)?;
            }
            Step::Claim { slot, from, last } => {
                if let Some(taken) = last.then(|| slots[from].take_if_exclusive()).flatten() {
                    slots[slot] = taken;
                    return Ok(());
                }
                if storage[slot].home == Home::Heap {
                    slots[slot] = self.allocate(storage[slot].bytes())?;
                }
                self.perform(routine, &[slots[from].address, slots[slot].address])?;
            }
            Step::Release(slot) => drop(slots[slot].take()),
            Step::Launch(ref launch) => self.perform(routine, &arguments(launch, slots))?,
            Step::Repeat(ref launch) => {
                let addresses = arguments(launch, slots);
                self.perform(routine, &addresses)?;
                while self.read(addresses[addresses.len() - 1])? != [0] {
                    self.perform(routine, &addresses)?;
                }
            }
            Step::Call { ref call, ref operands, ref results } => {
                let arrays = self.call(call, prepared, operands, results, slots)?;
                results.iter().zip(arrays).for_each(|(&slot, array)| slots[slot] = array);
            }
        }
        Ok(())
    }

    fn advance(&self, iterations: usize) {
        self.observer.inspect(|observer| observer.advance(iterations as u64));
    }

    fn allocate(&self, bytes: usize) -> Result<Array> {
        Ok(Array::whole(Arc::new(self.gpu.buffer(bytes)?)))
    }

    fn perform(&self, routine: &Routine, arrays: &[u64]) -> Result<()> {
        let temporaries = routine.temporaries.iter().map(|&bytes| self.gpu.buffer(bytes));
        let temporaries = temporaries.collect::<Result<Vec<_>>>()?;
        let resolve = |word: &Word| match *word {
            Word::Array(at) => arrays[at],
            Word::Temporary(at) => temporaries[at].address() as u64,
            Word::Number(number) => number,
        };
        // SAFETY: the plan has given each array the memory that the routine was worked out for.
        let submit = |command, work| unsafe { self.gpu.submit(command, work, &self.watch) };
        for stage in &routine.stages {
            match stage {
                Stage::Multiply(gemm, words) => {
                    let work = gemm
                        .sizes
                        .iter()
                        .fold(gemm.batch as u64, |work, &size| work.saturating_mul(size as u64));
                    submit(Command::Multiply(*gemm, words.each_ref().map(resolve)), work)?;
                }
                Stage::Launch { source, words, span } => {
                    for first in (0..span.extent).step_by(span.per_launch) {
                        let items = span.per_launch.min(span.extent - first);
                        let range = [first, first + items].map(|bound| bound as u64);
                        let launch = Command::Launch {
                            function: self.functions[*source].clone(),
                            blocks: items.div_ceil(span.per_block) as u32,
                            threads: span.threads as u32,
                            words: words.iter().map(resolve).chain(range).collect(),
                        };
                        submit(launch, span.work.saturating_mul(items as u64))?;
                        if span.per_launch == span.per_block {
                            self.advance(items);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Waits for one scalar.
    fn read<const BYTES: usize>(&self, address: u64) -> Result<[u8; BYTES]> {
        self.gpu.finish(&self.watch)?;
        let mut bytes = [0; BYTES];
        // SAFETY: the plan has put a scalar of this width there.
        unsafe { self.gpu.download(address as *const u8, bytes.as_mut_ptr(), BYTES) }?;
        Ok(bytes)
    }

    /// Returns the results, unless the plan has allocated them.
    fn call(
        &self,
        call: &Call,
        prepared: &Prepared,
        operands: &[Place],
        results: &[Slot],
        slots: &mut Slots<'_>,
    ) -> Result<Vec<Array>> {
        let bytes = |slot: Slot| slots.block.slots[slot].bytes();
        match *call {
            Call::Matmul { .. } | Call::Sort { .. } | Call::Cumulative { .. } => {
                let read = operands.iter().map(|place| {
                    slots[place.slot].address.wrapping_add_signed(place.offset as i64)
                });
                let addresses: Vec<_> =
                    read.chain(results.iter().map(|&slot| slots[slot].address)).collect();
                self.perform(&prepared.routine, &addresses).map(|()| Vec::new())
            }
            Call::Barrier => Ok(slots.hand_over_all(operands)),
            Call::Opaque { .. } | Call::Named { .. } => {
                let sizes: Vec<usize> = results.iter().map(|&slot| bytes(slot)).collect();
                let values = operands.iter().map(|place| slots.hand_over(place).into_value(place));
                let values = values.collect::<Result<_>>()?;
                let values = match call {
                    Call::Named { op, results } => self.session.run(op, values, results)?,
                    Call::Opaque { slot, .. } => self.session.call(*slot, values)?,
                    _ => unreachable!(),
                };
                let size = |value: &Value| {
                    (value.device() == self.gpu.device() && value.layout().is_none())
                        .then(|| value.ty().bytes())
                };
                let fits = values.iter().map(size).eq(sizes.into_iter().map(Some));
                ensure!(fits, Runtime, "{values:?} are not the results that a callback declared.");
                Ok(values.iter().map(|value| Array::of(value, false)).collect())
            }
            Call::Cond { ref branches } => {
                let mut arrays = slots.hand_over_all(operands);
                let index = i32::from_le_bytes(self.read(arrays.remove(0).address)?);
                let chosen = (index.max(0) as usize).min(branches.len() - 1);
                self.block(&branches[chosen], &prepared.blocks[chosen], arrays)
            }
            Call::While { ref condition, ref body, constants } => {
                let mut fixed = slots.hand_over_all(operands);
                let mut carries = fixed.split_off(constants);
                loop {
                    let holds = self.block(
                        condition,
                        &prepared.blocks[0],
                        [&fixed[..], &carries].concat(),
                    )?;
                    if self.read(holds[0].address)? == [0] {
                        return Ok(carries);
                    }
                    drop(holds);
                    carries = self.block(
                        body,
                        &prepared.blocks[1],
                        fixed.iter().cloned().chain(carries),
                    )?;
                    self.advance(1);
                }
            }
            Call::Scan { ref body, constants, carries, length, reverse } => {
                let stacks = results[carries..].iter().map(|&slot| {
                    Ok((self.allocate(bytes(slot))?, (bytes(slot) / length) as isize))
                });
                let stacks = stacks.collect::<Result<Vec<_>>>()?;
                let mut fixed = slots.hand_over_all(operands);
                let strides = operands[constants + carries..]
                    .iter()
                    .map(|place| place.strides[0] * place.ty.dtype.bytes() as isize);
                let sliced: Vec<_> = fixed.drain(constants + carries..).zip(strides).collect();
                let mut carries = fixed.split_off(constants);
                for done in 0..length {
                    let position = if reverse { length - 1 - done } else { done } as isize;
                    let slices = sliced
                        .iter()
                        .chain(&stacks)
                        .map(|(array, stride)| array.clone().shifted(position * stride));
                    carries = self.block(
                        body,
                        &prepared.blocks[0],
                        fixed.iter().cloned().chain(carries).chain(slices),
                    )?;
                    self.advance(1);
                }
                carries.extend(stacks.into_iter().map(|(stack, _)| stack));
                Ok(carries)
            }
        }
    }

    fn block(
        &self,
        block: &Block,
        prepared: &[Prepared],
        given: impl IntoIterator<Item = Array>,
    ) -> Result<Vec<Array>> {
        let mut slots = Slots::new(self.gpu, block)?;
        slots.iter_mut().zip(given).for_each(|(slot, array)| *slot = array);
        self.steps(prepared, &mut slots)?;
        Ok(slots.hand_over_all(&block.results))
    }
}

fn arguments(launch: &Launch, slots: &Slots<'_>) -> Vec<u64> {
    launch.arguments.iter().map(|&slot| slots[slot].address).collect()
}
