//! The singular value decomposition: reduction to a real bidiagonal matrix, then implicit QR steps
//! in the manner of Demmel and Kahan, which keep small values accurate. A large matrix is first
//! divided into pieces, if the vectors are wanted.

use ferrax_ir::Result;
use ndarray::Array2;

use crate::bidiagonal::{Bidiagonal, bidiagonalize};
use crate::dense::{Block, conjugate, copied, copy, normalize, row, rows_mut, scale};
use crate::divide_and_conquer::{self, LEAF};
use crate::givens::{Band, Basis, Rotation, arranged, ascending};
use crate::householder::Reflections;
use crate::qr::qr;
use crate::scalar::{Scalar, length};
use crate::watch::Watch;

#[derive(Clone, Copy, PartialEq)]
pub enum Vectors {
    None,
    /// One pair for each singular value.
    Thin,
    Full,
}

pub struct SingularFactors<T> {
    pub values: Vec<f64>,
    /// The left singular vectors, then the right ones, each as a row.
    pub vectors: [Array2<T>; 2],
}

/// Of a matrix stored by columns. `None` means that it is not finite, or that the iteration failed.
pub fn svd<T: Scalar>(
    mut columns: Array2<T>,
    wanted: Vectors,
    watch: &Watch,
) -> Result<Option<SingularFactors<T>>> {
    let Some(unit) = normalize(&mut columns) else { return Ok(None) };
    // The work is done on a tall matrix, so a wide one is replaced by its adjoint.
    let is_wide = columns.nrows() > columns.ncols();
    if is_wide {
        columns = adjoint(&columns);
    }
    let (short, long) = columns.dim();
    let long_shape = match wanted {
        Vectors::None => (0, long),
        Vectors::Thin => (short, long),
        Vectors::Full => (long, long),
    };
    let found = if long > short && long >= short * 11 / 6 {
        through_qr(columns, is_wide, long_shape, watch)?
    } else {
        through_bidiagonal(columns, is_wide, long_shape, watch)?
    };
    Ok(found.map(|mut found| {
        scale(&mut found.values, unit);
        if is_wide {
            found.vectors.reverse();
        }
        found
    }))
}

fn adjoint<T: Scalar>(matrix: &Array2<T>) -> Array2<T> {
    let mut copy = copied(matrix.t());
    conjugate(&mut copy);
    copy
}

/// For a matrix so tall that it pays to shrink it to a square first.
fn through_qr<T: Scalar>(
    mut columns: Array2<T>,
    is_adjoint: bool,
    long_shape: (usize, usize),
    watch: &Watch,
) -> Result<Option<SingularFactors<T>>> {
    let n = columns.nrows();
    let mut taus = vec![T::zero(); n];
    qr(columns.view_mut(), &mut taus, watch)?;
    let mut square = Array2::zeros((n, n));
    for (j, column) in rows_mut(&mut square.view_mut()).enumerate() {
        column[..=j].copy_from_slice(&row(columns.view(), j)[..=j]);
    }
    let square = if is_adjoint { adjoint(&square) } else { square };
    let kept = n.min(long_shape.0);
    let Some(mut found) = through_bidiagonal(square, false, (kept, n), watch)? else {
        return Ok(None);
    };
    if is_adjoint {
        found.vectors.reverse();
    }
    let mut long = Array2::zeros(long_shape);
    for (j, vector) in rows_mut(&mut long.view_mut()).enumerate() {
        if j < n {
            vector[..n].copy_from_slice(row(found.vectors[0].view(), j));
        } else {
            vector[j] = T::one();
        }
    }
    let reflections = Reflections { vectors: columns.view(), taus: &taus, shift: 0 };
    reflections.apply(false, long.view_mut(), watch)?;
    found.vectors[0] = long;
    Ok(Some(found))
}

fn through_bidiagonal<T: Scalar>(
    mut columns: Array2<T>,
    is_adjoint: bool,
    long_shape: (usize, usize),
    watch: &Watch,
) -> Result<Option<SingularFactors<T>>> {
    let n = columns.nrows();
    let Bidiagonal { left_taus, right_taus, right_vectors } =
        bidiagonalize(columns.view_mut(), watch)?;
    let mut diagonal: Vec<_> = (0..n).map(|i| columns[(i, i)].re()).collect();
    let mut beside: Vec<_> = (1..n).map(|i| right_vectors[(i - 1, i)].re()).collect();
    let kept = n.min(long_shape.0);
    let mut found = [0, 1].map(|_| Array2::<T::Real>::zeros((kept, kept)));
    let sides = found.each_mut().map(|x| x.view_mut());
    let has_converged = if kept > LEAF {
        divide_and_conquer::bidiagonal(&mut diagonal, &mut beside, sides, watch)?
    } else {
        by_iteration(&mut diagonal, &mut beside, is_adjoint, sides, watch)?
    };
    if !has_converged {
        return Ok(None);
    }
    let order = ascending(&diagonal.iter().map(|value| -value.abs()).collect::<Vec<_>>());
    let mut vectors: [Array2<T>; 2] = [(0, long_shape), (1, (kept, n))]
        .map(|(side, shape)| arranged(found[side].view(), &order[..kept], shape));
    for (vector, &i) in rows_mut(&mut vectors[usize::from(!is_adjoint)].view_mut()).zip(&order) {
        if diagonal[i] < 0.0 {
            scale(vector, -1.0);
        }
    }
    Reflections { vectors: columns.view(), taus: &left_taus, shift: 0 }.apply(
        false,
        vectors[0].view_mut(),
        watch,
    )?;
    Reflections { vectors: right_vectors.view(), taus: &right_taus, shift: 1 }.apply(
        false,
        vectors[1].view_mut(),
        watch,
    )?;
    Ok(Some(SingularFactors {
        values: order.iter().map(|&i| diagonal[i].abs()).collect(),
        vectors,
    }))
}

/// Fills the left and the right vectors, unless they are empty.
fn by_iteration<R: Scalar>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    is_adjoint: bool,
    mut sides: [Block<'_, R>; 2],
    watch: &Watch,
) -> Result<bool> {
    let mut bases = [0, 1].map(|_| Basis::new(sides[0].nrows()));
    if is_adjoint {
        // The original's bidiagonal form is lower. Making that one upper gives LAPACK's signs.
        sides.reverse();
        for i in 1..diagonal.len() {
            let (rotation, radius) = Rotation::onto_axis(diagonal[i - 1], beside[i - 1]);
            diagonal[i - 1] = radius;
            (beside[i - 1], diagonal[i]) = rotation.of(0.0, diagonal[i]);
            bases[0].rotate(i - 1, i, rotation);
        }
    }
    let has_converged = diagonalize(diagonal, beside, &mut bases, watch)?;
    sides.into_iter().zip(&bases).for_each(|(side, basis)| copy(side, basis.view()));
    Ok(has_converged)
}

/// Leaves signed singular values on the diagonal of an upper bidiagonal matrix.
pub fn diagonalize<R: Scalar>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    bases: &mut [Basis<R>; 2],
    watch: &Watch,
) -> Result<bool> {
    let n = diagonal.len();
    let roundoff = R::EPSILON / 2.0;
    let tolerance = roundoff * roundoff.powf(-0.125).clamp(10.0, 100.0);
    let smallest = lower_bounds(diagonal, beside).fold(f64::INFINITY, f64::min);
    let negligible = (tolerance * smallest / (n as f64).sqrt()).max(1e-150);
    let (mut last, mut previous, mut reversed) = (n - 1, None::<[usize; 2]>, false);
    let mut rotations = 0;
    while last > 0 {
        let first = (0..last).rfind(|&i| beside[i].abs() <= negligible).map_or(0, |i| i + 1);
        if first > 0 {
            beside[first - 1] = 0.0;
        }
        if last == first + 1 {
            let (values, turns) = pair(diagonal[first], beside[first], diagonal[last]);
            [diagonal[first], diagonal[last]] = values;
            bases.iter_mut().zip(turns).for_each(|(basis, turn)| basis.rotate(first, last, turn));
        }
        if last <= first + 1 {
            last = first.saturating_sub(1);
            continue;
        }
        if previous.is_none_or(|[from, to]| first > to || last < from) {
            reversed = diagonal[first].abs() < diagonal[last].abs();
        }
        let mut band = Band::new(diagonal, beside, [first, last], reversed);
        let Some(smallest) = split_or_bound(&mut band, tolerance) else { continue };
        previous = Some([first, last]);
        rotations += last - first;
        if rotations > 30 * n * n {
            return Ok(false);
        }
        let largest =
            band.diagonal.iter().chain(&*band.beside).fold(0.0, |a: f64, x| a.max(x.abs()));
        let end = last - first;
        let shift =
            pair(band.diagonal[end - 1], band.beside[end - 1], band.diagonal[end]).0[1].abs();
        // A shift would swamp the smallest value, or is too small to help.
        let unshifted = n as f64 * tolerance * smallest <= roundoff.max(0.01 * tolerance) * largest
            || (shift / band.diagonal[0]).powi(2) < roundoff;
        let [left, right] = bases;
        let sides = if reversed { [right, left] } else { [left, right] };
        if unshifted {
            sweep_unshifted(&mut band, sides)
        } else {
            sweep(&mut band, shift, sides)
        }
        watch.spend(n * end)?;
    }
    Ok(true)
}

/// For each leading block, an estimate of its smallest singular value.
fn lower_bounds<'a>(diagonal: &'a [f64], beside: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
    let links = std::iter::once(&0.0).chain(beside);
    diagonal.iter().zip(links).scan(1.0, |bound: &mut f64, (d, e)| {
        *bound = if *bound == 0.0 { 0.0 } else { d.abs() * (*bound / (*bound + e.abs())) };
        Some(*bound)
    })
}

/// Zeroes an element that hardly changes any singular value, or else estimates the smallest one.
fn split_or_bound(band: &mut Band<'_>, tolerance: f64) -> Option<f64> {
    let end = band.beside.len();
    let mut smallest = f64::INFINITY;
    let split = if band.beside[end - 1].abs() <= tolerance * band.diagonal[end].abs() {
        Some(end - 1)
    } else {
        lower_bounds(band.diagonal, band.beside).enumerate().position(|(i, bound)| {
            smallest = smallest.min(bound);
            i < end && band.beside[i].abs() <= tolerance * bound
        })
    };
    split.inspect(|&i| band.beside[i] = 0.0).is_none().then_some(smallest)
}

fn sweep<R: Scalar>(band: &mut Band<'_>, shift: f64, [left, right]: [&mut Basis<R>; 2]) {
    let (top, end) = (band.diagonal[0], band.beside.len());
    let (mut lead, mut bulge) =
        ((top.abs() - shift) * (top.signum() + shift / top), band.beside[0]);
    for i in 0..end {
        let (across, radius) = Rotation::onto_axis(lead, bulge);
        if i > 0 {
            band.beside[i - 1] = radius;
        }
        let (own, link) = across.of(band.diagonal[i], band.beside[i]);
        let (below, next) = across.of(0.0, band.diagonal[i + 1]);
        let (down, radius) = Rotation::onto_axis(own, below);
        band.diagonal[i] = radius;
        (lead, band.diagonal[i + 1]) = down.of(link, next);
        if i + 1 < end {
            (bulge, band.beside[i + 1]) = down.of(0.0, band.beside[i + 1]);
        }
        right.rotate(band.place(i), band.place(i + 1), across);
        left.rotate(band.place(i), band.place(i + 1), down);
    }
    band.beside[end - 1] = lead;
}

/// A step with no subtraction, and so no cancellation.
fn sweep_unshifted<R: Scalar>(band: &mut Band<'_>, [left, right]: [&mut Basis<R>; 2]) {
    let end = band.beside.len();
    let [mut across, mut down] = [Rotation { cos: 1.0, sin: 0.0 }; 2];
    for i in 0..end {
        let radius;
        (across, radius) = Rotation::onto_axis(band.diagonal[i] * across.cos, band.beside[i]);
        if i > 0 {
            band.beside[i - 1] = down.sin * radius;
        }
        (down, band.diagonal[i]) =
            Rotation::onto_axis(down.cos * radius, band.diagonal[i + 1] * across.sin);
        right.rotate(band.place(i), band.place(i + 1), across);
        left.rotate(band.place(i), band.place(i + 1), down);
    }
    (band.beside[end - 1], band.diagonal[end]) = down.of(0.0, band.diagonal[end] * across.cos);
}

/// The signed singular values of `[[a, b], [0, c]]`, the larger first, and the rotations to their
/// left and right vectors. `b` is not zero.
fn pair(a: f64, b: f64, c: f64) -> ([f64; 2], [Rotation; 2]) {
    if c.abs() > a.abs() {
        let (values, [left, right]) = pair(c, b, a);
        return (values, [right, left].map(|turn| Rotation { cos: turn.sin, sin: turn.cos }));
    }
    if (a / b).abs() < f64::EPSILON {
        let turns = [Rotation { cos: 1.0, sin: c / b }, Rotation { cos: a / b, sin: 1.0 }];
        return ([b, a / b * c], turns);
    }
    let (gap, slope) = ((a.abs() - c.abs()) / a.abs(), b / a);
    let (outer, inner) = (length(2.0 - gap, slope), length(gap, slope));
    let growth = 0.5 * (outer + inner);
    let tangent = 0.5 * (slope / (outer + 2.0 - gap) + slope / (inner + gap)) * (1.0 + growth);
    let right = Rotation::onto_axis(1.0, tangent).0;
    let left =
        Rotation { cos: (right.cos + right.sin * slope) / growth, sin: c / a * right.sin / growth };
    ([a * growth, c / growth], [left, right])
}
