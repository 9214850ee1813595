//! Transforms many short lines along any axis, a *band* of them at a time, one in each lane.

use std::cell::Cell;
use std::ops::Range;

use ferrax_ir::host::Host;
use ferrax_ir::{DType, Device, Result, Type, Value};

use rustfft::FftDirection;
use smallvec::SmallVec;

use super::butterflies::{Butterflies, Factor, by_parts, inner_length};
use super::lines::Band;
use super::vectors::{self, HasLanes, LaneWork, Lanes, MOST_LANES};
use super::{Fourier, Signal};
use crate::fft::{self, root};

use crate::watch::{WORK_PER_TASK, Watch, cuts};

/// A band of longer lines would leave a core's cache.
const LONGEST_LINE: usize = 1 << 13;
/// Fewer lines leave too many lanes idle.
const LEAST_LINES: usize = 6;
/// Columns whose elements lie this far apart are slow to fetch one cache line at a time. A band then
/// takes `WIDE_BYTES` of each row, if it still fits in `MOST_BAND_BYTES`.
const FAR_BYTES: usize = 1 << 10;
const WIDE_BYTES: usize = 256;
const MOST_BAND_BYTES: usize = 512 << 10;

thread_local! {
    /// Kept between transforms, since getting and clearing it would outweigh a short one.
    static SCRATCH: Cell<Vec<[u8; 64]>> = const { Cell::new(Vec::new()) };
}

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
    /// The lines in a band, but for the last along `across`.
    width: usize,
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

    pub(super) fn run_in_bands(self, host: &dyn Host, x: Value, result: &Type) -> Result<Value> {
        let x = if x.device() == Device::Cpu { x } else { host.dense(x)? };
        match result.dtype.parts().0 {
            DType::F32 => self.run_bands_as::<f32>(host, x, result, usize::MAX),
            _ => self.run_bands_as::<f64>(host, x, result, usize::MAX),
        }
    }

    fn run_bands_as<R: HasLanes>(
        self,
        host: &dyn Host,
        x: Value,
        result: &Type,
        most_bytes: usize,
    ) -> Result<Value> {
        let plan = self.cached(|direction| Ok(Plan::<R>::new(self, direction)))?;
        // A band is read whole before it is written. Working in place halves what moves between cores.
        let is_spare = x.is_exclusive() && x.buffer().bytes() == result.bytes();
        let y = if self.signal == Signal::Complex && is_spare {
            Value::dense(result.clone(), x.buffer().clone())
        } else {
            // SAFETY: it is returned only after every line has been written.
            Value::dense(result.clone(), unsafe { host.allocate(result.bytes())?.assume_init() })
        };
        let (sizes, along) = (result.shape.sizes(), result.rank() - 1 - self.trailing);
        let strides = [&x, &y].map(|array| (array.strides(), array.ty().dtype.parts().1 as isize));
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
        let (steps, bytes) = (strides_of(along), 2 * size_of::<R>());
        let is_far = steps.iter().any(|step| step.unsigned_abs() * size_of::<R>() >= FAR_BYTES);
        let wide = WIDE_BYTES.min(MOST_BAND_BYTES / plan.room).max(64) / 64 * 64;
        let width = if is_far { wide } else { 64 } / bytes;
        let arrays = [&x, &y];
        let job = Job { fourier: self, plan: &plan, arrays, steps, across, others: &others, width };
        let bands: usize = others.iter().map(|axis| axis.size).product();
        let bands = bands * across.size.div_ceil(width);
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
    bands: Range<usize>,
    watch: &'a Watch<'a>,
}

impl<R: HasLanes> LaneWork<R> for Task<'_, R> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Lanes<Real = R>>(self) -> Result<()> {
        let Self { job, bands, watch } = self;
        let (mut memory, room) = (SCRATCH.take(), 2 * job.plan.room);
        let needed = room * job.width * 2 * size_of::<R>() / 64 + 1;
        memory.resize(memory.len().max(needed), [0; 64]);
        let registers = bytemuck::pod_align_to_mut::<u8, V>(memory.as_flattened_mut()).1;
        let in_a_row = job.across.size.div_ceil(job.width);
        for band in bands {
            let first = band % in_a_row * job.width;
            let [from, to] = job.bands(band / in_a_row, first);
            let registers = &mut registers[..room * from.lines.div_ceil(V::COUNT)];
            // SAFETY: both lie inside their arrays, and no other task has these lines.
            unsafe { job.transform(from, to, registers) };
            watch.spend(job.band_work())?;
        }
        SCRATCH.set(memory);
        Ok(())
    }
}

impl<R: HasLanes> Job<'_, R> {
    fn band_work(&self) -> usize {
        fft::work::<R>(self.plan.room) * self.width / 2
    }

    /// In the operand and the result. `row` counts along the other axes.
    fn bands(&self, row: usize, first: usize) -> [Band<R>; 2] {
        let lines = self.width.min(self.across.size - first);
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

    /// `registers` holds two plans' room for each register's worth of lines.
    #[inline(always)]
    unsafe fn transform<V: Lanes<Real = R>>(
        &self,
        from: Band<R>,
        to: Band<R>,
        registers: &mut [V],
    ) {
        let (Fourier { signal, scale, .. }, room) = (self.fourier, self.plan.room);
        let (start, places) = match signal {
            Signal::ToReal => (room, None),
            _ => (0, Some(&self.plan.butterflies.places[..])),
        };
        let factor = if signal == Signal::Complex { scale } else { 1.0 };
        let factor = by_parts::<V>(factor, factor);
        // Registers take turns at a few rows, which then stay in the first cache.
        let rows = if self.width * 2 * size_of::<R>() > 64 { MOST_LANES } else { room };
        for first in (0..from.length).step_by(rows) {
            for (number, z) in registers.chunks_exact_mut(2 * room).enumerate() {
                let part = first..from.length.min(first + rows);
                // SAFETY: the caller vouches for the band.
                unsafe { from.register::<V>(number).load(part, &mut z[start..], places, factor) };
            }
        }
        for z in registers.chunks_exact_mut(2 * room) {
            let (z, spare) = z.split_at_mut(room);
            self.compute(z, spare);
        }
        for first in (0..to.length).step_by(rows) {
            for (number, z) in registers.chunks_exact_mut(2 * room).enumerate() {
                // SAFETY: as above.
                unsafe { to.register::<V>(number).store(first..to.length.min(first + rows), z) };
            }
        }
    }

    /// Takes half a spectrum from `spare`, or else a signal from its places in `z`, which gets the result.
    #[inline(always)]
    fn compute<V: Lanes<Real = R>>(&self, z: &mut [V], spare: &mut [V]) {
        let fourier @ Fourier { signal, inverse, length: n, scale, weight, .. } = self.fourier;
        let (half, butterflies) = (n / 2, &self.plan.butterflies);
        let (places, scaling) = (&butterflies.places[..], by_parts::<V>(scale, scale));
        let conjugate = by_parts::<V>(1.0, -1.0);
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
                let run = |bytes| fourier.run_bands_as::<R>(&Alone, x.clone(), &to, bytes);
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
