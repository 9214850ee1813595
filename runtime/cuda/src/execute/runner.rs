//! Queues the work of each step for the plan walker. Only a branch, a while loop and a call to the
//! host wait for the GPU, and of a loop's state, only its condition comes to the host.

use std::sync::Arc;

use ferrax_compiler::plan::{Callee, Launch, PlacedArray, PlanStep, SlotId};
use ferrax_compiler::walk::{BlockFrame, Runner};
use ferrax_ir::backend::Session;
use ferrax_ir::observe::Observer;
use ferrax_ir::{Device, Result, Target, UninitBuffer, Value};

use super::prepare::Routines;
use crate::Gpu;
use crate::modules::LoadedKernel;
use crate::queue::{Command, GpuWatch};
use crate::routine::{LaunchWord, RoutinePart};
use crate::target::TARGET;

pub struct GpuRunner<'a> {
    pub gpu: &'a Gpu,
    pub functions: &'a [Arc<LoadedKernel>],
    pub routines: &'a Routines,
    pub session: &'a dyn Session,
    pub observer: Option<&'a dyn Observer>,
    pub watch: GpuWatch<'a>,
}

// SAFETY: the pool gives what it is asked for, and routines write all their results, in order.
unsafe impl Runner for GpuRunner<'_> {
    /// The driver aligns every block to 256 already.
    const ARENA_ALIGNMENT: usize = 1;

    type Reservation = ();

    fn target(&self) -> &Target {
        &TARGET
    }

    fn device(&self) -> Device {
        self.gpu.device()
    }

    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        self.gpu.buffer(bytes)
    }

    /// The memory that the host's routines take is not counted.
    fn reserve(&self, bytes: usize) -> Option<()> {
        (bytes == 0 || self.gpu.buffer(bytes).is_ok()).then_some(())
    }

    unsafe fn launch(
        &self,
        step: &PlanStep,
        launch: &Launch,
        frame: &BlockFrame<'_>,
    ) -> Result<()> {
        let arrays: Vec<_> = launch.arguments.iter().map(|&slot| frame.address(slot)).collect();
        // SAFETY: the caller's promise is passed on.
        unsafe { self.perform(step, &arrays) }
    }

    unsafe fn library(
        &self,
        step: &PlanStep,
        _: &Callee,
        operands: &[PlacedArray],
        results: &[SlotId],
        frame: &BlockFrame<'_>,
    ) -> Result<()> {
        let read = operands.iter().map(|place| frame.start_of(place));
        let arrays: Vec<_> = read.chain(results.iter().map(|&slot| frame.address(slot))).collect();
        // SAFETY: the caller's promise is passed on.
        unsafe { self.perform(step, &arrays) }
    }

    unsafe fn copy(&self, step: &PlanStep, from: *mut u8, to: *mut u8, _: usize) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.perform(step, &[from, to]) }
    }

    unsafe fn read<const BYTES: usize>(&self, address: *mut u8) -> Result<[u8; BYTES]> {
        self.wait()?;
        let mut bytes = [0; BYTES];
        // SAFETY: the caller vouches for these bytes.
        unsafe { self.gpu.download(address, bytes.as_mut_ptr(), BYTES) }?;
        Ok(bytes)
    }

    fn on_host(&self, call: impl FnOnce(&dyn Session) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        call(self.session)
    }

    fn poll(&self) -> Result<()> {
        self.watch.tick()
    }

    fn observer(&self) -> Option<&dyn Observer> {
        self.observer
    }

    fn wait(&self) -> Result<()> {
        self.gpu.finish(&self.watch)
    }
}

impl GpuRunner<'_> {
    /// # Safety
    /// `arrays` must be the memory that the step's routine was worked out for.
    unsafe fn perform(&self, step: &PlanStep, arrays: &[*mut u8]) -> Result<()> {
        let routine = &self.routines[&step.id()];
        let temporaries = routine.temporaries.iter().map(|&bytes| self.gpu.buffer(bytes));
        let temporaries = temporaries.collect::<Result<Vec<_>>>()?;
        let resolve = |word: &LaunchWord| match *word {
            LaunchWord::Array(at) => arrays[at] as u64,
            LaunchWord::Temporary(at) => temporaries[at].address() as u64,
            LaunchWord::Number(number) => number,
        };
        // SAFETY: the caller vouches for the arrays, and the temporaries are as large as it needs.
        let submit = |command, work| unsafe { self.gpu.submit(command, work, &self.watch) };
        for stage in &routine.stages {
            match stage {
                RoutinePart::Multiply(gemm, words) => {
                    let work = gemm
                        .sizes
                        .iter()
                        .fold(gemm.batch as u64, |work, &size| work.saturating_mul(size as u64));
                    submit(Command::Multiply(*gemm, words.each_ref().map(resolve)), work)?;
                }
                RoutinePart::Launch { source, words, span } => {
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
                            self.observer.inspect(|observer| observer.advance(items as u64));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
