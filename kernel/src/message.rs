//! Messages as the kernel receives and sends them. Their JSON stays text.

use std::borrow::Cow;

use serde::Serialize;

/// A message from a client, with a verified signature and four well-formed JSON objects.
#[derive(Debug, Default)]
pub struct Message {
    pub msg_type: String,
    pub header: String,
    pub parent_header: String,
    pub metadata: String,
    pub content: String,
    pub buffers: Vec<Vec<u8>>,
    /// The frames before the delimiter, which the reply repeats.
    pub(crate) envelope: Vec<Vec<u8>>,
}

impl Message {
    /// About how much memory the message takes.
    pub(crate) fn size(&self) -> usize {
        let json = [&self.header, &self.parent_header, &self.metadata, &self.content];
        let frames = self.buffers.iter().chain(&self.envelope);
        let frames = frames.map(|frame| frame.len() + size_of::<Vec<u8>>());
        size_of::<Self>() + frames.chain(json.map(String::len)).sum::<usize>()
    }

    pub(crate) fn is_comm(&self) -> bool {
        matches!(&*self.msg_type, "comm_open" | "comm_msg" | "comm_close")
    }
}

/// A message to send. `content` and `metadata` are JSON objects.
pub struct Outgoing<'a> {
    pub msg_type: &'a str,
    pub content: Cow<'a, str>,
    pub metadata: Cow<'a, str>,
    pub buffers: &'a [&'a [u8]],
}

impl<'a> Outgoing<'a> {
    pub fn new(msg_type: &'a str, content: &impl Serialize) -> Self {
        let content = serde_json::to_string(content).expect("message contents have string keys");
        Self::from_json(msg_type, content)
    }

    pub fn from_json(msg_type: &'a str, content: impl Into<Cow<'a, str>>) -> Self {
        Self { msg_type, content: content.into(), metadata: "{}".into(), buffers: &[] }
    }
}
