//! What the operations on stacks of matrices share: their types, and the rules that are all alike.

use ferrax_ir::primitives::{Term, exactly};
use ferrax_ir::transform::{Axis, Batched, Dual, bind_spread};
use ferrax_ir::{Array, Cx, DType, Dim, Op, Result, Shape, Type, bail, ensure};

/// The type of a stack of matrices.
pub struct StackType<'a> {
    name: &'a str,
    ty: &'a Type,
    pub batch: &'a [Dim],
    pub rows: &'a Dim,
    pub columns: &'a Dim,
}

impl<'a> StackType<'a> {
    pub fn new(name: &'a str, ty: &'a Type) -> Result<Self> {
        let [batch @ .., rows, columns] = &ty.shape[..] else {
            bail!(Value, "{name} needs an array with at least two axes, but got {ty}.")
        };
        ensure!(
            matches!(ty.dtype, DType::F32 | DType::F64 | DType::C64 | DType::C128),
            Unsupported,
            "{name} needs single or double precision, but got {ty}.\n\
             Fix: convert with .astype(\"float32\")."
        );
        Ok(Self { name, ty, batch, rows, columns })
    }

    /// The only operand.
    pub fn only(name: &'a str, operands: &[&'a Type]) -> Result<Self> {
        Self::new(name, exactly::<1>(name, operands)?[0])
    }

    pub fn square(self) -> Result<Self> {
        let Self { name, ty, rows, columns, .. } = self;
        ensure!(rows == columns, Value, "{name} needs square matrices, but got {ty}.");
        Ok(self)
    }

    pub fn shorter_side(&self) -> Result<&'a Dim> {
        match (self.rows.at_most(self.columns), self.columns.at_most(self.rows)) {
            (true, _) => Ok(self.rows),
            (_, true) => Ok(self.columns),
            _ => bail!(Value, "{} must know which side of {} is longer.", self.name, self.ty),
        }
    }

    /// An array of these sizes for each matrix.
    pub fn each(&self, dtype: DType, sizes: &[&Dim]) -> Result<Type> {
        let shape: Shape = self.batch.iter().chain(sizes.iter().copied()).cloned().collect();
        shape.check().map(|()| Type::new(dtype, shape))
    }

    /// Likewise, with the matrices' own dtype.
    pub fn own(&self, sizes: &[&Dim]) -> Result<Type> {
        self.each(self.ty.dtype, sizes)
    }

    /// Likewise, with the dtype of their real parts.
    pub fn real(&self, sizes: &[&Dim]) -> Result<Type> {
        self.each(self.ty.dtype.parts().0, sizes)
    }

    pub fn whole(&self) -> Type {
        self.ty.with_weak(false)
    }

    /// Whether `b` has matrices that these can multiply from the left, if these are square.
    pub fn has_rows_of(&self, b: &Type) -> bool {
        let fits = |k| self.own(&[self.rows, k]).is_ok_and(|ty| ty.matches(b));
        b.shape.last().is_some_and(fits)
    }
}

/// The batching rule of an operation that takes any leading axes.
macro_rules! batches_as_a_stack {
    () => {
        fn batch(
            &self,
            cx: &ferrax_ir::Cx,
            op: &ferrax_ir::Op,
            axis: &ferrax_ir::transform::Axis,
            operands: &[ferrax_ir::transform::Batched],
        ) -> ferrax_ir::Result<Vec<ferrax_ir::transform::Batched>> {
            ferrax_ir::transform::bind_spread(cx, op.clone(), axis, operands)
        }
    };
}

/// The methods of an operation that the host runs, as this `Factorization`.
macro_rules! runs_as {
    (|$op:pat_param| $routine:expr) => {
        fn decomposes(&self, _: &ferrax_ir::Target, _: &[&ferrax_ir::Type]) -> bool {
            false
        }

        fn run(
            &self,
            host: &dyn ferrax_ir::host::Host,
            operands: Vec<ferrax_ir::Value>,
            results: &[ferrax_ir::Type],
        ) -> ferrax_ir::Result<Vec<ferrax_ir::Value>> {
            let $op = self;
            $routine.run(host, operands, results)
        }

        $crate::linalg::stack::batches_as_a_stack!();
    };
}

pub(super) use {batches_as_a_stack, runs_as};

/// The batching rule of a solver, whose second operand is the right-hand side. Examples that share
/// all the other operands become more columns of one system.
pub fn batch_systems(cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
    if operands.iter().enumerate().any(|(at, operand)| at != 1 && operand.mapped) {
        return bind_spread(cx, op.clone(), axis, operands);
    }
    let last = operands[0].rank() - 1;
    let moved = cx.move_axis(&operands[1].array, 0, last)?;
    let columns = &axis.size * &moved.shape()[last + 1];
    let joined = cx.reshape(&moved, moved.shape().without(&[last]).replaced(last, columns))?;
    let mut arrays: Vec<_> = operands.iter().map(|operand| &operand.array).collect();
    arrays[1] = &joined;
    let x = cx.reshape(&cx.apply(op.clone(), &arrays)?, moved.shape().clone())?;
    Ok(vec![Batched::mapped(cx.move_axis(&x, last, 0)?)])
}

/// Pairs the leading `results` with `tangents`. The others are constant.
pub fn duals(results: Vec<Array>, tangents: &[Term<'_>]) -> Result<Vec<Dual>> {
    let mut tangents = tangents.iter().map(|tangent| tangent.array());
    let pair = |primal| Ok(Dual { primal, tangent: tangents.next().transpose()? });
    results.into_iter().map(pair).collect()
}

pub fn no_derivative<T>(name: &str, fix: &str) -> Result<T> {
    bail!(Unsupported, "the factorization `{name}` has no derivative.\nFix: {fix}.")
}
