//! Transforms many short lines along any axis, a *band* of them at a time, one in each lane.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Device, Result, Type, Value};

use rustfft::FftDirection;
use smallvec::SmallVec;

use super::butterflies::{Butterflies, Factor, by_parts, inner_length};
use super::vectors::{self, HasLanes, LaneWork, Lanes, MOST_LANES};
use super::{Fourier, Signal};
use crate::fft::{self, root};

use crate::watch::{WORK_PER_TASK, Watch, cuts};

/// A band of longer lines would leave a core's cache.
const LONGEST_LINE: usize = 1 << 13;
/// Fewer lines leave too many lanes idle.
const LEAST_LINES: usize = 6;

struct Plan<R> {
    butterflies: Butterflies<R>,
    room: usize,
    /// If it is halved: `-i exp(-2πi k / n)` for `k` up to `n / 4`, and their conjugates.
    twiddles: [Vec<Factor<R>>; 2],
}

/// An axis that counts lines. Its strides, in the operand and the result, are in real numbers.
#[derive(Clone, Copy)]
struct BatchAxis {
    size: usize,
    strides: [isize; 2],
}

/// Where the elements of a band lie. Steps are in real numbers.
#[derive(Clone, Copy)]
struct Band<R> {
    start: *mut R,
    lines: usize,
    line_step: isize,
    length: usize,
    step: isize,
    /// From a real part to its imaginary part, if there is one.
    part_step: Option<isize>,
}

struct Job<'a, R> {
    fourier: Fourier,
    plan: &'a Plan<R>,
    /// The operand and the result.
    arrays: [&'a Value; 2],
    /// Of their lines, in real numbers.
    steps: [isize; 2],
    /// The axis along which lanes lie, and the others.
    across: BatchAxis,
    others: &'a [BatchAxis],
}

impl Fourier {
    /// Whether the lines of an operand, or a result, are transformed in bands. It does not depend on their strides, or on the
    /// width of the registers, since it decides how results are rounded.
    pub fn suits_bands(self, ty: &Type) -> bool {
        let length = self.complex_length();
        let lines = ty.elements() / ty.shape.sizes()[ty.rank() - 1 - self.trailing].max(1);
        vectors::is_available()
            && lines >= LEAST_LINES
            && (1..=LONGEST_LINE).contains(&length)
            && inner_length(length) <= LONGEST_LINE
    }

    pub(super) fn run_in_bands(self, host: &dyn Host, x: &Value, result: &Type) -> Result<Value> {
        let x = if x.device() == Device::Cpu { x.clone() } else { host.dense(x.clone())? };
        match result.dtype.parts().0 {
            DType::F32 => self.run_bands_as::<f32>(host, &x, result, usize::MAX),
            _ => self.run_bands_as::<f64>(host, &x, result, usize::MAX),
        }
    }

    fn run_bands_as<R: HasLanes>(
        self,
        host: &dyn Host,
        x: &Value,
        result: &Type,
        most_bytes: usize,
    ) -> Result<Value> {
        let plan = self.cached(|direction| Ok(Plan::<R>::new(self, direction)))?;
        // SAFETY: it is returned only after every line has been written.
        let y =
            Value::dense(result.clone(), unsafe { host.allocate(result.bytes())?.assume_init() });
        let (sizes, along) = (result.shape.sizes(), result.rank() - 1 - self.trailing);
        let strides = [x, &y].map(|array| (array.strides(), array.ty().dtype.parts().1 as isize));
        let strides_of = |axis: usize| strides.each_ref().map(|(all, parts)| all[axis] * parts);

        let mut others = SmallVec::<[BatchAxis; 4]>::new();
        for axis in (0..sizes.len()).filter(|&axis| axis != along && sizes[axis] > 1) {
            let (size, strides) = (sizes[axis], strides_of(axis));
            match others.last_mut() {
                Some(last) if last.strides == strides.map(|stride| stride * size as isize) => {
                    *last = BatchAxis { size: last.size * size, strides };
                }
                _ => others.push(BatchAxis { size, strides }),
            }
        }
        // The last axis that fills most of the lanes, or else the longest.
        let best = (0..others.len()).max_by_key(|&at| others[at].size.min(LEAST_LINES));
        let across = others.remove(best.expect("there are several lines"));
        let job = Job {
            fourier: self,
            plan: &plan,
            arrays: [x, &y],
            steps: strides_of(along),
            across,
            others: &others,
        };
        let bands: usize = others.iter().map(|axis| axis.size).product();
        let bands = bands * across.size.div_ceil(MOST_LANES);
        let work = job.band_work();
        let most = (4 * WORK_PER_TASK / work).max(bands / 16).min(bands.div_ceil(2)).max(1);
        Watch::new(host).share(
            cuts(bands, 1, most),
            work.saturating_mul(bands),
            |bands, watch| vectors::widest(most_bytes, Task { job: &job, bands, watch }),
        )?;
        Ok(y)
    }
}

impl<R: HasLanes> Plan<R> {
    fn new(fourier: Fourier, direction: FftDirection) -> Self {
        let (n, length) = (fourier.length, fourier.complex_length());
        let twiddles = [FftDirection::Forward, FftDirection::Inverse].map(|direction| {
            let count = if fourier.is_halved() { n / 4 + 1 } else { 0 };
            (0..count).map(|k| Factor::of(root(4 * k + n, 4 * n, direction))).collect()
        });
        let room = inner_length(length) + 1;
        Self { butterflies: Butterflies::new(length, direction), room, twiddles }
    }
}

struct Task<'a, R> {
    job: &'a Job<'a, R>,
    /// Each of `MOST_LANES` lines, or fewer at the end of their axis.
    bands: Range<usize>,
    watch: &'a Watch<'a>,
}

impl<R: HasLanes> LaneWork<R> for Task<'_, R> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Lanes<Real = R>>(self) -> Result<()> {
        let Self { job, bands, watch } = self;
        let mut memory = vec![V::zeroed(); 2 * job.plan.room];
        let (z, spare) = memory.split_at_mut(job.plan.room);
        let in_a_row = job.across.size.div_ceil(MOST_LANES);
        for band in bands {
            let first = band % in_a_row * MOST_LANES;
            for line in (first..job.across.size.min(first + MOST_LANES)).step_by(V::COUNT) {
                let lines = V::COUNT.min(job.across.size - line);
                let [from, to] = job.bands(band / in_a_row, line, lines);
                // SAFETY: both lie inside their arrays, and no other task has these lines.
                unsafe { job.transform(from, to, z, spare) };
            }
            watch.spend(job.band_work())?;
        }
        Ok(())
    }
}

impl<R: HasLanes> Job<'_, R> {
    fn band_work(&self) -> usize {
        fft::work::<R>(self.plan.room) * MOST_LANES / 2
    }

    /// In the operand and the result. `row` counts along the other axes.
    fn bands(&self, row: usize, first: usize, lines: usize) -> [Band<R>; 2] {
        let Fourier { signal, length: n, .. } = self.fourier;
        [(0, Signal::FromReal), (1, Signal::ToReal)].map(|(side, real)| {
            let (line_step, step) = (self.across.strides[side], self.steps[side]);
            let (mut offset, mut rest) = (first as isize * line_step, row);
            for axis in self.others.iter().rev() {
                offset += (rest % axis.size) as isize * axis.strides[side];
                rest /= axis.size;
            }
            let (length, step, part_step) = match signal {
                Signal::Complex => (n, step, Some(1)),
                _ if signal != real => (n / 2 + 1, step, Some(1)),
                _ if self.fourier.is_halved() => (n / 2, 2 * step, Some(step)),
                _ => (n, step, None),
            };
            let start = self.arrays[side].address().cast::<R>().wrapping_offset(offset);
            Band { start, lines, line_step, length, step, part_step }
        })
    }

    #[inline(always)]
    unsafe fn transform<V: Lanes<Real = R>>(
        &self,
        from: Band<R>,
        to: Band<R>,
        z: &mut [V],
        spare: &mut [V],
    ) {
        let fourier @ Fourier { signal, inverse, length: n, scale, weight, .. } = self.fourier;
        let (half, butterflies) = (n / 2, &self.plan.butterflies);
        let (places, scaling) = (&butterflies.places[..], by_parts::<V>(scale, scale));
        let conjugate = by_parts::<V>(1.0, -1.0);
        let (target, order) =
            if signal == Signal::ToReal { (&mut *spare, None) } else { (&mut *z, Some(places)) };
        let first = if signal == Signal::Complex { scaling } else { by_parts(1.0, 1.0) };
        // SAFETY: the caller vouches for the band.
        unsafe { from.load(target, order, first) };

        let share = if signal == Signal::ToReal || fourier.is_halved() { 0.5 } else { 1.0 };
        let factor = scale * weight * share;
        let is_conjugated = inverse != (signal == Signal::ToReal);
        let factors = by_parts::<V>(factor, if is_conjugated { -factor } else { factor });
        if signal == Signal::ToReal && fourier.is_halved() {
            let twiddles = &self.plan.twiddles[usize::from(inverse)];
            for k in 1..half / 2 + 1 {
                [z[places[k] as usize], z[places[half - k] as usize]] =
                    untangled(spare[k], spare[half - k], &twiddles[k], factors);
            }
            let (first, last) = (spare[0].real() * scaling, spare[half].real() * scaling);
            z[0] = (first + last) + (first - last).crossed();
        } else if signal == Signal::ToReal {
            for k in 1..half + 1 {
                z[places[k] as usize] = spare[k] * factors;
                z[places[n - k] as usize] = spare[k] * factors * conjugate;
            }
            z[0] = spare[0].real() * scaling;
        }
        butterflies.run(z, spare);
        if signal == Signal::FromReal && fourier.is_halved() {
            for k in 1..half / 2 + 1 {
                [z[k], z[half - k]] =
                    untangled(z[k], z[half - k], &self.plan.twiddles[0][k], factors);
            }
            let (re, im) = (z[0], z[0].crossed());
            (z[0], z[half]) = (((re + im) * scaling).real(), ((re - im) * scaling).real());
        } else if signal == Signal::FromReal {
            for x in &mut z[1..half + 1] {
                *x = *x * factors;
            }
            z[0] = (z[0] * scaling).real();
        }
        // SAFETY: as above.
        unsafe { to.store(z) };
    }
}

/// Goes between two mirrored elements of a halved signal's spectrum and those of the real signal's.
#[inline(always)]
fn untangled<V: Lanes>(own: V, mirrored: V, twiddle: &Factor<V::Real>, factors: V) -> [V; 2] {
    let conjugate = by_parts::<V>(1.0, -1.0);
    let sum = mirrored.mul_add(conjugate, own);
    let turned = twiddle.times(mirrored.mul_add(conjugate.crossed(), own));
    [(sum + turned) * factors, (sum - turned) * (factors * conjugate)]
}

impl<R: HasLanes> Band<R> {
    #[inline(always)]
    fn at(&self, line: usize, element: usize) -> *mut R {
        self.start.wrapping_offset(line as isize * self.line_step + element as isize * self.step)
    }

    /// Whether whole squares can be transposed, because each line lies in one piece.
    #[inline(always)]
    fn has_squares(&self, side: usize) -> bool {
        (self.step, self.part_step) == (2, Some(1)) && self.length >= side
    }

    /// Puts each element, times `factor`, at its place in `z`. Idle lanes hold zeros or copies.
    #[inline(always)]
    unsafe fn load<V: Lanes<Real = R>>(&self, z: &mut [V], places: Option<&[u32]>, factor: V) {
        let place = |j: usize| places.map_or(j, |places| places[j] as usize);
        // SAFETY: lines and elements are the band's, which the caller vouches for.
        unsafe {
            if self.has_squares(V::COUNT) {
                let mut square = [V::zeroed(); MOST_LANES];
                for j in (0..self.length).step_by(V::COUNT) {
                    let j = j.min(self.length - V::COUNT);
                    for (line, row) in square[..V::COUNT].iter_mut().enumerate() {
                        *row = V::load_first(self.at(line.min(self.lines - 1), j), V::COUNT);
                    }
                    V::transpose(&mut square);
                    for (ahead, &x) in square[..V::COUNT].iter().enumerate() {
                        z[place(j + ahead)] = x * factor;
                    }
                }
            } else if (self.line_step, self.part_step) == (2, Some(1)) {
                for j in 0..self.length {
                    z[place(j)] = V::load_first(self.at(0, j), self.lines) * factor;
                }
            } else if let (1, Some(part_step), true) =
                (self.line_step, self.part_step, self.lines == V::COUNT)
            {
                for j in 0..self.length {
                    let mut x = [V::zeroed()];
                    for (line, x) in numbers(&mut x).iter_mut().enumerate() {
                        let re = self.at(0, j).add(line);
                        *x = [*re, *re.offset(part_step)];
                    }
                    z[place(j)] = x[0] * factor;
                }
            } else {
                for j in 0..self.length {
                    let x = numbers(std::slice::from_mut(&mut z[place(j)]));
                    for (line, x) in x.iter_mut().enumerate() {
                        let re = self.at(line.min(self.lines - 1), j);
                        *x = [*re, self.part_step.map_or(R::zero(), |step| *re.offset(step))];
                    }
                }
                for j in 0..self.length {
                    z[place(j)] = z[place(j)] * factor;
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store<V: Lanes<Real = R>>(&self, z: &mut [V]) {
        let z = &mut z[..self.length];
        // SAFETY: lines and elements are the band's, which the caller vouches for.
        unsafe {
            if self.has_squares(V::COUNT) {
                let mut square = [V::zeroed(); MOST_LANES];
                for j in (0..self.length).step_by(V::COUNT) {
                    let j = j.min(self.length - V::COUNT);
                    square[..V::COUNT].copy_from_slice(&z[j..j + V::COUNT]);
                    V::transpose(&mut square);
                    for (line, row) in square[..V::COUNT].iter().enumerate() {
                        if line < self.lines {
                            row.store_first(self.at(line, j), V::COUNT);
                        }
                    }
                }
            } else if (self.line_step, self.part_step) == (2, Some(1)) {
                for (j, x) in z.iter().enumerate() {
                    x.store_first(self.at(0, j), self.lines);
                }
            } else if let (1, Some(part_step), true) =
                (self.line_step, self.part_step, self.lines == V::COUNT)
            {
                for (j, &x) in z.iter().enumerate() {
                    let mut x = [x];
                    for (part, to) in
                        [self.at(0, j), self.at(0, j).offset(part_step)].iter().enumerate()
                    {
                        for (line, x) in numbers(&mut x).iter().enumerate() {
                            *to.add(line) = x[part];
                        }
                    }
                }
            } else {
                for (j, x) in numbers(z).chunks_exact(V::COUNT).enumerate() {
                    for (line, &[re, im]) in x[..self.lines].iter().enumerate() {
                        *self.at(line, j) = re;
                        if let Some(step) = self.part_step {
                            *self.at(line, j).offset(step) = im;
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn numbers<V: Lanes>(registers: &mut [V]) -> &mut [[V::Real; 2]] {
    cast_slice_mut(registers)
}

#[cfg(test)]
mod tests {
    use ferrax_ir::Shape;
    use ferrax_ir::host::Alone;

    use super::*;

    fn both_widths<R: HasLanes>(real: DType, complex: DType) -> Result<()> {
        for signal in [Signal::Complex, Signal::FromReal, Signal::ToReal] {
            for (length, trailing) in [(120, 0), (77, 0), (74, 1), (33, 1)] {
                let ty = |is_real: bool| {
                    let is_half = !is_real && signal != Signal::Complex;
                    let mut sizes = [11, if is_half { length / 2 + 1 } else { length }];
                    sizes.rotate_left(trailing);
                    Type::new(if is_real { real } else { complex }, Shape::of(&sizes))
                };
                let (from, to) = (ty(signal == Signal::FromReal), ty(signal == Signal::ToReal));
                let count = from.bytes() / size_of::<R>();
                let x: Vec<R> = (0..count).map(|j| R::real((j * j % 101) as f64)).collect();
                let x = Value::from_bytes(from, bytemuck::cast_slice(&x))?;
                let fourier =
                    Fourier { signal, inverse: false, length, scale: 0.3, weight: 1.0, trailing };
                let run = |bytes| fourier.run_bands_as::<R>(&Alone, &x, &to, bytes);
                assert_eq!(run(32)?.as_bytes(), run(64)?.as_bytes());
            }
        }
        Ok(())
    }

    #[test]
    fn the_width_of_registers_does_not_change_results() -> Result<()> {
        if vectors::is_available() {
            both_widths::<f32>(DType::F32, DType::C64)?;
            both_widths::<f64>(DType::F64, DType::C128)?;
        }
        Ok(())
    }
}
