//! A sparse matrix times a dense one: a gather and a scatter, which the CPU does in one pass.

use ferrax_ir::host::Host;
use ferrax_ir::primitives::{
    AND, Cumulative, GE, Gather, LT, Scatter, all_weak, check_same_dtype, exactly, index_dtype,
    only,
};
use ferrax_ir::transform::{Axis, Batched, Dual, Operand, vmap};
use ferrax_ir::{
    Array, Combine, Cx, DType, Dim, Label, Op, Primitive, Result, Shape, Tangent, Target, Type,
    Value, ensure, not_linear, primitive,
};
use ferrax_linalg::{SparseFormat, sparse_product};

/// Up to this many multiplications, fusing with its neighbours gains more than the routine does.
const MOST_FUSED: usize = 512;

primitive! {
    /// Operands: the values, rows and columns of a matrix of `height` rows, and a dense matrix.
    /// A negative index counts from the end. An entry that is out of range counts as absent.
    SparseMatmul("sparse_matmul") { format: SparseFormat, height: Dim }
}

/// The row and the column of each entry, and whether both are in range, as a column of flags.
struct Places {
    rows: Array,
    columns: Array,
    inside: Array,
}

impl SparseMatmul {
    /// `depth` is the number of the sparse matrix's columns.
    fn places(&self, cx: &Cx, rows: &Array, columns: &Array, depth: &Dim) -> Result<Places> {
        let (rows, columns) = match self.format {
            SparseFormat::Coo => (rows.clone(), columns.clone()),
            SparseFormat::Csr => (expand(cx, rows, columns)?, columns.clone()),
            SparseFormat::Csc => (rows.clone(), expand(cx, columns, rows)?),
        };
        let (rows, has_row) = wrap(cx, &rows, &self.height)?;
        let (columns, has_column) = wrap(cx, &columns, depth)?;
        let inside = cx.expand(&cx.apply(&AND, &[&has_row, &has_column])?, 1)?;
        Ok(Places { rows, columns, inside })
    }

    fn formula(&self, cx: &Cx, operands: &[Array]) -> Result<Vec<Array>> {
        let (data, x) = (&operands[0], &operands[3]);
        let Places { rows, columns, inside } =
            self.places(cx, &operands[1], &operands[2], &x.shape()[0])?;
        let terms = cx.mul(
            &cx.masked(&inside, &cx.expand(data, 1)?)?,
            &cx.masked(&inside, &take_rows(cx, x, columns)?)?,
        )?;
        let zeros = cx.zeros(&terms.ty().with_shape(x.shape().replaced(0, self.height.clone())))?;
        Ok(vec![add_rows(cx, &zeros, &terms, rows)?])
    }
}

fn take_rows(cx: &Cx, x: &Array, rows: Array) -> Result<Array> {
    let taken = cx.indexed(Gather { axes: vec![0], window: vec![Dim::ONE] }, &[x], &[rows])?;
    cx.reshape(&taken, taken.shape().without(&[1]))
}

fn add_rows(cx: &Cx, x: &Array, updates: &Array, rows: Array) -> Result<Array> {
    let scatter = Scatter { axes: vec![0], combine: Some(Combine::Add), unique: false };
    cx.indexed(scatter, &[x, &cx.expand(updates, 1)?], &[rows])
}

/// The line of each of the `entries`, from the offsets of the lines.
fn expand(cx: &Cx, offsets: &Array, entries: &Array) -> Result<Array> {
    let ends = cx.slice_along(offsets, 0, &Dim::ONE, &(&offsets.shape()[0] - &Dim::ONE), 1)?;
    let ones = cx.broadcast(&ends.scalar_like(1), ends.shape())?;
    let counts = add_rows(cx, &cx.zeros(entries.ty())?, &ones, ends)?;
    cx.apply(Cumulative { combine: Combine::Add, axis: 0, reverse: false }, &[&counts])
}

/// Indices counted from the front, and whether they are in range.
fn wrap(cx: &Cx, indices: &Array, size: &Dim) -> Result<(Array, Array)> {
    let (zero, size) = (indices.scalar_like(0), cx.size(size, DType::I32)?);
    let is_negative = cx.apply(&LT, &[indices, &zero])?;
    let wrapped = cx.select(&is_negative, &cx.add(indices, &size)?, indices)?;
    let bounds = [&cx.apply(&GE, &[&wrapped, &zero])?, &cx.apply(&LT, &[&wrapped, &size])?];
    let inside = cx.apply(&AND, &bounds)?;
    Ok((wrapped, inside))
}

impl Primitive for SparseMatmul {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [data, rows, columns, x] = exactly(Self::NAME, operands)?;
        check_same_dtype(Self::NAME, &[data, x])?;
        ensure!(
            matches!(x.dtype, DType::F32 | DType::F64 | DType::C64 | DType::C128)
                && (data.rank(), x.rank()) == (1, 2),
            Type,
            "sparse_matmul needs a vector and a matrix in single or double precision, but got \
             {data} and {x}."
        );
        let shape = x.shape.replaced(0, self.height.clone());
        shape.check()?;
        let (count, depth) = (&data.shape[0], &x.shape[0]);
        let is_list = |list: &Type, format, lines: &Dim| {
            let length = if self.format == format { lines + &Dim::ONE } else { count.clone() };
            list.dtype == DType::I32 && *list.shape == [length]
        };
        let is_counted =
            |size: &Dim| Dim::ONE.may_be_at_most(size) && index_dtype(size) == DType::I32;
        ensure!(
            [count, depth, &self.height].into_iter().all(is_counted)
                && Dim::ONE.may_be_at_most(&x.shape[1])
                && is_list(rows, SparseFormat::Csr, &self.height)
                && is_list(columns, SparseFormat::Csc, depth),
            Type,
            "sparse_matmul cannot multiply {x} by a matrix of {} rows that has the values {data}, \
             the rows {rows} and the columns {columns}.",
            self.height
        );
        Ok(vec![x.with_shape(shape).with_weak(all_weak(&[data, x]))])
    }

    fn decomposes(&self, target: &Target, operands: &[&Type]) -> bool {
        let work = operands[0].elements().saturating_mul(operands[3].shape.sizes()[1]);
        // A device that has teams of threads is not the host.
        target.teams.is_some() || work <= MOST_FUSED
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        self.formula(cx, operands)
    }

    fn run(&self, host: &dyn Host, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        Ok(vec![sparse_product(host, self.format, operands, &results[0])?])
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        let term = |varied: usize| {
            let mut factors: Vec<_> = operands.iter().map(|x| &x.primal).collect();
            factors[varied] = operands[varied].tangent.as_ref()?;
            Some(cx.apply(op.clone(), &factors))
        };
        cx.add_tangents(term(0).transpose()?, term(3).transpose()?)
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let known: Vec<_> = operands.iter().map(Operand::known).collect();
        let (cotangent, depth) = (only(cotangents), &operands[3].ty().shape[0]);
        match known[..] {
            [Some(data), Some(rows), Some(columns), None] => {
                let format = match self.format {
                    SparseFormat::Coo => SparseFormat::Coo,
                    SparseFormat::Csr => SparseFormat::Csc,
                    SparseFormat::Csc => SparseFormat::Csr,
                };
                let transposed = Self { format, height: depth.clone() };
                let pulled = cx.apply(transposed, &[data, columns, rows, cotangent])?;
                Ok(vec![None, None, None, Some(pulled)])
            }
            [None, Some(rows), Some(columns), Some(x)] => {
                let Places { rows, columns, inside } = self.places(cx, rows, columns, depth)?;
                let terms = cx.mul(
                    &cx.masked(&inside, &take_rows(cx, cotangent, rows)?)?,
                    &cx.masked(&inside, &take_rows(cx, x, columns)?)?,
                )?;
                Ok(vec![Some(cx.reduce(&terms, vec![1], Combine::Add)?), None, None, None])
            }
            _ => not_linear(Self::NAME),
        }
    }

    /// Examples that share the sparse matrix become more columns of the dense one.
    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        if operands[..3].iter().any(|x| x.mapped) || axis.size.fixed().is_none_or(|size| size == 0)
        {
            let formula = |cx: &Cx, arrays: Vec<Array>| self.formula(cx, &arrays);
            return vmap(cx, Label::internal(), axis, operands.to_vec(), formula);
        }
        let x = cx.move_axis(&operands[3].array, 0, 1)?;
        let (depth, others) = (x.shape()[0].clone(), Shape::from(&x.shape()[1..]));
        let wide = cx.reshape(&x, vec![depth, others.elements()])?;
        let [data, rows, columns] = [0, 1, 2].map(|at| &operands[at].array);
        let product = cx.apply(op.clone(), &[data, rows, columns, &wide])?;
        let product = cx.reshape(&product, others.inserted(0, self.height.clone()))?;
        Ok(vec![Batched::mapped(cx.move_axis(&product, 1, 0)?)])
    }
}
