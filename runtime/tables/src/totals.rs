//! Finds the rows that sum or average other rows, by their words and by their numbers.

use crate::{Result, quoted, refuse};

const TOTALS: &[&str] =
    &["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale"];
const MEANS: &[&str] = &["average", "avg", "mean", "mittelwert"];
/// A cell that starts or ends with one of these may head a total, or be an ordinary label.
const HINTS: &[&str] = &[
    "subtotal",
    "sub-total",
    "all",
    "overall",
    "insgesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "zwischensumme",
    "somme",
    "suma",
    "合计",
    "合計",
];
/// Totals are often of numbers that were rounded only afterwards.
const TOLERANCE: f64 = 2e-3;

/// Why a row may be a total.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// Its first cell is blank.
    Unnamed,
    Mean,
    Hinted,
    Named,
}

/// Whether a cell is worth showing to [`sign`]. It runs for every row.
#[inline]
pub fn may_be_word(cell: &[u8]) -> bool {
    cell.len() >= 3 && !cell[0].is_ascii_digit() && cell[0] != b'-'
}

pub fn sign(cell: &str) -> Option<Sign> {
    let cell = cell.trim_matches([':', '*', '.', ' ']);
    let among = |words: &[&str], word: &str| words.iter().any(|x| word.eq_ignore_ascii_case(x));
    if among(TOTALS, cell) {
        return Some(Sign::Named);
    } else if among(MEANS, cell) {
        return Some(Sign::Mean);
    }
    let ends = [cell.split(' ').next()?, cell.rsplit(' ').next()?];
    ends.iter().any(|word| among(TOTALS, word) || among(HINTS, word)).then_some(Sign::Hinted)
}

/// Some numbers of one column.
#[derive(Clone, Copy, Default)]
pub struct ColumnTally {
    sum: f64,
    count: f64,
    /// Zero if there is none above that.
    largest: f64,
}

impl ColumnTally {
    /// Of the bits of `f64`s, among which NaN is a gap.
    pub fn of(values: &[u64]) -> Self {
        // In lanes, which the compiler can add side by side.
        let [mut sums, mut counts, mut largest] = [[0.0; 4]; 3];
        let (chunks, rest) = values.as_chunks::<4>();
        let mut last = [f64::NAN.to_bits(); 4];
        last[..rest.len()].copy_from_slice(rest);
        let mut add = |chunk: &[u64; 4]| {
            for (lane, value) in chunk.map(f64::from_bits).into_iter().enumerate() {
                sums[lane] += if value.is_nan() { 0.0 } else { value };
                counts[lane] += if value.is_nan() { 0.0 } else { 1.0 };
                largest[lane] = if value > largest[lane] { value } else { largest[lane] };
            }
        };
        chunks.iter().for_each(&mut add);
        add(&last);
        let largest = largest.into_iter().fold(0.0, f64::max);
        Self { sum: sums.iter().sum(), count: counts.iter().sum(), largest }
    }

    fn add(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
        self.largest = self.largest.max(other.largest);
    }

    fn is_summed_by(self, cell: Self) -> bool {
        cell.sum != 0.0 && (cell.sum - self.sum).abs() <= TOLERANCE * self.sum.abs()
    }

    fn is_averaged_by(self, cell: Self) -> bool {
        // A column that hardly changes, such as the year, has about its mean in every row.
        let mean = self.sum / self.count;
        (cell.sum - mean).abs() < 0.05 * (self.largest - mean)
    }
}

/// A row that may be a total. Its tallies have an entry for each column.
pub struct SuspectedTotal {
    pub sign: Sign,
    pub line: u64,
    pub word: String,
    pub cells: Vec<ColumnTally>,
}

impl SuspectedTotal {
    fn sums_up(&self, rows: &[ColumnTally], least: f64) -> bool {
        let pairs = || rows.iter().zip(&self.cells).filter(|(_, cell)| cell.count > 0.0);
        let agrees = |(rows, cell): (&ColumnTally, &ColumnTally)| {
            let is_summary = match self.sign {
                Sign::Mean => rows.is_averaged_by(*cell),
                // After 0, 1 and 2 comes 3.
                Sign::Unnamed => rows.is_summed_by(*cell) && cell.sum > rows.largest + 1.0,
                Sign::Hinted | Sign::Named => rows.is_summed_by(*cell),
            };
            rows.count >= least && is_summary
        };
        // The less that its words say, the more its numbers must.
        let (agreeing, filled) = (pairs().filter(|pair| agrees(*pair)).count(), pairs().count());
        agreeing > 0 && (self.sign == Sign::Named || 2 * agreeing >= filled)
    }
}

/// What a file has shown of its totals so far.
#[derive(Default)]
pub struct Totals {
    /// Of the rows that are no totals: all, and those since the last suspect.
    all: Vec<ColumnTally>,
    recent: Vec<ColumnTally>,
    /// The first suspect, if no numbers came before it.
    top: Option<SuspectedTotal>,
    /// The last suspect, and whether it sums up the rows above.
    last: Option<(SuspectedTotal, bool)>,
    /// The lines of the suspects that sum up other rows, and the first one's word.
    proven: Vec<u64>,
    word: String,
    named: Vec<u64>,
    /// How many rows are called a mean, and the last that is one. "Average" is also a grade.
    means: (usize, Option<(u64, String)>),
    suspects: usize,
}

impl Totals {
    pub fn add_rows(&mut self, rows: &[ColumnTally]) {
        for tallies in [&mut self.all, &mut self.recent] {
            tallies.resize(rows.len(), ColumnTally::default());
            tallies.iter_mut().zip(rows).for_each(|(tally, more)| tally.add(*more));
        }
    }

    pub fn add_suspect(&mut self, suspect: SuspectedTotal) {
        let least = if suspect.sign == Sign::Unnamed { 3.0 } else { 2.0 };
        let sums_up = suspect.sums_up(&self.all, least)
            || (suspect.sign >= Sign::Hinted && suspect.sums_up(&self.recent, least));
        let is_top = self.last.is_none() && self.all.iter().all(|tally| tally.count == 0.0);
        if suspect.sign == Sign::Mean {
            self.means = (self.means.0 + 1, sums_up.then_some((suspect.line, suspect.word)));
            if !sums_up {
                self.add_rows(&suspect.cells);
            }
            return;
        }
        if suspect.sign == Sign::Unnamed {
            self.add_rows(&suspect.cells);
            self.last = Some((suspect, sums_up));
            return;
        }
        self.suspects += 1;
        self.named.extend((suspect.sign == Sign::Named).then_some(suspect.line));
        if is_top && self.top.is_none() {
            self.top = Some(suspect);
            return;
        }
        if sums_up {
            self.prove(suspect.line, &suspect.word);
        } else {
            self.add_rows(&suspect.cells);
        }
        self.recent.fill(ColumnTally::default());
        self.last = Some((suspect, sums_up));
    }

    fn prove(&mut self, line: u64, word: &str) {
        if self.proven.is_empty() {
            self.word = word.into();
        }
        self.proven.push(line);
    }

    /// The lines to pass over, given the line of the last row and which columns hold integers.
    pub fn verdict(mut self, last_line: u64, is_whole: &[bool], skips: bool) -> Result<Vec<u64>> {
        if let Some(top) = self.top.take().filter(|top| top.sums_up(&self.all, 2.0)) {
            self.prove(top.line, &top.word);
        }
        if let (1, Some((line, word))) = std::mem::take(&mut self.means) {
            self.prove(line, &word);
        }
        let last = self.last.take().filter(|(last, _)| last.line == last_line);
        if let Some((last, true)) = last.as_ref().filter(|(last, _)| last.sign == Sign::Unnamed) {
            self.prove(last.line, "");
        }
        if skips {
            return Ok([self.proven, self.named].concat());
        }
        let doubt = |line: u64, word: &str| -> Result<Vec<u64>> {
            let row = if word.is_empty() { "with no name".into() } else { quoted(word) };
            refuse!(
                "line {line}: the row {row} looks like a total of other rows.\n\
                 Fix: pass totals=\"skip\" to leave such rows out, or totals=\"keep\" if they are \
                 data."
            )
        };
        // No count is larger than its total.
        let is_too_small = |last: &SuspectedTotal| {
            let mut columns = last.cells.iter().zip(&self.all).zip(is_whole);
            columns.any(|((cell, all), whole)| *whole && cell.sum > 0.0 && cell.sum < all.largest)
        };
        match last {
            Some((last, true)) if self.named == [last.line] && self.proven.len() == 1 => {
                Ok(self.proven)
            }
            // Among many rows with such a label, a few may add up by chance.
            _ if !self.proven.is_empty() && 3 * self.proven.len() >= self.suspects => {
                doubt(self.proven[0], &self.word)
            }
            Some((last, _)) if self.named == [last.line] && !is_too_small(&last) => {
                doubt(last.line, &last.word)
            }
            _ => Ok(Vec::new()),
        }
    }
}
