//! Host memory in, `Summary` out.

mod block;
mod layout;
mod pool;
mod statistics;

use crate::host::{HostArray, Source, element_count};
use crate::summary::Summary;
use layout::Layout;
use statistics::Census;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot display {elements} elements as an array of shape {shape:?}")]
pub struct ShapeMismatch {
    pub shape: Vec<usize>,
    pub elements: usize,
}

/// Reduces an array in a few passes, with working memory that does not grow with it.
pub fn summarize(array: &HostArray<'_>) -> Result<Summary, ShapeMismatch> {
    let (elements, bytes) = array.elements.size();
    let shape = array.shape.to_vec();
    if element_count(&shape) != Some(elements) {
        return Err(ShapeMismatch { shape, elements });
    }
    let source = Source::new(array.elements);
    let census = Census::take(&source);
    let layout = (elements > 0).then(|| Layout::of(array.shape));
    Ok(Summary {
        dtype_name: array.dtype_name.to_owned(),
        device: array.device.to_owned(),
        shape,
        bytes,
        kind: array.elements.kind(),
        origin: source.origin,
        finite: statistics::finite(&source, &census),
        nan: census.nan,
        positive_infinity: census.positive_infinity,
        negative_infinity: census.negative_infinity,
        corners: layout.as_ref().map(|layout| layout.corners(array.elements)),
        picture: layout.map(|layout| pool::picture(&source, &census, &layout)),
    })
}
