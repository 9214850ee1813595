//! One connection and its queue of unsent bytes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use socket2::Socket;
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Registered;
use crate::lock;

/// An encoded message, shared between the peers that receive it.
pub type Wire = Arc<Vec<u8>>;

/// With more than this unsent, whoever produces messages for a peer waits.
const BACKLOG_LIMIT: usize = 32 << 20;
const STALL_CHECK: Duration = Duration::from_millis(250);

pub struct Peer {
    socket: Registered,
    outbox: Mutex<Outbox>,
    has_backlog: Notify,
    established: AtomicBool,
}

struct Outbox {
    queue: VecDeque<Wire>,
    /// How much of the first message is already sent.
    offset: usize,
    unsent: usize,
    progressed: Instant,
    closed: bool,
}

impl Outbox {
    /// Writes until the queue is empty or the socket is full.
    fn pump(&mut self, socket: &Socket) -> io::Result<()> {
        while let Some(wire) = self.queue.front() {
            let sent = socket.send_with_flags(&wire[self.offset..], libc::MSG_NOSIGNAL)?;
            self.offset += sent;
            self.unsent -= sent;
            self.progressed = Instant::now();
            if self.offset == wire.len() {
                self.queue.pop_front();
                self.offset = 0;
            }
        }
        Ok(())
    }
}

impl Peer {
    pub fn new(socket: Socket) -> io::Result<Self> {
        // Unix sockets have no such option.
        let _ = socket.set_tcp_nodelay(true);
        Ok(Self {
            socket: Registered::new(socket)?,
            outbox: Mutex::new(Outbox {
                queue: VecDeque::new(),
                offset: 0,
                unsent: 0,
                progressed: Instant::now(),
                closed: false,
            }),
            has_backlog: Notify::new(),
            established: AtomicBool::new(false),
        })
    }

    /// Sends or queues a message without ever blocking. Returns false if the peer has left.
    ///
    /// The calling thread writes what it can itself, which saves a thread switch and means that
    /// output survives a crash on the next line.
    pub fn send(&self, wire: impl Into<Wire>) -> bool {
        let mut outbox = lock(&self.outbox);
        if outbox.closed {
            return false;
        }
        let wire = wire.into();
        outbox.unsent += wire.len();
        outbox.queue.push_back(wire);
        if outbox.queue.len() == 1 && outbox.pump(self.socket.io.get_ref()).is_err() {
            outbox.progressed = Instant::now();
            self.has_backlog.notify_one();
        }
        true
    }

    pub fn is_drained(&self) -> bool {
        lock(&self.outbox).unsent == 0
    }

    pub fn is_full(&self) -> bool {
        lock(&self.outbox).unsent > BACKLOG_LIMIT
    }

    /// Marks the peer as a real client, which a crowd of newcomers cannot push out.
    pub fn establish(&self) {
        self.established.store(true, Ordering::Relaxed);
    }

    pub fn is_established(&self) -> bool {
        self.established.load(Ordering::Relaxed)
    }

    pub fn close(&self) {
        let mut outbox = lock(&self.outbox);
        outbox.closed = true;
        outbox.queue.clear();
        outbox.unsent = 0;
        // Unlike closing the descriptor, this also works when a forked child holds a copy.
        let _ = self.socket.io.get_ref().shutdown(Shutdown::Both);
    }

    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |mut socket: &Socket| socket.read(buffer);
        self.socket.io.async_io(Interest::READABLE, read).await
    }

    /// Writes the backlog as the socket accepts it. Returns on a write error, or `Ok` once the
    /// queue is full and `give_up` accepts the time for which it has not moved.
    pub async fn write_backlog(&self, give_up: impl Fn(Duration) -> bool) -> io::Result<()> {
        loop {
            if self.is_drained() {
                self.has_backlog.notified().await;
            }
            let pump = |socket: &Socket| lock(&self.outbox).pump(socket);
            match timeout(STALL_CHECK, self.socket.io.async_io(Interest::WRITABLE, pump)).await {
                Ok(result) => result?,
                // A socket has room for a while before it reports itself writable.
                Err(_) => match pump(self.socket.io.get_ref()) {
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                    _ => {}
                },
            }
            let stalled = lock(&self.outbox).progressed.elapsed();
            if self.is_full() && give_up(stalled) {
                return Ok(());
            }
        }
    }
}
