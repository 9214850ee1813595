//! Affine index analysis: recognises integer arrays that are linear in their position. Indexing by one
//! needs only strides.
//!
//! ```text
//! x[arange(n)[:, None] + 2 * arange(k)]    =>    view of x at [i + 2 * j]
//! ```

use ferrax_ir::Kinds;
use ferrax_ir::scalar::{BinaryOp, Comparison, UnaryOp};

use crate::fold::Folder;
use crate::graph::{ArrayGraph, NodeId, NodeOp};
use crate::kernel::Inst;
use crate::linear::Linear;
use crate::pieces::reach;

/// The search gives up after this many nodes, since it may visit a shared one again and again.
const MOST_VISITS: usize = 64;
/// No product of two values below this, or of one and a size, overflows.
const LARGEST: i64 = 1 << 31;

/// The value of `x` in terms of its axes, if that is linear and always within `0..=most`.
pub fn index_within(graph: &ArrayGraph, x: NodeId, most: usize) -> Option<Linear> {
    let linear = Search { graph, visits: 0 }.linear(x)?;
    is_within(&linear, &graph[x].sizes, 0, most as i64).then_some(linear)
}

fn is_within(linear: &Linear, sizes: &[usize], least: i64, most: i64) -> bool {
    let reach = reach(linear.offset, &linear.terms, sizes);
    least <= reach.0 && reach.1 <= most
}

fn sum(mut x: Linear, y: &Linear, scale: i64) -> Linear {
    x.add(y, scale);
    x
}

struct Search<'a> {
    graph: &'a ArrayGraph,
    visits: usize,
}

impl Search<'_> {
    fn linear(&mut self, x: NodeId) -> Option<Linear> {
        let node = &self.graph[x];
        self.visits += 1;
        if self.visits > MOST_VISITS || !node.dtype.is(Kinds::INTEGER) || node.elements() == 0 {
            return None;
        }
        let linear = match &node.op {
            NodeOp::Iota => Linear::axis(0, node.sizes[0]),
            NodeOp::View(index) => {
                // The formula holds only for an index that stays within each axis.
                let mut bounds = index.iter().zip(self.graph[node.operands[0]].sizes.iter());
                bounds
                    .all(|(at, &size)| is_within(at, &node.sizes, 0, size as i64 - 1))
                    .then(|| self.linear(node.operands[0]))??
                    .substitute(index)
            }
            NodeOp::Scalar(Inst::Const(_)) => {
                Linear::constant(self.graph.integer(x)?.try_into().ok()?)
            }
            NodeOp::Scalar(inst) => self.computed(inst, &node.operands, &node.sizes)?,
            _ => return None,
        };
        // What has wrapped round is not linear.
        let (least, most) = node.dtype.integer_range();
        let [least, most] =
            [least, most].map(|x| x.clamp((-LARGEST).into(), LARGEST.into()) as i64);
        let is_tame = linear.terms.iter().all(|term| term.1.abs() <= LARGEST);
        (is_tame && is_within(&linear, &node.sizes, least, most)).then_some(linear)
    }

    fn computed(&mut self, inst: &Inst, operands: &[NodeId], sizes: &[usize]) -> Option<Linear> {
        if let Inst::Select(..) = inst {
            let holds = self.decided(operands[0])?;
            return self.linear(operands[if holds { 1 } else { 2 }]);
        }
        let x = self.linear(operands[0])?;
        let op = match *inst {
            Inst::Cast(_) => return Some(x),
            Inst::Unary(UnaryOp::Neg, _) => return Some(sum(Linear::default(), &x, -1)),
            Inst::Binary(op, ..) => op,
            _ => return None,
        };
        let y = self.linear(operands[1])?;
        Some(match op {
            BinaryOp::Add => sum(x, &y, 1),
            BinaryOp::Sub => sum(x, &y, -1),
            BinaryOp::Mul if y.terms.is_empty() => sum(Linear::default(), &x, y.offset),
            BinaryOp::Min | BinaryOp::Max => {
                let is_first = always_below(&x, &y, sizes, 0).or(always_below(&x, &y, sizes, 1))?;
                if is_first == (op == BinaryOp::Min) { x } else { y }
            }
            _ => return None,
        })
    }

    /// The value of a condition that is the same everywhere.
    fn decided(&mut self, condition: NodeId) -> Option<bool> {
        let node = &self.graph[condition];
        let slack = match node.op {
            NodeOp::Scalar(Inst::Compare(Comparison::Lt, ..)) => 0,
            NodeOp::Scalar(Inst::Compare(Comparison::Le, ..)) => 1,
            _ => return None,
        };
        let (x, y) = (self.linear(node.operands[0])?, self.linear(node.operands[1])?);
        always_below(&x, &y, &node.sizes, slack)
    }
}

/// Whether `x < y + slack`, if that holds either everywhere or nowhere.
fn always_below(x: &Linear, y: &Linear, sizes: &[usize], slack: i64) -> Option<bool> {
    let difference = sum(x.clone(), y, -1);
    let (least, most) = reach(difference.offset, &difference.terms, sizes);
    (most < slack || least >= slack).then_some(most < slack)
}
