//! Universal Binary JSON: a marker before each value, and big-endian numbers.

use std::borrow::Cow;

use ferrax_ir::{Error, Result};

use super::document::{DocumentItem, MOST_DEPTH};
use crate::pace::Pace;
use crate::tree::damaged;

struct UbjsonParser<'a, 'p> {
    rest: &'a [u8],
    size: usize,
    pace: &'p Pace<'p>,
}

pub fn parse<'a>(bytes: &'a [u8], pace: &Pace<'_>) -> Result<DocumentItem<'a>> {
    let mut parser = UbjsonParser { rest: bytes, size: bytes.len(), pace };
    let root = parser.item(0)?;
    if parser.rest.is_empty() { Ok(root) } else { Err(parser.fault("goes on after its end")) }
}

impl<'a> UbjsonParser<'a, '_> {
    #[cold]
    fn fault(&self, what: &str) -> Error {
        damaged(format_args!("its UBJSON {what}, at byte {}", self.size - self.rest.len()))
    }

    #[inline]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) =
            self.rest.split_first_chunk().ok_or_else(|| self.fault("is cut short"))?;
        self.rest = rest;
        Ok(*first)
    }

    fn take(&mut self, marker: u8) -> bool {
        self.rest.strip_prefix(&[marker]).map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    fn number(&mut self, marker: u8) -> Result<DocumentItem<'a>> {
        Ok(match marker {
            b'i' => DocumentItem::Integer(i8::from_be_bytes(self.bytes()?).into()),
            b'U' => DocumentItem::Integer(u8::from_be_bytes(self.bytes()?).into()),
            b'I' => DocumentItem::Integer(i16::from_be_bytes(self.bytes()?).into()),
            b'l' => DocumentItem::Integer(i32::from_be_bytes(self.bytes()?).into()),
            b'L' => DocumentItem::Integer(i64::from_be_bytes(self.bytes()?)),
            b'd' => DocumentItem::Float(f32::from_be_bytes(self.bytes()?)),
            b'D' => DocumentItem::Float(f64::from_be_bytes(self.bytes()?) as f32),
            _ => {
                return Err(
                    self.fault(&format!("has the stray marker `{}`", marker.escape_ascii()))
                );
            }
        })
    }

    /// A count of things that take a byte or more each.
    fn length(&mut self) -> Result<usize> {
        let [marker] = self.bytes()?;
        match self.number(marker)? {
            DocumentItem::Integer(length @ 0..) if length as u64 <= self.rest.len() as u64 => {
                Ok(length as usize)
            }
            DocumentItem::Integer(0..) => Err(self.fault("is cut short")),
            _ => Err(self.fault("has a length that is not a count")),
        }
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        let length = self.length()?;
        let (text, rest) = self.rest.split_at(length);
        let text =
            std::str::from_utf8(text).map_err(|_| self.fault("has text that is not UTF-8"))?;
        self.rest = rest;
        Ok(text.into())
    }

    fn item(&mut self, depth: usize) -> Result<DocumentItem<'a>> {
        self.pace.count(1)?;
        let [marker] = self.bytes()?;
        Ok(match marker {
            b'{' | b'[' if depth == MOST_DEPTH => {
                return Err(self.fault(&format!("is nested past the limit of {MOST_DEPTH} levels")));
            }
            b'{' => {
                let mut members = Vec::new();
                self.sequence(b'}', |parser| {
                    members.push((parser.string()?, parser.item(depth + 1)?));
                    Ok(())
                })?;
                DocumentItem::Object(members)
            }
            b'[' if self.take(b'$') => self.typed_list()?,
            b'[' => {
                let mut list = DocumentItem::EMPTY_LIST;
                self.sequence(b']', |parser| parser.item(depth + 1).map(|item| list.push(item)))?;
                list
            }
            b'S' => DocumentItem::Text(self.string()?),
            b'Z' => DocumentItem::Null,
            b'T' | b'F' => DocumentItem::Integer((marker == b'T').into()),
            _ => self.number(marker)?,
        })
    }

    fn typed_list(&mut self) -> Result<DocumentItem<'a>> {
        let [marker, b'#'] = self.bytes()? else {
            return Err(self.fault("has a typed list without a length"));
        };
        let mut list = DocumentItem::EMPTY_LIST;
        for _ in 0..self.length()? {
            self.pace.count(1)?;
            list.push(self.number(marker)?);
        }
        Ok(list)
    }

    fn sequence(&mut self, close: u8, mut one: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.take(b'#') {
            return (0..self.length()?).try_for_each(|_| one(self));
        }
        while !self.take(close) {
            one(self)?;
        }
        Ok(())
    }
}
