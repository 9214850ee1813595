//! Host memory in, `Summary` out.

mod block;
mod downsample;
mod layout;
mod statistics;
mod tasks;

use ferrax_ir::host::{Alone, Host};
use ferrax_ir::{Result, bail};

use crate::array::{ElementSource, HostArray, TypedSlice};
use crate::summary::Summary;
use crate::view::StridedView;
use layout::PictureLayout;
use statistics::FirstPass;

/// How to go about reading an array.
#[derive(Clone, Copy)]
pub struct SummaryOptions<'a> {
    /// Shares a long pass among threads, and may stop it.
    pub host: &'a dyn Host,
    pub with_picture: bool,
}

impl Default for SummaryOptions<'_> {
    fn default() -> Self {
        Self { host: &Alone, with_picture: true }
    }
}

/// Reduces an array in a few passes, and never copies it.
pub fn summarize(array: &HostArray<'_>, options: &SummaryOptions<'_>) -> Result<Summary> {
    let (elements, item_bytes) = array.elements.size();
    let shape = array.shape.to_vec();
    let Some(view) = StridedView::new(&shape, array.placement, elements) else {
        bail!(Value, "cannot display {elements} elements as an array of shape {shape:?}.");
    };
    let any_order = view.in_memory_order();
    let wide_range = match array.elements {
        TypedSlice::I64(values) => statistics::integer_range(values, &any_order, options)?,
        TypedSlice::U64(values) => statistics::integer_range(values, &any_order, options)?,
        _ => None,
    };
    let source = ElementSource::new(array.elements, view, wide_range);
    let any_order = source.with_view(any_order);
    let first_pass = FirstPass::take(&any_order, options)?;
    let layout = (source.len() > 0).then(|| PictureLayout::of(array.shape));
    let drawn = layout.as_ref().filter(|_| options.with_picture);
    Ok(Summary {
        dtype_name: array.dtype_name.to_owned(),
        device: array.device.to_owned(),
        shape,
        bytes: source.len().saturating_mul(item_bytes),
        kind: array.elements.kind(),
        origin: source.origin,
        finite: statistics::finite(&any_order, &first_pass, options)?,
        nan: first_pass.nan,
        positive_infinity: first_pass.positive_infinity,
        negative_infinity: first_pass.negative_infinity,
        corners: layout.as_ref().map(|layout| layout.corners(&source)),
        picture: drawn
            .map(|layout| downsample::picture(&source, &first_pass, layout, options))
            .transpose()?,
    })
}
