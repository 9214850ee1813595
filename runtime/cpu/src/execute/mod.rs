//! Runs plans: hands out memory, launches kernels, and steps through loops and branches.

mod calls;
mod commit;
mod frame;

use std::sync::Arc;

use ferrax_compiler::plan::{Block, Launch, Plan, Step};
use ferrax_ir::backend::{Backend, Description, Executable, Input, Session};
use ferrax_ir::observe::StepInfo;
use ferrax_ir::{Buffer, Layout, Program, Result, Value, stop};

use self::frame::{Frame, Held};
use crate::code::{self, Code, Engine};
use crate::watch::Watch;
use crate::{emit, pool};

/// A copy is made in pieces of this many bytes, so that it can be stopped.
const COPY_PIECE: usize = 1 << 22;

pub struct Cpu {
    /// `None` follows the environment.
    engine: Option<Engine>,
}

impl Cpu {
    pub const fn with_engine(engine: Engine) -> Self {
        Self { engine: Some(engine) }
    }
}

/// The backend, with the engine that `FERRAX_CPU_CODE` names.
pub fn backend() -> &'static Cpu {
    &Cpu { engine: None }
}

impl Backend for Cpu {
    fn compile(&self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>> {
        let engine = self.engine.map_or_else(Engine::from_environment, Ok)?;
        let plan = ferrax_compiler::compile(program, layouts)?;
        let compile = |kernel| stop::poll_if_due().map(|()| code::compile(kernel, engine));
        let code = plan.kernels.iter().map(compile).collect::<Result<_>>()?;
        Ok(Arc::new(Compiled { plan, code }))
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        pool::allocate(bytes)
    }
}

struct Compiled {
    plan: Plan,
    /// For each of the plan's kernels.
    code: Vec<Arc<Code>>,
}

impl Executable for Compiled {
    fn run(&self, inputs: &mut [Input<'_>], session: &dyn Session) -> Result<Vec<Value>> {
        let block = &self.plan.main;
        assert_eq!(inputs.len(), block.given, "an executable was given the wrong number of inputs");
        let mut frame = Frame::new(block);
        frame.prepare()?;
        let mut is_entrusted = false;
        for (slot, input) in inputs.iter().enumerate() {
            is_entrusted |= matches!(input, Input::Entrusted(..));
            frame.receive(slot, input);
        }
        let run = Run { code: &self.code, session, watch: Watch::new(session) };
        if is_entrusted {
            run.steps_with_commit(block, &mut frame, inputs)?;
        } else {
            run.steps(block, &mut frame)?;
        }
        drop(run);
        let mut results = Vec::with_capacity(block.results.len());
        for place in &block.results {
            results.push(frame.hand_over(place).into_value(place)?);
        }
        Ok(results)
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
        ferrax_compiler::describe_steps(&self.plan, || ferrax_compiler::compile(program, layouts))
    }
}

struct Run<'a> {
    code: &'a [Arc<Code>],
    session: &'a dyn Session,
    watch: Watch<'a>,
}

impl Run<'_> {
    #[inline(always)]
    fn steps(&self, block: &Block, frame: &mut Frame<'_>) -> Result<()> {
        self.some_steps(block, &block.steps, frame)
    }

    fn some_steps(&self, block: &Block, steps: &[Step], frame: &mut Frame<'_>) -> Result<()> {
        for step in steps {
            let is_task = matches!(step, Step::Launch(_) | Step::Repeat(_) | Step::Call { .. });
            let _observed = if is_task { self.watch.observe(step) } else { None };
            match *step {
                Step::Allocate { slot, reuse } => {
                    if !reuse.is_some_and(|from| frame.take_over(slot, from)) {
                        frame[slot] = Held::allocate(block.slots[slot].bytes())?;
                    }
                }
                Step::Claim { slot, from, last } => {
                    if !(last && frame.take_over(slot, from)) {
                        let _observed = self.watch.observe(step);
                        frame.allocate_unless_in_arena(slot)?;
                        // SAFETY: both slots hold arrays of this size, in different memory.
                        unsafe {
                            self.copy(
                                frame[from].address,
                                frame[slot].address,
                                block.slots[slot].bytes(),
                            )?
                        };
                    }
                }
                Step::Release(slot) => frame[slot].release(),
                Step::Launch(ref launch) => self.launch(launch, frame)?,
                Step::Repeat(ref launch) => loop {
                    self.launch(launch, frame)?;
                    // SAFETY: the last argument of a repeated kernel is a bool that it has just written.
                    if unsafe { frame[launch.arguments[launch.arguments.len() - 1]].address.read() }
                        == 0
                    {
                        break;
                    }
                },
                Step::Call { ref call, ref operands, ref results } => {
                    self.call(call, operands, results, frame)?
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn launch(&self, launch: &Launch, frame: &Frame<'_>) -> Result<()> {
        let addresses = launch.arguments.iter().map(|&slot| frame[slot].address);
        let mut few = [std::ptr::null_mut(); 16];
        let all: Vec<_>;
        let pointers = if addresses.len() <= few.len() {
            few.iter_mut().zip(addresses).for_each(|(pointer, address)| *pointer = address);
            &few[..]
        } else {
            all = addresses.collect();
            &all
        };
        // SAFETY: the plan has given each argument the memory that its kernel was compiled for.
        unsafe { self.code[launch.kernel].launch(pointers, launch.grid, &self.watch) }
    }

    /// # Safety
    /// That of [`std::ptr::copy_nonoverlapping`].
    unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        for start in (0..bytes).step_by(COPY_PIECE) {
            let length = COPY_PIECE.min(bytes - start);
            // SAFETY: the piece is part of what the caller vouches for.
            unsafe { to.add(start).copy_from_nonoverlapping(from.add(start), length) };
            self.watch.spend(length as u64 / 4)?;
        }
        Ok(())
    }
}
