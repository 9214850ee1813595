//! Attention within one block, which stores the block's scores.
//!
//! All arrays have the same leading axes, or a size of 1 for any of them. Then come
//! `[queries, features]`, `[keys, features]` or `[queries, keys]`.

use ferrax_ir::primitives::{ABS, AND, EQ, EXP, LOG, MAX, StopGradient};
use ferrax_ir::{Array, Combine, Cx, DType, Dim, Precision, Result};

use crate::{DotDimensions, DotGeneral};

/// The score of a masked key. It is finite, so that a query which sees nothing gets no NaN.
pub const MASKED: f64 = -0.7 * f32::MAX as f64;

pub struct Formula {
    pub precision: Option<Precision>,
    pub return_residual: bool,
    /// Whether the last operand takes the place of [`MASKED`].
    pub takes_fill: bool,
    /// The masks that come from positions.
    pub masks: Vec<Array>,
    /// How many keys there are, in the block and outside it. Those outside are all masked.
    pub all_keys: usize,
    /// Whether the value is followed by its mean over all keys, for queries that see none.
    pub takes_mean: bool,
    /// Whether the result is divided by the weights' total, and not each weight. That saves a pass,
    /// but would cost a derivative one more product.
    pub divides_last: bool,
}

impl Formula {
    pub fn apply(&self, cx: &Cx, operands: &[Array]) -> Result<Vec<Array>> {
        let (query, key, value) = (&operands[0], &operands[1], &operands[2]);
        let (mean, rest) = operands[3..].split_at(usize::from(self.takes_mean));
        let (dtype, last) = (query.dtype(), query.rank() - 1);
        let wide = dtype.arithmetic();
        let widened = |x: &Array| cx.convert(x, wide, false);
        let number = |x: f64| Array::literal(x, wide);
        let of_rows = |x: &Array, combine| cx.expand(&cx.reduce(x, vec![last], combine)?, last);

        let (rest, fill) = rest.split_at(rest.len() - usize::from(self.takes_fill));
        let fill = fill.first().map_or(Ok(number(MASKED)), widened)?;

        let mut scores = cx.mul(&self.product(cx, query, key, last, wide)?, &widened(&rest[0])?)?;
        let mut visible: Option<Array> = None;
        for x in rest[1..].iter().chain(&self.masks) {
            match (x.dtype(), &visible) {
                (DType::Bool, Some(so_far)) => visible = Some(cx.apply(&AND, &[so_far, x])?),
                (DType::Bool, None) => visible = Some(x.clone()),
                _ => scores = cx.add(&scores, &widened(x)?)?,
            }
        }
        if let Some(visible) = visible {
            scores = cx.select(&visible, &scores, &fill)?;
        }

        let outside = self.all_keys - key.shape().sizes()[last - 1];
        let mean = mean.first().filter(|_| outside > 0);
        let mut peak = of_rows(&cx.apply(StopGradient {}, &[&scores])?, Combine::Max)?;
        if mean.is_some() {
            peak = cx.apply(&MAX, &[&peak, &fill])?;
        }
        let weight = |score: &Array| cx.apply(&EXP, &[&cx.sub(score, &peak)?]);
        let mut weights = weight(&scores)?;
        let mut total = of_rows(&weights, Combine::Add)?;
        // A masked key weighs nothing, unless its query sees no better one. Then every key gets that
        // weight by way of the mean, and those in the block the rest of theirs.
        let mut from_mean = None;
        if let Some(mean) = mean {
            let least = weight(&fill)?;
            total = cx.add(&total, &cx.mul(&least, &number(outside as f64))?)?;
            weights = cx.sub(&weights, &least)?;
            from_mean = Some((cx.mul(&least, &number(self.all_keys as f64))?, mean));
        }
        let share = cx.div(&number(1.0), &total)?;
        let average = |weights: &Array| {
            self.product(cx, &cx.convert(weights, dtype, false)?, value, last - 1, wide)
        };
        let mut result = if self.divides_last {
            cx.mul(&average(&weights)?, &share)?
        } else {
            average(&cx.mul(&weights, &share)?)?
        };
        if let Some((weight, mean)) = from_mean {
            result = cx.add(&result, &cx.mul(&cx.mul(&weight, &share)?, mean)?)?;
        }
        let result = cx.convert(&result, dtype, false)?;
        if !self.return_residual {
            return Ok(vec![result]);
        }
        let is_infinite = cx.apply(&EQ, &[&cx.apply(&ABS, &[&peak])?, &number(f64::INFINITY)])?;
        let residual =
            cx.select(&is_infinite, &peak, &cx.add(&peak, &cx.apply(&LOG, &[&total])?)?)?;
        Ok(vec![result, cx.apply(StopGradient {}, &[&cx.convert(&residual, dtype, false)?])?])
    }

    /// Contracts the last axis of `a` with `axis` of `b`. Where several heads or examples share a
    /// matrix of `b`, their rows make one product.
    fn product(&self, cx: &Cx, a: &Array, b: &Array, axis: usize, dtype: DType) -> Result<Array> {
        let leading = a.rank() - 2;
        let (shared, own): (Vec<_>, Vec<_>) =
            (0..leading).partition(|at| b.shape()[*at] == Dim::ONE);
        let dot = DotGeneral {
            dimension_numbers: DotDimensions {
                contracting: [vec![leading + 1], vec![axis - shared.len()]],
                batch: [own.clone(), (0..own.len()).collect()],
            },
            precision: self.precision,
            preferred_element_type: (dtype != a.dtype()).then_some(dtype),
        };
        let product = cx.apply(dot, &[a, &cx.reshape(b, b.shape().without(&shared))?])?;
        cx.unpermute(&product, &[own, shared, vec![leading, leading + 1]].concat())
    }
}
