//! A Jupyter kernel without a language: sockets, signing, iopub, stdin and comms.
//!
//! This crate never knows Python, nor arrays. A background thread owns the five ports and answers
//! control and heartbeat messages by itself. Shell requests go to an [`Executor`], on the thread
//! that calls [`JupyterKernel::serve`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use ferrax_kernel::protocol::{ExecuteRequest, ReplyError};
//! use ferrax_kernel::{Connection, Executed, Executor, JupyterKernel, Message, Settings, Stream};
//!
//! /// Prints each cell back.
//! struct Echo<'a>(&'a JupyterKernel);
//!
//! impl Executor for Echo<'_> {
//!     fn execution_count(&self) -> u64 {
//!         1
//!     }
//!
//!     fn execute(&self, _: &Arc<Message>, cell: &ExecuteRequest) -> Result<Executed, ReplyError> {
//!         self.0.output().write(Stream::Stdout, cell.code.as_bytes(), None);
//!         Ok(Executed::default())
//!     }
//! }
//!
//! let prefix = std::env::temp_dir().join(format!("echo-{}", std::process::id()));
//! let file = serde_json::json!({
//!     "transport": "ipc", "ip": prefix, "key": "secret",
//!     "shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5,
//! });
//! let kernel = JupyterKernel::start(&Connection::parse(&file.to_string())?, Settings::default())?;
//! kernel.stop(); // As a client's `shutdown_request` would.
//! kernel.serve(&Echo(&kernel));
//! kernel.close();
//! # Ok::<(), ferrax_kernel::StartError>(())
//! ```

mod channels;
mod connection;
mod control;
mod executor;
mod inbox;
mod iopub;
mod json;
mod kernel;
mod log;
mod message;
mod output;
mod pace;
mod pipe;
mod process;
mod session;
mod shell;
mod stdin;
mod transport;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod scenarios;

pub use connection::{Connection, StartError};
pub use executor::{Executed, Executor, HistoryQuery, Query};
pub use jupyter_protocol as protocol;
pub use kernel::{JupyterKernel, Settings};
pub use message::{Message, Outgoing};
pub use output::{Output, Stream};
pub use process::is_forked;
pub use stdin::Prompt;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks without poisoning: one panic must not silence the kernel for good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
