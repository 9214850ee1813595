//! The switches and results of the NaN finder, the profiler and progress reports.

use std::sync::Arc;

use ferrax_runtime::EAGER;
use ferrax_runtime::ir::bail;
use ferrax_runtime::ir::observe::Origin;
use ferrax_runtime::probe::finder::{self, Fault};
use ferrax_runtime::probe::profile::{self, Event, Row, What};
use ferrax_runtime::probe::progress::{self, Progress, Reporter};
use pyo3::prelude::*;

use crate::context::within;
use crate::error::Outcome;
use crate::state::scope;

fn fault(option: &str) -> Outcome<Fault> {
    Ok(match option {
        "debug_nans" => Fault::Nan,
        "debug_infs" => Fault::Infinity,
        _ => bail!(Value, "the NaN finder has no option called {option:?}."),
    })
}

/// Returns the previous setting.
#[pyfunction]
pub fn set_finder(local: bool, option: &str, is_error: Option<bool>) -> Outcome<Option<bool>> {
    Ok(finder::set(scope(local), fault(option)?, is_error))
}

#[pyfunction]
pub fn finder_setting(option: &str) -> Outcome<bool> {
    Ok(finder::is_error(fault(option)?))
}

/// The primitive, its line, its expression, and whether it is in a backward pass.
type OriginFields = (&'static str, Option<String>, Option<String>, bool);

fn describe(Origin { primitive, site }: &Origin) -> OriginFields {
    let place = site.0.as_ref();
    let line = place.map(|(source, position)| source.locate(*position));
    (primitive, line, place.and_then(|(source, position)| source.quote(*position)), site.1.backward)
}

/// Calls `reporter(origin, done, total, seconds, has_ended)` while a long loop runs.
#[pyfunction]
pub fn set_progress(reporter: Option<Py<PyAny>>) {
    let wrap = |reporter: Py<PyAny>| -> Reporter {
        Arc::new(move |Progress { origin, done, total, elapsed, has_ended }| {
            let report = (describe(origin), done, total, elapsed.as_secs_f64(), has_ended);
            within(&EAGER, |py| Ok(reporter.call1(py, report).map(drop)?))
        })
    };
    progress::set_reporter(reporter.map(wrap));
}

/// Of the default device, in bytes a second.
#[pyfunction]
pub fn measure_bandwidth() -> Outcome<f64> {
    Ok(ferrax_runtime::probe::bandwidth(ferrax_runtime::default_device()?)?)
}

#[pyfunction]
pub fn start_profile() -> Outcome<()> {
    Ok(profile::start()?)
}

/// The seconds since the profile began, if one is being recorded, and this thread's number in it.
#[pyfunction]
pub fn profile_clock() -> (Option<f64>, usize) {
    (profile::elapsed().map(|time| time.as_secs_f64()), profile::thread())
}

/// A kind, origins, calls, seconds, and the bytes and operations of one call.
type RowFields = (&'static str, Vec<OriginFields>, u64, f64, u64, u64);
/// A row or else a phase, a start, a duration and a thread.
type EventFields = (Option<usize>, Option<&'static str>, f64, f64, usize);

/// The rows, the events, how many more events there were, and the seconds in all.
#[pyfunction]
pub fn stop_profile() -> (Vec<RowFields>, Vec<EventFields>, u64, f64) {
    let profile = profile::stop().unwrap_or_default();
    let row = |Row { step, calls, time }: &Row| {
        let origins = step.origins.iter().map(describe).collect();
        (step.kind, origins, *calls, time.as_secs_f64(), step.bytes, step.flops)
    };
    let event = |Event { what, start, duration, thread }: &Event| {
        let (row, phase) = match *what {
            What::Step(row) => (Some(row), None),
            What::Phase(name) => (None, Some(name)),
        };
        (row, phase, start.as_secs_f64(), duration.as_secs_f64(), *thread)
    };
    let (rows, events) = (profile.rows.iter().map(row), profile.events.iter().map(event));
    (rows.collect(), events.collect(), profile.dropped, profile.duration.as_secs_f64())
}
