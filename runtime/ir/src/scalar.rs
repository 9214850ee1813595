//! The scalar operations that elementwise primitives lower to.
//!
//! A register holds one bool, integer or float. Complex numbers and keys are pairs of registers.
//! Floats of 8 and 16 bits only meet `constant`, `select`, `cast` and `bitcast`: arithmetic on
//! them is lowered to `F32` between casts. Integer arithmetic wraps, and nothing traps.

use crate::DType;

/// A scalar in the kernel that a [`Scalars`] is building.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(pub u32);

/// One array element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    One(Reg),
    /// Real and imaginary parts, or the two words of a key, in memory order.
    Pair(Reg, Reg),
}

/// The result has the operand's type. Floats only, except where noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Also on integers.
    Neg,
    /// Also on signed integers.
    Abs,
    /// On bools and integers.
    Not,
    /// On integers.
    PopCount,
    /// On integers.
    LeadingZeros,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    Sqrt,
    Cbrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    ErfInv,
    /// The logarithm of the magnitude of the gamma function.
    Lgamma,
}

/// Both operands and the result have one type: a float or an integer, except where noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers truncate; `x / 0` has all bits set, and `MIN / -1` is `MIN`.
    Div,
    /// Takes the dividend's sign. For integers `x % 0` is `x`, and `MIN % -1` is 0.
    Rem,
    /// NaN if either operand is; -0 is less than +0.
    Min,
    Max,
    /// On floats, as C's `pow`.
    Pow,
    /// On floats.
    Atan2,
    /// On bools and integers, as are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// On integers. The count is read as unsigned, and from the width up shifts every bit out.
    ShiftLeft,
    ShiftRightLogical,
    ShiftRightArithmetic,
}

/// On bools, integers and floats. With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
}

/// Builds scalar code. The compiler implements it over its loop IR.
pub trait Scalars {
    fn dtype(&self, x: Reg) -> DType;
    /// `bits` is the value as stored in memory, zero-extended.
    fn constant(&mut self, dtype: DType, bits: u64) -> Reg;
    fn unary(&mut self, op: UnaryOp, x: Reg) -> Reg;
    fn binary(&mut self, op: BinaryOp, x: Reg, y: Reg) -> Reg;
    /// `x * y + z` on floats, rounded once.
    fn fma(&mut self, x: Reg, y: Reg, z: Reg) -> Reg;
    fn compare(&mut self, op: Comparison, x: Reg, y: Reg) -> Reg;
    fn select(&mut self, condition: Reg, if_true: Reg, if_false: Reg) -> Reg;
    /// Floats round to nearest. To an integer, a float truncates and saturates, with NaN giving 0,
    /// and an integer wraps. To bool it is `x != 0`.
    fn cast(&mut self, x: Reg, to: DType) -> Reg;
    /// Between integers and floats of one width.
    fn bitcast(&mut self, x: Reg, to: DType) -> Reg;
}

/// How a primitive makes one element of each result from one element of each operand.
pub trait Elementwise {
    fn lower(&self, code: &mut dyn Scalars, operands: &[Element]) -> Vec<Element>;
}
