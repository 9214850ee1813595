//! Choosing one of several Programs to run.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::forwarding::Forwarding;
use super::masked::{any, choose, may_not_end, stand_in};
use super::{refuse_io, share_captures, with_padded_inputs, with_padded_outputs};
use crate::op::{Pruned, not_linear};
use crate::primitive;
use crate::primitives::call::check_inputs;
use crate::primitives::{EQ, MAX, MIN, StopGradient};
use crate::transform::{
    Axis, Batched, Closed, Derived, Dual, Operand, Recorder, batch, inverted, jvp, merged, owned,
    picked, placed, present, split, transpose_body, vmap, widen,
};
use crate::{
    Array, Cx, DType, Form, Kinds, Label, Op, Primitive, Program, Result, Tangent, Type, bail,
    ensure, joined, refs, replay, trace,
};

/// How many groups a long list of branches is cut into.
const GROUPS: usize = 8;

primitive! {
    /// Operands: a scalar `I32`, clamped to choose a branch, then what every branch takes.
    Cond("cond") { branches: Vec<Arc<Program>> }
}

impl Cond {
    pub fn bind(
        cx: &Cx,
        index: &Array,
        branches: &[&Closed],
        operands: Vec<Array>,
    ) -> Result<Vec<Array>> {
        if captures_apart(branches) {
            return Self::bind_nested(cx, index, branches, &operands);
        }
        let (branches, captured) = share_captures(branches);
        let operands = [vec![index.clone()], captured, operands].concat();
        let whole = Self { branches };
        whole.infer(&operands.iter().map(Array::ty).collect::<Vec<_>>())?;
        let forwarding = Forwarding::of_branches(&whole.branches);
        let branches = whole.branches.iter().map(|x| forwarding.body(x)).collect::<Result<_>>()?;
        Ok(forwarding.results(cx.bind_all(Self { branches }, &operands)?, &operands[1..]))
    }

    /// Chooses a group of branches, and then among those. Each takes only what its group captured.
    fn bind_nested(
        cx: &Cx,
        index: &Array,
        branches: &[&Closed],
        operands: &[Array],
    ) -> Result<Vec<Array>> {
        let (index, size) = (clamped(cx, index, branches.len())?, branches.len().div_ceil(GROUPS));
        let group = |(number, members): (usize, &[&Closed])| {
            trace(cx, Label::internal(), &[], |cx, _| {
                let within = cx.sub(&index, &index.scalar_like((number * size) as i64))?;
                Self::bind(cx, &within, members, operands.to_vec())
            })
        };
        let groups = branches.chunks(size).enumerate().map(group).collect::<Result<Vec<_>>>()?;
        let number = cx.div(&index, &index.scalar_like(size as i64))?;
        Self::bind(cx, &number, &groups.iter().collect::<Vec<_>>(), Vec::new())
    }

    /// Derives the branches so that they agree: an output that is flagged in one is in all.
    fn agreeing<T>(
        &self,
        derive: impl Fn(&Program, &[bool]) -> Result<T>,
        flags: impl Fn(&T) -> &[bool],
    ) -> Result<Vec<T>> {
        let free = self.branches.iter().map(|branch| derive(branch, &[]));
        let free = free.collect::<Result<Vec<_>>>()?;
        let mut forced = vec![false; flags(&free[0]).len()];
        for derived in &free {
            widen(&mut forced, flags(derived));
        }
        let agreed = |(derived, branch): (T, &Arc<Program>)| {
            if flags(&derived) == forced { Ok(derived) } else { derive(branch, &forced) }
        };
        free.into_iter().zip(&self.branches).map(agreed).collect()
    }

    fn bind_derived(
        cx: &Cx,
        index: &Array,
        branches: &[Arc<Derived>],
        operands: Vec<Array>,
    ) -> Result<Vec<Array>> {
        Self::bind(
            cx,
            index,
            &branches.iter().map(|branch| &branch.closed).collect::<Vec<_>>(),
            operands,
        )
    }

    /// Runs every branch for every example, and selects.
    fn select_branch(&self, cx: &Cx, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (index, operands) = (&operands[0].array, &operands[1..]);
        let number = |value: usize| index.scalar_like(value as i64);
        let index = clamped(cx, index, self.branches.len())?;
        let mut results: Option<Vec<Array>> = None;
        for (position, branch) in self.branches.iter().enumerate() {
            let chosen = cx.apply(&EQ, &[&index, &number(position)])?;
            let run = if may_not_end(branch) { run_where_chosen } else { run_for_all };
            let outputs = run(cx, axis, branch, &chosen, operands)?;
            results = Some(match results {
                Some(others) => (outputs.iter().zip(&others))
                    .map(|(x, y)| choose(cx, &chosen, x, y))
                    .collect::<Result<_>>()?,
                None => outputs,
            });
        }
        Ok(results.into_iter().flatten().map(Batched::mapped).collect())
    }
}

fn clamped(cx: &Cx, index: &Array, count: usize) -> Result<Array> {
    let raised = cx.apply(&MAX, &[index, &index.scalar_like(0)])?;
    cx.apply(&MIN, &[&raised, &index.scalar_like(count as i64 - 1)])
}

/// Whether there are many branches, with values of their own. Each branch takes what any captured,
/// so one `cond` would grow with the square of their number.
fn captures_apart(branches: &[&Closed]) -> bool {
    branches.len() > GROUPS * GROUPS && {
        let mut seen = FxHashSet::default();
        let all = branches.iter().flat_map(|branch| &branch.captured);
        let distinct = all.filter(|x| x.identity().is_none_or(|x| seen.insert(x))).count();
        branches.iter().all(|branch| GROUPS * branch.captured.len() < distinct)
    }
}

/// Derivatives are stopped on the way in for examples that have not `chosen` the branch, so that
/// its NaNs stay out of the gradient.
fn run_for_all(
    cx: &Cx,
    axis: &Axis,
    branch: &Program,
    chosen: &Array,
    operands: &[Batched],
) -> Result<Vec<Array>> {
    let arguments = [&[Batched::mapped(chosen.clone())], operands].concat();
    let outputs = vmap(cx, Label::internal(), axis, arguments, |cx, arguments| {
        let guard = |x: &Array| {
            if x.dtype().is(Kinds::INEXACT) && !x.is_ref() {
                cx.select(&arguments[0], x, &cx.apply(StopGradient {}, &[x])?)
            } else {
                Ok(x.clone())
            }
        };
        let operands = arguments[1..].iter().map(guard).collect::<Result<_>>()?;
        if !refs::has_rules(branch) {
            return replay(cx, branch, operands);
        }
        replay(cx, &*refs::masked(branch)?, [vec![arguments[0].clone()], operands].concat())
    })?;
    outputs.iter().map(|output| output.spread(cx, axis)).collect()
}

/// As [`run_for_all`], but the branch sees only the operands of examples that have chosen it.
fn run_where_chosen(
    cx: &Cx,
    axis: &Axis,
    branch: &Program,
    chosen: &Array,
    operands: &[Batched],
) -> Result<Vec<Array>> {
    let taken = trace(cx, Label::internal(), &[], |cx, _| {
        let outputs = run_for_all(cx, axis, branch, chosen, &stand_in(cx, chosen, operands)?)?;
        // The others then get the same whether or not the branch is skipped.
        outputs.iter().map(|x| choose(cx, chosen, x, &cx.zeros(x.ty())?)).collect()
    })?;
    let skipped = trace(cx, Label::internal(), &[], |cx, _| {
        taken.program.output_types().iter().map(|ty| cx.zeros(ty)).collect()
    })?;
    let index = cx.convert(&any(cx, chosen)?, DType::I32, false)?;
    Cond::bind(cx, &index, &[&skipped, &taken], Vec::new())
}

impl Primitive for Cond {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let (Some((index, operands)), Some(first)) =
            (operands.split_first(), self.branches.first())
        else {
            bail!(Value, "cond needs an index and at least one branch.");
        };
        ensure!(
            index.dtype == DType::I32 && index.rank() == 0,
            Type,
            "cond needs a scalar int32 index, but got {index}."
        );
        let mut results = first.output_types();
        for branch in &self.branches {
            check_inputs(Self::NAME, branch, operands)?;
            let types = branch.output_types();
            let agree = types.len() == results.len()
                && types.iter().zip(&results).all(|(a, b)| a.matches(b));
            ensure!(
                agree,
                Type,
                "branches must return the same types, but got ({}) and ({}).",
                joined(&results, ", "),
                joined(&types, ", ")
            );
            results.iter_mut().zip(types).for_each(|(result, ty)| result.weak &= ty.weak);
        }
        Ok(results)
    }

    fn form(&self) -> Form<'_> {
        Form::Cond { branches: self.programs() }
    }

    fn programs(&self) -> Vec<&Program> {
        self.branches.iter().map(|branch| &**branch).collect()
    }

    fn jvp(&self, cx: &Cx, _: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let varying = jvp::varying(&operands[1..]);
        let branches = self.agreeing(
            |branch, forced| jvp::derive(cx, branch, &varying, forced),
            |derived| &derived.flags,
        )?;
        let results = Self::bind_derived(
            cx,
            &operands[0].primal,
            &branches,
            jvp::interleave(cx, &operands[1..], &varying)?,
        )?;
        Ok(jvp::pair_up(results, &branches[0].flags))
    }

    /// Residuals that are only views of operands go round the known branches, so that an enclosing
    /// scan does not stack them.
    fn split(&self, recorder: &Recorder, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        if recorder.is_unknown(operands[0]) {
            return recorder.record(op, operands);
        }
        let (index, unknown, operands) =
            (operands[0], recorder.unknown(&operands[1..]), owned(&operands[1..]));
        let halves = self.agreeing(
            |branch, forced| split::derive(branch, &unknown, forced),
            |halves| &halves.flags,
        )?;
        let results = halves[0].known_results();
        let known_operands = picked(&operands, &inverted(&unknown));
        let (mut kept, mut views) = (Vec::<Vec<_>>::new(), Vec::new());
        for half in &halves {
            let inlined = half.known_inlined()?;
            let mut is_view = inlined.views_of_inputs();
            is_view[..results].fill(false);
            let viewing = inlined.without_effects()?.pruned(&is_view);
            views.extend(replay(recorder.cx(), &viewing, known_operands.clone())?);
            kept.push(half.known.output_types().into_iter().zip(is_view).skip(results).collect());
        }
        let (residuals, slots) = Self::residual_slots(kept.iter().cloned());
        let mut is_computed = vec![true; results + residuals.len()];
        for (slot, (_, is_view)) in slots.iter().flatten().zip(kept.iter().flatten()) {
            is_computed[results + slot] = !is_view;
        }
        let (mut known, mut waiting) = (Vec::new(), Vec::new());
        for (half, own) in halves.iter().zip(&slots) {
            known.push(with_padded_outputs(&half.known, &residuals, own)?);
            waiting.push(with_padded_inputs(&half.unknown, 0, &residuals, own));
        }
        let index = || vec![index.clone()];
        let branches = known.iter().map(|branch| Arc::new(branch.pruned(&is_computed))).collect();
        let computed =
            recorder.cx().bind_all(Self { branches }, &[index(), known_operands].concat())?;
        let mut known = merged(&is_computed, computed, views);
        let operands = [index(), known.split_off(results), picked(&operands, &unknown)].concat();
        Ok(merged(
            &halves[0].flags,
            recorder.record_all(Self { branches: waiting }, &operands)?,
            known,
        ))
    }

    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let Some(index) = operands[0].known() else { return not_linear(Self::NAME) };
        let linear = Operand::linear_flags(operands);
        let given = present(cotangents);
        let branches = self.agreeing(
            |branch, forced| transpose_body(cx, branch, &linear[1..], &given, forced),
            |derived| &derived.flags,
        )?;
        let mut arguments = Operand::all_known(&operands[1..]);
        arguments.extend(cotangents.iter().flatten().cloned());
        let pulled =
            placed(&branches[0].flags, Self::bind_derived(cx, index, &branches, arguments)?);
        Ok(merged(&linear, pulled, std::iter::repeat(None)))
    }

    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        if operands[0].mapped {
            refuse_io(op)?;
            return self.select_branch(cx, axis, operands);
        }
        let mapped = batch::mapped_flags(&operands[1..]);
        let branches = self.agreeing(
            |branch, forced| batch::derive(cx, axis, branch, &mapped, forced),
            |derived| &derived.flags,
        )?;
        let arrays = operands[1..].iter().map(|operand| operand.array.clone()).collect();
        Ok(batch::flagged(
            Self::bind_derived(cx, &operands[0].array, &branches, arrays)?,
            &branches[0].flags,
        ))
    }

    fn prune(&self, used: &[bool]) -> Option<Pruned> {
        let branches: Vec<_> = self.branches.iter().map(|branch| branch.pruned(used)).collect();
        let mut inputs = vec![false; branches[0].inputs.len()];
        for branch in &branches {
            widen(&mut inputs, &branch.used_inputs());
        }
        let branches =
            branches.into_iter().map(|branch| Arc::new(branch.with_inputs(&inputs))).collect();
        Some(Pruned {
            op: Self { branches }.into(),
            operands: [vec![true], inputs].concat(),
            results: used.to_vec(),
        })
    }
}
