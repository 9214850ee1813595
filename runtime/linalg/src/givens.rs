//! Plane rotations, and the orthogonal matrix that many of them multiply to.

use ndarray::Array2;

use crate::dense::{View, row, rows_mut};
use crate::divide_and_conquer::LEAF;
use crate::scalar::{Scalar, length};

#[derive(Clone, Copy)]
pub struct Rotation {
    pub cos: f64,
    pub sin: f64,
}

impl Rotation {
    /// The rotation that takes `(x, y)` to `(r, 0)`, and `r`, which has the sign of `x`.
    pub fn onto_axis(x: f64, y: f64) -> (Self, f64) {
        if y == 0.0 {
            return (Self { cos: 1.0, sin: 0.0 }, x);
        }
        if x.abs() + y.abs() < 1e-290 {
            // A subnormal length has too few digits to give an orthogonal rotation.
            let unit = f64::EPSILON * f64::EPSILON;
            let (turn, r) = Self::onto_axis(x / unit, y / unit);
            return (turn, r * unit);
        }
        let r = if x < 0.0 { -length(x, y) } else { length(x, y) };
        (Self { cos: x / r, sin: y / r }, r)
    }

    pub fn of(self, x: f64, y: f64) -> (f64, f64) {
        (self.cos * x + self.sin * y, self.cos * y - self.sin * x)
    }
}

/// A few real orthonormal vectors that start as the axes.
pub struct Basis<R> {
    n: usize,
    rows: Vec<R>,
}

impl<R: Scalar> Basis<R> {
    /// With `n` zero, it ignores rotations.
    pub fn new(n: usize) -> Self {
        let mut rows = vec![R::zero(); n * n];
        (0..n).for_each(|i| rows[i * n + i] = R::one());
        Self { n, rows }
    }

    /// Replaces the vectors `i` and `j` by `rotation.of` them.
    #[inline(always)]
    pub fn rotate(&mut self, i: usize, j: usize, rotation: Rotation) {
        let (i, j, sin) = if i < j { (i, j, rotation.sin) } else { (j, i, -rotation.sin) };
        let (n, cos, sin) = (self.n, R::real(rotation.cos), R::real(sin));
        let (before, rest) = self.rows.split_at_mut(j * n);
        for (x, y) in before[i * n..].iter_mut().zip(&mut rest[..n]) {
            (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x);
        }
    }

    pub fn view(&self) -> View<'_, R> {
        View::from_shape((self.n, self.n), &self.rows).expect("a whole matrix")
    }
}

/// These rows, in this order, at the top left of an identity matrix of this shape.
pub fn arranged<R: Scalar, T: Scalar>(
    vectors: View<'_, R>,
    order: &[usize],
    shape: (usize, usize),
) -> Array2<T> {
    let mut rows = Array2::zeros(shape);
    (order.len()..shape.0).for_each(|i| rows[(i, i)] = T::one());
    for (target, &vector) in rows_mut(&mut rows.view_mut()).zip(order) {
        target.iter_mut().zip(row(vectors, vector)).for_each(|(target, x)| *target = x.cast());
    }
    rows
}

/// The order that sorts `keys` upwards. Among few, equal keys come out as a selection sort leaves
/// them, which is the order that users of LAPACK know.
pub fn ascending(keys: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..keys.len()).collect();
    if keys.len() > LEAF {
        order.sort_by(|&i, &j| keys[i].total_cmp(&keys[j]));
        return order;
    }
    for i in 0..keys.len() {
        let least = (i + 1..keys.len())
            .fold(i, |least, j| if keys[order[j]] < keys[order[least]] { j } else { least });
        order.swap(i, least);
    }
    order
}

/// A diagonal and its neighbour, or a run of them, seen from either end. Iterations converge
/// fastest and most accurately when they start at the larger end.
pub struct Band<'a> {
    pub diagonal: &'a mut [f64],
    pub beside: &'a mut [f64],
    first: usize,
    reversed: bool,
}

impl<'a> Band<'a> {
    /// The rows `first..=last`. They are put back in order when this is dropped.
    pub fn new(
        diagonal: &'a mut [f64],
        beside: &'a mut [f64],
        [first, last]: [usize; 2],
        reversed: bool,
    ) -> Self {
        let (diagonal, beside) = (&mut diagonal[first..=last], &mut beside[first..last]);
        let mut band = Self { diagonal, beside, first, reversed };
        band.turn();
        band
    }

    fn turn(&mut self) {
        if self.reversed {
            self.diagonal.reverse();
            self.beside.reverse();
        }
    }

    /// Where row `i` lies in the whole matrix.
    pub fn place(&self, i: usize) -> usize {
        self.first + if self.reversed { self.beside.len() - i } else { i }
    }
}

impl Drop for Band<'_> {
    fn drop(&mut self) {
        self.turn();
    }
}
