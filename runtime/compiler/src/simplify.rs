//! Finds the live part of a graph, and contracts its multiply-adds.
//!
//! Contraction is settled here, before fusion copies any expression, so that every copy rounds
//! alike: a recomputed `x` must still equal `x.max()` somewhere.

use ferrax_ir::Kinds;
use ferrax_ir::scalar::{BinaryOp, Reg, UnaryOp};
use smallvec::smallvec;

use crate::graph::{Graph, Id, Op};
use crate::kernel::Inst;

/// Returns how often each node is used, where 0 means dead.
pub fn simplify(graph: &mut Graph, roots: impl Iterator<Item = Id>) -> Vec<u32> {
    let mut uses = vec![0; graph.nodes.len()];
    roots.for_each(|root| uses[root.0 as usize] += 1);
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if uses[index] > 0 {
            node.operands.iter().for_each(|x| uses[x.0 as usize] += 1);
        }
    }
    for index in 0..graph.nodes.len() {
        if uses[index] > 0 && graph.nodes[index].dtype.is(Kinds::FLOAT) {
            contract(graph, Reg(index as u32), &mut uses);
        }
    }
    uses
}

fn contract(graph: &mut Graph, sum: Id, uses: &mut [u32]) {
    let Op::Scalar(Inst::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), ..)) = graph[sum].op else {
        return;
    };
    let terms = [graph[sum].operands[0], graph[sum].operands[1]];
    let is_product = |x: Id| {
        matches!(graph[x].op, Op::Scalar(Inst::Binary(BinaryOp::Mul, ..)))
            && uses[x.0 as usize] == 1
            && !graph.is_stored(x)
            && graph[x].sizes == graph[sum].sizes
    };
    let Some(side) = (0..2).rev().find(|&side| is_product(terms[side])) else { return };
    let (product, other) = (terms[side], terms[1 - side]);
    let mut factors = [graph[product].operands[0], graph[product].operands[1]];
    // A scalar factor goes first, where negating it costs nothing.
    factors.sort_by_key(|&x| graph[x].sizes.len());
    let mut operands = [factors[0], factors[1], other];
    if op == BinaryOp::Add {
        uses[product.0 as usize] = 0;
    } else {
        // The product's node is free, and is reused for the negation. It has to follow its operand.
        let negated = if side == 1 { 0 } else { 2 };
        let x = std::mem::replace(&mut operands[negated], product);
        if x > product {
            return;
        }
        let sizes = graph[x].sizes.clone();
        let node = &mut graph.nodes[product.0 as usize];
        (node.op, node.sizes, node.operands) =
            (Op::Scalar(Inst::Unary(UnaryOp::Neg, Reg(0))), sizes, smallvec![x]);
    }
    let node = &mut graph.nodes[sum.0 as usize];
    (node.op, node.operands) = (Op::Scalar(Inst::Fma(Reg(0), Reg(1), Reg(2))), operands.into());
}
