//! The life of a connection on each of the five ports.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::kernel::KernelState;
use crate::lock;
use crate::message::Message;
use crate::transport::listener::Listener;
use crate::transport::peer::{Peer, Wire};
use crate::transport::zmtp::{self, Decoder, PeerEvent, Violation};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a large message may stop half way, since it holds part of a shared budget.
const MID_MESSAGE_TIME: Duration = Duration::from_secs(60);
/// What each peer may hold of an unfinished message outside that budget.
const SMALL_MESSAGE_BYTES: usize = 256 << 10;
/// Heartbeats and subscriptions are unsigned, and tiny.
const UNSIGNED_MESSAGE_BYTES: usize = 64 << 10;
const MAX_SUBSCRIPTIONS: usize = 64;
const MAX_TOPIC_BYTES: usize = 255;
const BACKOFF: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Shell,
    Control,
    Stdin,
    IoPub,
    Heartbeat,
}

impl Channel {
    pub const ALL: [Self; 5] =
        [Self::IoPub, Self::Stdin, Self::Heartbeat, Self::Control, Self::Shell];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::Control => "control",
            Self::Stdin => "stdin",
            Self::IoPub => "iopub",
            Self::Heartbeat => "heartbeat",
        }
    }
}

/// Where a request came from.
#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    pub peer: Arc<Peer>,
    /// A client gives the same one to its shell and stdin sockets, and keeps it on reconnecting.
    pub identity: Arc<[u8]>,
}

/// Connected clients, by channel and identity.
#[derive(Default)]
pub struct Routes(Mutex<Vec<Client>>);

impl Routes {
    /// Returns whether anyone was there.
    pub fn send(&self, channel: Channel, identity: &[u8], wire: &Wire) -> bool {
        let clients = lock(&self.0);
        let found = clients.iter().filter(|client| {
            client.channel == channel && *client.identity == *identity && !client.peer.is_full()
        });
        found.filter(|c| c.peer.send(wire.clone())).count() > 0
    }
}

#[derive(Debug, thiserror::Error)]
enum PeerFault {
    #[error(transparent)]
    Protocol(#[from] Violation),
    #[error("it went silent before finishing its handshake or a message")]
    Silent,
    #[error("unfinished messages together passed the size limit")]
    Budget,
    #[error("it sent too many subscriptions, or one too long")]
    Subscriptions,
    #[error("it stopped reading, and has lost messages")]
    Stalled,
}

/// One peer's part of the bytes that all peers hold in unfinished, so unverified, messages.
struct Share<'a> {
    total: &'a AtomicUsize,
    bytes: usize,
}

impl Share<'_> {
    /// Returns the new total.
    fn resize(&mut self, bytes: usize) -> usize {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
        self.bytes = bytes;
        self.total.fetch_add(bytes, Ordering::Relaxed) + bytes
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

pub async fn listen(shared: Arc<KernelState>, channel: Channel, listener: Arc<Listener>) {
    // ZeroMQ tries again ten times a second for ever, so each reason is logged once.
    let mut logged = HashSet::new();
    loop {
        // Lets the last newcomer greet before the next one can displace it.
        tokio::task::yield_now().await;
        let peer = match listener.accept().await {
            Ok(peer) => peer,
            Err(refusal) => {
                let line = format!("refused a peer on {}: {refusal}", channel.name());
                if !logged.contains(&refusal) && shared.log.try_warn(line) {
                    logged.insert(refusal);
                }
                continue;
            }
        };
        let (shared, listener) = (shared.clone(), listener.clone());
        tokio::spawn(async move {
            let give_up = |stalled| channel == Channel::IoPub && shared.iopub.should_drop(stalled);
            let link = PeerLink {
                shared: &shared,
                client: Client { channel, peer: peer.clone(), identity: Arc::default() },
                subscriptions: 0,
            };
            let fault = tokio::select! {
                read = link.read() => read.err(),
                written = peer.write_backlog(give_up) => written.ok().map(|()| PeerFault::Stalled),
            };
            if let Some(fault) = fault {
                let name = channel.name();
                (shared.log).warn(format!("disconnected a peer from {name}: {fault}"));
            }
            listener.remove(&peer);
            shared.iopub.remove(&peer);
            lock(&shared.routes.0).retain(|client| !Arc::ptr_eq(&client.peer, &peer));
        });
    }
}

struct PeerLink<'a> {
    shared: &'a Arc<KernelState>,
    client: Client,
    subscriptions: usize,
}

impl PeerLink<'_> {
    /// Returns `Ok` when the peer leaves of its own accord.
    async fn read(mut self) -> Result<(), PeerFault> {
        let (shared, peer) = (self.shared, self.client.peer.clone());
        let limit = shared.settings.max_message_bytes;
        let mut decoder = Decoder::new(match self.client.channel {
            Channel::IoPub | Channel::Heartbeat => UNSIGNED_MESSAGE_BYTES,
            _ => limit,
        });
        let mut share = Share { total: &shared.unverified_bytes, bytes: 0 };
        let mut buffer = vec![0; 32 << 10];
        let mut handshake = Some(Instant::now() + HANDSHAKE_TIME);
        peer.send(zmtp::greeting());
        loop {
            let mid_message = (share.bytes > 0).then(|| Instant::now() + MID_MESSAGE_TIME);
            let read = peer.read(&mut buffer);
            let read = match handshake.or(mid_message) {
                Some(deadline) => timeout_at(deadline, read).await.or(Err(PeerFault::Silent))?,
                None => read.await,
            };
            let Ok(count @ 1..) = read else {
                return Ok(());
            };
            let mut input = &buffer[..count];
            while let Some(event) = decoder.next(&mut input)? {
                if matches!(event, PeerEvent::Ready { .. }) {
                    handshake = None;
                }
                self.handle(event).await?;
            }
            let excess = decoder.held().saturating_sub(SMALL_MESSAGE_BYTES);
            if share.resize(excess) > limit && excess > 0 {
                return Err(PeerFault::Budget);
            }
            // A peer that never pauses must not starve the heartbeat.
            tokio::task::yield_now().await;
        }
    }

    async fn handle(&mut self, event: PeerEvent) -> Result<(), PeerFault> {
        let Client { channel, peer, .. } = &self.client;
        match (event, *channel) {
            (PeerEvent::Greeting, Channel::IoPub) => _ = peer.send(zmtp::ready("PUB")),
            (PeerEvent::Greeting, _) => _ = peer.send(zmtp::ready("ROUTER")),
            (PeerEvent::Ready { identity }, _) => {
                // Shell and control peers prove themselves with a signed message.
                if !matches!(channel, Channel::Shell | Channel::Control) {
                    peer.establish();
                }
                self.client.identity = identity.into();
                lock(&self.shared.routes.0).push(self.client.clone());
            }
            // Any traffic shows that the kernel lives, so a backlog needs no answer behind it.
            (PeerEvent::Ping(context), _) if peer.is_drained() => {
                peer.send(zmtp::command("PONG", &context));
            }
            (PeerEvent::Subscribe(topic), Channel::IoPub) => self.subscribe(topic)?,
            (PeerEvent::Cancel(topic), Channel::IoPub) => self.shared.iopub.cancel(peer, &topic),
            // ZMTP 3.0 sends subscriptions as messages.
            (PeerEvent::Message(frames), Channel::IoPub) => match frames[0].split_first() {
                Some((1, topic)) => self.subscribe(topic.to_vec())?,
                Some((0, topic)) => self.shared.iopub.cancel(peer, topic),
                _ => {}
            },
            (PeerEvent::Message(frames), Channel::Heartbeat) => {
                while !peer.is_drained() {
                    sleep(BACKOFF).await;
                }
                peer.send(zmtp::message(&frames));
            }
            (PeerEvent::Message(frames), _) => {
                if let Some(message) = self.verify(frames).await {
                    self.dispatch(message).await;
                }
            }
            (PeerEvent::Ping(_) | PeerEvent::Subscribe(_) | PeerEvent::Cancel(_), _) => {}
        }
        Ok(())
    }

    fn subscribe(&mut self, topic: Vec<u8>) -> Result<(), PeerFault> {
        self.subscriptions += 1;
        if self.subscriptions > MAX_SUBSCRIPTIONS || topic.len() > MAX_TOPIC_BYTES {
            return Err(PeerFault::Subscriptions);
        }
        self.shared.iopub.subscribe(&self.client.peer, topic);
        Ok(())
    }

    async fn verify(&self, frames: Vec<Vec<u8>>) -> Option<Message> {
        let session = self.shared.session.clone();
        // Hashing a large message takes long enough to delay a heartbeat.
        let decoded = if frames.iter().map(Vec::len).sum::<usize>() > SMALL_MESSAGE_BYTES {
            let decoding = tokio::task::spawn_blocking(move || session.decode(frames));
            decoding.await.ok()?
        } else {
            session.decode(frames)
        };
        let name = self.client.channel.name();
        let warn = |why: &_| (self.shared.log).warn(format!("dropped a message on {name}: {why}"));
        decoded.inspect_err(warn).ok()
    }

    async fn dispatch(&self, message: Message) {
        let (shared, client) = (self.shared, &self.client);
        client.peer.establish();
        match client.channel {
            Channel::Stdin => shared.stdin.receive(&message),
            Channel::Shell => shared.inbox.push(message, client.clone()),
            _ => shared.control(client, &message),
        }
        while client.peer.is_full() || client.channel == Channel::Shell && shared.inbox.is_full() {
            sleep(BACKOFF).await;
        }
    }
}
