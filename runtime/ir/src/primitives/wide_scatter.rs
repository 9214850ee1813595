//! Scatters that add or multiply 16-bit floats, rewritten so that they round once.
//!
//! In `bfloat16`, 256 + 1 is 256. So the totals are kept in `F32`: in a copy of the array if that
//! is about as large as the updates, and otherwise in a copy of the windows alone.

use super::{ADD, AND, Cumulative, EQ, GE, Gather, LE, SUB, Scatter, Sort};
use crate::{Array, Combine, Cx, DType, Dim, Result, Shape, Type};

/// Keeping the windows apart takes about this many passes over the updates,
const PASSES: usize = 4;
/// and sorting one position takes about as long as converting this many elements.
const SORT_COST: usize = 32;
/// Up to this many positions are compared in pairs, which unlike a sort fuses into a loop.
const MOST_PAIRED: usize = 64;

/// Windows that are one element thick along the indexed axes, in one list.
struct ScatterRows {
    updates: Array,
    indices: Vec<Array>,
}

fn windows(updates: &Type, index: &Type) -> usize {
    updates.shape.sizes()[..index.rank()].iter().product()
}

impl Scatter {
    /// Whether this scatter could round one element several times.
    pub(super) fn rounds_often(&self, operands: &[&Type]) -> bool {
        operands[0].dtype != operands[0].dtype.arithmetic()
            && matches!(self.combine, Some(Combine::Add | Combine::Mul))
            && !self.unique
            && operands[1].elements() > 0
            && windows(operands[1], operands[2]) > 1
    }

    pub(super) fn widened(&self, cx: &Cx, x: &[Array]) -> Result<Array> {
        let (array, updates) = (x[0].ty(), x[1].ty());
        let cost = (PASSES.saturating_mul(updates.elements()))
            .saturating_add(SORT_COST.saturating_mul(windows(updates, x[2].ty())));
        let updates = cx.convert(&x[1], DType::F32, false)?;
        if array.elements() > cost {
            return self.update_rows(cx, &x[0], self.rows(cx, array, &updates, &x[2..])?);
        }
        let start = cx.convert(&x[0], DType::F32, false)?;
        let scatter = Self { axes: self.axes.clone(), ..*self };
        cx.convert(&cx.indexed(scatter, &[&start, &updates], &x[2..])?, array.dtype, array.weak)
    }

    /// Cuts the windows up, so that any two are either the same or apart.
    fn rows(
        &self,
        cx: &Cx,
        array: &Type,
        updates: &Array,
        starts: &[Array],
    ) -> Result<ScatterRows> {
        let leading = starts[0].rank();
        let (listed, others): (Vec<_>, Vec<_>) = (0..updates.rank())
            .partition(|&axis| axis < leading || self.axes.contains(&(axis - leading)));
        let list: Shape = listed.iter().map(|&axis| updates.shape()[axis].clone()).collect();
        let mut indices = Vec::new();
        for (at, (&axis, start)) in (leading..).zip(self.axes.iter().zip(starts)) {
            let ones = vec![Dim::ONE; self.axes.len()];
            let mut index = cx.reshape(start, [&start.shape()[..], &ones].concat())?;
            if list[at] != Dim::ONE {
                index = cx.convert(&index, DType::I64, false)?;
                let last = cx.size(&(&array.shape[axis] - &list[at]), DType::I64)?;
                let above = cx.apply(&GE, &[&index, &index.scalar_like(0)])?;
                let fits = cx.apply(&AND, &[&above, &cx.apply(&LE, &[&index, &last])?])?;
                let within = cx.positions(&list[at], at, list.len())?;
                let moved = cx.apply(&ADD, &[&index, &cx.convert(&within, DType::I64, false)?])?;
                index = cx.select(&fits, &moved, &index.scalar_like(-1))?;
            }
            indices.push(cx.reshape(&cx.broadcast(&index, &list)?, vec![list.elements()])?);
        }
        let row = self.axes.iter().fold(array.shape.clone(), |row, &k| row.replaced(k, Dim::ONE));
        let updates = cx.permute(updates, [listed, others].concat())?;
        Ok(ScatterRows {
            updates: cx.reshape(&updates, row.inserted(0, list.elements()))?,
            indices,
        })
    }

    fn update_rows(&self, cx: &Cx, array: &Array, rows: ScatterRows) -> Result<Array> {
        let (ScatterRows { updates, indices }, leaders) = rows.with_leaders(cx)?;
        let read = Gather { axes: self.axes.clone(), window: vec![Dim::ONE; self.axes.len()] };
        let old = cx.convert(&cx.indexed(read, &[array], &indices)?, DType::F32, false)?;
        let collect = Self { axes: vec![0], ..*self };
        let totals = cx.apply(collect, &[&old, &cx.expand(&updates, 1)?, &leaders])?;
        let new = take(cx, &cx.convert(&totals, array.dtype(), array.ty().weak)?, &leaders)?;
        // `max(min(old, new), new)` replaces. A true replacement would cost a GPU the array's size,
        // to find each element's last writer. A NaN that was there is in the total too.
        [Combine::Min, Combine::Max].into_iter().try_fold(array.clone(), |array, combine| {
            let write = Self { axes: self.axes.clone(), combine: Some(combine), unique: false };
            cx.indexed(write, &[&array, &new], &indices)
        })
    }
}

impl ScatterRows {
    /// The rows, perhaps in another order, and for each the number of one that stands for all
    /// those at its place.
    fn with_leaders(self, cx: &Cx) -> Result<(Self, Array)> {
        let count = &self.updates.shape()[0];
        let numbers = cx.positions(count, 0, 1)?;
        let zero = numbers.scalar_like(0);
        if self.indices[0].ty().elements() <= MOST_PAIRED {
            let same = all_equal(cx, &self.indices, |index| cx.expand(index, 1))?;
            let leaders = cx.reduce(&cx.select(&same, &numbers, &zero)?, vec![1], Combine::Max)?;
            return Ok((self, leaders));
        }
        let sort = Sort { axis: 0, keys: self.indices.len() };
        let mut indices = cx.bind_all(sort, &[self.indices, vec![numbers.clone()]].concat())?;
        let order = indices.pop().expect("the numbers");
        let before = cx.apply(&SUB, &[&numbers, &numbers.scalar_like(1)])?;
        let repeats = all_equal(cx, &indices, |index| take(cx, index, &before))?;
        let running = Cumulative { combine: Combine::Max, axis: 0, reverse: false };
        let leaders = cx.apply(running, &[&cx.select(&repeats, &zero, &numbers)?])?;
        Ok((Self { updates: take(cx, &self.updates, &order)?, indices }, leaders))
    }
}

/// Where each of `indices` equals its `other`.
fn all_equal(cx: &Cx, indices: &[Array], other: impl Fn(&Array) -> Result<Array>) -> Result<Array> {
    indices.iter().try_fold(Array::literal(1, DType::Bool), |all, index| {
        cx.apply(&AND, &[&all, &cx.apply(&EQ, &[index, &other(index)?])?])
    })
}

/// `x[numbers]`, for one number to each row. Numbers are clamped.
fn take(cx: &Cx, x: &Array, numbers: &Array) -> Result<Array> {
    let rows = cx.apply(Gather { axes: vec![0], window: vec![Dim::ONE] }, &[x, numbers])?;
    cx.reshape(&rows, x.shape().clone())
}
