//! Finds the delimiter and the header among a file's first lines.

use std::collections::BTreeSet;

use crate::cell::{self, BOOLEAN, DATE, FRACTION, GAP, Gaps, NUMBER, TEXT, WEAK_GAP};
use crate::records::{Piece, Records, Syntax, count_lines};
use crate::{Declared, Result, Wanted, quoted, refuse};

/// In order of preference: a comma is the likeliest to stand inside a value.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
const SAMPLE_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 50;

/// What the user says of a file. Whatever is `None` is found from the file.
#[derive(Clone)]
pub struct Dialect {
    pub delimiter: Option<u8>,
    pub decimal: Option<u8>,
    pub header: Option<bool>,
    pub quoting: bool,
    pub width: Option<usize>,
    /// How many lines to pass over at the top.
    pub skip_first: usize,
    /// Other lines to pass over, counted from 1.
    pub skip_lines: BTreeSet<u64>,
    pub missing: Vec<String>,
    pub default_missing: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            delimiter: None,
            decimal: None,
            header: None,
            quoting: true,
            width: None,
            skip_first: 0,
            skip_lines: BTreeSet::new(),
            missing: Vec::new(),
            default_missing: true,
        }
    }
}

#[derive(Clone)]
pub struct Layout {
    pub names: Option<Vec<String>>,
    /// Which field of a record each column is. The other fields are blank in every row.
    pub fields: Vec<usize>,
    pub(crate) syntax: Syntax,
    pub(crate) decimal: Option<u8>,
    pub(crate) gaps: Gaps,
    pub(crate) skip_lines: BTreeSet<u64>,
    /// The byte and the line at which the data starts.
    pub(crate) body: (usize, u64),
    /// The byte at which the rows that were looked at end.
    pub(crate) sample_end: usize,
}

struct Row {
    cells: Vec<String>,
    line: u64,
    /// A later one, if a quoted cell holds line ends.
    last_line: u64,
    /// The byte after it.
    end: usize,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn cell(&self, at: usize) -> &str {
        self.cells.get(at).map_or("", String::as_str)
    }

    fn is_comment(&self) -> bool {
        self.cell(0).starts_with('#')
    }
}

/// The rows that are not blank, as one delimiter splits them.
struct Sample<'a> {
    syntax: Syntax,
    rows: Vec<Row>,
    gaps: &'a Gaps,
    /// The commonest count of fields, and how many rows have it.
    usual: (usize, usize),
}

impl<'a> Sample<'a> {
    fn new(text: &str, start: usize, delimiter: u8, dialect: &Dialect, gaps: &'a Gaps) -> Self {
        let syntax = Syntax { delimiter, quoting: dialect.quoting };
        let piece = Piece { text: &text[start..], line: 1 + count_lines(&text[..start]) };
        let (mut records, mut rows) = (Records::new(piece, syntax), Vec::new());
        while rows.len() < SAMPLE_ROWS && records.advance() {
            let cells = (0..records.width).map(|at| records.text(at).into()).collect();
            let bytes = (0..records.width).flat_map(|at| records.field(at));
            let last_line = records.line + bytes.filter(|byte| **byte == b'\n').count() as u64;
            let end = text.len() - records.remaining();
            let row = Row { cells, line: records.line, last_line, end };
            if row.filled() > 0 && !dialect.skip_lines.contains(&row.line) {
                rows.push(row);
            }
        }
        let widths = rows.iter().map(|row| row.cells.len());
        let votes = |width: usize| widths.clone().filter(|other| *other == width).count();
        let commonest = widths.clone().map(|width| (votes(width), width)).max().unwrap_or((0, 0));
        // Titles outnumber the rows of a short table, which then ends the sample.
        let last = widths.clone().next_back().unwrap_or(0);
        let width = if last > commonest.1 && votes(last) > 1 { last } else { commonest.1 };
        Self { syntax, usual: (width, votes(width)), rows, gaps }
    }

    fn form(&self, cell: &str) -> cell::Form {
        cell::read(cell, b'.', self.gaps).1
    }

    fn is_value(&self, cell: &str) -> bool {
        self.form(cell) & (NUMBER | BOOLEAN | DATE) != 0
    }

    fn has_values(&self, row: usize) -> bool {
        self.rows[row].cells.iter().any(|cell| self.is_value(cell))
    }

    /// Whether one of the row's words stands above a column of numbers.
    fn heads_values(&self, row: usize) -> bool {
        let is_mixed = self.has_values(row);
        self.rows[row].cells.iter().enumerate().any(|(at, cell)| {
            let below = || self.rows[row + 1..].iter().map(|row| row.cell(at));
            let count = |test: &dyn Fn(&str) -> bool| below().filter(|cell| test(cell)).count();
            // A dash among numbers is likelier a gap than a name.
            self.form(cell) & TEXT != 0
                && (cell.contains(char::is_alphabetic) || !is_mixed)
                && count(&|cell| self.is_value(cell)) > count(&|cell| self.form(cell) & TEXT != 0)
        })
    }

    /// The first row of the table, past any titles and comments.
    fn first_row(&self, header: Option<bool>) -> usize {
        let typical = self.rows.iter().filter(|row| row.cells.len() == self.usual.0);
        let most = typical.map(Row::filled).max().unwrap_or(0);
        let mut comments = self.rows.iter().take_while(|row| row.is_comment()).count();
        let is_names = |row: usize| !self.has_values(row) && self.heads_values(row);
        // An index column has no name.
        let is_full = |row: &Row| {
            row.filled() >= most || (row.filled() + 1 == most && row.cell(0).is_empty())
        };
        // A row of data can start with "#" too, as a colour or a rank does.
        let is_data = |row: usize| {
            let own = &self.rows[row];
            is_full(own) && self.has_values(row) && !own.cell(0).starts_with("# ")
        };
        if comments < self.rows.len() && !is_names(comments) {
            comments -= (0..comments).rev().take_while(|row| is_data(*row)).count();
        }
        let mut first = 0;
        if (1..self.rows.len()).contains(&comments) {
            // NumPy writes the names as a comment, and "#" is itself a name.
            let is_header = header != Some(false) && is_full(&self.rows[comments - 1]);
            first = comments - usize::from(is_header && !is_names(comments));
        }
        let mut candidates = first..self.rows.len().min(first + MOST_TITLE_ROWS);
        let is_title = |row: &Row| row.filled() == 1 && most > 1;
        // Details such as "Exported,today" are as full as the rows of a table of two columns.
        let is_set_apart = |row: usize| self.rows[row].line > self.rows[row - 1].last_line + 1;
        let set_apart = candidates.clone().skip(1).find(|row| {
            most == 2
                && is_set_apart(*row)
                && is_full(&self.rows[*row])
                && is_names(*row)
                && self.rows[first..*row].iter().all(|above| self.form(above.cell(0)) & TEXT != 0)
                && self.rows[*row].cells != self.rows[first].cells
                && !(first + 1..*row).any(|above| self.has_values(above))
        });
        let full = set_apart.or_else(|| candidates.find(|row| is_full(&self.rows[*row])));
        let follows_titles = |row: &usize| {
            let only_titles = self.rows[first..*row].iter().all(is_title);
            self.heads_values(*row) && (only_titles || !self.has_values(*row))
                || only_titles && (header == Some(true) || !self.has_values(*row))
        };
        full.filter(|row| header != Some(false) && follows_titles(row)).unwrap_or(first)
    }

    fn is_header(&self, row: usize) -> Result<bool> {
        let (first, below) = (&self.rows[row], &self.rows[row + 1..]);
        let forms: Vec<_> = first.cells.iter().map(|cell| self.form(cell)).collect();
        let is_only_gaps = forms.iter().all(|form| form & (GAP | WEAK_GAP) != 0);
        if !self.has_values(row) && (!is_only_gaps || below.is_empty()) || self.heads_values(row) {
            return Ok(true);
        }
        let mut words = (0..forms.len()).filter(|at| forms[*at] & TEXT != 0).peekable();
        let wholes: Vec<i64> = first.cells.iter().filter_map(|cell| cell.parse().ok()).collect();
        let counts_up = (0..).zip(&wholes).all(|(count, whole)| count == *whole);
        let are_years = wholes.is_sorted_by(|a, b| a < b)
            && wholes.iter().all(|whole| (1900..2100).contains(whole));
        let is_data = if words.peek().is_some() {
            words.any(|at| below.iter().any(|row| row.cell(at) == first.cell(at)))
                || forms.iter().any(|form| form & FRACTION != 0)
        } else {
            wholes.len() < first.filled().max(1) || !(counts_up || are_years)
        };
        if !is_data {
            refuse!(
                "line {}: {} could be the columns' names or the first row of data.\n\
                 Fix: pass header=True or header=False.",
                first.line,
                quoted(&first.cells.join(&char::from(self.syntax.delimiter).to_string()))
            );
        }
        Ok(false)
    }
}

/// The delimiter that splits the most rows alike.
fn best_sample<'a>(sample: impl Fn(u8) -> Sample<'a>) -> Sample<'a> {
    let votes = |sample: &Sample| if sample.usual.0 > 1 { sample.usual.1 } else { 0 };
    let best = DELIMITERS.into_iter().rev().map(&sample).max_by_key(votes);
    best.filter(|best| votes(best) > 0).unwrap_or_else(|| {
        // Spaces part columns only where there are numbers between them.
        let spaced = sample(b' ');
        let is_numeric = |row: &Row| {
            let numbers = row.cells.iter().filter(|cell| spaced.form(cell) & NUMBER != 0).count();
            numbers > 1 && spaced.form(&row.cells.join(" ")) & DATE == 0
        };
        let numeric = spaced.rows.iter().filter(|row| is_numeric(row)).count();
        let is_table = 2 * numeric >= spaced.rows.len() && 2 * votes(&spaced) > spaced.rows.len();
        if is_table { spaced } else { sample(b',') }
    })
}

impl Layout {
    /// `text` is the start of the file. A last line that does not end is ignored.
    pub fn detect(text: &str, dialect: Dialect) -> Result<Self> {
        let gaps = Gaps { words: dialect.missing.clone(), usual: dialect.default_missing };
        let mut start = text.split_inclusive('\n').take(dialect.skip_first).map(str::len).sum();
        let mut delimiter = dialect.delimiter;
        // Excel's hint.
        if let [b's', b'e', b'p', b'=', hint, b'\n', ..] = text.as_bytes()[start..] {
            (start, delimiter) = (start + 6, delimiter.or(Some(hint)));
        }
        let sample = |delimiter| Sample::new(text, start, delimiter, &dialect, &gaps);
        let sample = delimiter.map_or_else(|| best_sample(sample), sample);
        if sample.rows.is_empty() && text[start..].contains('"') && dialect.quoting {
            refuse!("the first row has a quote that is never closed.\nFix: pass quoting=False.");
        } else if sample.rows.is_empty() {
            refuse!("it has no rows and no header.");
        }
        let first = sample.first_row(dialect.header);
        let has_header = dialect.header.map_or_else(|| sample.is_header(first), Ok)?;
        let (rows, top) = (&sample.rows[first..], &sample.rows[first]);

        let is_used = |at: &usize| rows.iter().any(|row| !row.cell(*at).is_empty());
        let last_used = (0..top.cells.len()).rfind(is_used).unwrap_or(0);
        let fields: Vec<_> = match dialect.width {
            Some(width) if width > top.cells.len() => {
                refuse!("line {} has {} fields, but width={width}.", top.line, top.cells.len())
            }
            Some(width) => (0..width).collect(),
            None => (0..=last_used).filter(|at| !has_header || is_used(at)).collect(),
        };
        let name = |(column, at): (usize, &usize)| match top.cell(*at) {
            "" => format!("Unnamed: {column}"),
            name => name.strip_prefix("# ").filter(|_| *at == 0).unwrap_or(name).into(),
        };
        let names = has_header.then(|| fields.iter().enumerate().map(name).collect());
        let before = (first + usize::from(has_header)).checked_sub(1);
        let body = before.map_or(start, |row| sample.rows[row].end);
        Ok(Self {
            names,
            fields,
            syntax: sample.syntax,
            decimal: dialect.decimal,
            body: (body, 1 + count_lines(&text[..body])),
            sample_end: rows[rows.len() - 1].end,
            gaps: gaps.clone(),
            skip_lines: dialect.skip_lines,
        })
    }

    /// Every column, with its type left to the reader.
    pub fn everything(&self) -> Vec<Wanted> {
        let key =
            |at: usize| self.names.as_ref().map_or(at.to_string(), |names| quoted(&names[at]));
        let wanted =
            |position| Wanted { position, key: key(position), declared: Declared::Nothing };
        (0..self.fields.len()).map(wanted).collect()
    }
}
