//! What a user's jitted function keeps of each signature, for people to read.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ferrax_runtime::ir::Program;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};

use super::guards::Guards;

/// Computing this many elements takes far longer than one guard does.
const ELEMENTS_PER_GUARD: usize = 1 << 12;

pub struct Record {
    /// A `ferrax._debugging.traces.Trace`.
    trace: Py<PyAny>,
    guards: Option<Py<Guards>>,
    guards_per_hit: usize,
    hits: AtomicU64,
    trace_time: Duration,
    pub compile_time: OnceLock<Duration>,
}

impl Record {
    pub fn new(trace: Bound<'_, PyAny>, program: &Program, trace_time: Duration) -> PyResult<Self> {
        let elements = program.types.iter().filter_map(|ty| ty.shape.elements().fixed());
        let guards: Option<Bound<'_, Guards>> =
            trace.getattr(intern!(trace.py(), "guards"))?.extract()?;
        Ok(Self {
            guards: guards.map(Bound::unbind),
            guards_per_hit: 1 + elements.fold(0, usize::saturating_add) / ELEMENTS_PER_GUARD,
            trace: trace.unbind(),
            hits: AtomicU64::new(0),
            trace_time,
            compile_time: OnceLock::new(),
        })
    }

    #[inline]
    pub fn hit(&self, function: &Bound<'_, PyAny>) -> PyResult<()> {
        // The interpreter's lock makes a cheaper increment safe.
        self.hits.store(self.hits.load(Relaxed) + 1, Relaxed);
        let Some(guards) = &self.guards else { return Ok(()) };
        Guards::check(guards.bind(function.py()), function, self.guards_per_hit)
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
