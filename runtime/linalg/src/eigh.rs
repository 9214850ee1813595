//! Eigenvalues of Hermitian matrices: reduction to a real tridiagonal one, then implicit QL steps,
//! on pieces of it if it is large and the vectors are wanted.

use ferrax_ir::Result;
use ndarray::Array2;

use crate::dense::{normalize, rows_mut};
use crate::divide_and_conquer;
use crate::givens::{Band, Basis, Rotation, arranged, ascending};
use crate::householder::Reflections;
use crate::scalar::{Scalar, length};
use crate::tridiagonal::tridiagonalize;
use crate::watch::Watch;

/// The ascending eigenvalues and, if asked for, an eigenvector in each row. `None` means that the
/// matrix is not finite, or that the iteration failed.
pub fn eigh<T: Scalar>(
    mut columns: Array2<T>,
    with_vectors: bool,
    watch: &Watch,
) -> Result<Option<(Vec<f64>, Array2<T>)>> {
    let n = columns.nrows();
    rows_mut(&mut columns.view_mut()).enumerate().for_each(|(j, x)| x[..j].fill(T::zero()));
    let Some(unit) = normalize(&mut columns) else { return Ok(None) };
    let mut taus = vec![T::zero(); n - 1];
    tridiagonalize(columns.view_mut(), &mut taus, watch)?;
    let mut diagonal: Vec<_> = (0..n).map(|i| columns[(i, i)].re()).collect();
    let mut beside: Vec<_> = (1..n).map(|i| columns[(i - 1, i)].re()).collect();
    let kept = if with_vectors { n } else { 0 };
    let mut basis = Array2::<T::Real>::zeros((kept, kept));
    let has_converged = if with_vectors {
        divide_and_conquer::tridiagonal(&mut diagonal, &mut beside, basis.view_mut(), watch)?
    } else {
        diagonalize(&mut diagonal, &mut beside, &mut Basis::<T::Real>::new(0), watch)?
    };
    if !has_converged {
        return Ok(None);
    }
    let order = ascending(&diagonal);
    let mut vectors = arranged(basis.view(), &order[..kept], (kept, n));
    let reflections = Reflections { vectors: columns.view(), taus: &taus, shift: 1 };
    reflections.apply(false, vectors.view_mut(), watch)?;
    Ok(Some((order.iter().map(|&i| diagonal[i] * unit).collect(), vectors)))
}

pub fn diagonalize<R: Scalar>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    basis: &mut Basis<R>,
    watch: &Watch,
) -> Result<bool> {
    let n = diagonal.len();
    // The last row of the unbroken run that starts at `from`.
    let run_end = |d: &[f64], e: &[f64], from: usize| {
        let roundoff = (R::EPSILON / 2.0).powi(2);
        (from..e.len())
            .find(|&i| e[i] * e[i] <= roundoff * (d[i] * d[i + 1]).abs() + 1e-200)
            .unwrap_or(e.len())
    };
    let (mut first, mut steps) = (0, 0);
    while first < n {
        let last = run_end(diagonal, beside, first);
        let reversed = diagonal[last].abs() < diagonal[first].abs();
        let mut band = Band::new(diagonal, beside, [first, last], reversed);
        let mut top = 0;
        while top < band.beside.len() {
            let bottom = run_end(band.diagonal, band.beside, top);
            if let Some(negligible) = band.beside.get_mut(bottom) {
                *negligible = 0.0;
            }
            if bottom == top + 1 {
                let [i, j] = if reversed { [bottom, top] } else { [top, bottom] };
                let (values, rotation) = pair(band.diagonal[i], band.beside[top], band.diagonal[j]);
                [band.diagonal[i], band.diagonal[j]] = values;
                basis.rotate(band.place(i), band.place(j), rotation);
            }
            if bottom <= top + 1 {
                top = bottom + 1;
                continue;
            }
            steps += 1;
            if steps > 30 * n {
                return Ok(false);
            }
            sweep(&mut band, top, bottom, basis);
            watch.spend(n * (bottom - top))?;
        }
        first = last + 1;
    }
    Ok(true)
}

/// One QL step, shifted by the eigenvalue of the top corner that is nearer its first element.
fn sweep<R: Scalar>(band: &mut Band<'_>, top: usize, bottom: usize, basis: &mut Basis<R>) {
    let slope = (band.diagonal[top + 1] - band.diagonal[top]) / (2.0 * band.beside[top]);
    let offset = band.beside[top] / (slope + length(slope, 1.0).copysign(slope));
    let mut lead = band.diagonal[bottom] - band.diagonal[top] + offset;
    let (mut rotation, mut moved) = (Rotation { cos: 1.0, sin: 1.0 }, 0.0);
    for i in (top..bottom).rev() {
        let (bulge, link) = (rotation.sin * band.beside[i], rotation.cos * band.beside[i]);
        let radius;
        (rotation, radius) = Rotation::onto_axis(lead, bulge);
        if i + 1 != bottom {
            band.beside[i + 1] = radius;
        }
        let below = band.diagonal[i + 1] - moved;
        let mixed = (band.diagonal[i] - below) * rotation.sin + 2.0 * rotation.cos * link;
        moved = rotation.sin * mixed;
        band.diagonal[i + 1] = below + moved;
        lead = rotation.cos * mixed - link;
        basis.rotate(band.place(i + 1), band.place(i), rotation);
    }
    band.diagonal[top] -= moved;
    band.beside[top] = lead;
}

/// The eigenvalues of `[[a, b], [b, c]]`, the larger in size first, and the rotation to their
/// eigenvectors. `b` is not zero.
fn pair(a: f64, b: f64, c: f64) -> ([f64; 2], Rotation) {
    let (sum, difference) = (a + c, a - c);
    let gap = length(difference, 2.0 * b);
    let large = 0.5 * if sum < 0.0 { sum - gap } else { sum + gap };
    let small = (a / large) * c - (b / large) * b;
    let lead = if difference < 0.0 { difference - gap } else { difference + gap };
    let (cos, sin) = if lead.abs() > 2.0 * b.abs() {
        let Rotation { cos, sin } = Rotation::onto_axis(lead, -2.0 * b).0;
        (sin, cos)
    } else {
        let Rotation { cos, sin } = Rotation::onto_axis(2.0 * b, -lead).0;
        (cos, sin)
    };
    let is_other_vector = (sum < 0.0) == (difference < 0.0);
    let (cos, sin) = if is_other_vector { (-sin, cos) } else { (cos, sin) };
    ([large, small], Rotation { cos, sin })
}
