//! Strings and bytes. Arrays' elements are pickled as either, so long ones stay in the file.

use std::io::{Read, SeekFrom};

use super::PickleInput;
use crate::Cause;
use crate::error::invalid;

/// Longer strings are not read until their use is known.
pub const LONGEST_KEPT: u64 = 4096;

#[derive(Clone)]
pub struct Text {
    pub place: TextPlace,
    /// Whether the stored bytes are UTF-8. If not, each is one character, as in Latin-1.
    pub utf8: bool,
}

#[derive(Clone)]
pub enum TextPlace {
    Kept(std::rc::Rc<[u8]>),
    InFile { offset: u64, length: u64 },
}

impl Text {
    pub fn kept(bytes: &[u8], utf8: bool) -> Self {
        Self { place: TextPlace::Kept(bytes.into()), utf8 }
    }

    pub fn word(&self) -> Option<&str> {
        match &self.place {
            TextPlace::Kept(bytes) if bytes.len() as u64 <= LONGEST_KEPT => {
                str::from_utf8(bytes).ok()
            }
            _ => None,
        }
    }

    pub fn stored_length(&self) -> u64 {
        match &self.place {
            TextPlace::Kept(bytes) => bytes.len() as u64,
            TextPlace::InFile { length, .. } => *length,
        }
    }

    pub fn stored<'a>(
        &'a self,
        source: &'a mut dyn PickleInput,
    ) -> Result<Box<dyn Read + 'a>, Cause> {
        Ok(match &self.place {
            TextPlace::Kept(bytes) => Box::new(&bytes[..]),
            TextPlace::InFile { offset, length } => {
                source.seek(SeekFrom::Start(*offset))?;
                Box::new(source.take(*length))
            }
        })
    }

    fn read_stored(&self, source: &mut dyn PickleInput) -> Result<Vec<u8>, Cause> {
        let mut bytes = Vec::new();
        self.stored(source)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn to_text(&self, source: &mut dyn PickleInput) -> Result<String, Cause> {
        let bytes = self.read_stored(source)?;
        if !self.utf8 {
            return Ok(bytes.into_iter().map(char::from).collect());
        }
        String::from_utf8(bytes).map_err(|_| invalid!("a string in the pickle is not UTF-8."))
    }

    /// One byte for each character.
    pub fn to_bytes(&self, source: &mut dyn PickleInput) -> Result<Vec<u8>, Cause> {
        if !self.utf8 {
            return self.read_stored(source);
        }
        let bytes: Result<_, _> = self.to_text(source)?.chars().map(u8::try_from).collect();
        bytes.map_err(|_| invalid!("a string that stands for bytes is not Latin-1."))
    }
}

/// The characters of a line of protocol 0. With `quoted` it is the repr of a string of Python 2,
/// and otherwise Latin-1 with `\u` escapes.
pub fn unescape(line: &[u8], quoted: bool) -> Option<String> {
    let mut rest = match line {
        [open @ (b'\'' | b'"'), inner @ .., close] if quoted && open == close => inner,
        _ if quoted => return None,
        _ => line,
    };
    let mut text = String::new();
    while let Some(&byte) = rest.first() {
        let code = |digits: usize| {
            let hex = str::from_utf8(rest.get(2..2 + digits)?).ok()?;
            Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, 2 + digits))
        };
        let (character, used) = match (rest, quoted) {
            ([b'\\', b'u', ..], false) => code(4)?,
            ([b'\\', b'U', ..], false) => code(8)?,
            ([b'\\', b'x', ..], true) => code(2)?,
            ([b'\\', b'n', ..], true) => ('\n', 2),
            ([b'\\', b'r', ..], true) => ('\r', 2),
            ([b'\\', b't', ..], true) => ('\t', 2),
            ([b'\\', own @ (b'\\' | b'\'' | b'"'), ..], true) => (char::from(*own), 2),
            ([b'\\', ..], true) => return None,
            _ => (char::from(byte), 1),
        };
        text.push(character);
        rest = &rest[used..];
    }
    Some(text)
}
