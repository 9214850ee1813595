//! Code generation to the loop IR: turns each group of stages into a kernel, and the step that
//! launches it. A node that nothing else reads becomes scratch memory, one row long.
//!
//! ```text
//! for i:                          for %i in start..end:
//!   nest over j: s         =>       lanes %j in 0..n: %s = reduce_add arg0[n*%i + %j]
//!   nest over j: y                  lanes %j in 0..n: arg1[n*%i + %j] = arg0[n*%i + %j] / %s
//! ```

use ferrax_ir::Combine;
use ferrax_ir::scalar::{BinaryOp, Reg};
use ferrax_ir::{DType, Kinds, Result, stop};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use crate::builder::KernelBuilder;
use crate::fold::Folder;
use crate::graph::{ArrayGraph, NodeId};
use crate::group::{Group, Unit};
use crate::kernel::{Address, BufferId, Grid, Inst, Kernel};
use crate::linear::{Linear, stride};
use crate::memory::{Backing, PendingStep};
use crate::nest::{LONGEST_LOOP, LoopLevel, Loops, cover_with_grid, merged};
use crate::plan::{Launch, PlanStep};
use crate::stage::{ComputeStage, POSITION, SHORT};

/// `results` are the nodes that are needed after the last unit.
pub fn schedule(
    graph: &mut ArrayGraph,
    units: Vec<Unit>,
    results: &[NodeId],
    kernels: &mut Vec<Kernel>,
) -> Result<Vec<PendingStep>> {
    // A node that only one unit mentions needs no memory outside that unit's kernel.
    const MANY: usize = usize::MAX;
    let mut only_user = vec![None; graph.nodes.len()];
    let mut mention = |id: NodeId, unit: usize| {
        let user = &mut only_user[id.index()];
        *user = Some(if user.is_none_or(|user| user == unit) { unit } else { MANY });
    };
    results.iter().for_each(|&id| mention(id, MANY));
    for (index, unit) in units.iter().enumerate() {
        match unit {
            Unit::Task(task) => task.mentions().for_each(|id| mention(id, MANY)),
            Unit::Group(group) => group.stages().for_each(|stage| {
                stage
                    .loads()
                    .chain([stage.target()])
                    .for_each(|address| mention(address.buffer.node(), index));
                stage.claims.into_iter().for_each(|id| mention(id, MANY));
            }),
        }
    }
    let mut tasks = Vec::new();
    for unit in units {
        stop::poll_if_due()?;
        match unit {
            Unit::Task(task) => tasks.push(*task),
            Unit::Group(group) => {
                let is_private =
                    |id: NodeId| only_user.get(id.index()).is_some_and(|&user| user != Some(MANY));
                let mut next = Some(group);
                while let Some(group) = next {
                    let task;
                    (task, next) = launch(graph, &group, &is_private, kernels);
                    tasks.push(task);
                }
            }
        }
    }
    Ok(tasks)
}

/// Writes a group's kernel. Returns its launch and, if its reductions were split into parts, a new
/// group that combines the parts.
fn launch(
    graph: &mut ArrayGraph,
    group: &Group,
    is_private: &dyn Fn(NodeId) -> bool,
    kernels: &mut Vec<Kernel>,
) -> (PendingStep, Option<Group>) {
    let (rows, first) = (group.rows(), &group.nests[0][0]);
    let alone = group.nests.len() == 1;
    let nests: Vec<Loops> =
        group.nests.iter().map(|nest| Loops::new(nest, rows, alone, &graph.target)).collect();
    let work = group.stages().fold(0, |work: u64, stage| work.saturating_add(stage.work(0)));
    let is_long = |stage: &ComputeStage| {
        stage.sizes.iter().any(|&size| size > LONGEST_LOOP)
            || stage
                .loads()
                .chain([stage.target()])
                .any(|at| graph[at.buffer.node()].elements() > i32::MAX as usize)
    };
    let mut writer =
        NestWriter::new(if group.stages().any(is_long) { DType::I64 } else { DType::I32 });
    let row_count = first.points(0) / first.points(rows);
    for stage in group.stages() {
        writer.written.insert(stage.node.buffer());
        if is_private(stage.node) {
            writer.scratch.insert(stage.node.buffer(), graph[stage.node].elements() / row_count);
        }
    }

    let (mut outer, mut rest) =
        (if alone { nests[0].outer.clone() } else { merged(group.stages(), 0..rows) }, None);
    if alone && nests[0].split > 0 {
        rest = writer.divert_to_partials(graph, &group.nests[0], nests[0].parts());
    }
    let axes: Vec<_> = if alone {
        nests[0].axes.clone()
    } else {
        outer.iter().map(|row| (row.axis, row.count)).collect()
    };
    writer.start_axes(0, group.stages().map(ComputeStage::rank).max().unwrap_or(0), &axes);
    let is_shared_by_batch = first.is_batched
        && outer[0].axis == 0
        && work / outer[0].count as u64 <= graph.target.most_example_work;
    let covered =
        if is_shared_by_batch { 1 } else { cover_with_grid(&mut outer, work, &graph.target) };
    let mut indices = writer.open_grid(&outer[..covered]);
    indices.extend(outer[covered..].iter().map(|level| writer.open(level)));
    if alone {
        let mut stride = 1;
        for (&index, level) in indices.iter().zip(&outer).take(nests[0].split).rev() {
            writer.part.push((index, stride));
            stride *= level.count as i64;
        }
        writer.write_nest(&group.nests[0], &nests[0]);
    } else {
        (writer.rows, writer.row_depth) = (rows, writer.code.depth());
        for (nest, loops) in group.nests.iter().zip(&nests) {
            writer.start_axes(rows, nest[0].rank(), &loops.axes);
            loops.outer.iter().for_each(|level| _ = writer.open(level));
            writer.write_nest(nest, loops);
            loops.outer.iter().for_each(|_| writer.code.close());
        }
    }
    (0..writer.code.depth()).for_each(|_| writer.code.close());

    let extent: usize = outer[..covered].iter().map(|level| level.count).product();
    let parallel = first.ordered == 0 || is_shared_by_batch;
    let grid = Grid { extent, work: work.div_ceil(extent as u64), parallel };
    let (kernel, arguments) = writer.code.finish(&writer.scratch);
    let scatters = first.ordered > 0 && outer[covered..].iter().all(|at| at.axis >= first.ordered);
    kernels.push(Kernel { scatters, ..kernel });
    let mut sources = sources(graph, group);
    sources
        .extend(writer.partials.values().map(|partial| (partial.0, Backing::New(SmallVec::new()))));
    let mut task = PendingStep::new(PlanStep::Launch(Launch {
        kernel: kernels.len() - 1,
        grid,
        arguments: arguments.iter().map(|buffer| buffer.node()).collect(),
        calls: None,
        units_per_row: None,
    }));
    for id in arguments.into_iter().map(BufferId::node) {
        match sources.remove(&id) {
            Some(source) => task.writes.push((id, source)),
            None => task.reads.push(id),
        }
    }
    (task, rest)
}

/// Where the memory of each written node can come from. A stage may overwrite an array that is
/// only ever read at the point being written, and not after that point.
fn sources(graph: &ArrayGraph, group: &Group) -> FxHashMap<NodeId, Backing> {
    let mut readers: FxHashMap<BufferId, SmallVec<[(usize, &Address); 2]>> = FxHashMap::default();
    let nests = || {
        group
            .nests
            .iter()
            .enumerate()
            .flat_map(|(at, nest)| nest.iter().map(move |stage| (at, stage)))
    };
    for (nest, stage) in nests() {
        stage
            .loads()
            .for_each(|address| readers.entry(address.buffer).or_default().push((nest, address)));
    }
    let source = |nest: usize, stage: &ComputeStage| {
        let (node, target) = (&graph[stage.node], stage.target());
        let is_behind = |&(earlier, at): &(usize, &Address)| {
            let same_point = (at.offset, &at.terms) == (target.offset, &target.terms)
                && group.nests[earlier][0].sizes == stage.sizes;
            earlier <= nest && same_point || earlier < nest && group.rows() == 0
        };
        let is_spent = |&id: &NodeId| {
            (graph[id].dtype, graph[id].elements()) == (node.dtype, node.elements())
                && readers[&id.buffer()].iter().all(is_behind)
        };
        let loads = stage.loads().filter(|_| stage.whole && stage.combine.is_none());
        stage.claims.map_or_else(
            || Backing::New(loads.map(|at| at.buffer.node()).filter(is_spent).collect()),
            Backing::Claim,
        )
    };
    nests().map(|(nest, stage)| (stage.node, source(nest, stage))).collect()
}

const UNLOADED: Reg = Reg(u32::MAX);

struct NestWriter {
    code: KernelBuilder,
    index_type: DType,
    /// For each axis: its index at the point being written, and the range left to its next loop.
    point: Vec<Reg>,
    ranges: Vec<(Reg, Reg)>,
    /// A jammed axis, and a constant that addresses add to its index in `point`.
    shift: (usize, i64),
    /// Written after the loads of their point, so that a result can share memory with an operand.
    stores: Vec<(Address, Reg)>,
    written: FxHashSet<BufferId>,
    /// The length of each node that only this kernel sees. It holds one row at a time.
    scratch: FxHashMap<BufferId, usize>,
    rows: usize,
    row_depth: usize,
    /// For each split reduction, the node and the row length of its partial results.
    partials: FxHashMap<NodeId, (NodeId, i64)>,
    /// The row of the partial results.
    part: Vec<(Reg, i64)>,
}

impl NestWriter {
    fn new(index_type: DType) -> Self {
        Self {
            code: KernelBuilder::new(),
            index_type,
            point: Vec::new(),
            ranges: Vec::new(),
            shift: (0, 0),
            stores: Vec::new(),
            written: FxHashSet::default(),
            scratch: FxHashMap::default(),
            rows: 0,
            row_depth: 0,
            partials: FxHashMap::default(),
            part: Vec::new(),
        }
    }

    fn index(&mut self, value: usize) -> Reg {
        self.code.int(value as i64, self.index_type)
    }

    /// Has the reductions of `nest` write partial results, and returns the group that combines those.
    fn divert_to_partials(
        &mut self,
        graph: &mut ArrayGraph,
        nest: &[ComputeStage],
        parts: usize,
    ) -> Option<Group> {
        let mut rest: Option<Group> = None;
        for stage in nest.iter().filter(|stage| stage.combine.is_some()) {
            let (dtype, length) = (graph[stage.node].dtype, graph[stage.node].elements());
            let partial = graph.memory(dtype, &[parts, length], None);
            self.partials.insert(stage.node, (partial, length as i64));
            let sizes: SmallVec<_> = [parts, length].into_iter().filter(|&size| size > 1).collect();
            let mut total = ComputeStage::new(stage.node, sizes.clone(), stage.lanes);
            let value =
                total.body.push(Inst::Load(Linear::dense(&sizes).within(partial.buffer())), dtype);
            total.writes.push((Linear::axis(1, length).within(stage.node.buffer()), value));
            (total.reduced, total.combine) = (1, stage.combine);
            total.measure();
            match &mut rest {
                Some(group) => group.add(true, 0, total),
                None => rest = Some(Group::new(total)),
            }
        }
        rest
    }

    /// Starts a nest of this `rank`, keeping the indices of the `first` axes, which count rows. Each of
    /// `axes` gets its whole range. Any other has been merged into a later axis, so its index stays 0.
    fn start_axes(&mut self, first: usize, rank: usize, axes: &[(usize, usize)]) {
        let zero = self.index(0);
        self.point.truncate(first);
        self.point.resize(rank, zero);
        self.ranges.resize(rank, (zero, zero));
        for &(axis, size) in axes {
            self.ranges[axis] = (zero, self.index(size));
        }
    }

    /// Makes `index` that of the level's axis, or narrows the axis's range to that tile.
    fn enter(&mut self, level: &LoopLevel, index: Reg) {
        if level.step == 1 {
            self.point[level.axis] = index;
            return;
        }
        let ((start, end), step) = (self.ranges[level.axis], self.index(level.step));
        let skipped = self.code.apply(BinaryOp::Mul, index, step);
        let start = self.code.apply(BinaryOp::Add, start, skipped);
        let full = self.code.apply(BinaryOp::Add, start, step);
        self.ranges[level.axis] = (start, self.code.apply(BinaryOp::Min, full, end));
    }

    fn open(&mut self, level: &LoopLevel) -> Reg {
        let (start, end) = if level.step == 1 {
            self.ranges[level.axis]
        } else {
            (self.index(0), self.index(level.count))
        };
        let index = self.code.open(start, end, level.vector);
        self.enter(level, index);
        index
    }

    /// Opens one loop over the kernel's range that stands for all these `levels`. Returns the index of
    /// each level, found by division.
    fn open_grid(&mut self, levels: &[LoopLevel]) -> Vec<Reg> {
        let Some(first) = levels.first() else { return Vec::new() };
        let [start, end] = [Inst::RangeStart, Inst::RangeEnd]
            .map(|bound| self.code.intern(bound, self.index_type));
        let mut indices = vec![self.code.open(start, end, first.vector); levels.len()];
        for at in (1..levels.len()).rev() {
            let (whole, count) = (indices[at], self.index(levels[at].count));
            indices[at - 1] = self.code.apply(BinaryOp::Div, whole, count);
            let passed = self.code.apply(BinaryOp::Mul, indices[at - 1], count);
            indices[at] = self.code.apply(BinaryOp::Sub, whole, passed);
        }
        levels.iter().zip(&indices).for_each(|(level, &index)| self.enter(level, index));
        indices
    }

    /// Moves to the point that is `number`th in row-major order of some unrolled axes.
    fn unroll(&mut self, levels: &[LoopLevel], mut number: usize) {
        for level in levels.iter().rev() {
            self.point[level.axis] = self.index(number % level.count);
            number /= level.count;
        }
    }

    /// Sets the point to that of one copy of an unrolled or jammed body.
    fn enter_copy(&mut self, loops: &Loops, copy: usize) {
        let Some((LoopLevel { axis, step, .. }, size)) = loops.jammed else {
            return self.unroll(&loops.unrolled_kept, copy);
        };
        (self.point[axis], self.shift) = (self.ranges[axis].0, (axis, copy as i64));
        // In a short last tile, the copies beyond the end repeat the last point.
        if copy > (size - 1) % step {
            let (ahead, last) = (self.index(copy), self.index(size - 1));
            let index = self.code.apply(BinaryOp::Add, self.point[axis], ahead);
            (self.point[axis], self.shift) = (self.code.apply(BinaryOp::Min, index, last), (0, 0));
        }
    }

    fn write_stores(&mut self) {
        self.stores.drain(..).for_each(|(at, value)| self.code.effect(Inst::Store(at, value)));
    }

    fn address(&self, address: &Address, regs: &[Reg]) -> Address {
        let skipped = if self.scratch.contains_key(&address.buffer) { self.rows } else { 0 };
        let terms = address.terms.iter().filter(|term| term.0.0 as usize >= skipped);
        self.code.address(
            address.buffer,
            address.offset + self.shift.1 * stride(&address.terms, self.shift.0),
            terms.map(|&(x, stride)| (regs[x.0 as usize], stride)),
        )
    }

    /// Writes everything inside the loops over kept axes.
    fn write_nest(&mut self, nest: &[ComputeStage], loops: &Loops) {
        let reductions: Vec<&ComputeStage> =
            nest.iter().filter(|stage| stage.combine.is_some()).collect();
        let unrolled = loops.unrolled_kept.iter().map(|level| level.count).product();
        let copies = loops.jammed.map_or(unrolled, |(level, _)| level.step);
        // The stores of a short axis go together, so that a backend can make whole vectors of them.
        let is_interleaved = (2..=SHORT).contains(&copies) && nest[0].claims.is_none();
        let kinds: Vec<(Combine, DType)> = (0..copies)
            .flat_map(|_| &reductions)
            .filter_map(|stage| Some((stage.combine?, stage.body.dtype(stage.writes[0].1))))
            .collect();
        let mut accumulators: Vec<Vec<Reg>> = Vec::new();
        for level in &loops.inner {
            let plain = kinds.iter().filter(|_| !level.vector);
            let variables = plain.map(|&(combine, dtype)| {
                let identity = self.code.identity(combine, dtype);
                self.code.variable(identity)
            });
            accumulators.push(variables.collect());
            self.open(level);
        }
        let mut totals = Vec::new();
        for copy in 0..copies {
            self.enter_copy(loops, copy);
            let mut sums = SmallVec::new();
            for term in 0..loops.unrolled_reduced.iter().map(|level| level.count).product() {
                self.unroll(&loops.unrolled_reduced, term);
                let mut values = self.write_point(nest);
                for ((value, &sum), kind) in values.iter_mut().zip(&sums).zip(&kinds) {
                    *value = self.accumulate(kind.0, sum, *value);
                }
                sums = values;
                if !is_interleaved {
                    self.write_stores();
                }
            }
            totals.extend(sums);
        }
        self.stores.sort_by_key(|(at, _)| (at.buffer, at.offset));
        self.write_stores();
        for (level, variables) in loops.inner.iter().zip(accumulators).rev() {
            for (at, (total, kind)) in totals.iter_mut().zip(&kinds).enumerate() {
                if level.vector {
                    *total = self.code.reduce(kind.0, *total);
                } else {
                    let next = self.accumulate(kind.0, variables[at], *total);
                    self.code.effect(Inst::Assign(variables[at], next));
                    *total = variables[at];
                }
            }
            self.code.close();
            variables.into_iter().for_each(|variable| self.code.settle(variable));
        }
        for (at, total) in totals.into_iter().enumerate() {
            self.enter_copy(loops, at / reductions.len());
            let stage = reductions[at % reductions.len()];
            let mut target = self.address(stage.target(), &self.point);
            if let Some(&(partial, length)) = self.partials.get(&stage.node) {
                let part = self.part.iter().map(|&(index, stride)| (index, stride * length));
                target =
                    self.code.address(partial.buffer(), target.offset, part.chain(target.terms));
            }
            self.code.remember(target.clone(), total);
            self.code.effect(Inst::Store(target, total));
        }
        self.shift = (0, 0);
    }

    fn accumulate(&mut self, combine: Combine, total: Reg, term: Reg) -> Reg {
        let dtype = self.code.type_of(term);
        match *self.code.inst(term) {
            Inst::Binary(BinaryOp::Mul, x, y)
                if combine == Combine::Add && dtype.is(Kinds::FLOAT) =>
            {
                self.code.pure(Inst::Fma(x, y, total), dtype)
            }
            _ => self.code.combine(combine, total, term),
        }
    }

    /// Computes every stage at the current point, and returns the terms of the reductions.
    fn write_point(&mut self, nest: &[ComputeStage]) -> SmallVec<[Reg; 4]> {
        let (mut terms, mut regs) = (smallvec![], Vec::new());
        for stage in nest {
            regs.clear();
            regs.extend_from_slice(&self.point[..stage.rank()]);
            for (inst, &dtype) in stage.body.code.iter().zip(&stage.body.types).skip(stage.rank()) {
                inst.for_each_operand(|x| self.need(stage, &mut regs, x));
                let reg = if let Inst::Load(_) = inst {
                    UNLOADED
                } else {
                    let inst = inst.map(|x| regs[x.0 as usize]);
                    self.code.pure(inst, dtype)
                };
                regs.push(reg);
            }
            for (target, value) in &stage.writes {
                let used = target.terms.iter().map(|term| term.0).chain([*value]);
                used.for_each(|x| self.need(stage, &mut regs, x));
                let value = regs[value.0 as usize];
                if stage.combine.is_some() {
                    terms.push(value);
                } else {
                    let target = self.address(target, &regs);
                    self.code.remember(target.clone(), value);
                    self.stores.push((target, value));
                }
            }
        }
        terms
    }

    /// Loads `x` if it is a load that has been put off. Each is put off until its first use, or a long
    /// stencil would hold all of its operands in registers at once.
    fn need(&mut self, stage: &ComputeStage, regs: &mut [Reg], x: Reg) {
        let at = x.0 as usize;
        if let (UNLOADED, Inst::Load(address)) = (regs[at], &stage.body.code[at]) {
            regs[at] = self.load(stage, self.address(address, regs), stage.body.dtype(x));
        }
    }

    fn load(&mut self, stage: &ComputeStage, address: Address, dtype: DType) -> Reg {
        if address.buffer == POSITION {
            let offset = self.code.int(address.offset, dtype);
            return address.terms.iter().fold(offset, |sum, &(index, stride)| {
                let (index, stride) =
                    (self.code.convert(index, dtype), self.code.int(stride, dtype));
                let term = self.code.apply(BinaryOp::Mul, index, stride);
                self.code.apply(BinaryOp::Add, sum, term)
            });
        }
        if address.buffer == stage.node.buffer() {
            return self.code.here(Inst::Load(address), dtype);
        }
        let floor = if self.written.contains(&address.buffer) { self.row_depth } else { 0 };
        self.code.hoisted(Inst::Load(address), dtype, floor)
    }
}
