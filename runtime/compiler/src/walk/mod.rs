//! The plan walker, which every backend uses. It takes a plan's steps in turn, and decides which
//! buffer each slot has, when one is overwritten, and how loops and branches go. What touches the
//! device it leaves to the backend's [`Runner`].

mod calls;
mod commit;
mod frame;
mod from_kernel;
mod runner;
mod scan;

use ferrax_ir::backend::Input;
use ferrax_ir::observe::Observer;
use ferrax_ir::{Result, Value};

use self::frame::ArrayHandle;
pub use self::frame::BlockFrame;
pub use self::runner::Runner;
pub use self::scan::Iterations;
use crate::plan::{Home, PlanBlock, PlanStep};

/// It is compiled once for each backend, so a step costs no indirect call.
pub struct PlanWalker<R>(pub R);

impl<R: Runner> PlanWalker<R> {
    /// Runs a plan's main block, and returns its results.
    ///
    /// # Safety
    /// `block` must be as the compiler made it, the runner must have that plan's code, and `inputs`
    /// must be on the runner's device, with the types and layouts that the plan is for. The private
    /// methods all rely on this.
    #[inline(always)]
    pub unsafe fn run(&self, block: &PlanBlock, inputs: &[Input<'_>]) -> Result<Vec<Value>> {
        let mut frame = BlockFrame::new(block);
        frame.prepare(&self.0)?;
        let mut is_entrusted = false;
        for (slot, input) in inputs.iter().enumerate() {
            is_entrusted |= matches!(input, Input::Entrusted(_));
            frame.receive(slot, input);
        }
        if is_entrusted {
            self.steps_with_commit(block, &mut frame, inputs)?;
        } else {
            self.steps(&block.steps, &mut frame)?;
        }
        let mut results = Vec::with_capacity(block.results.len());
        for place in &block.results {
            results.push(frame.hand_over(place).into_value(place)?);
        }
        Ok(results)
    }

    fn steps(&self, steps: &[PlanStep], frame: &mut BlockFrame<'_>) -> Result<()> {
        let mut steps = steps.iter();
        while let Some(step) = steps.next() {
            match *step {
                PlanStep::Allocate { slot, reuse } => {
                    if !reuse.is_some_and(|from| frame.take_over(slot, from)) {
                        frame[slot] = self.allocate(frame.bytes(slot))?;
                    }
                }
                PlanStep::Claim { slot, from, last } => {
                    if !(last && frame.take_over(slot, from)) {
                        let observed = self.enter(step)?;
                        if frame.storage(slot).home == Home::Heap {
                            frame[slot] = self.allocate(frame.bytes(slot))?;
                        }
                        let (from, to) = (frame.address(from), frame.address(slot));
                        // SAFETY: both slots hold arrays of this size, in different memory.
                        unsafe { self.0.copy(step, from, to, frame.bytes(slot)) }?;
                        self.leave(observed)?;
                    }
                }
                PlanStep::Release(slot) => frame[slot].release(),
                PlanStep::Launch(ref launch) => {
                    let observed = self.enter(step)?;
                    // SAFETY: the plan has given each argument the memory that its kernel needs.
                    unsafe { self.0.launch(step, launch, frame) }?;
                    self.leave(observed)?;
                }
                PlanStep::Repeat(ref launch) => {
                    let observed = self.enter(step)?;
                    let goes_on = frame.address(launch.arguments[launch.arguments.len() - 1]);
                    // SAFETY: as for one launch, which leaves a bool in its last argument.
                    while unsafe {
                        self.0.launch(step, launch, frame)?;
                        self.0.read(goes_on)? != [0]
                    } {}
                    self.leave(observed)?;
                }
                PlanStep::Call { ref call, ref operands, ref results } => {
                    // An observer is told of each step by itself.
                    if let [PlanStep::Launch(launch), ..] = steps.as_slice()
                        && launch.units_per_row.is_some()
                        && self.0.observer().is_none()
                        // SAFETY: the plan has placed the operands and arguments, and allocated the result.
                        && unsafe { self.0.product_with_epilogue(operands, results[0], launch, frame)? }
                    {
                        steps.next();
                        continue;
                    }
                    let observed = self.enter(step)?;
                    self.call(step, call, operands, results, frame)?;
                    self.leave(observed)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn allocate(&self, bytes: usize) -> Result<ArrayHandle> {
        // SAFETY: a plan writes the whole of a slot before it hands that on as a value.
        Ok(ArrayHandle::whole(unsafe { self.0.allocate(bytes)?.assume_init() }))
    }

    /// Tells any observer that `step` starts. It reads the host's clock, so the device is waited for.
    #[inline(always)]
    fn enter(&self, step: &PlanStep) -> Result<Option<ObservedStep<'_>>> {
        let Some(observer) = self.0.observer() else { return Ok(None) };
        self.0.wait()?;
        observer.enter(step.id());
        Ok(Some(ObservedStep(observer)))
    }

    #[inline(always)]
    fn leave(&self, observed: Option<ObservedStep<'_>>) -> Result<()> {
        if observed.is_some() { self.0.wait() } else { Ok(()) }
    }
}

/// Dropping it tells the observer that the step has ended, or failed.
struct ObservedStep<'a>(&'a dyn Observer);

impl Drop for ObservedStep<'_> {
    fn drop(&mut self) {
        self.0.leave();
    }
}
