//! A file's first rows, and which of them are titles, names and data.

use std::collections::BTreeSet;

use crate::cell::{self, BOOLEAN, CLOCKS, DATE, FRACTION, GAP, Gaps, NUMBER, TEXT, WEAK_GAP};
use crate::records::{Records, Syntax, TextPiece, count_lines};
use crate::{Dialect, Result, quoted, refuse};

/// In order of preference: a comma is the likeliest to stand inside a value.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
const SAMPLE_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 50;
/// People write these for a gap, and hardly for a name.
const FILLERS: &[&str] = &["-", "--", "---", ".", "..", "–", "unknown", "nil", "n.d.", "nd", "tbd"];

pub struct SampleRow {
    pub cells: Vec<String>,
    pub line: u64,
    /// A later one, if a quoted cell holds line ends.
    last_line: u64,
    /// The byte at which it starts, and the one after it.
    start: usize,
    pub end: usize,
}

impl SampleRow {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub fn cell(&self, at: usize) -> &str {
        self.cells.get(at).map_or("", String::as_str)
    }

    fn is_comment(&self) -> bool {
        self.cell(0).starts_with('#')
    }

    /// A comment that cannot be a colour or a rank.
    fn is_remark(&self, syntax: Syntax) -> bool {
        is_remark(self.cell(0), syntax)
    }
}

pub fn is_remark(first_cell: &str, syntax: Syntax) -> bool {
    first_cell.starts_with("# ") || (first_cell == "#" && syntax.delimiter == b' ')
}

/// The rows that are not blank, as one delimiter splits them.
pub struct Sample<'a> {
    pub syntax: Syntax,
    pub rows: Vec<SampleRow>,
    gaps: &'a Gaps,
    /// The commonest count of fields, and how many rows have it.
    usual: (usize, usize),
}

impl<'a> Sample<'a> {
    pub fn new(text: &str, start: usize, delimiter: u8, dialect: &Dialect, gaps: &'a Gaps) -> Self {
        let syntax = Syntax { delimiter, quoting: dialect.quoting };
        let piece = TextPiece { text: &text[start..], line: 1 + count_lines(&text[..start]) };
        let (mut records, mut rows) = (Records::new(piece, syntax), Vec::new());
        let mut end = start;
        while rows.len() < SAMPLE_ROWS && records.advance() {
            let cells = (0..records.width).map(|at| records.text(at).into()).collect();
            let bytes = (0..records.width).flat_map(|at| records.field(at));
            let last_line = records.line + bytes.filter(|byte| **byte == b'\n').count() as u64;
            let start = std::mem::replace(&mut end, text.len() - records.remaining());
            let row = SampleRow { cells, line: records.line, last_line, start, end };
            if row.filled() > 0 && !dialect.skip_lines.contains(&row.line) {
                rows.push(row);
            }
        }
        let has_data = rows.iter().any(|row| !row.is_remark(syntax));
        let voters = rows.iter().filter(|row| !has_data || !row.is_remark(syntax));
        let widths = voters.map(|row| row.cells.len());
        let votes = |width: usize| widths.clone().filter(|other| *other == width).count();
        let commonest = widths.clone().map(|width| (votes(width), width)).max().unwrap_or((0, 0));
        // Titles outnumber the rows of a short table, which then ends the sample.
        let last = widths.clone().next_back().unwrap_or(0);
        let width = if last > commonest.1 && votes(last) > 1 { last } else { commonest.1 };
        Self { syntax, usual: (width, votes(width)), rows, gaps }
    }

    fn form(&self, cell: &str) -> cell::CellForm {
        cell::read(cell, b'.', self.gaps).1
    }

    fn is_value(&self, cell: &str) -> bool {
        self.form(cell) & (NUMBER | BOOLEAN | DATE | CLOCKS) != 0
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
            let having = |forms| count(&|cell| self.form(cell) & forms != 0);
            if self.form(cell) & DATE != 0 {
                return having(NUMBER) > 0 && having(DATE) == 0;
            }
            // A dash among numbers is likelier a gap than a name.
            self.form(cell) & TEXT != 0
                && (cell.contains(char::is_alphabetic) || !is_mixed)
                && count(&|cell| self.is_value(cell)) > having(TEXT)
        })
    }

    /// The cells of a column below a row, without the blank ones.
    fn below(&self, row: usize, at: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows[row + 1..].iter().map(move |row| row.cell(at)).filter(|cell| !cell.is_empty())
    }

    /// Whether the first column below a row counts up from `start`.
    fn counts_from(&self, start: u64, row: usize) -> bool {
        (start..).zip(self.below(row, 0)).all(|(count, cell)| cell.parse() == Ok(count))
    }

    fn are_distinct(&self, row: usize, at: usize) -> bool {
        self.below(row, at).collect::<BTreeSet<_>>().len() == self.rows.len() - row - 1
    }

    /// Whether a column has no name of its own, and holds integers or a different word in each row.
    pub fn is_index(&self, header: usize, at: usize) -> bool {
        let (name, mut cells) = (self.rows[header].cell(at), self.below(header, at));
        let are_words = cells.clone().any(|cell| self.form(cell) & TEXT != 0);
        (name.is_empty() || name.starts_with("Unnamed: 0"))
            && (cells.all(|cell| cell.parse::<i64>().is_ok())
                || (are_words && self.are_distinct(header, at)))
    }

    /// Drops the comments among and below rows that start with numbers. Says if such may follow.
    pub fn drop_late_comments(&mut self) -> bool {
        let syntax = self.syntax;
        let others = self.rows.iter().filter(|row| !row.is_remark(syntax));
        let first_value = others.clone().find(|row| self.is_value(row.cell(0))).map(|row| row.line);
        let values = others.clone().filter(|row| self.is_value(row.cell(0))).count();
        let Some(line) = first_value.filter(|_| 2 * values >= others.count()) else { return false };
        self.rows.retain(|row| row.line < line || !row.is_remark(syntax));
        true
    }

    /// Finds a header that does not split as the rows do, and gives it a cell for each column.
    pub fn mend_header(&mut self, text: &str) -> Option<usize> {
        let first = self.rows.iter().position(|row| !row.is_comment())?;
        let (row, names) = match self.header_of_r(first, text) {
            Some(names) => (first, names),
            None => (first.checked_sub(1)?, self.header_of_numpy(first, text)?),
        };
        self.rows[row].cells = names;
        Some(row)
    }

    /// `write.table` gives no name to the names of the rows.
    fn header_of_r(&self, row: usize, text: &str) -> Option<Vec<String>> {
        let (header, next) = (&self.rows[row], self.rows.get(row + 1)?);
        let width = header.cells.len();
        let is_quoted = |row: &SampleRow| text[row.start..].trim_start().starts_with('"');
        let is_counted = self.counts_from(0, row) || self.counts_from(1, row);
        let are_words = self.below(row, 0).all(|cell| self.form(cell) & TEXT != 0);
        // Commas that lack their quotes give each row one more field too: 1,5 or Lee, C.
        let is_bare = match self.syntax.delimiter {
            b',' => are_words && !text[next.start..next.end].contains(", "),
            _ => are_words || is_counted,
        };
        let is_header = (is_quoted(header) && is_quoted(next)) || (width > 1 && is_bare);
        (is_header
            && header.filled() == width
            && next.line == header.last_line + 1
            && self.rows[row + 1..].iter().all(|row| row.cells.len() == width + 1)
            && self.below(row, width).next().is_some()
            && self.are_distinct(row, 0)
            && !self.heads_values(row + 1)
            && (is_quoted(header) || !self.has_values(row)))
        .then(|| [&[String::new()], &header.cells[..]].concat())
    }

    /// `savetxt` writes the names as a comment, parted as its user pleased. `first` follows it.
    fn header_of_numpy(&self, first: usize, text: &str) -> Option<Vec<String>> {
        let (comment, data) = (&self.rows[first - 1], &self.rows[first]);
        let line = text[comment.start..comment.end].trim().strip_prefix('#')?;
        let is_set_off = line.starts_with([' ', '\t']) || self.syntax.delimiter == b' ';
        if !is_set_off || line.contains('"') || data.cells.iter().any(|x| self.form(x) & TEXT != 0)
        {
            return None;
        }
        let split = |delimiter: u8| {
            let mut names: Vec<String> = Vec::new();
            let is_space = |c: char| delimiter == b' ' && c.is_whitespace();
            for name in line.trim().split(|c| c == char::from(delimiter) || is_space(c)) {
                match (name.trim(), names.last_mut()) {
                    ("", _) => {}
                    // A unit belongs to the name before it.
                    (unit, Some(last)) if delimiter == b' ' && unit.starts_with(['[', '(']) => {
                        *last = format!("{last} {unit}");
                    }
                    (name, _) => names.push(name.into()),
                }
            }
            names
        };
        let are_names = |names: &Vec<String>| {
            let is_name = |name: &String| !name.ends_with([':', '=']) && !name.starts_with('=');
            names.len() == data.cells.len()
                && names.iter().all(is_name)
                && names.iter().any(|name| !self.is_value(name))
        };
        DELIMITERS.into_iter().chain([b' ']).map(split).find(are_names)
    }

    /// The first row of the table, past any titles and comments.
    pub fn first_row(&self, header: Option<bool>) -> usize {
        let typical = self.rows.iter().filter(|row| row.cells.len() == self.usual.0);
        let most = typical.map(SampleRow::filled).max().unwrap_or(0);
        let mut comments = self.rows.iter().take_while(|row| row.is_comment()).count();
        let is_names = |row: usize| !self.has_values(row) && self.heads_values(row);
        // An index column has no name.
        let is_full = |row: &SampleRow| {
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
            // Names may be commented out, and "#" is itself a name: that of ranks.
            let last = &self.rows[comments - 1];
            let are_ranks = self.below(comments - 1, 0).all(|cell| cell.parse::<u64>().is_ok());
            let is_header = header != Some(false)
                && is_full(last)
                && (self.syntax.delimiter != b' ' || last.cells.len() == self.usual.0)
                && (self.syntax.delimiter != b' ' || last.cell(0) != "#" || are_ranks);
            first = comments - usize::from(is_header && !is_names(comments));
        }
        let mut candidates = first..self.rows.len().min(first + MOST_TITLE_ROWS);
        let is_title = |row: &SampleRow| row.filled() == 1 && most > 1;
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

    pub fn is_header(&self, row: usize, usual: Option<bool>) -> Result<bool> {
        let first = &self.rows[row];
        let Some(is_header) = self.judge_header(row, usual).or(usual) else {
            refuse!(
                "line {}: {} could be the columns' names or the first row of data.\n\
                 Fix: pass header=True or header=False.",
                first.line,
                quoted(&first.cells.join(&char::from(self.syntax.delimiter).to_string()))
            );
        };
        Ok(is_header)
    }

    /// Whether a row holds names, if that is plain.
    fn judge_header(&self, row: usize, usual: Option<bool>) -> Option<bool> {
        let (first, below) = (&self.rows[row], &self.rows[row + 1..]);
        let forms: Vec<_> = first.cells.iter().map(|cell| self.form(cell)).collect();
        let having = |wanted| (0..forms.len()).filter(|at| forms[*at] & wanted != 0).collect();
        let (words, gaps): (Vec<_>, Vec<_>) = (having(TEXT), having(GAP | WEAK_GAP));
        // A header that is repeated whole is no sign of data.
        let others = || below.iter().filter(|row| row.cells != first.cells);
        let recur = |at: &&usize| others().any(|row| row.cell(**at) == first.cell(**at));
        let recurring = words.iter().filter(recur).count();
        let recurs = recurring > 0;
        let wholes: Vec<i64> = first.cells.iter().filter_map(|cell| cell.parse().ok()).collect();
        let counts_up = (0..).zip(&wholes).all(|(count, whole)| count == *whole);
        let are_years = wholes.is_sorted_by(|a, b| a < b)
            && wholes.iter().all(|whole| (1900..2100).contains(whole));
        if self.heads_values(row) {
            // In a row that starts with a number, the word may be the stray one.
            let is_numbered = !wholes.is_empty() && (counts_up || are_years);
            let starts_as_data = forms[0] & NUMBER != 0 && !is_numbered;
            let is_mostly_words = 2 * words.len() > first.filled();
            let mut heads =
                words.iter().filter(|at| self.below(row, **at).any(|x| self.is_value(x)));
            let is_filler = |at: &usize| FILLERS.contains(&&*first.cell(*at).to_lowercase());
            let is_doubtful =
                (self.has_values(row) && !is_mostly_words && (starts_as_data || recurs))
                    || recurring > 1
                    || (heads.clone().next().is_some() && heads.all(is_filler));
            return (!is_doubtful).then_some(true);
        }
        if !self.has_values(row) && (gaps.len() < forms.len() || below.is_empty()) {
            let tops_values = |at: &&usize| {
                self.below(row, **at).any(|cell| self.is_value(cell)) && !self.is_index(row, **at)
            };
            let holes: Vec<_> = gaps.iter().filter(tops_values).collect();
            let is_marked = holes.iter().any(|at| !first.cell(**at).is_empty());
            return match (recurs, holes.is_empty()) {
                (false, true) => Some(usual.unwrap_or(true)),
                (true, false) if is_marked => Some(false),
                // pandas leaves the name of an index of dates blank.
                (false, false) if holes == [&0] && !is_marked => Some(true),
                _ => None,
            };
        }
        let is_data = if words.is_empty() {
            wholes.len() < first.filled().max(1) || !(counts_up || are_years)
        } else {
            // Doses and wavelengths head their columns in order: dose,0.5,1,2.
            let numbers: Vec<f64> = first.cells.iter().filter_map(|x| x.parse().ok()).collect();
            let is_axis = words == [0] && numbers.len() > 2 && numbers.is_sorted_by(|a, b| a < b);
            recurs || (!is_axis && forms.iter().any(|form| form & (FRACTION | DATE) != 0))
        };
        // A frame whose columns are numbered, with its index: ,0,1.
        let is_frame = forms[0] & GAP != 0 && words.is_empty() && counts_up && !wholes.is_empty();
        if is_frame && self.counts_from(0, row) && !is_data {
            Some(true)
        } else {
            is_data.then_some(false)
        }
    }
}

/// The delimiter that splits the most rows alike.
pub fn best_sample<'a>(text: &str, sample: impl Fn(u8) -> Sample<'a>) -> Sample<'a> {
    // R parts its fields by spaces, and starts each row with a name in quotes.
    let is_of_r = |line: &str| {
        let after_name = line.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        after_name.is_some_and(|(_, rest)| {
            matches!(rest.as_bytes(), [b' ', next, ..] if *next != b' ' && !DELIMITERS.contains(next))
        })
    };
    let mut lines = text.lines().filter(|line| !line.is_empty());
    let (header, row) = (lines.next().unwrap_or(""), lines.next().unwrap_or(""));
    let has_spaced_names = is_of_r(header) && header.ends_with('"') && header.contains("\" \"");
    if has_spaced_names || (header.starts_with('"') && is_of_r(row)) {
        return sample(b' ');
    }
    let votes = |sample: &Sample| if sample.usual.0 > 1 { sample.usual.1 } else { 0 };
    let best = DELIMITERS.into_iter().rev().map(&sample).max_by_key(votes);
    best.filter(|best| votes(best) > 0).unwrap_or_else(|| {
        // Spaces part columns only where there are numbers between them.
        let spaced = sample(b' ');
        let is_numeric = |row: &SampleRow| {
            let numbers = row.cells.iter().filter(|cell| spaced.form(cell) & NUMBER != 0).count();
            numbers > 1 && spaced.form(&row.cells.join(" ")) & DATE == 0
        };
        let rows = spaced.rows.iter().filter(|row| !row.is_remark(spaced.syntax));
        let (numeric, rows) = (rows.clone().filter(|row| is_numeric(row)).count(), rows.count());
        let is_table = numeric > 0 && 2 * numeric >= rows && 2 * votes(&spaced) > rows;
        if is_table { spaced } else { sample(b',') }
    })
}
