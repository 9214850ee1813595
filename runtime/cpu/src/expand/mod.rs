//! Rewrites a kernel in the few types and operations that both engines implement.
//!
//! Sharing this step is what makes the engines agree bit for bit.

mod builder;
mod narrow;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;

pub use builder::Expr;
use ferrax_compiler::kernel::{BufferId, Inst, Kernel};
use ferrax_ir::Combine;
use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, Reg};
use rustc_hash::FxHashMap;

use self::builder::ExprBuilder;
use crate::flow::KernelFlow;
use crate::math;

/// A kernel whose registers are `Bool`, or integers and floats of 32 and 64 bits.
///
/// A `Bool` has 32 equal bits, and is neither compared nor cast. Loads extend narrower scalars,
/// and stores truncate them. Constants may stand anywhere and are visible everywhere. The
/// transcendentals that remain are library calls.
pub struct Expanded {
    pub kernel: Kernel,
    /// Library calls whose results matter only in lanes where another register is true.
    pub guards: FxHashMap<Reg, Reg>,
}

impl Expanded {
    pub fn stored_type(&self, buffer: BufferId) -> DType {
        let (arguments, buffer) = (&self.kernel.arguments, buffer.index());
        arguments
            .get(buffer)
            .copied()
            .unwrap_or_else(|| self.kernel.scratch[buffer - arguments.len()].0)
    }

    /// Where each scratch array starts in one block of memory, followed by the block's size.
    /// Each is padded, so that eight lanes may start at its last element.
    pub fn scratch_offsets(&self) -> Vec<usize> {
        let mut offsets = vec![0];
        for &(dtype, length) in &self.kernel.scratch {
            offsets.push(
                offsets[offsets.len() - 1] + (dtype.bytes() * (length + 7)).next_multiple_of(64),
            );
        }
        offsets
    }
}

/// The bytes of a register's lane.
pub fn lane_bytes(dtype: DType) -> usize {
    dtype.bytes().max(4)
}

/// The operation that a reduction repeats, and the bits of its identity.
pub fn reduction(combine: Combine, dtype: DType) -> (BinaryOp, u64) {
    let identity = combine.identity(dtype).to_bits(dtype) as u64;
    match combine {
        Combine::Max if dtype == DType::Bool => (BinaryOp::Or, 0),
        Combine::Min if dtype == DType::Bool => (BinaryOp::And, u32::MAX.into()),
        Combine::Add => (BinaryOp::Add, identity),
        Combine::Mul => (BinaryOp::Mul, identity),
        Combine::Max => (BinaryOp::Max, identity),
        Combine::Min => (BinaryOp::Min, identity),
    }
}

/// How casts between `F16` and `F32` are done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HalfSupport {
    /// By the engine, which then meets `F16` registers in those casts and in bitcasts with `U32`.
    Converted,
    Emulated,
}

pub fn expand(source: &Kernel, halves: HalfSupport) -> Expanded {
    let builder = ExprBuilder::new(Kernel {
        arguments: source.arguments.clone(),
        scratch: source.scratch.clone(),
        ..Kernel::default()
    });
    let flow = LazyCell::new(|| KernelFlow::of(source));
    let mut renamed: Vec<Reg> = Vec::with_capacity(source.code.len());
    // For each open loop, its reductions.
    let mut loops: Vec<Vec<(usize, Combine)>> = Vec::new();
    for (position, (inst, &dtype)) in source.code.iter().zip(&source.types).enumerate() {
        let of = |x: Reg| builder.expr(renamed[x.0 as usize]);
        let result = match *inst {
            Inst::Const(bits) => {
                builder.constant(narrow::held_as(dtype), narrow::extend(bits, dtype))
            }
            Inst::Unary(op, x) => {
                math::unary(op, of(x)).unwrap_or_else(|| narrow::unary(op, of(x), dtype))
            }
            // One division at a time has an instruction.
            Inst::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), x, y)
                if matches!(dtype, DType::I64 | DType::U64)
                    && flow.varies(Reg(position as u32)) =>
            {
                math::whole::divide_longs(op, of(x), of(y))
            }
            Inst::Binary(op, x, y) => math::binary(op, of(x), of(y))
                .unwrap_or_else(|| narrow::binary(op, of(x), of(y), dtype)),
            Inst::Compare(op, x, y) => narrow::compare(op, of(x), of(y)),
            Inst::Cast(x) => narrow::cast(of(x), source.dtype(x), dtype, halves),
            Inst::Bitcast(x) => narrow::wrap(of(x).bitcast(narrow::held_as(dtype)), dtype),
            _ => {
                let inst = inst.map(|x| renamed[x.0 as usize]);
                builder.push(inst, narrow::held_as(dtype))
            }
        };
        renamed.push(result.reg);
        match *inst {
            Inst::Loop { .. } | Inst::If(_) => loops.push(Vec::new()),
            Inst::Reduce(combine, _) => {
                loops.last_mut().expect("a reduction stands in a loop").push((position, combine))
            }
            Inst::End => {
                for (reduce, combine) in loops.pop().expect("loops are balanced") {
                    renamed[reduce] = narrow::reduced(
                        builder.expr(renamed[reduce]),
                        combine,
                        source.types[reduce],
                    )
                    .reg;
                }
            }
            _ => {}
        }
    }
    builder.finish()
}
