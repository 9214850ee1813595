//! Traces custom derivative rules into functions.
//!
//! A rule is numbered where it is met and traced later, lower orders first. Its functions may hold
//! more rules, without end. One that has been met before keeps its number, which closes the chain.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use ferrax_ir::primitives::{self, Callback, CustomCall, CustomLinear, Provenance, Pullback};
use ferrax_ir::transform::Dual;
use ferrax_ir::{
    Array, Closed, Cx, Equation, KeyBytes, Kinds, Label, Op, Program, Result, Tangent, Type,
    ensure, trace,
};
use ferrax_runtime::EAGER;
use serde_json::{Map, Value as Json};

use super::graph::{GraphExport, simplified};
use crate::contains;
use crate::document::{Case, LONGEST, RuleKind, StoredRule, line};
use crate::no_derivative::NoDerivative;
use crate::size::given_names;

/// The highest derivative that is saved of a chain that does not close.
const HIGHEST_ORDER: usize = 4;
/// Rules such as odeint's grow several times over with each order. Past the second, a chain goes on
/// only while the text of its functions is shorter than this.
const SHORT_CHAIN: usize = 64 << 10;
/// Leaves most of a document for what inference needs.
const MOST_BYTES: usize = LONGEST / 4;
/// A rule that sees zeros is traced for each choice among this many tangents: seven times.
const EVERY_CHOICE: usize = 3;
/// Among up to this many, it is traced for each alone and for all together.
const EACH_ALONE: usize = 8;

/// The code that an operation is differentiated by.
pub enum TracedDerivative {
    Jvp(Arc<dyn primitives::Rule>),
    Transpose { pullback: Arc<dyn Pullback>, residuals: usize },
}

impl TracedDerivative {
    pub fn of(op: &Op) -> Option<Self> {
        let transpose = |linear: &CustomLinear| Self::Transpose {
            pullback: linear.pullback.get().clone(),
            residuals: linear.residuals,
        };
        let jvp = |call: &CustomCall| Self::Jvp(call.rule.get().clone());
        op.downcast().map(jvp).or_else(|| op.downcast().map(transpose))
    }
}

/// How many rules of each kind lead to a function, and the position of the first of them.
#[derive(Clone, Copy, Default)]
struct Level {
    root: Option<usize>,
    jvps: usize,
    transposes: usize,
}

/// A call whose rule is to be traced.
struct RuleUse {
    position: usize,
    op: Op,
    derivative: TracedDerivative,
    provenance: Provenance,
    operands: Vec<Type>,
    varying: Vec<bool>,
    results: Vec<Type>,
    level: Level,
}

#[derive(Default)]
pub struct Tracing {
    /// Each entry keeps its rule alive, and so its identity its own.
    positions: HashMap<KeyBytes, (usize, Op)>,
    waiting: VecDeque<RuleUse>,
    /// The length of each chain's functions, by its root.
    bytes: HashMap<Option<usize>, usize>,
    /// Of the function that is being written.
    level: Level,
}

impl Tracing {
    pub fn is_in_rule(&self) -> bool {
        self.level.root.is_some()
    }
}

/// One case of a rule as a Program, and the positions of the tangents that it gives.
type TracedCase = (Closed, Vec<usize>);

impl RuleUse {
    /// The operands that the rule takes as they are, and the types of what it takes tangents of.
    fn signature(&self) -> (&[Type], &[Type]) {
        match self.derivative {
            TracedDerivative::Jvp(_) => (&self.operands, &self.operands),
            TracedDerivative::Transpose { residuals, .. } => {
                (&self.operands[..residuals], &self.results)
            }
        }
    }

    /// The sets of tangents to trace the rule for, smaller ones first.
    fn choices(&self) -> Vec<Vec<usize>> {
        let can_vary = |at: &usize| match self.derivative {
            TracedDerivative::Jvp(_) => {
                self.varying[*at] && !self.provenance.constants.contains(at)
            }
            TracedDerivative::Transpose { .. } => self.results[*at].dtype.is(Kinds::INEXACT),
        };
        let all: Vec<_> = (0..self.signature().1.len()).filter(can_vary).collect();
        let subset = |bits: usize| {
            let chosen = all.iter().enumerate().filter(move |(bit, _)| bits >> bit & 1 == 1);
            chosen.map(|(_, at)| *at).collect::<Vec<_>>()
        };
        let mut choices: Vec<_> = match all.len() {
            0 => return Vec::new(),
            _ if self.provenance.fills_zeros => Vec::new(),
            count if count <= EVERY_CHOICE => (1..(1 << count) - 1).map(subset).collect(),
            count if count <= EACH_ALONE => all.iter().map(|at| vec![*at]).collect(),
            _ => Vec::new(),
        };
        choices.sort_by_key(Vec::len);
        choices.push(all);
        choices
    }

    /// `derive` gets the known operands and a place for each tangent. It returns the results, if
    /// the rule has any, and the tangents that it gives.
    fn trace(
        &self,
        takes: &[usize],
        derive: impl FnOnce(&Cx, Vec<Array>, Vec<Tangent>) -> Result<(Vec<Array>, Vec<Tangent>)>,
    ) -> Result<TracedCase> {
        let ((known, linear), mut gives) = (self.signature(), Vec::new());
        let tangents = takes.iter().map(|at| linear[*at].tangent());
        let types: Vec<_> = known.iter().cloned().chain(tangents).collect();
        let traced = trace(&EAGER, Label::internal(), &types, |cx, mut arrays| {
            let mut tangents = vec![None; linear.len()];
            let given = takes.iter().zip(arrays.split_off(known.len()));
            given.for_each(|(at, tangent)| tangents[*at] = Some(tangent));
            let (mut outputs, tangents) = derive(cx, arrays, tangents)?;
            let (wanted, is_jvp) = (self.targets(), self.is_jvp());
            let fits = tangents.len() == wanted.len()
                && outputs.iter().zip(wanted).all(|(x, ty)| x.ty().matches(ty));
            ensure!(fits, Type, "it returns other arrays than its function does.");
            for (at, (tangent, ty)) in tangents.into_iter().zip(wanted).enumerate() {
                let Some(tangent) = tangent.filter(|_| ty.dtype.is(Kinds::INEXACT)) else {
                    continue;
                };
                ensure!(tangent.dtype() == ty.dtype, Type, "it gives {} for {ty}.", tangent.ty());
                let fit = if is_jvp { Cx::broadcast } else { Cx::sum_to_shape };
                outputs.push(fit(cx, &tangent, &ty.shape)?);
                gives.push(at);
            }
            Ok(outputs)
        })?;
        let traced = traced.with_refs_read(&EAGER)?;
        let program = simplified(&traced.program)?.into();
        Ok((Closed { program, captured: traced.captured }, gives))
    }

    fn is_jvp(&self) -> bool {
        matches!(self.derivative, TracedDerivative::Jvp(_))
    }

    /// The types of what the rule gives tangents for.
    fn targets(&self) -> &[Type] {
        match self.derivative {
            TracedDerivative::Jvp(_) => &self.results,
            TracedDerivative::Transpose { residuals, .. } => &self.operands[residuals..],
        }
    }

    fn trace_rule(&self, takes: &[usize]) -> Result<TracedCase> {
        self.trace(takes, |cx, known, tangents| match &self.derivative {
            TracedDerivative::Jvp(rule) => {
                let dual = |(primal, tangent)| Dual { primal, tangent };
                let duals: Vec<_> = known.into_iter().zip(tangents).map(dual).collect();
                Ok(rule.apply(cx, &duals)?.into_iter().map(|x| (x.primal, x.tangent)).unzip())
            }
            TracedDerivative::Transpose { pullback, .. } => {
                Ok((Vec::new(), pullback.apply(cx, known, &tangents)?))
            }
        })
    }

    /// A case whose results are the operation's own, and whose tangents are errors.
    fn trace_refusal(&self, takes: &[usize], why: &str) -> Result<TracedCase> {
        let message: Arc<str> = format!(
            "this loaded Program lacks a derivative of `{}`: {why}\n\
             Fix: differentiate the original function, or trace and save its `grad`.",
            name(&self.provenance)
        )
        .into();
        self.trace(takes, |cx, known, tangents| {
            let results =
                if self.is_jvp() { cx.bind_all(self.op.clone(), &known)? } else { vec![] };
            let refused = |ty: &Type| {
                let given = tangents.iter().flatten().cloned();
                let operands: Vec<_> = [cx.zeros(ty)?].into_iter().chain(given).collect();
                Ok(cx.bind_all(NoDerivative { message: message.clone() }, &operands)?.pop())
            };
            Ok((results, self.targets().iter().map(refused).collect::<Result<_>>()?))
        })
    }
}

fn name(provenance: &Provenance) -> &str {
    provenance.name.as_deref().unwrap_or("a function")
}

impl GraphExport {
    /// The position of the rule of `equation`, whose other `attributes` are written.
    pub(super) fn rule(
        &mut self,
        derivative: TracedDerivative,
        source: &Program,
        equation: &Equation,
        varying: &[bool],
        attributes: &Map<String, Json>,
    ) -> Result<usize> {
        let mut level = self.tracing.level;
        let (provenance, address, kind) = match &derivative {
            TracedDerivative::Jvp(rule) => {
                level.jvps += 1;
                (rule.provenance()?, Arc::as_ptr(rule).cast::<()>(), RuleKind::Jvp)
            }
            TracedDerivative::Transpose { pullback, .. } => {
                level.transposes += 1;
                (pullback.provenance()?, Arc::as_ptr(pullback).cast::<()>(), RuleKind::Transpose)
            }
        };
        let operands: Vec<_> = equation.inputs.iter().map(|x| source.type_of(x).clone()).collect();
        let identity = provenance.identity.as_ref().ok_or(address);
        let key = KeyBytes::of((identity, &operands, varying, line(attributes)));
        if let Some((position, _)) = self.tracing.positions.get(&key) {
            return Ok(*position);
        }
        let (position, op) = (self.rules.len(), equation.op.clone());
        level.root.get_or_insert(position);
        let name = name(&provenance).into();
        self.rules.push(StoredRule { name, kind, sizes: BTreeSet::new(), cases: Vec::new() });
        self.tracing.positions.insert(key, (position, op.clone()));
        let results =
            equation.outputs.iter().map(|var| source.types[var.index()].clone()).collect();
        let varying = varying.to_vec();
        let found =
            RuleUse { position, op, derivative, provenance, operands, varying, results, level };
        self.tracing.waiting.push_back(found);
        Ok(position)
    }

    /// Fills in the rules that have been met in `model`, and those that they lead to.
    pub fn trace_rules(&mut self, model: &Closed) -> Result<()> {
        let sizes = given_names(&model.program.input_types());
        while let Some(found) = self.tracing.waiting.pop_front() {
            self.tracing.level = found.level;
            for takes in found.choices() {
                let why = match self.try_case(&found, &takes, &sizes) {
                    Ok(None) => continue,
                    Ok(Some(why)) => why,
                    Err(error) if (self.is_stop)(&error) => return Err(error),
                    Err(error) => format!(
                        "its rule could not be traced and saved. {:.400}",
                        error.to_string()
                    ),
                };
                self.add_case(&found, &takes, found.trace_refusal(&takes, &why)?)?;
            }
        }
        Ok(())
    }

    /// Adds a case, or says why it is left out.
    fn try_case(
        &mut self,
        found: &RuleUse,
        takes: &[usize],
        sizes: &BTreeSet<Arc<str>>,
    ) -> Result<Option<String>> {
        let order = found.level.jvps.max(found.level.transposes);
        let is_long = self.tracing.bytes.get(&found.level.root) > Some(&SHORT_CHAIN);
        if order > HIGHEST_ORDER || order > 2 && is_long || self.bytes > MOST_BYTES {
            return Ok(Some(match order - 1 {
                0 => "the model's rules are too large to be saved.".into(),
                last => format!("its rules lead on to others, and were saved up to order {last}."),
            }));
        }
        let traced = found.trace_rule(takes)?;
        let program = &traced.0.program;
        if contains(program, |op| op.downcast::<Callback>().is_some()) {
            return Ok(Some("its rule prints or calls back, which a model cannot do.".into()));
        }
        if let Some(name) = program.size_names().difference(sizes).next() {
            return Ok(Some(format!("its rule uses the size `{name}`, which no feed has.")));
        }
        self.add_case(found, takes, traced).map(|()| None)
    }

    fn add_case(
        &mut self,
        found: &RuleUse,
        takes: &[usize],
        (closed, gives): TracedCase,
    ) -> Result<()> {
        let mut varying = found.varying[..found.signature().0.len()].to_vec();
        varying.extend(takes.iter().map(|_| true));
        let (before, function) = (self.bytes, self.case(&closed, &varying)?);
        *self.tracing.bytes.entry(found.level.root).or_default() += self.bytes - before;
        let rule = &mut self.rules[found.position];
        rule.sizes.extend(closed.program.size_names().iter().map(|name| name.to_string()));
        rule.cases.push(Case { takes: takes.to_vec(), gives, function });
        Ok(())
    }
}
