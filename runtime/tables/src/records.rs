//! Text into pieces of whole records, and records into fields. Lines end in `\n` alone.

use csv_core::{ReadFieldResult, ReadRecordResult, Reader, ReaderBuilder, Terminator};
use memchr::{memchr, memchr_iter, memchr2, memmem, memrchr};

use crate::{Result, refuse};

/// With its values, a piece fits a core's cache.
const PIECE: usize = 256 << 10;
const LONGEST_RECORD: usize = 64 << 20;

#[derive(Clone, Copy)]
pub struct Syntax {
    /// A space stands for any run of spaces.
    pub delimiter: u8,
    pub quoting: bool,
}

/// Whole records, and the number of their first line.
#[derive(Clone, Copy)]
pub struct TextPiece<'a> {
    pub text: &'a str,
    pub line: u64,
}

pub fn count_lines(text: &str) -> u64 {
    memchr_iter(b'\n', text.as_bytes()).count() as u64
}

/// Text that has arrived and is not yet parsed. It starts where a record does.
pub struct Pending {
    text: String,
    line: u64,
}

impl Pending {
    pub fn at(line: u64) -> Self {
        Self { text: String::new(), line }
    }

    /// Adds `text`, and gives `parse` the records that are now complete.
    pub fn feed(
        &mut self,
        text: &str,
        is_last: bool,
        syntax: Syntax,
        parse: &mut dyn FnMut(&[TextPiece<'_>]) -> Result<()>,
    ) -> Result<()> {
        self.text.push_str(text);
        if is_last && !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        let (mut start, mut pieces) = (0, Vec::new());
        for end in self.cuts(syntax, is_last)? {
            let text = &self.text[start..end];
            pieces.push(TextPiece { text, line: self.line });
            (start, self.line) = (end, self.line + count_lines(text));
        }
        parse(&pieces)?;
        self.text.drain(..start);
        if self.text.len() > LONGEST_RECORD {
            refuse!(
                "line {}: this row is over {} MiB long, or has a quote that is never closed.\n\
                 Fix: if quotes are ordinary characters in this file, pass quoting=False.",
                self.line,
                LONGEST_RECORD >> 20
            );
        }
        Ok(())
    }

    /// Where pieces end. On the way it refuses the stray quotes that would swallow other fields.
    fn cuts(&self, syntax: Syntax, is_last: bool) -> Result<Vec<usize>> {
        let bytes = self.text.as_bytes();
        let ends_field = |byte: &u8| *byte == syntax.delimiter || *byte == b'\n';
        let is_padding = |byte: &&u8| **byte == b' ' && syntax.delimiter != b' ';
        let opens =
            |at: &usize| bytes[..*at].iter().rfind(|b| !is_padding(b)).is_none_or(ends_field);
        let (mut cuts, mut target, mut from, mut complete) = (Vec::new(), PIECE, 0, 0);
        let stray = loop {
            let mut quotes = memchr_iter(b'"', &bytes[from..]).map(|at| from + at);
            let opening = if syntax.quoting { quotes.find(opens) } else { None };
            let end = opening.unwrap_or(bytes.len());
            if let Some(at) = memrchr(b'\n', &bytes[from..end]) {
                complete = from + at + 1;
            }
            while target < complete {
                let start = target.max(from);
                let cut =
                    memchr(b'\n', &bytes[start..complete]).map_or(complete, |at| start + at + 1);
                cuts.push(cut);
                target = cut + PIECE;
            }
            let Some(opening) = opening else { break None };
            let closing = loop {
                match quotes.next() {
                    Some(at) if bytes.get(at + 1) == Some(&b'"') => drop(quotes.next()),
                    other => break other,
                }
            };
            let Some(closing) = closing else { break is_last.then_some(opening) };
            from = closing + 1;
            if !bytes[from..].iter().find(|byte| !is_padding(byte)).is_none_or(ends_field)
                && memchr2(b'\n', syntax.delimiter, &bytes[opening..closing]).is_some()
            {
                break Some(opening);
            }
        };
        if let Some(at) = stray {
            refuse!(
                "line {}: the field that starts {} has a quote that is not closed at its end.\n\
                 Fix: close it and double the quotes inside it, or pass quoting=False if quotes \
                 are ordinary characters in this file.",
                self.line + count_lines(&self.text[..at]),
                crate::quoted(self.text[at + 1..].lines().next().unwrap_or(""))
            );
        }
        if complete > cuts.last().copied().unwrap_or(0) {
            cuts.push(complete);
        }
        Ok(cuts)
    }
}

/// Steps through the records of a piece, with the tokenizer of Arrow's CSV reader.
pub struct Records<'a> {
    reader: Reader,
    rest: &'a [u8],
    /// Whether spaces before a field must be hidden from the tokenizer.
    is_padded: bool,
    /// Whether spaces part the fields.
    is_spaced: bool,
    output: Vec<u8>,
    ends: Vec<usize>,
    /// How many fields the current record has, and the line that it starts on.
    pub width: usize,
    pub line: u64,
    /// How many empty lines came before it, or before the end of the piece.
    pub empty_lines: u64,
    /// The text from its start on.
    raw: &'a [u8],
}

impl<'a> Records<'a> {
    pub fn new(piece: TextPiece<'a>, syntax: Syntax) -> Self {
        let mut reader = ReaderBuilder::new()
            .delimiter(syntax.delimiter)
            .quoting(syntax.quoting)
            .terminator(Terminator::Any(b'\n'))
            .build();
        reader.set_line(piece.line);
        let rest = piece.text.as_bytes();
        let is_spaced = syntax.delimiter == b' ';
        let is_padded = is_spaced || memmem::find(rest, b" \"").is_some();
        Self {
            reader,
            rest,
            is_padded,
            is_spaced,
            output: vec![0; 1024],
            ends: vec![0; 64],
            width: 0,
            line: 0,
            empty_lines: 0,
            raw: rest,
        }
    }

    /// The bytes after the current record.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// Moves to the next record that ends in this piece, if there is one.
    pub fn advance(&mut self) -> bool {
        let line = self.reader.line();
        while let [first @ (b'\n' | b' '), rest @ ..] = self.rest {
            self.reader.set_line(self.reader.line() + u64::from(*first == b'\n'));
            self.rest = rest;
        }
        (self.line, self.width) = (self.reader.line(), 0);
        (self.empty_lines, self.raw) = (self.line - line, self.rest);
        if self.is_padded { self.read_fields() } else { self.read_record() }
    }

    fn read_record(&mut self) -> bool {
        let mut written = 0;
        while !self.rest.is_empty() {
            let (output, ends) = (&mut self.output[written..], &mut self.ends[self.width..]);
            let (result, read, more, fields) = self.reader.read_record(self.rest, output, ends);
            (self.rest, written, self.width) =
                (&self.rest[read..], written + more, self.width + fields);
            match result {
                ReadRecordResult::OutputFull => self.output.resize(2 * self.output.len(), 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * self.ends.len(), 0),
                other => return other == ReadRecordResult::Record,
            }
        }
        false
    }

    fn read_fields(&mut self) -> bool {
        let mut written = 0;
        self.ends.clear();
        while !self.rest.is_empty() {
            let (result, read, more) =
                self.reader.read_field(self.rest, &mut self.output[written..]);
            (self.rest, written) = (&self.rest[read..], written + more);
            match result {
                ReadFieldResult::OutputFull => self.output.resize(2 * self.output.len(), 0),
                ReadFieldResult::Field { record_end } => {
                    self.ends.push(written);
                    self.width += 1;
                    if record_end {
                        let ends_in_spaces = self.is_spaced && self.width > 1 && more == 0;
                        self.width -= usize::from(ends_in_spaces && read == 1);
                        return true;
                    }
                    while let [b' ', rest @ ..] = self.rest {
                        self.rest = rest;
                    }
                }
                _ => break,
            }
        }
        false
    }

    #[inline]
    pub fn field(&self, at: usize) -> &[u8] {
        &self.output[if at == 0 { 0 } else { self.ends[at - 1] }..self.ends[at]]
    }

    /// A field, trimmed.
    pub fn text(&self, at: usize) -> &str {
        // Only ASCII bytes have been taken out of valid text.
        crate::cell::trim(std::str::from_utf8(self.field(at)).unwrap_or(""))
    }

    /// Whether the record has this word in quotes.
    pub fn has_quoted(&self, word: &str) -> bool {
        let record = &self.raw[..self.raw.len() - self.rest.len()];
        memmem::find(record, format!("\"{word}\"").as_bytes()).is_some()
    }

    #[inline]
    pub fn is_blank(&self, at: usize) -> bool {
        !self.field(at).first().is_some_and(u8::is_ascii_graphic) && self.text(at).is_empty()
    }
}
