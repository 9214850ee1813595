//! Host memory in, `Summary` out.

mod block;
mod layout;
mod pool;
mod statistics;
mod tasks;

use crate::host::{Elements, HostArray, Source};
use crate::summary::Summary;
use crate::view::View;
use layout::Layout;
use statistics::Census;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot display {elements} elements as an array of shape {shape:?}")]
    ShapeMismatch { shape: Vec<usize>, elements: usize },
    #[error("the display was stopped")]
    Stopped,
}

/// How to go about reading an array.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub threads: usize,
    pub with_picture: bool,
    /// Asked on the calling thread between the pieces of a long pass.
    pub should_stop: &'a dyn Fn() -> bool,
}

impl Default for Reading<'_> {
    fn default() -> Self {
        Self { threads: 1, with_picture: true, should_stop: &|| false }
    }
}

/// Reduces an array in a few passes, and never copies it.
pub fn summarize(array: &HostArray<'_>, reading: &Reading<'_>) -> Result<Summary, Error> {
    let (elements, item_bytes) = array.elements.size();
    let shape = array.shape.to_vec();
    let Some(view) = View::new(&shape, array.placement, elements) else {
        return Err(Error::ShapeMismatch { shape, elements });
    };
    let any_order = view.in_memory_order();
    let wide_range = match array.elements {
        Elements::I64(values) => statistics::integer_range(values, &any_order, reading)?,
        Elements::U64(values) => statistics::integer_range(values, &any_order, reading)?,
        _ => None,
    };
    let source = Source::new(array.elements, view, wide_range);
    let any_order = source.with_view(any_order);
    let census = Census::take(&any_order, reading)?;
    let layout = (source.len() > 0).then(|| Layout::of(array.shape));
    let drawn = layout.as_ref().filter(|_| reading.with_picture);
    Ok(Summary {
        dtype_name: array.dtype_name.to_owned(),
        device: array.device.to_owned(),
        shape,
        bytes: source.len().saturating_mul(item_bytes),
        kind: array.elements.kind(),
        origin: source.origin,
        finite: statistics::finite(&any_order, &census, reading)?,
        nan: census.nan,
        positive_infinity: census.positive_infinity,
        negative_infinity: census.negative_infinity,
        corners: layout.as_ref().map(|layout| layout.corners(&source)),
        picture: drawn
            .map(|layout| pool::picture(&source, &census, layout, reading))
            .transpose()?,
    })
}
