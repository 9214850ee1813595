//! ZMTP 3.0 and 3.1 with the NULL mechanism (<https://rfc.zeromq.org/spec/37/>), free of any I/O.

use std::mem::take;

const GREETING_BYTES: usize = 64;
/// Flags in the first byte of a frame.
const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;
/// Commands carry only a few short properties, and are all a peer may send before it is ready.
const MAX_COMMAND_BYTES: u64 = 4096;
const MAX_FRAMES: usize = 1 << 16;

#[derive(Debug, PartialEq, Eq)]
pub enum PeerEvent {
    Greeting,
    Ready { identity: Vec<u8> },
    Message(Vec<Vec<u8>>),
    Subscribe(Vec<u8>),
    Cancel(Vec<u8>),
    Ping(Vec<u8>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("it does not speak ZMTP 3")]
    Greeting,
    #[error("it asks for encryption or a login, which this kernel does not offer")]
    Mechanism,
    #[error("it sent a malformed frame or command")]
    Malformed,
    #[error("it announced {size} bytes, over the limit of {limit}")]
    TooLarge { size: u64, limit: u64 },
    #[error("it sent a message of more than {MAX_FRAMES} frames")]
    TooManyFrames,
}

#[derive(Clone, Copy)]
enum DecoderState {
    Greeting,
    Header,
    Body { flags: u8, size: usize },
}

/// Turns a peer's bytes into events. Memory follows the bytes received, never the sizes announced.
pub struct Decoder {
    state: DecoderState,
    ready: bool,
    max_message_bytes: usize,
    /// The part read so far of the greeting, a frame header or a frame body.
    partial: Vec<u8>,
    frames: Vec<Vec<u8>>,
    frames_bytes: usize,
}

impl Decoder {
    pub fn new(max_message_bytes: usize) -> Self {
        Self {
            state: DecoderState::Greeting,
            ready: false,
            max_message_bytes,
            partial: Vec::new(),
            frames: Vec::new(),
            frames_bytes: 0,
        }
    }

    /// Bytes held for a message that is not complete yet.
    pub fn held(&self) -> usize {
        self.frames_bytes + self.partial.len() + self.frames.len() * size_of::<Vec<u8>>()
    }

    /// Consumes `input` up to the next event, or all of it if there is none.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<PeerEvent>, Violation> {
        loop {
            match self.state {
                DecoderState::Greeting => {
                    let complete = self.fill(input, GREETING_BYTES);
                    check_greeting(&self.partial)?;
                    if !complete {
                        return Ok(None);
                    }
                    self.partial.clear();
                    self.state = DecoderState::Header;
                    return Ok(Some(PeerEvent::Greeting));
                }
                DecoderState::Header => {
                    if !self.fill(input, 1) {
                        return Ok(None);
                    }
                    let flags = self.partial[0];
                    if !self.fill(input, if flags & LONG == 0 { 2 } else { 9 }) {
                        return Ok(None);
                    }
                    let digits = self.partial.drain(..).skip(1);
                    let size = digits.fold(0, |size, byte| size << 8 | u64::from(byte));
                    let size = self.admit(flags, size)?;
                    self.state = DecoderState::Body { flags, size };
                }
                DecoderState::Body { flags, size } => {
                    if !self.fill(input, size) {
                        return Ok(None);
                    }
                    self.state = DecoderState::Header;
                    if let Some(event) = self.finish_frame(flags)? {
                        return Ok(Some(event));
                    }
                }
            }
        }
    }

    /// Moves input until `partial` holds `wanted` bytes, and says whether it does.
    fn fill(&mut self, input: &mut &[u8], wanted: usize) -> bool {
        let missing = wanted.saturating_sub(self.partial.len());
        let (head, tail) = input.split_at(missing.min(input.len()));
        self.partial.extend_from_slice(head);
        *input = tail;
        self.partial.len() >= wanted
    }

    fn admit(&self, flags: u8, size: u64) -> Result<usize, Violation> {
        let (total, limit) = match flags & !LONG {
            COMMAND => (size, MAX_COMMAND_BYTES),
            0 | MORE if self.frames.len() == MAX_FRAMES => return Err(Violation::TooManyFrames),
            0 | MORE if self.ready => {
                (size.saturating_add(self.frames_bytes as u64), self.max_message_bytes as u64)
            }
            _ => return Err(Violation::Malformed),
        };
        if total > limit {
            return Err(Violation::TooLarge { size: total, limit });
        }
        Ok(size as usize)
    }

    fn finish_frame(&mut self, flags: u8) -> Result<Option<PeerEvent>, Violation> {
        let body = take(&mut self.partial);
        if flags & COMMAND != 0 {
            return self.command(&body);
        }
        self.frames_bytes += body.len();
        self.frames.push(body);
        if flags & MORE != 0 {
            return Ok(None);
        }
        self.frames_bytes = 0;
        Ok(Some(PeerEvent::Message(take(&mut self.frames))))
    }

    fn command(&mut self, mut body: &[u8]) -> Result<Option<PeerEvent>, Violation> {
        let name = sized::<1>(&mut body)?;
        Ok(Some(match (name, self.ready) {
            (b"READY", false) => {
                self.ready = true;
                let identity = identity(body)?;
                PeerEvent::Ready { identity }
            }
            (_, false) => return Err(Violation::Malformed),
            (b"SUBSCRIBE", true) => PeerEvent::Subscribe(body.to_vec()),
            (b"CANCEL", true) => PeerEvent::Cancel(body.to_vec()),
            // Two bytes of time-to-live come before the context to echo.
            (b"PING", true) => PeerEvent::Ping(body.iter().skip(2).take(16).copied().collect()),
            _ => return Ok(None),
        }))
    }
}

/// Checks as much of a greeting as has arrived, so that strangers are refused at their first byte.
fn check_greeting(greeting: &[u8]) -> Result<(), Violation> {
    let fails = |index: usize, test: fn(u8) -> bool| greeting.get(index).is_some_and(|&b| !test(b));
    if fails(0, |b| b == 0xff) || fails(9, |b| b & 1 == 1) || fails(10, |major| major >= 3) {
        return Err(Violation::Greeting);
    }
    match greeting.get(12..17) {
        Some(b"NULL\0") | None => Ok(()),
        Some(_) => Err(Violation::Mechanism),
    }
}

/// Splits off a field that starts with its length, `N` bytes big-endian.
fn sized<'a, const N: usize>(input: &mut &'a [u8]) -> Result<&'a [u8], Violation> {
    let (digits, rest) = input.split_first_chunk::<N>().ok_or(Violation::Malformed)?;
    let size = digits.iter().fold(0, |size, &b| size << 8 | usize::from(b));
    let (field, rest) = rest.split_at_checked(size).ok_or(Violation::Malformed)?;
    *input = rest;
    Ok(field)
}

fn identity(mut properties: &[u8]) -> Result<Vec<u8>, Violation> {
    let mut identity = Vec::new();
    while !properties.is_empty() {
        let name = sized::<1>(&mut properties)?;
        let value = sized::<4>(&mut properties)?;
        if name.eq_ignore_ascii_case(b"Identity") {
            identity = value.to_vec();
        }
    }
    Ok(identity)
}

pub fn greeting() -> Vec<u8> {
    let mut bytes = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\x01NULL".to_vec();
    bytes.resize(GREETING_BYTES, 0);
    bytes
}

pub fn ready(socket_type: &str) -> Vec<u8> {
    let size = (socket_type.len() as u32).to_be_bytes();
    let property = [b"\x0bSocket-Type", &size[..], socket_type.as_bytes()];
    command("READY", &property.concat())
}

pub fn command(name: &str, data: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let body = [&[name.len() as u8], name.as_bytes(), data].concat();
    put_frame(&mut bytes, COMMAND, &body);
    bytes
}

pub fn message(frames: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(frames.iter().map(|f| f.as_ref().len() + 9).sum());
    for (index, frame) in frames.iter().enumerate() {
        let flags = if index + 1 < frames.len() { MORE } else { 0 };
        put_frame(&mut bytes, flags, frame.as_ref());
    }
    bytes
}

fn put_frame(bytes: &mut Vec<u8>, flags: u8, body: &[u8]) {
    match u8::try_from(body.len()) {
        Ok(size) => bytes.extend([flags, size]),
        Err(_) => {
            bytes.push(flags | LONG);
            bytes.extend((body.len() as u64).to_be_bytes());
        }
    }
    bytes.extend_from_slice(body);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(limit: usize, parts: &[&[u8]]) -> Result<Vec<PeerEvent>, Violation> {
        let bytes = parts.concat();
        let (mut decoder, mut input) = (Decoder::new(limit), &bytes[..]);
        std::iter::from_fn(|| decoder.next(&mut input).transpose()).collect()
    }

    #[test]
    fn an_announced_size_is_refused_before_any_body_arrives() {
        let header = b"\x02\0\0\x40\0\0\0\0\0";
        let (size, limit) = (1 << 46, 1000);
        assert_eq!(
            decode(1000, &[&greeting(), &ready("DEALER"), header]),
            Err(Violation::TooLarge { size, limit })
        );
    }

    #[test]
    fn the_limit_covers_all_frames_of_a_message() {
        let send = |limit| decode(limit, &[&greeting(), &ready("REQ"), &message(&[[0; 6]; 2])]);
        assert_eq!(send(12).unwrap().len(), 3);
        assert!(matches!(send(11), Err(Violation::TooLarge { .. })));
    }

    #[test]
    fn only_a_short_ready_command_is_taken_before_the_handshake_ends() {
        let after_greeting = |bytes: &[u8]| decode(1 << 30, &[&greeting(), bytes]);
        assert_eq!(after_greeting(&message(&["x"])), Err(Violation::Malformed));
        assert!(matches!(
            after_greeting(&command("READY", &[0; 5000])),
            Err(Violation::TooLarge { limit: 4096, .. })
        ));
    }

    #[test]
    fn empty_frames_cannot_pile_up() {
        let frames = [MORE, 0].repeat(MAX_FRAMES + 1);
        assert_eq!(
            decode(1000, &[&greeting(), &ready("DEALER"), &frames]),
            Err(Violation::TooManyFrames)
        );
    }

    #[test]
    fn other_protocols_and_mechanisms_are_refused() {
        assert_eq!(decode(1000, &[b"G"]), Err(Violation::Greeting));
        assert_eq!(decode(1000, &[&greeting()[..12], b"CURVE"]), Err(Violation::Mechanism));
    }
}
