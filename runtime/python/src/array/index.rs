//! Basic indexing: integers in range, slices, `None` and an ellipsis. The package does the rest,
//! and words every error.

use ferrax_runtime::ir::primitives::Slice;
use ferrax_runtime::ir::{Dim, Shape};
use pyo3::prelude::*;
use pyo3::types::{PyEllipsis, PyInt, PySlice, PyTuple};

use super::{Array, Wrapped};
use crate::context::current;
use crate::error::Outcome;
use crate::hooks::hook;

pub fn get<'py>(this: &Bound<'py, Array>, index: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
    let (py, array) = (this.py(), this.get().array()?);
    let entries = index
        .cast_exact::<PyTuple>()
        .map_or_else(|_| vec![index.clone()], |tuple| tuple.iter().collect());
    let Some((slice, shape)) = plan(array.shape(), &entries) else {
        return Ok(hook!(py, "index")?.call1((this, index))?);
    };
    let cx = current(py);
    let is_whole = slice.shape == *array.shape() && slice.steps.iter().all(|step| *step == 1);
    let part = if is_whole { array } else { cx.apply(slice, &[&array])? };
    Ok(Wrapped(cx.reshape(&part, shape)?).into_pyobject(py)?)
}

/// The slice to take, and the shape to give it.
fn plan(shape: &Shape, entries: &[Bound<'_, PyAny>]) -> Option<(Slice, Vec<Dim>)> {
    let is_ellipsis = |entry: &Bound<'_, PyAny>| entry.is_instance_of::<PyEllipsis>();
    let ellipses = entries.iter().filter(|entry| is_ellipsis(entry)).count();
    let skipped = shape
        .len()
        .checked_sub(entries.iter().filter(|entry| !entry.is_none()).count() - ellipses)?;
    let (mut starts, mut steps, mut sizes) =
        (vec![Dim::ZERO; shape.len()], vec![1; shape.len()], shape.to_vec());
    let (mut result, mut axis) = (Vec::new(), 0);
    for entry in entries {
        if entry.is_none() {
            result.push(Dim::ONE);
        } else if is_ellipsis(entry) && ellipses == 1 {
            result.extend_from_slice(&shape[axis..axis + skipped]);
            axis += skipped;
        } else {
            let length = shape.get(axis)?.fixed()? as isize;
            let (start, step, size) = if entry.is_exact_instance_of::<PyInt>() {
                let position =
                    entry.extract().ok().filter(|position| (-length..length).contains(position))?;
                (isize::rem_euclid(position, length), 1, 1)
            } else {
                let range = entry.cast_exact::<PySlice>().ok()?.indices(length).ok()?;
                result.push(range.slicelength.into());
                (
                    range.start.max(0),
                    if range.slicelength > 1 { range.step } else { 1 },
                    range.slicelength,
                )
            };
            (starts[axis], steps[axis], sizes[axis]) =
                (Dim::Fixed(start as i64), step as i64, size.into());
            axis += 1;
        }
    }
    result.extend_from_slice(&shape[axis..]);
    Some((Slice { starts, steps, shape: sizes.into() }, result))
}
