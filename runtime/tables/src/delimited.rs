//! Reads CSV and its relatives.
//!
//! The first rows suggest how to read each column. Every cell is then both read that way and noted
//! as evidence, so that at the end the reader knows whether it was right, or must start again.

use std::mem;

use rustc_hash::FxHashMap;

use crate::cell::{self, BOOLEAN, COMMA, FRACTION, Form, GAP, NUMBER, POINT};
use crate::column::{Coder, NO_CODE};
use crate::evidence::{Case, Context, Evidence, Reading};
use crate::records::{Pending, Piece, Records};
use crate::{Column, Kind, Layout, Numbers, Result, Wanted, parallel, quoted, refuse};

const TOTALS: &[&str] = &["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"];

/// One column of one piece.
#[derive(Default)]
struct Part {
    /// The bits of an `f64` or an `i64`, or a position in `labels`.
    values: Vec<u64>,
    labels: Vec<Option<String>>,
    known: FxHashMap<Box<[u8]>, (u64, Form)>,
    evidence: Evidence,
}

/// What a piece holds. These are reused, so that their memory stays warm.
#[derive(Default)]
struct Parsed {
    parts: Vec<Part>,
    rows: usize,
    /// The line of the last row, if it starts like a row of totals.
    total: Option<u64>,
}

struct Gathered {
    wanted: Wanted,
    reading: Reading,
    evidence: Evidence,
    values: Vec<u64>,
    coder: Coder,
}

pub struct Delimited {
    layout: Layout,
    columns: Vec<Gathered>,
    threads: usize,
    pending: Pending,
    parsed: Vec<Parsed>,
    /// Bytes of title and header that are still to come.
    to_skip: usize,
    rows_seen: u64,
    rows_held: usize,
    total: Option<u64>,
}

impl Delimited {
    /// `start` is the text that `layout` came from. The caller feeds it again, with the rest.
    pub fn new(layout: Layout, wanted: Vec<Wanted>, start: &str, threads: usize) -> Self {
        let sample = start.get(..layout.sample_end).unwrap_or(start);
        let plan = wanted.into_iter().map(|wanted| (wanted, Reading::Numbers(b'.')));
        let mut trial = Self::with_plan(layout, plan.collect(), threads);
        // Later rows may resolve what is wrong with these, and if not the error comes again.
        drop(trial.feed(sample, false));
        for (verdict, column) in trial.verdicts().into_iter().zip(&mut trial.columns) {
            column.reading = verdict.map_or(column.reading, |(reading, _)| reading);
        }
        trial.again()
    }

    fn with_plan(layout: Layout, plan: Vec<(Wanted, Reading)>, threads: usize) -> Self {
        let gathered = |(wanted, reading)| Gathered {
            wanted,
            reading,
            evidence: Evidence::default(),
            values: Vec::new(),
            coder: Coder::default(),
        };
        Self {
            columns: plan.into_iter().map(gathered).collect(),
            threads,
            pending: Pending::at(layout.body.1),
            parsed: Vec::new(),
            to_skip: layout.body.0,
            rows_seen: 0,
            rows_held: 0,
            total: None,
            layout,
        }
    }

    /// A reader for the start of the file, which knows only how to read each column.
    pub fn again(&self) -> Self {
        let plan = self.columns.iter().map(|column| (column.wanted.clone(), column.reading));
        Self::with_plan(self.layout.clone(), plan.collect(), self.threads)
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

    fn read(&mut self, pieces: &[Piece<'_>]) -> Result<()> {
        let threads = self.threads.min(pieces.len());
        self.parsed.resize_with(self.parsed.len().max(pieces.len()), Parsed::default);
        let parsed = &mut self.parsed[..pieces.len()];
        let (layout, columns) = (&self.layout, &self.columns);
        let parse = |(parsed, piece): (&mut Parsed, &Piece)| parsed.parse(*piece, layout, columns);
        parallel::map(threads, parsed.iter_mut().zip(pieces), parse)
            .into_iter()
            .collect::<Result<()>>()?;
        for parsed in &mut *parsed {
            self.rows_seen += parsed.rows as u64;
            self.rows_held += parsed.rows;
            self.total = if parsed.rows > 0 { parsed.total } else { self.total };
            for (column, part) in self.columns.iter_mut().zip(&mut parsed.parts) {
                column.evidence.merge(mem::take(&mut part.evidence));
            }
        }
        let append = |(at, column): (usize, &mut Gathered)| {
            parsed.iter().try_for_each(|parsed| column.append(&parsed.parts[at]))
        };
        parallel::map(threads, self.columns.iter_mut().enumerate(), append).into_iter().collect()
    }

    fn verdicts(&self) -> Vec<Result<(Reading, Option<String>)>> {
        let numeric = self.columns.iter().filter(|column| column.is_numeric());
        let file = Context {
            rows: self.rows_seen,
            delimiter: self.layout.syntax.delimiter,
            decimal: self.layout.decimal,
            marks: numeric.fold(0, |marks, column| marks | column.evidence.seen) & (POINT | COMMA),
        };
        let judge = |Gathered { wanted, evidence, .. }: &Gathered| {
            Case { wanted, evidence, file: &file }.verdict()
        };
        self.columns.iter().map(judge).collect()
    }

    /// After the whole file: what the user should know of it, or `None` if it was misread and must
    /// be read [`again`](Self::again).
    pub fn settle(&mut self) -> Result<Option<Vec<String>>> {
        let (mut is_right, mut notices) = (true, Vec::new());
        for (verdict, column) in self.verdicts().into_iter().zip(&mut self.columns) {
            let (reading, notice) = verdict?;
            is_right &= mem::replace(&mut column.reading, reading) == reading;
            notices.extend(notice);
        }
        if let Some(line) = self.total {
            notices.push(format!(
                "line {line}: the last row looks like a total, and is read as data.\n\
                 Fix: pass skip_lines=[{line}] if it sums the others."
            ));
        }
        Ok(is_right.then_some(notices))
    }

    /// The rows that have been read since the last call: their count, and their columns.
    pub fn take(&mut self) -> (usize, Vec<Column>) {
        let threads = if self.rows_held > 1 << 18 { self.threads } else { 1 };
        let columns = parallel::map(threads, &mut self.columns, Gathered::take);
        (mem::take(&mut self.rows_held), columns)
    }
}

impl Gathered {
    fn is_numeric(&self) -> bool {
        self.evidence.is_numeric() && self.wanted.declared != crate::Declared::Category
    }

    fn append(&mut self, part: &Part) -> Result<()> {
        if self.reading != Reading::Labels {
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

    fn take(&mut self) -> Column {
        let has = |forms| self.evidence.has(forms);
        let (kind, dtype) = match self.reading {
            Reading::Labels => return mem::take(&mut self.coder).finish(),
            Reading::Wide => (Kind::Integer, "int64"),
            Reading::Numbers(_) if has(BOOLEAN) => (Kind::Boolean, "float64"),
            Reading::Numbers(_) if has(NUMBER) && !has(FRACTION) => (Kind::Integer, "float64"),
            Reading::Numbers(_) | Reading::Seconds => (Kind::Float, "float64"),
        };
        Column::plain(kind, Numbers::new(dtype, mem::take(&mut self.values)))
    }
}

impl Parsed {
    fn parse(&mut self, piece: Piece<'_>, layout: &Layout, columns: &[Gathered]) -> Result<()> {
        self.parts.resize_with(columns.len(), Part::default);
        for (part, column) in self.parts.iter_mut().zip(columns) {
            part.values.clear();
            part.labels.clear();
            part.known.clear();
            part.evidence = column.evidence.sequel();
        }
        self.rows = 0;
        let plan: Vec<_> = columns
            .iter()
            .map(|column| (layout.fields[column.wanted.position], column.reading, &column.wanted))
            .collect();
        let width = layout.fields.last().map_or(0, |last| last + 1);
        let unnamed: Vec<_> =
            (0..width).filter(|at| layout.fields.binary_search(at).is_err()).collect();
        let is_numeric = |word: &String| word.contains(|c: char| c.is_ascii_digit());
        let has_numeric_gaps = layout.gaps.words.iter().any(is_numeric);
        let mut records = Records::new(piece, layout.syntax);
        while records.advance() {
            let first_filled = (0..records.width).find(|at| !records.is_blank(*at));
            // Alone in its row, a missing value is written "".
            let is_lone_gap = width == 1 && records.width == 1 && records.field(0).is_empty();
            if (first_filled.is_none() && !is_lone_gap) || layout.skip_lines.contains(&records.line)
            {
                continue;
            }
            if records.width != width || !unnamed.is_empty() {
                check_width(&records, layout, width, &unnamed)?;
            }
            for (part, (field, reading, wanted)) in self.parts.iter_mut().zip(&plan) {
                let cell = records.field(*field);
                if let Reading::Numbers(mark) = reading
                    && !has_numeric_gaps
                    && let Some((value, form)) = cell::plain(cell, *mark)
                    && part.evidence.knows_number(form)
                {
                    part.values.push(value.to_bits());
                } else if *reading == Reading::Labels
                    && let Some((code, form)) = part.known.get(cell)
                {
                    part.evidence.count(*form);
                    part.values.push(*code);
                } else {
                    part.push(&records, *field, *reading, wanted, layout)?;
                }
            }
            self.rows += 1;
            let word = first_filled.map_or(&[][..], |at| records.field(at));
            let is_candidate =
                matches!(word.first(), Some(b'T' | b'S' | b'G' | b't' | b's' | b'g'));
            self.total = (is_candidate && is_total(word)).then_some(records.line);
        }
        Ok(())
    }
}

impl Part {
    #[inline(never)]
    fn push(
        &mut self,
        records: &Records<'_>,
        field: usize,
        reading: Reading,
        wanted: &Wanted,
        layout: &Layout,
    ) -> Result<()> {
        let (text, line) = (records.text(field), records.line);
        let mark = if let Reading::Numbers(mark) = reading { mark } else { b'.' };
        let is_gap = layout.gaps.words.iter().any(|word| word == text);
        let quick = cell::plain(text.as_bytes(), mark).filter(|_| !is_gap);
        let (value, form) = quick.unwrap_or_else(|| cell::read(text, mark, &layout.gaps));
        self.evidence.note(form, line, text);
        self.values.push(match reading {
            // Short integers may be written in other ways, such as (5), and then `value` is exact.
            Reading::Wide => text.parse().unwrap_or(value as i64) as u64,
            Reading::Seconds if form & cell::DATE != 0 => match cell::seconds(text) {
                Some(seconds) => seconds.to_bits(),
                None => refuse!(
                    "line {line}: {} in column {key} is not an ISO date such as 2024-01-31, so its \
                     day and month are in doubt.\n\
                     Fix: save the dates that way, or pass feature_types={{{key}: \"c\"}}.",
                    quoted(text),
                    key = wanted.key
                ),
            },
            Reading::Numbers(_) | Reading::Seconds => value.to_bits(),
            Reading::Labels => {
                let code = self.labels.len() as u64;
                self.labels.push((form & GAP == 0).then(|| text.into()));
                self.known.insert(records.field(field).into(), (code, form));
                code
            }
        });
        Ok(())
    }
}

fn is_total(word: &[u8]) -> bool {
    let word = word.trim_ascii_end();
    let word = word.strip_suffix(b":").unwrap_or(word);
    TOTALS.iter().any(|total| word.eq_ignore_ascii_case(total.as_bytes()))
}

/// A row must reach the last column, and have nothing outside the columns.
fn check_width(
    records: &Records<'_>,
    layout: &Layout,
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
