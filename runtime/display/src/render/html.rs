//! Small pieces of markup. All of it passes JupyterLab's sanitizer, none sets a text colour, and
//! the spaces between elements keep it readable without CSS.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::canvas::{Canvas, Rgba};

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn faint(content: &str) -> String {
    format!(r#"<span style="opacity:0.65">{content}</span>"#)
}

pub fn caption(content: &str) -> String {
    format!(r#"<div style="font-size:11px;opacity:0.7">{content}</div>"#)
}

/// Items side by side, wrapping on a narrow page.
pub fn row(content: &str) -> String {
    format!(r#"<div style="display:flex;flex-wrap:wrap;gap:8px 24px">{content}</div>"#)
}

/// Items one above another, scrolling if the page is too narrow for them.
pub fn stack(content: &str) -> String {
    format!(
        "<div style=\"display:flex;flex-direction:column;gap:8px;max-width:100%\">{content}</div>"
    )
}

/// Words that only a reader without CSS needs, because layout says the same.
pub fn unstyled(content: &str) -> String {
    format!(r#"<span style="display:none">{content}</span>"#)
}

/// Labels at the left, middle and right of a picture.
pub fn axis([left, right]: &[String; 2], middle: &str) -> String {
    format!(
        "<div style=\"display:flex;justify-content:space-between;gap:8px;font-size:11px;\
         opacity:0.7\"><span>{left}</span>{}<span style=\"order:1\">{right}</span>{}\
         <span>{middle}</span></div>",
        unstyled(" to "),
        unstyled(", "),
    )
}

pub fn image(png: &[u8], [width, height]: [u32; 2], alt: &str) -> String {
    format!(
        "<img src=\"data:image/png;base64,{}\" width=\"{width}\" height=\"{height}\" \
         alt=\"{alt}\" style=\"vertical-align:middle;margin:0\">",
        STANDARD.encode(png)
    )
}

/// A small square of colour. It is a picture so that it outlives the loss of CSS.
pub fn swatch(color: Rgba, alt: &str) -> String {
    image(&Canvas::filled([1, 1], color).png(), [10, 10], alt)
}
