//! Reads CSV and its relatives.
//!
//! The first rows suggest how to read each column. Every cell is then both read that way and noted
//! as evidence, so that at the end the reader knows whether it was right, or must start again.

use std::mem;

use ferrax_ir::host::{Alone, Host};

use crate::cell::{
    BOOLEAN, COMMA, CellForm, DOUBTFUL_COMMA, DOUBTFUL_DATE, DOUBTFUL_POINT, FRACTION, GAP, Gaps,
    NOT_DMY, NOT_MDY, NOT_YMD, NUMBER, PLAIN_INTEGER, POINT, POINT_ZERO, ZONED,
};
use crate::column::{Coder, NO_CODE};
use crate::evidence::Evidence;
use crate::inference::{CellReading, ColumnFacts, FileFacts};
use crate::records::{Pending, TextPiece};
use crate::rows::{ColumnPart, ColumnPlan, Lines, Parsed};
use crate::totals::Totals;
use crate::{
    Column, ColumnKind, DateOrder, Declared, Error, FileLayout, Numbers, Result, Wanted, refuse,
};

/// A column of fewer rows is finished too soon to be worth another thread.
const LEAST_SHARED_ROWS: usize = 1 << 18;

#[derive(Default)]
struct Gathered {
    evidence: Evidence,
    values: Vec<u64>,
    coder: Coder,
}

pub struct Delimited {
    layout: FileLayout,
    plans: Vec<ColumnPlan>,
    columns: Vec<Gathered>,
    host: &'static dyn Host,
    pending: Pending,
    parsed: Vec<Parsed>,
    /// Bytes of title and header that are still to come.
    to_skip: usize,
    rows_seen: u64,
    rows_held: usize,
    lines: Lines,
    totals: Totals,
}

impl Delimited {
    /// `start` is the text that `layout` came from. The caller feeds it again, with the rest.
    pub fn new(
        layout: FileLayout,
        wanted: Vec<Wanted>,
        start: &str,
        host: &'static dyn Host,
    ) -> Result<Self> {
        let sample = start.get(..layout.sample_end).unwrap_or(start);
        let plan = |wanted: Wanted| ColumnPlan {
            reading: match wanted.declared {
                Declared::Time => CellReading::Times { order: DateOrder::Dmy, is_fine: false },
                _ => CellReading::Numbers(b'.'),
            },
            gaps: Gaps {
                words: layout.gaps.words.clone(),
                usual: wanted.default_missing.unwrap_or(layout.gaps.usual),
            },
            wanted,
        };
        let plans = wanted.into_iter().map(plan).collect();
        let mut trial = Self::with_plans(layout, plans, host);
        // Later rows may resolve what is wrong with these, and if not the error comes again.
        if let Err(stop @ Error::Stopped(_)) = trial.feed(sample, false) {
            return Err(stop);
        }
        for (verdict, plan) in trial.verdicts().into_iter().zip(&mut trial.plans) {
            plan.reading = verdict.unwrap_or(plan.reading);
        }
        Ok(trial.again())
    }

    fn with_plans(layout: FileLayout, plans: Vec<ColumnPlan>, host: &'static dyn Host) -> Self {
        Self {
            columns: plans.iter().map(|_| Gathered::default()).collect(),
            plans,
            host,
            pending: Pending::at(layout.body.1),
            parsed: Vec::new(),
            to_skip: layout.body.0,
            rows_seen: 0,
            rows_held: 0,
            lines: Lines::default(),
            totals: Totals::default(),
            layout,
        }
    }

    /// A reader for the start of the file, which knows only which rows to read, and how.
    pub fn again(&self) -> Self {
        Self::with_plans(self.layout.clone(), self.plans.clone(), self.host)
    }

    /// Reads the next stretch of the file, which may end anywhere.
    pub fn feed(&mut self, text: &str, is_last: bool) -> Result<()> {
        let skipped = self.to_skip.min(text.len());
        self.to_skip -= skipped;
        let Some(text) = text.get(skipped..) else {
            refuse!("it changed while it was being read.")
        };
        let mut pending = mem::replace(&mut self.pending, Pending::at(0));
        let result = pending.feed(text, is_last, self.layout.syntax, &mut |new| self.read(new));
        self.pending = pending;
        result
    }

    fn read(&mut self, pieces: &[TextPiece<'_>]) -> Result<()> {
        let host = if pieces.len() > 1 { self.host } else { &Alone };
        self.parsed.resize_with(self.parsed.len().max(pieces.len()), Parsed::default);
        let parsed = &mut self.parsed[..pieces.len()];
        for parsed in &mut *parsed {
            parsed.parts.resize_with(self.columns.len(), ColumnPart::default);
            for (part, column) in parsed.parts.iter_mut().zip(&self.columns) {
                part.evidence = column.evidence.sequel();
            }
        }
        let (layout, plans) = (&self.layout, &self.plans);
        let parse =
            |(parsed, piece): (&mut Parsed, &TextPiece)| parsed.parse(*piece, layout, plans);
        host.map(parsed.iter_mut().zip(pieces), parse)?.into_iter().collect::<Result<()>>()?;
        for parsed in &mut *parsed {
            self.rows_seen += parsed.rows as u64;
            self.rows_held += parsed.rows;
            self.lines.merge(parsed.lines);
            for (rows, suspect) in parsed.runs.drain(..) {
                self.totals.add_rows(&rows);
                suspect.into_iter().for_each(|suspect| self.totals.add_suspect(suspect));
            }
            for (column, part) in self.columns.iter_mut().zip(&mut parsed.parts) {
                column.evidence.merge(mem::take(&mut part.evidence));
            }
        }
        let append = |(at, column): (usize, &mut Gathered)| {
            parsed.iter().try_for_each(|parsed| column.append(&parsed.parts[at], plans[at].reading))
        };
        host.map(self.columns.iter_mut().enumerate(), append)?.into_iter().collect()
    }

    /// The flags of all the columns that hold numbers.
    fn numeric_forms(&self) -> CellForm {
        let is_numeric = |(column, plan): &(&Gathered, &ColumnPlan)| {
            column.evidence.is_numeric() && plan.wanted.declared != Declared::Category
        };
        let numeric = self.columns.iter().zip(&self.plans).filter(is_numeric);
        numeric.fold(0, |forms, (column, _)| forms | column.evidence.seen)
    }

    fn verdicts(&self) -> Vec<Result<CellReading>> {
        let file = FileFacts {
            rows: self.rows_seen,
            delimiter: self.layout.syntax.delimiter,
            marks: self.numeric_forms() & (POINT | COMMA),
        };
        let judge = |(column, plan): (&Gathered, &ColumnPlan)| {
            ColumnFacts { wanted: &plan.wanted, evidence: &column.evidence, file: &file }.verdict()
        };
        self.columns.iter().zip(&self.plans).map(judge).collect()
    }

    /// After the whole file: whether it was read rightly. If not, read it [`again`](Self::again).
    pub fn settle(&mut self) -> Result<bool> {
        // A total spoils the verdict on its own column, yet it shows only if the others are right.
        let (mut is_right, mut refusal) = (true, Ok(()));
        for (verdict, plan) in self.verdicts().into_iter().zip(&mut self.plans) {
            match verdict {
                Ok(reading) => is_right &= mem::replace(&mut plan.reading, reading) == reading,
                Err(error) => refusal = refusal.and(Err(error)),
            }
        }
        if !is_right || !self.settle_totals()? {
            return Ok(false);
        }
        refusal?;
        self.settle_blank_rows()
    }

    fn settle_totals(&mut self) -> Result<bool> {
        let skips = self.layout.keeps_totals == Some(false);
        let is_whole = |column: &Gathered| !column.evidence.has(FRACTION);
        let is_whole: Vec<_> = self.columns.iter().map(is_whole).collect();
        let lines = mem::take(&mut self.totals).verdict(self.lines.last_row, &is_whole, skips)?;
        self.layout.keeps_totals = Some(true);
        self.layout.skip_lines.extend(&lines);
        Ok(lines.is_empty())
    }

    /// A row with nothing in it is a row of gaps to pandas, and a space to a spreadsheet.
    fn settle_blank_rows(&mut self) -> Result<bool> {
        let Lines { last_row, last_skipped, first_blank, last_blank } = self.lines;
        if first_blank == 0 || self.layout.keeps_blank_rows.is_some() {
            return Ok(true);
        }
        let (forms, is_trailing) = (self.numeric_forms(), first_blank > last_row);
        let is_space = if self.layout.fields.len() == 1 {
            is_trailing || self.columns.iter().any(|column| column.evidence.has(GAP))
        } else if is_trailing && last_skipped > last_blank {
            true
        } else if forms & (POINT_ZERO | PLAIN_INTEGER) == POINT_ZERO {
            self.layout.keeps_blank_rows = Some(true);
            return Ok(false);
        } else {
            // Spreadsheets pad a file so. Polars writes rows of nulls alike, but ends them in LF.
            let is_padded = is_trailing && last_blank > first_blank;
            is_padded && self.layout.had_crlf && forms & PLAIN_INTEGER != 0
        };
        if !is_space {
            refuse!(
                "line {first_blank}: this row is blank, and could be a row of gaps or only a \
                 space.\nFix: pass blank_rows=\"keep\" or blank_rows=\"skip\"."
            );
        }
        Ok(true)
    }

    /// For each column, the decimal mark or the order of dates that it has shown.
    pub fn habits(&self) -> Vec<Option<&'static str>> {
        let habit = |(column, plan): (&Gathered, &ColumnPlan)| {
            let has = |forms| column.evidence.has(forms);
            match plan.reading {
                CellReading::Numbers(mark)
                    if has(POINT | COMMA | DOUBTFUL_POINT | DOUBTFUL_COMMA) =>
                {
                    Some(if mark == b'.' { "." } else { "," })
                }
                CellReading::Times { order, .. }
                    if has(NOT_DMY | NOT_MDY | NOT_YMD | DOUBTFUL_DATE) =>
                {
                    Some(order.name())
                }
                _ => None,
            }
        };
        self.columns.iter().zip(&self.plans).map(habit).collect()
    }

    /// The rows that have been read since the last call: their count, and their columns.
    pub fn take(&mut self) -> Result<(usize, Vec<Column>)> {
        let host = if self.rows_held >= LEAST_SHARED_ROWS { self.host } else { &Alone };
        let take = |(column, plan): (&mut Gathered, &ColumnPlan)| column.take(plan.reading);
        let columns = host.map(self.columns.iter_mut().zip(&self.plans), take)?;
        Ok((mem::take(&mut self.rows_held), columns))
    }
}

impl Gathered {
    fn append(&mut self, part: &ColumnPart, reading: CellReading) -> Result<()> {
        if reading != CellReading::Labels {
            self.values.try_reserve(part.values.len())?;
            self.values.extend_from_slice(&part.values);
            return Ok(());
        }
        let code =
            |label: &Option<String>| label.as_ref().map_or(Ok(NO_CODE), |l| self.coder.code(l));
        let codes = part.labels.iter().map(code).collect::<Result<Vec<_>>>()?;
        self.coder.codes.try_reserve(part.values.len())?;
        self.coder.codes.extend(part.values.iter().map(|local| codes[*local as usize]));
        Ok(())
    }

    fn take(&mut self, reading: CellReading) -> Column {
        let has = |forms| self.evidence.has(forms);
        let (kind, dtype) = match reading {
            CellReading::Labels => return mem::take(&mut self.coder).finish(),
            CellReading::Wide => (ColumnKind::Integer, "int64"),
            CellReading::Numbers(_) if has(BOOLEAN) => (ColumnKind::Boolean, "float64"),
            CellReading::Numbers(_) if has(NUMBER) && !has(FRACTION) => {
                (ColumnKind::Integer, "float64")
            }
            CellReading::Numbers(_) => (ColumnKind::Float, "float64"),
            CellReading::Times { is_fine, .. } => {
                let (unit, zone) =
                    (if is_fine { "ns" } else { "us" }, has(ZONED).then(|| "UTC".into()));
                (ColumnKind::Time { unit, zone }, "int64")
            }
        };
        Column::plain(kind, Numbers::new(dtype, mem::take(&mut self.values)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Dialect;

    struct Stopping;

    impl Host for Stopping {
        fn poll(&self) -> ferrax_ir::Result<()> {
            ferrax_ir::bail!(Runtime, "stop")
        }
    }

    #[test]
    fn stop_is_not_lost_with_the_errors_of_the_trial_reading() {
        let text = format!("{}1\n", "0.25,".repeat(2000)).repeat(100);
        let layout = FileLayout::detect(&text, Dialect::default()).unwrap();
        let wanted = layout.everything();
        assert!(matches!(Delimited::new(layout, wanted, &text, &Stopping), Err(Error::Stopped(_))));
    }
}
