//! Privatization: a long scatter into a short array is cut into parts, which threads can share. Each
//! part has totals of its own. The cut depends on shapes alone, so results do not depend on the threads.
//!
//! ```text
//! y = scatter(x: f32[9], i, u: f32[80000], add)    =>    t[p, i[p, j]] += u[p, j]
//!                                                        y = x + t[0, :9] + t[1, :9] + ...
//! ```
//!
//! A window that does not fit goes to a spare place after the totals, so the loop has nothing to test.

use std::rc::Rc;

use ferrax_ir::scalar::BinaryOp;
use ferrax_ir::{Combine, DType, Kinds, Number};

use super::{GraphBuilder, LoweredArray, PartNodes};
use crate::fold::Folder;
use crate::graph::{MovingWindow, NodeId, NodeOp, ScatterSpec};
use crate::kernel::Inst;
use crate::linear::Linear;
use crate::pieces::reach;

/// Fewer updates are done before a second thread could help.
const LEAST_UPDATES: usize = 1 << 16;
/// Totals are filled and read again, so it takes this many updates for each element to pay for two
/// parts. Further parts help only with further cores, so they must be cheaper still.
const LEAST_FOR_TWO: usize = 8;
const LEAST_FOR_EACH: usize = 16;
/// Only parts that Stop can wait for are shared out, so longer ones go in rounds. An update is taken to
/// cost this much, with what is fused into it.
const UPDATE_WORK: u64 = 16;
const MOST_ROUNDS: usize = 16;
/// Parts lie whole cache lines apart.
const GAP: usize = 64;

impl GraphBuilder<'_> {
    /// `None` if the scatter is better left whole. `moving` holds its indices, which are clamped.
    pub(super) fn split_scatter(
        &mut self,
        operands: &[LoweredArray<'_>],
        whole: &ScatterSpec,
        moving: &[NodeId],
        fits: NodeId,
    ) -> Option<PartNodes> {
        let (array, updates, combine) = (&operands[0], &operands[1], whole.combine?);
        let (sizes, dtype) = (&whole.sizes[..], array.ty.dtype.parts().0);
        let (target, each) = (self.graph.target, updates.ty.elements() / array.ty.elements());
        let along = (0..whole.ordered).find(|&axis| sizes[axis] > 1)?;
        let parts =
            1 << (each / LEAST_FOR_EACH).min(target.threads).min(sizes[along]).max(2).ilog2();
        let length = array.ty.elements() * array.parts.len();
        let position = &whole.window.position;
        let (least, most) = reach(position.offset, &position.terms, sizes);
        let row = (length + (most - least) as usize + GAP).next_multiple_of(GAP);
        let pays = target.teams.is_none()
            && !whole.is_batched
            && updates.ty.elements() >= LEAST_UPDATES
            && each >= LEAST_FOR_TWO
            && parts * row <= i32::MAX as usize;
        if !pays {
            return None;
        }

        let start = self.window_starts(whole, moving, fits, length as i64 - least);
        // Adding +0 would lose the sign of a zero that nothing updates.
        let fill = match combine {
            Combine::Add if dtype.is(Kinds::FLOAT) => {
                self.graph.literal(Number::Float(-0.0), dtype)
            }
            _ => self.graph.identity(combine, dtype),
        };
        let totals = self.graph.broadcast(fill, &[parts * row]);
        let mut totals = self.graph.whole(totals);
        let most_updates = (target.most_example_work / UPDATE_WORK) as usize * parts;
        let rounds = updates.ty.elements().div_ceil(most_updates).min(MOST_ROUNDS);
        let share = sizes[along] / (parts * rounds);
        let done = share * parts * rounds;
        // What is left over follows the last part.
        let rounds = (0..rounds).map(|round| (0, parts, round * parts * share, share));
        for (first_part, count, first, share) in
            rounds.chain([(parts - 1, 1, done, sizes[along] - done)])
        {
            if share == 0 {
                continue;
            }
            let cut = [&[count, share], &sizes[along + 1..]].concat();
            let mut index = Linear::identity(&cut);
            let part = index.remove(0);
            index[0].add(&part, share as i64);
            index[0].offset = first as i64;
            index.splice(..0, vec![Linear::default(); along]);
            let mut position = position.substitute(&index);
            position.add(&Linear::along(0, count, first_part as i64, 1), row as i64);
            let mut inputs = smallvec::smallvec![totals, self.graph.int(1, DType::Bool)];
            for &x in [start].iter().chain(&updates.parts) {
                let x = self.graph.broadcast(x, sizes);
                inputs.push(self.graph.view(x, &cut, index.clone()));
            }
            let scatter = ScatterSpec {
                window: MovingWindow { position, strides: vec![1] },
                sizes: cut.into(),
                ordered: whole.ordered - along + 1,
                is_batched: count > 1,
                combine: Some(combine),
            };
            let scatter = NodeOp::Scatter(Rc::new(scatter));
            totals = self.graph.add(scatter, dtype, [parts * row].into(), inputs);
        }

        let bounds = array.ty.shape.sizes();
        let add_up = |(&old, offset): (&NodeId, usize)| {
            (0..parts).fold(self.graph.broadcast(old, &bounds), |sum, part| {
                let mut position = Linear::constant((part * row + offset) as i64);
                position.add(&Linear::dense(&bounds), array.parts.len() as i64);
                let total = self.graph.view(totals, &bounds, vec![position]);
                self.graph.combine(combine, sum, total)
            })
        };
        Some(array.parts.iter().zip(0..).map(add_up).collect())
    }

    /// How far each window moves in all, or `spare` if it does not fit.
    fn window_starts(
        &mut self,
        scatter: &ScatterSpec,
        moving: &[NodeId],
        fits: NodeId,
        spare: i64,
    ) -> NodeId {
        let mut sizes = scatter.sizes.to_vec();
        sizes[scatter.ordered..].fill(1);
        let mut once = |x: NodeId| {
            let x = self.graph.broadcast(x, &scatter.sizes);
            let x = self.graph.view(x, &sizes, Linear::identity(&sizes));
            self.graph.operand(x, &sizes)
        };
        let (fits, moving) = (once(fits), moving.iter().map(|&x| once(x)).collect::<Vec<_>>());
        let mut start = self.graph.int(0, DType::I32);
        for (index, &stride) in moving.into_iter().zip(&scatter.window.strides) {
            let stride = self.graph.int(stride, DType::I32);
            let distance = self.graph.apply(BinaryOp::Mul, index, stride);
            start = self.graph.apply(BinaryOp::Add, start, distance);
        }
        let spare = self.graph.int(spare, DType::I32);
        self.graph.pure(Inst::Select(fits, start, spare), DType::I32)
    }
}
