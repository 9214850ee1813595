//! Following a table's columns from a feed to the forests that read them.
//!
//! In `predict(concatenate([x[:, 1:] / scale, log(x[:, :1]), x[:, :1] * x[:, 1:2]], 1))`, for a
//! feed of two columns, the forest's are `Column(1)`, `Derived(0)` and `Mixed`.

use std::rc::Rc;
use std::sync::Arc;

use ferrax_ir::primitives::{
    Broadcast, CheckpointName, Code, Concatenate, Cond, Gather, Reduce, Reshape, Scatter, Slice,
    StopGradient, Transpose,
};
use ferrax_ir::{Array, Atom, Closed, Dim, Form, Op, Program, Result, Type, inline_bodies};
use ferrax_runtime::ops::{DotDimensions, DotGeneral, ForestPrediction};
use ferrax_trees::Forest;

use crate::constants::Constants;
use crate::contains;

/// The size of an axis that can be followed column by column. A file may declare any size.
fn followed(size: &Dim) -> Option<usize> {
    size.fixed().filter(|size| *size <= 1 << 20)
}

/// What an array has of the feed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnSource {
    Unrelated,
    /// This column, moved or treated like those beside it, so that it keeps its name.
    Column(usize),
    /// Computed from this column alone, as a new feature is.
    Derived(usize),
    /// From several columns, or by operations that are not followed.
    Mixed,
}

impl ColumnSource {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unrelated, source) | (source, Self::Unrelated) => source,
            _ if self == other => self,
            (Self::Column(a) | Self::Derived(a), Self::Column(b) | Self::Derived(b)) if a == b => {
                Self::Derived(a)
            }
            _ => Self::Mixed,
        }
    }
}

#[derive(Clone)]
enum Flow {
    Whole(ColumnSource),
    /// A source for each position along one axis. That is counted back from the last, and so
    /// outlasts broadcasting and the slicing that a scan does.
    Along(usize, Rc<[ColumnSource]>),
}

const UNRELATED: Flow = Flow::Whole(ColumnSource::Unrelated);

impl Flow {
    fn along(back: usize, sources: Vec<ColumnSource>) -> Self {
        if let [only] = sources[..] { Self::Whole(only) } else { Self::Along(back, sources.into()) }
    }

    fn whole(&self) -> ColumnSource {
        match self {
            Self::Whole(source) => *source,
            Self::Along(_, sources) => {
                sources.iter().copied().fold(ColumnSource::Unrelated, ColumnSource::join)
            }
        }
    }

    /// The sources along the axis `back` of `ty`, if that has a size to follow.
    fn spread(&self, back: usize, ty: &Type) -> Option<Vec<ColumnSource>> {
        let size = followed(ty.shape.iter().rev().nth(back)?)?;
        Some(match self {
            Self::Along(own, sources) if *own == back => sources.to_vec(),
            _ => vec![self.whole(); size],
        })
    }

    /// An operand that has no columns, such as the sum of each row, leaves the others theirs.
    fn beside(self, other: Self) -> Self {
        match (self, other) {
            (Self::Along(a, left), Self::Along(b, right)) if a == b => {
                Self::Along(a, left.iter().zip(&*right).map(|(x, y)| x.join(*y)).collect())
            }
            (Self::Along(..), Self::Along(..)) => Self::Whole(ColumnSource::Mixed),
            (Self::Whole(a), Self::Whole(b)) => Self::Whole(a.join(b)),
            (along @ Self::Along(..), _) | (_, along) => along,
        }
    }
}

/// The flow of an operation's results, if it is one that is followed. `indices` gives the
/// elements of an operand.
fn through(
    op: &Op,
    operands: &[(Flow, &Type)],
    result: &Type,
    indices: impl FnOnce(usize) -> Option<Vec<i64>>,
) -> Option<Flow> {
    let flows = || operands.iter().map(|(flow, _)| flow.clone());
    let from_end = |axis: usize| result.rank() - 1 - axis;
    if let Some(Concatenate { axis }) = op.downcast() {
        let back = from_end(*axis);
        if flows().any(|flow| matches!(flow, Flow::Along(own, _) if own != back)) {
            return flows().reduce(Flow::beside);
        }
        followed(&result.shape[*axis])?;
        let parts = operands.iter().map(|(flow, ty)| flow.spread(back, ty));
        let sources = parts.collect::<Option<Vec<_>>>()?.concat();
        return Some(Flow::along(back, sources));
    }
    let (first, ty) = operands.first()?;
    let is_view = op.downcast::<Slice>().is_some()
        || op.downcast::<Reshape>().is_some()
        || op.downcast::<Transpose>().is_some();
    if [Broadcast::NAME, StopGradient::NAME, CheckpointName::NAME].contains(&op.name()) {
        return Some(first.clone());
    }
    if let Some(DotGeneral { dimension_numbers, .. }) = op.downcast() {
        return through_product(dimension_numbers, operands, result);
    }
    // Forms may be asked only of operations whose sizes are fixed.
    if !op.has_named_size() && matches!(op.form(), Form::Elementwise(_)) {
        return flows().reduce(Flow::beside).map(|flow| match flow {
            Flow::Whole(ColumnSource::Column(at)) => Flow::Whole(ColumnSource::Derived(at)),
            other => other,
        });
    }
    let Flow::Along(back, sources) = first else { return is_view.then(|| first.clone()) };
    let axis = ty.rank() - 1 - back;
    let moved = |back| Some(Flow::Along(back, sources.clone()));
    if let Some(Slice { starts, steps, shape }) = op.downcast() {
        let start = starts[axis].fixed()? as i64;
        let source = |at| sources.get((start + at as i64 * steps[axis]) as usize).copied();
        Some(Flow::along(*back, (0..shape[axis].fixed()?).map(source).collect::<Option<_>>()?))
    } else if let Some(Transpose { permutation }) = op.downcast() {
        moved(from_end(permutation.iter().position(|from| *from == axis)?))
    } else if op.downcast::<Reshape>().is_some() {
        // The axis survives if the same sizes follow it, but for ones.
        let long = |size: &&Dim| **size != Dim::ONE;
        let mut kept = result.shape.iter().rev().enumerate().filter(|(_, size)| long(size));
        let mut tail = ty.shape[axis..].iter().rev().filter(long);
        moved(tail.try_fold(0, |_, size| kept.next().filter(|x| x.1 == size).map(|x| x.0))?)
    } else if let Some(Reduce { axes, .. }) =
        op.downcast().filter(|x: &&Reduce| !x.axes.contains(&axis))
    {
        moved(back - axes.iter().filter(|gone| **gone > axis).count())
    } else if let Some(Gather { axes, window }) = op.downcast() {
        let Some(at) = axes.iter().position(|own| *own == axis) else { return moved(*back) };
        let (length, starts) = (window[at].fixed()?, indices(1 + at)?);
        let last = sources.len().checked_sub(length)? as i64;
        let taken = |start: &i64| &sources[(*start).clamp(0, last) as usize..][..length];
        let is_whole = |size: &Dim| size.fixed() == Some(starts.len());
        let back = match starts.len() {
            1 => *back,
            _ if length == 1 => from_end(operands[1 + at].1.shape.iter().position(is_whole)?),
            _ => return None,
        };
        Some(Flow::along(back, starts.iter().flat_map(taken).copied().collect()))
    } else {
        // A column that is filled in or overwritten is still that column.
        op.downcast::<Scatter>().and(moved(*back))
    }
}

/// Columns outlast a product that does not sum over them, as in `einsum("bi,i->bi", x, scale)`.
fn through_product(
    axes: &DotDimensions,
    operands: &[(Flow, &Type)],
    result: &Type,
) -> Option<Flow> {
    let moved = |side: usize| {
        let (Flow::Along(back, sources), ty) = &operands[side] else {
            return Some(operands[side].0.clone());
        };
        let axis = ty.rank() - 1 - back;
        let earlier = axes.batch[0].len() + side * axes.free(0, operands[0].1.rank()).count();
        let free = || Some(earlier + axes.free(side, ty.rank()).position(|own| own == axis)?);
        let position = axes.batch[side].iter().position(|own| *own == axis).or_else(free)?;
        Some(Flow::Along(result.rank() - 1 - position, sources.clone()))
    };
    Some(moved(0)?.beside(moved(1)?)).filter(|flow| matches!(flow, Flow::Along(..)))
}

/// A forest that reads something of a feed.
pub struct Reading {
    pub forest: Code<Forest>,
    /// For each of its columns, unless they are too many.
    pub sources: Option<Vec<ColumnSource>>,
}

/// The flows of the outputs. Forests that are met on the way go to `found`.
fn follow(
    program: &Program,
    captured: &[Array],
    inputs: Vec<Flow>,
    found: &mut Vec<Reading>,
) -> Vec<Flow> {
    let mut constants = Constants::new(program, captured);
    let mut flows = vec![UNRELATED; program.types.len()];
    for (var, flow) in program.inputs.iter().zip(inputs) {
        let is_gone =
            matches!(flow, Flow::Along(back, _) if back >= program.types[var.index()].rank());
        flows[var.index()] = if is_gone { Flow::Whole(flow.whole()) } else { flow };
    }
    let read =
        |atom: &Atom, flows: &[Flow]| atom.var().map_or(UNRELATED, |x| flows[x.index()].clone());
    for equation in &program.equations {
        let op = &equation.op;
        let operands: Vec<_> = equation
            .inputs
            .iter()
            .map(|atom| (read(atom, &flows), program.type_of(atom)))
            .collect();
        let all =
            operands.iter().map(|x| x.0.whole()).fold(ColumnSource::Unrelated, ColumnSource::join);
        if all == ColumnSource::Unrelated {
            continue;
        }
        if let Some(predict) = predict_of(op)
            && let [(table, ty), ..] = &operands[..]
            && !predict.sparse
            && table.whole() != ColumnSource::Unrelated
        {
            found.push(Reading { forest: predict.forest.clone(), sources: table.spread(0, ty) });
        }
        // Bodies take the trailing operands.
        let mut in_body = |body: &Program| {
            let own = &operands[operands.len().saturating_sub(body.inputs.len())..];
            body.with_room(|| follow(body, &[], own.iter().map(|x| x.0.clone()).collect(), found))
        };
        let bodies: Vec<_> = op.programs().into_iter().map(&mut in_body).collect();
        for (position, var) in equation.outputs.iter().enumerate() {
            let flow = match op.downcast::<Cond>() {
                Some(_) => bodies.iter().map(|flows| flows[position].clone()).reduce(Flow::beside),
                None => through(op, &operands, &program.types[var.index()], |at| {
                    constants.indices(&equation.inputs[at])
                }),
            };
            flows[var.index()] = flow.unwrap_or(Flow::Whole(ColumnSource::Mixed));
        }
    }
    program.outputs.iter().map(|atom| read(atom, &flows)).collect()
}

fn predict_of(op: &Op) -> Option<&ForestPrediction> {
    op.downcast()
}

/// The forests that read the matrix which is this argument of `closed`, however it is prepared.
pub fn forests_of(closed: &Closed, argument: usize) -> Result<Arc<Vec<Reading>>> {
    let input = closed.captured.len() + argument;
    let find = || {
        let (program, mut found) = (inline_bodies(&closed.program)?, Vec::new());
        let flow = |(position, ty): (usize, Type)| match ty.shape.last().and_then(followed) {
            _ if position != input => UNRELATED,
            Some(width) => Flow::along(0, (0..width).map(ColumnSource::Column).collect()),
            None => Flow::Whole(ColumnSource::Mixed),
        };
        if contains(&program, |op| predict_of(op).is_some()) {
            let inputs = program.input_types().into_iter().enumerate().map(flow).collect();
            follow(&program, &closed.captured, inputs, &mut found);
        }
        Ok(found)
    };
    closed.program.derived(("forests_of", input), find, |_| true)
}
