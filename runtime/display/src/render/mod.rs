//! `Summary` in, HTML out. Equal summaries give equal text.

mod canvas;
mod charts;
mod color;
mod corners;
mod html;
mod planes;
mod text;

use crate::summary::{ElementKind, ExactNumber, Finite, Picture, Summary};

/// The card of an array: header, non-finite counts, picture, statistics and corner values.
pub fn summary_html(summary: &Summary) -> String {
    let figures =
        summary.finite.as_ref().map(|finite| statistics(finite, summary)).unwrap_or_default();
    let corners = summary.corners.as_ref().map(corners::html).unwrap_or_default();
    // A line is wide, so the values go beneath it. Planes are tall, so they go alongside.
    let beside =
        |picture: String| html::row(&(picture + &html::stack(&(html::row(&figures) + &corners))));
    let body = non_finite(summary)
        + &match &summary.picture {
            Some(Picture::Line(spans)) => {
                html::row(&(charts::line(spans, summary) + &figures)) + &corners
            }
            Some(Picture::Heatmaps(shown)) => beside(planes::heatmaps(shown, summary)),
            Some(Picture::Images(shown)) => beside(planes::images(shown)),
            None => String::new(),
        };
    let size =
        if summary.shape.contains(&0) { "empty".to_owned() } else { text::bytes(summary.bytes) };
    card(&summary.dtype_name, &summary.shape, &[&size, &summary.device], &body)
}

/// The non-finite counts and corner values alone, for a row of a table to open on.
pub fn values_html(summary: &Summary) -> String {
    non_finite(summary) + &summary.corners.as_ref().map(corners::html).unwrap_or_default()
}

/// A histogram as small as a word, or nothing if the finite values are all equal.
pub fn sparkline_html(summary: &Summary) -> String {
    let varied = summary.finite.as_ref().filter(|finite| finite.min != finite.max);
    varied.map(|finite| charts::sparkline(finite, summary.origin)).unwrap_or_default()
}

/// The card of a traced value, whose sizes may be expressions and whose elements are unknown.
pub fn symbol_html(dtype_name: &str, shape: &[impl AsRef<str>]) -> String {
    let shape: Vec<&str> = shape.iter().map(AsRef::as_ref).collect();
    card(dtype_name, &shape, &["Symbol", "no values while tracing"], "")
}

/// The card of an array of random keys, whose bits have no statistics worth showing.
pub fn key_html(dtype_name: &str, device: &str, shape: &[usize], bytes: usize) -> String {
    card(dtype_name, shape, &[&text::bytes(bytes), device], "")
}

fn card(
    dtype_name: &str,
    shape: &[impl std::fmt::Display],
    details: &[&str],
    body: &str,
) -> String {
    format!(
        "<div class=\"ferrax-array\" style=\"font-size:13px;line-height:1.4;text-align:left;\
         display:flex;flex-direction:column;gap:5px;margin:2px 0\">\
         <div><b>{}</b> {}</div>{body}</div>",
        html::escape(&format!("{dtype_name}{}", text::bracketed(shape))),
        html::faint(&html::escape(&format!("· {}", details.join(" · ")))),
    )
}

/// One line for each kind of non-finite value, which doubles as the legend of its colour.
fn non_finite(summary: &Summary) -> String {
    let infinite = if summary.kind == ElementKind::Complex { "infinite" } else { "+inf" };
    let kinds = [
        (summary.nan, "NaN", color::NAN, "Magenta:"),
        (summary.positive_infinity, infinite, color::INFINITY, "Green:"),
        (summary.negative_infinity, "-inf", color::INFINITY, "Green:"),
    ];
    let lines = kinds.into_iter().filter_map(|(tally, name, color, color_name)| {
        let tally = tally?;
        let place = match tally.count {
            1 => "at".to_owned(),
            many => format!("({}), first at", text::percent(many, summary.shape.iter().product())),
        };
        Some(format!(
            "<div>{} <b>{} {name}</b> {place} {}</div>",
            html::swatch(color, color_name),
            text::count(tally.count),
            text::index(tally.first, &summary.shape),
        ))
    });
    lines.collect()
}

fn statistics(finite: &Finite, summary: &Summary) -> String {
    let mean = || ("mean", text::measured(summary.origin, finite.mean, finite.deviation, 4));
    let deviation = || ("std", text::rounded(finite.deviation, 4));
    let [min, max] = [finite.min, finite.max];
    let rows = match summary.kind {
        ElementKind::Bool => {
            let trues = (finite.mean * finite.count as f64).round() as usize;
            let share = |n| format!("{} ({})", text::count(n), text::percent(n, finite.count));
            vec![("True", share(trues)), ("False", share(finite.count.saturating_sub(trues)))]
        }
        _ if min == max => vec![("all equal to", text::exact(min))],
        // A magnitude is computed, so it has no exact digits to keep.
        ElementKind::Complex => {
            let end = |end: ExactNumber| text::measured(0, end.offset_from(0), finite.deviation, 4);
            vec![("min", end(min)), ("max", end(max)), mean(), deviation()]
        }
        _ => vec![("min", text::exact(min)), ("max", text::exact(max)), mean(), deviation()],
    };
    let is_partial = finite.count < summary.shape.iter().product();
    let mut content = match (summary.kind == ElementKind::Complex, is_partial) {
        (true, true) => html::caption("finite magnitudes"),
        (true, false) => html::caption("magnitudes"),
        (false, true) => html::caption("finite values"),
        (false, false) => String::new(),
    };
    for (name, value) in rows {
        content += &format!(
            "<div style=\"display:flex;justify-content:space-between;gap:12px\">{} {value}</div>",
            html::faint(name)
        );
    }
    let mut figures = format!("<div>{content}</div>");
    if summary.kind != ElementKind::Bool && min != max {
        figures += &charts::histogram(finite, summary.origin);
    }
    match summary.picture {
        Some(Picture::Line(_)) => html::stack(&figures),
        _ => figures,
    }
}
