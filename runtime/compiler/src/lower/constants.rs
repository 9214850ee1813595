//! Lays out the matrices that a loop multiplies by in every iteration, once, before it starts.
//!
//! A tall matrix that only meets vectors, as a regression's data does, goes by columns. Both `x @ w` and
//! `r @ x` then run along the long axis. Weights get aligned rows, which the library need not pack.
//!
//! ```text
//! for i:                           t = transpose(x)        f32[7,1000]
//!   g = tanh(x @ w) @ x      =>    for i:
//!                                    g = t @ tanh(w @ t)
//! ```

use ferrax_ir::{Atom, DType, Form, Program};

use super::{GraphBuilder, LoweredArray};
use crate::fold::Folder;
use crate::graph::NodeId;
use crate::linear::Linear;

/// A longer row has vectors enough.
const WIDEST_TALL: usize = 100;
/// With fewer rows a product reads any layout well, and with more, packing costs next to nothing.
const FEW_ROWS: std::ops::RangeInclusive<usize> = 8..=512;
/// Smaller weights stay in the nearest cache however they lie.
const LEAST_WEIGHT_BYTES: usize = 32 << 10;
const LINE_BYTES: usize = 64;

/// All that a Program does with a matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    None,
    WithVectors,
    /// It is the right operand of products of a few rows, or its transpose is.
    Weights {
        transposed: bool,
    },
    Other,
}

impl Usage {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Other,
        }
    }
}

/// Of each input.
pub fn uses(program: &Program) -> Vec<Usage> {
    let mut usage = vec![Usage::None; program.types.len()];
    program.outputs.iter().filter_map(Atom::var).for_each(|x| usage[x.index()] = Usage::Other);
    let both = |x: Vec<Usage>, y: Vec<Usage>| x.into_iter().zip(y).map(|(x, y)| x.and(y)).collect();
    for equation in program.equations.iter().rev() {
        let result = equation.outputs.first().map(|x| x.index());
        // The operands after these are used in other ways.
        let (mut first, count): (Vec<Usage>, usize) = match (equation.op.form(), result) {
            (Form::Transpose { permutation: [1, 0] }, Some(result)) => match usage[result] {
                Usage::Weights { transposed } => {
                    (vec![Usage::Weights { transposed: !transposed }], 1)
                }
                other => (vec![other], 1),
            },
            (Form::Matmul { .. }, Some(result)) => match program.types[result].shape.sizes()[..] {
                [1, _] | [_, 1] => (vec![Usage::WithVectors; 2], 2),
                [rows, _] if FEW_ROWS.contains(&rows) => {
                    (vec![Usage::Other, Usage::Weights { transposed: false }], 2)
                }
                _ => (Vec::new(), 0),
            },
            (Form::Scan { body, constants, .. }, _) => (uses(body), constants),
            (Form::While { condition, body, constants }, _) => {
                (both(uses(condition), uses(body)), constants)
            }
            (Form::Cond { branches }, _) => {
                let inner = branches.into_iter().map(uses).reduce(both).unwrap_or_default();
                ([vec![Usage::Other], inner].concat(), equation.inputs.len())
            }
            _ => (Vec::new(), 0),
        };
        first.truncate(count);
        for (at, x) in equation.inputs.iter().enumerate() {
            if let Some(x) = x.var() {
                usage[x.index()] = usage[x.index()].and(*first.get(at).unwrap_or(&Usage::Other));
            }
        }
    }
    program.inputs.iter().map(|x| usage[x.index()]).collect()
}

impl GraphBuilder<'_> {
    /// A view of a copy of a loop's constant, if another layout suits its `usage` better.
    pub(super) fn laid_out(
        &mut self,
        array: &LoweredArray<'_>,
        usage: impl FnOnce() -> Usage,
    ) -> Option<NodeId> {
        let (target, ty) = (self.graph.target, array.ty);
        let (&[x], &[rows, columns]) = (&array.parts[..], &ty.shape.sizes()[..]) else {
            return None;
        };
        (ty.bytes() <= 4 * target.working_bytes).then_some(())?;
        let is_tall =
            (2..=WIDEST_TALL).contains(&columns) && rows >= (2 * columns).max(4 * target.lanes);
        let may_be_weights = matches!(ty.dtype, DType::F32 | DType::F64)
            && ty.bytes() >= LEAST_WEIGHT_BYTES
            && target.teams.is_none();
        let (sizes, position) = ([rows, columns], self.graph.locate(x).1);
        // The axis that is to be contiguous, and the elements from one line along it to the next.
        let (along, pitch) = match (is_tall || may_be_weights).then(usage)? {
            Usage::WithVectors if is_tall && position.stride(0) > 1 => (0, rows),
            Usage::Weights { transposed } if may_be_weights => {
                let (along, line) = (usize::from(!transposed), LINE_BYTES / ty.dtype.bytes());
                // With an odd number of lines, rows do not compete in the cache.
                let pitch = (sizes[along].div_ceil(line) | 1) * line;
                let is_done =
                    (position.stride(along), position.stride(1 - along)) == (1, pitch as i64);
                (!is_done && sizes[along] >= 4 * line).then_some((along, pitch))?
            }
            _ => return None,
        };
        let (lines, zero) =
            (self.graph.transpose(x, &[1 - along, along]), self.graph.int(0, ty.dtype));
        let lines = self.pad(lines, zero, &[sizes[1 - along], pitch], &[0, 0], &[1, 1]);
        let copy = self.graph.whole(lines);
        let mut position = Linear::axis(along, sizes[along]);
        position.add(&Linear::axis(1 - along, sizes[1 - along]), pitch as i64);
        Some(self.graph.view(copy, &sizes, self.graph.spread(copy, position)))
    }
}
