//! Broadcasting to subscribers. Publishing never blocks; producers ask `is_congested` first.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jupyter_protocol::{ExecutionState, IoPubWelcome, Status};

use crate::lock;
use crate::message::Outgoing;
use crate::session::JupyterSession;
use crate::transport::peer::{Peer, Wire};

/// How long a full queue may stand still while another subscriber has nothing to read.
const PATIENCE_WITH_OTHERS: Duration = Duration::from_secs(1);
/// And otherwise. Not for ever, since a client may await its reply without reading iopub.
const PATIENCE_ALONE: Duration = Duration::from_secs(60);
/// Output kept for the first subscriber, whose socket may connect after its first request.
const EARLY_BYTES: usize = 4 << 20;
/// With more than that, producers wait for it this long. A client may never subscribe.
const PATIENCE_AT_START: Duration = Duration::from_secs(5);

struct Subscriber {
    peer: Arc<Peer>,
    prefixes: Vec<Vec<u8>>,
}

impl Subscriber {
    fn offer(&self, topic: &str, wire: &Wire) {
        let topic = topic.as_bytes();
        if self.prefixes.iter().any(|prefix| topic.starts_with(prefix)) {
            self.peer.send(wire.clone());
        }
    }
}

#[derive(Default)]
struct Audience {
    subscribers: Vec<Subscriber>,
    ever_subscribed: bool,
    early: Vec<(String, Wire)>,
    early_bytes: usize,
    /// When those passed their limit.
    filled: Option<Instant>,
}

pub struct IoPub {
    session: Arc<JupyterSession>,
    audience: Mutex<Audience>,
}

impl IoPub {
    pub fn new(session: Arc<JupyterSession>) -> Self {
        let audience = Mutex::default();
        Self { session, audience }
    }

    pub fn publish(&self, parent: &str, message: &Outgoing) {
        let topic = format!("kernel.{}.{}", self.session.id(), message.msg_type);
        let wire = self.encode(topic.as_bytes(), parent, message);
        let mut audience = lock(&self.audience);
        for subscriber in &audience.subscribers {
            subscriber.offer(&topic, &wire);
        }
        if audience.awaits_first() {
            audience.early_bytes += wire.len();
            audience.early.push((topic, wire));
            if audience.early_bytes > EARLY_BYTES {
                audience.filled.get_or_insert_with(Instant::now);
            }
        }
    }

    pub fn status(&self, parent: &str, execution_state: ExecutionState) {
        self.publish(parent, &Outgoing::new("status", &Status { execution_state }));
    }

    fn encode(&self, topic: &[u8], parent: &str, message: &Outgoing) -> Wire {
        let msg_id = self.session.new_msg_id();
        Arc::new(self.session.encode(&[topic], &msg_id, parent, message))
    }

    pub fn subscribe(&self, peer: &Arc<Peer>, prefix: Vec<u8>) {
        let mut audience = lock(&self.audience);
        if let Ok(subscription) = String::from_utf8(prefix.clone()) {
            let welcome = Outgoing::new("iopub_welcome", &IoPubWelcome { subscription });
            peer.send(self.encode(&prefix, "{}", &welcome));
        }
        if let Some(subscriber) = audience.find(peer) {
            subscriber.prefixes.push(prefix);
            return;
        }
        let subscriber = Subscriber { peer: peer.clone(), prefixes: vec![prefix] };
        for (topic, wire) in std::mem::take(&mut audience.early) {
            subscriber.offer(&topic, &wire);
        }
        audience.ever_subscribed = true;
        audience.subscribers.push(subscriber);
    }

    pub fn cancel(&self, peer: &Arc<Peer>, prefix: &[u8]) {
        if let Some(subscriber) = lock(&self.audience).find(peer) {
            subscriber.prefixes.retain(|other| other != prefix);
        }
    }

    pub fn remove(&self, peer: &Arc<Peer>) {
        let subscribers = &mut lock(&self.audience).subscribers;
        subscribers.retain(|subscriber| !Arc::ptr_eq(&subscriber.peer, peer));
    }

    pub fn is_congested(&self) -> bool {
        let audience = lock(&self.audience);
        audience.filled.is_some() && audience.awaits_first()
            || audience.subscribers.iter().any(|s| s.peer.is_full())
    }

    /// Whether to disconnect a subscriber whose full queue has not moved for `stalled`.
    pub fn should_drop(&self, stalled: Duration) -> bool {
        let subscribers = &lock(&self.audience).subscribers;
        let waiting = |s: &Subscriber| !s.prefixes.is_empty() && s.peer.is_drained();
        stalled > PATIENCE_ALONE
            || stalled > PATIENCE_WITH_OTHERS && subscribers.iter().any(waiting)
    }
}

impl Audience {
    fn awaits_first(&self) -> bool {
        !self.ever_subscribed && self.filled.is_none_or(|at| at.elapsed() < PATIENCE_AT_START)
    }

    fn find(&mut self, peer: &Arc<Peer>) -> Option<&mut Subscriber> {
        let mut subscribers = self.subscribers.iter_mut();
        subscribers.find(|subscriber| Arc::ptr_eq(&subscriber.peer, peer))
    }
}
