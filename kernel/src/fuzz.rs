//! Seeded fuzzing of everything that reads a peer's bytes.
//!
//! `FUZZ_ROUNDS=5000000 cargo test --release -p ferrax-kernel fuzz` runs it for longer.

use crate::message::Outgoing;
use crate::output::decode_into;
use crate::session::{JupyterSession, MessageRefusal, SigningKey};
use crate::shell::{parse_cell, parse_query};
use crate::transport::zmtp::{self, Decoder, PeerEvent, Violation};

const LIMIT: usize = 2000;
const REQUESTS: [(&str, &str); 6] = [
    ("execute_request", r#"{"code":"1","user_expressions":{"a":"b"}}"#),
    ("complete_request", r#"{"code":"é\ud83d\ude00","cursor_pos":2}"#),
    ("inspect_request", r#"{"code":"len","detail_level":null}"#),
    ("history_request", r#"{"hist_access_type":"tail","n":3}"#),
    ("comm_info_request", "{}"),
    ("comm_msg", r#"{"comm_id":"c","data":{"x":[[1e9],{}]}}"#),
];
const SPLINTERS: [&[u8]; 10] = [
    br"\ud800",
    br"\u",
    b"\"",
    b"null",
    b"-1",
    b"1e999",
    b"\xf0\x9f",
    &[b'['; 150],
    &[0xff; 9],
    b"<IDS|MSG>",
];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ (z >> 31)) % bound as u64) as usize
    }

    fn mutate(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..=self.below(3) {
            let at = self.below(bytes.len() + 1);
            let end = bytes.len().min(at + self.below(4));
            let patch = match self.below(3) {
                0 => (at..end).map(|_| self.below(256) as u8).collect(),
                1 => SPLINTERS[self.below(SPLINTERS.len())].to_vec(),
                _ => Vec::new(),
            };
            bytes.splice(at..end, patch);
        }
    }

    /// A client's whole conversation: the handshake, a ping and one request.
    fn conversation(&mut self, client: &JupyterSession) -> Vec<u8> {
        let (msg_type, content) = REQUESTS[self.below(REQUESTS.len())];
        let message =
            Outgoing { buffers: &[&[7; 300], &[]], ..Outgoing::from_json(msg_type, content) };
        let request = client.encode(&["route"], &client.new_msg_id(), "{}", &message);
        let ping = zmtp::command("PING", b"\0\0hi");
        [zmtp::greeting(), zmtp::ready("DEALER"), ping, request].concat()
    }
}

fn rounds() -> u64 {
    std::env::var("FUZZ_ROUNDS").map_or(10_000, |text| text.parse().expect("a number of rounds"))
}

fn session(key: &str) -> JupyterSession {
    JupyterSession::new(SigningKey::new("hmac-sha256", key.as_bytes()).unwrap())
}

fn events(bytes: &[u8], chunk: usize) -> (Vec<PeerEvent>, Option<Violation>) {
    let (mut decoder, mut events) = (Decoder::new(LIMIT), Vec::new());
    for mut input in bytes.chunks(chunk) {
        while let Some(next) = decoder.next(&mut input).transpose() {
            match next {
                Ok(event) => events.push(event),
                Err(violation) => return (events, Some(violation)),
            }
        }
        assert!(input.is_empty());
        assert!(decoder.held() <= bytes.len() * size_of::<Vec<u8>>());
    }
    (events, None)
}

fn request_frames(conversation: &[u8]) -> Vec<Vec<u8>> {
    match events(conversation, usize::MAX).0.pop() {
        Some(PeerEvent::Message(frames)) => frames,
        other => panic!("expected a message, got {other:?}"),
    }
}

#[test]
fn frames_decode_alike_however_they_are_cut() {
    let (client, mut refused) = (session(""), 0);
    for seed in 0..rounds() {
        let mut random = Random(seed);
        let mut bytes = random.conversation(&client);
        random.mutate(&mut bytes);
        let whole = events(&bytes, usize::MAX);
        assert_eq!(events(&bytes, 1 + random.below(40)), whole, "seed {seed}");
        refused += u64::from(whole.1.is_some());
    }
    assert!(refused > rounds() / 10 && refused < rounds());
}

#[test]
fn admitted_messages_hold_only_json_objects() {
    // With no key, damaged messages get as far as the parsers.
    let (client, kernel, mut admitted) = (session(""), session(""), 0);
    for seed in 0..rounds() {
        let mut random = Random(seed);
        let mut frames = request_frames(&random.conversation(&client));
        // Mostly the content, which has the most parsers behind it.
        let index = random.below(frames.len() * 2);
        random.mutate(&mut frames[if index < 9 { index } else { 6 }]);
        frames.truncate(2 + random.below(100));
        let Ok(message) = kernel.decode(frames) else {
            continue;
        };
        admitted += 1;
        for part in [&message.header, &message.metadata, &message.content] {
            type Object = std::collections::HashMap<String, serde::de::IgnoredAny>;
            assert!(serde_json::from_str::<Object>(part).is_ok(), "seed {seed}");
        }
        let _ = (parse_cell(&message), parse_query(&message));
    }
    assert!(admitted > rounds() / 10 && admitted < rounds());
}

#[test]
fn only_an_intact_message_is_admitted_and_only_once() {
    let (client, kernel) = (session("secret"), session("secret"));
    for seed in 0..rounds() {
        let mut random = Random(seed);
        let frames = request_frames(&random.conversation(&client));
        let mut forged = frames.clone();
        let signed_part = 3 + random.below(4);
        random.mutate(&mut forged[signed_part]);
        if forged != frames {
            let refusal = kernel.decode(forged);
            let refused = matches!(refusal, Err(MessageRefusal::Signature));
            assert!(refused, "seed {seed}: {refusal:?}");
        }
        assert!(kernel.decode(frames.clone()).is_ok());
        assert!(matches!(kernel.decode(frames), Err(MessageRefusal::Replay)));
    }
}

#[test]
fn text_decodes_alike_however_it_is_cut() {
    for seed in 0..rounds() {
        let mut random = Random(seed);
        let mut bytes = "aé€😀".repeat(3).into_bytes();
        random.mutate(&mut bytes);
        bytes.push(b'.');
        let (mut text, mut partial) = (String::new(), Vec::new());
        for chunk in bytes.chunks(1 + random.below(5)) {
            decode_into(&mut text, &mut partial, chunk);
        }
        assert_eq!(text, String::from_utf8_lossy(&bytes), "seed {seed}");
    }
}
