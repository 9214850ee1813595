//! Comparisons and operations on bits. None has a derivative.

use super::{Pointwise, Yields, table};
use crate::Kinds;
use crate::scalar::Comparison::{Eq, Le, Lt, Ne};
use crate::scalar::{BinaryOp, UnaryOp};

const ORDERED: Kinds = Kinds::NUMBER_OR_BOOL;

table! {
    EQ = Pointwise::new("eq", 2, Kinds::STORED, |x| x[0].compare(Eq, x[1]).item())
        .complex(|z| z[0].equals(z[1]).item())
        .yields(Yields::Bool);
    NE = Pointwise::new("ne", 2, Kinds::STORED, |x| x[0].compare(Ne, x[1]).item())
        .complex(|z| z[0].equals(z[1]).unary(UnaryOp::Not).item())
        .yields(Yields::Bool);
    LT = Pointwise::new("lt", 2, ORDERED, |x| x[0].compare(Lt, x[1]).item())
        .complex(|z| z[0].precedes(Lt, z[1]).item())
        .yields(Yields::Bool);
    LE = Pointwise::new("le", 2, ORDERED, |x| x[0].compare(Le, x[1]).item())
        .complex(|z| z[0].precedes(Le, z[1]).item())
        .yields(Yields::Bool);
    GT = Pointwise::new("gt", 2, ORDERED, |x| x[1].compare(Lt, x[0]).item())
        .complex(|z| z[1].precedes(Lt, z[0]).item())
        .yields(Yields::Bool);
    GE = Pointwise::new("ge", 2, ORDERED, |x| x[1].compare(Le, x[0]).item())
        .complex(|z| z[1].precedes(Le, z[0]).item())
        .yields(Yields::Bool);
    NOT = Pointwise::new("not", 1, Kinds::BITS, |x| x[0].unary(UnaryOp::Not).item());
    AND = Pointwise::new("and", 2, Kinds::BITS, |x| (x[0] & x[1]).item());
    OR = Pointwise::new("or", 2, Kinds::BITS, |x| (x[0] | x[1]).item());
    XOR = Pointwise::new("xor", 2, Kinds::BITS, |x| x[0].binary(BinaryOp::Xor, x[1]).item());
    SHIFT_LEFT = Pointwise::new("shift_left", 2, Kinds::INTEGER, |x| x[0].binary(BinaryOp::ShiftLeft, x[1]).item());
    SHIFT_RIGHT_LOGICAL = Pointwise::new("shift_right_logical", 2, Kinds::INTEGER, |x| {
        x[0].binary(BinaryOp::ShiftRightLogical, x[1]).item()
    });
    SHIFT_RIGHT_ARITHMETIC = Pointwise::new("shift_right_arithmetic", 2, Kinds::INTEGER, |x| {
        x[0].binary(BinaryOp::ShiftRightArithmetic, x[1]).item()
    });
    POPULATION_COUNT = Pointwise::new("population_count", 1, Kinds::INTEGER, |x| x[0].unary(UnaryOp::PopCount).item());
    CLZ = Pointwise::new("clz", 1, Kinds::INTEGER, |x| x[0].unary(UnaryOp::LeadingZeros).item());
}
