//! Everything a cell shows, in the order it was made, with printed text coalesced.
//!
//! Text arrives through [`Output::write`] and through the pipes behind descriptors 1 and 2. The
//! pipes are only read under the lock that `write` takes, and `write` reads them first: that is
//! what keeps C, subprocess and interpreter output in order.

use std::io;
use std::mem::{replace, take};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use jupyter_protocol::{Stdio, StreamContent};
use tokio::sync::Notify;

use crate::iopub::IoPub;
use crate::lock;
use crate::message::{Message, Outgoing};
use crate::pace::PipeChecks;
use crate::pipe::{self, Captured};

/// How long text waits for more to join it.
const COALESCE: Duration = Duration::from_millis(40);
const MAX_PENDING_BYTES: usize = 256 << 10;
/// Explicit flushes take effect at once up to this many a second; the rest wait for the timer.
const FLUSHES_PER_SECOND: u32 = 50;
const CONGESTION_CHECK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

#[derive(Clone, Copy)]
enum TextOrigin {
    Written,
    Pipe,
}

struct OutputState {
    /// The request that unattributed output belongs to.
    request: Arc<Message>,
    /// Text not published yet, with its stream and its parent's header.
    text: String,
    stream: Stream,
    parent: String,
    /// For each source and stream, the start of a character whose end has not come.
    partial: [[Vec<u8>; 2]; 2],
    flushes: (Instant, u32),
    pace: PipeChecks,
}

pub struct Output {
    iopub: Arc<IoPub>,
    state: Mutex<OutputState>,
    pipes: OnceLock<[Captured; 2]>,
    has_text: Notify,
}

impl Output {
    pub(crate) fn new(iopub: Arc<IoPub>) -> Self {
        let nobody = Message {
            header: "{}".into(),
            parent_header: "{}".into(),
            metadata: "{}".into(),
            content: "{}".into(),
            ..Message::default()
        };
        Self {
            iopub,
            state: Mutex::new(OutputState {
                request: Arc::new(nobody),
                text: String::new(),
                stream: Stream::Stdout,
                parent: String::new(),
                partial: Default::default(),
                flushes: (Instant::now(), 0),
                pace: PipeChecks::new(),
            }),
            pipes: OnceLock::new(),
            has_text: Notify::new(),
        }
    }

    /// Prints UTF-8, which may end in mid-character. `parent` is the JSON header of the request
    /// to show it under; the default is [`Self::request`].
    pub fn write(&self, stream: Stream, bytes: &[u8], parent: Option<&str>) {
        let mut state = self.lock_flushed();
        if state.pace.needs_check() {
            self.drain(&mut state);
        }
        self.append(&mut state, TextOrigin::Written, stream, bytes, parent);
    }

    /// Publishes a message, after all text printed so far.
    pub fn publish(&self, message: &Outgoing, parent: Option<&str>) {
        let mut state = self.synced();
        self.send_text(&mut state);
        let request = state.request.clone();
        drop(state);
        let parent = parent.unwrap_or(&request.header);
        self.iopub.publish(parent, message);
    }

    /// Publishes printed text now, unless flushes come so fast that they would flood clients.
    pub fn flush(&self) {
        let mut state = self.synced();
        if state.flushes.0.elapsed() > Duration::from_secs(1) {
            state.flushes = (Instant::now(), 0);
        }
        if !state.text.is_empty() && state.flushes.1 < FLUSHES_PER_SECOND {
            state.flushes.1 += 1;
            self.send_text(&mut state);
        }
    }

    /// Whether a subscriber is far behind. Producers then wait, which is what bounds the queues.
    pub fn is_congested(&self) -> bool {
        self.iopub.is_congested()
    }

    /// The request being served, or else the latest cell.
    pub fn request(&self) -> Arc<Message> {
        lock(&self.state).request.clone()
    }

    /// Publishes all text, then attributes what follows to `request`. Returns the one before.
    pub(crate) fn switch_to(&self, request: Arc<Message>) -> Arc<Message> {
        let mut state = self.synced();
        for source in [TextOrigin::Written, TextOrigin::Pipe] {
            for stream in STREAMS {
                if !take(&mut state.partial[source as usize][stream as usize]).is_empty() {
                    self.append(&mut state, source, stream, "\u{fffd}".as_bytes(), None);
                }
            }
        }
        self.send_text(&mut state);
        replace(&mut state.request, request)
    }

    pub(crate) fn finish(&self) {
        self.switch_to(self.request());
    }

    /// Takes over descriptors 1 and 2, and drains them on a thread that needs no interpreter.
    pub(crate) fn capture(self: &Arc<Self>) -> io::Result<()> {
        pipe::line_buffer_c_stdout();
        let pipes = [Captured::new(1)?, Captured::new(2)?];
        self.pipes.get_or_init(|| pipes);
        let output = self.clone();
        crate::process::spawn("ferrax-capture", move || output.drain_for_ever())?;
        Ok(())
    }

    pub(crate) fn release(&self) {
        self.pipes.get().into_iter().flatten().for_each(Captured::restore);
    }

    fn drain_for_ever(&self) {
        while let Some(pipes) = self.pipes.get() {
            let ready = pipe::poll(pipes.each_ref().map(AsFd::as_fd), libc::POLLIN, -1);
            if self.is_congested() || ready == [false; 2] {
                std::thread::sleep(CONGESTION_CHECK);
            } else {
                self.drain(&mut lock(&self.state));
            }
        }
    }

    /// Publishes text that has waited long enough.
    pub(crate) async fn run_timer(&self) {
        loop {
            self.has_text.notified().await;
            tokio::time::sleep(COALESCE).await;
            self.send_text(&mut lock(&self.state));
        }
    }

    /// The state, with everything that was printed to a descriptor before this call in it.
    fn synced(&self) -> MutexGuard<'_, OutputState> {
        let mut state = self.lock_flushed();
        self.drain(&mut state);
        state
    }

    fn lock_flushed(&self) -> MutexGuard<'_, OutputState> {
        // Before locking: the flush may need the draining thread to make room.
        if self.pipes.get().is_some() {
            pipe::flush_c_stdout();
        }
        lock(&self.state)
    }

    fn drain(&self, state: &mut OutputState) {
        let Some(pipes) = self.pipes.get() else {
            return;
        };
        let poll = || pipe::poll(pipes.each_ref().map(AsFd::as_fd), libc::POLLIN, 0);
        let ready = state.pace.check(poll);
        for stream in STREAMS.into_iter().filter(|&stream| ready[stream as usize]) {
            let bytes = pipes[stream as usize].take();
            self.append(state, TextOrigin::Pipe, stream, &bytes, None);
        }
    }

    fn append(
        &self,
        state: &mut OutputState,
        source: TextOrigin,
        stream: Stream,
        bytes: &[u8],
        parent: Option<&str>,
    ) {
        if bytes.is_empty() {
            return;
        }
        if stream != state.stream || parent.unwrap_or(&state.request.header) != state.parent {
            self.send_text(state);
            state.stream = stream;
            state.parent = parent.unwrap_or(&state.request.header).to_owned();
        }
        if state.text.is_empty() {
            self.has_text.notify_one();
        }
        let partial = &mut state.partial[source as usize][stream as usize];
        decode_into(&mut state.text, partial, bytes);
        if state.text.len() >= MAX_PENDING_BYTES {
            self.send_text(state);
        }
    }

    fn send_text(&self, state: &mut OutputState) {
        if state.text.is_empty() {
            return;
        }
        let name = match state.stream {
            Stream::Stdout => Stdio::Stdout,
            Stream::Stderr => Stdio::Stderr,
        };
        let text = take(&mut state.text);
        let message = Outgoing::new("stream", &StreamContent { name, text });
        self.iopub.publish(&state.parent, &message);
    }
}

/// Appends `partial` and `bytes` to `text`, leaving an unfinished last character in `partial`.
pub(crate) fn decode_into(text: &mut String, partial: &mut Vec<u8>, bytes: &[u8]) {
    let mut joined = take(partial);
    let bytes = if joined.is_empty() {
        bytes
    } else {
        joined.extend_from_slice(bytes);
        &joined
    };
    let last = bytes.utf8_chunks().last().map_or(&[][..], |c| c.invalid());
    if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
        partial.extend_from_slice(last);
    }
    text.push_str(&String::from_utf8_lossy(&bytes[..bytes.len() - partial.len()]));
}
