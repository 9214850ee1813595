//! How a column must be read, given what its cells have shown.
//!
//! The verdict depends on the whole file and not on the order of its rows, so a column that changes
//! late is treated like one that changes early.

use crate::cell::*;
use crate::dates::DateOrder;
use crate::evidence::{Evidence, MANY_WORDS};
use crate::{Result, quoted, refuse};

#[derive(Clone, Copy, PartialEq)]
pub enum Declared {
    Nothing,
    Category,
    Boolean,
    Integer,
    Float,
    Time,
}

/// A column to read.
#[derive(Clone)]
pub struct Wanted {
    pub position: usize,
    /// How messages name it.
    pub key: String,
    pub declared: Declared,
    pub decimal: Option<u8>,
    pub date_order: Option<DateOrder>,
    /// Whether the usual words for a gap are gaps. They are by default, unless `NA` may be a code.
    pub default_missing: Option<bool>,
    /// The decimal mark or the order of dates to assume where the file leaves it in doubt.
    pub habit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CellReading {
    /// Numbers or booleans, with this decimal mark.
    Numbers(u8),
    /// Integers that need all 64 bits.
    Wide,
    /// Microseconds since 1970, or nanoseconds.
    Times {
        order: DateOrder,
        is_fine: bool,
    },
    Labels,
}

/// What the rest of the file says.
pub struct FileFacts {
    pub rows: u64,
    pub delimiter: u8,
    /// `POINT` and `COMMA`, as the numeric columns show them.
    pub marks: CellForm,
}

pub struct ColumnFacts<'a> {
    pub wanted: &'a Wanted,
    pub evidence: &'a Evidence,
    pub file: &'a FileFacts,
}

impl ColumnFacts<'_> {
    pub fn verdict(&self) -> Result<CellReading> {
        let Self { wanted: Wanted { key, declared, .. }, evidence, .. } = self;
        let has = |forms| evidence.has(forms);
        if *declared == Declared::Category {
            // Plain integers keep their numeric order.
            let is_plain =
                evidence.seen & !(NUMBER | BARE | PLAIN_INTEGER | GAP | NA | UNLIKE_R) == 0;
            return if is_plain && has(NUMBER) {
                Ok(CellReading::Numbers(b'.'))
            } else {
                self.labels()
            };
        }
        if *declared == Declared::Nothing && has(DATE) && !has(NOT_A_SEASON | NUMBER | CLOCKS) {
            return self.labels();
        }
        if has(BAD_DATE) && has(SHORT_CLOCK) && !has(LOCAL | ZONED | NUMBER | TEXT) {
            let doubt = "which could start with hours or with minutes, as could";
            return self.clash(BAD_DATE, SHORT_CLOCK, doubt, "write them as in 0:34:12");
        }
        if *declared == Declared::Time || (has(DATE) && !has(NUMBER | TEXT | BOOLEAN | CLOCKS)) {
            return self.times();
        }
        if has(CLOCKS) && !has(NUMBER | TEXT | BOOLEAN | DATE) {
            if has(CLOCK) && has(SHORT_CLOCK) {
                return self.clash(
                    CLOCK,
                    SHORT_CLOCK,
                    "written otherwise than",
                    "write them alike",
                );
            }
            return Ok(CellReading::Numbers(b'.'));
        }
        if !has(NUMBER | TEXT | DATE | CLOCKS) {
            return Ok(CellReading::Numbers(b'.'));
        }
        if has(WORDS) {
            return self.words();
        }
        let is_whole = !has(FRACTION | POINT | COMMA | DOUBTFUL_POINT | DOUBTFUL_COMMA | ANY_UNIT);
        if is_whole && *declared == Declared::Nothing && has(PADDED) {
            return Ok(CellReading::Labels);
        }
        let mark = self.decimal_mark()?;
        if has(WIDE) && !has(FRACTION) && *declared != Declared::Float {
            if is_whole && !has(HUGE | GAP | WEAK_GAP) {
                return Ok(CellReading::Wide);
            }
            let (line, text) = evidence.first(if has(HUGE) { HUGE } else { WIDE });
            refuse!(
                "line {line}: {text} in column {key} cannot be kept exactly as a number, which \
                 would need an int64 column of plain digits and no gaps.\n\
                 Fix: pass feature_types={{{key}: \"c\"}} if they are identifiers, or \"float\" \
                 there to round them."
            );
        }
        self.check_units()?;
        Ok(CellReading::Numbers(mark))
    }

    /// For a column that has words, alone or beside other things.
    fn words(&self) -> Result<CellReading> {
        let (evidence, is_open) = (self.evidence, self.wanted.declared == Declared::Nothing);
        let (words, values) = (evidence.words, self.file.rows - evidence.gaps);
        if 2 * evidence.times >= values {
            let others = if evidence.has(DATE) { CLOCKS } else { 0 } | NUMBER | TEXT | BOOLEAN;
            return self.stray("dates or times", others);
        }
        let vocabulary = evidence.vocabulary.len() + usize::from(evidence.times > 0);
        let are_serials = evidence.vocabulary.iter().all(|word| is_serial(word));
        let are_identifiers = (vocabulary >= MANY_WORDS || are_serials) && !evidence.has(FRACTION);
        let is_numeric = vocabulary == 1
            || 10 * words <= values
            || (4 * words <= 3 * values && !are_identifiers);
        if !is_open || (evidence.has(NUMBER) && is_numeric) {
            return self.stray("numbers", WORDS);
        }
        self.labels()
    }

    fn labels(&self) -> Result<CellReading> {
        let Self { wanted: Wanted { key, default_missing, .. }, evidence, .. } = self;
        let has = |forms| evidence.has(forms);
        let are_answers = evidence.vocabulary.iter().all(|word| truth(word).is_some());
        let codes = evidence.vocabulary.iter().filter(|word| is_code(word)).count();
        let are_mostly_codes = codes >= 3 && 4 * codes >= 3 * evidence.vocabulary.len();
        let are_only_codes = !(has(NOT_A_CODE | NUMBER | DATE | CLOCKS) || are_answers);
        let are_codes = has(REGION) || are_mostly_codes || are_only_codes;
        if has(NA) && has(TEXT) && has(UNLIKE_R) && are_codes && default_missing.is_none() {
            refuse!(
                "line {}: \"NA\" in column {key} could be a gap, or a code like {}.\n\
                 Fix: pass default_missing={{{key}: False}} if it is a code, or missing=\"NA\" if \
                 it is a gap.",
                evidence.first(NA).0,
                evidence.first(TEXT).1
            );
        }
        Ok(CellReading::Labels)
    }

    fn times(&self) -> Result<CellReading> {
        let Self { wanted: Wanted { key, declared, .. }, evidence, .. } = self;
        let has = |forms| evidence.has(forms);
        if has(NUMBER | TEXT | BOOLEAN | CLOCKS) {
            return self.stray("dates", NUMBER | TEXT | BOOLEAN | CLOCKS);
        }
        let order = self.date_order()?;
        if has(BAD_DATE) {
            let (line, text) = evidence.first(BAD_DATE);
            refuse!(
                "line {line}: {text} in column {key} is a time whose hour, zone or century is in \
                 doubt.\nFix: write it as in 2024-01-31 10:00:00+01:00, or pass \
                 feature_types={{{key}: \"c\"}} to read the column as categories."
            );
        }
        // Seconds since 1970 are asked for in UTC.
        if has(ZONED) && has(LOCAL) && matches!(declared, Declared::Nothing | Declared::Time) {
            let fix = "give all or none of them a zone";
            return self.clash(ZONED, LOCAL, "which differs in having a time zone from", fix);
        }
        if has(FINE) && has(FAR) {
            let fix = "keep to microseconds or to the years 1678 to 2261";
            return self.clash(FINE, FAR, "which 64 bits of nanoseconds cannot hold beside", fix);
        }
        Ok(CellReading::Times { order, is_fine: has(FINE) })
    }

    fn date_order(&self) -> Result<DateOrder> {
        let Self { wanted: Wanted { key, date_order, habit, .. }, evidence, .. } = self;
        let is_possible = |order: &DateOrder| !evidence.has(order.denial());
        let possible: Vec<_> = DateOrder::ALL.into_iter().filter(is_possible).collect();
        let habit = habit.as_deref().and_then(DateOrder::named).filter(is_possible);
        match (*date_order, habit, &possible[..]) {
            (Some(order), ..) if !is_possible(&order) => {
                let (line, text) = evidence.first(order.denial());
                refuse!(
                    "line {line}: {text} in column {key} is not a date with date_order=\"{}\".\n\
                     Fix: correct it, or pass feature_types={{{key}: \"c\"}}.",
                    order.name()
                )
            }
            (Some(order), ..) | (_, Some(order), _) | (.., &[order]) => Ok(order),
            (.., []) => self.clash(NOT_DMY, NOT_MDY, "in another order than", "use one order"),
            (.., [order, ..]) if !evidence.has(DOUBTFUL_DATE) => Ok(*order),
            _ => {
                let (line, text) = evidence.first(DOUBTFUL_DATE);
                let names: Vec<_> = possible.iter().map(|order| quoted(order.name())).collect();
                refuse!(
                    "line {line}: {text} in column {key} is ambiguous: no date there shows the \
                     order of day, month and year.\nFix: pass date_order={}.",
                    names.join(" or date_order=")
                )
            }
        }
    }

    fn stray<T>(&self, usual: &str, strays: CellForm) -> Result<T> {
        let (key, (line, word)) = (&self.wanted.key, self.evidence.first(strays));
        refuse!(
            "line {line}: column {key} holds {usual}, but here it has {word}.\n\
             Fix: pass missing={word} if that marks a gap, skip_lines=[{line}] if the line is not \
             data, or feature_types={{{key}: \"c\"}} to read the column as categories."
        )
    }

    /// Refuses a column whose cells with `one` and with `other` cannot both be read.
    fn clash<T>(&self, one: CellForm, other: CellForm, contrast: &str, fix: &str) -> Result<T> {
        let (key, [(early_line, early), (line, late)]) =
            (&self.wanted.key, self.evidence.pair(one, other));
        refuse!(
            "line {line}: column {key} has {late}, {contrast} {early} on line {early_line}.\n\
             Fix: {fix}, or pass feature_types={{{key}: \"c\"}}."
        )
    }

    fn check_units(&self) -> Result<()> {
        let seen = self.evidence.seen;
        let units = seen & (ANY_UNIT | if seen & PERCENT != 0 { BARE } else { 0 });
        if units.count_ones() > 1 {
            let lowest = 1 << units.trailing_zeros();
            return self.clash(lowest, units - lowest, "in another unit than", "use one unit");
        }
        Ok(())
    }

    fn decimal_mark(&self) -> Result<u8> {
        let Self { wanted: Wanted { key, decimal, habit, .. }, evidence, file } = self;
        let has = |forms| evidence.has(forms);
        if !has(POINT | COMMA | DOUBTFUL_POINT | DOUBTFUL_COMMA) {
            return Ok(b'.');
        }
        if let Some(mark) = *decimal {
            let other = if mark == b'.' { COMMA } else { POINT };
            if has(other) {
                let (line, text) = evidence.first(other);
                refuse!(
                    "line {line}: {text} in column {key} is not a number with decimal=\"{}\".\n\
                     Fix: correct it, give each column its mark with decimal={{{key}: ...}}, or \
                     pass feature_types={{{key}: \"c\"}}.",
                    char::from(mark)
                );
            }
            return Ok(mark);
        }
        let doubts = evidence.seen & (DOUBTFUL_POINT | DOUBTFUL_COMMA);
        // Semicolons part the fields wherever commas are decimal marks.
        let is_continental = file.delimiter == b';';
        // Columns come from different places, so 52.520 beside 1,5 may well be a latitude. A
        // separator parts thousands only if its own column points that way too.
        let is_grouped = has(ANY_UNIT & !PERCENT) || (has(HUNDREDS) && !has(THOUSANDS));
        match (evidence.seen & (POINT | COMMA), file.marks, doubts, habit.as_deref()) {
            (POINT, ..) | (0, POINT, DOUBTFUL_POINT, _) => Ok(b'.'),
            (COMMA, ..) => Ok(b','),
            (0, 0 | POINT, _, Some(".")) => Ok(b'.'),
            (0, 0 | COMMA, _, Some(",")) => Ok(b','),
            (0, POINT, ..) if file.delimiter == b',' || (is_grouped && !is_continental) => Ok(b'.'),
            (0, COMMA, DOUBTFUL_COMMA, _) if file.delimiter != b',' => Ok(b','),
            (0, COMMA, ..) if is_grouped && is_continental => Ok(b','),
            (0, 0, DOUBTFUL_POINT, _) if !is_continental => Ok(b'.'),
            (0, ..) => {
                let (line, text) =
                    evidence.first(if has(DOUBTFUL_COMMA) { DOUBTFUL_COMMA } else { doubts });
                refuse!(
                    "line {line}: {text} in column {key} is ambiguous: its separator could mark \
                     decimals or thousands.\n\
                     Fix: name the decimal mark with decimal=\".\" or decimal=\",\", or this \
                     column's alone with decimal={{{key}: ...}}."
                )
            }
            _ => self.clash(POINT, COMMA, "with another decimal mark than", "use one mark"),
        }
    }
}
