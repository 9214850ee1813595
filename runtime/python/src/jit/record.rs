//! What a user's jitted function keeps of each signature: its guards, and figures to show.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferrax_runtime::Counter;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};

use super::guards::Guards;

pub struct Record {
    /// A `ferrax._src.transforms.history.Trace`.
    pub trace: Py<PyAny>,
    guards: Py<Guards>,
    hits: AtomicU64,
    trace_time: Duration,
    pub compile_time: OnceLock<Duration>,
}

impl Record {
    pub fn new(trace: Bound<'_, PyAny>, trace_time: Duration) -> PyResult<Self> {
        Ok(Self {
            guards: trace.getattr(intern!(trace.py(), "watch"))?.extract()?,
            trace: trace.unbind(),
            hits: AtomicU64::new(0),
            trace_time,
            compile_time: OnceLock::new(),
        })
    }

    #[inline]
    pub fn hit(&self, py: Python<'_>, statics: &[Py<PyAny>]) -> PyResult<bool> {
        let serves = self.guards.get().hold_for(py, statics)?;
        if serves {
            Counter::CacheHit.increment();
            // The interpreter's lock makes a cheaper increment safe.
            self.hits.store(self.hits.load(Relaxed) + 1, Relaxed);
        }
        Ok(serves)
    }

    /// The trace, its hits, and the milliseconds that tracing and compiling took.
    pub fn read(&self, py: Python<'_>) -> (Py<PyAny>, u64, f64, f64) {
        let [trace, compile] =
            [self.trace_time, self.compile_time.get().copied().unwrap_or_default()]
                .map(|time| time.as_secs_f64() * 1e3);
        (self.trace.clone_ref(py), self.hits.load(Relaxed), trace, compile)
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.trace)?;
        visit.call(&self.guards)
    }
}
