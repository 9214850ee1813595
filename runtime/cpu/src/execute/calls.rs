//! The steps that are not kernels: library routines, opaque calls, loops and branches.

use ferrax_compiler::plan::{Block, Call, Place, Slot};
use ferrax_ir::{Result, Value, ensure};
use smallvec::SmallVec;

use super::Run;
use super::frame::{Frame, Held};
use crate::library::{self, View};

/// What one iteration is taken to cost apart from its steps, so that an idle loop still polls.
const ITERATION_WORK: u64 = 256;

type Arrays = SmallVec<[Held; 8]>;

impl Run<'_> {
    #[inline(never)]
    pub(super) fn call(
        &self,
        call: &Call,
        operands: &[Place],
        results: &[Slot],
        frame: &mut Frame<'_>,
    ) -> Result<()> {
        let view = |place| view(frame, place);
        let out = |at: usize| frame[results[at]].address;
        let arrays = match *call {
            Call::Matmul { .. } => {
                let (a, b) = (view(&operands[0]), view(&operands[1]));
                // SAFETY: the operands lie where their places say, and the result lies apart.
                return unsafe { library::matmul(&a, &b, out(0), &self.watch) };
            }
            Call::Sort { axis, keys } => {
                let (views, outs): (Vec<_>, Vec<_>) =
                    (0..operands.len()).map(|at| (view(&operands[at]), out(at))).unzip();
                // SAFETY: as for a matmul.
                return unsafe { library::sort(&views, &outs, axis, keys, &self.watch) };
            }
            Call::Cumulative { axis, combine, reverse } => {
                // SAFETY: as for a matmul.
                return unsafe {
                    library::cumulative(
                        &view(&operands[0]),
                        out(0),
                        axis,
                        combine,
                        reverse,
                        &self.watch,
                    )
                };
            }
            Call::Opaque { slot, .. } => {
                self.on_host(|values| self.session.call(slot, values), operands, results, frame)?
            }
            Call::Named { ref op, results: ref types } => {
                let run = |values| self.session.run(op, values, types);
                self.on_host(run, operands, results, frame)?
            }
            Call::Barrier => hand_over(frame, operands),
            Call::Scan { ref body, constants, carries, length, reverse } => {
                let mut arrays = hand_over(frame, operands);
                let mut steps: SmallVec<[isize; 8]> = (operands[constants + carries..].iter())
                    .map(|place| place.strides[0] * place.ty.dtype.bytes() as isize)
                    .collect();
                for &stack in &results[carries..] {
                    arrays.push(Held::allocate(frame.bytes(stack))?);
                    steps.push((frame.bytes(stack) / length) as isize);
                }
                let positions =
                    (0..length).map(|done| if reverse { length - 1 - done } else { done });
                self.scan(body, &mut arrays, constants, &steps, positions)?;
                arrays.drain(constants + carries..operands.len());
                arrays.drain(..constants);
                arrays
            }
            Call::While { ref condition, ref body, constants } => {
                let mut arrays = hand_over(frame, operands);
                self.repeat(condition, body, &mut arrays, constants)?;
                arrays.drain(..constants);
                arrays
            }
            Call::Cond { ref branches } => self.branch(branches, hand_over(frame, operands))?,
        };
        results.iter().zip(arrays).for_each(|(&slot, held)| frame[slot] = held);
        Ok(())
    }

    fn on_host(
        &self,
        run: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
        operands: &[Place],
        results: &[Slot],
        frame: &mut Frame<'_>,
    ) -> Result<Arrays> {
        let operands = operands
            .iter()
            .map(|place| frame.hand_over(place).into_value(place))
            .collect::<Result<_>>()?;
        let values = self.watch.outside(|| run(operands))?;
        let fits = values.len() == results.len()
            && values
                .iter()
                .zip(results)
                .all(|(value, &slot)| value.as_bytes().map(<[u8]>::len) == Some(frame.bytes(slot)));
        ensure!(
            fits,
            Runtime,
            "a callback returned {values:?}, which are not the dense arrays that it declared."
        );
        // Its time is unknown, so the clock is read.
        self.watch.spend(u64::MAX)?;
        Ok(values.iter().map(Held::of).collect())
    }

    /// Runs a loop's body once, replacing the `carries`, which are its inputs from `first` on.
    fn iterate(
        &self,
        body: &Block,
        frame: &mut Frame<'_>,
        first: Slot,
        carries: &mut [Held],
    ) -> Result<()> {
        for (slot, carry) in (first..).zip(&mut *carries) {
            frame[slot] = carry.take();
        }
        self.steps(body, frame)?;
        for (carry, place) in carries.iter_mut().zip(&body.results) {
            *carry = frame.hand_over(place);
        }
        self.watch.advance(1);
        self.watch.spend(ITERATION_WORK)
    }

    /// `arrays` are the body's given slots. The last of them move by `steps`, in bytes.
    fn scan(
        &self,
        body: &Block,
        arrays: &mut [Held],
        constants: usize,
        steps: &[isize],
        positions: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let mut frame = Frame::new(body);
        frame.prepare()?;
        let first_slice = arrays.len() - steps.len();
        (0..constants)
            .chain(first_slice..arrays.len())
            .for_each(|slot| frame.lend(slot, &arrays[slot]));
        for position in positions {
            for (slot, step) in (first_slice..).zip(steps) {
                frame[slot].address =
                    arrays[slot].address.wrapping_offset(position as isize * step);
            }
            self.iterate(body, &mut frame, constants, &mut arrays[constants..first_slice])?;
        }
        Ok(())
    }

    fn repeat(
        &self,
        condition: &Block,
        body: &Block,
        arrays: &mut [Held],
        constants: usize,
    ) -> Result<()> {
        let (mut test, mut frame) = (Frame::new(condition), Frame::new(body));
        test.prepare()?;
        frame.prepare()?;
        (0..constants).for_each(|slot| frame.lend(slot, &arrays[slot]));
        loop {
            arrays.iter().enumerate().for_each(|(slot, held)| test.lend(slot, held));
            self.steps(condition, &mut test)?;
            // SAFETY: a condition's result is one bool, which the temporary keeps alive.
            if unsafe { test.hand_over(&condition.results[0]).address.read() } == 0 {
                return Ok(());
            }
            (constants..arrays.len()).for_each(|slot| test[slot].release());
            self.iterate(body, &mut frame, constants, &mut arrays[constants..])?;
        }
    }

    fn branch(&self, branches: &[Block], mut arrays: Arrays) -> Result<Arrays> {
        // SAFETY: the first operand of a branch is one `I32`.
        let index = unsafe { arrays[0].address.cast::<i32>().read() };
        let block = &branches[(index.max(0) as usize).min(branches.len() - 1)];
        let mut frame = Frame::new(block);
        frame.prepare()?;
        arrays.drain(..).skip(1).enumerate().for_each(|(slot, held)| frame[slot] = held);
        self.steps(block, &mut frame)?;
        Ok(hand_over(&mut frame, &block.results))
    }
}

fn hand_over(frame: &mut Frame<'_>, places: &[Place]) -> Arrays {
    places.iter().map(|place| frame.hand_over(place)).collect()
}

fn view<'a>(frame: &Frame<'_>, place: &'a Place) -> View<'a> {
    View {
        address: frame.address(place),
        dtype: place.ty.dtype,
        sizes: &place.sizes,
        strides: &place.strides,
    }
}
