//! Diagnostics for whoever launched the kernel, never for a cell's output.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::{lock, pipe};

/// A flood of bad messages must not flood the log.
const LINES_PER_PERIOD: u32 = 20;
const PERIOD: Duration = Duration::from_secs(10);
const MAX_LINE_CHARS: usize = 400;

pub struct DiagnosticLog {
    /// Standard error as it was before any capture.
    file: Option<File>,
    period: Mutex<(Instant, u32)>,
}

impl DiagnosticLog {
    pub fn new() -> Self {
        let file = io::stderr().as_fd().try_clone_to_owned().ok();
        Self { file: file.map(File::from), period: Mutex::new((Instant::now(), 0)) }
    }

    pub fn warn(&self, text: impl Display) {
        self.try_warn(text);
    }

    /// Returns whether the line was written.
    pub fn try_warn(&self, text: impl Display) -> bool {
        let mut period = lock(&self.period);
        if period.0.elapsed() > PERIOD {
            *period = (Instant::now(), 0);
        }
        // Standard error may be a pipe that nobody reads.
        if let Some(mut file) = self.file.as_ref()
            && period.1 < LINES_PER_PERIOD
            && pipe::poll([file.as_fd()], libc::POLLOUT, 0) == [true]
        {
            period.1 += 1;
            let text: String = text.to_string().chars().take(MAX_LINE_CHARS).collect();
            return file.write_all(format!("ferrax kernel: {text}\n").as_bytes()).is_ok();
        }
        false
    }
}
