//! Running Programs on refs, in place.
//!
//! The contents of a ref that is written are [entrusted](Input::Entrusted) to the run. If that fails
//! before it commits, the ref is as it was. After that nothing stops it, and the new contents are
//! stored before any of the user's code runs again.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use ferrax_ir::backend::{Input, Trust};
use ferrax_ir::placement::uses_placements;
use ferrax_ir::primitives::Call;
use ferrax_ir::refs::{Claim, CommitFlag, Trial, discharge};
use ferrax_ir::{Array, Error, KeyBytes, Lru, Number, Op, Program, Result, Value};

use crate::eager::program_of;
use crate::{Compiled, Destinations, Finally, uses_gpus};

/// A program indexes its refs in few ways, beside the number of its eager operations.
const UPDATES: usize = 256;
static CACHE: Mutex<Lru<KeyBytes, Arc<Program>>> = Mutex::new(Lru::new(UPDATES));

thread_local! {
    /// Of the innermost run that may overwrite refs, with an error that waits for its end.
    static RUNNING: RefCell<Option<(CommitFlag, Option<Error>)>> = const { RefCell::new(None) };
}

/// Whether this thread's run has begun to overwrite refs.
pub(crate) fn must_finish() -> bool {
    let is_set = |flag: &CommitFlag| (**flag).as_ref().load(Relaxed);
    RUNNING.with_borrow(|running| running.as_ref().is_some_and(|(flag, _)| is_set(flag)))
}

/// Passes on an error of the embedder's code, unless the run must finish first.
pub(crate) fn hold_back(result: Result<()>) -> Result<()> {
    let Err(error) = result else { return Ok(()) };
    if !must_finish() {
        return Err(error);
    }
    let displaced = RUNNING.with_borrow_mut(|running| running.as_mut()?.1.replace(error));
    drop(displaced);
    Ok(())
}

/// New contents that the refs have yet to be given. Dropping this leaves them as they were.
#[must_use]
pub struct Writes(Option<(Claim, Vec<Value>)>);

impl Writes {
    pub const NONE: Self = Self(None);

    pub fn store(self) {
        if let Some((claim, contents)) = self.0 {
            claim.fulfil(contents);
        }
    }
}

/// Runs `program` on `refs`, which hold values, and its other `inputs`.
///
/// With `in_place`, the refs' buffers may be overwritten once `flag` is set. They then have their
/// new contents already.
pub fn run(
    program: &Program,
    refs: &[&Array],
    inputs: Vec<Input<'_>>,
    flag: &CommitFlag,
    in_place: bool,
) -> Result<(Vec<Value>, Writes)> {
    let (discharged, refs) = discharge(program, refs)?;
    let cells = || {
        refs.iter().zip(&discharged.written).filter_map(|(ref_, &is_written)| match ref_ {
            Array::Ref(cell) => Some((cell, is_written)),
            _ => None,
        })
    };
    let written: Vec<_> = cells().filter(|x| x.1).map(|x| x.0.clone()).collect();
    let claim = Claim::new(&written, flag)?;
    // This may wait while the claim is held, but only for runs that have committed, which wait for
    // nothing.
    let read = cells().filter(|x| !x.1).map(|x| x.0.contents()?.into_value());
    let read = read.collect::<Result<Vec<_>>>()?;
    let entrust = |value| match in_place {
        // SAFETY: the claim keeps other writers out, and readers check the flag as this requires.
        true => Input::Entrusted(unsafe { Trust::new(value, (**flag).as_ref()) }),
        false => Input::Borrowed(value),
    };
    let claimed = claim.contents().map(entrust);
    let mut inputs: Vec<_> =
        claimed.chain(inputs).chain(read.iter().map(Input::Borrowed)).collect();
    let bytes = claim.contents().map(|value| value.ty().bytes()).sum();
    let bounded = if in_place { bounded(&discharged.program, bytes, &inputs)? } else { None };
    let compiled = Compiled::of(bounded.as_ref().unwrap_or(&discharged.program))?;
    let destinations =
        uses_placements().then(|| Destinations::of_run(&discharged.program, &inputs));
    let destinations = destinations.transpose()?;
    let mut outer = RUNNING.replace(Some((flag.clone(), None)));
    let restore = Finally(|| drop(RUNNING.replace(outer.take())));
    let results = compiled.run(&mut inputs);
    let held = RUNNING.with_borrow_mut(|running| running.as_mut()?.1.take());
    drop((restore, inputs));

    let mut results = results?;
    if let Some(destinations) = destinations {
        destinations.apply(&mut results);
    }
    let contents = results.split_off(results.len() - written.len());
    if !claim.is_committed() {
        return Ok((results, Writes(Some((claim, contents)))));
    }
    claim.fulfil(contents);
    held.map_or(Ok((results, Writes::NONE)), Err)
}

/// `program` with a bound on its loops, if that is cheap to find and spares a copy of `bytes`.
fn bounded(program: &Program, bytes: usize, inputs: &[Input<'_>]) -> Result<Option<Arc<Program>>> {
    // A GPU copies far faster than it can be asked about each step.
    if program.depth() == 0 || uses_gpus() {
        return Ok(None);
    }
    let trial = program.derived("trial", || Trial::of(program, bytes), |_| true)?;
    let Some(trial) = &*trial else { return Ok(None) };
    let mut lent: Vec<_> = inputs.iter().map(|input| Input::Borrowed(input.value())).collect();
    match Compiled::of(&trial.program)?.run(&mut lent)?[0].item() {
        Some(Number::Int(steps)) => trial.bounded(steps as usize),
        _ => Ok(None),
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl AsRef<AtomicBool> for Flag {
    fn as_ref(&self) -> &AtomicBool {
        &self.0
    }
}

/// Runs one operation outside any transformation.
pub(crate) fn update(op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
    let types = || operands.iter().map(|operand| operand.ty());
    let program = match op.downcast::<Call>() {
        Some(call) => call.body.clone(),
        // Bodies are new objects each time, so only a fingerprint can find their code.
        None if !op.programs().is_empty() => Arc::new(program_of(op, types())?),
        None => {
            let key = KeyBytes::of((op, types().collect::<Vec<_>>()));
            let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
            let known = cache().get(&key).cloned();
            match known {
                Some(program) => program,
                None => {
                    let program = Arc::new(program_of(op, types())?);
                    let displaced = cache().insert(key, program.clone());
                    drop(displaced);
                    program
                }
            }
        }
    };
    let (refs, arrays): (Vec<&Array>, Vec<_>) = operands.iter().partition(|x| x.is_ref());
    let inputs = arrays.into_iter().map(|operand| match operand {
        Array::Value(value) => Ok(Input::Borrowed(value)),
        other => other.clone().into_value().map(Input::Donated),
    });
    let flag: CommitFlag = Arc::new(Flag::default());
    let (results, writes) = run(&program, &refs, inputs.collect::<Result<_>>()?, &flag, true)?;
    writes.store();
    Ok(results.into_iter().map(Array::Value).collect())
}
