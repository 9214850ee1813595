//! Admitting JSON from a client, which is then carried as text so that nothing in it changes.

use serde::de::IgnoredAny;

/// Deep enough for any widget state, and shallow enough for every parser downstream.
pub const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("its JSON nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it has a part that is not a JSON object")]
    NotAnObject,
    #[error("its JSON is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

/// Returns the text of one JSON object. Invalid UTF-8 and lone surrogates become U+FFFD.
pub fn object(mut bytes: Vec<u8>) -> Result<String, JsonError> {
    scan(&mut bytes)?;
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    serde_json::from_str::<IgnoredAny>(&text)?;
    match text.trim() {
        // Some clients write an absent part this way.
        "null" => Ok("{}".into()),
        trimmed if trimmed.starts_with('{') => Ok(text),
        _ => Err(JsonError::NotAnObject),
    }
}

/// Checks the depth and replaces escaped lone surrogates, in one pass without allocating.
fn scan(bytes: &mut [u8]) -> Result<(), JsonError> {
    let (mut at, mut depth, mut in_string) = (0, 0, false);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string && depth == MAX_DEPTH => return Err(JsonError::TooDeep),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            b'\\' => match (escaped_unit(bytes, at), escaped_unit(bytes, at + 6)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 11,
                (Some(0xd800..0xe000), _) => {
                    bytes[at..at + 6].copy_from_slice(br"\ufffd");
                    at += 5;
                }
                _ => at += 1,
            },
            _ => {}
        }
        at += 1;
    }
    Ok(())
}

/// The UTF-16 unit of a `\uXXXX` escape that starts at `at`.
fn escaped_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(br"\u")?;
    let mut unit = [0; 2];
    hex::decode_to_slice(digits, &mut unit).ok()?;
    Some(u16::from_be_bytes(unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_as_it_came() {
        let text = r#"{"z": 123456789012345678901234567890, "a": "\ud83d\ude00 \\ud800"}"#;
        assert_eq!(object(text.into()).unwrap(), text);
    }

    #[test]
    fn broken_characters_are_replaced() {
        let mended = object(b"{\"a\": \"\\ud800\\ud800x\\udc00\xff\"}".into()).unwrap();
        assert_eq!(mended, "{\"a\": \"\\ufffd\\ufffdx\\ufffd\u{fffd}\"}");
    }

    #[test]
    fn depth_counts_brackets_outside_strings() {
        let nested = |n| format!("{{\"a\":{}{}}}", "[".repeat(n), "]".repeat(n)).into_bytes();
        assert!(object(nested(MAX_DEPTH - 1)).is_ok());
        assert!(matches!(object(nested(MAX_DEPTH)), Err(JsonError::TooDeep)));
        assert!(object(format!(r#"{{"a":"\"{}"}}"#, "[".repeat(500)).into()).is_ok());
    }
}
