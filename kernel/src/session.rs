//! Signing and verifying messages, and refusing replays.

use std::num::NonZero;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::{SecondsFormat, Utc};
use hmac::{Hmac, KeyInit, Mac};
use lru::LruCache;
use serde::Deserialize;
use sha2::{Sha256, Sha512};

use crate::json::{self, JsonError};
use crate::lock;
use crate::message::{Message, Outgoing};
use crate::transport::zmtp;

pub const PROTOCOL_VERSION: &str = "5.4";
const DELIMITER: &[u8] = b"<IDS|MSG>";
/// How many of the latest signatures are remembered.
const REPLAY_WINDOW: NonZero<usize> = NonZero::new(1 << 16).unwrap();

#[derive(Clone)]
pub enum SigningKey {
    Empty,
    Sha256(Box<Hmac<Sha256>>),
    Sha512(Box<Hmac<Sha512>>),
}

fn absorb<M: Mac + Clone>(key: &M, parts: [&[u8]; 4]) -> M {
    parts.into_iter().fold(key.clone(), M::chain_update)
}

impl SigningKey {
    pub fn new(scheme: &str, key: &[u8]) -> Option<Self> {
        match scheme {
            _ if key.is_empty() => Some(Self::Empty),
            "hmac-sha256" => Some(Self::Sha256(Hmac::new_from_slice(key).ok()?.into())),
            "hmac-sha512" => Some(Self::Sha512(Hmac::new_from_slice(key).ok()?.into())),
            _ => None,
        }
    }

    fn sign(&self, parts: [&[u8]; 4]) -> String {
        match self {
            Self::Empty => String::new(),
            Self::Sha256(key) => hex::encode(absorb(&**key, parts).finalize().into_bytes()),
            Self::Sha512(key) => hex::encode(absorb(&**key, parts).finalize().into_bytes()),
        }
    }

    /// Compares in constant time.
    fn verify(&self, parts: [&[u8]; 4], digest: &[u8]) -> bool {
        match self {
            Self::Empty => true,
            Self::Sha256(key) => absorb(&**key, parts).verify_slice(digest).is_ok(),
            Self::Sha512(key) => absorb(&**key, parts).verify_slice(digest).is_ok(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum MessageRefusal {
    #[error("it lacks the delimiter or one of the five parts after it")]
    Incomplete,
    #[error("its signature does not match the connection file's key")]
    Signature,
    #[error("it repeats an earlier message")]
    Replay,
    #[error(transparent)]
    Json(#[from] JsonError),
}

pub struct JupyterSession {
    id: String,
    key: SigningKey,
    sent: AtomicU64,
    seen: Mutex<LruCache<[u8; 16], ()>>,
}

/// The current time as the protocol writes it.
pub fn timestamp() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true)
}

impl JupyterSession {
    pub fn new(key: SigningKey) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            key,
            sent: AtomicU64::new(0),
            seen: Mutex::new(LruCache::sparse(REPLAY_WINDOW)),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn new_msg_id(&self) -> String {
        format!("{}_{}", self.id, self.sent.fetch_add(1, Ordering::Relaxed))
    }

    /// Signs a message and frames it for the wire. `parent` is a header's JSON.
    pub fn encode(
        &self,
        envelope: &[impl AsRef<[u8]>],
        msg_id: &str,
        parent: &str,
        message: &Outgoing,
    ) -> Vec<u8> {
        let header = serde_json::json!({
            "msg_id": msg_id,
            "msg_type": message.msg_type,
            "session": self.id,
            "username": "kernel",
            "date": timestamp(),
            "version": PROTOCOL_VERSION,
        })
        .to_string();
        let parts = [&header, parent, &message.metadata, &message.content].map(str::as_bytes);
        let signature = self.key.sign(parts);
        let mut frames: Vec<&[u8]> = envelope.iter().map(AsRef::as_ref).collect();
        frames.extend([DELIMITER, signature.as_bytes()]);
        frames.extend(parts);
        frames.extend(message.buffers);
        zmtp::message(&frames)
    }

    /// Verifies the signature before parsing anything.
    pub fn decode(&self, mut frames: Vec<Vec<u8>>) -> Result<Message, MessageRefusal> {
        #[derive(Deserialize)]
        struct Header {
            msg_type: String,
            session: Option<String>,
        }

        let start = frames.iter().position(|frame| frame == DELIMITER);
        let start = start.ok_or(MessageRefusal::Incomplete)?;
        let buffers = frames.split_off(frames.len().min(start + 6));
        let [_, signature, header, parent, metadata, content] =
            <[_; 6]>::try_from(frames.split_off(start)).map_err(|_| MessageRefusal::Incomplete)?;
        self.authenticate([&header, &parent, &metadata, &content], &signature)?;

        let header = json::object(header)?;
        let fields: Header = serde_json::from_str(&header).map_err(JsonError::from)?;
        // Any subscriber sees the kernel's own signed messages, and could send them back.
        if fields.session.as_ref() == Some(&self.id) {
            return Err(MessageRefusal::Replay);
        }
        Ok(Message {
            msg_type: fields.msg_type,
            header,
            parent_header: json::object(parent)?,
            metadata: json::object(metadata)?,
            content: json::object(content)?,
            buffers,
            envelope: frames,
        })
    }

    fn authenticate(&self, parts: [&[u8]; 4], signature: &[u8]) -> Result<(), MessageRefusal> {
        if matches!(self.key, SigningKey::Empty) {
            return Ok(());
        }
        let digest = hex::decode(signature).map_err(|_| MessageRefusal::Signature)?;
        match digest.first_chunk() {
            Some(prefix) if self.key.verify(parts, &digest) => {
                let fresh = lock(&self.seen).put(*prefix, ()).is_none();
                fresh.then_some(()).ok_or(MessageRefusal::Replay)
            }
            _ => Err(MessageRefusal::Signature),
        }
    }
}
