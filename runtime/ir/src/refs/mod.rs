//! Refs: mutable arrays.
//!
//! A ref is a [cell](Ref) that holds an array, and belongs to the frame that made it. Above that
//! frame it is an operand like any other: a Program takes it as an input, and reads and writes it
//! with the effects [`Get`], [`Swap`] and [`AddUpdate`]. When an operation reaches the ref's own
//! frame it is [discharged](discharge), and computes with the contents. So a ref made inside `grad`
//! holds values with tangents, and needs no derivative rules.
//!
//! It follows that no Program makes a ref, and that an operation touches only the refs among its
//! operands.

mod access;
mod cell;
mod discharge;
mod loops;
mod rules;
mod shadow;

pub use access::{AddUpdate, Get, Swap};
pub use cell::{Claim, CommitFlag, Ref};
pub use discharge::{Discharged, discharge};
pub(crate) use rules::{apply_rule, has_tangent};
pub use shadow::{Shadow, set_shadow};

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::access::Update;
use crate::array::Payload;
use crate::context::{Role, Trace};
use crate::param::ByAddress;
use crate::primitives::{Barrier, Call, Cond, CustomLinear, Scan, Transpose, While};
use crate::transform::{Batched, inverted, merged, owned, picked};
use crate::{Array, Atom, Cx, Label, Op, Param, Program, Result, bail, ensure};

impl Cx {
    /// A ref that starts with `contents`. With an `origin`, it stands for that ref while its frame
    /// lasts, and backward rules get the origin in its place.
    pub fn new_ref(&self, contents: &Array, origin: Option<&Array>) -> Result<Array> {
        ensure!(!contents.ty().is_ref, Type, "{}a ref cannot hold a ref.", self.site());
        self.check_visible(contents)?;
        let Some((top, below)) = self.top() else {
            return Ref::make(self, contents, origin, false);
        };
        match &top.role {
            Role::StandIn(_) => {
                below.new_ref(top.stand_in(contents), origin.map(|ref_| top.stand_in(ref_)))
            }
            Role::Fold => below.new_ref(contents, origin),
            // What will be written is not known yet, so each example gets contents of its own.
            Role::Batch(axis) => {
                let (contents, origin) =
                    (Batched::of(top, contents), origin.map(|ref_| Batched::of(top, ref_)));
                let mapped = contents.mapped || origin.as_ref().is_none_or(|ref_| ref_.mapped);
                let origin = origin.filter(|ref_| ref_.mapped == mapped).map(|ref_| ref_.array);
                let contents = contents.spread_if(&below, axis, mapped)?;
                let array = below.new_ref(&contents, origin.as_ref())?;
                Ok(Batched { array, mapped }.into_array(&below, top))
            }
            _ => Ref::make(self, contents, origin, false),
        }
    }

    /// The last contents of a ref, which can then no longer be used.
    pub fn freeze(&self, ref_: &Array) -> Result<Array> {
        self.check_visible(ref_)?;
        match (self.top(), ref_) {
            (None, Array::Ref(cell)) if shadow::over(cell).is_none() => cell.freeze(self),
            (Some((top, _)), Array::Ref(cell)) if cell.belongs_to(top) => cell.freeze(self),
            (Some((top, below)), _) if !matches!(top.role, Role::Stage(_) | Role::Open(_)) => {
                let Batched { array, mapped } = Batched::of(top, top.stand_in(ref_));
                Ok(Batched { array: below.freeze(&array)?, mapped }.into_array(&below, top))
            }
            _ => bail!(
                Value,
                "{}a ref can be frozen only by the function that made it.\n\
                 Fix: read it with r[...] here, and freeze it outside.",
                self.site()
            ),
        }
    }

    /// The contents of a ref as they are now. Nothing is copied, and later writes leave them alone.
    pub fn read(&self, ref_: &Array) -> Result<Array> {
        self.apply(Get {}, &[ref_])
    }

    /// Replaces the contents of a ref.
    pub fn write(&self, ref_: &Array, contents: &Array) -> Result<()> {
        let swap = Swap { axes: Vec::new(), unique: true, returns: false };
        self.bind(&swap.into(), &[ref_, contents]).map(drop)
    }

    /// A context in which the second ref of each pair takes the place of the first.
    pub fn replacing_refs(&self, pairs: Vec<(Array, Array)>) -> Self {
        self.enter(&Trace::new(Label::internal(), Role::StandIn(pairs)))
    }
}

/// The ref whose contents `ref_` shows, as far as that is known.
fn root(ref_: &Array) -> &Array {
    match ref_ {
        Array::Symbol(symbol) => match ref_.payload(symbol.trace()) {
            Some(Payload::Batch(examples)) => root(examples),
            _ => ref_,
        },
        _ => ref_,
    }
}

/// The same for two refs that are known to share their contents.
pub fn address(ref_: &Array) -> Option<usize> {
    match root(ref_) {
        Array::Ref(cell) => cell.base().identity().into(),
        other => other.identity(),
    }
}

/// How often a ref has been written. Its cell must be in reach, and not behind a Program's input.
fn writes(ref_: &Array) -> u64 {
    if let Array::Ref(cell) = root(ref_) { cell.writes() } else { 0 }
}

/// Whether anything has been written to a ref that the caller made.
pub fn is_written(ref_: &Array) -> bool {
    writes(ref_) > 0
}

/// Whether the refs among `operands` hold values that a run can read and overwrite.
pub fn can_run<'a>(operands: impl IntoIterator<Item = &'a Array>) -> bool {
    operands.into_iter().all(|operand| match operand {
        Array::Ref(cell) => cell.holds_value() && shadow::over(cell).is_none(),
        other => !matches!(other, Array::Symbol(_)),
    })
}

/// The cell, if `operand` is a ref that belongs to the frame `top`. The bottom takes all the rest.
fn own<'a>(top: Option<&Arc<Trace>>, operand: &'a Array) -> Option<&'a Ref> {
    match operand {
        Array::Ref(cell) if top.is_none_or(|top| cell.belongs_to(top)) => Some(cell),
        _ => None,
    }
}

/// Offers an operation that has a ref among its operands to the top frame of `cx`. `None` leaves it
/// to that frame's rule.
#[cold]
pub(crate) fn bind(cx: &Cx, op: &Op, operands: &[&Array]) -> Result<Option<Vec<Array>>> {
    let frame = cx.top();
    match &frame {
        Some((top, _)) if matches!(top.role, Role::StandIn(_)) => return Ok(None),
        // A value that was folded into a trace would go stale.
        Some((top, below)) if matches!(top.role, Role::Fold) => {
            return below.bind(op, operands).map(Some);
        }
        _ => operands.iter().try_for_each(|operand| cx.check_visible(operand))?,
    }
    let top = frame.as_ref().map(|(top, _)| *top);
    let runs = || top.is_none() && !op.has_named_size() && can_run(operands.iter().copied());
    if op.downcast::<Barrier>().is_some() {
        let (is_ref, operands) = (ref_flags(operands), owned(operands));
        let arrays = cx.barrier(&picked(&operands, &inverted(&is_ref)))?;
        return Ok(Some(merged(&is_ref, picked(&operands, &is_ref), arrays)));
    }
    if op.downcast::<CustomLinear>().is_some() {
        return rules::keep_residuals(cx, top, op, operands);
    }
    let results = op.infer(&operands.iter().map(|operand| operand.ty()).collect::<Vec<_>>())?;
    if op.programs().is_empty() {
        let (transpose, update) = (op.downcast::<Transpose>(), Update::of(op));
        ensure!(
            transpose.is_some() || access::is_access(op),
            Type,
            "{}`{}` takes arrays, but got a ref.\nFix: read it with r[...].",
            cx.site(),
            op.name()
        );
        let Some(cell) = own(top, operands[0]) else { return Ok(None) };
        return Ok(Some(match (transpose, update) {
            (Some(transpose), _) => vec![Array::Ref(cell.permuted(&transpose.permutation))],
            (_, None) => vec![cell.get(cx)?],
            (_, Some(update)) if update.needs_code() && runs() => cx.update(op, operands)?,
            (_, Some(update)) => update.apply(cx, cell, &operands[1..])?,
        }));
    }
    if results.iter().any(|ty| ty.is_ref) {
        return forward_refs(cx, op, operands).map(Some);
    }
    if runs() {
        return cx.update(op, operands).map(Some);
    }
    let wants_all = top.is_some_and(|top| needs_values(top, op, operands));
    let choose = |x: &&Array| x.ty().is_ref && (wants_all || own(top, x).is_some());
    let chosen: Vec<_> = operands.iter().map(choose).collect();
    if chosen.contains(&true) {
        return discharge::bind(cx, top, op, operands, &chosen).map(Some);
    }
    match top.map(|top| &top.role) {
        Some(Role::Stage(_) | Role::Open(_)) => Ok(None),
        _ => merge_aliases(op, operands)?.map(|op| cx.bind(&op, operands)).transpose(),
    }
}

/// A derivative rule may close over a ref that is an operand already. The bodies are made to use
/// only the first of the two, so that what is discharged inside them is seen to be one ref.
fn merge_aliases(op: &Op, operands: &[&Array]) -> Result<Option<Op>> {
    let inputs = &operands[usize::from(op.downcast::<Cond>().is_some())..];
    let whole = op.downcast::<Scan>().map_or(inputs.len(), |scan| scan.constants);
    let mut seen = FxHashMap::default();
    let refs = inputs[..whole].iter().enumerate().filter(|(_, x)| x.ty().is_ref);
    let pairs = refs.map(|(at, ref_)| (at, *seen.entry(ref_.identity()).or_insert(at)));
    let repeats: Vec<_> = pairs.filter(|(at, first)| at != first).collect();
    let uses_repeat = |body: &&Program| {
        let used = body.used_inputs();
        repeats.iter().any(|(at, _)| used[*at])
    };
    if repeats.is_empty() || !op.programs().iter().any(uses_repeat) {
        return Ok(None);
    }
    let merge = |body: &Program| {
        let mut merged = body.clone();
        let firsts: FxHashMap<_, _> =
            repeats.iter().map(|&(at, first)| (body.inputs[at], body.inputs[first])).collect();
        for atom in
            merged.equations.iter_mut().flat_map(|x| &mut x.inputs).chain(&mut merged.outputs)
        {
            if let Some(first) = atom.var().and_then(|var| firsts.get(&var)) {
                *atom = Atom::Var(*first);
            }
        }
        Ok(merged)
    };
    let op = op.map_params(|param| match param {
        Param::Program(ByAddress(body)) => Ok(Param::Program(ByAddress(body.derived(
            ("merged", &repeats),
            || merge(&body),
            |_| true,
        )?))),
        other => Ok(other),
    });
    op.map(Some)
}

fn ref_flags(operands: &[&Array]) -> Vec<bool> {
    operands.iter().map(|operand| operand.ty().is_ref).collect()
}

/// Whether the rule of `op` for the frame `top` runs its bodies more or less often than the user
/// wrote, and so has to be given plain values.
fn needs_values(top: &Arc<Trace>, op: &Op, operands: &[&Array]) -> bool {
    let is_traced = |operand: &&Array| operand.payload(top).is_some();
    let reorders = match &top.role {
        // Splitting hoists work out of loops, and repeats it in checkpoints.
        Role::Record(_) => {
            op.downcast::<Call>().is_none()
                && (operands.iter().any(is_traced) || op.contains(CustomLinear::cannot_run))
        }
        // Examples that take different paths all run each one.
        Role::Batch(axis) => {
            op.downcast::<While>().is_some()
                && (axis.name.is_some() || operands.iter().any(is_traced))
                || op.downcast::<Cond>().is_some() && is_traced(&operands[0])
        }
        _ => false,
    };
    reorders && op.contains(access::is_access)
}

/// The known half of a call returns the refs that backward rules need. They go round the call.
fn forward_refs(cx: &Cx, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
    let [body] = op.programs()[..] else { return rules::unreachable_residual(cx) };
    if !matches!(op.inline(), Ok(crate::Inline::Body(_))) {
        return rules::unreachable_residual(cx);
    }
    let is_ref: Vec<_> = body.output_types().iter().map(|ty| ty.is_ref).collect();
    let separate = || {
        let mut views = Program::clone(body);
        views.equations.retain(|x| x.outputs.iter().any(|var| body.types[var.index()].is_ref));
        views.outputs = picked(&body.outputs, &is_ref);
        Ok((views, Arc::new(body.pruned(&inverted(&is_ref)))))
    };
    let (views, rest) = &*body.derived("forwarded", separate, |_| true)?;
    let arrays = cx.bind(&discharge::with_body(op, rest)?, operands)?;
    Ok(merged(&is_ref, crate::replay(cx, views, owned(operands))?, arrays))
}
