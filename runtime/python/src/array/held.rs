//! Tells the scalar arrays that a function closes over from the numbers that it writes.
//!
//! A jaxpr has the first as constants and the second as literals. Libraries trace one function twice,
//! over concrete arrays and over traced ones, and give one jaxpr the constants of the other. The
//! runtime holds both kinds alike, so an array is known by having had a Python object before the trace.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use ferrax_runtime::{Finally, ir};
use pyo3::prelude::*;

/// How many such traces have begun, and how many have yet to end, on all threads.
static BEGUN: AtomicU64 = AtomicU64::new(0);
static RUNNING: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
struct Holding {
    since: u64,
    /// The value for each object that holds a literal, by address, so that it is captured once.
    values: HashMap<usize, ir::Value>,
}

thread_local! {
    static HOLDING: RefCell<Holding> = RefCell::default();
}

/// The age of a new object.
#[inline]
pub fn now() -> u64 {
    BEGUN.load(Ordering::Relaxed)
}

/// What the object at `address`, made at `born`, gives an operation.
#[inline]
pub fn marked(array: &ir::Array, born: u64, address: usize) -> ir::Result<ir::Array> {
    if RUNNING.load(Ordering::Relaxed) == 0 {
        return Ok(array.clone());
    }
    mark(array, born, address)
}

#[cold]
fn mark(array: &ir::Array, born: u64, address: usize) -> ir::Result<ir::Array> {
    HOLDING.with_borrow_mut(|holding| {
        let mut value = match array {
            _ if born >= holding.since => return Ok(array.clone()),
            ir::Array::Value(value) => value.clone(),
            ir::Array::Literal(literal) => match holding.values.entry(address) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(ir::Value::from_literal(literal)?).clone(),
            },
            _ => return Ok(array.clone()),
        };
        value.is_held = true;
        Ok(value.into())
    })
}

/// Calls `function`. Programs that it traces know which of their scalars were arrays before that.
#[pyfunction]
pub fn holding_arrays<'py>(function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let since = BEGUN.fetch_add(1, Ordering::Relaxed) + 1;
    let outer = Cell::new(HOLDING.replace(Holding { since, values: HashMap::new() }));
    RUNNING.fetch_add(1, Ordering::Relaxed);
    let _restore = Finally(|| {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
        HOLDING.set(outer.take());
    });
    function.call0()
}
