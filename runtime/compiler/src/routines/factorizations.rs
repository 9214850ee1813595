//! Small real factorizations and triangular systems. All but the reflections take the very steps that
//! the host takes for a small matrix, and so give its bits.

use std::array::from_fn;

use ferrax_ir::scalar::UnaryOp;
use ferrax_ir::{Combine, DType};

use super::code::{Code, Matrix, Scalar, Strided};

/// A column of the numbers below `rows`.
fn unswapped(code: &Code, rows: usize) -> Matrix<'_> {
    let order = code.matrix(DType::I32, [rows, 1]);
    order.fill(|i, _| i);
    order
}

/// Element by element, since a vector could not be loaded until these stores had finished.
fn write_order<'a>(order: &Matrix<'a>, result: &Strided<'a>) {
    result.transposed().fill(|i, j| order.get(i, j));
}

pub fn lu<'a>(a: &Strided<'a>, [packed, swaps, rows]: [&Strided<'a>; 3]) {
    let (code, [m, n]) = (a.code, a.sizes);
    let (a, order, end) = (a.copied(), unswapped(code, m), code.index(m));
    code.each(code.up_to(m.min(n)), |j| {
        let [best, most] = code.fold(j.next()..end, [j, a.get(j, j).abs()], |i, [best, most]| {
            let size = a.get(i, j).abs();
            [most.less(size).select(i, best), most.less(size).select(size, most)]
        });
        swaps.set(code.index(0), j, best);
        a.swap_rows(j, best, j..end);
        order.swap_rows(j, best, j..end);
        let divisor = most.equals(most.like(0)).select(most.like(1), a.get(j, j));
        code.each(j.next()..end, |i| {
            let factor = a.get(i, j) / divisor;
            a.update(i, j, |k, x| k.equals(j).select(factor, x - factor * a.get(j, k)));
        });
    });
    packed.fill(|i, j| a.get(i, j));
    write_order(&order, rows);
}

pub fn row_order<'a>(swaps: &Strided<'a>, rows: &Strided<'a>) {
    let (code, count) = (swaps.code, rows.sizes[1]);
    let (order, zero) = (unswapped(code, count), code.index(0));
    code.each(code.up_to(swaps.sizes[1]), |i| {
        let other = swaps.get(zero, i);
        let is_row = other.like(-1).less(other) & other.less(other.like(count as i64));
        order.swap_rows(i, is_row.select(other.cast(DType::I32), i), code.up_to(count));
    });
    write_order(&order, rows);
}

pub fn cholesky<'a>(a: &Strided<'a>, lower: &Strided<'a>) {
    let (code, n) = (a.code, a.sizes[0]);
    let (upper, zero) = (a.transposed().copied(), code.constant(0, a.dtype));
    code.each(code.up_to(n), |j| {
        upper.update(j, j, |k, x| {
            code.fold(code.index(0)..j, [x], |i, [x]| [x - upper.get(i, j) * upper.get(i, k)])[0]
        });
        let root = upper.get(j, j).unary(UnaryOp::Sqrt);
        upper.update(j, j, |k, x| k.equals(j).select(root, x / root));
    });
    // A root that is zero or NaN makes every later one NaN.
    let last = code.index(n - 1);
    let is_positive = zero.less(upper.get(last, last));
    lower.fill(|i, j| {
        i.less(j).select(zero, is_positive.select(upper.get(j, i), zero.like(f64::NAN)))
    });
}

/// Forward substitution, with a lane for each column.
pub fn solve_lower<'a>(
    a: &Strided<'a>,
    b: &Strided<'a>,
    unit_diagonal: bool,
    result: &Strided<'a>,
) {
    /// Rows that advance together, since each alone would wait for its last subtraction.
    const BLOCK: usize = 4;
    let (code, n, x) = (a.code, a.sizes[0], b.copied());
    code.each(code.up_to(n % BLOCK), |i| substitute::<1>(a, &x, unit_diagonal, i));
    code.each(code.up_to(n / BLOCK), |block| {
        let first = block * code.index(BLOCK) + code.index(n % BLOCK);
        substitute::<BLOCK>(a, &x, unit_diagonal, first);
    });
    result.fill(|i, k| x.get(i, k));
}

/// Finds `N` rows of `x`, from `first` on.
fn substitute<'a, const N: usize>(
    a: &Strided<'a>,
    x: &Matrix<'a>,
    unit_diagonal: bool,
    first: Scalar<'a>,
) {
    let code = a.code;
    code.side_by_side(x.width, |k| {
        let rests: [_; N] = from_fn(|r| x.get(first + code.index(r), k));
        let mut rests = code.fold(code.index(0)..first, rests, |j, rests| {
            let known = x.get(j, k);
            from_fn(|r| rests[r] - a.skipping(0, r).get(first, j) * known)
        });
        for r in 0..N {
            let factor = |c| a.skipping(0, r).skipping(1, c).get(first, first);
            let rest = (0..r).fold(rests[r], |rest, c| rest - factor(c) * rests[c]);
            rests[r] = if unit_diagonal { rest } else { rest / factor(r) };
            x.set(first + code.index(r), k, rests[r]);
        }
    });
}

pub fn qr<'a>(a: &Strided<'a>, [packed, taus]: [&Strided<'a>; 2]) {
    let (code, [m, n]) = (a.code, a.sizes);
    let columns = a.transposed().copied();
    code.each(code.up_to(m.min(n)), |j| {
        let tau = reflection(&columns, j);
        taus.set(code.index(0), j, tau);
        code.each(j.next()..code.index(n), |k| reflect(&columns, j, tau, &columns, k));
    });
    packed.fill(|i, j| columns.get(j, i));
}

/// `Q c`, or with `adjoint` `Qᵀ c`.
pub fn multiply_by_q<'a>(
    [packed, taus, c]: [&Strided<'a>; 3],
    adjoint: bool,
    result: &Strided<'a>,
) {
    let (code, count) = (c.code, taus.sizes[1]);
    let (vectors, columns) = (packed.transposed().copied(), c.transposed().copied());
    code.each(code.up_to(count), |step| {
        let j = if adjoint { step } else { code.index(count - 1) - step };
        let tau = taus.get(code.index(0), j);
        code.each(code.up_to(c.sizes[1]), |k| reflect(&vectors, j, tau, &columns, k));
    });
    result.fill(|i, j| columns.get(j, i));
}

/// Finds the reflection that clears column `j` below the diagonal. Leaves the image on the diagonal
/// and the vector below it, and returns `tau`.
fn reflection<'a>(columns: &Matrix<'a>, j: Scalar<'a>) -> Scalar<'a> {
    let head = columns.get(j, j);
    let below = columns.reduce(Combine::Max, j.next(), |i| columns.get(j, i).abs());
    // A power of two keeps the squares in range, and changes no digits.
    let (edge, step) = if head.dtype() == DType::F64 { (400, 600) } else { (40, 80) };
    let power = |exponent| head.like(2f64.powi(exponent));
    let largest = below.combine(Combine::Max, head.abs());
    let (is_tiny, is_huge) = (largest.less(power(-edge)), power(edge).less(largest));
    let scaling = |step: i32| is_tiny.select(power(step), is_huge.select(power(-step), power(0)));
    let (scale, own) = (scaling(step), head * scaling(step));
    let squares = columns.reduce(Combine::Add, j.next(), |i| {
        let x = columns.get(j, i) * scale;
        x * x
    });
    let size = (own * own + squares).unary(UnaryOp::Sqrt);
    let bits = head.bitcast(if head.dtype() == DType::F64 { DType::I64 } else { DType::I32 });
    let image = bits.less(bits.like(0)).select(size, -size);
    let (factor, is_clear) = (power(0) / (own - image), below.equals(head.like(0)));
    columns.update(j, j, |i, x| {
        is_clear.select(x, i.equals(j).select(image * scaling(-step), x * scale * factor))
    });
    is_clear.select(head.like(0), (image - own) / image)
}

/// Applies the reflection `j` of `vectors` to column `k`.
fn reflect<'a>(
    vectors: &Matrix<'a>,
    j: Scalar<'a>,
    tau: Scalar<'a>,
    columns: &Matrix<'a>,
    k: Scalar<'a>,
) {
    let vector = |i: Scalar<'a>| i.equals(j).select(tau.like(1), vectors.get(j, i));
    let amount = tau * columns.reduce(Combine::Add, j, |i| columns.get(k, i) * vector(i));
    columns.update(k, j, |i, x| tau.equals(tau.like(0)).select(x, x - amount * vector(i)));
}
