//! Loop fusion: gathers stages into *groups*, each of which becomes one kernel, and puts the groups
//! and the calls, together called *units*, in order.
//!
//! Stages over one domain that read each other point by point share a loop *nest*. Nests that read
//! each other only within a row share the loop over rows. Small nests just share a kernel.
//!
//! ```text
//! stage m[i]   = max over j of x[i,j]          for i:
//! stage e[i,j] = exp(x[i,j] - m[i])      =>      nest over j: m
//! stage s[i]   = sum over j of e[i,j]            nest over j: e, s
//! stage y[i,j] = e[i,j] / s[i]                   nest over j: y
//! ```

use ferrax_ir::{Result, Target, stop};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{ArrayGraph, NodeId};
use crate::kernel::{Address, BufferId};
use crate::linear::stride;
use crate::memory::PendingStep;
use crate::pieces::reach;
use crate::stage::{Axes, ComputeStage, MOST_WAITING};

/// A stage with less work than this gains nothing from threads, so it may share any small kernel.
const SMALL_WORK: u64 = 1 << 15;
/// The most instructions in a group's stages. A longer kernel spills registers and compiles slowly.
const GROUP_LENGTH: usize = 800;
/// A stage is offered to no more groups than this, which keeps the pass linear.
const MOST_TRIED: usize = 8;

#[derive(Default)]
pub struct Group {
    pub nests: Vec<Vec<ComputeStage>>,
    /// How many leading axes can count rows: all stages have them, and read only their own row.
    aligned: usize,
    small: bool,
    length: usize,
    /// The nest, and the position in it, of the last stage to write each node.
    produced: FxHashMap<BufferId, (usize, usize)>,
}

pub enum Unit {
    Group(Group),
    Task(Box<PendingStep>),
}

/// What is to be put in order.
pub enum Work {
    Stage(Box<ComputeStage>),
    Task(Box<PendingStep>),
    Barrier(NodeId),
}

pub fn reduced(nest: &[ComputeStage]) -> Axes {
    nest.iter().map(|stage| stage.reduced).find(|&axes| axes != 0).unwrap_or(0)
}

fn leading_kept(stage: &ComputeStage) -> usize {
    (stage.reduced.trailing_zeros() as usize).min(stage.rank())
}

/// How many leading axes, at `most`, can count rows, if each row of `reader` must find at `address`
/// only what the same row of `writer` wrote.
fn rows_kept_apart(
    writer: &ComputeStage,
    reader: &ComputeStage,
    address: &Address,
    most: usize,
) -> usize {
    if !writer.whole || address.terms.iter().any(|term| term.0.0 as usize >= reader.rank()) {
        return 0;
    }
    let row_stride = |axis| stride(&writer.target().terms, axis);
    let alike =
        (0..most).take_while(|&axis| stride(&address.terms, axis) == row_stride(axis)).count();
    let stays_inside = |rows: usize| {
        let inner =
            &address.terms[address.terms.partition_point(|term| (term.0.0 as usize) < rows)..];
        let (least, most) = reach(address.offset, inner, &reader.sizes);
        least >= 0 && most < row_stride(rows - 1)
    };
    (1..=alike).rev().find(|&rows| stays_inside(rows)).unwrap_or(0)
}

impl Group {
    pub fn new(stage: ComputeStage) -> Self {
        let mut group = Self { small: true, ..Self::default() };
        group.add(false, leading_kept(&stage), stage);
        group
    }

    pub fn stages(&self) -> impl Iterator<Item = &ComputeStage> + Clone {
        self.nests.iter().flatten()
    }

    /// How many leading axes are looped over once, around all the nests.
    pub fn rows(&self) -> usize {
        if self.small || self.nests.len() == 1 { 0 } else { self.aligned }
    }

    pub fn add(&mut self, to_last_nest: bool, aligned: usize, stage: ComputeStage) {
        if !to_last_nest {
            self.nests.push(Vec::new());
        }
        let nest = self.nests.len() - 1;
        self.aligned = aligned;
        self.small &= stage.work(0) <= SMALL_WORK;
        self.length += stage.body.code.len() + 1;
        self.produced.insert(stage.node.buffer(), (nest, self.nests[nest].len()));
        self.nests[nest].push(stage);
    }

    /// Splits off the narrow nests at the start and the end. A nest that computes one number for each
    /// row cannot use vectors inside the loop over rows, which pays only between two wide nests.
    fn without_narrow_ends(mut self) -> impl Iterator<Item = Self> {
        let rows = self.rows();
        let is_wide = |nest: &Vec<ComputeStage>| rows == 0 || nest[0].points(rows) >= nest[0].lanes;
        let after =
            self.nests.split_off(self.nests.iter().rposition(is_wide).map_or(0, |last| last + 1));
        let before: Vec<_> =
            self.nests.drain(..self.nests.iter().position(is_wide).unwrap_or(0)).collect();
        let alone = |nest| Self { nests: vec![nest], ..Self::default() };
        before.into_iter().map(alone).chain([self]).chain(after.into_iter().map(alone))
    }

    /// `None` if `stage` should stay out. Otherwise whether it joins the last nest, and the new value of
    /// `aligned`.
    fn admits(&self, stage: &ComputeStage, target: &Target) -> Option<(bool, usize)> {
        let last = self.nests.last()?;
        if stage.claims.or(last[0].claims).is_some()
            || self.length + stage.body.code.len() > GROUP_LENGTH
        {
            return None;
        }
        let same_sizes = last[0].sizes.iter().zip(&stage.sizes).take_while(|(a, b)| a == b).count();
        let mut aligned = self.aligned.min(same_sizes).min(leading_kept(stage));
        let mut pointwise = last[0].sizes == stage.sizes
            && (stage.reduced == 0 || [0, stage.reduced].contains(&reduced(last)));
        // Stages whose vectors would run along different axes share a nest only if one reads the other.
        pointwise = pointwise
            && (stage.rank() < 2
                || stage.reduced == last[0].reduced
                || stage.best_axis() == last[0].best_axis()
                || stage.loads().any(|address| self.produced.contains_key(&address.buffer)));
        for address in stage.loads() {
            if let Some(&(nest, at)) = self.produced.get(&address.buffer) {
                let writer = &self.nests[nest][at];
                aligned = rows_kept_apart(writer, stage, address, aligned);
                pointwise &= nest + 1 < self.nests.len()
                    || writer.whole && writer.combine.is_none() && address == writer.target();
            }
        }
        let joins = self.small && stage.work(0) <= SMALL_WORK
            || pointwise && self.nests.len() == 1
            || aligned > 0 && self.pays_by_rows(stage, aligned, target);
        joins.then_some((pointwise, aligned))
    }

    fn pays_by_rows(&self, stage: &ComputeStage, rows: usize, target: &Target) -> bool {
        let stages = || self.stages().chain([stage]);
        let points: usize = stages().map(|stage| stage.points(rows)).sum();
        let widest = stages().map(|stage| stage.points(rows)).max().unwrap_or(0);
        let (wide, narrow): (Vec<_>, Vec<_>) =
            stages().partition(|stage| stage.points(rows) >= stage.lanes);
        // A row must fill a vector and stay in the cache, and threads need a few rows. Narrow stages
        // lose their vectors, so they must be cheap beside a row; no wide one may want them across rows.
        widest >= stage.lanes
            && points <= target.cached_elements()
            && stage.points(0) / stage.points(rows) >= 4
            && narrow.iter().map(|stage| stage.work(rows)).sum::<u64>() <= 32 + widest as u64 / 2
            && wide.iter().all(|stage| stage.best_axis().is_some_and(|axis| axis >= rows))
    }
}

struct OrderedUnit {
    unit: Unit,
    /// Units run in order of their turns.
    turn: usize,
    /// Whether it can still be moved to a later turn, because nothing reads its results yet.
    open: bool,
    /// The large temporaries that it reads from other units.
    waiting: usize,
}

struct Grouper<'a> {
    graph: &'a ArrayGraph,
    entries: Vec<OrderedUnit>,
    turns: usize,
    writers: Vec<SmallVec<[usize; 1]>>,
    readers: Vec<SmallVec<[usize; 2]>>,
    last_small: Option<usize>,
    /// Scatters are put off until they are needed, so that earlier values are read before they are
    /// overwritten and need not be copied.
    waiting: FxHashMap<NodeId, ComputeStage>,
    /// The last turn before each barrier.
    barriers: FxHashMap<NodeId, usize>,
}

/// `work` is in an order in which it could run.
pub fn group(graph: &ArrayGraph, work: impl Iterator<Item = Work>) -> Result<Vec<Unit>> {
    let mut grouper = Grouper {
        graph,
        entries: Vec::new(),
        turns: 0,
        writers: vec![SmallVec::new(); graph.nodes.len()],
        readers: vec![SmallVec::new(); graph.nodes.len()],
        last_small: None,
        waiting: FxHashMap::default(),
        barriers: FxHashMap::default(),
    };
    for work in work {
        stop::tick()?;
        match work {
            Work::Task(task) => grouper.add_task(task),
            Work::Barrier(id) => grouper.add_barrier(id),
            Work::Stage(stage) => {
                let reads = reads(&stage);
                grouper.resume(&reads);
                if can_wait(graph, &stage, &reads) {
                    grouper.waiting.insert(stage.node, *stage);
                } else {
                    grouper.add_stage(*stage, &reads);
                }
            }
        }
    }
    let mut rest: Vec<NodeId> = grouper.waiting.keys().copied().collect();
    rest.sort();
    grouper.resume(&rest);
    grouper.entries.sort_by_key(|entry| entry.turn);
    let mut units = Vec::new();
    for entry in grouper.entries {
        match entry.unit {
            Unit::Group(group) => units.extend(group.without_narrow_ends().map(Unit::Group)),
            task => units.push(task),
        }
    }
    Ok(units)
}

fn reads(stage: &ComputeStage) -> SmallVec<[NodeId; 8]> {
    stage
        .loads()
        .map(|address| address.buffer.node())
        .filter(|&id| id != stage.node)
        .chain(stage.claims)
        .collect()
}

/// Whether `stage` is a scatter that can be put off. It cannot if that would keep temporaries alive that
/// are larger than the copy which it may spare.
fn can_wait(graph: &ArrayGraph, stage: &ComputeStage, reads: &[NodeId]) -> bool {
    let is_larger = |&id: &NodeId| {
        graph[id].is_large_temporary() && graph[id].elements() > graph[stage.node].elements()
    };
    stage.claims.is_some() && !reads.iter().any(is_larger)
}

impl Grouper<'_> {
    /// Adds the scatters that write any of `needed`, if they have been put off.
    fn resume(&mut self, needed: &[NodeId]) {
        for id in needed {
            if let Some(stage) = self.waiting.remove(id) {
                let reads = reads(&stage);
                self.add_stage(stage, &reads);
            }
        }
    }

    /// Fixes the turns of the units that read `id`, so that it can be overwritten or freed after them.
    fn close_readers(&mut self, id: NodeId) {
        self.readers[id.index()].drain(..).for_each(|reader| self.entries[reader].open = false);
    }

    fn push(&mut self, unit: Unit) -> usize {
        self.turns += 1;
        self.entries.push(OrderedUnit { unit, turn: self.turns, open: true, waiting: 0 });
        self.entries.len() - 1
    }

    fn record(&mut self, entry: usize, reads: &[NodeId], writes: impl IntoIterator<Item = NodeId>) {
        for id in reads {
            let seen = [self.readers[id.index()].last(), self.writers[id.index()].last()]
                .contains(&Some(&entry));
            self.entries[entry].waiting +=
                usize::from(!seen && self.graph[*id].is_large_temporary());
            for &writer in &self.writers[id.index()] {
                self.entries[writer].open &= writer == entry;
            }
            note(&mut self.readers[id.index()], entry);
        }
        writes.into_iter().for_each(|id| note(&mut self.writers[id.index()], entry));
    }

    fn add_task(&mut self, task: Box<PendingStep>) {
        let reads: Vec<NodeId> = task.mentions().collect();
        self.resume(&reads);
        reads.iter().for_each(|&id| self.close_readers(id));
        let writes: Vec<NodeId> = task.writes.iter().map(|write| write.0).collect();
        let entry = self.push(Unit::Task(task));
        self.record(entry, &reads, writes);
    }

    /// What the barrier waits for can no longer be put off, and so comes before what waits for it.
    fn add_barrier(&mut self, id: NodeId) {
        let awaited = &self.graph[id].operands;
        self.resume(awaited);
        for &writer in awaited.iter().flat_map(|x| &self.writers[x.index()]) {
            self.entries[writer].open = false;
        }
        self.barriers.insert(id, self.turns);
    }

    fn add_stage(&mut self, stage: ComputeStage, reads: &[NodeId]) {
        stage.claims.into_iter().for_each(|claimed| self.close_readers(claimed));
        let writers = reads.iter().flat_map(|id| &self.writers[id.index()]).copied();
        let latest = writers.clone().max_by_key(|&entry| self.entries[entry].turn);
        let ready = latest.map_or(0, |entry| self.entries[entry].turn);
        // Sharing a pass over an input pays only if the input is about as large as the stage.
        let is_wide = |id: &&NodeId| self.graph[**id].elements() * 4 >= stage.points(0);
        let siblings =
            reads.iter().filter(is_wide).filter_map(|id| self.readers[id.index()].last());
        let others = siblings
            .chain(self.writers[stage.node.index()].last())
            .chain(&self.last_small)
            .copied();
        // An array that leaves the cache is not computed early for the sake of fusion.
        let is_cached =
            self.graph[stage.node].elements() <= self.graph.target.cached_elements() / 2;
        let barrier = self.graph.barrier_before(stage.node).map_or(0, |id| self.barriers[&id]);
        let mut tried = SmallVec::<[usize; 8]>::new();
        let mut candidates = latest.into_iter().chain(writers).chain(others).filter(|&entry| {
            let OrderedUnit { turn, open, waiting, .. } = self.entries[entry];
            let in_time =
                if turn < ready { open && waiting < MOST_WAITING } else { open || is_cached };
            let is_new =
                in_time && turn > barrier && tried.len() < MOST_TRIED && !tried.contains(&entry);
            tried.extend(is_new.then_some(entry));
            is_new
        });
        let found = candidates.find_map(|entry| match &self.entries[entry].unit {
            Unit::Group(group) => Some((entry, group.admits(&stage, &self.graph.target)?)),
            Unit::Task(_) => None,
        });
        let (node, is_small) = (stage.node, stage.claims.is_none() && stage.work(0) <= SMALL_WORK);
        let entry = match found {
            Some((entry, (to_last_nest, aligned))) => {
                let OrderedUnit { unit, turn, .. } = &mut self.entries[entry];
                if *turn < ready {
                    self.turns += 1;
                    *turn = self.turns;
                }
                if let Unit::Group(group) = unit {
                    group.add(to_last_nest, aligned, stage);
                }
                entry
            }
            None => self.push(Unit::Group(Group::new(stage))),
        };
        if is_small && found.is_none() {
            self.last_small = Some(entry);
        }
        self.record(entry, reads, [node]);
    }
}

fn note<A: smallvec::Array<Item = usize>>(entries: &mut SmallVec<A>, entry: usize) {
    if entries.last() != Some(&entry) {
        entries.push(entry);
    }
}
