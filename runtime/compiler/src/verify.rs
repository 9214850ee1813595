//! Checks a kernel against the rules of the loop IR.

use ferrax_ir::DType;
use ferrax_ir::scalar::Reg;
use ferrax_ir::verify::Verified;

use crate::kernel::{Inst, Kernel};

impl Kernel {
    /// Returns the first broken rule.
    pub fn verify(&self) -> Verified {
        // The loops and branches that are open: the position of each, and whether it has lanes.
        let mut open: Vec<(usize, bool)> = Vec::new();
        let mut visible = vec![false; self.code.len()];
        let mut in_vector = vec![false; self.code.len()];
        let mut depths = vec![0; self.code.len()];
        for (at, (inst, &dtype)) in self.code.iter().zip(&self.types).enumerate() {
            let check = |holds: bool, rule: &str| {
                if holds { Ok(()) } else { Err(format!("%{at}: {rule}")) }
            };
            let mut all_visible = true;
            inst.for_each_operand(|x| all_visible &= visible.get(x.0 as usize) == Some(&true));
            check(all_visible, "an operand is not visible")?;
            check(self.types_agree(inst, dtype), "the types do not agree")?;
            (visible[at], in_vector[at], depths[at]) =
                (true, open.iter().any(|entry| entry.1), open.len());
            match *inst {
                Inst::Const(_) => check(open.is_empty(), "a constant is inside a loop")?,
                Inst::Loop { vector, .. } => {
                    check(!(vector && in_vector[at]), "vector loops are nested")?;
                    open.push((at, vector));
                }
                Inst::If(_) => {
                    check(!in_vector[at], "lanes branch")?;
                    open.push((at, false));
                }
                Inst::Call(..) => check(!in_vector[at], "lanes call")?,
                Inst::End => {
                    let (start, _) = open.pop().ok_or(format!("%{at}: no loop is open"))?;
                    for inner in start..=at {
                        visible[inner] = matches!(self.code[inner], Inst::Reduce(..))
                            && depths[inner] == open.len() + 1;
                    }
                }
                Inst::Reduce(..) => {
                    check(
                        open.last().is_some_and(|entry| entry.1),
                        "a reduction is not directly in a vector loop",
                    )?;
                    visible[at] = false;
                }
                Inst::Assign(Reg(variable), _) => {
                    check(
                        matches!(self.code[variable as usize], Inst::Variable(_)),
                        "only a variable is assigned",
                    )?;
                    check(
                        in_vector[variable as usize] == in_vector[at],
                        "lanes assign one variable",
                    )?;
                }
                Inst::Break(_) => {
                    let is_loop =
                        |entry: &(usize, bool)| matches!(self.code[entry.0], Inst::Loop { .. });
                    let is_placed = open.last().is_some_and(is_loop) && !in_vector[at];
                    check(is_placed, "a break is not directly in plain loops")?
                }
                _ => {}
            }
        }
        if open.is_empty() { Ok(()) } else { Err("a loop is left open".into()) }
    }

    fn types_agree(&self, inst: &Inst, dtype: DType) -> bool {
        let is_index = |x: Reg| matches!(self.dtype(x), DType::I32 | DType::I64);
        let holds = |address: &crate::kernel::Address, dtype: DType| {
            let mut buffers =
                self.arguments.iter().chain(self.scratch.iter().map(|scratch| &scratch.0));
            buffers.nth(address.buffer.index()) == Some(&dtype)
                && address.terms.iter().all(|term| is_index(term.0))
        };
        let all = |regs: &[Reg]| regs.iter().all(|&x| self.dtype(x) == dtype);
        match *inst {
            Inst::Const(_) | Inst::RangeStart | Inst::RangeEnd | Inst::End | Inst::Cast(_) => true,
            Inst::Unary(_, x)
            | Inst::Reduce(_, x)
            | Inst::Variable(x)
            | Inst::Break(x)
            | Inst::If(x) => all(&[x]),
            Inst::Binary(_, x, y) => all(&[x, y]),
            Inst::Fma(x, y, z) => all(&[x, y, z]),
            Inst::Compare(_, x, y) | Inst::Assign(x, y) => {
                dtype == DType::Bool && self.dtype(x) == self.dtype(y)
            }
            Inst::Select(condition, x, y) => self.dtype(condition) == DType::Bool && all(&[x, y]),
            Inst::Bitcast(x) => self.dtype(x).bytes() == dtype.bytes(),
            Inst::AddressOf(ref address) => {
                dtype == DType::U64 && address.terms.iter().all(|term| is_index(term.0))
            }
            Inst::Call(_, x) => self.dtype(x) == DType::U64,
            Inst::Load(ref address) => holds(address, dtype),
            Inst::Store(ref address, x) => holds(address, self.dtype(x)),
            Inst::Loop { start, end, .. } => all(&[start, end]) && is_index(start),
        }
    }
}
