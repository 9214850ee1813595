//! Lowers an elementwise primitive, by letting it write its scalar code into the graph.
//!
//! ```text
//! z: c64[9] = mul(x, y)     =>     z.re = x.re * y.re - x.im * y.im
//!                                  z.im = x.re * y.im + x.im * y.re
//! ```

use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, Comparison, Element, Elementwise, Reg, Scalars, UnaryOp};
use smallvec::{SmallVec, smallvec};

use super::{GraphBuilder, LoweredArray, PartNodes};
use crate::fold::Folder;
use crate::graph::{ArrayGraph, NodeId};
use crate::kernel::Inst;

impl GraphBuilder<'_> {
    pub(super) fn elementwise(
        &mut self,
        operation: &dyn Elementwise,
        operands: &[LoweredArray<'_>],
        sizes: &[usize],
    ) -> Vec<PartNodes> {
        let mut operand = |x| Reg(self.graph.operand(x, sizes).0);
        let element = |array: &LoweredArray<'_>| match *array.parts {
            [first, second] => Element::Pair(operand(first), operand(second)),
            _ => Element::One(operand(array.parts[0])),
        };
        let elements: SmallVec<[Element; 3]> = operands.iter().map(element).collect();
        let results = operation.lower(&mut GraphScalars(&mut self.graph), &elements);
        let mut result = |x: Reg| self.graph.broadcast(NodeId(x.0), sizes);
        let parts = |element| match element {
            Element::One(x) => smallvec![result(x)],
            Element::Pair(x, y) => smallvec![result(x), result(y)],
        };
        results.into_iter().map(parts).collect()
    }
}

/// A primitive sees only registers. Here each stands for the node of the same number.
struct GraphScalars<'a>(&'a mut ArrayGraph);

impl GraphScalars<'_> {
    fn add(&mut self, inst: Inst, dtype: DType) -> Reg {
        Reg(self.0.pure(inst.map(|x| NodeId(x.0)), dtype).0)
    }
}

impl Scalars for GraphScalars<'_> {
    fn dtype(&self, x: Reg) -> DType {
        self.0.type_of(NodeId(x.0))
    }

    fn constant(&mut self, dtype: DType, bits: u64) -> Reg {
        self.add(Inst::Const(bits), dtype)
    }

    fn unary(&mut self, op: UnaryOp, x: Reg) -> Reg {
        self.add(Inst::Unary(op, x), self.dtype(x))
    }

    fn binary(&mut self, op: BinaryOp, x: Reg, y: Reg) -> Reg {
        self.add(Inst::Binary(op, x, y), self.dtype(x))
    }

    fn fma(&mut self, x: Reg, y: Reg, z: Reg) -> Reg {
        self.add(Inst::Fma(x, y, z), self.dtype(x))
    }

    fn compare(&mut self, op: Comparison, x: Reg, y: Reg) -> Reg {
        self.add(Inst::Compare(op, x, y), DType::Bool)
    }

    fn select(&mut self, condition: Reg, if_true: Reg, if_false: Reg) -> Reg {
        self.add(Inst::Select(condition, if_true, if_false), self.dtype(if_true))
    }

    fn cast(&mut self, x: Reg, to: DType) -> Reg {
        self.add(Inst::Cast(x), to)
    }

    fn bitcast(&mut self, x: Reg, to: DType) -> Reg {
        self.add(Inst::Bitcast(x), to)
    }
}
