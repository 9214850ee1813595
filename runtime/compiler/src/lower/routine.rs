//! Lowers a small factorization, sort or running total to [a kernel of its own](crate::routines).

use ferrax_ir::{Op, Type};
use smallvec::SmallVec;

use super::{GraphBuilder, LoweredArray, PartNodes};
use crate::kernel::BufferId;
use crate::linear::Linear;
use crate::memory::{Backing, PendingStep};
use crate::plan::{Launch, PlanStep};
use crate::routines::Routine;

impl GraphBuilder<'_> {
    /// `None` if it is to be a call.
    pub(super) fn routine(
        &mut self,
        op: &Op,
        operands: &[LoweredArray<'_>],
        results: &[&Type],
    ) -> Option<Vec<PartNodes>> {
        let types: SmallVec<[_; 3]> = operands.iter().map(|array| array.ty).collect();
        let routine = Routine::new(op, &types, results, &self.graph.target, self.is_body)?;
        let mut arrays = Vec::new();
        for array in operands {
            let (base, position) = self.graph.addressable(array.parts[0]);
            arrays.push((array.ty, base, position));
        }
        let reads: Vec<_> = arrays.iter().map(|array| array.1).collect();
        let node = self.graph.step(reads[..].into());
        let ids: Vec<_> = results.iter().map(|ty| self.memory(ty, Some(node))).collect();
        for (&ty, &id) in results.iter().zip(&ids) {
            arrays.push((ty, id, Linear::dense(&ty.shape.sizes())));
        }
        let (kernel, arguments, grid) = routine.write(&arrays, operands.len());
        let arguments = arguments.into_iter().map(BufferId::node).collect();
        let step = PlanStep::Launch(Launch {
            kernel: self.kernels.len(),
            grid,
            arguments,
            calls: None,
            units_per_row: None,
        });
        self.kernels.push(kernel);
        let writes = ids.iter().map(|&id| (id, Backing::New(SmallVec::new()))).collect();
        self.calls.push((node, PendingStep { step, reads, writes }));
        Some(ids.iter().zip(results).map(|(&id, ty)| self.unpack(id, ty)).collect())
    }
}
