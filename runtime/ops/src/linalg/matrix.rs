//! Formulas on stacks of matrices, for rules and decompositions. They work with named sizes.

use ferrax_ir::primitives::{
    CONJ, Concatenate, EQ, GE, Gather, Iota, LE, LT, Pad, Pointwise, REAL, Scatter, Term,
};
use ferrax_ir::{Array, Combine, Cx, DType, Dim, Result, Shape};

/// The batch axes of `a`, then these.
fn stacked(a: &Array, sizes: &[&Dim]) -> Shape {
    a.shape()[..a.rank() - 2].iter().chain(sizes.iter().copied()).cloned().collect()
}

fn sides(a: &Array) -> [&Dim; 2] {
    [&a.shape()[a.rank() - 2], &a.shape()[a.rank() - 1]]
}

pub fn transposed(a: Term<'_>) -> Term<'_> {
    a.then(|cx, a| cx.move_axis(a, a.rank() - 1, a.rank() - 2))
}

pub fn conj(a: Term<'_>) -> Term<'_> {
    if a.is_complex() { a.map(&CONJ) } else { a }
}

pub fn real(a: Term<'_>) -> Term<'_> {
    if a.is_complex() { a.map(&REAL) } else { a }
}

pub fn adjoint(a: Term<'_>) -> Term<'_> {
    conj(transposed(a))
}

pub fn hermitian_part(a: Term<'_>) -> Term<'_> {
    (a + adjoint(a)) / 2.0
}

pub fn convert(a: Term<'_>, dtype: DType) -> Term<'_> {
    a.then(|cx, a| cx.convert(a, dtype, false))
}

/// `a` with the dtype of `like`.
pub fn cast<'a>(a: Term<'a>, like: Term<'_>) -> Term<'a> {
    convert(a, like.get().dtype())
}

/// The matrix product, from left to right. Batch axes broadcast.
pub fn product<'a, const N: usize>(factors: [Term<'a>; N]) -> Term<'a> {
    let multiply = |a: Term<'a>, b: Term<'a>| {
        a.then(|cx, a| {
            let b = &b.get();
            let batch = stacked(a, &[]).broadcast(&stacked(b, &[])).expect("stacks that fit");
            let spread = |x| cx.broadcast(x, &batch.iter().chain(sides(x)).cloned().collect());
            cx.matmul(&spread(a)?, &spread(b)?)
        })
    };
    factors.into_iter().reduce(multiply).expect("a factor")
}

/// Vectors as matrices of one row.
pub fn as_row(x: Term<'_>) -> Term<'_> {
    x.then(|cx, x| cx.expand(x, x.rank() - 1))
}

pub fn as_column(x: Term<'_>) -> Term<'_> {
    x.then(|cx, x| cx.expand(x, x.rank()))
}

/// Combines the elements along axes that are counted from the end, where the last is 1.
pub fn reduce<'a>(a: Term<'a>, from_end: &[usize], combine: Combine) -> Term<'a> {
    a.then(|cx, a| cx.reduce(a, from_end.iter().map(|back| a.rank() - back).collect(), combine))
}

pub fn column_sums(a: Term<'_>) -> Term<'_> {
    reduce(a, &[2], Combine::Add)
}

/// Each element's position along an axis that is counted from the end. It broadcasts with `a`.
pub fn positions(a: Term<'_>, from_end: usize) -> Term<'_> {
    a.then(|cx, a| {
        let size = a.shape()[a.rank() - from_end].clone();
        let shape = Shape::of(&vec![1; from_end]).replaced(0, size);
        cx.apply(Iota { dtype: DType::I32, shape, axis: 0 }, &[])
    })
}

/// Where an element's column compares so with its row.
pub fn mask<'a>(a: Term<'a>, comparison: &'static Pointwise) -> Term<'a> {
    positions(a, 1).with(comparison, &[positions(a, 2)])
}

pub fn on_diagonal(a: Term<'_>) -> Term<'_> {
    mask(a, &EQ)
}

/// `a` where `condition` holds, and zero elsewhere.
pub fn only_where<'a>(condition: Term<'a>, a: Term<'a>) -> Term<'a> {
    condition.select(a, a.like(0.0))
}

pub fn lower(a: Term<'_>) -> Term<'_> {
    only_where(mask(a, &LE), a)
}

pub fn strictly_lower(a: Term<'_>) -> Term<'_> {
    only_where(mask(a, &LT), a)
}

pub fn upper(a: Term<'_>) -> Term<'_> {
    only_where(mask(a, &GE), a)
}

/// Of square matrices.
pub fn diagonal(a: Term<'_>) -> Term<'_> {
    // A slice cannot step by a named size.
    let Some(n @ 1..) = a.get().shape().last().and_then(Dim::fixed) else {
        return column_sums(only_where(on_diagonal(a), a));
    };
    a.then(|cx, a| {
        let flat = cx.reshape(a, stacked(a, &[&(n * n).into()]))?;
        cx.slice_along(&flat, a.rank() - 2, &Dim::ZERO, &n.into(), n as i64 + 1)
    })
}

/// The imaginary part of the diagonal, in place, with zeros around it.
pub fn imaginary_diagonal(a: Term<'_>) -> Term<'_> {
    only_where(on_diagonal(a), (a - conj(a)) / 2.0)
}

/// `1 / (values[j] - values[i])`, with zeros on the diagonal.
pub fn inverse_gaps(values: Term<'_>) -> Term<'_> {
    let gaps = as_row(values) - as_column(values);
    let same = on_diagonal(gaps);
    same.select(gaps.like(0.0), 1.0 / same.select(gaps.like(1.0), gaps))
}

/// Identity matrices with the dtype and the batch axes of `like`.
pub fn identity<'a>(like: Term<'a>, rows: &Dim, columns: &Dim) -> Term<'a> {
    like.then(|cx, like| {
        let shape = Shape::from(vec![rows.clone(), columns.clone()]);
        let index = |axis| cx.apply(Iota { dtype: DType::I32, shape: shape.clone(), axis }, &[]);
        let one = cx.convert(&cx.apply(&EQ, &[&index(0)?, &index(1)?])?, like.dtype(), false)?;
        cx.broadcast(&one, &stacked(like, &[rows, columns]))
    })
}

fn between<'a>(a: Term<'a>, from_end: usize, start: &Dim, end: &Dim) -> Term<'a> {
    a.then(|cx, a| {
        let (axis, size) = (a.rank() - from_end, end - start);
        if size == a.shape()[axis] {
            Ok(a.clone())
        } else {
            cx.slice_along(a, axis, start, &size, 1)
        }
    })
}

pub fn rows<'a>(a: Term<'a>, start: &Dim, end: &Dim) -> Term<'a> {
    between(a, 2, start, end)
}

pub fn first_rows<'a>(a: Term<'a>, count: &Dim) -> Term<'a> {
    between(a, 2, &Dim::ZERO, count)
}

pub fn first_columns<'a>(a: Term<'a>, count: &Dim) -> Term<'a> {
    between(a, 1, &Dim::ZERO, count)
}

pub fn side_by_side<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    a.then(|cx, a| cx.apply(Concatenate { axis: a.rank() - 1 }, &[a, &b.get()]))
}

/// At the top left of larger matrices of zeros.
pub fn embed<'a>(a: Term<'a>, rows: &Dim, columns: &Dim) -> Term<'a> {
    a.then(|cx, a| {
        if sides(a) == [rows, columns] {
            return Ok(a.clone());
        }
        let (starts, steps) = (vec![Dim::ZERO; a.rank()], vec![1; a.rank()]);
        let pad = Pad { starts, steps, shape: stacked(a, &[rows, columns]) };
        cx.apply(pad, &[a, &a.scalar_like(0.0)])
    })
}

/// The indices of the rows that `order` names, each in its own matrix.
fn row_indices(cx: &Cx, order: &Array) -> Result<Vec<Array>> {
    let batch = &order.shape()[..order.rank() - 1];
    let own = batch.iter().enumerate().map(|(axis, size)| cx.positions(size, axis, order.rank()));
    own.chain([Ok(order.clone())]).collect()
}

/// Each matrix with its rows in an order of its own.
pub fn take_rows<'a>(a: Term<'a>, order: &Array) -> Term<'a> {
    a.then(|cx, a| {
        let rank = order.rank();
        let gather = Gather { axes: (0..rank).collect(), window: vec![Dim::ONE; rank] };
        cx.reshape(&cx.indexed(gather, &[a], &row_indices(cx, order)?)?, a.shape().clone())
    })
}

/// Undoes [`take_rows`].
pub fn put_rows<'a>(a: Term<'a>, order: &Array) -> Term<'a> {
    a.then(|cx, a| {
        let rank = order.rank();
        let mut windows = a.shape().to_vec();
        windows.splice(rank..rank, vec![Dim::ONE; rank]);
        let scatter = Scatter { axes: (0..rank).collect(), combine: None, unique: false };
        let arrays = [&cx.zeros(a.ty())?, &cx.reshape(a, windows)?];
        cx.indexed(scatter, &arrays, &row_indices(cx, order)?)
    })
}
