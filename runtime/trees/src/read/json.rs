//! JSON as XGBoost writes it. Strict parsers refuse its bare `NaN` and `Infinity`, and would round
//! its single-precision numbers twice.

use std::borrow::Cow;

use ferrax_ir::{Error, Result};

use super::document::{DocumentItem, MOST_DEPTH};
use crate::pace::Pace;
use crate::tree::damaged;

struct JsonParser<'a, 'p> {
    text: &'a str,
    at: usize,
    pace: &'p Pace<'p>,
}

pub fn parse<'a>(bytes: &'a [u8], pace: &Pace<'_>) -> Result<DocumentItem<'a>> {
    let text = std::str::from_utf8(bytes).map_err(|error| {
        damaged(format_args!("its JSON is not UTF-8 text, at byte {}", error.valid_up_to()))
    })?;
    let mut parser = JsonParser { text, at: 0, pace };
    let root = parser.item(0)?;
    match parser.peek() {
        None => Ok(root),
        Some(_) => Err(parser.expected("the end")),
    }
}

impl<'a> JsonParser<'a, '_> {
    #[cold]
    fn expected(&self, what: &str) -> Error {
        let (before, after) = self.text.split_at(self.at);
        if after.is_empty() {
            return damaged(format_args!("its JSON is cut short, after {} bytes", self.at));
        }
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|letter| *letter != '\n').count() + 1;
        let found: String = after.chars().take(12).collect();
        damaged(format_args!(
            "its JSON needs {what} at line {line}, column {column}, not {found:?}"
        ))
    }

    /// The next byte that is not a space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn item(&mut self, depth: usize) -> Result<DocumentItem<'a>> {
        self.pace.count(1)?;
        match self.peek() {
            Some(b'{' | b'[') if depth == MOST_DEPTH => Err(damaged(format_args!(
                "its JSON is nested past the limit of {MOST_DEPTH} levels"
            ))),
            Some(b'{') => {
                let mut members = Vec::new();
                self.sequence(b'}', |parser| {
                    let name = parser.string()?;
                    if !parser.take(b':') {
                        return Err(parser.expected("a colon"));
                    }
                    members.push((name, parser.item(depth + 1)?));
                    Ok(())
                })?;
                Ok(DocumentItem::Object(members))
            }
            Some(b'[') => {
                let mut list = DocumentItem::EMPTY_LIST;
                self.sequence(b']', |parser| parser.item(depth + 1).map(|item| list.push(item)))?;
                Ok(list)
            }
            Some(b'"') => self.string().map(DocumentItem::Text),
            _ => self.word(),
        }
    }

    fn sequence(&mut self, close: u8, mut one: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.at += 1;
        if self.take(close) {
            return Ok(());
        }
        loop {
            one(self)?;
            if !self.take(b',') {
                return match self.take(close) {
                    true => Ok(()),
                    false => Err(self.expected(&format!("a comma or `{}`", close as char))),
                };
            }
        }
    }

    fn word(&mut self) -> Result<DocumentItem<'a>> {
        let rest = &self.text[self.at..];
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let word = &rest[..rest.bytes().take_while(is_part).count()];
        let item = match word {
            "null" => DocumentItem::Null,
            "true" | "false" => DocumentItem::Integer((word == "true").into()),
            _ => match word.parse() {
                Ok(number) => DocumentItem::Integer(number),
                Err(_) => DocumentItem::Float(word.parse().map_err(|_| self.expected("a value"))?),
            },
        };
        self.at += word.len();
        Ok(item)
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        let (bytes, mut end) = (self.text.as_bytes(), self.at + 1);
        let (mut repaired, mut copied) = (None::<String>, self.at);
        while bytes.get(end) != Some(&b'"') {
            match bytes.get(end..).unwrap_or_default() {
                [] => {
                    self.at = bytes.len();
                    return Err(self.expected("a closing quote"));
                }
                [b'\\', rest @ ..] => {
                    let repaired = repaired.get_or_insert_default();
                    // XGBoost does not escape a backslash before a `u`, as in `C:\users`.
                    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
                    if rest.starts_with(b"u") && !rest.get(1..5).is_some_and(is_hex) {
                        repaired.push_str(&self.text[copied..=end]);
                        copied = end;
                    }
                    end += 2;
                }
                _ => end += 1,
            }
        }
        let text = match repaired {
            None => self.text[self.at + 1..end].into(),
            Some(start) => serde_json::from_str::<String>(&(start + &self.text[copied..=end]))
                .map_err(|_| self.expected("text with valid escapes"))?
                .into(),
        };
        self.at = end + 1;
        Ok(text)
    }
}
