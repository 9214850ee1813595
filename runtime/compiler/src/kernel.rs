//! The loop IR: one function over a range of work, as a flat list of typed scalar instructions.
//!
//! Instruction `i` defines `Reg(i)`. Loops nest between [`Inst::Loop`] and [`Inst::End`], as branches
//! do, and a register is visible from its definition to the end of the loop or branch that it was defined
//! in, except for [`Inst::Reduce`]. The meaning of a kernel is to run its instructions in order, one scalar
//! at a time; arithmetic is that of [`ferrax_ir::scalar`].
//!
//! The compiler has already hoisted invariants, merged common expressions, removed dead code,
//! blocked sums and bounded every address. A backend does none of these.
//!
//! A product is rounded before it is used, except as a term of an [`Inst::Reduce`]. Contracting it
//! into an FMA would make a value depend on the code around it, so that two copies of one expression
//! could disagree: `x * y - floor(x * y)` could be negative, and a loop might never end.

use ferrax_ir::Combine;
use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use smallvec::SmallVec;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The scalar type behind each pointer that a call is given. Pointers may alias.
    pub arguments: Vec<DType>,
    /// Uninitialised arrays that are private to one call, as a type and a length. They are
    /// numbered after the arguments.
    pub scratch: Vec<(DType, usize)>,
    pub code: Vec<Inst>,
    /// The type of each register; `Bool` for an instruction that defines nothing.
    pub types: Vec<DType>,
    /// It is a scatter, and no unit of its range updates an element twice. Units then meet only
    /// where they load and store the same element, which a backend may do atomically.
    pub scatters: bool,
}

/// How a kernel is called: once for each of some ranges that tile `0..extent`. However the ranges
/// are cut, the results are the same, so a backend cuts them to share work and to poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub extent: usize,
    /// A rough count of the scalar operations in one unit of the extent.
    pub work: u64,
    /// Whether ranges may run at once and in any order. If not, they run in ascending order.
    pub parallel: bool,
}

/// One of a kernel's arguments, or after those, one of its scratch arrays.
///
/// While a kernel is being written, its buffers are numbered by the nodes that they hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub u32);

impl BufferId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The scalar at `offset + Σ register × stride` in a buffer, counted in scalars and computed in 64
/// bits. The registers are `I32` or `I64`: loop indices, or anything computed, as in a gather.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address<R = Reg> {
    pub buffer: BufferId,
    pub offset: i64,
    pub terms: SmallVec<[(R, i64); 2]>,
}

/// Its operands are registers, or in the array graph, nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst<R = Reg> {
    /// The value as stored in memory, zero-extended. Constants are outside every loop.
    Const(u64),
    /// The bounds of this call's range. Like all indices they are `I32`, unless an array or a loop
    /// of the kernel is too long for that; then they are `I64`.
    RangeStart,
    RangeEnd,
    Unary(UnaryOp, R),
    Binary(BinaryOp, R, R),
    Fma(R, R, R),
    Compare(Comparison, R, R),
    /// The condition, then the values if true and if false.
    Select(R, R, R),
    /// To this register's type, as is `Bitcast`.
    Cast(R),
    Bitcast(R),
    Load(Address<R>),
    Store(Address<R>, R),
    /// Defines an index that counts up by one through `start..end`, which may be empty or reversed
    /// (no iterations). The bounds have the index's type.
    ///
    /// The iterations of a `vector` loop may run side by side in lanes: none touches memory that
    /// another writes. Lanes past `end` must touch no memory at all. Vector loops do not nest, but
    /// may hold plain loops, whose bounds are then the same in every lane.
    Loop {
        start: R,
        end: R,
        vector: bool,
    },
    /// Runs what stands before its `End` only if the operand is true. Never inside a vector loop.
    If(R),
    /// Closes the innermost loop or branch.
    End,
    /// Stands directly in a vector loop, and is visible only after that loop's `End`: the
    /// combination of the operand over all iterations, or the identity if there were none. The
    /// order is the backend's choice, but depends on nothing except the loop's bounds. Never on
    /// floats of 8 or 16 bits.
    Reduce(Combine, R),
    /// A variable, starting as a copy of the operand. A use reads what it holds at that moment.
    /// Inside a vector loop, each lane has its own.
    Variable(R),
    /// Copies the second register into the first, a `Variable`. No vector loop opens between the
    /// two instructions and is still open here.
    Assign(R, R),
    /// Leaves the innermost loop at once if the operand is true. Never inside a vector loop, nor
    /// directly in a branch.
    Break(R),
    /// Where a scalar lies in memory, as a `U64`.
    AddressOf(Address<R>),
    /// Has the backend run one of the launch's [calls](crate::plan::KernelCalls), or [`POLL`]. The
    /// operand is the address of a table with that of each slot. If the call fails, the kernel ends
    /// at once. Never inside a vector loop.
    Call(u32, R),
}

/// The call that only lets the run be stopped.
pub const POLL: u32 = i32::MAX as u32;

impl<R: Copy> Inst<R> {
    /// Whether an `End` belongs to it.
    pub fn opens(&self) -> bool {
        matches!(self, Self::Loop { .. } | Self::If(_))
    }

    /// The memory that it names.
    pub fn address(&self) -> Option<&Address<R>> {
        match self {
            Self::Load(at) | Self::Store(at, _) | Self::AddressOf(at) => Some(at),
            _ => None,
        }
    }

    /// Visits each register that this instruction reads or assigns.
    pub fn for_each_operand(&self, mut visit: impl FnMut(R)) {
        match self {
            Self::Const(_) | Self::RangeStart | Self::RangeEnd | Self::End => {}
            Self::Unary(_, x)
            | Self::Cast(x)
            | Self::Bitcast(x)
            | Self::Reduce(_, x)
            | Self::Variable(x)
            | Self::If(x)
            | Self::Call(_, x)
            | Self::Break(x) => visit(*x),
            Self::Binary(_, x, y)
            | Self::Compare(_, x, y)
            | Self::Assign(x, y)
            | Self::Loop { start: x, end: y, .. } => [*x, *y].into_iter().for_each(visit),
            Self::Fma(x, y, z) | Self::Select(x, y, z) => [*x, *y, *z].into_iter().for_each(visit),
            Self::Load(address) | Self::AddressOf(address) => {
                address.terms.iter().for_each(|term| visit(term.0))
            }
            Self::Store(address, x) => {
                address.terms.iter().for_each(|term| visit(term.0));
                visit(*x);
            }
        }
    }

    /// The same instruction, with each operand that [`for_each_operand`](Self::for_each_operand)
    /// visits replaced, in that order.
    pub fn map<S>(&self, mut map: impl FnMut(R) -> S) -> Inst<S> {
        let mut address = |at: &Address<R>| {
            let terms = at.terms.iter().map(|&(x, stride)| (map(x), stride)).collect();
            Address { buffer: at.buffer, offset: at.offset, terms }
        };
        match *self {
            Self::Const(bits) => Inst::Const(bits),
            Self::RangeStart => Inst::RangeStart,
            Self::RangeEnd => Inst::RangeEnd,
            Self::Unary(op, x) => Inst::Unary(op, map(x)),
            Self::Binary(op, x, y) => Inst::Binary(op, map(x), map(y)),
            Self::Fma(x, y, z) => Inst::Fma(map(x), map(y), map(z)),
            Self::Compare(op, x, y) => Inst::Compare(op, map(x), map(y)),
            Self::Select(x, y, z) => Inst::Select(map(x), map(y), map(z)),
            Self::Cast(x) => Inst::Cast(map(x)),
            Self::Bitcast(x) => Inst::Bitcast(map(x)),
            Self::Load(ref at) => Inst::Load(address(at)),
            Self::Store(ref at, x) => Inst::Store(address(at), map(x)),
            Self::Loop { start, end, vector } => {
                Inst::Loop { start: map(start), end: map(end), vector }
            }
            Self::End => Inst::End,
            Self::Reduce(combine, x) => Inst::Reduce(combine, map(x)),
            Self::Variable(x) => Inst::Variable(map(x)),
            Self::Assign(x, y) => Inst::Assign(map(x), map(y)),
            Self::Break(x) => Inst::Break(map(x)),
            Self::If(x) => Inst::If(map(x)),
            Self::AddressOf(ref at) => Inst::AddressOf(address(at)),
            Self::Call(number, x) => Inst::Call(number, map(x)),
        }
    }
}

impl Kernel {
    /// Appends an instruction whose result has type `dtype`.
    pub fn push(&mut self, inst: Inst, dtype: DType) -> Reg {
        self.code.push(inst);
        self.types.push(dtype);
        Reg(self.code.len() as u32 - 1)
    }

    pub fn has_calls(&self) -> bool {
        self.code.iter().any(|inst| matches!(inst, Inst::Call(..)))
    }

    pub fn dtype(&self, x: Reg) -> DType {
        self.types[x.0 as usize]
    }
}
