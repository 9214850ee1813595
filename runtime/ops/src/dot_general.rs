//! Contraction of two arrays, which becomes one stack of matrix products.
//!
//! ```text
//! c: f32[2,3,5] = dot_general(a: f32[2,3,4], b: f32[5,4])
//!     =>   reshape(matmul(reshape(a, [6, 4]), transpose(b)), [2, 3, 5])
//! ```

use ferrax_ir::placement::Link;
use ferrax_ir::primitives::{
    Matmul, all_weak, check_kind, check_same_dtype, exactly, only, shifted,
};
use ferrax_ir::transform::{Axis, Batched, Dual, Operand};
use ferrax_ir::{
    Array, Cx, DType, Dim, Field, Kinds, Op, Param, Precision, Primitive, Recognizer, Result,
    Shape, Tangent, Target, Type, ensure, not_linear, primitive, promote,
};

use crate::small_factor;

use crate::repeated::group_repeats;

/// A product with fewer columns than this leaves part of each vector unused.
const LEAST_COLUMNS: usize = 8;

/// Axes of the left operand and of the right one, which pair up in order.
#[derive(Clone)]
pub struct DotDimensions {
    pub contracting: [Vec<usize>; 2],
    pub batch: [Vec<usize>; 2],
}

impl DotDimensions {
    /// Those of `[batch.., m, k]` times `[batch.., k, n]`.
    pub fn of_matrices(rank: usize) -> Self {
        let batch: Vec<_> = (0..rank - 2).collect();
        Self { contracting: [vec![rank - 1], vec![rank - 2]], batch: [batch.clone(), batch] }
    }

    /// The axes of one operand that the other has no partner for.
    pub fn free(&self, side: usize, rank: usize) -> impl Iterator<Item = usize> {
        let (contracting, batch) = (&self.contracting[side], &self.batch[side]);
        (0..rank).filter(|axis| !contracting.contains(axis) && !batch.contains(axis))
    }

    fn swapped(mut self) -> Self {
        self.contracting.reverse();
        self.batch.reverse();
        self
    }
}

impl Field for DotDimensions {
    fn to_param(&self) -> Param {
        Param::List(vec![self.contracting.to_param(), self.batch.to_param()])
    }

    fn from_param(param: &Param) -> Option<Self> {
        let [contracting, batch] = Field::from_param(param)?;
        Some(Self { contracting, batch })
    }
}

primitive! {
    /// Sums products over the contracting axes. The result has the batch axes, then the free axes
    /// of the left operand, then those of the right. On bools, it is an "or" of "and"s.
    DotGeneral("dot_general") {
        dimension_numbers: DotDimensions,
        precision: Option<Precision> = None,
        /// The dtype of the products and the result, if it is wider than the operands'.
        preferred_element_type: Option<DType> = None,
    }
}

impl DotGeneral {
    /// A product in the operands' own dtype.
    pub fn new(dimension_numbers: DotDimensions, precision: Option<Precision>) -> Self {
        Self { dimension_numbers, precision, preferred_element_type: None }
    }

    /// One operand as a stack of matrices: `[batch.., free, contracting]` for the left, and
    /// `[batch.., contracting, free]` for the right.
    ///
    /// Merging axes may take a copy. The group that holds the operand's last axis stays last in it,
    /// so the copy moves whole rows, and the backward pass finds the same one.
    fn as_matrices(&self, cx: &Cx, x: &Array, side: usize) -> Result<Array> {
        let numbers = &self.dimension_numbers;
        let (batch, free) = (&numbers.batch[side], numbers.free(side, x.rank()).collect());
        let mut groups = [&free, &numbers.contracting[side]];
        groups.rotate_left(side);
        let [rows, columns] = groups.map(|axes| axes.iter().max());
        let is_flipped = columns.is_some() && rows > columns;
        groups.rotate_left(usize::from(is_flipped));
        let size = |axes: &Vec<usize>| elements_along(x.shape(), axes);
        let shape: Shape = sizes_along(x.shape(), batch).chain(groups.map(size)).collect();
        let merged =
            cx.reshape(&cx.permute(x, [&batch[..], groups[0], groups[1]].concat())?, shape)?;
        if is_flipped { cx.move_axis(&merged, batch.len(), batch.len() + 1) } else { Ok(merged) }
    }
}

fn sizes_along(shape: &Shape, axes: &[usize]) -> impl Iterator<Item = Dim> {
    axes.iter().map(|axis| shape[*axis].clone())
}

fn elements_along(shape: &Shape, axes: &[usize]) -> Dim {
    sizes_along(shape, axes).collect::<Shape>().elements()
}

/// The type of a sum of products of `operands`, which have one dtype.
pub fn product_type(
    name: &str,
    operands: &[&Type],
    preferred: Option<DType>,
    shape: Shape,
) -> Result<Type> {
    let (own, dtype) = (operands[0].dtype, preferred.unwrap_or(operands[0].dtype));
    // Any wider float holds an 8-bit one, though it is never promoted.
    let is_widened = own.float8().is_some() && dtype.is(Kinds::INEXACT) && dtype.bytes() > 1;
    ensure!(
        dtype == own
            || is_widened
            || promote(name, &[(own, false), (dtype, false)], true)? == (dtype, false),
        Type,
        "{name} cannot multiply {} in {dtype}, which does not hold it.\n\
         Fix: convert the result instead.",
        operands[0]
    );
    shape.check()?;
    Ok(Type { weak: all_weak(operands) && preferred.is_none(), ..Type::new(dtype, shape) })
}

impl Primitive for DotGeneral {
    fn links(&self, operands: &[&Type]) -> Option<Vec<Link>> {
        let numbers = &self.dimension_numbers;
        let batch = |side: usize| Link::all(side, numbers.batch[side].iter().copied(), 0..);
        let free = |side: usize| numbers.free(side, operands[side].rank());
        let (first, rows) = (numbers.batch[0].len(), free(0).count());
        let own = Link::all(0, free(0), first..).chain(Link::all(1, free(1), first + rows..));
        Some(batch(0).chain(batch(1)).chain(own).collect())
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let [a, b] = exactly(Self::NAME, operands)?;
        check_same_dtype(Self::NAME, operands)?;
        check_kind(Self::NAME, a, Kinds::NUMBER_OR_BOOL)?;
        let numbers @ DotDimensions { contracting, batch } = &self.dimension_numbers;
        for (side, x) in operands.iter().enumerate() {
            let (contracting, batch) = (&contracting[side], &batch[side]);
            ensure!(
                contracting.len() + batch.len() + numbers.free(side, x.rank()).count() == x.rank(),
                Type,
                "dot_general needs distinct axes of {x}, but got {contracting:?} to contract and \
                 {batch:?} as the batch."
            );
        }
        for (role, [left, right]) in [("contracting", contracting), ("batch", batch)] {
            ensure!(
                sizes_along(&a.shape, left).eq(sizes_along(&b.shape, right)),
                Type,
                "dot_general needs {role} dimensions of the same sizes, but got the axes {left:?} \
                 of {a} and {right:?} of {b}."
            );
        }
        let rows = numbers.free(0, a.rank()).map(|axis| a.shape[axis].clone());
        let columns = numbers.free(1, b.rank()).map(|axis| b.shape[axis].clone());
        let shape: Shape = sizes_along(&a.shape, &batch[0]).chain(rows).chain(columns).collect();
        Ok(vec![product_type(Self::NAME, operands, self.preferred_element_type, shape)?])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let result = self.infer(&[operands[0].ty(), operands[1].ty()])?.swap_remove(0);
        if let Some(sums) = small_factor::contract(cx, &self.dimension_numbers, operands, &result)?
        {
            return Ok(vec![sums]);
        }
        let own = operands[0].dtype();
        let wide = if result.dtype == DType::Bool { DType::I32 } else { result.dtype };
        let accumulator = Matmul::widened(own).filter(|dtype| *dtype == wide);
        let [a, b] = [0, 1].map(|side| {
            let (x, dtype) = (&operands[side], if accumulator.is_some() { own } else { wide });
            self.as_matrices(cx, &cx.convert(x, dtype, x.ty().weak)?, side)
        });
        let matmul = Matmul { precision: self.precision, preferred_element_type: accumulator };
        let product = cx.reshape(&cx.apply(matmul, &[&a?, &b?])?, result.shape)?;
        Ok(vec![cx.convert(&product, result.dtype, result.weak)?])
    }

    fn recognizer(&self) -> Option<Recognizer> {
        Some(|program, target| {
            let fused = crate::attention::recognize(program, target)?;
            let grouped = target.map(|_| group_repeats(fused.as_ref().unwrap_or(program)));
            Ok(grouped.transpose()?.flatten().or(fused))
        })
    }

    fn summed_along(&self, axis: usize) -> Option<Op> {
        let mut numbers = self.dimension_numbers.clone();
        (axis < numbers.batch[0].len()).then(|| {
            for side in 0..2 {
                numbers.contracting[side].insert(0, numbers.batch[side].remove(axis));
            }
            Self { dimension_numbers: numbers, ..*self }.into()
        })
    }

    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], _: &Array) -> Result<Tangent> {
        cx.bilinear_tangent(op, &operands[0], &operands[1])
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let (side, known) = match (operands[0].known(), operands[1].known()) {
            (None, Some(b)) => (0, b),
            (Some(a), None) => (1, a),
            _ => return not_linear(Self::NAME),
        };
        let (numbers, other) = (&self.dimension_numbers, 1 - side);
        let (ty, cotangent) = (operands[side].ty(), only(cotangents));
        let free: Vec<_> = numbers.free(side, ty.rank()).collect();
        let summed: Vec<_> = numbers.free(other, known.rank()).collect();
        let shared = numbers.batch[side].len();
        let first = if side == 0 { shared + free.len() } else { shared };
        let pulling = DotDimensions {
            contracting: [(first..first + summed.len()).collect(), summed],
            batch: [(0..shared).collect(), numbers.batch[other].clone()],
        };
        // The known operand's contracting axes come out in their own order.
        let mut pairs: Vec<_> =
            numbers.contracting[other].iter().zip(&numbers.contracting[side]).collect();
        pairs.sort_unstable();
        let contracted: Vec<_> = pairs.into_iter().map(|pair| *pair.1).collect();

        let known = &cx.convert(known, cotangent.dtype(), known.ty().weak)?;
        // The factors are ordered so that the operand's last axis is last already, unless that
        // makes rows too short for vectors. Then the operand's own place among them decides.
        let ends_free = free.iter().max() > contracted.iter().max();
        let width = elements_along(&ty.shape, if ends_free { &free } else { &contracted });
        let is_narrow = width.fixed().is_some_and(|width| width < LEAST_COLUMNS);
        let is_known_first = if is_narrow { side == 1 } else { ends_free };
        let (pulling, factors, groups) = if is_known_first {
            (pulling.swapped(), [known, cotangent], [&contracted, &free])
        } else {
            (pulling, [cotangent, known], [&free, &contracted])
        };
        let mut pulled = cx.apply(Self::new(pulling, self.precision), &factors)?;
        if pulled.dtype() != ty.dtype {
            pulled = cx.convert(&pulled, ty.dtype, ty.weak)?;
        }
        let axes = [&numbers.batch[side][..], groups[0], groups[1]].concat();
        let mut results = vec![None, None];
        results[side] = Some(cx.unpermute(&pulled, &axes)?);
        Ok(results)
    }

    /// Examples on one side only are one more free axis, which makes one large product.
    fn batch(&self, cx: &Cx, _: &Op, _: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (a, b, mut numbers) = (&operands[0], &operands[1], self.dimension_numbers.clone());
        for side in (0..2).filter(|side| operands[*side].mapped) {
            numbers.contracting[side] = shifted(&numbers.contracting[side]);
            numbers.batch[side] = shifted(&numbers.batch[side]);
        }
        let examples = match (a.mapped, b.mapped) {
            (true, true) => {
                numbers.batch.iter_mut().for_each(|axes| axes.insert(0, 0));
                0
            }
            (true, false) => numbers.batch[0].len(),
            (false, _) => a.rank() - numbers.contracting[0].len(),
        };
        let product =
            cx.apply(Self { dimension_numbers: numbers, ..*self }, &[&a.array, &b.array])?;
        Ok(vec![Batched::mapped(cx.move_axis(&product, examples, 0)?)])
    }
}
