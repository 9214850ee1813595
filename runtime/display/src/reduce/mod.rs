//! Host memory in, `Summary` out.

mod block;
mod layout;
mod pool;
mod statistics;
mod tasks;

use ferrax_ir::host::{Alone, Host};
use ferrax_ir::{Result, bail};

use crate::host::{Elements, HostArray, Source};
use crate::summary::Summary;
use crate::view::View;
use layout::Layout;
use statistics::Census;

/// How to go about reading an array.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// Shares a long pass among threads, and may stop it.
    pub host: &'a dyn Host,
    pub with_picture: bool,
}

impl Default for Reading<'_> {
    fn default() -> Self {
        Self { host: &Alone, with_picture: true }
    }
}

/// Reduces an array in a few passes, and never copies it.
pub fn summarize(array: &HostArray<'_>, reading: &Reading<'_>) -> Result<Summary> {
    let (elements, item_bytes) = array.elements.size();
    let shape = array.shape.to_vec();
    let Some(view) = View::new(&shape, array.placement, elements) else {
        bail!(Value, "cannot display {elements} elements as an array of shape {shape:?}.");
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
