//! Solving triangular systems, as an operation with derivatives of every order.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use ferrax_ir::host::Host;
use ferrax_ir::primitives::{self, Iota, Opaque, Select};
use ferrax_ir::registry;
use ferrax_ir::transform::{Axis, Batched, Dual, Operand};
use ferrax_ir::{Array, Cx, DType, Result, Tangent, Type, Value, bail, ensure};

use crate::dense::{copy, whole};
use crate::elimination::{Triangle, solve};
use crate::scalar::Scalar;
use crate::small::{self, SMALL};
use crate::stack::{Run, for_each_run};
use crate::watch::Watch;
use crate::{bind, by_dtype, matrix_shape};

/// The `x` of `a x = b`, or of `aᵀ x = b`. Only one triangle of `a` is read.
#[derive(Clone, Copy)]
pub struct TriangularSolve {
    pub host: &'static dyn Host,
    pub lower: bool,
    pub transposed: bool,
    pub unit_diagonal: bool,
}

impl TriangularSolve {
    pub fn bind(self, cx: &Cx, a: &Array, b: &Array) -> Result<Array> {
        let (batch, m, n) = matrix_shape("triangular_solve", a.ty())?;
        let (b_batch, rows, _) = matrix_shape("triangular_solve", b.ty())?;
        ensure!(
            m == n && rows == n && batch == b_batch && a.dtype() == b.dtype(),
            Type,
            "triangular_solve needs arrays (..., n, n) and (..., n, k) of one dtype, but got {} and {}.",
            a.ty(),
            b.ty()
        );
        let results = vec![b.ty().with_weak(false)];
        Ok(bind(cx, Arc::new(self), results, &[a.clone(), b.clone()])?.swap_remove(0))
    }

    /// `a` with zeros wherever it is not read, transposed if it is read so.
    fn as_read(&self, cx: &Cx, a: &Array) -> Result<Array> {
        let last = a.rank() - 1;
        let index =
            |axis| cx.apply(Iota { dtype: DType::I32, shape: a.shape().clone(), axis }, &[]);
        let (near, far) = if self.lower { (last, last - 1) } else { (last - 1, last) };
        let compare = registry::build(if self.unit_diagonal { "lt" } else { "le" }, &[])?;
        let is_read = cx.apply(compare, &[&index(near)?, &index(far)?])?;
        let read = cx.apply(Select {}, &[&is_read, a, &a.scalar_like(0.0)])?;
        if self.transposed { cx.move_axis(&read, last, last - 1) } else { Ok(read) }
    }
}

fn solve_run<T: Scalar>(
    how: &TriangularSolve,
    [n, k]: [usize; 2],
    run: &Run<'_>,
    results: &mut [u8],
    watch: &Watch,
) -> Result<()> {
    let triangle = Triangle { lower: how.lower != how.transposed, unit: how.unit_diagonal };
    let results = cast_slice_mut::<_, T>(results);
    if n.max(k) <= SMALL {
        small::solve(run, [n, k], (triangle, how.transposed), results);
        return Ok(());
    }
    for (example, x) in results.chunks_exact_mut(n * k).enumerate() {
        let (a, mut x) = (run.input(0, example), whole(x, (n, k)));
        copy(x.view_mut(), run.input(1, example));
        solve(if how.transposed { a.t() } else { a }, triangle, x, watch)?;
    }
    Ok(())
}

impl Opaque for TriangularSolve {
    fn call(&self, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        let sizes = results[0].shape.sizes();
        let rank = sizes.len() - 2;
        let (n, k, solve) = (sizes[rank], sizes[rank + 1], by_dtype!(results[0].dtype, solve_run));
        let work = (n * (n + 32)).saturating_mul(k + 16).saturating_add(512);
        for_each_run(self.host, operands, results, rank, work, &|run, outputs, watch| {
            solve(self, [n, k], run, outputs[0], watch)
        })
    }

    fn jvp(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let (a, b) = (&operands[0], &operands[1]);
        let x = self.bind(cx, &a.primal, &b.primal)?;
        let from_a =
            a.tangent.as_ref().map(|t| cx.matmul(&self.as_read(cx, t)?, &x)).transpose()?;
        let change = match (&b.tangent, from_a) {
            (Some(from_b), Some(from_a)) => Some(cx.sub(from_b, &from_a)?),
            (None, Some(from_a)) => Some(cx.apply(&primitives::NEG, &[&from_a])?),
            (from_b, None) => from_b.clone(),
        };
        let tangent = change.map(|change| self.bind(cx, &a.primal, &change)).transpose()?;
        Ok(vec![Dual { primal: x, tangent }])
    }

    fn transpose(
        &self,
        cx: &Cx,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let Some(a) = operands[0].known() else {
            bail!(
                Unsupported,
                "cannot transpose triangular_solve, which is not linear in its matrix."
            )
        };
        let back = Self { transposed: !self.transposed, ..*self };
        Ok(vec![None, cotangents[0].as_ref().map(|x| back.bind(cx, a, x)).transpose()?])
    }

    /// Examples that share the matrix become more columns of one system.
    fn batch(&self, cx: &Cx, axis: &Axis, operands: &[Batched]) -> Result<Option<Vec<Batched>>> {
        let (a, b) = (&operands[0], &operands[1].array);
        if a.mapped {
            return Ok(None);
        }
        let last = a.array.rank() - 1;
        let moved = cx.move_axis(b, 0, last)?;
        let columns = &axis.size * &moved.shape()[last + 1];
        let joined = cx.reshape(&moved, moved.shape().without(&[last]).replaced(last, columns))?;
        let x = cx.reshape(&self.bind(cx, &a.array, &joined)?, moved.shape().clone())?;
        Ok(Some(vec![Batched::mapped(cx.move_axis(&x, last, 0)?)]))
    }
}
