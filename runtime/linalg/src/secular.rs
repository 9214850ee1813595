//! The eigenvalues and eigenvectors of `diag(p) + z zᵀ`, from the roots `λ` of the secular equation
//! `1 + Σ z[i]² / (p[i] - λ) = 0`. One lies after each pole `p[i]`.
//!
//! As Gu and Eisenstat showed, the vectors come out orthogonal if each root is kept as an offset
//! from its nearer pole, and `z` is then replaced by the vector whose exact roots those are.

use ferrax_ir::Result;

use crate::simd::vectorized;
use crate::watch::Watch;

/// Roots, or elements of `z`, in a task.
const CHUNK: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Root {
    /// The nearer of the values that it lies between.
    pub origin: f64,
    /// From that value's pole.
    pub offset: f64,
}

/// How values give poles.
#[derive(Clone, Copy)]
pub struct Poles {
    pub are_squares: bool,
}

impl Poles {
    /// The pole of `x` less that of `y`, to full relative accuracy.
    #[inline(always)]
    fn gap(self, x: f64, y: f64) -> f64 {
        (x - y) * if self.are_squares { x + y } else { 1.0 }
    }

    /// The pole of `x` less the root.
    #[inline(always)]
    pub fn distance(self, x: f64, root: Root) -> f64 {
        self.gap(x, root.origin) - root.offset
    }

    pub fn value(self, Root { origin, offset }: Root) -> f64 {
        if self.are_squares { (origin * origin + offset).sqrt() } else { origin + offset }
    }

    /// Finds the roots, and corrects `z`. The values rise strictly, and no element of `z` is zero.
    pub fn solve(self, values: &[f64], z: &mut [f64], watch: &Watch) -> Result<Vec<Root>> {
        let (n, weights): (_, Vec<_>) = (z.len(), z.iter().map(|z| z * z).collect());
        let mut roots = vec![Root::default(); n];
        watch.share(
            roots.chunks_mut(CHUNK).enumerate(),
            128 * n * n,
            |(chunk, roots), watch| {
                for (j, root) in (chunk * CHUNK..).zip(roots) {
                    *root = vectorized(
                        #[inline(always)]
                        |_| self.root(values, &weights, j),
                    );
                }
                watch.spend(8 * CHUNK * n)
            },
        )?;
        watch.share(z.chunks_mut(CHUNK).enumerate(), 32 * n * n, |(chunk, z), watch| {
            let own = &values[chunk * CHUNK..][..z.len()];
            let mut squares = [0.0; CHUNK];
            vectorized(
                #[inline(always)]
                |_| {
                    squares
                        .iter_mut()
                        .zip(own)
                        .for_each(|(s, &x)| *s = -self.distance(x, roots[n - 1]));
                    // Pairing each root with the pole beyond it keeps every factor under one.
                    for (&root, ends) in roots.iter().zip(values.windows(2)) {
                        let (below, above) = (ends[0], ends[1]);
                        for (square, &x) in squares.iter_mut().zip(own) {
                            let beyond = if x > below { below } else { above };
                            *square *= self.distance(x, root) / self.gap(x, beyond);
                        }
                    }
                },
            );
            z.iter_mut().zip(squares).for_each(|(z, square)| *z = square.sqrt().copysign(*z));
            watch.spend(CHUNK * n)
        })?;
        Ok(roots)
    }

    /// The sum of the equation's terms for these poles, and its derivative.
    #[inline(always)]
    fn terms(self, values: &[f64], weights: &[f64], at: Root) -> [f64; 2] {
        let (mut sums, mut slopes) = ([0.0; 4], [0.0; 4]);
        let mut add = |lane: usize, value: f64, weight: f64| {
            let reciprocal = 1.0 / self.distance(value, at);
            sums[lane] += weight * reciprocal;
            slopes[lane] += weight * reciprocal * reciprocal;
        };
        let (values, weights) = (values.as_chunks::<4>(), weights.as_chunks::<4>());
        for (values, weights) in values.0.iter().zip(weights.0) {
            (0..4).for_each(|lane| add(lane, values[lane], weights[lane]));
        }
        let mut totals = [sums.iter().sum::<f64>(), slopes.iter().sum()];
        for (&value, weight) in values.1.iter().zip(weights.1) {
            let reciprocal = 1.0 / self.distance(value, at);
            totals =
                [totals[0] + weight * reciprocal, totals[1] + weight * reciprocal * reciprocal];
        }
        totals
    }

    /// Each step stands in for the poles on either side by a single one, with their sum and slope.
    #[inline(always)]
    fn root(self, values: &[f64], weights: &[f64], j: usize) -> Root {
        let next = values.get(j + 1).copied();
        let span = next.map_or_else(|| weights.iter().sum(), |next| self.gap(next, values[j]));
        let offset = if next.is_some() { span / 2.0 } else { span };
        let mut at = Root { origin: values[j], offset };
        // The size of the offset lies between these.
        let (mut near, mut far) = (1e-290, offset);
        for step in 0.. {
            let [below, below_slope] = self.terms(&values[..=j], &weights[..=j], at);
            let [above, above_slope] = self.terms(&values[j + 1..], &weights[j + 1..], at);
            let excess = 1.0 + below + above;
            if excess.is_nan() || excess.abs() <= 2.0 * f64::EPSILON * (1.0 - below + above) {
                break;
            }
            if let Some(next) = next.filter(|_| step == 0 && excess < 0.0) {
                at = Root { origin: next, offset: -offset };
            }
            let side = at.offset.signum();
            *if excess * side > 0.0 { &mut far } else { &mut near } = at.offset.abs();
            let (own_slope, other_slope) =
                if side > 0.0 { (below_slope, above_slope) } else { (above_slope, below_slope) };
            // The stand-in is `level - own / x + other / (gap - x)`.
            let (gap, own) = (side * span, at.offset * own_slope * at.offset);
            let to_other = gap - at.offset;
            let level = excess + at.offset * own_slope - to_other * other_slope;
            let guess = if next.is_some() {
                let other = to_other * other_slope * to_other;
                let linear = level * gap + own + other;
                let root = ((level * gap - own + other).powi(2) + 4.0 * own * other).sqrt();
                if linear > 0.0 {
                    2.0 * own * gap / (linear + root)
                } else {
                    (linear - root) / (2.0 * level)
                }
            } else {
                own / level
            } * side;
            // Measured against the offset, since a guess from far away may be infinite.
            let size = at.offset.abs();
            let has_settled = (guess - size).abs() <= 2.0 * f64::EPSILON * size;
            if has_settled || far <= near * (1.0 + 4.0 * f64::EPSILON) {
                break;
            }
            // Halving the distance between the bits ends any search within 64 turns.
            let is_good = near < guess && guess < far && (step < 8 || step % 2 == 0);
            let middle = f64::from_bits(near.to_bits().midpoint(far.to_bits()));
            at.offset = side * if is_good { guess } else { middle };
        }
        at
    }
}
