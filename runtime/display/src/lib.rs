//! Arrays as HTML with embedded PNG: plain data in, a string out.
//!
//! This crate never knows Python, Jupyter, devices or Programs, and it loads no font:
//! every label is HTML text. It has two layers, so that a device can supply the first itself.
//! [`summarize`] reduces host memory to a small [`Summary`], and [`summary_html`] renders one.
//!
//! ```
//! use ferrax_display::{HostArray, TypedSlice, array_html};
//!
//! let mut values: Vec<f32> = (0..600).map(|i| (i as f32 / 40.0).sin()).collect();
//! values[95] = f32::NAN;
//! let html = array_html(&HostArray {
//!     dtype_name: "float32",
//!     device: "cpu:0",
//!     shape: &[20, 30],
//!     elements: TypedSlice::F32(&values),
//!     placement: None,
//! });
//! assert!(html.unwrap().contains("<b>1 NaN</b> at [3, 5]"));
//! ```

mod array;
mod reduce;
mod render;
pub mod summary;
mod view;

pub use array::{HostArray, TypedSlice};
pub use reduce::{SummaryOptions, summarize};
pub use render::{key_html, sparkline_html, summary_html, symbol_html, values_html};
pub use summary::Summary;
pub use view::Placement;

/// Up to this many elements, the plain `repr` says more than a card.
const PLAIN_TEXT_ELEMENTS: usize = 16;

/// Whether an array of this shape is a scalar or tiny, and so gets no card.
pub fn stays_plain_text(shape: &[usize]) -> bool {
    array::element_count(shape).is_some_and(|count| (1..=PLAIN_TEXT_ELEMENTS).contains(&count))
}

/// The card of an array in host memory.
///
/// `None` means that the caller should show plain text: the array is a scalar or tiny, or its
/// elements do not fill its shape.
pub fn array_html(array: &HostArray<'_>) -> Option<String> {
    if stays_plain_text(array.shape) {
        return None;
    }
    summarize(array, &SummaryOptions::default()).ok().map(|summary| summary_html(&summary))
}
