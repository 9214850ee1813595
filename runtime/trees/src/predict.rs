//! Predicting from a table.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use ferrax_ir::host::Host;
use ferrax_ir::{DType, Device, Dim, Result, Shape, Type, Value, bail, ensure, joined, row_major};

use crate::engine::{Job, Rows, Sparse};
use crate::{Dense, Forest, Link};

/// Its operands are a table and, optionally, float32 margins to start from.
///
/// A dense table is one array `(rows.., features)` of float32 or float64, in which NaN is missing.
/// A sparse one is compressed rows: float32 values, their int32 features, and the int64 start of
/// each row followed by the end of the last.
///
/// Margins and predictions have the shape `(rows..)`, with one more axis if a row has several.
#[derive(Clone)]
pub struct Predict {
    pub forest: Arc<Forest>,
    /// [`Link::Identity`] gives margins.
    pub link: Link,
    pub is_sparse: bool,
    pub trees: Range<usize>,
}

fn per_row(rows: &[Dim], count: usize) -> Type {
    let shape: Shape = rows.iter().cloned().chain((count > 1).then(|| count.into())).collect();
    Type::new(DType::F32, shape)
}

fn elements<T: bytemuck::Pod>(value: &Value) -> &[T] {
    match value.as_bytes().expect("a dense array") {
        [] => &[],
        bytes => bytemuck::cast_slice(bytes),
    }
}

impl Predict {
    /// With the rounds `begin..end`. An `end` of 0 means through the last.
    pub fn new(forest: Arc<Forest>, begin: usize, end: usize) -> Result<Self> {
        let (trees, link) = (forest.trees_of(begin, end)?, forest.link);
        Ok(Self { forest, link, is_sparse: false, trees })
    }

    /// Roughly, the scalar operations for each row.
    pub fn work(&self) -> u64 {
        self.forest.engine.work(&self.trees)
    }

    /// How many of the operands are the table.
    pub fn table_operands(&self) -> usize {
        if self.is_sparse { 3 } else { 1 }
    }

    fn check_width(&self, width: &Dim) -> Result<()> {
        let features = self.forest.schema.features;
        ensure!(
            width.fixed() == Some(features),
            Value,
            "the model takes {features} columns, but got {width}.\n\
             Fix: pass the columns that it was trained on, in that order."
        );
        Ok(())
    }

    /// Checks the operands, and gives the type of the result.
    pub fn infer(&self, operands: &[&Type]) -> Result<Type> {
        let (trees, count) = (&self.trees, self.forest.trees().len());
        let exist = trees.start <= trees.end && trees.end <= count;
        ensure!(exist, Value, "a forest of {count} trees does not have the trees {trees:?}.");
        let wrong = || bail!(Type, "a forest cannot predict from ({}).", joined(operands, ", "));
        let (rows, margins) = match (self.is_sparse, operands) {
            (false, [x, margins @ ..]) if matches!(x.dtype, DType::F32 | DType::F64) => {
                let Some((width, rows)) = x.shape.split_last() else { return wrong() };
                self.check_width(width)?;
                (rows.to_vec(), margins)
            }
            (true, [values, features, starts, margins @ ..])
                if [values, features, starts].map(|ty| (ty.dtype, ty.rank()))
                    == [(DType::F32, 1), (DType::I32, 1), (DType::I64, 1)]
                    && values.shape == features.shape =>
            {
                let Some(count @ 1..) = starts.shape[0].fixed() else { return wrong() };
                (vec![(count - 1).into()], margins)
            }
            _ => return wrong(),
        };
        let outputs = self.forest.outputs();
        match margins {
            [] => {}
            [given] => {
                let needed = per_row(&rows, outputs);
                ensure!(
                    given.matches(&needed),
                    Value,
                    "base_margin must be {needed}, with a margin for each row and output, but is {given}."
                );
            }
            _ => return wrong(),
        }
        let result = per_row(&rows, self.link.width(outputs));
        result.shape.check().map(|()| result)
    }

    pub fn run(&self, host: &dyn Host, operands: &[Value]) -> Result<Value> {
        let ty = self.infer(&operands.iter().map(Value::ty).collect::<Vec<_>>())?;
        let dense = |value: &Value| host.dense(value.clone());
        let margins = operands.get(self.table_operands()).map(dense).transpose()?;
        let margins = margins.as_ref().map(elements);
        let (x, width) = (&operands[0], self.forest.schema.features);
        if self.is_sparse {
            let [values, features, starts] =
                [dense(x)?, dense(&operands[1])?, dense(&operands[2])?];
            let (values, features, starts) =
                (elements(&values), elements(&features), elements(&starts));
            return self.fill(
                host,
                ty,
                Rows::Sparse(Sparse { values, features, starts, width }),
                margins,
            );
        }
        let (x, strides) = match x.ty().rank() == 2 && x.device() == Device::Cpu {
            true => (x.clone(), x.strides()),
            false => (dense(x)?, row_major(&[0, width])),
        };
        let (dtype, sizes) = (x.ty().dtype, x.ty().shape.sizes());
        let shape = [sizes[..sizes.len() - 1].iter().product(), width];
        let strides = [strides[0], strides[1]].map(|stride| stride * dtype.bytes() as isize);
        // SAFETY: these are the elements of `x`, which is on the host and outlives the call.
        let table = unsafe { Dense::new(x.address(), dtype == DType::F64, shape, strides) };
        self.fill(host, ty, Rows::Dense(table), margins)
    }

    /// Like [`run`](Self::run), from memory that is not an array of ours.
    pub fn run_in_place(&self, host: &dyn Host, table: Dense<'_>) -> Result<Value> {
        self.check_width(&table.shape[1].into())?;
        let ty = per_row(&[table.shape[0].into()], self.link.width(self.forest.outputs()));
        ty.shape.check()?;
        self.fill(host, ty, Rows::Dense(table), None)
    }

    fn fill(
        &self,
        host: &dyn Host,
        ty: Type,
        rows: Rows<'_>,
        margins: Option<&[f32]>,
    ) -> Result<Value> {
        let buffer = host.allocate(ty.bytes())?;
        if ty.elements() > 0 {
            let start = buffer.address().cast::<MaybeUninit<f32>>();
            // SAFETY: the buffer is new and aligned, and has room for these elements.
            let out = unsafe { std::slice::from_raw_parts_mut(start, ty.elements()) };
            let (forest, trees) = (&*self.forest, self.trees.clone());
            Job { forest, trees, link: self.link, rows, margins }.run(host, out)?;
        }
        // SAFETY: a job that succeeds has written every prediction.
        Ok(Value::dense(ty, unsafe { buffer.assume_init() }))
    }
}
