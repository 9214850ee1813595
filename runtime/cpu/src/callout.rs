//! Lets a running kernel call the backend, in either engine.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use ferrax_ir::{Error, Result};

use crate::watch::RunWatch;

/// Is given a call's number, its table of addresses, and the watch of the kernel's thread.
pub type Answer<'a> = dyn Fn(u32, *const *mut u8, &RunWatch<'_>) -> Result<()> + Sync + 'a;

struct Listener<'a> {
    answer: &'a Answer<'a>,
    watch: &'a RunWatch<'a>,
    /// An error, or a panic, which cannot unwind through emitted code.
    failure: Cell<Option<Result<Error, Box<dyn Any + Send>>>>,
}

thread_local! {
    static LISTENER: Cell<*const Listener<'static>> = const { Cell::new(std::ptr::null()) };
}

/// Runs a `kernel` whose calls go to `answer`. A callback may run another meanwhile.
pub fn answering(
    answer: &Answer<'_>,
    watch: &RunWatch<'_>,
    kernel: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let listener = Listener { answer, watch, failure: Cell::new(None) };
    let outer = LISTENER.replace(std::ptr::from_ref(&listener).cast());
    let outcome = panic::catch_unwind(AssertUnwindSafe(kernel));
    LISTENER.set(outer);
    match (listener.failure.take(), outcome) {
        (Some(Err(payload)), _) | (_, Err(payload)) => panic::resume_unwind(payload),
        (Some(Ok(error)), _) => Err(error),
        (None, Ok(outcome)) => outcome,
    }
}

/// Returns whether the call failed, so that the kernel must end. It takes what one of the
/// interpreter's loops does, so that emitted code calls both in one way.
///
/// # Safety
/// The kernel must run under [`answering`], and `table` must hold the address of its table.
pub unsafe extern "C" fn call(
    table: *mut u8,
    _: *const u8,
    _: *const u8,
    _: *const u8,
    number: usize,
) -> bool {
    // SAFETY: `answering` keeps the listener alive, and the caller vouches for the table.
    let (listener, table) = unsafe { (&*LISTENER.get(), *table.cast::<*const *mut u8>()) };
    let answer = || (listener.answer)(number as u32, table, listener.watch);
    let failure = match panic::catch_unwind(AssertUnwindSafe(answer)) {
        Ok(Ok(())) => return false,
        Ok(Err(error)) => Ok(error),
        Err(payload) => Err(payload),
    };
    listener.failure.set(Some(failure));
    true
}
