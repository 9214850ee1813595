//! Times every step that runs, on any thread, between [`start`] and [`stop`].

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferrax_ir::observe::{Origin, StepInfo};
use ferrax_ir::{KeyBytes, Result, Site, ensure};
use rustc_hash::FxHashMap;

use super::session::Steps;

/// Beyond this many, steps still count in their rows but leave no event.
const MOST_EVENTS: usize = 200_000;

/// All runs of one step.
pub struct Row {
    pub step: StepInfo,
    pub calls: u64,
    /// Less that of the steps inside it.
    pub time: Duration,
}

pub enum What {
    /// An index into [`Profile::rows`].
    Step(usize),
    /// Work of the runtime's other than running: `trace`, `compile`, `transfer` or `profiler`.
    Phase(&'static str),
}

pub struct Event {
    pub what: What,
    /// From the start of the profile.
    pub start: Duration,
    pub duration: Duration,
    /// Threads are numbered in the order in which they were first seen.
    pub thread: usize,
}

#[derive(Default)]
pub struct Profile {
    pub rows: Vec<Row>,
    pub events: Vec<Event>,
    /// How many events were not kept.
    pub dropped: u64,
    pub duration: Duration,
}

struct Recording {
    start: Instant,
    profile: Profile,
    rows: FxHashMap<KeyBytes, usize>,
}

static RECORDER: Mutex<Option<Recording>> = Mutex::new(None);
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD: usize = THREADS.fetch_add(1, Relaxed);
    /// The time that this thread has charged to any step.
    static CHARGED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn recorder() -> MutexGuard<'static, Option<Recording>> {
    RECORDER.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn is_recording() -> bool {
    recorder().is_some()
}

pub fn start() -> Result<()> {
    let mut recorder = recorder();
    ensure!(
        recorder.is_none(),
        Runtime,
        "a profile is already being recorded.\nFix: end it before starting another."
    );
    let (profile, rows) = Default::default();
    *recorder = Some(Recording { start: Instant::now(), profile, rows });
    super::switch(false, true);
    Ok(())
}

pub fn stop() -> Option<Profile> {
    let Recording { start, profile, .. } = recorder().take()?;
    super::switch(true, false);
    Some(Profile { duration: start.elapsed(), ..profile })
}

pub fn elapsed() -> Option<Duration> {
    recorder().as_ref().map(|recorder| recorder.start.elapsed())
}

/// The number that events give this thread.
pub fn thread() -> usize {
    THREAD.with(|thread| *thread)
}

/// Notes a phase that has just ended.
pub(crate) fn span(name: &'static str, start: Instant, duration: Duration) {
    if let Some(recorder) = &mut *recorder() {
        recorder.add_event(What::Phase(name), start, duration);
    }
}

impl Recording {
    fn add_event(&mut self, what: What, start: Instant, duration: Duration) {
        if self.profile.events.len() >= MOST_EVENTS {
            self.profile.dropped += 1;
            return;
        }
        let start = start.saturating_duration_since(self.start);
        self.profile.events.push(Event { what, start, duration, thread: thread() });
    }

    /// Steps share a row if they do the same on the same lines, even in different traces.
    fn row(&mut self, step: &StepInfo, caller: &Site) -> usize {
        let placed = |origin: &Origin| Origin { site: origin.site.or(caller), ..*origin };
        let mut origins: Vec<_> = step.origins.iter().map(placed).collect();
        if origins.is_empty() {
            origins.push(Origin { primitive: "copy", site: caller.clone() });
        }
        let mut key = KeyBytes::of((step.kind, step.bytes, step.flops));
        for Origin { primitive, site } in &origins {
            let place = site.0.as_ref().map(|(source, at)| (Arc::as_ptr(source).addr(), at));
            key.push((primitive, place, site.1.backward));
        }
        *self.rows.entry(key).or_insert_with(|| {
            let step = StepInfo { origins, ..*step };
            self.profile.rows.push(Row { step, calls: 0, time: Duration::ZERO });
            self.profile.rows.len() - 1
        })
    }
}

/// The timings of one run, kept apart until it ends so that a step takes no lock.
#[derive(Default)]
pub(super) struct Log {
    /// Each with its start, and what had been charged by then.
    running: Vec<(usize, Instant, Duration)>,
    /// Calls and time, by step.
    totals: FxHashMap<usize, (u64, Duration)>,
    events: Vec<(usize, Instant, Duration)>,
    dropped: u64,
}

impl Log {
    pub fn enter(&mut self, step: usize) {
        self.running.push((step, Instant::now(), CHARGED.get()));
    }

    pub fn leave(&mut self) {
        let Some((step, start, before)) = self.running.pop() else { return };
        let elapsed = start.elapsed();
        let nested = CHARGED.replace(before + elapsed) - before;
        let total = self.totals.entry(step).or_default();
        *total = (total.0 + 1, total.1 + elapsed.saturating_sub(nested));
        // One long loop leaves room for itself, and for what follows it.
        if self.running.is_empty() || self.events.len() < MOST_EVENTS / 10 {
            self.events.push((step, start, elapsed));
        } else {
            self.dropped += 1;
        }
    }

    pub fn submit(self, steps: &Steps, caller: &Origin) {
        let Some(recorder) = &mut *recorder() else { return };
        let mut rows = FxHashMap::default();
        for (id, (calls, time)) in self.totals {
            let Some(step) = steps.get(&id) else { continue };
            let number = recorder.row(step, &caller.site);
            let row = &mut recorder.profile.rows[number];
            (row.calls, row.time) = (row.calls + calls, row.time + time);
            rows.insert(id, number);
        }
        recorder.profile.dropped += self.dropped;
        for (id, start, duration) in self.events {
            if let Some(row) = rows.get(&id) {
                recorder.add_event(What::Step(*row), start, duration);
            }
        }
    }
}
