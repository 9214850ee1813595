//! When to ask `ferrax._src.transforms.sparing` whether a caller further out still holds the donated arrays.
//!
//! It is asked once for each run of a loop, and for each new way into the function.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferrax_runtime::ir::Lru;
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::context::running_frame;
use crate::hooks::hook;

/// How many frames may lie between a loop and the call, as wrappers do.
const DEPTH: usize = 6;
const MOST_PATHS: usize = 16;
/// Asking and copying take one part in this many of the time, however short the loops are.
const RATION: u32 = 50;
/// But a loop that lasts longer than this is always spared. Stop waits out a shorter one.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A slow copy, into memory that is new to the process.
const BYTES_PER_SECOND: f64 = 2e9;

#[derive(Default)]
pub struct Sparing(Mutex<Asked>);

#[derive(Default)]
struct Asked {
    /// Those that lead to a run of a loop, or to no loop, about which it has been asked.
    answered: CallPaths,
    /// Those that it was asked on, before it marked the loop. Each run starts on the same one.
    entered: CallPaths,
    /// When the time spent so far will have been earned.
    paid_at: Option<Instant>,
}

/// The code on the way to a call, as far out as the first frame with a mark, and that mark.
type CallPath<'py> = SmallVec<[Bound<'py, PyAny>; DEPTH + 1]>;

type Addresses = SmallVec<[usize; DEPTH + 1]>;

/// The latest ones. Each holds its objects, so that their addresses stay theirs.
struct CallPaths(Lru<Addresses, Vec<Py<PyAny>>>);

impl Default for CallPaths {
    fn default() -> Self {
        Self(Lru::new(MOST_PATHS))
    }
}

fn addresses(path: &CallPath<'_>) -> Addresses {
    path.iter().map(|object| object.as_ptr() as usize).collect()
}

impl CallPaths {
    fn contains(&mut self, path: &CallPath<'_>) -> bool {
        self.0.get(&addresses(path)).is_some()
    }

    /// Returns those that give way.
    fn add(&mut self, path: CallPath<'_>) -> Vec<Vec<Py<PyAny>>> {
        self.0.insert(addresses(&path), path.into_iter().map(Bound::unbind).collect())
    }
}

impl Sparing {
    /// No Python code runs under this lock.
    fn asked(&self) -> MutexGuard<'_, Asked> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those of `offered` that the call must leave alone.
    pub fn spared<'a, 'py: 'a>(
        &self,
        py: Python<'py>,
        offered: impl Iterator<Item = &'a Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let here = path(py)?;
        let mut asked = self.asked();
        if asked.answered.contains(&here) {
            return Ok(Vec::new());
        }
        // A new cell must not go without because the last one's short loops used up the ration.
        let credit = LONGEST_PAUSE * if asked.entered.contains(&here) { 1 } else { 4 };
        let start = Instant::now();
        if asked.paid_at.is_some_and(|time| time > start + credit) {
            return Ok(Vec::new());
        }
        drop(asked);
        let (spared, bytes): (Vec<_>, f64) =
            hook!(py, "spared")?.call1((offered.collect::<Vec<_>>(), DEPTH))?.extract()?;
        let cost = start.elapsed() + Duration::from_secs_f64(bytes / BYTES_PER_SECOND);
        let marked = path(py)?;
        let mut asked = self.asked();
        let from = asked.paid_at.map_or(start, |time| time.max(start));
        asked.paid_at = Some(from + (RATION * cost).min(LONGEST_PAUSE));
        let forgotten = (asked.entered.add(here), asked.answered.add(marked));
        drop(asked);
        drop(forgotten);
        Ok(spared)
    }
}

fn path(py: Python<'_>) -> PyResult<CallPath<'_>> {
    let (mut frame, mut path) = (running_frame(py), CallPath::new());
    while let Some(here) = frame.filter(|frame| !frame.is_none() && path.len() < DEPTH) {
        path.push(here.getattr(intern!(py, "f_code"))?);
        let mark = here.getattr(intern!(py, "f_trace"))?;
        if !mark.is_none() {
            path.push(mark);
            break;
        }
        frame = Some(here.getattr(intern!(py, "f_back"))?);
    }
    Ok(path)
}
