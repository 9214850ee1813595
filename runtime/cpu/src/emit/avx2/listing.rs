//! x86 instructions whose registers are still variables.

use ferrax_ir::DType;
use iced_x86::{Code, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VirtualReg(pub u32);

impl VirtualReg {
    pub const TABLE: Self = Self(0);
    pub const START: Self = Self(1);
    pub const END: Self = Self(2);
    pub const SCRATCH: Self = Self(3);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    General,
    Vector,
    /// Two vectors in one register of AVX-512.
    Pair,
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub class: Class,
    /// For a constant, its number in the pool. No operation defines it.
    pub constant: Option<usize>,
}

/// How much of a register an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegWidth {
    Byte,
    Word,
    Dword,
    Xmm,
    /// A vector as the first half of a pair.
    Zmm,
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    pub base: VirtualReg,
    /// A vector in a gather.
    pub index: Option<VirtualReg>,
    pub scale: u8,
    pub displacement: i32,
}

/// Room on the stack for the lanes of one value.
pub const TEMPORARY_BYTES: i32 = 512;
pub const TEMPORARIES: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MachineOperand {
    None,
    Write(VirtualReg, RegWidth),
    Modify(VirtualReg, RegWidth),
    Read(VirtualReg, RegWidth),
    /// Read from a register or from memory, wherever the variable is.
    Any(VirtualReg, RegWidth),
    At(Memory),
    /// Bytes into the temporaries.
    Temporary(i32),
    Scratch(Register),
    Byte(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MachineOp {
    Plain(Code, [MachineOperand; 4]),
    Copy {
        to: VirtualReg,
        from: VirtualReg,
    },
    /// `forms` are the encodings numbered 132, 213 and 231.
    Fma {
        forms: [Code; 3],
        to: VirtualReg,
        factors: [VirtualReg; 2],
        addend: VirtualReg,
    },
    /// Runs up to its `End` while `index < end`, adding `step` each time.
    Loop {
        index: VirtualReg,
        end: VirtualReg,
        step: i32,
    },
    /// Runs up to its `End` if a general variable is not zero.
    If(VirtualReg),
    End,
    /// Leaves the loop if a general variable is not zero.
    Break(VirtualReg),
    /// Runs one of the interpreter's loops on the temporaries, unless `guard` is zero in every
    /// lane. It preserves all variables.
    Call {
        function: usize,
        lanes: u32,
        guard: Option<VirtualReg>,
    },
    /// Calls the backend with the table whose address is in the first temporary, and returns if that
    /// fails. It preserves all variables.
    CallOut(u32),
    /// Moves scalars one by one between an array and the first temporary. Without a stride in
    /// bytes, the second temporary lists 64-bit offsets in scalars. `limit` bounds the lanes.
    Lanewise {
        is_store: bool,
        stored: DType,
        base: VirtualReg,
        stride: Option<i32>,
        lanes: i32,
        limit: Option<VirtualReg>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VarRole {
    Reads,
    Writes,
    Modifies,
}

impl MachineOp {
    /// Whether an `End` belongs to it.
    pub fn opens(&self) -> bool {
        matches!(self, Self::Loop { .. } | Self::If(_))
    }

    pub fn plain<const N: usize>(code: Code, operands: [MachineOperand; N]) -> Self {
        Self::Plain(
            code,
            std::array::from_fn(|i| operands.get(i).copied().unwrap_or(MachineOperand::None)),
        )
    }

    #[inline]
    pub fn visit_mut(&mut self, mut visit: impl FnMut(&mut VirtualReg, VarRole)) {
        match self {
            Self::Plain(_, operands) => {
                for operand in operands {
                    match operand {
                        MachineOperand::Write(var, _) => visit(var, VarRole::Writes),
                        MachineOperand::Modify(var, _) => visit(var, VarRole::Modifies),
                        MachineOperand::Read(var, _) | MachineOperand::Any(var, _) => {
                            visit(var, VarRole::Reads)
                        }
                        MachineOperand::At(Memory { base, index, .. }) => {
                            visit(base, VarRole::Reads);
                            index.iter_mut().for_each(|var| visit(var, VarRole::Reads));
                        }
                        MachineOperand::None
                        | MachineOperand::Temporary(_)
                        | MachineOperand::Scratch(_)
                        | MachineOperand::Byte(_) => {}
                    }
                }
            }
            Self::Copy { to, from } => {
                visit(to, VarRole::Writes);
                visit(from, VarRole::Reads);
            }
            Self::Fma { to, factors: [x, y], addend, .. } => {
                visit(to, VarRole::Writes);
                [x, y, addend].into_iter().for_each(|var| visit(var, VarRole::Reads));
            }
            Self::Loop { index, end, .. } => {
                visit(index, VarRole::Modifies);
                visit(end, VarRole::Reads);
            }
            Self::End | Self::CallOut(_) => {}
            Self::Break(var) | Self::If(var) => visit(var, VarRole::Reads),
            Self::Call { guard, .. } => guard.iter_mut().for_each(|var| visit(var, VarRole::Reads)),
            Self::Lanewise { base, limit, .. } => {
                visit(base, VarRole::Reads);
                limit.iter_mut().for_each(|var| visit(var, VarRole::Reads));
            }
        }
    }

    #[inline]
    pub fn visit(mut self, mut visit: impl FnMut(VirtualReg, VarRole)) {
        self.visit_mut(|var, role| visit(*var, role));
    }
}

#[derive(Default)]
pub struct Listing {
    pub ops: Vec<MachineOp>,
    /// For an operation that only helps to compute one variable, that variable.
    pub purposes: Vec<Option<VirtualReg>>,
    pub variables: Vec<Variable>,
    pub constants: Vec<[u64; 4]>,
}
