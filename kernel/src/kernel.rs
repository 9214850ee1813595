//! Starting and stopping: the ports, the I/O thread, and the state that both threads share.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jupyter_protocol::ExecutionState;
use serde_json::{Map, Value};
use tokio::sync::Notify;

use crate::channels::{self, Channel, Client, Routes};
use crate::connection::{Connection, StartError};
use crate::inbox::Inbox;
use crate::iopub::IoPub;
use crate::log::DiagnosticLog;
use crate::message::{Message, Outgoing};
use crate::output::Output;
use crate::session::{JupyterSession, PROTOCOL_VERSION};
use crate::stdin::Stdin;
use crate::transport::listener::Listener;
use crate::{lock, process};

/// How long closing waits for clients to take what is still unsent.
const LINGER: Duration = Duration::from_secs(2);
/// How long a process that the kernel owns has to exit by itself, once told to.
const EXIT_GRACE: Duration = Duration::from_secs(5);

pub struct Settings {
    /// Fields of `kernel_info_reply`: `implementation`, `language_info`, `banner` and the like.
    pub info: Map<String, Value>,
    /// The most that one incoming message may hold, and all unfinished ones together.
    pub max_message_bytes: usize,
    /// The kernel shuts down when the process with this id ends.
    pub launcher: Option<u32>,
    /// Stops the running cell, from another thread. The default raises SIGINT.
    pub interrupt: fn(),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            info: Map::new(),
            max_message_bytes: 1 << 30,
            launcher: None,
            interrupt: process::interrupt,
        }
    }
}

pub(crate) struct KernelState {
    pub settings: Settings,
    /// The content of `kernel_info_reply`.
    pub info: String,
    pub log: DiagnosticLog,
    pub session: Arc<JupyterSession>,
    pub iopub: Arc<IoPub>,
    pub output: Arc<Output>,
    pub inbox: Inbox,
    pub stdin: Stdin,
    pub routes: Routes,
    pub unverified_bytes: AtomicUsize,
    /// Held while a control request is being answered.
    pub answering: Mutex<()>,
    owns_process: AtomicBool,
    shutting_down: Notify,
}

impl KernelState {
    fn new(connection: &Connection, settings: Settings) -> io::Result<Self> {
        let session = Arc::new(JupyterSession::new(connection.key.clone()));
        let iopub = Arc::new(IoPub::new(session.clone()));
        let mut info = settings.info.clone();
        info.insert("status".into(), "ok".into());
        info.insert("protocol_version".into(), PROTOCOL_VERSION.into());
        info.insert("debugger".into(), false.into());
        info.insert("supported_features".into(), Value::Array(Vec::new()));
        Ok(Self {
            settings,
            info: Value::from(info).to_string(),
            log: DiagnosticLog::new(),
            session,
            output: Arc::new(Output::new(iopub.clone())),
            iopub,
            inbox: Inbox::new()?,
            stdin: Stdin::default(),
            routes: Routes::default(),
            unverified_bytes: AtomicUsize::new(0),
            answering: Mutex::default(),
            owns_process: AtomicBool::new(false),
            shutting_down: Notify::new(),
        })
    }

    pub fn reply(&self, client: &Client, request: &Message, reply: &Outgoing) {
        let msg_id = self.session.new_msg_id();
        let wire = (self.session).encode(&request.envelope, &msg_id, &request.header, reply);
        let wire = Arc::new(wire);
        if !client.peer.send(wire.clone()) && !client.identity.is_empty() {
            self.routes.send(client.channel, &client.identity, &wire);
        }
    }

    /// Stops serving, and interrupts the running cell so that the executor notices.
    pub fn shut_down(&self) {
        self.inbox.stop();
        (self.settings.interrupt)();
        self.shutting_down.notify_one();
    }

    async fn watch_launcher(&self) {
        if let Some(launcher) = self.settings.launcher {
            process::outlive(launcher).await;
            self.log.warn("shutting down, since the launcher has ended");
            self.shut_down();
        }
    }

    async fn enforce_exit(&self) {
        self.shutting_down.notified().await;
        tokio::time::sleep(EXIT_GRACE).await;
        if self.owns_process.load(Ordering::Relaxed) {
            self.log.warn("exiting without waiting for code that still runs");
            process::exit_now(1);
        }
    }
}

/// A running kernel. Its I/O thread lasts as long as the process.
pub struct JupyterKernel {
    pub(crate) shared: Arc<KernelState>,
    listeners: Vec<Arc<Listener>>,
    socket_files: Vec<PathBuf>,
}

impl JupyterKernel {
    /// Binds the five ports and starts answering on them. Shell requests wait for [`Self::serve`].
    pub fn start(connection: &Connection, settings: Settings) -> Result<Self, StartError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let shared = Arc::new(KernelState::new(connection, settings)?);
        let mut kernel =
            Self { shared: shared.clone(), listeners: Vec::new(), socket_files: Vec::new() };
        for channel in Channel::ALL {
            let _context = runtime.enter();
            let socket = connection.bind(channel)?;
            if let Some(path) = connection.socket_file(channel) {
                kernel.socket_files.push(std::path::absolute(path)?);
            }
            let listener = Arc::new(Listener::new(socket)?);
            kernel.listeners.push(listener.clone());
            runtime.spawn(channels::listen(shared.clone(), channel, listener));
        }
        shared.iopub.status("{}", ExecutionState::Starting);
        process::spawn("ferrax-io", move || {
            runtime.block_on(async {
                let timer = shared.output.run_timer();
                tokio::join!(timer, shared.watch_launcher(), shared.enforce_exit());
            });
        })?;
        Ok(kernel)
    }

    /// Makes the process the kernel's own: descriptors 1 and 2 become cell output, forked children
    /// are marked (see [`crate::is_forked`]), and a shutdown ends the process if nothing else does.
    pub fn own_process(&self) -> io::Result<()> {
        if !self.shared.owns_process.swap(true, Ordering::Relaxed) {
            self.shared.output.capture()?;
            process::watch_forks();
        }
        Ok(())
    }

    pub fn output(&self) -> &Output {
        &self.shared.output
    }

    /// Whether a shell request is waiting, or the kernel has been told to stop.
    pub fn is_wanted(&self) -> bool {
        !self.shared.inbox.is_empty() || self.shared.inbox.is_stopping()
    }

    /// Readable while [`Self::serve_comm`] has something to deliver.
    pub fn comm_doorbell(&self) -> BorrowedFd<'_> {
        self.shared.inbox.comm_doorbell()
    }

    /// Makes [`Self::serve`] return after the current request.
    pub fn stop(&self) {
        self.shared.inbox.stop();
        self.shared.shutting_down.notify_one();
    }

    /// Sends what is left to send, gives descriptors 1 and 2 back and removes socket files.
    pub fn close(&self) {
        self.shared.output.finish();
        self.shared.output.release();
        drop(lock(&self.shared.answering));
        let start = Instant::now();
        while start.elapsed() < LINGER && !self.listeners.iter().all(|l| l.is_drained()) {
            std::thread::sleep(Duration::from_millis(2));
        }
        for path in &self.socket_files {
            let _ = std::fs::remove_file(path);
        }
    }
}
