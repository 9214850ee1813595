//! The delimiter, the header and the columns of a file, as its first lines show them.

use std::collections::BTreeSet;

use crate::cell::Gaps;
use crate::records::{Syntax, count_lines};
use crate::sample::{Sample, best_sample};
use crate::{Declared, Result, Wanted, quoted, refuse};

/// What the user says of a file. Whatever is `None` is found from the file.
#[derive(Clone)]
pub struct Dialect {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    /// What to assume if the first row could be names as well as data.
    pub usual_header: Option<bool>,
    pub quoting: bool,
    /// Whether its lines ended in CR LF, as a spreadsheet's do. The text has LF by now.
    pub had_crlf: bool,
    pub width: Option<usize>,
    /// How many lines to pass over at the top.
    pub skip_first: usize,
    /// Other lines to pass over, counted from 1.
    pub skip_lines: BTreeSet<u64>,
    pub missing: Vec<String>,
    pub default_missing: bool,
    /// Whether rows with nothing in them are rows of gaps, and whether totals are rows.
    pub keeps_blank_rows: Option<bool>,
    pub keeps_totals: Option<bool>,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            delimiter: None,
            header: None,
            usual_header: None,
            quoting: true,
            had_crlf: false,
            width: None,
            skip_first: 0,
            skip_lines: BTreeSet::new(),
            missing: Vec::new(),
            default_missing: true,
            keeps_blank_rows: None,
            keeps_totals: None,
        }
    }
}

#[derive(Clone)]
pub struct FileLayout {
    pub names: Option<Vec<String>>,
    /// Which field of a record each column is. The other fields are blank in every row.
    pub fields: Vec<usize>,
    /// The columns that only name the rows, as pandas and R save them.
    pub index: Vec<usize>,
    pub(crate) syntax: Syntax,
    /// Whether a row that starts with `# ` is a comment, as it is among numbers.
    pub(crate) has_comments: bool,
    pub(crate) had_crlf: bool,
    pub(crate) keeps_blank_rows: Option<bool>,
    pub(crate) keeps_totals: Option<bool>,
    pub(crate) gaps: Gaps,
    pub(crate) skip_lines: BTreeSet<u64>,
    /// The byte and the line at which the data starts.
    pub(crate) body: (usize, u64),
    /// The byte at which the rows that were looked at end.
    pub(crate) sample_end: usize,
}

impl FileLayout {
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
        let mut sample = delimiter.map_or_else(|| best_sample(&text[start..], sample), sample);
        if sample.rows.is_empty() && text[start..].contains('"') && dialect.quoting {
            refuse!("the first row has a quote that is never closed.\nFix: pass quoting=False.");
        } else if sample.rows.is_empty() {
            refuse!("it has no rows and no header.");
        }
        let has_comments = sample.drop_late_comments();
        let known = (dialect.header != Some(false)).then(|| sample.mend_header(text)).flatten();
        let first = known.unwrap_or_else(|| sample.first_row(dialect.header));
        let has_header = match dialect.header.or(known.map(|_| true)) {
            Some(has_header) => has_header,
            None => sample.is_header(first, dialect.usual_header)?,
        };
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
        let names_rows = |column: &usize| sample.is_index(first, fields[*column]);
        let index = (0..fields.len().saturating_sub(1))
            .take_while(|column| has_header && names_rows(column));
        let before = (first + usize::from(has_header)).checked_sub(1);
        let body = before.map_or(start, |row| sample.rows[row].end);
        Ok(Self {
            names,
            index: index.collect(),
            fields,
            syntax: sample.syntax,
            has_comments,
            had_crlf: dialect.had_crlf,
            keeps_blank_rows: dialect.keeps_blank_rows,
            keeps_totals: dialect.keeps_totals,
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
        let wanted = |position| Wanted {
            position,
            key: key(position),
            declared: Declared::Nothing,
            decimal: None,
            date_order: None,
            default_missing: None,
            habit: None,
        };
        (0..self.fields.len()).map(wanted).collect()
    }
}
