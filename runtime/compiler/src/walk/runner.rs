//! What the plan walker asks of a backend.

use ferrax_ir::backend::Session;
use ferrax_ir::observe::Observer;
use ferrax_ir::{Device, Result, Target, UninitBuffer, Value};

use super::{BlockFrame, Iterations};
use crate::plan::{Callee, Launch, PlacedArray, PlanStep, SlotId};

/// One run's means of doing work on a device. The work may be queued, if it stays in order.
///
/// Methods are given the `step` that they carry out, so that a backend can find by its
/// [`id`](PlanStep::id) what it prepared while compiling.
///
/// # Safety
/// Memory must be as large as was asked for, and each step must write all of its results.
pub unsafe trait Runner {
    /// What the start of an arena is rounded up to, beyond the alignment of every buffer.
    const ARENA_ALIGNMENT: usize;

    /// Held by a run from its commit to its end.
    type Reservation;

    fn target(&self) -> &Target;

    fn device(&self) -> Device;

    fn allocate(&self, bytes: usize) -> Result<UninitBuffer>;

    /// `None` unless so many more bytes can be allocated.
    fn reserve(&self, bytes: usize) -> Option<Self::Reservation>;

    /// # Safety
    /// The arguments' slots must hold the memory that the kernel was compiled for.
    unsafe fn launch(&self, step: &PlanStep, launch: &Launch, frame: &BlockFrame<'_>)
    -> Result<()>;

    /// Runs a [library routine](Callee::is_library), which may be an operation that the target claims.
    ///
    /// # Safety
    /// The operands must lie where their places say, and the results apart from them.
    unsafe fn library(
        &self,
        step: &PlanStep,
        call: &Callee,
        operands: &[PlacedArray],
        results: &[SlotId],
        frame: &BlockFrame<'_>,
    ) -> Result<()>;

    /// Runs a matrix product together with its [epilogue](Launch::units_per_row), or returns false
    /// and runs neither.
    ///
    /// # Safety
    /// As for [`library`](Self::library) and [`launch`](Self::launch).
    unsafe fn product_with_epilogue(
        &self,
        _operands: &[PlacedArray],
        _result: SlotId,
        _epilogue: &Launch,
        _frame: &BlockFrame<'_>,
    ) -> Result<bool> {
        Ok(false)
    }

    /// # Safety
    /// That of [`std::ptr::copy_nonoverlapping`], on the device.
    unsafe fn copy(&self, step: &PlanStep, from: *mut u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// Brings one scalar to the host, once it has been computed.
    ///
    /// # Safety
    /// An earlier step or an input must have put so many bytes there.
    unsafe fn read<const BYTES: usize>(&self, address: *mut u8) -> Result<[u8; BYTES]>;

    /// Runs each of the iterations once, on any threads. `None` leaves them to the walker.
    fn share(&self, _iterations: &Iterations<'_>) -> Option<Result<()>> {
        None
    }

    /// Lets `call` run the caller's code.
    fn on_host(&self, call: impl FnOnce(&dyn Session) -> Result<Vec<Value>>) -> Result<Vec<Value>>;

    /// Called after each iteration of a loop, so that even an idle one can be stopped.
    fn poll(&self) -> Result<()>;

    fn observer(&self) -> Option<&dyn Observer>;

    /// Waits for all work that is queued.
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}
