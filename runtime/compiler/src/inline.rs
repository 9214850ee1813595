//! Producer fusion, or inlining: decides which nodes are stored, and computes the rest where they are
//! used. Each stored node gets a *stage*, the scalar code for one of its elements.
//!
//! ```text
//! n1 = exp(x)
//! n2 = sum(n1 * w, axis=1)    =>    stage n2[i] = sum over j of exp(x[i,j]) * w[j]
//! n3 = log(n2) + 1                  stage n3[i] = log(n2[i]) + 1
//! ```
//!
//! One sweep from the last node to the first meets each node after all of its uses, so it knows
//! how often inlining would compute it. A second sweep writes the code. Only cheap nodes are ever
//! computed twice, which keeps the output linear in the graph's size.

use ferrax_ir::scalar::Reg;
use ferrax_ir::{Combine, Result, stop};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::fold::Folder;
use crate::graph::{ArrayGraph, MovingWindow, NodeId, NodeOp, ScatterSpec};
use crate::kernel::{Address, Inst};
use crate::linear::Linear;
use crate::pieces::{Seams, piece_at};
use crate::stage::{Axes, ComputeStage, MOST_WAITING, POSITION, SHORT, cost};

/// A stage takes no more nodes than this, so that two of the longest still fit in a group.
const STAGE_NODES: usize = 400;
/// A node is inlined in at most this many places: enough for a stencil in three dimensions.
const MOST_USES: usize = 32;
/// Reading through a pad or a concatenation repeats no work. This many reads serve a 3 by 3 stencil
/// in each of its nine regions.
const MOST_PIECE_READS: usize = 96;
/// The most that a broadcast operand is taken to cost. A dearer one will be hoisted or stored.
const BROADCAST_COST: u64 = 2;
/// What costs this much is always cheaper to store than to compute twice.
const DEAR: u64 = 12;

/// One node's value at one index in one stage.
struct Use {
    stage: usize,
    index: usize,
    /// Whether it is read from memory, and not computed from `operands`.
    loaded: bool,
    operands: SmallVec<[usize; 3]>,
    reg: Reg,
}

/// A stage whose code is not yet written.
struct Draft {
    stage: ComputeStage,
    /// Where it writes, before any computed index.
    position: Linear,
    roots: SmallVec<[usize; 1]>,
    nodes: usize,
    /// The large temporaries that it reads.
    waiting: usize,
}

/// What it takes to compute one element of a node, if all that lies between it and stored nodes is
/// inlined.
#[derive(Clone, Copy, Default)]
struct Cone {
    cost: u64,
    /// The elements of the largest array read.
    footprint: usize,
}

struct StageInliner<'a> {
    graph: &'a ArrayGraph,
    seams: Seams,
    drafts: Vec<Draft>,
    uses: Vec<Use>,
    uses_of: Vec<SmallVec<[usize; 2]>>,
    known_uses: FxHashMap<(NodeId, usize, usize), usize>,
    /// Indices in terms of a stage's axes. The first is that of a scalar.
    indices: Vec<Vec<Linear>>,
    known_indices: FxHashMap<Vec<Linear>, usize>,
}

/// Returns the stages in the order of their nodes.
pub fn inline(graph: &mut ArrayGraph, live: &[u32]) -> Result<Vec<ComputeStage>> {
    let (seams, graph) = (Seams::find(graph, live), &*graph);
    let mut inliner = StageInliner {
        graph,
        seams,
        drafts: Vec::new(),
        uses: Vec::new(),
        uses_of: vec![SmallVec::new(); graph.nodes.len()],
        known_uses: FxHashMap::default(),
        indices: Vec::new(),
        known_indices: FxHashMap::default(),
    };
    inliner.intern(Vec::new());
    let ids = || ArrayGraph::live(live);
    let mut cones = vec![Cone::default(); graph.nodes.len()];
    let mut updated = vec![false; graph.nodes.len()];
    let is_residual = residuals(graph, live);
    for id in ids() {
        cones[id.index()] = cone(graph, id, &cones, &is_residual);
        if let NodeOp::Scatter(_) = graph[id].op {
            updated[graph[id].operands[0].index()] = true;
        }
    }
    for id in ids().rev() {
        stop::tick()?;
        let node = &graph[id];
        // A small part of an array that a scatter updates is copied out first. If it were read later,
        // the scatter could not overwrite the array.
        let precedes_update = matches!(node.op, NodeOp::View(_) | NodeOp::Gather(_))
            && updated[node.operands[0].index()]
            && graph[node.operands[0]].elements() > (2 * node.elements()).max(16)
            && !inliner.uses_of[id.index()].is_empty();
        if graph.is_stored(id) || precedes_update || !inliner.pays_to_inline(id, cones[id.index()])
        {
            inliner.start_stages(id);
        } else {
            for at in 0..inliner.uses_of[id.index()].len() {
                inliner.expand(id, inliner.uses_of[id.index()][at]);
            }
        }
    }
    ids().try_for_each(|id| stop::tick().map(|()| inliner.write(id)))?;
    let drafts = std::mem::take(&mut inliner.drafts);
    drafts.into_iter().rev().map(|draft| stop::tick().map(|()| inliner.finish(draft))).collect()
}

/// Which large nodes are needed both before and after some call, as by a network's forward and backward
/// passes. Such uses share no stage. What is not stored is needed whenever its users are.
fn residuals(graph: &ArrayGraph, live: &[u32]) -> Vec<bool> {
    // The least and the most calls that follow a use.
    let (mut calls, mut spans) = (0, vec![(usize::MAX, 0); graph.nodes.len()]);
    for id in ArrayGraph::live(live).rev() {
        calls += usize::from(graph[id].op == NodeOp::Call);
        let own = if graph.is_stored(id) { (calls, calls) } else { spans[id.index()] };
        for x in &graph[id].operands {
            let span = &mut spans[x.index()];
            *span = (span.0.min(own.0), span.1.max(own.1));
        }
    }
    let nodes = graph.nodes.iter().zip(spans);
    nodes.map(|(node, span)| span.0 < span.1 && node.is_large_temporary()).collect()
}

fn cone(graph: &ArrayGraph, id: NodeId, cones: &[Cone], is_residual: &[bool]) -> Cone {
    let node = &graph[id];
    if graph.is_stored(id) || matches!(node.op, NodeOp::Assemble(_)) {
        return Cone { cost: 1, footprint: node.elements() };
    }
    let mut cone = Cone::default();
    for (at, &x) in node.operands.iter().enumerate() {
        let mut operand = cones[x.index()];
        // It will be stored, so what is cheap to compute from it need not be.
        if is_residual[x.index()]
            && operand.cost >= DEAR
            && operand.footprint >= graph[x].elements()
        {
            operand.cost = 1;
        }
        cone.footprint = cone.footprint.max(operand.footprint);
        let broadcast = graph[x].elements() < node.elements();
        if !node.operands[..at].contains(&x) {
            cone.cost = cone.cost.saturating_add(if broadcast {
                operand.cost.min(BROADCAST_COST)
            } else {
                operand.cost
            });
        }
    }
    cone.cost = cone.cost.saturating_add(match &node.op {
        NodeOp::Scalar(inst) => cost(inst, node.dtype),
        NodeOp::View(_) => 0,
        _ => 2,
    });
    cone
}

impl StageInliner<'_> {
    fn intern(&mut self, index: Vec<Linear>) -> usize {
        *self.known_indices.entry(index).or_insert_with_key(|index| {
            self.indices.push(index.clone());
            self.indices.len() - 1
        })
    }

    fn add_use(&mut self, id: NodeId, stage: usize, index: usize) -> usize {
        self.uses.push(Use { stage, index, loaded: true, operands: SmallVec::new(), reg: Reg(0) });
        self.uses_of[id.index()].push(self.uses.len() - 1);
        self.uses.len() - 1
    }

    /// The use of `id` at this index in this stage, which is added unless there is one.
    fn request(&mut self, id: NodeId, stage: usize, index: usize) -> usize {
        let index = if self.graph[id].sizes.is_empty() { 0 } else { index };
        let next = self.uses.len();
        let found = *self.known_uses.entry((id, stage, index)).or_insert(next);
        if found == next { self.add_use(id, stage, index) } else { found }
    }

    /// How many times a use is computed in all. Inner loops that it does not vary with do not count,
    /// since it is hoisted out of them, and neither do such short axes, which are unrolled.
    fn evaluations(&self, used: &Use) -> u128 {
        let stage = &self.drafts[used.stage].stage;
        let terms = self.indices[used.index].iter().flat_map(|linear| &linear.terms);
        let varies: Axes = terms.fold(0, |axes, term| axes | 1 << term.0.0);
        let with_role =
            |role| (0..stage.rank()).rev().filter(move |axis| stage.reduced >> axis & 1 == role);
        let loops = with_role(1).chain(with_role(0)).skip_while(|axis| varies >> axis & 1 == 0);
        let repeated = loops.filter(|&axis| varies >> axis & 1 == 1 || stage.sizes[axis] > SHORT);
        // A scatter's ordered axes have no vectors. With some hundreds of windows, that outweighs the
        // launch of a kernel that has them.
        let is_serial = varies != 0
            && varies >> stage.ordered == 0
            && stage.points(0) / stage.points(stage.ordered) >= 256;
        repeated.map(|axis| stage.sizes[axis] as u128).product::<u128>()
            * if is_serial { stage.lanes as u128 } else { 1 }
    }

    fn pays_to_inline(&self, id: NodeId, cone: Cone) -> bool {
        let node = &self.graph[id];
        if matches!(node.op, NodeOp::View(_) | NodeOp::Iota) || self.graph.bits(id).is_some() {
            return true;
        }
        let uses = || self.uses_of[id.index()].iter().map(|&used| &self.uses[used]);
        let is_full = |draft: &Draft| {
            draft.nodes >= STAGE_NODES || draft.waiting >= MOST_WAITING && node.is_large_temporary()
        };
        let most =
            if matches!(node.op, NodeOp::Assemble(_)) { MOST_PIECE_READS } else { MOST_USES };
        if uses().len() > most || uses().any(|used| is_full(&self.drafts[used.stage])) {
            return false;
        }
        if let NodeOp::Assemble(_) = node.op {
            return uses().all(|used| self.piece(id, used).is_some());
        }
        let elements = node.elements() as u128;
        let evaluations: u128 = uses().map(|used| self.evaluations(used)).sum();
        // The price of storing an element, in additions. It rises once the array leaves the cache, and
        // is forbidding if the array dwarfs what it is made from, as an outer product does.
        let storing = match node.elements() {
            small if small < self.graph.target.cached_elements() / 2 => 3,
            large if large / 16 < cone.footprint => 8,
            _ => 100,
        };
        let cost = u128::from(cone.cost.min(1 << 20));
        cost * evaluations <= (cost + storing) * elements + evaluations
    }

    fn piece(&self, id: NodeId, used: &Use) -> Option<(NodeId, Vec<Linear>)> {
        piece_at(self.graph, id, &self.indices[used.index], &self.drafts[used.stage].stage.sizes)
    }

    /// Inlines one use of `id`, which adds uses of its operands.
    fn expand(&mut self, id: NodeId, used: usize) {
        let node = &self.graph[id];
        let Use { stage, mut index, .. } = self.uses[used];
        let mut operands = &node.operands[..];
        let only;
        match &node.op {
            NodeOp::View(map) => {
                index =
                    self.intern(map.iter().map(|at| at.substitute(&self.indices[index])).collect())
            }
            NodeOp::Gather(_) => operands = &operands[1..],
            NodeOp::Assemble(_) => {
                let (piece, within) =
                    self.piece(id, &self.uses[used]).expect("an inlined read is in one piece");
                only = [piece];
                (operands, index) = (&only, self.intern(within));
            }
            _ => {}
        }
        self.drafts[stage].nodes += usize::from(!operands.is_empty());
        self.uses[used].loaded = false;
        self.uses[used].operands =
            operands.iter().map(|&x| self.request(x, stage, index)).collect();
    }

    /// Starts a stage over `sizes`, less its unit axes, and returns it with the index of its points.
    fn start(&mut self, id: NodeId, sizes: &[usize], position: &Linear) -> (usize, usize) {
        let mut stage_sizes = SmallVec::new();
        let mut index = Vec::with_capacity(sizes.len());
        for &size in sizes {
            index.push(Linear::axis(stage_sizes.len(), size));
            stage_sizes.extend((size > 1).then_some(size));
        }
        let (stage, position) = (
            ComputeStage::new(id, stage_sizes, self.graph.target.lanes),
            position.substitute(&index),
        );
        self.drafts.push(Draft { stage, position, roots: SmallVec::new(), nodes: 0, waiting: 0 });
        (self.drafts.len() - 1, self.intern(index))
    }

    /// Starts the stages that write `source` to `position` in node `id`: one for each of its regions.
    fn start_copy(&mut self, id: NodeId, source: NodeId, position: &Linear) -> Vec<(usize, usize)> {
        let is_cut = source == id || !self.graph.is_stored(source);
        let Some(regions) = self.seams.regions(self.graph, source).filter(|_| is_cut) else {
            return vec![self.start(id, &self.graph[source].sizes, position)];
        };
        let start = |region: Vec<std::ops::Range<usize>>| {
            let sizes: Vec<usize> = region.iter().map(ExactSizeIterator::len).collect();
            let (stage, index) = self.start(id, &sizes, &Linear::default());
            let mut index = self.indices[index].clone();
            index.iter_mut().zip(region).for_each(|(at, range)| at.offset = range.start as i64);
            self.drafts[stage].position = position.substitute(&index);
            self.drafts[stage].stage.whole = false;
            (stage, self.intern(index))
        };
        regions.into_iter().map(start).collect()
    }

    fn start_stages(&mut self, id: NodeId) {
        let graph = self.graph;
        let node = &graph[id];
        if node.is_large_temporary() {
            let mut readers: Vec<usize> =
                self.uses_of[id.index()].iter().map(|&used| self.uses[used].stage).collect();
            readers.sort_unstable();
            readers.dedup();
            readers.into_iter().for_each(|stage| self.drafts[stage].waiting += 1);
        }
        let long = |sizes: &[usize]| sizes.iter().filter(|&&size| size > 1).count();
        match &node.op {
            NodeOp::Memory | NodeOp::Call => {}
            NodeOp::Reduce { axes, combine } => {
                let sizes = &graph[node.operands[0]].sizes;
                let mut kept = Linear::identity(sizes);
                axes.iter().rev().for_each(|&axis| drop(kept.remove(axis)));
                let (stage, index) = self.start(id, sizes, &Linear::position(&node.sizes, &kept));
                let root = self.request(node.operands[0], stage, index);
                let draft = &mut self.drafts[stage];
                draft.stage.reduced =
                    axes.iter().fold(0, |set, &axis| set | 1 << long(&sizes[..axis]));
                draft.stage.combine = Some(*combine);
                draft.roots.push(root);
            }
            NodeOp::Assemble(positions) => {
                for (&piece, position) in node.operands.iter().zip(positions.iter()).rev() {
                    for (stage, index) in self.start_copy(id, piece, position) {
                        let root = self.request(piece, stage, index);
                        self.drafts[stage].stage.whole &= positions.len() == 1;
                        self.drafts[stage].roots.push(root);
                    }
                }
            }
            NodeOp::Scatter(scatter) => {
                let (stage, index) = self.start(id, &scatter.sizes, &scatter.window.position);
                let roots =
                    node.operands[1..].iter().map(|&x| self.request(x, stage, index)).collect();
                let draft = &mut self.drafts[stage];
                draft.stage.ordered = long(&scatter.sizes[..scatter.ordered]);
                draft.stage.is_batched = scatter.is_batched;
                (draft.stage.claims, draft.stage.whole, draft.roots) =
                    (Some(node.operands[0]), false, roots);
            }
            NodeOp::Scalar(_) | NodeOp::Iota | NodeOp::View(_) | NodeOp::Gather(_) => {
                for (stage, index) in self.start_copy(id, id, &Linear::dense(&node.sizes)) {
                    let root = self.add_use(id, stage, index);
                    self.drafts[stage].roots.push(root);
                    self.expand(id, root);
                }
            }
        }
    }

    fn write(&mut self, id: NodeId) {
        let node = &self.graph[id];
        for &at in &self.uses_of[id.index()] {
            let used = &self.uses[at];
            let index = &self.indices[used.index];
            let operands: SmallVec<[Reg; 3]> =
                used.operands.iter().map(|&x| self.uses[x].reg).collect();
            let inst = match &node.op {
                _ if used.loaded => {
                    Inst::Load(Linear::position(&node.sizes, index).within(id.buffer()))
                }
                NodeOp::Scalar(inst) => inst.map(|x| operands[x.0 as usize]),
                NodeOp::Iota => Inst::Load(index[0].clone().within(POSITION)),
                NodeOp::Gather(window) => Inst::Load(shifted(
                    window.position.substitute(index),
                    window,
                    &operands,
                    node.operands[0],
                )),
                _ => {
                    self.uses[at].reg = operands[0];
                    continue;
                }
            };
            self.uses[at].reg = self.drafts[used.stage].stage.body.push(inst, node.dtype);
        }
    }

    fn finish(&self, Draft { mut stage, position, roots, .. }: Draft) -> ComputeStage {
        let roots: SmallVec<[Reg; 4]> = roots.iter().map(|&root| self.uses[root].reg).collect();
        match &self.graph[stage.node].op {
            NodeOp::Scatter(scatter) => write_update(&mut stage, scatter, position, &roots),
            _ => stage.writes.push((position.within(stage.node.buffer()), roots[0])),
        }
        stage.measure();
        stage
    }
}

fn shifted(mut position: Linear, window: &MovingWindow, indices: &[Reg], node: NodeId) -> Address {
    indices
        .iter()
        .zip(&window.strides)
        .for_each(|(&index, &stride)| position.add_term(index, stride));
    position.within(node.buffer())
}

/// A window that does not fit has been clamped, and writes back what was there.
fn write_update(stage: &mut ComputeStage, scatter: &ScatterSpec, position: Linear, roots: &[Reg]) {
    let (fits, (indices, updates)) = (roots[0], roots[1..].split_at(scatter.window.strides.len()));
    let first = shifted(position, &scatter.window, indices, stage.node);
    let body = &mut stage.body;
    let dtype = body.dtype(updates[0]);
    let at = |part: usize| Address { offset: first.offset + part as i64, ..first.clone() };
    let old: Vec<Reg> =
        (0..updates.len()).map(|part| body.push(Inst::Load(at(part)), dtype)).collect();
    let new = match scatter.combine {
        None => updates.into(),
        Some(Combine::Mul) => body.product(&old, updates),
        Some(combine) => {
            old.iter().zip(updates).map(|(&x, &y)| body.combine(combine, x, y)).collect()
        }
    };
    for part in 0..updates.len() {
        stage.writes.push((at(part), body.pure(Inst::Select(fits, new[part], old[part]), dtype)));
    }
}
