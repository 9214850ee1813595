//! Counts of bits, for which vectors have no instruction.

use crate::expand::Expr;

/// Sums neighbouring bits, then pairs, and so on up to the whole word.
pub fn count_ones(x: Expr<'_>) -> Expr<'_> {
    let pairs = x - ((x >> 1) & 0x5555_5555_5555_5555);
    let nibbles = (pairs & 0x3333_3333_3333_3333) + ((pairs >> 2) & 0x3333_3333_3333_3333);
    let bytes = (nibbles + (nibbles >> 4)) & 0x0f0f_0f0f_0f0f_0f0f;
    halves(x).skip(3).fold(bytes, |sums, shift| sums + (sums >> shift)) & 0x7f
}

pub fn leading_zeros(x: Expr<'_>) -> Expr<'_> {
    count_ones(!halves(x).fold(x, |filled, shift| filled | (filled >> shift)))
}

/// The powers of two below the width of `x`.
fn halves(x: Expr<'_>) -> impl Iterator<Item = u64> {
    (0..x.by_width(5, 6)).map(|power| 1 << power)
}
