//! Noticing, on a cache hit and without running Python, that something a trace read has been rebound.
//!
//! Every guard is checked on the first hits after a trace or a cell. After that a hit checks a few
//! in turn, as many as its own work hides.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyWeakrefMethods, PyWeakrefReference};
use pyo3::{PyTraverseError, PyVisit};

const THOROUGH_HITS: usize = 256;

/// Counts the cells that have run.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// A cell has ended. Takes the argument that IPython gives its callbacks.
#[pyfunction]
pub fn end_epoch(_result: &Bound<'_, PyAny>) {
    EPOCH.fetch_add(1, Relaxed);
}

/// `holder[key]`, or its attribute `key`, should still be `expected`, or what that refers to.
#[derive(FromPyObject)]
struct Guard {
    holder: Py<PyAny>,
    key: Py<PyAny>,
    is_attribute: bool,
    expected: Py<PyAny>,
    is_weak: bool,
}

impl Guard {
    #[inline]
    fn holds(&self, py: Python<'_>) -> bool {
        let (holder, key) = (self.holder.bind(py), self.key.bind(py));
        let found = match holder.cast_exact::<PyDict>() {
            Ok(dict) => dict.get_item(key).ok().flatten(),
            Err(_) if self.is_attribute => key.cast().ok().and_then(|key| holder.getattr(key).ok()),
            Err(_) => holder.get_item(key).ok(),
        };
        let expected = self.expected.bind(py);
        found.is_some_and(|found| match self.is_weak {
            true => (expected.cast::<PyWeakrefReference>().ok())
                .and_then(|weak| weak.upgrade())
                .is_some_and(|expected| found.is(expected)),
            false => found.is(expected),
        })
    }
}

#[derive(Default)]
struct State {
    guards: Vec<Guard>,
    epoch: u64,
    /// Since the epoch began.
    hits: usize,
    next: usize,
}

/// Its subclass provides `_tripped`.
#[pyclass(frozen, subclass, module = "ferrax._core")]
#[derive(Default)]
pub struct Guards(Mutex<State>);

impl Guards {
    /// The first guard that fails, among all or the next `share`.
    #[inline]
    fn failing(&self, py: Python<'_>, share: usize) -> Option<usize> {
        // A lookup can run Python, which can call the function again.
        let mut state = self.0.try_lock().ok()?;
        let (epoch, count) = (EPOCH.load(Relaxed), state.guards.len());
        state.hits = if state.epoch == epoch { state.hits.saturating_add(1) } else { 0 };
        state.epoch = epoch;
        for _ in 0..if state.hits < THOROUGH_HITS { count } else { share.min(count) } {
            let at = if state.next < count { state.next } else { 0 };
            state.next = at + 1;
            if !state.guards[at].holds(py) {
                return Some(at);
            }
        }
        None
    }

    #[inline]
    pub fn check(
        this: &Bound<'_, Self>,
        function: &Bound<'_, PyAny>,
        share: usize,
    ) -> PyResult<()> {
        match this.get().failing(this.py(), share) {
            Some(guard) => this.call_method1("_tripped", (function, guard)).map(drop),
            None => Ok(()),
        }
    }
}

#[pymethods]
impl Guards {
    #[new]
    #[pyo3(signature = (*_args))]
    fn new(_args: &Bound<'_, PyAny>) -> Self {
        Self::default()
    }

    fn _arm(&self, guards: Vec<Guard>) {
        let previous =
            self.0.try_lock().map(|mut state| std::mem::replace(&mut state.guards, guards));
        drop(previous);
    }

    fn _failing(&self, py: Python<'_>) -> Option<usize> {
        self.failing(py, usize::MAX)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(state) = self.0.try_lock() else { return Ok(()) };
        let objects = state.guards.iter().flat_map(|x| [&x.holder, &x.key, &x.expected]);
        objects.into_iter().try_for_each(|object| visit.call(object))
    }

    fn __clear__(&self) {
        self._arm(Vec::new());
    }
}
