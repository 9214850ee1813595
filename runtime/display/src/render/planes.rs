//! Heatmaps and images. Cells are enlarged in the PNG itself, because the sanitizer strips the CSS
//! that would stop a browser from blurring them.

use plotters::prelude::{ChartBuilder, Rectangle, ShapeStyle};

use super::canvas::{self, Canvas, Rgba, solid};
use super::color::{self, Scale};
use super::{html, text};
use crate::summary::{ElementKind, Plane, Planes, Summary};

/// PNG bytes for all of a card's planes. Past this they are redrawn with fewer colours, which
/// happens only to pictures busy enough to hide the loss.
const BUDGET: usize = 15_000;
const SHADES: [f64; 3] = [100.0, 16.0, 8.0];
const PALETTES: [Option<usize>; 3] = [None, Some(250), Some(64)];

pub fn heatmaps(planes: &Planes, summary: &Summary) -> String {
    let cells = planes.shown.iter().flat_map(|plane| plane.cells.iter().copied());
    let scale = Scale::fit(cells, summary.origin);
    let size = display_size(planes, true);
    let pngs = within_budget(SHADES, planes, |plane, shades| {
        let shade = |value| scale.as_ref().map_or(color::NEUTRAL, |s| s.color(value, shades));
        let colors: Vec<Rgba> = plane.cells.iter().map(|&value| shade(value)).collect();
        draw(planes, plane, &colors, size)
    });
    let legend = scale.map(|scale| legend(&scale, planes, summary)).unwrap_or_default();
    figure(planes, &pngs, size, "Heatmap", &legend)
}

pub fn images(planes: &Planes) -> String {
    let size = display_size(planes, false);
    let [rows, columns] = planes.grid.map(|cells| cells as u32);
    // A photograph is better smoothed by the browser than enlarged into blocks.
    let pixels = if size[0] < 3 * columns && size[1] < 3 * rows { [columns, rows] } else { size };
    let pngs = within_budget(PALETTES, planes, |plane, palette| {
        let pixel = |cell: &[f64]| {
            std::array::from_fn(|at| cell.get(at).map_or(255, |x| (x * 255.0).round() as u8))
        };
        let mut colors: Vec<Rgba> = plane.cells.chunks(planes.channels).map(pixel).collect();
        if let Some(count) = palette {
            canvas::quantize(&mut colors, count);
        }
        draw(planes, plane, &colors, pixels)
    });
    let name = if planes.channels == 4 { "RGBA image" } else { "RGB image" };
    figure(planes, &pngs, size, name, "")
}

/// Encodes the planes at the first quality that fits the budget, or else at the last.
fn within_budget<Quality: Copy>(
    qualities: [Quality; 3],
    planes: &Planes,
    draw: impl Fn(&Plane, Quality) -> Canvas,
) -> Vec<Vec<u8>> {
    let mut pngs: Vec<Vec<u8>> = Vec::new();
    for quality in qualities {
        pngs = planes.shown.iter().map(|plane| draw(plane, quality).png()).collect();
        if pngs.iter().map(Vec::len).sum::<usize>() <= BUDGET {
            break;
        }
    }
    pngs
}

/// Width and height on the page: true proportions, except that a thin side is widened.
fn display_size(planes: &Planes, stretch: bool) -> [u32; 2] {
    let [rows, columns] = planes.extent.map(|size| size as f64);
    // One colour needs little room.
    let same = |pair: &[f64]| pair[0] == pair[1] || pair.iter().all(|cell| cell.is_nan());
    let is_flat = planes.shown.iter().all(|plane| plane.cells.windows(2).all(same));
    let (width, height) =
        if planes.shown.len() == 1 && !is_flat { (448.0, 256.0) } else { (224.0, 128.0) };
    let zoom = f64::min(width / columns, height / rows).min(24.0);
    let zoom = if zoom >= 2.0 { zoom.floor() } else { zoom };
    [1, 0].map(|axis| {
        let (size, cells) = (planes.extent[axis] as f64, planes.grid[axis] as f64);
        let least =
            if stretch { ((height / 2.0 / cells).clamp(1.0, 24.0)).floor() * cells } else { 8.0 };
        (size * zoom).max(least).round() as u32
    })
}

/// Tiles `size` with one colour per cell, and marks the cells that are not finite.
fn draw(planes: &Planes, plane: &Plane, colors: &[Rgba], size: [u32; 2]) -> Canvas {
    /// Up to this many marks of a kind are also framed, or they would be lost among the cells.
    const FRAMED: usize = 12;
    let [rows, columns] = planes.grid;
    let corners = |cell: usize| [0, 1].map(|far| (cell % columns + far, cell / columns + far));
    // The sum of a cell's channels is NaN if any is, and otherwise infinite if any is.
    let marks: Vec<Option<Rgba>> =
        plane.cells.chunks(planes.channels).map(|cell| color::mark(cell.iter().sum())).collect();
    let marked = |mark| (0..marks.len()).filter(|&at| marks[at] == Some(mark)).collect::<Vec<_>>();
    let marked = [color::INFINITY, color::NAN].map(|mark| (mark, marked(mark)));
    Canvas::tiled(size, columns, colors).draw(|area| {
        let mut chart = ChartBuilder::on(area).build_cartesian_2d(0..columns, rows..0)?;
        for (mark, cells) in marked.iter().filter(|(_, cells)| cells.len() <= FRAMED) {
            let style = ShapeStyle { filled: false, stroke_width: 2, ..solid(*mark) };
            for &cell in cells {
                let [from, to] = corners(cell).map(|corner| chart.backend_coord(&corner));
                if (to.0 - from.0).min(to.1 - from.1) < 8 {
                    let frame = [(from.0 - 7, from.1 - 7), (to.0 + 7, to.1 + 7)];
                    area.draw(&Rectangle::new(frame, style))?;
                }
            }
        }
        for (mark, cells) in &marked {
            chart.draw_series(
                cells.iter().map(|&cell| Rectangle::new(corners(cell), solid(*mark))),
            )?;
        }
        Ok(())
    })
}

fn legend(scale: &Scale, planes: &Planes, summary: &Summary) -> String {
    const SIZE: [u32; 2] = [128, 8];
    let [low, high] = match summary.kind {
        ElementKind::Bool if planes.grid == planes.extent => {
            scale.range.map(|end| if end == 0.0 { "False" } else { "True" }.to_owned())
        }
        _ => text::ends(summary.origin, scale.range),
    };
    let content = if scale.range[0] == scale.range[1] {
        format!("{} {low}", html::swatch(scale.color_at(0.5, SHADES[0]), "Colour of"))
    } else if summary.kind == ElementKind::Bool && planes.grid == planes.extent {
        let [off, on] =
            [0.0, 1.0].map(|end| html::swatch(scale.color_at(end, SHADES[0]), "Colour of"));
        format!("{off} {low} {on} {high}")
    } else {
        let colors: [_; 33] = std::array::from_fn(|at| scale.color_at(at as f64 / 32.0, SHADES[0]));
        let bar = Canvas::tiled(SIZE, colors.len(), &colors);
        format!(
            "{}{low} {} {}{high}",
            if scale.clipped[0] { "≤ " } else { "" },
            html::image(&bar.png(), SIZE, "Colour scale"),
            if scale.clipped[1] { "≥ " } else { "" },
        )
    };
    format!(r#"<div style="font-size:11px;margin-top:4px">{content}</div>"#)
}

fn figure(planes: &Planes, pngs: &[Vec<u8>], size: [u32; 2], name: &str, legend: &str) -> String {
    let [rows, columns] = planes.extent;
    let panels = planes.shown.iter().zip(pngs).map(|(plane, png)| {
        let mut alt = format!("{name} of {rows} rows and {columns} columns");
        let mut label = String::new();
        if plane.selection.iter().any(Option::is_some) {
            let subscript = text::subscript(&plane.selection);
            alt += &format!(" at {subscript}");
            label = html::caption(&subscript);
        }
        format!("<div>{label}{}</div>", html::image(png, size, &alt))
    });
    let mut notes = Vec::new();
    if planes.shown.len() < planes.total {
        notes.push(format!("{} of {} slices", planes.shown.len(), text::count(planes.total)));
    }
    if planes.grid != planes.extent {
        let [high, wide] = [0, 1].map(|axis| planes.extent[axis].div_ceil(planes.grid[axis]));
        let is_even = high * planes.grid[0] == rows && wide * planes.grid[1] == columns;
        notes.push(format!("means of {}{high}×{wide} blocks", if is_even { "" } else { "up to " }));
    }
    // Rows of equal length, leaving the statistics room beside them.
    let most = (480 / (size[0] + 8)).max(1) as usize;
    let per_row = pngs.len().div_ceil(pngs.len().div_ceil(most).max(1)) as u32;
    format!(
        "<div><div style=\"display:flex;flex-wrap:wrap;gap:4px 8px;max-width:{}px\">{}</div>\
         {legend}{}</div>",
        per_row * (size[0].max(96) + 8),
        panels.collect::<String>(),
        if notes.is_empty() { String::new() } else { html::caption(&notes.join(" · ")) },
    )
}
