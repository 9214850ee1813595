//! Looking at work as it runs: the NaN finder, the profiler and progress reports.
//!
//! While all three are off, a run pays for one load of [`SWITCHES`].

mod bandwidth;
pub mod finder;
pub mod profile;
pub mod progress;
mod session;

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use ferrax_ir::backend::Input;
use ferrax_ir::observe::Origin;
use ferrax_ir::{Array, Normalized, Op, Result, Site, Value};

pub use self::bandwidth::bandwidth;
use self::session::Probed;
use crate::compiled::CachedCode;
use crate::{Finally, embedder};

/// How many probes are on, over all threads.
static SWITCHES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    /// Set while a probe runs operations of its own.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
    /// The eager operation that the next run belongs to.
    static OPERATION: RefCell<Option<Origin>> = const { RefCell::new(None) };
}

#[inline]
pub(crate) fn is_on() -> bool {
    SWITCHES.load(Relaxed) != 0 && !IS_BUSY.get()
}

fn switch(was_on: bool, is_on: bool) {
    SWITCHES.fetch_add(isize::from(is_on) - isize::from(was_on), Relaxed);
}

fn unprobed<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_BUSY.replace(true);
    let _restore = Finally(|| IS_BUSY.set(before));
    work()
}

/// Wraps `evaluate`, which computes one eager operation.
#[cold]
pub(crate) fn evaluate(
    op: &Op,
    operands: &[&Array],
    site: &Site,
    evaluate: impl FnOnce() -> Result<Vec<Array>>,
) -> Result<Vec<Array>> {
    let site = if site.0.is_some() { site.clone() } else { site.or(&embedder::site()) };
    let origin = Origin { primitive: op.name(), site };
    let mut outer = OPERATION.replace(Some(origin.clone()));
    let restore = Finally(|| drop(OPERATION.replace(outer.take())));
    let results = evaluate()?;
    drop(restore);
    unprobed(|| finder::check_operation(op, operands, &results, &origin.site))?;
    Ok(results)
}

/// Runs `code`, which is a whole Program if `program` is given, and else one eager operation.
#[cold]
pub(crate) fn run(
    code: &CachedCode,
    inputs: &mut [Input<'_>],
    program: Option<&Normalized>,
) -> Result<Vec<Value>> {
    // A callback's own operations must not be taken for this one.
    let mut operation = OPERATION.take();
    let caller =
        operation.clone().unwrap_or_else(|| Origin { primitive: "call", site: embedder::site() });
    let _restore = Finally(|| drop(OPERATION.replace(operation.take())));
    let watched = program.filter(|_| finder::is_watching());
    let session = Probed::new(code, inputs, program, &caller, watched.is_some())?;
    let Some(program) = watched else { return session.run(code, inputs) };
    // Nothing is donated, so that the finder can run the Program again.
    let arguments: Vec<Value> = inputs.iter().map(|input| input.value().clone()).collect();
    let results = session.run(code, &mut arguments.iter().map(Input::Borrowed).collect::<Vec<_>>());
    let tape = session.into_tape();
    let results = match results {
        Ok(results) => results,
        Err(error) => {
            unprobed(|| finder::check_failure(program, &arguments, tape, &caller.site))?;
            return Err(error);
        }
    };
    unprobed(|| finder::check_program(program, &arguments, &results, tape, &caller.site))?;
    Ok(results)
}
