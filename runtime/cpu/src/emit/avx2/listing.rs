//! x86 instructions whose registers are still variables.

use ferrax_ir::DType;
use iced_x86::{Code, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

impl Var {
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
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub class: Class,
    /// For a constant, its number in the pool. No operation defines it.
    pub constant: Option<usize>,
}

/// How much of a register an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    Byte,
    Word,
    Dword,
    Xmm,
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    pub base: Var,
    /// A vector in a gather.
    pub index: Option<Var>,
    pub scale: u8,
    pub displacement: i32,
}

/// Room on the stack for the lanes of one value.
pub const TEMPORARY_BYTES: i32 = 512;
pub const TEMPORARIES: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    None,
    Write(Var, View),
    Modify(Var, View),
    Read(Var, View),
    /// Read from a register or from memory, wherever the variable is.
    Any(Var, View),
    At(Memory),
    /// Bytes into the temporaries.
    Temporary(i32),
    Scratch(Register),
    Byte(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Plain(Code, [Operand; 4]),
    Copy {
        to: Var,
        from: Var,
    },
    /// `forms` are the encodings numbered 132, 213 and 231.
    Fma {
        forms: [Code; 3],
        to: Var,
        factors: [Var; 2],
        addend: Var,
    },
    /// Runs up to its `End` while `index < end`, adding `step` each time.
    Loop {
        index: Var,
        end: Var,
        step: i32,
    },
    End,
    /// Leaves the loop if a general variable is not zero.
    Break(Var),
    /// Runs one of the interpreter's loops on the temporaries, unless `guard` is zero in every
    /// lane. It preserves all variables.
    Call {
        function: usize,
        lanes: u32,
        guard: Option<Var>,
    },
    /// Moves scalars one by one between an array and the first temporary. Without a stride in
    /// bytes, the second temporary lists 64-bit offsets in scalars. `limit` bounds the lanes.
    Lanewise {
        is_store: bool,
        stored: DType,
        base: Var,
        stride: Option<i32>,
        lanes: i32,
        limit: Option<Var>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Reads,
    Writes,
    Modifies,
}

impl Op {
    pub fn plain<const N: usize>(code: Code, operands: [Operand; N]) -> Self {
        Self::Plain(
            code,
            std::array::from_fn(|i| operands.get(i).copied().unwrap_or(Operand::None)),
        )
    }

    #[inline]
    pub fn visit_mut(&mut self, mut visit: impl FnMut(&mut Var, Role)) {
        match self {
            Self::Plain(_, operands) => {
                for operand in operands {
                    match operand {
                        Operand::Write(var, _) => visit(var, Role::Writes),
                        Operand::Modify(var, _) => visit(var, Role::Modifies),
                        Operand::Read(var, _) | Operand::Any(var, _) => visit(var, Role::Reads),
                        Operand::At(Memory { base, index, .. }) => {
                            visit(base, Role::Reads);
                            index.iter_mut().for_each(|var| visit(var, Role::Reads));
                        }
                        Operand::None
                        | Operand::Temporary(_)
                        | Operand::Scratch(_)
                        | Operand::Byte(_) => {}
                    }
                }
            }
            Self::Copy { to, from } => {
                visit(to, Role::Writes);
                visit(from, Role::Reads);
            }
            Self::Fma { to, factors: [x, y], addend, .. } => {
                visit(to, Role::Writes);
                [x, y, addend].into_iter().for_each(|var| visit(var, Role::Reads));
            }
            Self::Loop { index, end, .. } => {
                visit(index, Role::Modifies);
                visit(end, Role::Reads);
            }
            Self::End => {}
            Self::Break(var) => visit(var, Role::Reads),
            Self::Call { guard, .. } => guard.iter_mut().for_each(|var| visit(var, Role::Reads)),
            Self::Lanewise { base, limit, .. } => {
                visit(base, Role::Reads);
                limit.iter_mut().for_each(|var| visit(var, Role::Reads));
            }
        }
    }

    #[inline]
    pub fn visit(mut self, mut visit: impl FnMut(Var, Role)) {
        self.visit_mut(|var, role| visit(*var, role));
    }
}

#[derive(Default)]
pub struct Listing {
    pub ops: Vec<Op>,
    /// For an operation that only helps to compute one variable, that variable.
    pub purposes: Vec<Option<Var>>,
    pub variables: Vec<Variable>,
    pub constants: Vec<[u64; 4]>,
}
