//! Walks a planned loop once, as the walker would on every iteration, and writes down what it does to
//! arrays at fixed places. Where the walker would swap buffers, the contents are moved.
//!
//! ```text
//! $2 = cond $1 $0                       if a1 == 0: (a0 stays)
//!   return $0                    =>     else: kernel 0 on a0, in place
//!   $1 = take $0; kernel 0 on $1
//! ```

use ferrax_ir::Target;
use rustc_hash::FxHashMap;

use super::arrays::{ArrayId, NestArrays, View};
use crate::kernel::{Grid, Kernel};
use crate::plan::{Callee, Home, PlacedArray, PlanBlock, PlanStep, SlotId, Storage};

/// A kernel with more work than this is better off with threads. A scan with more has to poll.
const MOST_PASTED_WORK: u64 = 1 << 17;
/// Beside an iteration with more work than this, the walker's own time is slight.
const MOST_WORK: u64 = 1 << 21;
/// But a branch may have more, for as long as Stop can wait.
const MOST_BRANCH_WORK: u64 = 1 << 24;
/// A carry up to this length lives in scratch memory, which is padded for whole vectors.
const MOST_LOCAL_CARRY: usize = 256;
/// What the walker spends on each array that a step names, and the host on a call, in elements copied.
const HANDLING_WORK: u64 = 128;
const HOST_WORK: u64 = 2048;
/// How many iterations a while loop is taken to have.
const USUAL_ITERATIONS: u64 = 8;

pub enum Action<'a> {
    Run {
        kernel: &'a Kernel,
        extent: usize,
        views: Vec<View>,
    },
    /// Runs one of [`Nest::calls`].
    Call {
        number: usize,
        views: Vec<View>,
    },
    Copy {
        from: View,
        to: ArrayId,
    },
    /// Ends the loop unless the bool here is true.
    Test(View),
    /// Only the `results` outlive it, of the arrays that a branch writes.
    Branch {
        index: View,
        results: Vec<ArrayId>,
        branches: Vec<Vec<Action<'a>>>,
    },
    Loop(Loop<'a>),
}

pub struct Loop<'a> {
    /// `None` for a while loop.
    pub length: Option<usize>,
    /// Only these outlive an iteration, of the short arrays that it writes.
    pub carries: Vec<ArrayId>,
    pub body: Vec<Action<'a>>,
    /// The work of an iteration, if the loop may be long enough to need polls.
    pub polled: Option<u64>,
}

/// In scalar operations.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// By the shortest way through.
    least: u64,
    /// By the longest way through, with little of what polls by itself.
    pass: u64,
    /// A guess at the whole.
    pub total: u64,
}

impl Work {
    fn of(work: u64) -> Self {
        Self { least: work, pass: work, total: work }
    }

    fn add(&mut self, other: Self) {
        self.least = self.least.saturating_add(other.least);
        self.pass = self.pass.saturating_add(other.pass);
        self.total = self.total.saturating_add(other.total);
    }
}

#[derive(Default)]
struct Actions<'a> {
    list: Vec<Action<'a>>,
    work: Work,
}

pub struct Nest<'a> {
    pub arrays: NestArrays,
    pub outer: Loop<'a>,
    /// Each short carry's argument, and the scratch array that stands for it.
    pub locals: Vec<(ArrayId, ArrayId)>,
    /// Of one iteration.
    pub work: Work,
    /// Blocks of one step each, whose slots are all given.
    pub calls: Vec<PlanBlock>,
    pub calls_host: bool,
}

/// `None` unless `step` is a loop that is worth making one kernel of, and can be.
pub fn flatten<'a>(
    step: &PlanStep,
    slots: &[Storage],
    kernels: &'a [Kernel],
    target: &'a Target,
) -> Option<Nest<'a>> {
    let PlanStep::Call {
        call: call @ (Callee::Scan { .. } | Callee::While { .. }),
        operands,
        results,
    } = step
    else {
        return None;
    };
    let mut flattener = Flattener {
        kernels,
        target,
        spared: 0,
        arrays: NestArrays::default(),
        calls: Vec::new(),
        host_calls: 0,
        depth: 0,
    };
    let (arrays, carried) = (&mut flattener.arrays, call.carried(operands.len()));
    let (mut read, mut locals) = (FxHashMap::default(), Vec::new());
    let mut views = Vec::new();
    for (at, place) in operands.iter().enumerate() {
        views.push(if carried.contains(&at) {
            let slot = results[at - carried.start];
            let mut array = arrays.argument(&slots[slot], slot, false);
            if slots[slot].length <= MOST_LOCAL_CARRY {
                let local = arrays.allocate(&slots[slot]);
                locals.push((array, local));
                array = local;
            }
            View::whole(array)
        } else {
            let argument = || arrays.argument(&slots[place.slot], place.slot, true);
            let array = *read.entry(place.slot).or_insert_with(argument);
            arrays.hold(array);
            View { offset: offset(place), ..View::whole(array) }
        });
    }
    let stacks = results[carried.len()..].iter();
    let stacks: Vec<_> = stacks.map(|&slot| arrays.argument(&slots[slot], slot, false)).collect();
    let (outer, work) = flattener.iteration(call, operands, &views, &stacks)?;
    let Flattener { arrays, calls, host_calls, .. } = flattener;
    Some(Nest { arrays, outer, locals, work, calls, calls_host: host_calls > 0 })
}

fn most_pasted(grid: Grid) -> u64 {
    if grid.parallel && grid.extent > 1 { MOST_PASTED_WORK } else { MOST_WORK }
}

/// In scalars.
fn offset(place: &PlacedArray) -> i64 {
    place.offset as i64 / place.ty.dtype.parts().0.bytes() as i64
}

struct Flattener<'a> {
    kernels: &'a [Kernel],
    target: &'a Target,
    /// What the walker would have spent on the steps so far.
    spared: u64,
    arrays: NestArrays,
    calls: Vec<PlanBlock>,
    host_calls: usize,
    /// How many loops are open.
    depth: usize,
}

/// What the slots of a block stand for.
struct Frame<'b> {
    block: &'b PlanBlock,
    views: Vec<Option<View>>,
    /// Whether the slot is among its array's holders.
    holds: Vec<bool>,
    /// The last step to mention each slot, from 1. A plan leaves out the releases of small ones.
    last: Vec<usize>,
    /// The launches and calls so far.
    tasks: usize,
    /// Where a result will have to be in the end.
    wanted: FxHashMap<SlotId, ArrayId>,
}

impl Frame<'_> {
    fn view(&self, slot: SlotId) -> View {
        self.views[slot].clone().expect("a slot is written before it is read")
    }

    fn set(&mut self, slot: SlotId, view: View) {
        (self.views[slot], self.holds[slot]) = (Some(view), true);
    }
}

impl<'a> Flattener<'a> {
    fn release(&mut self, frame: &mut Frame<'_>, slot: SlotId) {
        if std::mem::take(&mut frame.holds[slot]) {
            self.arrays.release(frame.view(slot).array);
        }
    }

    /// Gives `slot` memory that nothing holds, unless it has some.
    fn allocate(&mut self, frame: &mut Frame<'_>, slot: SlotId) -> View {
        if frame.views[slot].is_none() {
            let wanted = frame.wanted.get(&slot).copied().filter(|&x| self.arrays.is_free(x));
            wanted.inspect(|&array| self.arrays.hold(array));
            let array = wanted.unwrap_or_else(|| self.arrays.allocate(&frame.block.slots[slot]));
            frame.set(slot, View::whole(array));
        }
        frame.view(slot)
    }

    /// Gives `slot` the array of `from`, if nothing else can see it being overwritten.
    fn take_over(&mut self, frame: &mut Frame<'_>, slot: SlotId, from: SlotId) -> bool {
        let view = frame.view(from);
        let is_taken =
            frame.holds[from] && self.arrays.is_exclusive(&view, &frame.block.slots[slot]);
        if is_taken {
            frame.holds[from] = false;
            frame.set(slot, view);
        }
        is_taken
    }

    fn copy(&self, from: View, to: ArrayId, out: &mut Actions<'a>) {
        out.work.add(Work::of(self.arrays[to].length as u64));
        out.list.push(Action::Copy { from, to });
    }

    /// Whether it is no great loss to copy so many elements, which the walker would leave in place.
    fn affords(&self, elements: impl Iterator<Item = usize>, work: Work) -> bool {
        let long = elements.filter(|&length| length > MOST_LOCAL_CARRY);
        long.sum::<usize>() as u64 <= work.least.saturating_add(self.spared + HOST_WORK)
    }

    /// Copies each view to its array, as if all at once. The caller holds the arrays.
    fn move_all(&mut self, mut moves: Vec<(View, ArrayId)>, out: &mut Actions<'a>) -> Option<()> {
        moves.retain(|(from, to)| *from != View::whole(*to));
        self.affords(moves.iter().map(|x| self.arrays[x.1].length), out.work).then_some(())?;
        let mut readers: FxHashMap<ArrayId, usize> = FxHashMap::default();
        moves.iter().for_each(|(from, _)| *readers.entry(from.array).or_default() += 1);
        let mut held: Vec<ArrayId> = moves.iter().map(|(from, _)| from.array).collect();
        held.iter().for_each(|&array| self.arrays.hold(array));
        let mut put_off = Vec::new();
        for (from, to) in moves {
            readers.entry(from.array).and_modify(|count| *count -= 1);
            if readers.get(&to).is_some_and(|&count| count > 0) {
                let aside = self.arrays.allocate(&self.arrays.storage(to));
                held.push(aside);
                put_off.push((aside, to));
                self.copy(from, aside, out);
            } else {
                self.copy(from, to, out);
            }
        }
        put_off.into_iter().for_each(|(aside, to)| self.copy(View::whole(aside), to, out));
        held.into_iter().for_each(|array| self.arrays.release(array));
        Some(())
    }

    /// Takes over the holds on `inputs`, and returns the block's results with a hold on each. They
    /// had best lie in the `wanted` arrays.
    fn block(
        &mut self,
        block: &PlanBlock,
        inputs: &[View],
        wanted: &[Option<ArrayId>],
        out: &mut Actions<'a>,
    ) -> Option<Vec<View>> {
        let count = block.slots.len();
        // Without calls, nothing in the loop can have threads.
        let most_work = if self.target.kernels_call { MOST_WORK } else { MOST_PASTED_WORK };
        let wanted = block.results.iter().zip(wanted);
        let mut frame = Frame {
            block,
            views: vec![None; count],
            holds: vec![false; count],
            last: vec![0; count],
            tasks: 0,
            wanted: wanted.filter_map(|(place, &array)| Some((place.slot, array?))).collect(),
        };
        for (time, step) in (1..).zip(&block.steps) {
            for slot in step.slots() {
                frame.last[slot] = time;
                self.spared += HANDLING_WORK;
            }
        }
        block.results.iter().for_each(|place| frame.last[place.slot] = usize::MAX);
        for (slot, view) in inputs.iter().enumerate() {
            frame.set(slot, view.clone());
            if frame.last[slot] == 0 {
                self.release(&mut frame, slot);
            }
        }
        for (time, step) in (1..).zip(&block.steps) {
            self.step(step, time, &mut frame, out)?;
            frame.tasks += usize::from(matches!(step, PlanStep::Launch(_) | PlanStep::Call { .. }));
            for slot in step.slots() {
                if frame.last[slot] == time {
                    self.release(&mut frame, slot);
                }
            }
            // The walker's arrays share memory whatever their sizes, which counts once they are large.
            (out.work.least <= most_work
                && out.work.pass <= MOST_BRANCH_WORK
                && self.arrays.scratch_bytes <= self.target.working_bytes)
                .then_some(())?;
        }
        Some(self.hand_over(&block.results, usize::MAX, &mut frame))
    }

    /// Views of `places`, with a hold on each. Slots that are spent at this `time` let go.
    fn hand_over(
        &mut self,
        places: &[PlacedArray],
        time: usize,
        frame: &mut Frame<'_>,
    ) -> Vec<View> {
        let view = |place: &PlacedArray| {
            let mut view = self.allocate(frame, place.slot);
            view.offset += offset(place);
            self.arrays.hold(view.array);
            view
        };
        let views = places.iter().map(view).collect();
        for place in places {
            if frame.last[place.slot] == time {
                self.release(frame, place.slot);
            }
        }
        views
    }

    fn step(
        &mut self,
        step: &PlanStep,
        time: usize,
        frame: &mut Frame<'_>,
        out: &mut Actions<'a>,
    ) -> Option<()> {
        let slots = &frame.block.slots;
        match *step {
            PlanStep::Allocate { slot, reuse } => {
                _ = reuse.is_some_and(|from| self.take_over(frame, slot, from));
            }
            PlanStep::Claim { slot, from, .. } => {
                if !(frame.last[from] == time && self.take_over(frame, slot, from)) {
                    let to = self.allocate(frame, slot).array;
                    self.copy(frame.view(from), to, out);
                }
            }
            PlanStep::Release(_) => {}
            PlanStep::Launch(ref launch) if step.work(slots) <= most_pasted(launch.grid) => {
                let (kernel, extent) = (&self.kernels[launch.kernel], launch.grid.extent);
                let mut views: Vec<View> =
                    launch.arguments.iter().map(|&slot| self.allocate(frame, slot)).collect();
                for &(dtype, length) in &kernel.scratch {
                    let storage = Storage { dtype, length, home: Home::Heap };
                    views.push(View::whole(self.arrays.allocate(&storage)));
                }
                let private = &views[launch.arguments.len()..];
                private.iter().for_each(|view| self.arrays.release(view.array));
                out.work.add(Work::of(step.work(slots)));
                out.list.push(Action::Run { kernel, extent, views });
            }
            PlanStep::Call { ref call, ref operands, ref results } if !call.blocks().is_empty() => {
                let inputs = self.hand_over(operands, time, frame);
                let storages: Vec<&Storage> = results.iter().map(|&slot| &slots[slot]).collect();
                let views = if let Callee::Cond { branches } = call {
                    let wanted = results.iter().map(|slot| frame.wanted.get(slot).copied());
                    self.branch(branches, &inputs, &storages, &wanted.collect::<Vec<_>>(), out)?
                } else {
                    self.inner_loop(call, operands, inputs, &storages, out)?
                };
                results.iter().zip(views).for_each(|(&slot, view)| frame.set(slot, view));
            }
            _ => self.call(step, frame, out)?,
        }
        Some(())
    }

    /// Leaves a step to the backend.
    fn call(
        &mut self,
        step: &PlanStep,
        frame: &mut Frame<'_>,
        out: &mut Actions<'a>,
    ) -> Option<()> {
        self.target.kernels_call.then_some(())?;
        let (slots, mut step) = (&frame.block.slots, step.clone());
        let mut work = step.work(slots);
        if let PlanStep::Call { call, operands, results } = &step {
            let read = operands.iter().map(|place| place.span().len());
            let written = results.iter().map(|&slot| slots[slot].length);
            if work == u64::MAX {
                work = HOST_WORK + read.clone().chain(written).sum::<usize>() as u64;
            }
            self.host_calls += usize::from(!call.is_library());
            if let Callee::Opaque { .. } = call {
                // A callback is given copies, since it may keep them.
                self.affords(read, Work::of(HOST_WORK)).then_some(())?;
            }
        }
        let (mut views, mut given) = (Vec::new(), Vec::new());
        step.for_each_slot(|slot| {
            views.push(self.allocate(frame, *slot));
            given.push(Storage { home: Home::Given { shared: false }, ..slots[*slot] });
            *slot = given.len() - 1;
        });
        // The backend polls as it does the work.
        out.work.add(Work { pass: work.min(MOST_PASTED_WORK), ..Work::of(work) });
        out.list.push(Action::Call { number: self.calls.len(), views });
        self.calls.push(PlanBlock {
            given: given.len(),
            slots: given,
            arena: 0,
            steps: vec![step],
            results: Vec::new(),
            work,
            origins: frame.block.origins.get(frame.tasks).cloned().into_iter().collect(),
        });
        Some(())
    }

    fn branch(
        &mut self,
        blocks: &[PlanBlock],
        inputs: &[View],
        storages: &[&Storage],
        wanted: &[Option<ArrayId>],
        out: &mut Actions<'a>,
    ) -> Option<Vec<View>> {
        self.target.kernels_call.then_some(())?;
        inputs.iter().for_each(|view| self.arrays.release(view.array));
        let mut branches = Vec::new();
        for block in blocks {
            inputs[1..].iter().for_each(|view| self.arrays.hold(view.array));
            let mut actions = Actions::default();
            let results = self.block(block, &inputs[1..], wanted, &mut actions)?;
            results.iter().for_each(|view| self.arrays.release(view.array));
            branches.push((actions, results));
        }
        let outcomes = |at: usize| branches.iter().map(move |branch| &branch.1[at]);
        let agreed = |at: usize| {
            Some(branches[0].1[at].clone()).filter(|first| outcomes(at).all(|view| view == first))
        };
        let mut views: Vec<Option<View>> = (0..storages.len()).map(agreed).collect();
        views.iter().flatten().for_each(|view| self.arrays.hold(view.array));
        // A result had best stay where a branch that does nothing has it.
        for prefers_input in [true, false] {
            for (at, view) in views.iter_mut().enumerate().filter(|(_, view)| view.is_none()) {
                let suits = |view: &&View| {
                    self.arrays.is_free(view.array)
                        && self.arrays.fits(view, storages[at])
                        && (!prefers_input || inputs.contains(view))
                };
                *view = outcomes(at).find(suits).cloned();
                view.iter().for_each(|view| self.arrays.hold(view.array));
            }
        }
        let mut new = |storage| View::whole(self.arrays.allocate(storage));
        let views: Vec<View> = (views.into_iter().zip(storages))
            .map(|(view, storage)| view.unwrap_or_else(|| new(storage)))
            .collect();
        let mut work = Work { least: u64::MAX, ..Work::default() };
        let mut lists = Vec::new();
        for (mut actions, results) in branches {
            let moves = results.into_iter().zip(&views).filter(|(from, to)| from != *to);
            self.move_all(moves.map(|(from, to)| (from, to.array)).collect(), &mut actions)?;
            work.least = work.least.min(actions.work.least);
            work.pass = work.pass.max(actions.work.pass);
            work.total = work.total.max(actions.work.total);
            lists.push(actions.list);
        }
        let mut results: Vec<ArrayId> = views.iter().map(|view| view.array).collect();
        results.sort_unstable();
        results.dedup();
        out.work.add(work);
        out.list.push(Action::Branch { index: inputs[0].clone(), results, branches: lists });
        Some(views)
    }

    fn inner_loop(
        &mut self,
        call: &Callee,
        operands: &[PlacedArray],
        mut inputs: Vec<View>,
        storages: &[&Storage],
        out: &mut Actions<'a>,
    ) -> Option<Vec<View>> {
        let carried = call.carried(operands.len());
        for (view, storage) in inputs[carried.clone()].iter_mut().zip(storages) {
            if !self.arrays.is_exclusive(view, storage) {
                let own = self.arrays.allocate(storage);
                self.copy(view.clone(), own, out);
                self.arrays.release(std::mem::replace(view, View::whole(own)).array);
            }
        }
        let stacks = storages[carried.len()..].iter().map(|storage| self.arrays.allocate(storage));
        let stacks: Vec<ArrayId> = stacks.collect();
        let (mut inner, each) = self.iteration(call, operands, &inputs, &stacks)?;
        let total = each.total.saturating_mul(inner.length.map_or(USUAL_ITERATIONS, |x| x as u64));
        if inner.length.is_some() && total <= MOST_PASTED_WORK {
            out.work.add(Work { least: each.least, ..Work::of(total) });
        } else {
            // Iterations that do not depend on each other are better off with threads.
            (self.target.kernels_call && (inner.length.is_none() || !carried.is_empty()))
                .then_some(())?;
            inner.polled = Some(each.pass);
            out.work.add(Work { total, ..each });
        }
        out.list.push(Action::Loop(inner));
        let carries: Vec<View> = inputs.drain(carried).collect();
        inputs.iter().for_each(|view| self.arrays.release(view.array));
        Some(carries.into_iter().chain(stacks.into_iter().map(View::whole)).collect())
    }

    /// A loop over `inputs` and `stacks`, which the caller holds. It alone holds the carries.
    fn iteration(
        &mut self,
        call: &Callee,
        operands: &[PlacedArray],
        inputs: &[View],
        stacks: &[ArrayId],
    ) -> Option<(Loop<'a>, Work)> {
        let carried = call.carried(operands.len());
        let carries: Vec<ArrayId> = inputs[carried.clone()].iter().map(|view| view.array).collect();
        let mut out = Actions { list: Vec::new(), work: Work::of(4) };
        let mut given = inputs.to_vec();
        let (body, length) = match *call {
            Callee::Scan { ref body, length, reverse, .. } => {
                let strides = (operands[carried.end..].iter())
                    .map(|place| (place.strides[0] * place.ty.dtype.parts().1 as isize) as i64)
                    .chain(stacks.iter().map(|&x| (self.arrays[x].length / length) as i64));
                given.extend(stacks.iter().copied().map(View::whole));
                for (view, stride) in given[carried.end..].iter_mut().zip(strides) {
                    view.offset += if reverse { (length as i64 - 1) * stride } else { 0 };
                    view.slides.push((self.depth, if reverse { -stride } else { stride }));
                }
                self.depth += 1;
                (body, Some(length))
            }
            Callee::While { ref condition, ref body, .. } => {
                self.depth += 1;
                let host_calls = self.host_calls;
                given.iter().for_each(|view| self.arrays.hold(view.array));
                let holds = self.block(condition, &given, &[], &mut out)?.pop()?;
                self.arrays.release(holds.array);
                out.list.push(Action::Test(holds));
                // Each range of the outer loop tests again, also after the loop has ended.
                (self.depth > 1 || host_calls == self.host_calls).then_some(())?;
                (body, None)
            }
            _ => unreachable!("only loops iterate"),
        };
        let lent = given[..carried.start].iter().chain(&given[carried.end..]);
        lent.for_each(|view| self.arrays.hold(view.array));
        let reserve = |&x: &ArrayId| std::mem::replace(&mut self.arrays.all[x].is_reserved, true);
        let were_reserved: Vec<bool> = carries.iter().map(reserve).collect();
        let wanted: Vec<_> = carries.iter().copied().map(Some).collect();
        let results = self.block(body, &given, &wanted, &mut out)?;
        results.iter().for_each(|view| self.arrays.release(view.array));
        for (&array, was_reserved) in carries.iter().zip(were_reserved) {
            self.arrays.hold(array);
            self.arrays.all[array].is_reserved = was_reserved;
        }
        self.move_all(results.into_iter().zip(carries.iter().copied()).collect(), &mut out)?;
        self.depth -= 1;
        Some((Loop { length, carries, body: out.list, polled: None }, out.work))
    }
}
