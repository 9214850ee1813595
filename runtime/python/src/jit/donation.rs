//! A call that deletes some of its arguments, and loses none of them to a failure or to Stop.
//!
//! Until the run commits, a failure gives the arguments back. After that it finishes, and Stop waits
//! for the caller to take the results.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrax_runtime::ir::backend::{Input, Trust};
use ferrax_runtime::ir::refs::CommitFlag;
use ferrax_runtime::ir::{self, Value};
use ferrax_runtime::refs::{self, Writes};
use pyo3::prelude::*;
use rustc_hash::FxHashSet;

use super::sparing::Sparing;
use super::{Arrays, CachedTrace, Hook};
use crate::array::{Array, Wrapped, wrap_all};
use crate::error::Outcome;
use crate::stop::{Habit, Handover, is_main_thread};
use crate::tree::Objects;

/// The arguments that one trace donates.
pub struct Donated {
    /// Among the leaves, in order.
    positions: Vec<usize>,
    habit: Arc<Habit>,
    sparing: Sparing,
}

impl Donated {
    pub fn new(positions: Vec<usize>) -> Option<Self> {
        (!positions.is_empty()).then(|| Self {
            positions,
            habit: Arc::default(),
            sparing: Sparing::default(),
        })
    }
}

/// The contents of the donated arrays, which get them back unless the call commits.
struct Donation<'a> {
    handover: Arc<Handover>,
    /// Each with its position among the leaves.
    taken: Vec<(usize, &'a Array, Value)>,
}

impl<'a> Donation<'a> {
    fn new(py: Python<'_>, donated: &Donated, leaves: &'a Objects<'_>) -> PyResult<Self> {
        let mut spared = FxHashSet::default();
        if is_main_thread(py)? {
            let offered = donated.positions.iter().map(|&at| leaves[at].as_unbound().bind(py));
            let arrays = donated.sparing.spared(py, offered)?;
            spared.extend(arrays.iter().map(Bound::as_ptr));
        }
        let handover = Handover::begin(py, &donated.habit)?;
        let take = |&at: &usize| {
            let array = leaves[at].cast::<Array>().ok()?;
            let array = (!spared.contains(&array.as_ptr())).then(|| array.get())?;
            Some((at, array, array.donate(&handover)?))
        };
        let taken = donated.positions.iter().filter_map(take).collect();
        Ok(Self { handover, taken })
    }
}

impl Drop for Donation<'_> {
    fn drop(&mut self) {
        if !self.handover.is_committed.load(Relaxed) {
            self.taken.drain(..).for_each(|(_, array, value)| array.restore(value));
        }
        self.handover.end_call();
    }
}

impl CachedTrace {
    /// Nothing may be tracing, and no argument may be a symbol.
    #[inline(never)]
    pub(super) fn run_donating<'py>(
        &self,
        py: Python<'py>,
        donated: &Donated,
        arrays: &mut Arrays,
        leaves: &Objects<'py>,
        hook: Option<Hook<'_, 'py>>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let donation = Donation::new(py, donated, leaves)?;
        let is_committed = &donation.handover.is_committed;
        let build = |results: &[ir::Array]| {
            let leaves = results.iter().map(|x| Wrapped(x.clone()).into_pyobject(py));
            self.results.build(py, leaves)
        };
        let is_ref = |array: &&ir::Array| array.is_ref();
        let refs: Vec<_> = match self.uses_refs {
            true => self.closed.captured.iter().chain(&*arrays).filter(is_ref).cloned().collect(),
            false => Vec::new(),
        };
        let mut taken = donation.taken.iter().peekable();
        let mut input = |(at, array): (usize, ir::Array)| {
            Ok(match taken.next_if(|taken| taken.0 == at) {
                // A hook may raise, so nothing is overwritten before it.
                Some((_, _, value)) if hook.is_none() => {
                    // SAFETY: the donation has taken this value out of its array, and only keeps it.
                    Input::Entrusted(unsafe { Trust::new(value, is_committed) })
                }
                _ => Input::Donated(array.into_value()?),
            })
        };
        let arguments = arrays.drain(..).enumerate();
        let outcome = if self.uses_refs {
            let captured = self.closed.captured.iter().filter(|array| !is_ref(array));
            let captured = captured.map(|array| array.clone().into_value().map(Input::Donated));
            let arguments = arguments.filter(|(_, array)| !is_ref(&array)).map(&mut input);
            let flag: CommitFlag = donation.handover.clone();
            captured.chain(arguments).collect::<ir::Result<_>>().and_then(|inputs| {
                let refs: Vec<_> = refs.iter().collect();
                refs::run(&self.closed.program, &refs, inputs, &flag, hook.is_none())
            })
        } else {
            self.run_compiled(arguments.map(&mut input)).map(|values| (values, Writes::NONE))
        };
        let (values, writes): (Vec<_>, _) = match outcome {
            Ok((values, writes)) => (values.into_iter().map(ir::Array::from).collect(), writes),
            Err(error) => {
                // A MemoryError lists what the variables hold, so they get it back first.
                drop(donation);
                return Err(error.into());
            }
        };
        let results = build(&values).map_err(|error| rescue(py, error, is_committed, values))?;
        hook.map_or(Ok(()), |hook| hook(&results))?;
        writes.store();
        is_committed.store(true, Relaxed);
        Ok(results)
    }
}

/// The results could not be put in their containers. If they are all that is left of the state,
/// the error carries them.
#[cold]
fn rescue(
    py: Python<'_>,
    error: PyErr,
    is_committed: &AtomicBool,
    leaves: Vec<ir::Array>,
) -> PyErr {
    const NOTE: &str = "The call had finished, and overwritten its donated arguments.\n\
        Fix: take the leaves of its results from this error's `leaves`, as in `sys.last_value.leaves`.";
    if is_committed.load(Relaxed) && error.value(py).setattr("leaves", wrap_all(leaves)).is_ok() {
        let _ = error.add_note(py, NOTE);
    }
    error
}
