//! Buffer assignment: gives every stored node a slot, reusing the memory of arrays that have had their
//! last use.
//!
//! ```text
//! n1 = matmul(x, w)           $2 = new; $2 = matmul $0 $1
//! n2 = tanh(n1)         =>    kernel on $2, in place
//! n3 = matmul(n2, w)          $3 = new; $3 = matmul $2 $1; free $2
//! ```
//!
//! Whether an input, or anything that has been handed to a call, is still referred to elsewhere is
//! known only at run time, so reusing those is left to [`PlanStep::Allocate`] and [`PlanStep::Claim`].

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{ArrayGraph, NodeId};
use crate::plan::{Home, Launch, PlacedArray, PlanBlock, PlanStep, SlotId, Storage};

/// Temporaries up to this many bytes lie in the arena, since allocating one would cost about as much as
/// computing it.
const ARENA_ITEM: usize = 1 << 14;
/// Copying this many bytes is quicker than allocating, so such an array is copied to stay in the arena.
const CHEAP_COPY: usize = 256;

/// A step that still names nodes in place of slots.
pub struct PendingStep {
    pub step: PlanStep<NodeId>,
    pub reads: Vec<NodeId>,
    pub writes: Vec<(NodeId, Backing)>,
}

/// Where a node's memory comes from.
pub enum Backing {
    /// New memory, or that of one of these nodes if this is its last use.
    New(SmallVec<[NodeId; 2]>),
    /// The memory of this node, or a copy of it, which the step updates.
    Claim(NodeId),
    /// The step returns a buffer of its own.
    Returned,
}

impl PendingStep {
    pub fn new(step: PlanStep<NodeId>) -> Self {
        Self { step, reads: Vec::new(), writes: Vec::new() }
    }

    fn claims(&self) -> impl Iterator<Item = NodeId> {
        self.writes
            .iter()
            .filter_map(|write| if let Backing::Claim(id) = write.1 { Some(id) } else { None })
    }

    pub fn mentions(&self) -> impl Iterator<Item = NodeId> {
        self.reads
            .iter()
            .copied()
            .chain(self.claims())
            .chain(self.writes.iter().map(|write| write.0))
    }
}

const FOR_EVER: usize = usize::MAX;
const NEVER: usize = FOR_EVER - 2;

struct Planner<'a> {
    graph: &'a ArrayGraph,
    last_use: Vec<usize>,
    slot_of: Vec<Option<SlotId>>,
    slots: Vec<Storage>,
    states: Vec<SlotState>,
    steps: Vec<PlanStep>,
}

#[derive(Clone, Copy)]
struct SlotState {
    /// The node that it holds, until that is released.
    holds: Option<NodeId>,
    /// Something outside this block may refer to its buffer.
    shared: bool,
    /// It must be able to take over another slot's buffer.
    takes: bool,
}

/// `given` are the nodes of the first slots, each with whether the block may consume it.
pub fn plan_memory(
    graph: &ArrayGraph,
    given: &[(NodeId, bool)],
    tasks: Vec<PendingStep>,
    results: Vec<PlacedArray<NodeId>>,
) -> PlanBlock {
    let mut last_use = vec![NEVER; graph.nodes.len()];
    for (time, task) in tasks.iter().enumerate() {
        task.mentions().for_each(|id| last_use[id.index()] = time);
    }
    let lent = given.iter().filter(|given| !given.1).map(|given| given.0.index());
    lent.chain(results.iter().map(|place| place.slot.index()))
        .for_each(|id| last_use[id] = FOR_EVER);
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
        let slot = planner.add_slot(id, Home::Given { shared: false });
        // An operand that only another branch reads may share its buffer with one that is updated.
        if planner.last_use[id.index()] == NEVER {
            planner.steps.push(PlanStep::Release(slot));
        }
    }
    for (time, task) in tasks.into_iter().enumerate() {
        planner.add_task(time, task);
    }
    results.iter().for_each(|place| planner.last_use[place.slot.index()] = FOR_EVER - 1);
    given
        .iter()
        .filter(|given| !given.1)
        .for_each(|given| planner.last_use[given.0.index()] = FOR_EVER);
    let results = planner.resolve(results, FOR_EVER - 1, true);
    planner.finish(given.len(), results)
}

impl Planner<'_> {
    fn add_slot(&mut self, id: NodeId, home: Home) -> SlotId {
        let node = &self.graph[id];
        self.slots.push(Storage { dtype: node.dtype, length: node.elements(), home });
        self.states.push(SlotState { holds: Some(id), shared: false, takes: false });
        *self.slot_of[id.index()].insert(self.slots.len() - 1)
    }

    /// The slot of `id`. Only an empty array has none yet, since no step writes one.
    fn slot(&mut self, id: NodeId) -> SlotId {
        self.slot_of[id.index()].unwrap_or_else(|| {
            let slot = self.add_slot(id, Home::Heap);
            self.steps.push(PlanStep::Allocate { slot, reuse: None });
            slot
        })
    }

    /// Gives places their slots. If they are `shared`, the last mention of a spent node may move it out.
    fn resolve(
        &mut self,
        places: Vec<PlacedArray<NodeId>>,
        time: usize,
        shared: bool,
    ) -> Vec<PlacedArray> {
        let mut resolved = Vec::with_capacity(places.len());
        for PlacedArray { slot: id, offset, ty, sizes, strides, dense, .. } in
            places.into_iter().rev()
        {
            let slot = self.slot(id);
            let state = &mut self.states[slot];
            state.shared |= shared;
            let last = shared && self.last_use[id.index()] == time && state.holds.take().is_some();
            resolved.push(PlacedArray { slot, offset, ty, sizes, strides, dense, last });
        }
        resolved.reverse();
        resolved
    }

    fn slots(&mut self, ids: Vec<NodeId>) -> Vec<SlotId> {
        ids.into_iter().map(|id| self.slot(id)).collect()
    }

    fn launch(&mut self, Launch { kernel, grid, arguments, calls, .. }: Launch<NodeId>) -> Launch {
        Launch { kernel, grid, arguments: self.slots(arguments), calls, units_per_row: None }
    }

    /// Whether it is certain that nothing else refers to the slot's buffer.
    fn is_private(&self, slot: SlotId) -> bool {
        self.slots[slot].home == Home::Heap && !self.states[slot].shared
    }

    /// The slot of `id`, if this is its last use and nothing has taken it over.
    fn spent(&self, id: NodeId, time: usize) -> Option<SlotId> {
        self.slot_of[id.index()].filter(|&slot| {
            self.last_use[id.index()] == time && self.states[slot].holds == Some(id)
        })
    }

    fn add_task(&mut self, time: usize, task: PendingStep) {
        // The slots that this task writes. No two of its results may share one.
        let mut taken: SmallVec<[SlotId; 4]> =
            task.writes.iter().filter_map(|write| self.slot_of[write.0.index()]).collect();
        for (id, source) in &task.writes {
            if self.slot_of[id.index()].is_some() {
                continue;
            }
            let spent = match source {
                Backing::New(candidates) => {
                    let free = candidates
                        .iter()
                        .filter_map(|&x| self.spent(x, time))
                        .filter(|slot| !taken.contains(slot));
                    free.min_by_key(|&slot| !self.is_private(slot))
                }
                Backing::Claim(from) => self
                    .spent(*from, time)
                    .filter(|slot| !taken.contains(slot) && !task.reads.contains(from)),
                Backing::Returned => None,
            };
            taken.extend(spent);
            if let Some(slot) = spent.filter(|&slot| self.is_private(slot)) {
                self.slot_of[id.index()] = Some(slot);
                self.states[slot].holds = Some(*id);
                continue;
            }
            let slot = self.add_slot(*id, Home::Heap);
            taken.push(slot);
            match source {
                Backing::New(_) => self.steps.push(PlanStep::Allocate { slot, reuse: spent }),
                Backing::Claim(from) => {
                    let from = self.slot(*from);
                    self.states[slot].takes =
                        spent.is_some() && self.slots[slot].bytes() > CHEAP_COPY;
                    self.steps.push(PlanStep::Claim { slot, from, last: spent.is_some() });
                }
                Backing::Returned => self.states[slot].shared = true,
            }
        }
        let mentions: Vec<NodeId> = task.mentions().collect();
        let step = match task.step {
            PlanStep::Launch(launch) => PlanStep::Launch(self.launch(launch)),
            PlanStep::Call { call, operands, results } => {
                let operands = self.resolve(operands, time, !call.is_library());
                PlanStep::Call { call, operands, results: self.slots(results) }
            }
            _ => unreachable!("only this pass and later ones make such steps"),
        };
        self.steps.push(step);
        for id in mentions {
            if let Some(slot) = self.spent(id, time) {
                self.states[slot].holds = None;
                self.steps.push(PlanStep::Release(slot));
            }
        }
    }

    /// Moves small private slots to the arena, and drops the steps that they no longer need.
    fn finish(self, given: usize, results: Vec<PlacedArray>) -> PlanBlock {
        let Self { mut slots, states, mut steps, .. } = self;
        let mut arena = 0;
        let mut free: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
        let rounded = |bytes: usize| bytes.next_power_of_two().max(16);
        steps.retain_mut(|step| match *step {
            PlanStep::Allocate { slot, .. } | PlanStep::Claim { slot, .. } => {
                if slots[slot].bytes() > ARENA_ITEM || states[slot].shared || states[slot].takes {
                    return true;
                }
                let bytes = rounded(slots[slot].bytes());
                let offset = free.get_mut(&bytes).and_then(Vec::pop).unwrap_or_else(|| {
                    arena = usize::next_multiple_of(arena, bytes.min(64)) + bytes;
                    arena - bytes
                });
                slots[slot].home = Home::Arena(offset);
                if let PlanStep::Claim { last, .. } = step {
                    *last = false;
                }
                matches!(step, PlanStep::Claim { .. })
            }
            PlanStep::Release(slot) => match slots[slot].home {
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
        PlanBlock { slots, given, arena, steps, results, work, origins: Vec::new() }
    }
}
