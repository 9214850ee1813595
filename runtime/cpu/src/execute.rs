//! The backend: compiles a plan's kernels, and runs its steps for the plan walker.

use std::sync::Arc;

use ferrax_compiler::kernel::POLL;
use ferrax_compiler::plan::{
    Callee, ExecutionPlan, KernelCalls, Launch, PlacedArray, PlanBlock, PlanStep, SlotId,
};
use ferrax_compiler::walk::{BlockFrame, Iterations, PlanWalker, Runner};
use ferrax_ir::backend::{Backend, Description, Executable, ExpectedInputs, Input, Session};
use ferrax_ir::observe::{Observer, StepInfo};
use ferrax_ir::{Device, Layout, Program, Result, Target, UninitBuffer, Value, stop};

use crate::addresses::SharedAddresses;
use crate::code::{self, KernelCode, KernelEngine};
use crate::library::{self, Epilogue, LibraryOperand};
use crate::memory_limit::Overdraft;
use crate::watch::RunWatch;
use crate::{TARGET, emit, pool, workers};

/// What one iteration is taken to cost apart from its steps, so that an idle loop still polls.
const ITERATION_WORK: u64 = 256;
/// The work that repays a second thread.
const SHARED_WORK: u64 = 1 << 17;
/// Iterations may differ in length, so each thread has many tasks to even them out with.
const TASKS_PER_THREAD: usize = 32;
/// A copy is made in pieces of this many bytes, so that it can be stopped.
const COPY_PIECE: usize = 1 << 22;

pub struct Cpu {
    /// `None` follows the environment.
    engine: Option<KernelEngine>,
}

impl Cpu {
    pub const fn with_engine(engine: KernelEngine) -> Self {
        Self { engine: Some(engine) }
    }
}

/// The backend, with the engine that `FERRAX_CPU_CODE` names.
pub fn backend() -> &'static Cpu {
    &Cpu { engine: None }
}

impl Backend for Cpu {
    fn compile(&self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>> {
        let engine = self.engine.map_or_else(KernelEngine::from_environment, Ok)?;
        let plan = ferrax_compiler::compile(program, layouts, &engine.target())?;
        let compile = |kernel| stop::poll_if_due().map(|()| code::compile(kernel, engine));
        let code = plan.kernels.iter().map(compile).collect::<Result<_>>()?;
        let expected = ExpectedInputs::new(program, layouts, Device::Cpu);
        Ok(Arc::new(CpuExecutable { plan, code, expected, engine }))
    }

    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        pool::allocate(bytes)
    }
}

struct CpuExecutable {
    plan: ExecutionPlan,
    /// For each of the plan's kernels.
    code: Vec<Arc<KernelCode>>,
    expected: ExpectedInputs,
    engine: KernelEngine,
}

impl Executable for CpuExecutable {
    fn expected(&self) -> &ExpectedInputs {
        &self.expected
    }

    unsafe fn run_unchecked(
        &self,
        inputs: &mut [Input<'_>],
        session: &dyn Session,
    ) -> Result<Vec<Value>> {
        let watch = &RunWatch::new(session);
        let walker = PlanWalker(CpuRunner { code: &self.code, watch });
        // SAFETY: the code is this plan's, and the caller vouches for the inputs.
        unsafe { walker.run(&self.plan.main, inputs) }
    }

    fn work(&self) -> u64 {
        self.plan.main.work
    }

    fn describe(&self) -> Description {
        let emitted = self.code.iter().filter(|code| code.is_emitted()).count();
        self.plan
            .describe(&format!("{emitted} of {} kernels run as machine code\n", self.code.len()))
    }

    fn listing(&self) -> String {
        let emitted = self.code.iter().zip(&self.plan.kernels).enumerate();
        (emitted.filter(|(_, (code, _))| code.is_emitted()))
            .map(|(number, (_, kernel))| format!("kernel {number}:\n{}\n", emit::listing(kernel)))
            .collect()
    }

    fn steps(&self, program: &Program, layouts: &[Layout]) -> Result<Vec<StepInfo>> {
        ferrax_compiler::describe_steps(&self.plan, || {
            ferrax_compiler::compile(program, layouts, &self.engine.target())
        })
    }
}

#[inline]
fn operand<'a>(place: &'a PlacedArray, frame: &BlockFrame<'_>) -> LibraryOperand<'a> {
    let PlacedArray { ty, sizes, strides, .. } = place;
    LibraryOperand { address: frame.start_of(place), dtype: ty.dtype, sizes, strides }
}

struct CpuRunner<'a> {
    code: &'a [Arc<KernelCode>],
    watch: &'a RunWatch<'a>,
}

impl CpuRunner<'_> {
    /// # Safety
    /// As for [`Runner::launch`], with the addresses of the arguments.
    #[inline(never)]
    unsafe fn launch_with_calls(
        &self,
        launch: &Launch,
        calls: &KernelCalls,
        pointers: &[*mut u8],
    ) -> Result<()> {
        let (code, blocks) = (self.code, &calls.blocks);
        let answer = |number: u32, addresses, watch: &RunWatch<'_>| match number {
            POLL => watch.read_clock(),
            // SAFETY: the kernel gives the addresses of that block's slots.
            _ => unsafe {
                PlanWalker(CpuRunner { code, watch }).run_call(&blocks[number as usize], addresses)
            },
        };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            code[launch.kernel].launch_in_ranges(pointers, launch.grid, Some(&answer), self.watch)
        }
    }
}

// SAFETY: the pool gives what it is asked for, and kernels and routines write all their results.
unsafe impl Runner for CpuRunner<'_> {
    /// A cache line, which the smallest buffers do not start on.
    const ARENA_ALIGNMENT: usize = 64;

    type Reservation = Overdraft;

    fn target(&self) -> &Target {
        &TARGET
    }

    fn device(&self) -> Device {
        Device::Cpu
    }

    #[inline]
    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        pool::allocate(bytes)
    }

    fn reserve(&self, bytes: usize) -> Option<Overdraft> {
        pool::has_room(bytes).then(Overdraft::new)
    }

    #[inline]
    unsafe fn launch(&self, _: &PlanStep, launch: &Launch, frame: &BlockFrame<'_>) -> Result<()> {
        let addresses = launch.arguments.iter().map(|&slot| frame.address(slot));
        let mut few = [std::ptr::null_mut(); 16];
        let all: Vec<_>;
        let pointers = if addresses.len() <= few.len() {
            few.iter_mut().zip(addresses).for_each(|(pointer, address)| *pointer = address);
            &few[..]
        } else {
            all = addresses.collect();
            &all
        };
        // SAFETY: the caller vouches for the arguments, and the grid is the kernel's own.
        unsafe {
            match &launch.calls {
                None => self.code[launch.kernel].launch(pointers, launch.grid, self.watch),
                Some(calls) => self.launch_with_calls(launch, calls, pointers),
            }
        }
    }

    #[inline]
    unsafe fn library(
        &self,
        _: &PlanStep,
        call: &Callee,
        operands: &[PlacedArray],
        results: &[SlotId],
        frame: &BlockFrame<'_>,
    ) -> Result<()> {
        let view = |at: usize| operand(&operands[at], frame);
        let (out, watch) = (|at: usize| frame.address(results[at]), self.watch);
        // SAFETY: the caller's promise is the one that each routine asks for.
        unsafe {
            match *call {
                Callee::Matmul { .. } => library::matmul(&view(0), &view(1), out(0), None, watch),
                Callee::Sort { axis, keys } => {
                    let (views, outs): (Vec<_>, Vec<_>) =
                        (0..operands.len()).map(|at| (view(at), out(at))).unzip();
                    library::sort(&views, &outs, axis, keys, watch)
                }
                Callee::Cumulative { axis, combine, reverse } => {
                    library::cumulative(&view(0), out(0), axis, combine, reverse, watch)
                }
                Callee::Named { ref op, results: ref types, .. } => {
                    let views: Vec<_> = (0..operands.len()).map(view).collect();
                    let outs: Vec<_> = (0..results.len()).map(out).collect();
                    library::run_claimed(op, &views, &outs, types, watch)
                }
                _ => unreachable!("`{}` is not a library routine", call.name()),
            }
        }
    }

    unsafe fn product_with_epilogue(
        &self,
        operands: &[PlacedArray],
        result: SlotId,
        launch: &Launch,
        frame: &BlockFrame<'_>,
    ) -> Result<bool> {
        let Some(units_per_row) = launch.units_per_row else { return Ok(false) };
        let pointers: Vec<_> = launch.arguments.iter().map(|&slot| frame.address(slot)).collect();
        let (code, pointers) = (&self.code[launch.kernel], SharedAddresses(&pointers[..]));
        let epilogue = Epilogue { code, pointers, grid: launch.grid, units_per_row };
        let [a, b] = [0, 1].map(|side| operand(&operands[side], frame));
        // SAFETY: the caller's promise is the one that the routine asks for.
        unsafe { library::matmul(&a, &b, frame.address(result), Some(&epilogue), self.watch)? };
        Ok(true)
    }

    unsafe fn copy(&self, _: &PlanStep, from: *mut u8, to: *mut u8, bytes: usize) -> Result<()> {
        for start in (0..bytes).step_by(COPY_PIECE) {
            let length = COPY_PIECE.min(bytes - start);
            // SAFETY: the piece is part of what the caller vouches for.
            unsafe { to.add(start).copy_from_nonoverlapping(from.add(start), length) };
            self.watch.spend(length as u64 / 4)?;
        }
        Ok(())
    }

    #[inline]
    unsafe fn read<const BYTES: usize>(&self, address: *mut u8) -> Result<[u8; BYTES]> {
        // SAFETY: the caller vouches for these bytes.
        Ok(unsafe { address.cast::<[u8; BYTES]>().read() })
    }

    fn share(&self, iterations: &Iterations<'_>) -> Option<Result<()>> {
        let (threads, length, code) = (workers::count(), iterations.length, self.code);
        let work =
            iterations.body.work.saturating_add(ITERATION_WORK).saturating_mul(length as u64);
        // A step that has all the threads is better than a few iterations that leave some idle.
        let is_even = length % threads == 0 || length >= 4 * threads;
        let is_large = |block: &PlanBlock, step: &PlanStep| {
            let is_shared = match step {
                PlanStep::Launch(launch) => launch.grid.parallel,
                PlanStep::Call { call, .. } => call.is_library(),
                _ => false,
            };
            is_shared && step.work(&block.slots) >= 8 * SHARED_WORK
        };
        if threads == 1 || work < SHARED_WORK || !is_even && iterations.body.has_step(&is_large) {
            return None;
        }
        let tasks = length.min(TASKS_PER_THREAD * threads);
        Some(workers::run(tasks, self.watch, &|task, watch| {
            let positions = task * length / tasks..(task + 1) * length / tasks;
            // SAFETY: the code is this plan's, and the tasks' positions lie apart.
            unsafe { iterations.run(CpuRunner { code, watch }, positions) }
        }))
    }

    fn on_host(&self, call: impl FnOnce(&dyn Session) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        let results = self.watch.outside(|| call(self.watch.session))?;
        // Its time is unknown, so the clock is read.
        self.watch.spend(u64::MAX).map(|()| results)
    }

    #[inline]
    fn poll(&self) -> Result<()> {
        self.watch.spend(ITERATION_WORK)
    }

    #[inline]
    fn observer(&self) -> Option<&dyn Observer> {
        self.watch.observer
    }
}
