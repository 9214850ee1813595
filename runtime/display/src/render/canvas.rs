//! A transparent surface for plotters, and its encoding as PNG.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;

use color_quant::NeuQuant;
use plotters::coord::Shift;
use plotters::prelude::{Color, DrawingArea, DrawingAreaErrorKind, RGBAColor, ShapeStyle};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, DrawingBackend, DrawingErrorKind,
};

pub type Rgba = [u8; 4];
pub type Drawn = Result<(), DrawingAreaErrorKind<Infallible>>;
type Painted = Result<(), DrawingErrorKind<Infallible>>;

/// plotters' own bitmap has no alpha channel, so its pictures could suit only one theme.
///
/// Drawing replaces pixels instead of blending, which keeps pictures within a small palette.
#[derive(Default)]
pub struct Canvas {
    size: [u32; 2],
    pixels: Vec<Rgba>,
}

impl DrawingBackend for Canvas {
    type ErrorType = Infallible;

    /// plotters ends an axis on the last pixel. With one more, it ends on the canvas's far edge.
    fn get_size(&self) -> (u32, u32) {
        self.size.map(|side| side + 1).into()
    }

    fn ensure_prepared(&mut self) -> Painted {
        Ok(())
    }

    fn present(&mut self) -> Painted {
        Ok(())
    }

    fn draw_pixel(&mut self, (x, y): BackendCoord, color: BackendColor) -> Painted {
        // Strokes arrive antialiased. Hard edges compress far better, and the browser smooths them.
        if color.alpha >= 0.5 {
            self.fill([x, y], [x + 1, y + 1], BackendColor { alpha: 1.0, ..color });
        }
        Ok(())
    }

    /// Segment by segment: plotters' mitred joins make a line of short steps uneven.
    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        path: I,
        style: &S,
    ) -> Painted {
        let points: Vec<_> = path.into_iter().collect();
        points.windows(2).try_for_each(|ends| self.draw_line(ends[0], ends[1], style))
    }

    /// Without the right and bottom edges, so that neighbours tile. An outline lies inside.
    fn draw_rect<S: BackendStyle>(
        &mut self,
        (left, top): BackendCoord,
        (right, bottom): BackendCoord,
        style: &S,
        is_filled: bool,
    ) -> Painted {
        let (color, width) = (style.color(), style.stroke_width() as i32);
        if is_filled {
            self.fill([left, top], [right, bottom], color);
        } else {
            self.fill([left, top], [right, top + width], color);
            self.fill([left, bottom - width], [right, bottom], color);
            self.fill([left, top], [left + width, bottom], color);
            self.fill([right - width, top], [right, bottom], color);
        }
        Ok(())
    }
}

pub fn solid([r, g, b, a]: Rgba) -> ShapeStyle {
    RGBAColor(r, g, b, f64::from(a) / 255.0).filled()
}

impl Canvas {
    pub fn filled(size: [u32; 2], color: Rgba) -> Self {
        Self::tiled(size, 1, &[color])
    }

    /// `colors` in rows of `columns`, stretched to `size`. Cells end where plotters' axes would
    /// put their ends, but drawing each as a rectangle of plotters doubles a photograph's time.
    pub fn tiled(size: [u32; 2], columns: usize, colors: &[Rgba]) -> Self {
        let size = size.map(|side| side.max(1));
        let ([width, height], rows) = (size.map(|side| side as usize), colors.len() / columns);
        let across: Vec<_> = (1..=width).map(|end| (end * columns - 1) / width).collect();
        let mut pixels = Vec::with_capacity(width * height);
        for y in 0..height {
            let row = y * rows / height;
            if y > 0 && row == (y - 1) * rows / height {
                pixels.extend_from_within(pixels.len() - width..);
            } else {
                pixels.extend(across.iter().map(|column| colors[row * columns + column]));
            }
        }
        Self { size, pixels }
    }

    pub fn draw(self, paint: impl FnOnce(&DrawingArea<Self, Shift>) -> Drawn) -> Self {
        let canvas = Rc::new(RefCell::new(self));
        paint(&(&canvas).into()).expect("drawing in memory cannot fail");
        canvas.take()
    }

    fn fill(&mut self, from: [i32; 2], to: [i32; 2], color: BackendColor) {
        let (r, g, b) = color.rgb;
        let pixel = [r, g, b, (color.alpha * 255.0).round() as u8];
        let [columns, rows] = [0, 1].map(|axis| {
            let clip = |at: i32| at.clamp(0, self.size[axis] as i32) as usize;
            clip(from[axis])..clip(to[axis].max(from[axis]))
        });
        for row in rows {
            self.pixels[row * self.size[0] as usize..][columns.clone()].fill(pixel);
        }
    }

    /// The distinct colours and each pixel's place among them, if a PNG palette can hold them.
    fn indexed(&self) -> Option<(Vec<Rgba>, Vec<u8>)> {
        let (mut palette, mut places) = (Vec::new(), HashMap::new());
        let mut indices = Vec::with_capacity(self.pixels.len());
        for run in self.pixels.chunk_by(|a, b| a == b) {
            let place = *places.entry(run[0]).or_insert_with(|| {
                palette.push(run[0]);
                palette.len() - 1
            });
            indices.resize(indices.len() + run.len(), u8::try_from(place).ok()?);
        }
        Some((palette, indices))
    }

    pub fn png(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.size[0], self.size[1]);
        let indexed = self.indexed();
        let data = if let Some((palette, indices)) = &indexed {
            encoder.set_color(png::ColorType::Indexed);
            encoder.set_palette(palette.iter().flat_map(|c| &c[..3]).copied().collect::<Vec<_>>());
            encoder.set_trns(palette.iter().map(|color| color[3]).collect::<Vec<_>>());
            // Differences between palette places mean nothing.
            encoder.set_filter(png::Filter::NoFilter);
            indices
        } else {
            encoder.set_color(png::ColorType::Rgba);
            self.pixels.as_flattened()
        };
        encoder
            .write_header()
            .and_then(|mut writer| writer.write_image_data(data))
            .expect("a canvas is never empty, and its pixels fill its size");
        bytes
    }
}

/// Replaces each colour by the nearest of `count` that suit them all.
pub fn quantize(colors: &mut [Rgba], count: usize) {
    let palette = NeuQuant::new(4, count, colors.as_flattened());
    for color in colors {
        let is_opaque = color[3] == 255;
        palette.map_pixel(color);
        if is_opaque {
            color[3] = 255;
        }
    }
}
