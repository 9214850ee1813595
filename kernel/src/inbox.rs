//! Shell requests that wait for the executor's thread.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::channels::Client;
use crate::lock;
use crate::message::Message;
use crate::pipe::Doorbell;

/// With more than this waiting, the kernel stops reading requests.
const MAX_BYTES: usize = 256 << 20;

pub struct Request {
    pub message: Arc<Message>,
    pub client: Client,
    /// Its place in the order of arrival, from 1.
    pub number: u64,
}

#[derive(Default)]
struct Queues {
    /// Apart from the rest, since they may overtake while a cell awaits.
    comms: VecDeque<Request>,
    others: VecDeque<Request>,
    bytes: usize,
    received: u64,
    last_arrival: Option<Instant>,
    stopping: bool,
}

pub struct Inbox {
    queues: Mutex<Queues>,
    any_bell: Doorbell,
    comm_bell: Doorbell,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            queues: Mutex::default(),
            any_bell: Doorbell::new()?,
            comm_bell: Doorbell::new()?,
        })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Queues) -> T) -> T {
        let mut queues = lock(&self.queues);
        let result = change(&mut queues);
        self.any_bell.set(queues.bytes > 0 || queues.stopping);
        self.comm_bell.set(!queues.comms.is_empty());
        result
    }

    pub fn push(&self, message: Message, client: Client) {
        self.update(|queues| {
            queues.received += 1;
            queues.bytes += message.size();
            queues.last_arrival = Some(Instant::now());
            let queue = match message.is_comm() {
                true => &mut queues.comms,
                false => &mut queues.others,
            };
            queue.push_back(Request {
                message: Arc::new(message),
                client,
                number: queues.received,
            });
        });
    }

    /// The oldest request.
    pub fn pop(&self) -> Option<Request> {
        self.take(|queues| {
            let first = |queue: &VecDeque<Request>| queue.front().map_or(u64::MAX, |r| r.number);
            match first(&queues.comms) < first(&queues.others) {
                true => queues.comms.pop_front(),
                false => queues.others.pop_front(),
            }
        })
    }

    pub fn pop_comm(&self) -> Option<Request> {
        self.take(|queues| queues.comms.pop_front())
    }

    fn take(&self, pick: impl FnOnce(&mut Queues) -> Option<Request>) -> Option<Request> {
        self.update(|queues| pick(queues).inspect(|request| queues.bytes -= request.message.size()))
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.queues).bytes == 0
    }

    pub fn is_full(&self) -> bool {
        lock(&self.queues).bytes > MAX_BYTES
    }

    /// The number of the newest request, and when it came.
    pub fn newest(&self) -> (u64, Option<Instant>) {
        let queues = lock(&self.queues);
        (queues.received, queues.last_arrival)
    }

    pub fn stop(&self) {
        self.update(|queues| queues.stopping = true);
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.queues).stopping
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.any_bell.as_fd()
    }

    pub fn comm_doorbell(&self) -> BorrowedFd<'_> {
        self.comm_bell.as_fd()
    }
}
