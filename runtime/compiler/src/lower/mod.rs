//! Lowering to the array graph, and the driver of the passes that make a block of that graph.
//!
//! Each equation becomes scalar operations over whole arrays, and views between them.
//!
//! ```text
//! b: f32[3,4] = broadcast(a)          n1 = view of a at [j]
//! c: f32[3,4] = transpose(x)    =>    n2 = view of x at [j, i]
//! d: f32[3,4] = add(b, c)             n3 = n1 + n2
//! ```

mod arrays;
mod barrier;
mod constants;
mod control;
mod elementwise;
mod fission;
mod hoist;
mod indexing;
mod routine;
mod split_scatter;

use ferrax_ir::Form;
use ferrax_ir::{
    Atom, DType, Equation, Literal, Precision, Program, Result, Target, Type, bail, row_major,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use crate::fold::Folder;
use crate::graph::{ArrayGraph, ArrayNode, NodeId, NodeOp};
use crate::group::{Work, group};
use crate::inline::inline;
use crate::kernel::{Inst, Kernel};
use crate::layout::assign_layouts;
use crate::linear::Linear;
use crate::memory::{Backing, PendingStep, plan_memory};
use crate::origin::Notes;
use crate::plan::{Callee, PlacedArray, PlanBlock, PlanStep};
use crate::schedule::schedule;

/// A smaller slice is copied within the first-level cache.
const LEAST_COMPUTED_IN_STACK: usize = 32 << 10;

/// The nodes of one array: two for complex numbers and keys, and none for `Float0`.
type PartNodes = SmallVec<[NodeId; 2]>;

/// The factors, result dtype, precision and barrier of a matrix product.
type ProductKey = ([PartNodes; 2], DType, Option<Precision>, Option<NodeId>);

/// How a block's inputs arrive, and how its results leave.
#[derive(Default)]
pub struct Interface<'a> {
    pub inputs: Vec<Given<'a>>,
    /// How many of the last outputs are written to memory that the caller provides.
    pub stacked: usize,
    /// Whether an input that is also an output may keep its layout.
    pub passes_through: bool,
}

#[derive(Clone, Copy)]
pub struct Given<'a> {
    /// In elements, unless it is dense.
    pub strides: Option<&'a [isize]>,
    /// Whether the block may consume it.
    pub owned: bool,
}

struct GraphBuilder<'a> {
    graph: ArrayGraph,
    kernels: &'a mut Vec<Kernel>,
    /// Each with its node.
    calls: Vec<(NodeId, PendingStep)>,
    effects: Vec<NodeId>,
    barriers: Vec<NodeId>,
    /// The nodes that those wait for, each with whether it was stored then.
    awaited: FxHashSet<(NodeId, bool)>,
    /// The matrix products so far, so that none is computed twice.
    products: FxHashMap<ProductKey, PartNodes>,
    notes: Notes,
    /// Whether this is the body of a loop or a branch.
    is_body: bool,
}

pub fn compile_block(
    program: &Program,
    interface: &Interface<'_>,
    target: &Target,
    kernels: &mut Vec<Kernel>,
) -> Result<PlanBlock> {
    let mut lowering = GraphBuilder {
        graph: ArrayGraph::new(target),
        kernels,
        calls: Vec::new(),
        effects: Vec::new(),
        barriers: Vec::new(),
        awaited: FxHashSet::default(),
        products: FxHashMap::default(),
        notes: Notes::default(),
        is_body: !interface.passes_through,
    };
    let (mut given, mut inputs) = (Vec::new(), Vec::new());
    for (var, input) in program.inputs.iter().zip(&interface.inputs) {
        let (id, parts) = lowering.input(&program.types[var.index()], input.strides);
        given.push((id, input.owned));
        inputs.push(parts);
    }
    let outputs = lowering.program(program, inputs)?;
    let mut is_input = vec![false; program.types.len()];
    program.inputs.iter().for_each(|var| is_input[var.index()] = interface.passes_through);
    let (mut results, mut roots) = (Vec::new(), Vec::new());
    for (at, (atom, parts)) in program.outputs.iter().zip(outputs).enumerate() {
        let ty = program.type_of(atom);
        if at + interface.stacked >= program.outputs.len() {
            let id = lowering.slice_of_stack(&parts, ty, &roots);
            lowering.graph.store(id);
            given.push((id, false));
            roots.push(id);
        } else {
            let passed = atom.var().is_some_and(|var| is_input[var.index()]);
            let place =
                if passed { lowering.place(&parts, ty) } else { lowering.dense_place(&parts, ty) };
            roots.push(place.slot);
            results.push(place);
        }
    }

    let GraphBuilder { mut graph, calls, effects, barriers, notes, .. } = lowering;
    roots.extend(barriers.iter().flat_map(|&barrier| &graph[barrier].operands));
    let live = graph.count_uses(roots.iter().chain(&effects).copied());
    let stages = inline(&mut graph, &live)?
        .into_iter()
        .map(|stage| (stage.node, Work::Stage(Box::new(stage))));
    let calls = calls
        .into_iter()
        .filter(|call| live[call.0.index()] > 0)
        .map(|(id, task)| (id, Work::Task(Box::new(task))));
    let mut work: Vec<(NodeId, Work)> = stages.chain(calls).collect();
    work.extend(barriers.into_iter().map(|id| (id, Work::Barrier(id))));
    work.sort_by_key(|work| work.0);
    let mut units = group(&graph, work.into_iter().map(|work| work.1))?;
    assign_layouts(&graph, &mut units, &roots);
    let tasks = schedule(&mut graph, units, &roots, kernels)?;
    let origins = notes.origins(&graph, &tasks);
    Ok(PlanBlock { origins, ..plan_memory(&graph, &given, tasks, results) })
}

/// The scalar type and sizes of an array in memory, where the parts of an element are a last axis.
fn packed(ty: &Type) -> (DType, SmallVec<[usize; 6]>) {
    let (dtype, parts) = ty.dtype.parts();
    let mut sizes = ty.shape.sizes();
    sizes.extend((parts != 1).then_some(parts));
    (dtype, sizes)
}

impl GraphBuilder<'_> {
    fn input(&mut self, ty: &Type, strides: Option<&[isize]>) -> (NodeId, PartNodes) {
        let Some(strides) = strides.filter(|_| ty.bytes() > 0) else {
            let id = self.memory(ty, None);
            return (id, self.unpack(id, ty));
        };
        let ((dtype, parts), sizes) = (ty.dtype.parts(), ty.shape.sizes());
        let (mut position, mut span) = (Linear::default(), parts);
        for (axis, (&size, &stride)) in
            sizes.iter().zip(strides).enumerate().filter(|(_, (size, _))| **size > 1)
        {
            position.add(&Linear::axis(axis, size), stride as i64 * parts as i64);
            span += (size - 1) * stride.unsigned_abs() * parts;
        }
        let id = self.graph.memory(dtype, &[span], None);
        let part =
            |offset| self.graph.view(id, &sizes, vec![Linear { offset, ..position.clone() }]);
        (id, (0..parts as i64).map(part).collect())
    }

    fn memory(&mut self, ty: &Type, call: Option<NodeId>) -> NodeId {
        let (dtype, sizes) = packed(ty);
        self.graph.memory(dtype, &sizes, call)
    }

    /// The parts of a node that has the sizes that [`packed`] gives.
    fn unpack(&mut self, id: NodeId, ty: &Type) -> PartNodes {
        match ty.dtype.parts().1 {
            1 => smallvec![id],
            parts => (0..parts).map(|part| self.graph.pick(id, ty.rank(), part)).collect(),
        }
    }

    /// A node that would copy an array into row-major order.
    fn packing(&self, parts: &[NodeId], ty: &Type) -> ArrayNode {
        let (dtype, sizes) = packed(ty);
        let index = |part| {
            Linear::identity(&sizes[..ty.rank()])
                .into_iter()
                .chain([Linear::constant(part)])
                .collect()
        };
        self.graph.assembly(
            dtype,
            &sizes,
            parts.iter().zip(0..).map(|(&id, part)| (id, index(part))).collect(),
        )
    }

    /// The node that is written to a stack. A large factor of a product is computed there and not
    /// copied, unless it is `taken` by another result, or some other call could keep hold of it.
    fn slice_of_stack(&mut self, parts: &[NodeId], ty: &Type, taken: &[NodeId]) -> NodeId {
        let slice = self.packing(parts, ty);
        let is_product =
            |step: &PlanStep<_>| matches!(step, PlanStep::Call { call: Callee::Matmul { .. }, .. });
        match *parts {
            [x] if ty.bytes() >= LEAST_COMPUTED_IN_STACK
                && matches!(self.graph[x].op, NodeOp::Scalar(_) | NodeOp::Assemble(_))
                && self.graph.is_stored(x)
                && self.graph[x].sizes == slice.sizes
                && !taken.contains(&x)
                && self.calls.iter().all(|call| is_product(&call.1.step)) =>
            {
                x
            }
            _ => self.graph.push(slice),
        }
    }

    /// One node with the sizes that [`packed`] gives.
    fn pack(&mut self, parts: &[NodeId], ty: &Type) -> NodeId {
        if let [only] = *parts {
            return only;
        }
        if let [first, second] = *parts
            && ty.bytes() > 0
        {
            let ((base, mut position), (other, next)) =
                (self.graph.locate(first), self.graph.locate(second));
            let side_by_side =
                base == other && position.terms == next.terms && position.offset + 1 == next.offset;
            if side_by_side
                && self.graph.is_stored(base)
                && position.terms.iter().all(|term| term.1 % 2 == 0)
            {
                position.add(&Linear::axis(ty.rank(), 2), 1);
                return self.graph.view(base, &packed(ty).1, self.graph.spread(base, position));
            }
        }
        let node = self.packing(parts, ty);
        self.graph.add(node.op, node.dtype, node.sizes, node.operands)
    }

    /// Puts an array in memory, with whatever strides spare a copy.
    fn place(&mut self, parts: &[NodeId], ty: &Type) -> PlacedArray<NodeId> {
        if ty.bytes() == 0 {
            return self.dense_place(parts, ty);
        }
        let id = self.pack(parts, ty);
        let (base, position) = self.graph.addressable(id);
        let sizes = ty.shape.sizes().to_vec();
        let strides = (0..sizes.len())
            .map(|axis| position.stride(axis) as isize / parts.len() as isize)
            .collect();
        let dense = position.terms == Linear::dense(&self.graph[id].sizes).terms;
        let offset = position.offset as isize * self.graph[base].dtype.bytes() as isize;
        PlacedArray { slot: base, offset, ty: ty.clone(), sizes, strides, dense, last: false }
    }

    /// Puts an array in a buffer of its own, in row-major order.
    fn dense_place(&mut self, parts: &[NodeId], ty: &Type) -> PlacedArray<NodeId> {
        let id = self.pack(parts, ty);
        let (base, sizes) = (self.graph.whole(id), ty.shape.sizes().to_vec());
        let strides = row_major(&sizes).to_vec();
        PlacedArray {
            slot: base,
            offset: 0,
            ty: ty.clone(),
            sizes,
            strides,
            dense: true,
            last: false,
        }
    }

    fn literal(&mut self, literal: &Literal) -> PartNodes {
        let (dtype, parts) = literal.ty().dtype.parts();
        let width = 8 * dtype.bytes();
        let bits = |part| (literal.bits() >> (part * width)) as u64 & u64::MAX >> (64 - width);
        (0..parts).map(|part| self.graph.intern(Inst::Const(bits(part)), dtype)).collect()
    }

    fn zeros(&mut self, ty: &Type) -> PartNodes {
        let (dtype, parts) = ty.dtype.parts();
        let zero = self.graph.int(0, dtype);
        smallvec![self.graph.broadcast(zero, &ty.shape.sizes()); parts]
    }

    fn program(&mut self, program: &Program, inputs: Vec<PartNodes>) -> Result<Vec<PartNodes>> {
        let mut values = vec![PartNodes::new(); program.types.len()];
        program.inputs.iter().zip(inputs).for_each(|(var, parts)| values[var.index()] = parts);
        let read = |this: &mut Self, values: &[PartNodes], atom: &Atom| match atom {
            Atom::Var(var) => values[var.index()].clone(),
            Atom::Literal(literal) => this.literal(literal),
        };
        // The latest barrier that each variable depends on.
        let outer = self.graph.barrier;
        let mut barriers = vec![outer; program.types.len()];
        let latest = |atoms: &[Atom], barriers: &[Option<NodeId>]| {
            atoms.iter().filter_map(Atom::var).fold(outer, |last, x| last.max(barriers[x.index()]))
        };
        for equation in &program.equations {
            ferrax_ir::stop::tick()?;
            self.graph.barrier = latest(&equation.inputs, &barriers);
            let operands: Vec<LoweredArray<'_>> = (equation.inputs.iter())
                .map(|atom| LoweredArray {
                    parts: read(self, &values, atom),
                    ty: program.type_of(atom),
                })
                .collect();
            let types: SmallVec<[&Type; 2]> =
                equation.outputs.iter().map(|var| &program.types[var.index()]).collect();
            let results = self.equation(equation, &operands, &types)?;
            self.notes.lowered(equation, &self.graph);
            for (var, parts) in equation.outputs.iter().zip(results) {
                (values[var.index()], barriers[var.index()]) = (parts, self.graph.barrier);
            }
        }
        self.graph.barrier = latest(&program.outputs, &barriers);
        Ok(program.outputs.iter().map(|atom| read(self, &values, atom)).collect())
    }

    fn equation(
        &mut self,
        equation: &Equation,
        operands: &[LoweredArray<'_>],
        results: &[&Type],
    ) -> Result<Vec<PartNodes>> {
        let effects = equation.op.has_effects();
        if !effects && results.iter().all(|ty| ty.bytes() == 0) {
            return Ok(results.iter().map(|ty| self.zeros(ty)).collect());
        }
        if let Form::Named | Form::Sort { .. } | Form::Cumulative { .. } = equation.op.form()
            && let Some(values) = self.routine(&equation.op, operands, results)
        {
            return Ok(values);
        }
        let sizes = results.first().map(|ty| ty.shape.sizes()).unwrap_or_default();
        let calls = self.calls.len();
        let mut each_part = |change: &dyn Fn(&mut ArrayGraph, NodeId) -> NodeId| -> Vec<PartNodes> {
            vec![operands[0].parts.iter().map(|&x| change(&mut self.graph, x)).collect()]
        };
        let values = match equation.op.form() {
            Form::Elementwise(operation) => self.elementwise(operation, operands, &sizes),
            Form::Iota { axis } => vec![smallvec![self.iota(&sizes, axis, results[0].dtype)]],
            Form::Broadcast => each_part(&|graph, x| graph.broadcast(x, &sizes)),
            Form::Reshape => each_part(&|graph, x| graph.reshape(x, &sizes)),
            Form::Transpose { permutation } => {
                each_part(&|graph, x| graph.transpose(x, permutation))
            }
            Form::Slice { starts, steps } => {
                let index =
                    |axis| Linear::along(axis, sizes[axis], starts[axis] as i64, steps[axis]);
                each_part(&|graph, x| graph.view(x, &sizes, (0..sizes.len()).map(index).collect()))
            }
            Form::Pad { starts, steps } => {
                let pairs = operands[0].parts.iter().zip(&operands[1].parts);
                vec![pairs.map(|(&x, &fill)| self.pad(x, fill, &sizes, &starts, steps)).collect()]
            }
            Form::Concatenate { axis } => vec![self.concatenate(operands, &sizes, axis)],
            Form::Reduce { axes, combine } => {
                vec![self.reduce_parts(&operands[0], axes, combine, results[0])]
            }
            Form::ArgReduce { axis, combine } => {
                vec![smallvec![self.arg_reduce(
                    operands[0].parts[0],
                    axis,
                    combine,
                    results[0].dtype
                )]]
            }
            Form::Cumulative { axis, combine, reverse } => {
                let call = Callee::Cumulative { axis, combine, reverse };
                vec![self.cumulative(call, &operands[0], results[0])]
            }
            Form::Sort { axis, keys } => self.call(Callee::Sort { axis, keys }, operands, results),
            Form::Matmul { precision } => vec![self.matmul(operands, results[0], precision)],
            Form::Gather { axes } => vec![self.gather(operands, axes, &sizes)],
            Form::Scatter { axes, combine } => vec![self.scatter(operands, axes, combine)],
            Form::Scan { body, constants, carries, length, reverse } => {
                self.scan(body, [constants, carries], length, reverse, operands, results)?
            }
            Form::While { condition, body, constants } => {
                self.repeat(condition, body, constants, operands, results)?
            }
            Form::Cond { branches } => self.cond(&branches, operands, results)?,
            Form::Opaque { slot } => {
                self.call(Callee::Opaque { slot, name: equation.op.name() }, operands, results)
            }
            Form::Named => {
                let types: SmallVec<[_; 3]> = operands.iter().map(|array| array.ty).collect();
                let call = Callee::Named {
                    op: equation.op.clone(),
                    results: results.iter().map(|&ty| ty.clone()).collect(),
                    claimed: (self.graph.target.claims)(&equation.op, &types),
                };
                self.call(call, operands, results)
            }
            Form::Barrier => self.barrier(operands),
            Form::Transient => {
                bail!(Unsupported, "{}`{}` cannot be compiled.", equation.site, equation.op.name())
            }
        };
        if effects {
            self.effects.extend(self.calls[calls..].iter().map(|call| call.0));
        }
        Ok(values)
    }

    /// Adds the node of a call that reads `places`, and those of its results.
    fn call_nodes(
        &mut self,
        places: &[PlacedArray<NodeId>],
        results: &[&Type],
    ) -> (NodeId, Vec<NodeId>) {
        let call = self.graph.step(places.iter().map(|place| place.slot).collect());
        (call, results.iter().map(|ty| self.memory(ty, Some(call))).collect())
    }

    fn call(
        &mut self,
        call: Callee,
        operands: &[LoweredArray<'_>],
        results: &[&Type],
    ) -> Vec<PartNodes> {
        let places = operands.iter().map(|array| self.place(&array.parts, array.ty)).collect();
        self.call_at(call, places, results)
    }

    fn call_at(
        &mut self,
        call: Callee,
        operands: Vec<PlacedArray<NodeId>>,
        results: &[&Type],
    ) -> Vec<PartNodes> {
        let (node, ids) = self.call_nodes(&operands, results);
        let source =
            || if call.is_library() { Backing::New(SmallVec::new()) } else { Backing::Returned };
        let (reads, writes) = (
            operands.iter().map(|place| place.slot).collect(),
            ids.iter().map(|&id| (id, source())).collect(),
        );
        let step = PlanStep::Call { call, operands, results: ids.clone() };
        self.calls.push((node, PendingStep { step, reads, writes }));
        ids.iter().zip(results).map(|(&id, ty)| self.unpack(id, ty)).collect()
    }
}

/// An operand of an equation.
#[derive(Clone)]
struct LoweredArray<'a> {
    parts: PartNodes,
    ty: &'a Type,
}
