//! A transparent surface for plotters, and its encoding as PNG.

use std::collections::HashMap;
use std::convert::Infallible;

use color_quant::NeuQuant;
use plotters::coord::Shift;
use plotters::prelude::{DrawingArea, IntoDrawingArea};
use plotters_backend::{BackendColor, BackendCoord, DrawingBackend, DrawingErrorKind};

pub type Rgba = [u8; 4];

/// plotters' own bitmap has no alpha channel, so its pictures could suit only one theme.
pub struct Canvas {
    size: [u32; 2],
    pixels: Vec<Rgba>,
}

/// Drawing replaces pixels instead of blending, which keeps pictures within a small palette.
pub struct Backend<'a>(&'a mut Canvas);

impl DrawingBackend for Backend<'_> {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        self.0.size.into()
    }

    fn ensure_prepared(&mut self) -> Result<(), DrawingErrorKind<Infallible>> {
        Ok(())
    }

    fn present(&mut self) -> Result<(), DrawingErrorKind<Infallible>> {
        Ok(())
    }

    fn draw_pixel(
        &mut self,
        (x, y): BackendCoord,
        color: BackendColor,
    ) -> Result<(), DrawingErrorKind<Infallible>> {
        // Strokes arrive antialiased. Hard edges compress far better, and the browser smooths them.
        if color.alpha >= 0.5 {
            self.0.fill([x, y], [x + 1, y + 1], BackendColor { alpha: 1.0, ..color });
        }
        Ok(())
    }

    /// Always filled, and without the right and bottom edges, so that neighbours tile.
    fn draw_rect<S: plotters_backend::BackendStyle>(
        &mut self,
        upper_left: BackendCoord,
        bottom_right: BackendCoord,
        style: &S,
        _fill: bool,
    ) -> Result<(), DrawingErrorKind<Infallible>> {
        self.0.fill(upper_left.into(), bottom_right.into(), style.color());
        Ok(())
    }
}

/// Draws shapes in pixel coordinates; whatever falls outside is clipped.
pub struct Pen<'a>(DrawingArea<Backend<'a>, Shift>);

impl Pen<'_> {
    pub fn rectangle(&self, x: std::ops::Range<i32>, y: std::ops::Range<i32>, color: Rgba) {
        let corners = [(x.start, y.start), (x.end, y.end)];
        // The backend cannot fail, here or below.
        let _ = self.0.draw(&plotters::element::Rectangle::new(corners, style(color)));
    }

    pub fn segment(&self, from: (i32, i32), to: (i32, i32), width: u32, color: Rgba) {
        let style = style(color).stroke_width(width);
        let _ = self.0.draw(&plotters::element::PathElement::new([from, to], style));
    }

    pub fn dot(&self, (x, y): (i32, i32), radius: i32, color: Rgba) {
        for dy in -radius..=radius {
            let dx = (radius * radius + radius - dy * dy).isqrt();
            self.rectangle(x - dx..x + dx + 1, y + dy..y + dy + 1, color);
        }
    }
}

fn style([r, g, b, a]: Rgba) -> plotters::style::ShapeStyle {
    plotters::style::Color::filled(&plotters::style::RGBAColor(r, g, b, f64::from(a) / 255.0))
}

impl Canvas {
    pub fn draw(size: [u32; 2], paint: impl FnOnce(&Pen)) -> Self {
        let size = size.map(|side| side.max(1));
        let mut canvas = Self { size, pixels: vec![[0; 4]; (size[0] * size[1]) as usize] };
        paint(&Pen(Backend(&mut canvas).into_drawing_area()));
        canvas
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
