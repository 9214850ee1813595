//! Scalar instructions as C++ expressions, in the terms of `prelude.cuh`.

use ferrax_compiler::kernel::{Address, Inst, Kernel};
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use ferrax_ir::{Combine, DType};

pub fn type_name(dtype: DType) -> &'static str {
    if dtype == DType::Key { "Pair<u32>" } else { dtype.short_name() }
}

pub fn name(x: Reg) -> String {
    format!("r{}", x.0)
}

fn constant(bits: u64, dtype: DType) -> String {
    format!("bitcast<{}>(u{}({bits:#x}))", type_name(dtype), 8 * dtype.bytes())
}

pub fn identity(combine: Combine, dtype: DType) -> String {
    constant(combine.identity(dtype).to_bits(dtype) as u64, dtype)
}

/// The offset of an address in its buffer, with `named` giving each register's name.
pub fn offset(address: &Address, named: impl Fn(Reg) -> String) -> String {
    let terms = address.terms.iter().map(|&(x, stride)| format!(" + {} * {stride}LL", named(x)));
    format!("{}LL{}", address.offset, terms.collect::<String>())
}

pub fn element(address: &Address) -> String {
    format!("a{}[{}]", address.buffer.0, offset(address, name))
}

/// The value of an instruction that only computes or loads.
pub fn expression(kernel: &Kernel, at: Reg) -> Option<String> {
    use UnaryOp::{Abs, ErfInv, LeadingZeros, Neg, Not, PopCount, RoundEven};
    let dtype = kernel.dtype(at);
    let from_c =
        |function: String| function.to_lowercase() + if dtype == DType::F32 { "f" } else { "" };
    let function = match &kernel.code[at.0 as usize] {
        &Inst::Const(bits) => return Some(constant(bits, dtype)),
        Inst::RangeStart => return Some("begin".into()),
        Inst::RangeEnd => return Some("end".into()),
        Inst::Load(address) => return Some(element(address)),
        &Inst::Select(condition, x, y) => {
            return Some(format!("{} ? {} : {}", name(condition), name(x), name(y)));
        }
        &Inst::Compare(comparison, x, y) => {
            let sign = match comparison {
                Comparison::Eq => "==",
                Comparison::Ne => "!=",
                Comparison::Lt => "<",
                Comparison::Le => "<=",
            };
            return Some(format!("{} {sign} {}", name(x), name(y)));
        }
        Inst::Unary(op @ (Neg | Abs | Not | PopCount | LeadingZeros | ErfInv), _) => {
            format!("{op:?}")
        }
        Inst::Unary(RoundEven, _) => from_c("rint".into()),
        Inst::Unary(op, _) => from_c(format!("{op:?}")),
        Inst::Binary(op @ (BinaryOp::Pow | BinaryOp::Atan2), ..) => from_c(format!("{op:?}")),
        Inst::Binary(op, ..) => format!("{op:?}"),
        Inst::Fma(..) => from_c("fma".into()),
        Inst::Cast(_) => format!("cast<{}>", type_name(dtype)),
        Inst::Bitcast(_) => format!("bitcast<{}>", type_name(dtype)),
        _ => return None,
    };
    let mut operands = Vec::new();
    kernel.code[at.0 as usize].for_each_operand(|x| operands.push(name(x)));
    Some(format!("{function}({})", operands.join(", ")))
}
