//! Solves each triangular system of a stack.

use bytemuck::cast_slice_mut;
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Result, Type, Value};

use crate::by_dtype;
use crate::dense::{copy, whole};
use crate::scalar::Scalar;
use crate::small::{self, SMALL};
use crate::stack::{Run, for_each_run};
use crate::triangular::{Triangle, solve};
use crate::watch::Watch;

/// Of `a` and `b`: the `x` of `a x = b`, or of `aᵀ x = b`. Only the `stored` triangle of `a` is read.
pub fn triangular_solve(
    host: &dyn Host,
    stored: Triangle,
    transposed: bool,
    operands: Vec<Value>,
    results: &[Type],
) -> Result<Vec<Value>> {
    let triangle = Triangle { lower: stored.lower != transposed, ..stored };
    let sizes = results[0].shape.sizes();
    let rank = sizes.len() - 2;
    let (n, k, solve) = (sizes[rank], sizes[rank + 1], by_dtype!(results[0].dtype, solve_run));
    let work = (n * (n + 32)).saturating_mul(k + 16).saturating_add(512);
    for_each_run(host, operands, results, rank, work, &|run, outputs, watch| {
        solve((triangle, transposed), [n, k], run, outputs[0], watch)
    })
}

fn solve_run<T: Scalar>(
    (triangle, transposed): (Triangle, bool),
    [n, k]: [usize; 2],
    run: &Run<'_>,
    results: &mut [u8],
    watch: &Watch,
) -> Result<()> {
    let results = cast_slice_mut::<_, T>(results);
    if n.max(k) <= SMALL {
        small::solve(run, [n, k], (triangle, transposed), results);
        return Ok(());
    }
    for (example, x) in results.chunks_exact_mut(n * k).enumerate() {
        let (a, mut x) = (run.input(0, example), whole(x, (n, k)));
        copy(x.view_mut(), run.input(1, example));
        solve(if transposed { a.t() } else { a }, triangle, x, watch)?;
    }
    Ok(())
}
