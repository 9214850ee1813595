//! Plane rotations, and the orthogonal matrix that many of them multiply to.

use ndarray::Array2;

use crate::dense::vectorized;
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
        let r = if x < 0.0 { -length(x, y) } else { length(x, y) };
        (Self { cos: x / r, sin: y / r }, r)
    }

    pub fn of(self, x: f64, y: f64) -> (f64, f64) {
        (self.cos * x + self.sin * y, self.cos * y - self.sin * x)
    }
}

/// Vectors are cut into strips of this many elements, so that a strip of all of them stays in
/// the cache while thousands of rotations pass over it.
const STRIP: usize = 64;
const QUEUE: usize = 1 << 14;

/// Real orthonormal vectors that start as the axes.
pub struct Basis<R> {
    n: usize,
    strips: Vec<R>,
    queue: Vec<([u32; 2], R, R)>,
}

impl<R: Scalar> Basis<R> {
    /// With `n` zero, it ignores rotations.
    pub fn new(n: usize) -> Self {
        let mut basis = Self { n, strips: vec![R::zero(); n * n], queue: Vec::new() };
        for i in 0..n {
            let position = basis.position(i, i);
            basis.strips[position] = R::one();
        }
        basis
    }

    fn position(&self, vector: usize, element: usize) -> usize {
        let start = element / STRIP * STRIP;
        start * self.n + vector * STRIP.min(self.n - start) + element - start
    }

    /// Replaces the vectors `i` and `j` by `rotation.of` them.
    pub fn rotate(&mut self, i: usize, j: usize, rotation: Rotation) {
        if self.n == 0 {
            return;
        }
        let (pair, sin) = if i < j { ([i, j], rotation.sin) } else { ([j, i], -rotation.sin) };
        self.queue.push((pair.map(|index| index as u32), R::real(rotation.cos), R::real(sin)));
        if self.queue.len() == QUEUE {
            self.flush();
        }
    }

    fn flush(&mut self) {
        #[inline(always)]
        fn pass<R: Scalar>(strip: &mut [R], width: usize, queue: &[([u32; 2], R, R)]) {
            for &([i, j], cos, sin) in queue {
                let (before, rest) = strip.split_at_mut(j as usize * width);
                turn(&mut before[i as usize * width..][..width], &mut rest[..width], cos, sin);
            }
        }
        #[inline(always)]
        fn turn<R: Scalar>(x: &mut [R], y: &mut [R], cos: R, sin: R) {
            for (x, y) in x.iter_mut().zip(y) {
                (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x);
            }
        }
        let (n, queue) = (self.n, &self.queue);
        for strip in self.strips.chunks_mut(STRIP * n.max(1)) {
            vectorized(
                #[inline(always)]
                || match strip.len() / n {
                    STRIP => pass(strip, STRIP, queue),
                    width => pass(strip, width, queue),
                },
            );
        }
        self.queue.clear();
    }

    /// The vectors as rows, in this order, at the top left of an identity matrix of this shape.
    pub fn into_rows<T: Scalar>(mut self, order: &[usize], shape: (usize, usize)) -> Array2<T> {
        self.flush();
        let mut rows = Array2::zeros(shape);
        (self.n..shape.0).for_each(|i| rows[(i, i)] = T::one());
        for (i, &vector) in order.iter().enumerate() {
            (0..self.n).for_each(|j| rows[(i, j)] = self.strips[self.position(vector, j)].cast());
        }
        rows
    }
}

/// The order that sorts `keys` upwards. Equal keys come out as a selection sort leaves them, which
/// is the order that users of LAPACK know.
pub fn ascending(keys: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..keys.len()).collect();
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
