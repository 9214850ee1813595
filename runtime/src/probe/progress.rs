//! Reports on the outermost compiled loop of a run, while it takes long.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferrax_ir::Result;
use ferrax_ir::observe::{Origin, StepInfo};

/// A run with less work than this ends before its first report is due.
pub(super) const LEAST_WORK: u64 = 1 << 20;
const PERIOD: Duration = Duration::from_millis(250);

pub struct Progress {
    /// The `scan` or `while`.
    pub origin: Origin,
    pub done: u64,
    pub total: Option<u64>,
    pub elapsed: Duration,
    /// Whether this is the last report on this loop.
    pub has_ended: bool,
}

/// Called on the thread that runs the loop. An error stops it.
pub type Reporter = Arc<dyn Fn(&Progress) -> Result<()> + Send + Sync>;

static REPORTER: Mutex<Option<Reporter>> = Mutex::new(None);

/// For all threads. `None` turns reports off.
pub fn set_reporter(reporter: Option<Reporter>) {
    let is_on = reporter.is_some();
    let previous =
        std::mem::replace(&mut *REPORTER.lock().unwrap_or_else(PoisonError::into_inner), reporter);
    super::switch(previous.is_some(), is_on);
}

pub(super) fn meter() -> Option<Meter> {
    let reporter = REPORTER.lock().unwrap_or_else(PoisonError::into_inner).clone()?;
    Some(Meter { reporter, depth: 0, running: None, ended: None })
}

struct Loop {
    progress: Progress,
    depth: usize,
    start: Instant,
    is_reported: bool,
}

pub(super) struct Meter {
    reporter: Reporter,
    depth: usize,
    running: Option<Loop>,
    /// Its last report waits until the caller's code may run.
    ended: Option<Progress>,
}

impl Meter {
    pub fn enter<'a>(&mut self, step: impl FnOnce() -> Option<&'a StepInfo>) {
        self.depth += 1;
        if self.running.is_none()
            && let Some(step) = step().filter(|step| matches!(step.kind, "scan" | "while"))
            && let Some(origin) = step.origins.first().cloned()
        {
            let (total, elapsed) = (step.iterations, Duration::ZERO);
            let progress = Progress { origin, done: 0, total, elapsed, has_ended: false };
            self.running = Some(Loop {
                progress,
                depth: self.depth,
                start: Instant::now(),
                is_reported: false,
            });
        }
    }

    pub fn leave(&mut self) {
        if let Some(last) = self.running.take_if(|running| running.depth == self.depth)
            && last.is_reported
        {
            let elapsed = last.start.elapsed();
            self.ended = Some(Progress { elapsed, has_ended: true, ..last.progress });
        }
        self.depth -= 1;
    }

    pub fn advance(&mut self, iterations: u64) {
        if let Some(Loop { progress, depth, .. }) = &mut self.running
            && *depth == self.depth
        {
            progress.done = (progress.done + iterations).min(progress.total.unwrap_or(u64::MAX));
        }
    }

    pub fn report_if_due(&mut self, caller: &Origin) -> Result<()> {
        self.finish(true)?;
        let Some(Loop { progress, start, is_reported, .. }) = &mut self.running else {
            return Ok(());
        };
        if start.elapsed() < progress.elapsed + PERIOD {
            return Ok(());
        }
        progress.origin.site = progress.origin.site.or(&caller.site);
        (progress.elapsed, *is_reported) = (start.elapsed(), true);
        (self.reporter)(progress)
    }

    /// Makes any last report. After a failure, that failure is the one to pass on.
    pub fn finish(&mut self, has_succeeded: bool) -> Result<()> {
        let reported = self.ended.take().map_or(Ok(()), |progress| (self.reporter)(&progress));
        if has_succeeded { reported } else { Ok(()) }
    }
}
