//! What a column's cells have shown, and how the column must therefore be read.
//!
//! The verdict depends on the whole file and not on the order of its rows, so a column that changes
//! late is treated like one that changes early.

use crate::cell::{
    ANY_UNIT, BARE, BOOLEAN, COMMA, DATE, DOUBTFUL_COMMA, DOUBTFUL_POINT, FRACTION, Form, GAP,
    HUGE, NA, NOT_A_CODE, NUMBER, PADDED, PERCENT, POINT, TEXT, WEAK_GAP, WIDE,
};
use crate::{Result, quoted, refuse};

const WORDS: Form = TEXT | DATE | BOOLEAN;

#[derive(Clone, Copy, PartialEq)]
pub enum Declared {
    Nothing,
    Category,
    Integer,
    Float,
}

/// A column to read.
#[derive(Clone)]
pub struct Wanted {
    pub position: usize,
    /// How messages name it.
    pub key: String,
    pub declared: Declared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// Numbers or booleans, with this decimal mark.
    Numbers(u8),
    /// Integers that need all 64 bits.
    Wide,
    Seconds,
    Labels,
}

struct Example {
    /// The flags that this cell was the first to show.
    form: Form,
    line: u64,
    text: String,
}

#[derive(Default)]
pub struct Evidence {
    pub seen: Form,
    examples: Vec<Example>,
    gaps: u64,
    words: u64,
    first_word: Option<String>,
    words_differ: bool,
}

impl Evidence {
    /// For a later piece of the file, which need not keep examples that this has.
    pub fn sequel(&self) -> Self {
        Self { seen: self.seen, ..Self::default() }
    }

    /// Whether a cell with this form can go unnoted.
    #[inline]
    pub fn knows_number(&self, form: Form) -> bool {
        form & !self.seen == 0
    }

    pub fn note(&mut self, form: Form, line: u64, text: &str) {
        if form & !self.seen != 0 {
            self.examples.push(Example { form: form & !self.seen, line, text: text.into() });
            self.seen |= form;
        }
        if form & WORDS != 0 && !self.words_differ {
            self.words_differ = self.first_word.get_or_insert_with(|| text.into()) != text;
        }
        self.count(form);
    }

    /// Notes a cell whose text has been noted before.
    #[inline]
    pub fn count(&mut self, form: Form) {
        self.gaps += u64::from(form & (GAP | WEAK_GAP) != 0);
        self.words += u64::from(form & WORDS != 0);
    }

    pub fn merge(&mut self, later: Self) {
        let seen = self.seen;
        self.examples.extend(later.examples.into_iter().filter(|new| new.form & !seen != 0));
        self.seen |= later.seen;
        self.gaps += later.gaps;
        self.words += later.words;
        if let Some(word) = later.first_word {
            self.words_differ |=
                later.words_differ || *self.first_word.get_or_insert_with(|| word.clone()) != word;
        }
    }

    pub fn has(&self, forms: Form) -> bool {
        self.seen & forms != 0
    }

    /// The line and the quoted text of the first cell with one of these flags.
    fn first(&self, forms: Form) -> (u64, String) {
        let example = self.examples.iter().find(|example| example.form & forms != 0);
        example.map_or((0, String::new()), |example| (example.line, quoted(&example.text)))
    }

    /// Whether the column holds numbers, by its own account.
    pub fn is_numeric(&self) -> bool {
        self.has(NUMBER) && !self.has(WORDS)
    }
}

/// What the rest of the file says.
pub struct Context {
    pub rows: u64,
    pub delimiter: u8,
    pub decimal: Option<u8>,
    /// `POINT` and `COMMA`, as the numeric columns show them.
    pub marks: Form,
}

pub struct Case<'a> {
    pub wanted: &'a Wanted,
    pub evidence: &'a Evidence,
    pub file: &'a Context,
}

impl Case<'_> {
    /// How to read the column, and what the user should know of that.
    pub fn verdict(&self) -> Result<(Reading, Option<String>)> {
        let Self { wanted: Wanted { key, declared, .. }, evidence, .. } = self;
        let has = |forms| evidence.has(forms);
        let notice = |forms, what: &str, fix: &str| {
            let (line, text) = evidence.first(forms);
            Some(format!("line {line}: column {key} {what}, such as {text}.\nFix: {fix}"))
        };
        let confirm = format!("confirm this with feature_types={{{key}: \"c\"}}");
        let is_plain = evidence.seen & !(NUMBER | BARE | GAP | NA) == 0;
        if *declared == Declared::Category {
            // Plain integers keep their numeric order.
            let is_numbered = is_plain && has(NUMBER);
            return Ok((if is_numbered { Reading::Numbers(b'.') } else { Reading::Labels }, None));
        }
        if !has(NUMBER | TEXT | DATE) {
            return Ok((Reading::Numbers(b'.'), None));
        }
        let is_open = *declared == Declared::Nothing;
        if has(WORDS) {
            if !is_open && !has(NUMBER | TEXT | BOOLEAN) {
                return Ok((Reading::Seconds, None));
            }
            let (words, values) = (evidence.words, self.file.rows - evidence.gaps);
            if !is_open || (has(NUMBER) && (!evidence.words_differ || 10 * words <= values)) {
                return self.stray_word();
            }
            let notice = if has(NUMBER) && 4 * words <= 3 * values {
                let fix = format!("{confirm}, or name the words that mean a gap in missing=[...].");
                notice(WORDS, "is read as categories, since it has words among its numbers", &fix)
            } else if has(DATE) && !has(TEXT) {
                let fix = format!(
                    "{confirm}, use \"float\" there to read ISO dates as seconds since 1970, or \
                     leave it out with drop=[{key}]."
                );
                notice(DATE, "is read as categories, though it holds dates or times", &fix)
            } else if has(NA) && !has(NOT_A_CODE | NUMBER | DATE | BOOLEAN) {
                let fix = "pass default_missing=False if it is a code, or missing=\"NA\" if not.";
                notice(NA, "holds two-letter codes, and some are read as missing", fix)
            } else {
                None
            };
            return Ok((Reading::Labels, notice));
        }
        let is_whole = !has(FRACTION | POINT | COMMA | DOUBTFUL_POINT | DOUBTFUL_COMMA | ANY_UNIT);
        if is_whole && is_open && has(PADDED) {
            return Ok((Reading::Labels, None));
        }
        let mark = self.decimal_mark()?;
        if has(WIDE) && !has(FRACTION) && *declared != Declared::Float {
            if is_whole && !has(HUGE | GAP | WEAK_GAP) {
                return Ok((Reading::Wide, None));
            }
            let fix = format!("{confirm}, or use \"float\" there to round them.");
            let what = "is read as categories, to keep every digit of its long integers";
            return Ok((Reading::Labels, notice(WIDE, what, &fix)));
        }
        self.check_units()?;
        Ok((Reading::Numbers(mark), None))
    }

    fn stray_word<T>(&self) -> Result<T> {
        let (key, (line, word)) = (&self.wanted.key, self.evidence.first(WORDS));
        refuse!(
            "line {line}: column {key} holds numbers, but here it has {word}.\n\
             Fix: pass missing={word} if that marks a gap, skip_lines=[{line}] if the line is not \
             data, or feature_types={{{key}: \"c\"}} to read the column as categories."
        )
    }

    fn check_units(&self) -> Result<()> {
        let seen = self.evidence.seen;
        let units = seen & (ANY_UNIT | if seen & PERCENT != 0 { BARE } else { 0 });
        if units.count_ones() > 1 {
            let lowest = 1 << units.trailing_zeros();
            let mut both = [self.evidence.first(lowest), self.evidence.first(units - lowest)];
            both.sort();
            let (key, [(early_line, early), (line, late)]) = (&self.wanted.key, both);
            refuse!(
                "line {line}: column {key} has {late}, in another unit than {early} on line \
                 {early_line}.\nFix: use one unit, or pass feature_types={{{key}: \"c\"}}."
            );
        }
        Ok(())
    }

    fn decimal_mark(&self) -> Result<u8> {
        let Self { wanted: Wanted { key, .. }, evidence, file } = self;
        let has = |forms| evidence.has(forms);
        if !has(POINT | COMMA | DOUBTFUL_POINT | DOUBTFUL_COMMA) {
            return Ok(b'.');
        }
        if let Some(mark) = file.decimal {
            let other = if mark == b'.' { COMMA } else { POINT };
            if has(other) {
                let (line, text) = evidence.first(other);
                refuse!(
                    "line {line}: {text} in column {key} is not a number with decimal=\"{}\".\n\
                     Fix: correct it, or pass feature_types={{{key}: \"c\"}}.",
                    char::from(mark)
                );
            }
            return Ok(mark);
        }
        let doubts = evidence.seen & (DOUBTFUL_POINT | DOUBTFUL_COMMA);
        // Semicolons part the fields wherever commas are decimal marks.
        let is_continental = file.delimiter == b';';
        match (evidence.seen & (POINT | COMMA), file.marks) {
            (POINT, _) => Ok(b'.'),
            (COMMA, _) => Ok(b','),
            (0, POINT) if doubts == DOUBTFUL_POINT || !is_continental => Ok(b'.'),
            (0, COMMA)
                if is_continental || (doubts == DOUBTFUL_COMMA && file.delimiter != b',') =>
            {
                Ok(b',')
            }
            (0, 0) if doubts == DOUBTFUL_POINT && !is_continental => Ok(b'.'),
            (0, _) => {
                let (line, text) =
                    evidence.first(if has(DOUBTFUL_COMMA) { DOUBTFUL_COMMA } else { doubts });
                refuse!(
                    "line {line}: {text} in column {key} is ambiguous: its separator could mark \
                     decimals or thousands.\n\
                     Fix: name the decimal mark with decimal=\".\" or decimal=\",\"."
                )
            }
            _ => {
                let mut both = [evidence.first(POINT), evidence.first(COMMA)];
                both.sort();
                let [(early_line, early), (line, late)] = both;
                refuse!(
                    "line {line}: column {key} has {late}, with another decimal mark than {early} \
                     on line {early_line}.\n\
                     Fix: use one mark, or pass feature_types={{{key}: \"c\"}}."
                )
            }
        }
    }
}
