//! Lowers an optimization barrier, which leaves no step in the plan and moves no data.
//!
//! Its results are the very nodes of its operands. What is computed from them is tagged with the
//! barrier, which keeps it from merging with earlier nodes and from joining earlier kernels.
//!
//! ```text
//! a = exp(x)                      kernel 0: a = exp(x)
//! g = matmul(a, w)          =>    g = matmul(a, w)
//! y, h = barrier(x, g)            kernel 1: b = exp(x) * g
//! b = exp(y) * h
//! ```

use smallvec::SmallVec;

use super::{GraphBuilder, LoweredArray, PartNodes};
use crate::graph::{NodeId, NodeOp};

impl GraphBuilder<'_> {
    pub(super) fn barrier(&mut self, operands: &[LoweredArray<'_>]) -> Vec<PartNodes> {
        let results: Vec<PartNodes> = (operands.iter())
            .map(|array| array.parts.iter().map(|&part| self.settle(part)).collect())
            .collect();
        let awaited = self.stored_beneath(results.iter().flatten().copied().collect());
        let node = self.graph.step(awaited);
        self.barriers.push(node);
        self.graph.barrier = Some(node);
        results
    }

    /// Has `x` computed before the barrier, unless computing it afterwards is free.
    fn settle(&mut self, x: NodeId) -> NodeId {
        let (base, elements) = (self.graph.locate(x).0, self.graph[x].elements());
        let beneath = &self.graph[base];
        if elements == 0 || beneath.elements() == 1 || beneath.op == NodeOp::Iota {
            return x;
        }
        // A small part is copied, so that the rest need not be computed or kept.
        let is_kept_anyway = self.graph.is_stored(base) && !beneath.is_large_temporary();
        if 2 * elements < beneath.elements() && !is_kept_anyway {
            return self.graph.whole(x);
        }
        self.graph.store(base);
        x
    }

    /// The stored nodes that `pending` are, or are computed from, less those of earlier barriers.
    fn stored_beneath(&mut self, mut pending: Vec<NodeId>) -> SmallVec<[NodeId; 3]> {
        let mut stored = SmallVec::new();
        while let Some(x) = pending.pop() {
            let is_stored = self.graph.is_stored(x);
            if !self.awaited.insert((x, is_stored)) {
                continue;
            }
            if is_stored { stored.push(x) } else { pending.extend(&self.graph[x].operands) }
        }
        stored
    }
}
