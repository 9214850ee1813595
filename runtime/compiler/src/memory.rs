//! Gives every stored node a slot, reusing the memory of arrays that have had their last use.
//!
//! Whether an input, or anything that has been handed to a call, is still referred to elsewhere is
//! known only at run time, so reusing those is left to [`Step::Allocate`] and [`Step::Claim`].

use ferrax_ir::scalar::Reg;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{Graph, Id};
use crate::plan::{Block, Home, Place, Slot, Step, Storage};

/// Temporaries up to this many bytes lie in the arena.
const ARENA_ITEM: usize = 1 << 14;
/// No more is copied for the sake of staying in the arena.
const CHEAP_COPY: usize = 256;

/// A step that still names nodes in place of slots.
pub struct Task {
    pub step: Step,
    pub reads: Vec<Id>,
    pub writes: Vec<(Id, Source)>,
}

/// Where a node's memory comes from.
pub enum Source {
    /// Anywhere, including one of these nodes if this is its last use.
    New(SmallVec<[Id; 2]>),
    /// It starts as this node.
    Claim(Id),
    /// The step brings it.
    Returned,
}

impl Task {
    pub fn new(step: Step) -> Self {
        Self { step, reads: Vec::new(), writes: Vec::new() }
    }

    fn claims(&self) -> impl Iterator<Item = Id> {
        self.writes
            .iter()
            .filter_map(|write| if let Source::Claim(id) = write.1 { Some(id) } else { None })
    }

    pub fn mentions(&self) -> impl Iterator<Item = Id> {
        self.reads
            .iter()
            .copied()
            .chain(self.claims())
            .chain(self.writes.iter().map(|write| write.0))
    }
}

const FOR_EVER: usize = usize::MAX;

struct Planner<'a> {
    graph: &'a Graph,
    last_use: Vec<usize>,
    slot_of: Vec<Option<Slot>>,
    slots: Vec<Storage>,
    states: Vec<State>,
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
struct State {
    /// The node that it holds, until that is released.
    holds: Option<Id>,
    /// Something outside this block may refer to its buffer.
    shared: bool,
    /// It must be able to take over another slot's buffer.
    takes: bool,
}

/// `given` are the nodes of the first slots, each with whether the block may consume it.
pub fn plan_memory(
    graph: &Graph,
    given: &[(Id, bool)],
    tasks: Vec<Task>,
    mut results: Vec<Place>,
) -> Block {
    let mut last_use = vec![0; graph.nodes.len()];
    for (time, task) in tasks.iter().enumerate() {
        task.mentions().for_each(|id| last_use[id.0 as usize] = time);
    }
    let lent = given.iter().filter(|given| !given.1).map(|given| given.0.0 as usize);
    lent.chain(results.iter().map(|place| place.slot)).for_each(|id| last_use[id] = FOR_EVER);
    let slot_of = vec![None; graph.nodes.len()];
    let mut planner = Planner {
        graph,
        last_use,
        slot_of,
        slots: Vec::new(),
        states: Vec::new(),
        steps: Vec::new(),
    };
    for &(id, _) in given {
        planner.add_slot(id, Home::Given { shared: false });
    }
    for (time, task) in tasks.into_iter().enumerate() {
        planner.add_task(time, task);
    }
    results.iter().for_each(|place| planner.last_use[place.slot] = FOR_EVER - 1);
    given
        .iter()
        .filter(|given| !given.1)
        .for_each(|given| planner.last_use[given.0.0 as usize] = FOR_EVER);
    planner.resolve(&mut results, FOR_EVER - 1, true);
    planner.finish(given.len(), results)
}

impl Planner<'_> {
    fn add_slot(&mut self, id: Id, home: Home) -> Slot {
        let node = &self.graph[id];
        self.slots.push(Storage { dtype: node.dtype, length: node.elements(), home });
        self.states.push(State { holds: Some(id), shared: false, takes: false });
        *self.slot_of[id.0 as usize].insert(self.slots.len() - 1)
    }

    /// Only an empty array is met before anything has written it.
    fn slot(&mut self, id: Id) -> Slot {
        self.slot_of[id.0 as usize].unwrap_or_else(|| {
            let slot = self.add_slot(id, Home::Heap);
            self.steps.push(Step::Allocate { slot, reuse: None });
            slot
        })
    }

    fn resolve(&mut self, places: &mut [Place], time: usize, shared: bool) {
        for place in places.iter_mut().rev() {
            let id = Reg(place.slot as u32);
            place.slot = self.slot(id);
            let state = &mut self.states[place.slot];
            state.shared |= shared;
            place.last =
                shared && self.last_use[id.0 as usize] == time && state.holds.take().is_some();
        }
    }

    /// Whether it is certain that nothing else refers to the slot's buffer.
    fn is_private(&self, slot: Slot) -> bool {
        self.slots[slot].home == Home::Heap && !self.states[slot].shared
    }

    /// The slot of `id`, if this is its last use and nothing has taken it over.
    fn spent(&self, id: Id, time: usize) -> Option<Slot> {
        self.slot_of[id.0 as usize].filter(|&slot| {
            self.last_use[id.0 as usize] == time && self.states[slot].holds == Some(id)
        })
    }

    fn add_task(&mut self, time: usize, mut task: Task) {
        // The slots that this task writes. No two of its results may share one.
        let mut taken: SmallVec<[Slot; 4]> =
            task.writes.iter().filter_map(|write| self.slot_of[write.0.0 as usize]).collect();
        for (id, source) in &task.writes {
            if self.slot_of[id.0 as usize].is_some() {
                continue;
            }
            let spent = match source {
                Source::New(candidates) => {
                    let free = candidates
                        .iter()
                        .filter_map(|&x| self.spent(x, time))
                        .filter(|slot| !taken.contains(slot));
                    free.min_by_key(|&slot| !self.is_private(slot))
                }
                Source::Claim(from) => self
                    .spent(*from, time)
                    .filter(|slot| !taken.contains(slot) && !task.reads.contains(from)),
                Source::Returned => None,
            };
            taken.extend(spent);
            if let Some(slot) = spent.filter(|&slot| self.is_private(slot)) {
                self.slot_of[id.0 as usize] = Some(slot);
                self.states[slot].holds = Some(*id);
                continue;
            }
            let slot = self.add_slot(*id, Home::Heap);
            taken.push(slot);
            match source {
                Source::New(_) => self.steps.push(Step::Allocate { slot, reuse: spent }),
                Source::Claim(from) => {
                    let from = self.slot(*from);
                    self.states[slot].takes =
                        spent.is_some() && self.slots[slot].bytes() > CHEAP_COPY;
                    self.steps.push(Step::Claim { slot, from, last: spent.is_some() });
                }
                Source::Returned => self.states[slot].shared = true,
            }
        }
        let mentions: Vec<Id> = task.mentions().collect();
        match &mut task.step {
            Step::Launch(launch) | Step::Repeat(launch) => {
                launch
                    .arguments
                    .iter_mut()
                    .for_each(|argument| *argument = self.slot(Reg(*argument as u32)));
            }
            Step::Call { call, operands, results } => {
                self.resolve(operands, time, !call.is_library());
                results.iter_mut().for_each(|result| *result = self.slot(Reg(*result as u32)));
            }
            Step::Allocate { .. } | Step::Claim { .. } | Step::Release(_) => {}
        }
        self.steps.push(task.step);
        for id in mentions {
            if let Some(slot) = self.spent(id, time) {
                self.states[slot].holds = None;
                self.steps.push(Step::Release(slot));
            }
        }
    }

    /// Moves small private slots to the arena, and drops the steps that they no longer need.
    fn finish(self, given: usize, results: Vec<Place>) -> Block {
        let Self { mut slots, states, mut steps, .. } = self;
        let mut arena = 0;
        let mut free: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
        let rounded = |bytes: usize| bytes.next_power_of_two().max(16);
        steps.retain_mut(|step| match *step {
            Step::Allocate { slot, .. } | Step::Claim { slot, .. } => {
                if slots[slot].bytes() > ARENA_ITEM || states[slot].shared || states[slot].takes {
                    return true;
                }
                let bytes = rounded(slots[slot].bytes());
                let offset = free.get_mut(&bytes).and_then(Vec::pop).unwrap_or_else(|| {
                    arena = usize::next_multiple_of(arena, bytes.min(64)) + bytes;
                    arena - bytes
                });
                slots[slot].home = Home::Arena(offset);
                if let Step::Claim { last, .. } = step {
                    *last = false;
                }
                matches!(step, Step::Claim { .. })
            }
            Step::Release(slot) => match slots[slot].home {
                Home::Arena(offset) => {
                    free.entry(rounded(slots[slot].bytes())).or_default().push(offset);
                    false
                }
                Home::Given { .. } => slots[slot].bytes() > CHEAP_COPY,
                Home::Heap => true,
            },
            _ => true,
        });
        for (slot, state) in slots.iter_mut().zip(states) {
            if let Home::Given { shared } = &mut slot.home {
                *shared = state.shared;
            }
        }
        let work = steps.iter().fold(0, |work: u64, step| work.saturating_add(step.work(&slots)));
        Block { slots, given, arena, steps, results, work, origins: Vec::new() }
    }
}
