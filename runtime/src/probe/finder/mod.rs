//! The NaN finder: checks results, and traces a NaN or an infinity back to where it was made.
//!
//! A Program runs compiled, and only if a result is bad runs again, one equation at a time. Each
//! bad element then carries its [`Birth`], so a NaN that is masked away is never blamed for another.
//! A transformation outside jit is checked [`as_a_whole`], like a Program, and until it ends the
//! births of its arrays wait in a table.

mod birth;
mod elements;
mod replay;
mod report;
mod suspects;

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use ferrax_ir::{Array, Buffer, KeyBytes, Normalized, Op, Result, Site, Value};
use rustc_hash::FxHashMap;

use self::birth::{Birth, Births, Tracked, propagate};
pub use self::elements::Fault;
use self::elements::Faults;
pub(super) use self::replay::Tape;
pub use self::report::NonFinite;
use super::{switch, unprobed};
use crate::Finally;
use crate::eager::runs_as_program;
use crate::state::Scope;

static GLOBAL: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

thread_local! {
    static LOCAL: Cell<[Option<bool>; 2]> = const { Cell::new([None; 2]) };
    /// How many transformations are waiting to be checked as a whole.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The weak handle keeps a buffer's address from being reused.
    static KNOWN: RefCell<FxHashMap<KeyBytes, (Weak<Buffer>, Births)>> = RefCell::default();
}

/// Sets whether `fault` is an error, and returns the previous setting. `None` makes a thread follow
/// the global one.
pub fn set(scope: Scope, fault: Fault, is_error: Option<bool>) -> Option<bool> {
    let previous = match scope {
        Scope::Global => Some(GLOBAL[fault as usize].swap(is_error == Some(true), Relaxed)),
        Scope::Thread => {
            let mut settings = LOCAL.get();
            let previous = std::mem::replace(&mut settings[fault as usize], is_error);
            LOCAL.set(settings);
            previous
        }
    };
    switch(previous == Some(true), is_error == Some(true));
    if !is_watching() {
        drop(KNOWN.take());
    }
    previous
}

/// Whether `fault` is an error on this thread.
pub fn is_error(fault: Fault) -> bool {
    LOCAL.get()[fault as usize].unwrap_or_else(|| GLOBAL[fault as usize].load(Relaxed))
}

/// Whether results are being checked on this thread. A run then consumes no donated input.
#[inline]
pub fn is_watching() -> bool {
    super::is_on() && Fault::ALL.into_iter().any(is_error)
}

/// Runs a transformation, and checks only the arrays that `results` picks from what it returns.
#[inline]
pub fn as_a_whole<T>(
    transform: impl FnOnce() -> Result<T>,
    results: impl FnOnce(&T) -> Vec<&Array>,
) -> Result<T> {
    if !is_watching() {
        return transform();
    }
    let depth = DEPTH.replace(DEPTH.get() + 1);
    let restore = Finally(|| DEPTH.set(depth));
    let returned = transform()?;
    drop(restore);
    let values = results(&returned).into_iter().filter_map(|array| match array {
        Array::Value(value) => Some(recall(value)),
        _ => None,
    });
    let values: Vec<_> = values.collect();
    unprobed(|| judge(&values, false))?;
    Ok(returned)
}

fn identity(value: &Value) -> KeyBytes {
    let place = (Arc::as_ptr(value.buffer()).addr(), value.address().addr());
    KeyBytes::of((place, value.ty().dtype, &value.ty().shape, value.layout()))
}

fn recall(value: &Value) -> Tracked {
    let births = KNOWN.with_borrow(|known| Some(known.get(&identity(value))?.1.clone()));
    Tracked { value: value.clone(), births }
}

fn remember(results: &[Tracked]) {
    let mut known = KNOWN.take();
    known.retain(|_, (buffer, _)| buffer.strong_count() > 0);
    for Tracked { value, births } in results {
        let entry = births.clone().map(|births| (Arc::downgrade(value.buffer()), births));
        known.extend(entry.map(|entry| (identity(value), entry)));
    }
    KNOWN.set(known);
}

/// Fails if a result holds what is an error, unless a transformation around it is still at work.
/// With `only_made`, a bad element that was only moved about is let through.
fn judge(results: &[Tracked], only_made: bool) -> Result<()> {
    for fault in Fault::ALL.into_iter().filter(|fault| DEPTH.get() == 0 && is_error(*fault)) {
        let births = results.iter().filter_map(|result| result.births.as_deref()).flatten();
        let births = births.flatten().filter(|birth| birth.fault == fault);
        // A loss that is NaN says more than the gradients that it spoils.
        if let Some(birth) = births.min_by_key(|birth: &&std::rc::Rc<Birth>| birth.is_backward()) {
            return Err(report::blame(birth));
        }
        if !only_made && Faults::of_all(results.iter().map(|result| &result.value))?.has(fault) {
            return Err(report::unexplained(fault, true));
        }
    }
    Ok(())
}

/// For an eager operation, unless it ran as a Program and has been checked as one.
pub(super) fn check_operation(
    op: &Op,
    operands: &[&Array],
    results: &[Array],
    site: &Site,
) -> Result<()> {
    if !Fault::ALL.into_iter().any(is_error) || runs_as_program(op) {
        return Ok(());
    }
    let results = results.iter().cloned().map(Array::into_value).collect::<Result<Vec<_>>>()?;
    if Faults::of_all(&results)?.is_empty() {
        return Ok(());
    }
    let operands = operands.iter().map(|operand| Ok(recall(&(*operand).clone().into_value()?)));
    let results = propagate(op, &operands.collect::<Result<Vec<_>>>()?, results, site, &[])?;
    remember(&results);
    judge(&results, true)
}

pub(super) fn check_program(
    program: &Normalized,
    arguments: &[Value],
    results: &[Value],
    tape: Tape,
    site: &Site,
) -> Result<()> {
    let found = Faults::of_all(results)?;
    let error = Fault::ALL.into_iter().find(|fault| found.has(*fault) && is_error(*fault));
    // Inside a transformation, an infinity may yet be the cause of a NaN.
    if found.is_empty() || error.is_none() && DEPTH.get() == 0 {
        return Ok(());
    }
    let arguments = arguments.iter().map(recall).collect();
    let again = replay::replay(program, arguments, tape, site)?.unwrap_or_default();
    judge(&again, false)?;
    if let Some(fault) = error.filter(|_| DEPTH.get() == 0) {
        return Err(report::unexplained(fault, false));
    }
    let adopt = |(value, again): (&Value, Tracked)| again.succeeded_by(value.clone());
    remember(&results.iter().zip(again).map(adopt).collect::<Result<Vec<_>>>()?);
    Ok(())
}

/// For a run that has failed. A solver that meets a NaN often gives up, and raises from a callback.
pub(super) fn check_failure(
    program: &Normalized,
    arguments: &[Value],
    tape: Tape,
    site: &Site,
) -> Result<()> {
    if !tape.has_failure || !is_error(Fault::Nan) {
        return Ok(());
    }
    let found = replay::search(program, arguments.iter().map(recall).collect(), tape, site)?;
    found.map_or(Ok(()), |birth| Err(report::blame_for_failure(&birth)))
}
