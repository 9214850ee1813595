//! The histogram and the line.

use super::canvas::Canvas;
use super::color::{self, fraction};
use super::{html, text};
use crate::summary::{Envelope, Finite, Span, Summary};

/// Device pixels per CSS pixel, so that slopes and thin bars stay sharp on dense screens.
const DENSITY: u32 = 2;
const HISTOGRAM_SIZE: [u32; 2] = [192, 64];
const LINE_SIZE: [u32; 2] = [408, 144];
const SPARKLINE_SIZE: [u32; 2] = [64, 14];

/// One towering bin, such as the zeros after a ReLU, would flatten the others.
fn needs_logarithm(counts: &[usize]) -> bool {
    let tallest = counts.iter().copied().max().unwrap_or(0);
    let runner_up = counts.iter().copied().filter(|&count| count < tallest).max().unwrap_or(0);
    runner_up > 0 && tallest / runner_up >= 10
}

fn range(finite: &Finite, origin: i128) -> [f64; 2] {
    [finite.min, finite.max].map(|end| end.offset_from(origin))
}

fn draw_bars(finite: &Finite, origin: i128, shown: [u32; 2]) -> Canvas {
    let counts = &finite.histogram;
    let (tallest, logarithmic) =
        (counts.iter().copied().max().unwrap_or(0), needs_logarithm(counts));
    let measure = |count: usize| {
        if logarithmic { (count as f64).ln_1p() } else { count as f64 }
    };
    let zero = fraction(-origin as f64, range(finite, origin));
    let size = shown.map(|side| side * DENSITY);
    let [width, height] = size.map(|side| side as i32);
    Canvas::draw(size, |pen| {
        let (floor, bins) = (height - 2, counts.len() as i32);
        pen.rectangle(0..width, floor..height, color::RULE);
        for (bin, &count) in (0..).zip(counts).filter(|(_, count)| **count > 0) {
            // A lone outlier still gets a visible bar.
            let bar = ((measure(count) / measure(tallest) * f64::from(floor)) as i32).max(2);
            let is_negative = (f64::from(bin) + 0.5) / f64::from(bins) < zero;
            let hue = if is_negative { color::NEGATIVE } else { color::POSITIVE };
            let gap = if bins <= 32 { 2 } else { 0 };
            let across = bin * width / bins..(bin + 1) * width / bins - gap;
            pen.rectangle(across, floor - bar..floor, hue);
        }
    })
}

pub fn sparkline(finite: &Finite, origin: i128) -> String {
    html::image(&draw_bars(finite, origin, SPARKLINE_SIZE).png(), SPARKLINE_SIZE, "Histogram")
}

pub fn histogram(finite: &Finite, origin: i128) -> String {
    let ends = text::ends(origin, range(finite, origin));
    // Long labels widen the chart, so that they stay under its ends.
    let labels_width = 7 * (ends[0].len() + ends[1].len()) as u32 + 72;
    let shown = [HISTOGRAM_SIZE[0].max(labels_width), HISTOGRAM_SIZE[1]];
    let canvas = draw_bars(finite, origin, shown);
    let alt = format!("Histogram from {} to {}", ends[0], ends[1]);
    format!(
        "<div style=\"width:{}px\">{}{}</div>",
        shown[0],
        html::image(&canvas.png(), shown, &alt),
        html::axis(&ends, if needs_logarithm(&finite.histogram) { "log counts" } else { "counts" })
    )
}

pub fn line(spans: &[Span], summary: &Summary) -> String {
    let length: usize = summary.shape.iter().product();
    let finite = summary.finite.as_ref();
    let range = finite.map(|finite| range(finite, summary.origin));
    let canvas = draw_line(spans, range.unwrap_or([0.0; 2]), summary.origin);
    let mut alt = format!("Line of {} values", text::count(length));
    let mut scale = String::new();
    if let Some(range) = range {
        let [low, high] = text::ends(summary.origin, range);
        alt += &format!(" between {low} and {high}");
        let (spread, labels) = match range[0] == range[1] {
            true => ("center", format!("<span>{low}</span>")),
            false => (
                "space-between",
                format!("<span>{low}</span>{}<span>{high}</span>", html::unstyled(" to ")),
            ),
        };
        scale = format!(
            "<div style=\"display:flex;flex-direction:column-reverse;justify-content:{spread};\
             height:{}px;text-align:right;font-size:11px;opacity:0.7\">{labels}</div>",
            LINE_SIZE[1]
        );
    }
    let note = match length > spans.len() {
        true => format!("mean and range of {} spans", spans.len()),
        false => "index".to_owned(),
    };
    format!(
        "<div style=\"display:flex;gap:4px\">{scale}<div>{}{}</div></div>",
        html::image(&canvas.png(), LINE_SIZE, &alt),
        html::axis(&["0".to_owned(), length.saturating_sub(1).to_string()], &note)
    )
}

fn draw_line(spans: &[Span], range: [f64; 2], origin: i128) -> Canvas {
    const MARGIN: i32 = 8;
    const STROKE: u32 = 3;
    let size = LINE_SIZE.map(|side| side * DENSITY);
    let [width, height] = size.map(|side| side as i32);
    let edge = |at: usize| MARGIN + (at * (width - 2 * MARGIN) as usize / spans.len()) as i32;
    let x = |at: usize| (edge(at) + edge(at + 1)) / 2;
    let y = |value: f64| {
        height - MARGIN - (fraction(value, range) * f64::from(height - 2 * MARGIN)).round() as i32
    };
    let [r, g, b, _] = color::NEGATIVE;
    let (ink, wash) = ([r, g, b, 255], [r, g, b, 90]);
    Canvas::draw(size, |pen| {
        pen.rectangle(0..width, 0..height, color::NEUTRAL);
        if origin == 0 && range[0] < 0.0 && range[1] > 0.0 {
            pen.rectangle(0..width, y(0.0) - 1..y(0.0) + 1, color::RULE);
        }
        let finite = || spans.iter().enumerate().filter_map(|(at, span)| Some((at, span.finite?)));
        for (at, Envelope { min, max, .. }) in finite().filter(|(_, span)| span.min < span.max) {
            pen.rectangle(edge(at)..edge(at + 1), y(max)..y(min) + 1, wash);
        }
        // NaN goes last, so that no infinity beside it can cover it.
        for (at, _) in spans.iter().enumerate().filter(|(_, span)| span.has_infinity) {
            pen.rectangle(x(at) - 2..x(at) + 2, 0..height, color::INFINITY);
        }
        for (at, _) in spans.iter().enumerate().filter(|(_, span)| span.has_nan) {
            // After a run has diverged all is NaN, and solid colour would drown the curve.
            if at > 0 && spans[at - 1].has_nan {
                let [r, g, b, _] = color::NAN;
                pen.rectangle(x(at - 1) + 2..x(at) + 2, 0..height, [r, g, b, 70]);
            } else {
                pen.rectangle(x(at) - 2..x(at) + 2, 0..height, color::NAN);
            }
        }
        let radius = if spans.len() <= 64 { 5 } else { 1 };
        let mut previous = None;
        for (at, envelope) in finite() {
            let point = (x(at), y(envelope.mean));
            if let Some((_, from)) = previous.filter(|&(before, _)| before + 1 == at) {
                pen.segment(from, point, STROKE, ink);
            }
            pen.dot(point, radius, ink);
            previous = Some((at, point));
        }
    })
}
