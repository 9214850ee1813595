//! A complex FFT of several lines at once, one in each lane: mixed-radix decimation in time, in place.
//!
//! No lane meets another, so there are no shuffles between passes, and every length is as regular as a
//! power of two.

use num_complex::{Complex, Complex64};
use rustfft::{FftDirection, FftPlanner};

use super::vectors::Lanes;
use crate::fft::{FftReal, root};

/// A butterfly's work grows with the square of its radix. Beyond this, a chirp is quicker.
const LARGEST_RADIX: usize = 31;
/// The early passes are finished on so many registers at a time, which stay in the first cache.
const CACHED: usize = 384;

/// A number, ready to multiply registers by: its real part twice, and its imaginary part with each sign.
#[derive(Clone, Copy)]
pub struct Factor<R>([Complex<R>; 2]);

impl<R: FftReal> Factor<R> {
    pub fn of(z: Complex64) -> Self {
        Self([[z.re, z.re], [-z.im, z.im]].map(|[x, y]| Complex::new(R::real(x), R::real(y))))
    }

    #[inline(always)]
    pub fn times<V: Lanes<Real = R>>(&self, x: V) -> V {
        x.crossed().mul_add(V::splat(self.0[1]), x * V::splat(self.0[0]))
    }
}

/// What multiplies real parts by `re` and imaginary parts by `im`.
#[inline(always)]
pub fn by_parts<V: Lanes>(re: f64, im: f64) -> V {
    use crate::scalar::Scalar;
    V::splat(Complex::new(V::Real::real(re), V::Real::real(im)))
}

/// Joins `radix` transforms of the length `part` into one.
struct Pass<R> {
    radix: usize,
    part: usize,
    /// `radix - 1` for each position in a part but the first.
    twiddles: Vec<Factor<R>>,
    /// Those of the order `radix`.
    roots: Vec<Factor<R>>,
}

/// Bluestein's method: a convolution with a chirp, by transforms of a length that splits well.
struct Chirp<R> {
    factors: Vec<Factor<R>>,
    filter: Vec<Factor<R>>,
    places: Vec<u32>,
}

pub struct Butterflies<R> {
    passes: Vec<Pass<R>>,
    /// The sign of the exponent.
    sign: f64,
    chirp: Option<Chirp<R>>,
    /// Where each element of the signal goes before [`run`](Self::run).
    pub places: Vec<u32>,
}

/// In the order of their passes. `None` if one would be too large.
fn radices(mut length: usize) -> Option<Vec<usize>> {
    let twos = length.trailing_zeros() as usize;
    length >>= twos;
    let mut radices = match twos % 3 {
        0 => vec![8; twos / 3],
        1 if twos > 1 => [vec![8; twos / 3 - 1], vec![4, 4]].concat(),
        rest => [vec![8; twos / 3], vec![1 << rest]].concat(),
    };
    for prime in (3..=LARGEST_RADIX).step_by(2) {
        while length.is_multiple_of(prime) {
            radices.push(prime);
            length /= prime;
        }
    }
    // The first pass has no twiddle factors, which spares the largest radix most.
    radices.sort_unstable_by(|a, b| b.cmp(a));
    (length == 1).then_some(radices)
}

/// The length of the transforms that one of `length` is computed by.
pub fn inner_length(length: usize) -> usize {
    let splits_well = |&inner: &usize| radices(inner).is_some_and(|all| all[0] <= 8);
    match radices(length) {
        Some(_) => length,
        None => ((2 * length).next_multiple_of(16)..).step_by(16).find(splits_well).unwrap_or(0),
    }
}

impl<R: FftReal> Butterflies<R> {
    pub fn new(length: usize, direction: FftDirection) -> Self {
        let inner = inner_length(length);
        let (mut passes, mut places) = (Vec::new(), vec![0]);
        for radix in radices(inner).expect("a length that splits") {
            let part = places.len();
            let twiddle = |k, q| Factor::of(root(k * q, radix * part, direction));
            let twiddles = (1..part).flat_map(|k| (1..radix).map(move |q| twiddle(k, q))).collect();
            let roots = (0..radix).map(|q| Factor::of(root(q, radix, direction))).collect();
            passes.push(Pass { radix, part, twiddles, roots });
            let spread = |place: u32| (0..radix).map(move |q| place + (q * part) as u32);
            places = places.into_iter().flat_map(spread).collect();
        }
        let chirp = (inner != length).then(|| {
            let chirp: Vec<_> =
                (0..length).map(|j| root(j * j % (2 * length), 2 * length, direction)).collect();
            let tap = |j: usize| chirp.get(j.min(inner - j)).map_or(0.0.into(), Complex64::conj);
            let mut filter: Vec<_> = (0..inner).map(|j| tap(j) / inner as f64).collect();
            FftPlanner::new().plan_fft(inner, direction).process(&mut filter);
            let [factors, filter] =
                [chirp, filter].map(|z| z.into_iter().map(Factor::of).collect());
            let places = std::mem::replace(&mut places, (0..length as u32).collect());
            Chirp { factors, filter, places }
        });
        let sign = if direction == FftDirection::Forward { -1.0 } else { 1.0 };
        Self { passes, sign, chirp, places }
    }

    /// Leaves the spectrum at the start of `z`. Both have room for the [`inner_length`].
    #[inline(always)]
    pub fn run<V: Lanes<Real = R>>(&self, z: &mut [V], spare: &mut [V]) {
        let conjugate = by_parts::<V>(1.0, -1.0);
        let (mut from, mut to) = (spare, z);
        // With a chirp, the second transform runs backwards, between two conjugations.
        for round in 0..1 + usize::from(self.chirp.is_some()) {
            if let Some(Chirp { factors, filter, places }) = &self.chirp {
                (from, to) = (to, from);
                let (factors, last) =
                    if round == 0 { (factors, by_parts(1.0, 1.0)) } else { (filter, conjugate) };
                for ((&place, factor), &x) in places.iter().zip(factors).zip(&*from) {
                    to[place as usize] = factor.times(x) * last;
                }
                for &place in &places[factors.len()..] {
                    to[place as usize] = V::zeroed();
                }
            }
            self.run_passes(to);
        }
        if let Some(chirp) = &self.chirp {
            for (x, factor) in to.iter_mut().zip(&chirp.factors) {
                *x = factor.times(*x * conjugate);
            }
        }
    }

    #[inline(always)]
    fn run_passes<V: Lanes<Real = R>>(&self, z: &mut [V]) {
        let span = |pass: &Pass<R>| pass.radix * pass.part;
        let z = &mut z[..self.passes.last().map_or(0, span)];
        let (early, late) =
            self.passes.split_at(self.passes.partition_point(|p| span(p) <= CACHED));
        let turn = by_parts::<V>(-self.sign, self.sign);
        for passes in [early, late] {
            let Some(last) = passes.last() else { continue };
            for block in z.chunks_mut(span(last) * (CACHED / span(last)).max(1)) {
                for pass in passes {
                    match pass.radix {
                        2 => pass.run::<V, 2>(2, block, turn),
                        3 => pass.run::<V, 3>(3, block, turn),
                        4 => pass.run::<V, 4>(4, block, turn),
                        5 => pass.run::<V, 5>(5, block, turn),
                        7 => pass.run::<V, 7>(7, block, turn),
                        8 => pass.run::<V, 8>(8, block, turn),
                        radix => pass.run::<V, LARGEST_RADIX>(radix, block, turn),
                    }
                }
            }
        }
    }
}

impl<R: FftReal> Pass<R> {
    /// `radix` is this pass's own, and at most `ROOM`. `turn` multiplies crossed parts by a quarter turn.
    #[inline(always)]
    fn run<V: Lanes<Real = R>, const ROOM: usize>(&self, radix: usize, z: &mut [V], turn: V) {
        let (part, roots) = (self.part, &self.roots[..radix]);
        assert!(self.twiddles.len() == (part - 1) * (radix - 1) && radix <= ROOM);
        let mut x = [V::zeroed(); ROOM];
        for block in z.chunks_exact_mut(radix * part) {
            for k in 0..part {
                // SAFETY: `k` is less than `part`, and `q` than `radix`, whose product is the block's length.
                unsafe {
                    let at = block.as_mut_ptr().add(k);
                    for (q, x) in x[..radix].iter_mut().enumerate() {
                        *x = *at.add(q * part);
                    }
                    if k > 0 {
                        let twiddles = self.twiddles.as_ptr().add((k - 1) * (radix - 1));
                        for (q, x) in x[1..radix].iter_mut().enumerate() {
                            *x = (*twiddles.add(q)).times(*x);
                        }
                    }
                    if ROOM.is_multiple_of(2) {
                        even(&mut x, turn);
                        for (q, &x) in x.iter().enumerate() {
                            *at.add(q * part) = x;
                        }
                    } else {
                        odd(
                            &mut x[..radix],
                            roots,
                            #[inline(always)]
                            |q, y| *at.add(q * part) = y,
                        );
                    }
                }
            }
        }
    }
}

/// `x` plus and minus a quarter turn of `y`.
#[inline(always)]
fn turned<V: Lanes>(x: V, y: V, turn: V) -> [V; 2] {
    let y = y.crossed();
    [y.mul_add(turn, x), y.mul_add(turn.crossed(), x)]
}

#[inline(always)]
fn four<V: Lanes>([a, b, c, d]: [V; 4], turn: V) -> [V; 4] {
    let [first, third] = turned(a - c, b - d, turn);
    [(a + c) + (b + d), first, (a + c) - (b + d), third]
}

/// The butterflies of 2, 4 and 8.
#[inline(always)]
fn even<V: Lanes>(x: &mut [V], turn: V) {
    match *x {
        [a, b] => x.copy_from_slice(&[a + b, a - b]),
        [a, b, c, d] => x.copy_from_slice(&four([a, b, c, d], turn)),
        [a, b, c, d, e, f, g, h] => {
            let (p, q) = (four([a, c, e, g], turn), four([b, d, f, h], turn));
            let half = std::f64::consts::FRAC_1_SQRT_2;
            let (plus, minus) = (by_parts::<V>(half, half), by_parts::<V>(-half, -half));
            // An eighth of a turn, and minus three eighths, each times the root of two.
            let (first, third) = (turned(q[1], q[1], turn)[0], turned(q[3], q[3], turn)[1]);
            (x[0], x[4]) = (p[0] + q[0], p[0] - q[0]);
            (x[1], x[5]) = (first.mul_add(plus, p[1]), first.mul_add(minus, p[1]));
            [x[2], x[6]] = turned(p[2], q[2], turn);
            (x[3], x[7]) = (third.mul_add(minus, p[3]), third.mul_add(plus, p[3]));
        }
        _ => unreachable!("no other radix is even"),
    }
}

/// The butterfly of an odd radix. Mirrored elements share their cosines, and their sines.
#[inline(always)]
fn odd<V: Lanes>(x: &mut [V], roots: &[Factor<V::Real>], mut write: impl FnMut(usize, V)) {
    let (radix, mut total) = (x.len(), x[0]);
    for j in 1..radix / 2 + 1 {
        (x[j], x[radix - j]) = (x[j] + x[radix - j], (x[j] - x[radix - j]).crossed());
        total = total + x[j];
    }
    write(0, total);
    for k in 1..radix / 2 + 1 {
        let mut cosines = x[1].mul_add(V::splat(roots[k].0[0]), x[0]);
        let (mut sines, mut power) = (x[radix - 1] * V::splat(roots[k].0[1]), k);
        for j in 2..radix / 2 + 1 {
            power = if power + k >= radix { power + k - radix } else { power + k };
            cosines = x[j].mul_add(V::splat(roots[power].0[0]), cosines);
            sines = x[radix - j].mul_add(V::splat(roots[power].0[1]), sines);
        }
        write(k, cosines + sines);
        write(radix - k, cosines - sines);
    }
}
