//! The histogram and the line.

use plotters::prelude::{ChartBuilder, Histogram, LineSeries, Rectangle};

use super::canvas::{Canvas, Rgba, solid};
use super::color::{self, fraction};
use super::{html, text};
use crate::summary::{Finite, LineSpan, Summary};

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
    let is_logarithmic = needs_logarithm(counts);
    let measure = |count: usize| if is_logarithmic { (count as f64).ln_1p() } else { count as f64 };
    let tallest = measure(counts.iter().copied().max().unwrap_or(0));
    let zero = fraction(-origin as f64, range(finite, origin)) * counts.len() as f64;
    let hue = |bin: usize| if bin as f64 + 0.5 < zero { color::NEGATIVE } else { color::POSITIVE };
    let size = shown.map(|side| side * DENSITY);
    // A lone outlier still gets a visible bar.
    let shortest = tallest * f64::from(DENSITY) / f64::from(size[1] - DENSITY);
    let bars = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    Canvas::filled(size, [0; 4]).draw(|area| {
        area.split_vertically(size[1] - DENSITY).1.fill(&solid(color::RULE).color)?;
        let mut chart = ChartBuilder::on(area)
            .margin_bottom(DENSITY)
            .build_cartesian_2d(0..counts.len(), 0.0..tallest)?;
        let series = Histogram::vertical(&chart)
            .margin(u32::from(counts.len() <= 32))
            .style_func(|bin, _| solid(hue(*bin)))
            .data(bars.map(|(bin, count)| (bin, measure(*count).max(shortest))));
        chart.draw_series(series).map(drop)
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

pub fn line(spans: &[LineSpan], summary: &Summary) -> String {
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

fn draw_line(spans: &[LineSpan], range: [f64; 2], origin: i128) -> Canvas {
    const MARGIN: f64 = 8.0;
    const STROKE: u32 = 2;
    let size = LINE_SIZE.map(|side| side * DENSITY);
    // Span `at` lies from `at` to `at + 1`. Heights are fractions of `range`, which may be empty,
    // or too wide to subtract.
    let (count, y) = (spans.len() as f64, |value| fraction(value, range));
    let spans: Vec<_> = (0..).map(f64::from).zip(spans).collect();
    // One pixel, in the units of each axis.
    let [across, up] = [(count, size[0]), (1.0, size[1])]
        .map(|(all, side)| all / (f64::from(side) - 2.0 * MARGIN));
    let (left, right) = (-MARGIN * across, count + MARGIN * across);
    // plotters rounds heights down, which half a pixel makes rounding to the nearest.
    let (bottom, top) = (-(MARGIN + 0.5) * up, 1.0 + (MARGIN - 0.5) * up);
    let mark = |first: f64, last: f64, color| {
        let corners = [(first + 0.5 - 2.0 * across, bottom), (last + 0.5 + 2.0 * across, top)];
        Rectangle::new(corners, solid(color))
    };
    let pale = |[r, g, b, _]: Rgba, alpha| [r, g, b, alpha];
    Canvas::filled(size, color::NEUTRAL).draw(|area| {
        let mut chart = ChartBuilder::on(area).build_cartesian_2d(left..right, bottom..top)?;
        if origin == 0 && range[0] < 0.0 && range[1] > 0.0 {
            let corners = [(left, y(0.0) - up), (right, y(0.0) + up)];
            chart.draw_series([Rectangle::new(corners, solid(color::RULE))])?;
        }
        chart.draw_series(spans.iter().filter_map(|&(at, span)| {
            let finite = span.finite.filter(|finite| finite.min < finite.max)?;
            let corners = [(at, y(finite.min) - up), (at + 1.0, y(finite.max))];
            Some(Rectangle::new(corners, solid(pale(color::NEGATIVE, 90))))
        }))?;
        let infinite = spans.iter().filter(|(_, span)| span.has_infinity);
        chart.draw_series(infinite.map(|&(at, _)| mark(at, at, color::INFINITY)))?;
        // NaN goes last, so that no infinity beside it can cover it. After a run has diverged all
        // is NaN, and solid colour would drown the curve.
        for run in spans.chunk_by(|a, b| a.1.has_nan == b.1.has_nan).filter(|run| run[0].1.has_nan)
        {
            let (first, last) = (run[0].0, run[run.len() - 1].0);
            let rest = mark(first, last, pale(color::NAN, 70));
            chart.draw_series([rest, mark(first, first, color::NAN)])?;
        }
        let style = solid(color::NEGATIVE).stroke_width(STROKE);
        let radius = if spans.len() <= 64 { 5 } else { 1 };
        for run in spans.split(|(_, span)| span.finite.is_none()) {
            let means = run.iter().filter_map(|(at, span)| Some((at + 0.5, y(span.finite?.mean))));
            chart.draw_series(LineSeries::new(means, style).point_size(radius))?;
        }
        Ok(())
    })
}
