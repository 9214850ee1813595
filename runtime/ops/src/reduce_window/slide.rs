//! Reduces sliding windows with any associative function, by combining shifted copies of the
//! operands. The elements of a window meet in row-major order, so the function need not commute.

use ferrax_ir::primitives::Combiner;
use ferrax_ir::{Array, Cx, Dim, Result};

use super::{ReduceWindow, result_shape};
use crate::window::{MOST_UNROLLED, Window, padded};

/// The windows that move over the padded operand as `windows` do over the operand.
pub fn unpadded(windows: &[Window]) -> Vec<Window> {
    let plain = |window: &Window| {
        let Window { stride, dilation, .. } = *window;
        Window { size: window.size.clone(), stride, dilation, ..Window::UNIT }
    };
    windows.iter().map(plain).collect()
}

/// Reduces `windows` along the last axes of `arrays`, which have one shape and are padded with
/// `fills`. It takes one axis at a time. The sizes of the windows must be fixed.
pub fn slide(
    cx: &Cx,
    combine: Combiner<'_>,
    arrays: &[Array],
    fills: &[Array],
    windows: &[Window],
) -> Result<Vec<Array>> {
    let (shape, pairs) =
        (result_shape(ReduceWindow::NAME, arrays[0].ty(), windows)?, arrays.iter().zip(fills));
    if shape.contains(&Dim::ZERO) {
        return pairs.map(|(x, _)| cx.zeros(&x.ty().with_shape(shape.clone()))).collect();
    }
    let mut arrays = pairs.map(|(x, fill)| padded(cx, x, fill, windows)).collect::<Result<_>>()?;
    for (axis, window) in (0..shape.len()).rev().zip(unpadded(windows).iter().rev()) {
        if window.size != Dim::ONE || window.stride > 1 {
            arrays = along(cx, combine, arrays, axis, window)?;
        }
    }
    Ok(arrays)
}

fn along(
    cx: &Cx,
    combine: Combiner<'_>,
    arrays: Vec<Array>,
    axis: usize,
    window: &Window,
) -> Result<Vec<Array>> {
    let Window { stride, dilation, .. } = *window;
    let size = window.size.require_fixed("this window of reduce_window")?;
    let shifted = |arrays: &[Array], tap: usize, count: &Dim, step: usize| -> Result<Vec<_>> {
        let start = Dim::from(tap * dilation);
        arrays.iter().map(|x| cx.slice_along(x, axis, &start, count, step as i64)).collect()
    };
    let length = &arrays[0].shape()[axis];
    let count = window.count(length);
    let seen = |tap| shifted(&arrays, tap, &count, stride);
    if size <= MOST_UNROLLED {
        return (1..size).try_fold(seen(0)?, |total, tap| combine(total, seen(tap)?));
    }
    // A long window is one of half as many pairs, and so takes a logarithmic number of passes. Where
    // all windows start at even places, only the pairs that do are needed.
    let is_aligned = dilation == 1 && (stride.is_multiple_of(2) || count == Dim::ONE);
    let (pairs, step, rest) = if is_aligned {
        let half = length.floor_divide(&Dim::Fixed(2)).expect("a positive divisor");
        (half, 2, Window { stride: stride.div_ceil(2), ..Window::UNIT })
    } else {
        (length - &dilation.into(), 1, Window { stride, dilation: 2 * dilation, ..Window::UNIT })
    };
    let pairs = combine(shifted(&arrays, 0, &pairs, step)?, shifted(&arrays, 1, &pairs, step)?)?;
    let totals = along(cx, combine, pairs, axis, &Window { size: (size / 2).into(), ..rest })?;
    let totals = shifted(&totals, 0, &count, 1)?;
    if size.is_multiple_of(2) { Ok(totals) } else { combine(totals, seen(size - 1)?) }
}
