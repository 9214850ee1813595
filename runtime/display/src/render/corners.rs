//! Corner values as preformatted text, which stays aligned and selectable with or without CSS.

use super::{html, text};
use crate::summary::{Corners, ExactNumber};

/// No float up to this size is too long to write in full.
const LARGE: f64 = 1e9;

pub fn html(corners: &Corners) -> String {
    let cells = cells(&corners.values);
    let lines = match &corners.rows {
        Some(rows) => plane(rows, &corners.columns, &cells),
        None => line(&corners.columns, &cells),
    };
    let is_slice = corners.selection.iter().any(Option::is_some);
    let label =
        if is_slice { html::caption(&text::subscript(&corners.selection)) } else { String::new() };
    format!(
        "<div>{label}<pre style=\"margin:0;padding:0;font-family:monospace;font-size:12px;\
         line-height:1.35;white-space:pre;overflow-x:auto;overflow-y:hidden;\
         background:transparent\">{}</pre></div>",
        lines.join("\n")
    )
}

/// A value, split where its column aligns.
struct AlignedNumber {
    whole: String,
    rest: String,
}

impl AlignedNumber {
    fn new(mut whole: String) -> Self {
        // `nan` and `inf` take the place of the point and what follows it.
        let rest = whole.split_off(whole.find(['.', 'n', 'i']).unwrap_or(whole.len()));
        Self { whole, rest }
    }
}

fn cells(values: &[ExactNumber]) -> Vec<AlignedNumber> {
    let floats = values.iter().flat_map(|&value| match value {
        ExactNumber::Complex(parts) => parts.to_vec(),
        _ => vec![value.offset_from(0)],
    });
    let style = FloatStyle::fit(floats.filter(|value| value.is_finite()).collect());
    let cell = |&value: &ExactNumber| match value {
        ExactNumber::Bool(_) | ExactNumber::Integer(_) => AlignedNumber::new(text::exact(value)),
        ExactNumber::Single(_) | ExactNumber::Double(_) => {
            AlignedNumber::new(style.write(value.offset_from(0)))
        }
        ExactNumber::Complex([re, im]) => {
            let mut cell = AlignedNumber::new(style.write(re));
            let sign = if im.is_sign_negative() && !im.is_nan() { '-' } else { '+' };
            cell.rest += &format!("{sign}{}j", style.write(im.abs()));
            cell
        }
    };
    values.iter().map(cell).collect()
}

/// One precision for all the floats shown, enough to tell them apart.
struct FloatStyle {
    /// `None` when every value needs an exponent.
    decimals: Option<usize>,
    digits: usize,
    /// Beyond this, a float is written with an exponent.
    large: f64,
}

impl FloatStyle {
    fn fit(values: Vec<f64>) -> Self {
        let min = values.iter().copied().fold(f64::INFINITY, f64::min);
        let max = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let largest =
            |limit| values.iter().map(|x| x.abs()).filter(|&x| x <= limit).fold(0.0, f64::max);
        let digits = text::digits_to_resolve(largest(f64::MAX), max - min, 4);
        let large = LARGE.max(10_f64.powi(digits as i32));
        let ordinary = largest(large);
        let most = (digits as i32 - 1 - text::exponent(ordinary)).max(4) as usize;
        let is_exact = |decimals: usize, x: f64| {
            let read = format!("{x:.decimals$}").parse::<f64>();
            read.is_ok_and(|read| read == x || f64::from(read as f32) == x)
        };
        let decimals = (1..most).find(|&d| values.iter().all(|&x| is_exact(d, x))).unwrap_or(most);
        Self { decimals: (ordinary == 0.0 || ordinary >= 1e-3).then_some(decimals), digits, large }
    }

    fn write(&self, value: f64) -> String {
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        match self.decimals {
            Some(decimals) if value.abs() <= self.large => {
                let text = format!("{value:.decimals$}");
                // Only zero may look like zero.
                let looks_zero = !text.contains(|c| matches!(c, '1'..='9'));
                if looks_zero && value != 0.0 { format!("{value:.1e}") } else { text }
            }
            _ if value == 0.0 => format!("{value:.1}"),
            _ => format!("{value:.*e}", self.digits - 1),
        }
    }
}

/// Pads cells so that the decimal points of each of `count` columns align.
fn align(cells: &[AlignedNumber], count: usize) -> Vec<String> {
    let mut widths = vec![(0, 0); count];
    for (at, cell) in cells.iter().enumerate() {
        let (whole, rest) = &mut widths[at % count];
        (*whole, *rest) = (cell.whole.len().max(*whole), cell.rest.len().max(*rest));
    }
    let padded = cells.iter().zip(widths.iter().cycle());
    padded
        .map(|(cell, &(left, right))| format!("{:>left$}{:<right$}", cell.whole, cell.rest))
        .collect()
}

fn follows_gap(positions: &[usize], at: usize) -> bool {
    at > 0 && positions[at] != positions[at - 1] + 1
}

/// Rows of text, each after its faint position, with a mark where positions were skipped.
fn labelled(rows: impl Iterator<Item = (Option<usize>, bool, String)>, last: usize) -> Vec<String> {
    let width = last.to_string().len();
    let mut lines = Vec::new();
    for (position, after_gap, values) in rows {
        if after_gap {
            lines.push(html::faint(&format!("{:>width$}", "⋮")));
        }
        lines.push(match position {
            Some(position) => html::faint(&format!("{position:>width$}:")) + values.trim_end(),
            None => html::faint(&format!("{:width$} {values}", "")),
        });
    }
    lines
}

fn line(positions: &[usize], cells: &[AlignedNumber]) -> Vec<String> {
    let is_wide = cells.iter().any(|cell| cell.whole.len() + cell.rest.len() > 11);
    let count = if is_wide { 4 } else { 8 };
    let aligned = align(cells, count);
    let starts = (0..positions.len()).step_by(count);
    let rows = starts.zip(aligned.chunks(count)).map(|(at, values)| {
        (Some(positions[at]), follows_gap(positions, at), format!("  {}", values.join("  ")))
    });
    labelled(rows, positions.last().copied().unwrap_or(0))
}

fn plane(rows: &[usize], columns: &[usize], cells: &[AlignedNumber]) -> Vec<String> {
    let count = columns.len().max(1);
    let aligned = align(cells, count);
    let headings: Vec<String> = columns.iter().map(usize::to_string).collect();
    let join = |values: &[String]| {
        let mut line = String::new();
        for (at, (value, heading)) in values.iter().zip(&headings).enumerate() {
            let width = aligned.get(at).map_or(0, String::len).max(heading.len());
            line += if follows_gap(columns, at) { "  …  " } else { "  " };
            line += &format!("{value:>width$}");
        }
        line
    };
    let body = rows.iter().zip(aligned.chunks(count)).enumerate();
    let body = body.map(|(at, (&row, values))| (Some(row), follows_gap(rows, at), join(values)));
    let heading = (None, false, join(&headings));
    labelled([heading].into_iter().chain(body), rows.last().copied().unwrap_or(0))
}
