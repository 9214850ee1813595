//! Contractions in which only one group of axes is long, and is made of several, as when a gate acts on
//! some of a state's qubits. A matrix product would have to gather those axes first. These become sums
//! of elementwise products, which read their operands as they lie.
//!
//! ```text
//! y = dot_general(g: c64[2,2], x: c64[2,2,2,2,2,2,2]), over axis 3 of x
//!     =>   y[i,a,b] = sum over j of g[i,j] * reshape(x, [8, 2, 8])[a,j,b]
//! ```

use ferrax_ir::{Array, Combine, Cx, Kinds, Result, Shape, Type};

use crate::DotDimensions;

/// The most elements in each of the two short groups. Beyond it, a product's kernel wins back its copies.
const MOST_SHORT: usize = 4;

/// Axes of the sum's terms that follow each other in both operands, as one.
#[derive(Clone, Copy)]
struct Run {
    size: usize,
    /// The last of them in each operand that has them.
    ends: [Option<usize>; 2],
}

/// The runs of a group of axes, less the axes of size 1.
fn runs(shapes: [&[usize]; 2], axes: impl Iterator<Item = [Option<usize>; 2]>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for ends in axes {
        let size = (0..2).find_map(|side| Some(shapes[side][ends[side]?])).unwrap_or(1);
        match runs.last_mut() {
            _ if size == 1 => {}
            Some(last) if last.ends.map(|end| Some(end? + 1)) == ends => {
                *last = Run { size: last.size * size, ends };
            }
            _ => runs.push(Run { size, ends }),
        }
    }
    runs
}

/// `None` if a matrix product suits the operands better.
pub fn contract(
    cx: &Cx,
    numbers: &DotDimensions,
    operands: &[Array],
    result: &Type,
) -> Result<Option<Array>> {
    let dtype = operands[0].dtype();
    let sizes = [0, 1].map(|side| operands[side].shape().sizes());
    let free = |side: usize| numbers.free(side, sizes[side].len()).collect::<Vec<_>>();
    let groups = [(0, free(0)), (1, free(1)), (0, numbers.contracting[0].clone())];
    let is_long = |(side, axes): &&(usize, Vec<usize>)| {
        axes.iter().map(|&axis| sizes[*side][axis]).product::<usize>() > MOST_SHORT
    };
    // A batch of images has three axes, and real products have quick kernels.
    let least_axes = if dtype.is(Kinds::COMPLEX) { 2 } else { 4 };
    let suits = dtype.is(Kinds::INEXACT)
        && (dtype.arithmetic(), result.dtype) == (dtype, dtype)
        && sizes.iter().all(|sizes| !sizes.contains(&0))
        && matches!(groups.iter().filter(is_long).collect::<Vec<_>>()[..],
            [(side, axes)] if axes.iter().filter(|&&axis| sizes[*side][axis] > 1).count() >= least_axes);
    if !suits {
        return Ok(None);
    }

    let shapes = [&sizes[0][..], &sizes[1][..]];
    let paired = |[left, right]: &[Vec<usize>; 2]| {
        runs(shapes, left.iter().zip(right).map(|(&a, &b)| [Some(a), Some(b)]))
    };
    let mut all = paired(&numbers.batch);
    all.extend(runs(shapes, groups[0].1.iter().map(|&axis| [Some(axis), None])));
    all.extend(runs(shapes, groups[1].1.iter().map(|&axis| [None, Some(axis)])));
    let kept = all.len();
    all.extend(paired(&numbers.contracting));

    let whole = Shape::of(&all.iter().map(|run| run.size).collect::<Vec<_>>());
    let spread = |side: usize| {
        let mut own: Vec<usize> =
            (0..all.len()).filter(|&at| all[at].ends[side].is_some()).collect();
        own.sort_by_key(|&at| all[at].ends[side]);
        let merged: Vec<usize> = own.iter().map(|&at| all[at].size).collect();
        let mut order: Vec<usize> = (0..own.len()).collect();
        order.sort_by_key(|&axis| own[axis]);
        let x = cx.permute(&cx.reshape(&operands[side], Shape::of(&merged))?, order)?;
        let size = |run: &Run| run.ends[side].map_or(1, |_| run.size);
        cx.broadcast(&cx.reshape(&x, Shape::of(&all.iter().map(size).collect::<Vec<_>>()))?, &whole)
    };
    let terms = cx.mul(&spread(0)?, &spread(1)?)?;
    let sums = cx.reduce(&terms, (kept..all.len()).collect(), Combine::Add)?;
    cx.reshape(&sums, result.shape.clone()).map(Some)
}
