//! Checks inside calls, branches, loops, and functions that have rules of their own.

use std::sync::Arc;

use super::automatic::any_not_finite;
use super::outcome::held_constant;
use super::{Check, Checked, Checks, Dropping, Failure, Outcome, checkify};
use crate::primitives::{
    Call, Checkpoint, Code, Cond, CustomCall, Provenance, Rule, Scan, ShardMap, While,
};
use crate::splice::rewritten;
use crate::transform::{Dual, types_of};
use crate::{Array, Cx, Label, Op, Program, Result, Site, refs, replay, trace};

type Bound = Result<(Vec<Array>, Outcome)>;

/// Binds an operation that has bodies.
pub(super) fn bind(cx: &Cx, op: &Op, operands: Vec<Array>, checks: Checks) -> Bound {
    let (cond, scan) = (op.downcast::<Cond>(), op.downcast::<Scan>());
    let (loop_, custom) = (op.downcast::<While>(), op.downcast::<CustomCall>());
    let is_call = op.downcast::<Call>().is_some() || op.downcast::<Checkpoint>().is_some();
    let map = op.downcast::<ShardMap>();
    let is_control = cond.is_some() || scan.is_some() || loop_.is_some();
    let is_opaque = !is_call && !is_control && custom.is_none() && map.is_none();
    // How a primitive is computed is its author's business, reads out of range included.
    let checks = Checks { index: checks.index && !is_opaque, ..checks };
    let bodies = op.programs().into_iter().map(|body| Checked::of(body, checks));
    let bodies = bodies.collect::<Result<Vec<_>>>()?;
    if bodies.iter().all(|body| body.failures.is_empty()) && !op.contains(Check::is) {
        return Ok((cx.bind_all(op.clone(), &operands)?, Outcome::default()));
    }
    let body = &bodies[0];
    let (results, outcome) = if cond.is_some() {
        branch(cx, &bodies, &operands)?
    } else if let Some(scan) = scan {
        scanned(cx, scan, body, operands)?
    } else if let Some(loop_) = loop_ {
        looped(cx, loop_, operands, checks)?
    } else if let Some(call) = custom {
        let (rule, checked) = (call.rule.get().clone(), body.clone());
        let rule: Arc<dyn Rule> = Arc::new(CheckedRule { rule, checked, checks });
        let call = CustomCall { body: body.program.clone(), rule: Code::new(rule) };
        body.split(cx.bind_all(call, &operands)?)
    } else if let Some(map) = map {
        let mut mapped = map.mapped_out.clone();
        mapped.resize(body.program.outputs.len(), true);
        let map = map.with_body(&body.program, map.mapped_in.clone(), mapped);
        let (results, outcomes) = body.split(cx.bind_all(map, &operands)?);
        (results, outcomes.of_any_example(cx)?)
    } else if is_call {
        body.split(cx.bind_all(refs::with_body(op, &body.program)?, &operands)?)
    } else {
        // Its rules know nothing of further results.
        let plain = op.map_programs(|body| rewritten(body, &mut Dropping(&Check::is)))?;
        let outcome = Outcome::new(body.failures.clone(), alone(cx, body, &operands)?);
        (cx.bind_all(plain, &operands)?, outcome)
    };
    // A library function may compute both sides of a `where`. Only what comes out of it counts.
    if (checks.nan || checks.division)
        && (is_opaque || op.programs().into_iter().all(is_library))
        && let Some(shows) = any_not_finite(cx, &results)?
    {
        let others = Checks { nan: false, division: false, ..checks };
        return Ok((results, outcome.unless(cx, &shows, others)?));
    }
    Ok((results, outcome))
}

/// Library functions are traced without sites.
fn is_library(body: &Program) -> bool {
    let is_unplaced = |equation: &crate::Equation| {
        let mut bodies = equation.op.programs().into_iter();
        equation.site.0.is_none()
            && !Check::is(&equation.op)
            && bodies.all(|body| body.with_room(|| is_library(body)))
    };
    body.equations.iter().all(is_unplaced)
}

/// Only the code and the payload of `checked`, for where its results are computed in another way.
fn alone(cx: &Cx, checked: &Checked, operands: &[Array]) -> Result<Vec<Array>> {
    let program = &checked.program;
    // Refs must not be written twice.
    if refs::has_updates(program) {
        return checked.success(cx);
    }
    let wanted: Vec<_> = (0..program.outputs.len()).map(|at| at >= checked.results).collect();
    let derive = || Ok(program.without_effects()?.pruned(&wanted));
    let body = program.derived("outcome", derive, |_| true)?;
    cx.bind_all(Call::new(body), &held_constant(cx, operands)?)
}

/// Each branch returns the payloads of all, and numbers its failures after those before it.
fn branch(cx: &Cx, bodies: &[Arc<Checked>], operands: &[Array]) -> Bound {
    let widened = |taken: usize| {
        Checked::trace(&bodies[taken].program.input_types(), |cx, x| {
            let (results, own) = bodies[taken].split(replay(cx, &bodies[taken].program, x)?);
            let mut outcome = Outcome::default();
            for (at, body) in bodies.iter().enumerate() {
                let idle = || Ok(Outcome::new(body.failures.clone(), body.success(cx)?));
                outcome
                    .then(cx, if at == taken { Ok(own.clone()) } else { idle() as Result<_> }?)?;
            }
            Ok((results, outcome))
        })
    };
    let widened = (0..bodies.len()).map(widened).collect::<Result<Vec<_>>>()?;
    let branches = widened.iter().map(|branch| branch.program.clone()).collect();
    Ok(widened[0].split(cx.bind_all(Cond { branches }, operands)?))
}

/// A loop's body that carries the code and the payload, and keeps those of the first failure. They
/// stand before the input `input`, and before the result `result`.
fn latching(step: &Checked, input: usize, result: usize) -> Result<Arc<Program>> {
    let (mut types, carried) = (step.program.input_types(), step.program.output_types());
    let carried = &carried[step.results..];
    types.splice(input..input, carried.iter().cloned());
    let closed = trace(&Cx::detached(), Label::internal(), &types, |cx, mut x| {
        let before: Vec<_> = x.drain(input..input + carried.len()).collect();
        let failed = Outcome::new(Vec::new(), before.clone()).failed(cx)?;
        let mut results = replay(cx, &step.program, x)?;
        let pairs = before.iter().zip(results.split_off(step.results));
        let after = pairs.map(|(old, new)| cx.select(&failed, old, &new));
        results.splice(result..result, after.collect::<Result<Vec<_>>>()?);
        Ok(results)
    })?;
    Ok(closed.program)
}

fn scanned(cx: &Cx, scan: &Scan, step: &Checked, mut operands: Vec<Array>) -> Bound {
    let (initial, sliced) = (step.success(cx)?, scan.constants + scan.carries);
    let carries = scan.carries + initial.len();
    operands.splice(sliced..sliced, initial);
    let (body, length) = (latching(step, sliced, scan.carries)?, scan.length.clone());
    let mut results = cx.bind_all(Scan { body, carries, length, ..*scan }, &operands)?;
    let arrays = results.drain(scan.carries..carries).collect();
    Ok((results, Outcome::new(step.failures.clone(), arrays)))
}

/// A condition can return only its verdict. So it moves to the end of the body, which carries that.
fn looped(cx: &Cx, loop_: &While, mut operands: Vec<Array>, checks: Checks) -> Bound {
    let (verdict, mut outcome) = checkify(cx, &loop_.condition, operands.clone(), checks)?;
    let (constants, last) = (loop_.constants, operands.len());
    operands.extend(verdict);
    let step = Checked::trace(&types_of(&operands), |cx, mut x| {
        x.truncate(last);
        let (carries, mut outcome) = checkify(cx, &loop_.body, x.clone(), checks)?;
        x.splice(constants.., carries.iter().cloned());
        let (verdict, tested) = checkify(cx, &loop_.condition, x, checks)?;
        outcome.then(cx, tested)?;
        Ok(([carries, verdict].concat(), outcome))
    })?;
    let body = latching(&step, operands.len(), step.results)?;
    let types = body.input_types();
    let test = trace(&Cx::detached(), Label::internal(), &types, |_, x| Ok(vec![x[last].clone()]))?;
    operands.extend(step.success(cx)?);
    let loop_ = While { condition: test.program, body, constants };
    let (mut results, later) = step.split(cx.bind_all(loop_, &operands)?);
    results.pop();
    outcome.then(cx, later)?;
    Ok((results, outcome))
}

/// The rule of a checked function. Its failures are still those of the function, which runs
/// beside the rule as far as they need.
struct CheckedRule {
    rule: Arc<dyn Rule>,
    checked: Arc<Checked>,
    checks: Checks,
}

impl CheckedRule {
    /// A rule that calls its function repeats the function's checks. Any other is left to raise.
    fn covers(&self, op: &Op) -> bool {
        let place = |site: &Site| site.0.as_ref().map(|(x, at)| (Arc::as_ptr(x).cast::<()>(), *at));
        let is_known = |failure: &Failure| {
            self.checked.failures.iter().any(|known| place(&known.site) == place(&failure.site))
        };
        op.downcast::<Check>()
            .is_some_and(|check| !self.checks.user || check.failures.get().iter().all(is_known))
    }
}

impl Rule for CheckedRule {
    fn provenance(&self) -> Result<Provenance> {
        Ok(self.rule.provenance()?.varied(self.checks))
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let primals: Vec<_> = operands.iter().map(|dual| dual.primal.clone()).collect();
        let outcome = alone(cx, &self.checked, &primals)?;
        let mut results = refs::apply_traced(cx, &*self.rule, operands, |traced, arguments| {
            let is_covered = |op: &Op| !refs::has_updates(&self.checked.program) && self.covers(op);
            let program = rewritten(&traced.program, &mut Dropping(&is_covered))?;
            replay(cx, &program, traced.operands(arguments))
        })?;
        results.extend(outcome.into_iter().map(Dual::constant));
        Ok(results)
    }
}
