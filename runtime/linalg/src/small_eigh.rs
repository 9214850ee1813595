//! Eigenvalues of tiny real matrices, by the steps of [`eigh`](crate::eigh) with the matrix on the
//! stack. At these sizes, allocating and padding take longer than the arithmetic.

use ferrax_ir::Result;

use crate::dense::View;
use crate::eigh::diagonalize;
use crate::givens::{Basis, ascending};
use crate::householder::reflection;
use crate::scalar::Scalar;
use crate::watch::Watch;

const MOST_ROWS: usize = 8;

type Column = [f64; MOST_ROWS];

fn dot(x: &Column, y: &Column) -> f64 {
    let products: Column = std::array::from_fn(|i| x[i] * y[i]);
    let halves: [f64; 4] = std::array::from_fn(|i| products[i] + products[i + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3])
}

fn subtract(y: &mut Column, factor: f64, x: &Column) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y -= factor * x);
}

/// Writes the ascending values and, unless `vectors` is empty, a vector in each column. Returns false,
/// with nothing written, for a matrix that is complex, large, or of an extreme scale.
pub fn small_eigh<T: Scalar>(
    a: View<'_, T>,
    values: &mut [T::Real],
    vectors: &mut [T],
    watch: &Watch,
) -> Result<bool> {
    let n = a.nrows();
    if T::IS_COMPLEX || n > MOST_ROWS {
        return Ok(false);
    }
    let (mut columns, mut size) = ([Column::default(); MOST_ROWS], 0.0);
    for (i, j) in (0..n).flat_map(|i| (0..=i).map(move |j| (i, j))) {
        let x = a[(i, j)].re();
        (columns[i][j], columns[j][i], size) = (x, x, size + x.abs());
    }
    if !(1e-20..1e20).contains(&size) {
        return Ok(false);
    }

    // Each column that is done gives way to its reflection's vector.
    let [mut diagonal, mut beside, mut taus] = [Column::default(); 3];
    for k in 0..n {
        let mut v = columns[k];
        diagonal[k] = v[k];
        if k + 1 == n {
            break;
        }
        taus[k] = reflection(&mut v[k + 1..n]);
        beside[k] = std::mem::replace(&mut v[k + 1], 1.0);
        v[..=k].fill(0.0);
        columns[k] = v;
        let mut w = Column::default();
        (k + 1..n).for_each(|j| subtract(&mut w, -taus[k] * v[j], &columns[j]));
        let correction = 0.5 * taus[k] * dot(&w, &v);
        subtract(&mut w, correction, &v);
        for j in k + 1..n {
            subtract(&mut columns[j], w[j], &v);
            subtract(&mut columns[j], v[j], &w);
        }
    }

    let mut basis = Basis::<T::Real>::new(if vectors.is_empty() { 0 } else { n });
    if !diagonalize(&mut diagonal[..n], &mut beside[..n - 1], &mut basis, watch)? {
        return Ok(false);
    }
    let basis = basis.view();
    for (place, found) in ascending(&diagonal[..n]).into_iter().enumerate() {
        values[place] = T::Real::real(diagonal[found]);
        if !vectors.is_empty() {
            let mut x = std::array::from_fn(|i| if i < n { basis[(found, i)].re() } else { 0.0 });
            for k in (0..n.saturating_sub(2)).rev() {
                let amount = taus[k] * dot(&columns[k], &x);
                subtract(&mut x, amount, &columns[k]);
            }
            (0..n).for_each(|i| vectors[i * n + place] = T::real(x[i]));
        }
    }
    Ok(true)
}
