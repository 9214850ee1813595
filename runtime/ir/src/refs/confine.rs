//! Keeps a custom rule's use of refs true to the place of its call.
//!
//! A rule runs long after its call was staged, so nothing knows beforehand which refs it will use.
//! Where the call is moved, or runs for examples that do not reach it, its rule is therefore wrapped
//! in one that traces it first, and looks. A `check` is masked in the same way.

use std::sync::Arc;

use super::access::Update;
use crate::checkify::Check;
use crate::primitives::{Code, Cond, CustomCall, CustomLinear, Provenance, Pullback, Rule};
use crate::primitives::{Defined, Scan, While};
use crate::transform::{Dual, jvp, placed, present, types_of};
use crate::{
    Array, Atom, Closed, Cx, DType, Dim, Label, Op, Program, Result, Tangent, Type, ensure, replay,
    trace,
};

fn has_rule(op: &Op) -> bool {
    op.contains(|op| {
        op.downcast::<CustomCall>().is_some()
            || op.downcast::<CustomLinear>().is_some()
            || Check::is(op)
    })
}

/// Whether `program` holds a custom rule or a check at any depth.
pub(crate) fn has_rules(program: &Program) -> bool {
    program.equations.iter().any(|equation| has_rule(&equation.op))
}

/// Whether `program` writes a ref at any depth.
pub(crate) fn has_updates(program: &Program) -> bool {
    program.equations.iter().any(|equation| equation.op.contains(|op| Update::of(op).is_some()))
}

/// Traces `rule`, and leaves it to `run` to apply the Program to its arguments.
pub(crate) fn apply_traced(
    cx: &Cx,
    rule: &dyn Rule,
    operands: &[Dual],
    run: impl FnOnce(&Closed, Vec<Array>) -> Result<Vec<Array>>,
) -> Result<Vec<Dual>> {
    let (given, mut gives) = (jvp::varying(operands), Vec::new());
    let arguments = jvp::interleave(cx, operands, &given)?;
    let traced = trace(cx, Label::internal(), &types_of(&arguments), |cx, x| {
        let results = rule.apply(cx, &jvp::pair_up(x, &given))?;
        gives = jvp::varying(&results);
        jvp::interleave(cx, &results, &gives)
    })?;
    Ok(jvp::pair_up(run(&traced, arguments)?, &gives))
}

/// `program` with forward rules that refuse any ref but their operands. It is for a body that works
/// on a copy of some refs' contents, beside which the refs themselves are out of date.
pub(super) fn sealed(program: &Program) -> Result<Arc<Program>> {
    let derive = || {
        let mut program = program.clone();
        for equation in program.equations.iter_mut().filter(|x| has_rule(&x.op)) {
            equation.op = equation.op.map_programs(|body| Ok(Program::clone(&*sealed(body)?)))?;
            if let Some(call) = equation.op.downcast::<CustomCall>() {
                let rule: Arc<dyn Rule> = Arc::new(SealedRule(call.rule.get().clone()));
                equation.op = CustomCall { body: call.body.clone(), rule: Code::new(rule) }.into();
            }
        }
        Ok(program)
    };
    program.derived("sealed", derive, |_| true)
}

struct SealedRule(Arc<dyn Rule>);

impl Rule for SealedRule {
    fn provenance(&self) -> Result<Provenance> {
        Ok(self.0.provenance()?.varied("sealed"))
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        apply_traced(cx, &*self.0, operands, |traced, arguments| {
            let program = &traced.program;
            let captured = &program.inputs[..traced.captured.len()];
            let is_captured_ref = |atom: &Atom| {
                program.type_of(atom).is_ref && atom.var().is_some_and(|x| captured.contains(&x))
            };
            // A backward rule may keep any ref, since it runs when they are all up to date.
            let mut forward =
                program.equations.iter().filter(|x| x.op.downcast::<CustomLinear>().is_none());
            ensure!(
                !forward.any(|equation| equation.inputs.iter().any(is_captured_ref)),
                Value,
                "{}a derivative rule uses a ref that its own function does not use, inside a loop, \
                 branch or checkpoint that works on refs.\n\
                 Fix: pass the ref to that function as an argument.",
                cx.site()
            );
            replay(cx, &*sealed(program)?, traced.operands(arguments))
        })
    }
}

/// `program` with a new first input, a `Bool`. Where that is false, its rules write no ref, and
/// its checks pass.
pub(crate) fn masked(program: &Program) -> Result<Arc<Program>> {
    let derive = || {
        let mut program = program.clone();
        let active = program.new_var(Type::new(DType::Bool, Vec::<Dim>::new()));
        program.inputs.insert(0, active);
        for equation in program.equations.iter_mut().filter(|x| has_rule(&x.op)) {
            let op = equation.op.map_programs(|body| Ok(Program::clone(&*masked(body)?)))?;
            equation.inputs.insert(usize::from(op.downcast::<Cond>().is_some()), Atom::Var(active));
            equation.op = with_mask(op)?;
        }
        Ok(program)
    };
    program.derived("masked", derive, |_| true)
}

/// An operation whose bodies take the mask already, made to pass it on.
fn with_mask(op: Op) -> Result<Op> {
    Ok(if let Some(scan) = op.downcast::<Scan>() {
        let (body, length) = (scan.body.clone(), scan.length.clone());
        Scan { body, length, constants: scan.constants + 1, ..*scan }.into()
    } else if let Some(loop_) = op.downcast::<While>() {
        let (condition, body) = (loop_.condition.clone(), loop_.body.clone());
        While { condition, body, constants: loop_.constants + 1 }.into()
    } else if let Some(call) = op.downcast::<CustomCall>() {
        let rule: Arc<dyn Rule> = Arc::new(MaskedRule(call.rule.get().clone()));
        CustomCall { body: call.body.clone(), rule: Code::new(rule) }.into()
    } else if let Some(linear) = op.downcast::<CustomLinear>() {
        let pullback: Arc<dyn Pullback> = Arc::new(MaskedPullback(linear.pullback.get().clone()));
        let (pullback, residuals) = (Code::new(pullback), linear.residuals + 1);
        let (results, forward) = (linear.results.clone(), linear.forward.clone());
        CustomLinear { pullback, residuals, results, forward }.into()
    } else if let Some(check) = op.downcast::<Check>() {
        check.with_mask()?.into()
    } else if let Some(defined) = op.downcast::<Defined>() {
        Defined {
            primitive: defined.primitive.clone(),
            definition: defined.definition.clone(),
            captured: defined.captured + 1,
            results: defined.results.clone(),
            body: defined.body.clone(),
            flaw: defined.flaw.clone(),
        }
        .into()
    } else {
        op
    })
}

/// Runs a traced rule. One that writes refs gives zeros instead, unless it is `active`.
fn run_if(cx: &Cx, active: &Array, traced: &Closed, arguments: Vec<Array>) -> Result<Vec<Array>> {
    let program = &traced.program;
    if !has_updates(program) {
        let operands = [vec![active.clone()], traced.operands(arguments)].concat();
        return replay(cx, &*masked(program)?, operands);
    }
    let idle = trace(cx, Label::internal(), &types_of(&arguments), |cx, _| {
        program.output_types().iter().map(|ty| cx.zeros(ty)).collect()
    })?;
    Cond::bind(cx, &cx.convert(active, DType::I32, false)?, &[&idle, traced], arguments)
}

struct MaskedRule(Arc<dyn Rule>);

impl Rule for MaskedRule {
    fn provenance(&self) -> Result<Provenance> {
        let mut provenance = self.0.provenance()?;
        provenance.constants.iter_mut().for_each(|position| *position += 1);
        Ok(provenance.varied("masked"))
    }

    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let active = &operands[0].primal;
        apply_traced(cx, &*self.0, &operands[1..], |traced, x| run_if(cx, active, traced, x))
    }
}

struct MaskedPullback(Arc<dyn Pullback>);

impl Pullback for MaskedPullback {
    fn provenance(&self) -> Result<Provenance> {
        Ok(self.0.provenance()?.varied("masked"))
    }

    fn apply(
        &self,
        cx: &Cx,
        mut arguments: Vec<Array>,
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let active = arguments.remove(0);
        let (residuals, given, mut gives) = (arguments.len(), present(cotangents), Vec::new());
        arguments.extend(cotangents.iter().flatten().cloned());
        let traced = trace(cx, Label::internal(), &types_of(&arguments), |cx, mut x| {
            let cotangents = placed(&given, x.split_off(residuals));
            let pulled = self.0.apply(cx, x, &cotangents)?;
            gives = present(&pulled);
            Ok(pulled.into_iter().flatten().collect())
        })?;
        Ok(placed(&gives, run_if(cx, &active, &traced, arguments)?))
    }
}
