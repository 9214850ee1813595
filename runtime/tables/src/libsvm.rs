//! Reads LIBSVM text: on each line a label, perhaps `qid:3`, then pairs such as `12:0.5`.

use std::mem;

use ferrax_ir::host::Host;

use crate::records::{Pending, Syntax, TextPiece};
use crate::{Numbers, Result, quoted, refuse};

const MOST_COLUMNS: usize = i32::MAX as usize;

/// Compressed rows, whose indices ascend.
pub struct SparseRows {
    pub values: Numbers,
    pub indices: Numbers,
    pub starts: Numbers,
    pub labels: Numbers,
    /// Empty if the file has none.
    pub queries: Numbers,
}

#[derive(Default)]
struct LibsvmRows {
    values: Vec<f64>,
    indices: Vec<i32>,
    lengths: Vec<i64>,
    labels: Vec<f64>,
    queries: Vec<i64>,
    width: usize,
    /// The first line without a query, and the first with one.
    first: [Option<u64>; 2],
}

pub struct Libsvm {
    pending: Pending,
    rows: LibsvmRows,
    limit: usize,
    host: &'static dyn Host,
}

impl Libsvm {
    /// With a `width`, any index past it is an error.
    pub fn new(width: Option<usize>, host: &'static dyn Host) -> Self {
        let limit = width.unwrap_or(MOST_COLUMNS).min(MOST_COLUMNS);
        Self { pending: Pending::at(1), rows: LibsvmRows::default(), limit, host }
    }

    /// One more than the largest index so far. As in XGBoost, index `k` is column `k`.
    pub fn width(&self) -> usize {
        self.rows.width
    }

    /// Reads the next stretch of the file, which may end anywhere.
    pub fn feed(&mut self, text: &str, is_last: bool) -> Result<()> {
        let Self { pending, rows, limit, host } = self;
        pending.feed(text, is_last, Syntax { delimiter: b' ', quoting: false }, &mut |pieces| {
            let parsed = host.map(pieces.iter(), |piece| LibsvmRows::parse(*piece, *limit))?;
            parsed.into_iter().try_for_each(|later| rows.append(later?))
        })
    }

    /// The rows that have been read since the last call.
    pub fn take(&mut self) -> SparseRows {
        let emptied =
            LibsvmRows { width: self.rows.width, first: self.rows.first, ..LibsvmRows::default() };
        let rows = mem::replace(&mut self.rows, emptied);
        let ends = rows.lengths.iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        SparseRows {
            starts: Numbers::new("int64", [0].into_iter().chain(ends).collect()),
            values: Numbers::new("float64", rows.values),
            indices: Numbers::new("int32", rows.indices),
            labels: Numbers::new("float64", rows.labels),
            queries: Numbers::new("int64", rows.queries),
        }
    }
}

fn extend<T: Copy>(list: &mut Vec<T>, more: &[T]) -> Result<()> {
    list.try_reserve(more.len())?;
    list.extend_from_slice(more);
    Ok(())
}

impl LibsvmRows {
    fn parse(piece: TextPiece<'_>, limit: usize) -> Result<Self> {
        let (mut rows, mut pairs) = (Self::default(), Vec::new());
        for (line, text) in (piece.line..).zip(piece.text.lines()) {
            let mut words =
                text.split('#').next().unwrap_or("").split_ascii_whitespace().peekable();
            let Some(label) = words.next() else { continue };
            let Ok(label) = label.parse() else {
                refuse!("line {line}: the label {} is not one number.", quoted(label))
            };
            let query = words.next_if(|word| word.starts_with("qid:"));
            rows.first[usize::from(query.is_some())].get_or_insert(line);
            if let Some(word) = query {
                let Ok(query) = word[4..].parse() else {
                    refuse!("line {line}: {} does not give an integer.", quoted(word))
                };
                rows.queries.push(query);
            }
            pairs.clear();
            for word in words {
                let parse =
                    |(index, value): (&str, &str)| index.parse().ok().zip(value.parse().ok());
                let Some((index, value)): Option<(usize, f64)> =
                    word.split_once(':').and_then(parse)
                else {
                    refuse!("line {line}: {} is not a pair such as 12:0.5.", quoted(word))
                };
                if index >= limit {
                    refuse!("line {line}: the index {index} needs a width over {limit}.");
                }
                pairs.push((index as i32, value));
            }
            pairs.sort_unstable_by_key(|pair| pair.0);
            if let Some(twins) = pairs.windows(2).find(|twins| twins[0].0 == twins[1].0) {
                refuse!("line {line}: the index {} is given twice.", twins[0].0);
            }
            rows.width = rows.width.max(pairs.last().map_or(0, |last| last.0 as usize + 1));
            rows.indices.extend(pairs.iter().map(|pair| pair.0));
            rows.values.extend(pairs.iter().map(|pair| pair.1));
            rows.lengths.push(pairs.len() as i64);
            rows.labels.push(label);
        }
        Ok(rows)
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.first = [0, 1].map(|at| self.first[at].or(later.first[at]));
        if let [Some(without), Some(with)] = self.first {
            refuse!("line {without} has no qid, but line {with} has one.");
        }
        self.width = self.width.max(later.width);
        extend(&mut self.values, &later.values)?;
        extend(&mut self.indices, &later.indices)?;
        extend(&mut self.lengths, &later.lengths)?;
        extend(&mut self.labels, &later.labels)?;
        extend(&mut self.queries, &later.queries)
    }
}
