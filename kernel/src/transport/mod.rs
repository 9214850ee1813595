//! ZeroMQ's wire protocol over TCP and Unix sockets. Nothing here knows Jupyter's messages.
//!
//! The kernel speaks ZMTP itself because it promises what a socket library hides: a size limit
//! applied before allocating, queues bounded in bytes, and back-pressure for each subscriber.

pub mod listener;
#[cfg(target_os = "linux")]
mod owner;
pub mod peer;
pub mod zmtp;

use std::os::fd::AsRawFd;

use socket2::Socket;
use tokio::io::unix::AsyncFd;

use crate::process::ParentOnly;

/// A socket on the current runtime.
struct Registered {
    // Declared first, so dropped first.
    _parent_only: ParentOnly,
    io: AsyncFd<Socket>,
}

impl Registered {
    fn new(socket: Socket) -> std::io::Result<Self> {
        socket.set_nonblocking(true)?;
        // SAFETY: the socket owns its descriptor, and is never replaced inside the `AsyncFd`.
        let io = unsafe { AsyncFd::register(socket) }?;
        let _parent_only = ParentOnly::new(io.as_raw_fd());
        Ok(Self { _parent_only, io })
    }
}
