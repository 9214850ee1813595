//! What both engines need to know about a kernel's loops and registers.

use ferrax_compiler::kernel::{Inst, Kernel};
use ferrax_ir::scalar::Reg;

/// Indexed by instruction.
pub struct KernelFlow {
    /// For a loop or a branch, the position of its `End`.
    pub ends: Vec<usize>,
    /// Whether the register can differ between lanes. A reduction's result does not.
    varies: Vec<bool>,
    /// Where the register is last needed: the end of a loop, if each of its iterations needs it.
    pub last_uses: Vec<usize>,
}

impl KernelFlow {
    pub fn of(kernel: &Kernel) -> Self {
        let count = kernel.code.len();
        let mut flow = Self {
            ends: vec![0; count],
            varies: vec![false; count],
            last_uses: (0..count).collect(),
        };
        let mut open = Vec::new();
        let mut vector_loop = None;
        for (position, inst) in kernel.code.iter().enumerate() {
            match *inst {
                Inst::Loop { vector, .. } => {
                    open.push(position);
                    flow.varies[position] = vector;
                    vector_loop = vector_loop.or(vector.then_some(position));
                }
                Inst::If(_) => open.push(position),
                Inst::End => {
                    let start = open.pop().expect("loops are balanced");
                    flow.ends[start] = position;
                    vector_loop = vector_loop.filter(|&vector_loop| vector_loop != start);
                }
                Inst::Variable(_) => flow.varies[position] = vector_loop.is_some(),
                Inst::Reduce(..) => {}
                _ => inst.for_each_operand(|x| flow.varies[position] |= flow.varies[x.0 as usize]),
            }
        }
        for (position, inst) in kernel.code.iter().enumerate() {
            inst.for_each_operand(|x| {
                let crossed = open.iter().find(|&&start| start > x.0 as usize);
                let last = &mut flow.last_uses[x.0 as usize];
                *last = crossed.map_or(position, |&start| flow.ends[start]).max(*last);
            });
            match inst {
                Inst::Loop { .. } | Inst::If(_) => open.push(position),
                Inst::End => _ = open.pop(),
                _ => {}
            }
        }
        flow
    }

    pub fn varies(&self, x: Reg) -> bool {
        self.varies[x.0 as usize]
    }
}
