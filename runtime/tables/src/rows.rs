//! Reads the rows of one piece of a delimited file, and notes what they show.

use rustc_hash::FxHashMap;

use crate::cell::{self, BOOLEAN, CellForm, GAP, Gaps, NA, NOT_A_CODE, REGION, TEXT, UNLIKE_R};
use crate::evidence::Evidence;
use crate::inference::CellReading;
use crate::records::{Records, TextPiece};
use crate::sample::is_remark;
use crate::totals::{self, ColumnTally, Sign, SuspectedTotal};
use crate::{Declared, FileLayout, Result, Wanted, dates, quoted, refuse};

/// NumPy's mark of a missing time.
const NOT_A_TIME: u64 = i64::MIN as u64;

/// How to read one column.
#[derive(Clone)]
pub struct ColumnPlan {
    pub wanted: Wanted,
    pub reading: CellReading,
    pub gaps: Gaps,
}

#[derive(Clone, Copy)]
struct Known {
    code: u64,
    form: CellForm,
    sign: Option<Sign>,
}

/// One column of one piece.
#[derive(Default)]
pub struct ColumnPart {
    /// The bits of an `f64` or an `i64`, or a position in `labels`.
    pub values: Vec<u64>,
    pub labels: Vec<Option<String>>,
    known: FxHashMap<Box<[u8]>, Known>,
    pub evidence: Evidence,
}

/// Where a file's rows lie, and the rows with nothing in them. Zero stands for no line.
#[derive(Clone, Copy, Default)]
pub struct Lines {
    pub last_row: u64,
    pub last_skipped: u64,
    pub first_blank: u64,
    pub last_blank: u64,
}

impl Lines {
    pub fn merge(&mut self, later: Self) {
        self.last_row = self.last_row.max(later.last_row);
        self.last_skipped = self.last_skipped.max(later.last_skipped);
        self.last_blank = self.last_blank.max(later.last_blank);
        self.first_blank = if self.first_blank == 0 { later.first_blank } else { self.first_blank };
    }
}

/// What a piece holds. These are reused, so that their memory stays warm.
#[derive(Default)]
pub struct Parsed {
    pub parts: Vec<ColumnPart>,
    pub rows: usize,
    pub lines: Lines,
    /// Runs of rows, each with the row after it, which may be a total.
    pub runs: Vec<(Vec<ColumnTally>, Option<SuspectedTotal>)>,
    run_start: usize,
}

impl Parsed {
    /// The evidence of `parts` is that of the pieces before, without their examples.
    pub fn parse<'a>(
        &mut self,
        piece: TextPiece<'_>,
        layout: &FileLayout,
        plans: &'a [ColumnPlan],
    ) -> Result<()> {
        for part in &mut self.parts {
            part.values.clear();
            part.labels.clear();
            part.known.clear();
        }
        (self.rows, self.run_start, self.lines) = (0, 0, Lines::default());
        self.runs.clear();
        let width = layout.fields.last().map_or(0, |last| last + 1);
        let unnamed: Vec<_> =
            (0..width).filter(|at| layout.fields.binary_search(at).is_err()).collect();
        let is_numeric = |word: &String| word.contains(|c: char| c.is_ascii_digit());
        let is_quick = !layout.gaps.words.iter().any(is_numeric);
        // The decimal mark is there for the columns that can take the quick path.
        let column =
            |plan: &'a ColumnPlan| match (layout.fields[plan.wanted.position], plan.reading) {
                (field, CellReading::Numbers(mark)) if is_quick => (field, Some(mark), plan),
                (field, _) => (field, None, plan),
            };
        let columns: Vec<_> = plans.iter().map(column).collect();
        let seeks_totals = layout.keeps_totals != Some(true);
        let labelled = columns.iter().filter(|(.., plan)| plan.reading == CellReading::Labels);
        // The labels of these fields are looked at once each, and not in every row.
        let labelled: Vec<_> = labelled.map(|(field, ..)| *field).collect();
        let mut records = Records::new(piece, layout.syntax);
        let mut is_unnamed = false;
        loop {
            let has_record = records.advance();
            // With one column, an empty line is how most programs write a gap.
            for line in (records.line - records.empty_lines..records.line).filter(|_| width == 1) {
                self.blank_row(line, layout, plans);
            }
            if !has_record {
                break;
            }
            let is_comment = layout.has_comments
                && records.field(0).starts_with(b"#")
                && is_remark(records.text(0), layout.syntax);
            if is_comment || layout.skip_lines.contains(&records.line) {
                self.lines.last_skipped = records.line;
                continue;
            }
            let first_filled = (0..records.width).find(|at| !records.is_blank(*at));
            // Alone in its row, a missing value is written "".
            let is_lone_gap = width == 1 && records.width == 1 && records.field(0).is_empty();
            if first_filled.is_none() && !is_lone_gap {
                if records.width >= width {
                    self.blank_row(records.line, layout, plans);
                }
                continue;
            }
            if records.width != width || !unnamed.is_empty() {
                check_width(&records, layout, width, &unnamed)?;
            }
            let mut sign = None;
            for (part, (field, mark, plan)) in self.parts.iter_mut().zip(&columns) {
                let cell = records.field(*field);
                if let Some(mark) = *mark
                    && let Some((value, form)) = cell::plain(cell, mark)
                    && part.evidence.knows(form)
                {
                    part.values.push(value.to_bits());
                } else if let Some(own) = part.push(&records, *field, plan, is_quick) {
                    sign = sign.max(Some((own, *field)));
                }
            }
            self.rows += 1;
            self.lines.last_row = records.line;
            let first = first_filled.unwrap_or(0);
            if totals::may_be_word(records.field(first))
                && !labelled.contains(&first)
                && let Some(own) = totals::sign(records.text(first))
            {
                sign = sign.max(Some((own, first)));
            }
            is_unnamed = sign.is_none() && first > layout.fields[0];
            if let Some((sign, field)) = sign.filter(|_| seeks_totals) {
                self.end_run(plans, Some((sign, records.line, records.text(field))));
            }
        }
        if seeks_totals {
            let is_last = is_unnamed && self.lines.last_row > self.lines.last_blank;
            self.end_run(plans, is_last.then_some((Sign::Unnamed, self.lines.last_row, "")));
        }
        Ok(())
    }

    #[cold]
    fn blank_row(&mut self, line: u64, layout: &FileLayout, plans: &[ColumnPlan]) {
        if layout.skip_lines.contains(&line) {
            return;
        }
        self.lines.merge(Lines { first_blank: line, last_blank: line, ..Lines::default() });
        if layout.keeps_blank_rows == Some(true) {
            self.rows += 1;
            for (part, plan) in self.parts.iter_mut().zip(plans) {
                part.evidence.note(GAP, line, "");
                let value = match plan.reading {
                    CellReading::Labels => part.labels.len() as u64,
                    CellReading::Times { .. } => NOT_A_TIME,
                    CellReading::Numbers(_) | CellReading::Wide => f64::NAN.to_bits(),
                };
                part.labels.extend((plan.reading == CellReading::Labels).then_some(None));
                part.values.push(value);
            }
        }
    }

    /// Tallies the rows since the last call, of which the last may be a suspect.
    fn end_run(&mut self, plans: &[ColumnPlan], suspect: Option<(Sign, u64, &str)>) {
        let tallies = |start: usize, end: usize| {
            let tally = |(part, plan): (&ColumnPart, &ColumnPlan)| match plan.reading {
                CellReading::Numbers(_) => ColumnTally::of(&part.values[start..end]),
                _ => ColumnTally::default(),
            };
            self.parts.iter().zip(plans).map(tally).collect()
        };
        let end = self.rows - usize::from(suspect.is_some());
        let suspect = suspect.map(|(sign, line, word)| SuspectedTotal {
            sign,
            line,
            word: word.into(),
            cells: tallies(end, self.rows),
        });
        self.runs.push((tallies(self.run_start, end), suspect));
        self.run_start = self.rows;
    }
}

impl ColumnPart {
    /// Adds any cell but a plain number. Says whether it is a label that may head a total.
    #[inline]
    fn push(
        &mut self,
        records: &Records<'_>,
        field: usize,
        plan: &ColumnPlan,
        is_quick: bool,
    ) -> Option<Sign> {
        let cell = records.field(field);
        if plan.reading == CellReading::Labels
            && let Some(known) = self.known.get(cell)
        {
            self.evidence.count(known.form);
            self.values.push(known.code);
            return known.sign;
        }
        if let CellReading::Times { order, is_fine } = plan.reading
            && is_quick
            && let Some(moment) = dates::read(cell, order)
            && self.evidence.knows(moment.form)
        {
            self.evidence.count(moment.form);
            self.values.push(moment.ticks(is_fine) as u64);
            return None;
        }
        self.push_new(records, field, plan)
    }

    #[inline(never)]
    fn push_new(&mut self, records: &Records<'_>, field: usize, plan: &ColumnPlan) -> Option<Sign> {
        let (text, declared) = (records.text(field), plan.wanted.declared);
        let mark = if let CellReading::Numbers(mark) = plan.reading { mark } else { b'.' };
        let is_gap = plan.gaps.words.iter().any(|word| word == text);
        let quick = cell::plain(text.as_bytes(), mark).filter(|_| !is_gap);
        let (mut value, mut form) = quick.unwrap_or_else(|| cell::read(text, mark, &plan.gaps));
        let mut sign = None;
        if declared == Declared::Boolean
            && let Some(truth) = cell::truth(text).filter(|_| !is_gap)
        {
            (value, form) = (f64::from(truth), BOOLEAN);
        }
        let bits = match plan.reading {
            // Short integers may be written in other ways, such as (5), and then `value` is exact.
            CellReading::Wide => text.parse().unwrap_or(value as i64) as u64,
            CellReading::Numbers(_) => value.to_bits(),
            CellReading::Times { order, is_fine } => {
                let may_be_date = form & cell::DATE != 0 || (declared == Declared::Time && !is_gap);
                let moment = may_be_date.then(|| dates::read(text.as_bytes(), order)).flatten();
                form = moment.map_or(form, |moment| moment.form);
                moment.map_or(NOT_A_TIME, |moment| moment.ticks(is_fine) as u64)
            }
            CellReading::Labels => {
                let is_code = form & (TEXT | NOT_A_CODE) == TEXT || form & REGION != 0;
                if (is_code || form & NA != 0) && records.has_quoted(text) != is_code {
                    form |= UNLIKE_R;
                }
                let code = self.labels.len() as u64;
                sign = totals::sign(text);
                self.labels.push((form & GAP == 0).then(|| text.into()));
                // The next NA may be in quotes, which matters only among codes.
                if form & NA == 0 || self.evidence.has(NOT_A_CODE | UNLIKE_R) {
                    self.known.insert(records.field(field).into(), Known { code, form, sign });
                }
                code
            }
        };
        self.evidence.note(form, records.line, text);
        self.values.push(bits);
        sign
    }
}

/// A row must reach the last column, and have nothing outside the columns.
fn check_width(
    records: &Records<'_>,
    layout: &FileLayout,
    width: usize,
    unnamed: &[usize],
) -> Result<()> {
    let (line, found) = (records.line, records.width);
    let delimiter = quoted(&char::from(layout.syntax.delimiter).to_string());
    if found < width {
        refuse!(
            "line {line}: the row that starts {} has {found} of the table's {width} fields.\n\
             Fix: pass skip_lines=[{line}] if it is not data, or delimiter= if that is not \
             {delimiter}.",
            quoted(records.text(0))
        );
    }
    if let Some(at) = unnamed.iter().copied().chain(width..found).find(|at| !records.is_blank(*at))
    {
        refuse!(
            "line {line}: field {} holds {}, but the table, as its first row shows it, has no \
             such column.\n\
             Fix: quote values that hold {delimiter}, or pass skip_lines= for lines that are not \
             data, delimiter= for another delimiter, or width= to keep columns that start blank.",
            at + 1,
            quoted(records.text(at))
        );
    }
    Ok(())
}
