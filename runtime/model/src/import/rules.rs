//! Custom derivative rules that were saved as functions.
//!
//! A rule's functions may use the rule itself. So that no Program holds itself, each is built when
//! it is first applied, with rules of its own.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use ferrax_ir::primitives::{self, Code, CustomLinear, Provenance, Pullback};
use ferrax_ir::transform::Dual;
use ferrax_ir::{
    Array, Closed, Cx, DType, Dim, Field, KeyBytes, Op, Param, Program, Result, Tangent, Type,
    bail, ensure, joined, replay, specialize,
};

use super::Library;
use super::graph::GraphImport;
use crate::document::{Case, RuleKind, StoredRule};
use crate::size::given_names;

/// Checks what can be known of a rule without a call of it. `sizes` are the feeds'.
pub fn check(rule: &StoredRule, library: &Library, sizes: &BTreeSet<Arc<str>>) -> Result<()> {
    for name in &rule.sizes {
        ensure!(sizes.contains(name.as_str()), Value, "no feed gives the size `{name}` a value.");
    }
    for Case { takes, gives, function } in &rule.cases {
        ensure!(*function < library.functions.len(), Value, "there is no function {function}.");
        let ascend = [takes, gives].iter().all(|list| list.is_sorted_by(|a, b| a < b));
        ensure!(ascend, Value, "`takes` and `gives` must ascend.");
    }
    Ok(())
}

/// The functions of a rule, shared by the calls that one [`GraphImport`] made.
pub struct Cases {
    library: Arc<Library>,
    position: usize,
    built: Vec<OnceLock<Closed>>,
}

impl Cases {
    pub fn new(library: &Arc<Library>, position: usize) -> Arc<Self> {
        let built = library.rules[position].cases.iter().map(|_| OnceLock::new()).collect();
        Arc::new(Self { library: library.clone(), position, built })
    }

    fn rule(&self) -> &StoredRule {
        &self.library.rules[self.position]
    }

    /// The function of a case, which takes `carriers` before its own inputs.
    fn function(&self, case: usize, carriers: &[Type]) -> Result<&Closed> {
        let (cases, cell) = (&self.rule().cases, &self.built[case]);
        if let Some(built) = cell.get() {
            return Ok(built);
        }
        let mut builder = GraphImport::new(&self.library, &self.library.tensors);
        let (Closed { program, captured }, _) = builder.function(cases[case].function)?;
        let program = with_inputs(&program, captured.len(), carriers);
        let given = given_names(&program.input_types());
        if let Some(name) = program.size_names().difference(&given).next() {
            return self.damaged(format_args!("does not list the size `{name}`"));
        }
        Ok(cell.get_or_init(|| Closed { program, captured }))
    }

    fn damaged<T>(&self, why: std::fmt::Arguments<'_>) -> Result<T> {
        let why = why.to_string();
        bail!(Value, "the model is damaged: the rule of `{:.100}` {why:.1000}.", self.rule().name)
    }
}

/// `program` with more inputs, which it does not use, from the position `at`.
fn with_inputs(program: &Arc<Program>, at: usize, types: &[Type]) -> Arc<Program> {
    if types.is_empty() {
        return program.clone();
    }
    let mut program = Program::clone(program);
    let vars: Vec<_> = types.iter().map(|ty| program.new_var(ty.clone())).collect();
    program.inputs.splice(at..at, vars);
    Arc::new(program)
}

/// The types at one call of a rule, with sizes named as in the file.
struct CallTypes {
    /// A rule learns its named sizes from the axes of its known operands. For each that is no such
    /// axis, the call takes an empty array first, which is dropped before anything runs.
    carriers: Vec<Type>,
    /// The operands that the rule takes as they are, but for the carriers.
    known: Vec<Type>,
    /// The arrays that it takes tangents or cotangents of, and those that it gives them for.
    sources: Vec<Type>,
    targets: Vec<Type>,
}

/// A rule at one call.
pub struct SavedRule {
    cases: Arc<Cases>,
    signature: OnceLock<CallTypes>,
}

impl SavedRule {
    pub fn new(cases: Arc<Cases>) -> Arc<Self> {
        Arc::new(Self { cases, signature: OnceLock::new() })
    }

    pub fn into_param(self: Arc<Self>) -> Param {
        match self.cases.rule().kind {
            RuleKind::Jvp => Code::<dyn primitives::Rule>::new(self).to_param(),
            RuleKind::Transpose => Code::<dyn Pullback>::new(self).to_param(),
        }
    }

    /// Notes the types at a call of `op`, whose rule this is, and adds the carriers to the call.
    pub fn attach(&self, cx: &Cx, op: &Op, operands: &mut Vec<Array>) -> Result<Op> {
        let mut known: Vec<_> = operands.iter().map(|x| x.ty().clone()).collect();
        let results = op.infer(&known.iter().collect::<Vec<_>>())?;
        let (sources, targets) = match op.downcast::<CustomLinear>() {
            Some(linear) => {
                ensure!(
                    linear.residuals <= known.len(),
                    Value,
                    "it has more residuals than inputs."
                );
                let agree = results.len() == linear.results.len()
                    && results.iter().zip(&linear.results).all(|(a, b)| a.matches(b));
                ensure!(agree, Value, "`forward` does not give its `results`.");
                (results, known.split_off(linear.residuals))
            }
            None => (known.clone(), results),
        };
        let (given, count) = (given_names(&known), known.len());
        let lacking = self.cases.rule().sizes.iter().filter(|name| !given.contains(name.as_str()));
        let carrier = |name: &String| Type::new(DType::Bool, vec![Dim::ZERO, Dim::named(name)]);
        let carriers = lacking.map(carrier).collect();
        let CallTypes { carriers, .. } =
            self.signature.get_or_init(|| CallTypes { carriers, known, sources, targets });
        if carriers.is_empty() {
            return Ok(op.clone());
        }
        operands.splice(..0, carriers.iter().map(|ty| cx.zeros(ty)).collect::<Result<Vec<_>>>()?);
        let widen = |(key, param)| match param {
            Param::Program(body) => (key, with_inputs(&body.0, 0, carriers).to_param()),
            _ if key == "residuals" => (key, (carriers.len() + count).to_param()),
            other => (key, other),
        };
        op.rebuild(&op.params().into_iter().map(widen).collect::<Vec<_>>())
    }

    fn signature(&self) -> &CallTypes {
        self.signature.get().expect("a rule that is attached to its call")
    }

    /// Applies the first case that takes all the `tangents` that are not zero. Returns the results,
    /// if the rule has any, and a tangent for each target.
    fn apply_case(
        &self,
        cx: &Cx,
        known: Vec<Array>,
        tangents: &[Tangent],
    ) -> Result<(Vec<Array>, Vec<Tangent>)> {
        let (rule, signature) = (self.cases.rule(), self.signature());
        let given = || (0..tangents.len()).filter(|at| tangents[*at].is_some());
        let suits = |case: &Case| given().all(|at| case.takes.binary_search(&at).is_ok());
        let Some(position) = rule.cases.iter().position(suits) else {
            bail!(
                Type,
                "`{:.100}` has a custom derivative, but closes over a value that is being \
                 differentiated, or that was a constant when the model was saved.\n\
                 Fix: in the original, pass that value as an argument, computed from a feed.",
                rule.name
            )
        };
        let case = &rule.cases[position];
        let function = self.cases.function(position, &signature.carriers)?;
        self.check_case(case, function)?;

        // The known operands tell the sizes, and so the types of the zeros that the case takes.
        let mut operands = function.operands(known);
        let mut sizes = ferrax_ir::Sizes::new();
        for (ty, array) in function.program.input_types().iter().zip(&operands) {
            let axes = ty.shape.iter().zip(array.shape().iter());
            sizes.extend(axes.filter_map(|(dim, size)| Some((dim.name()?.clone(), size.clone()))));
        }
        for at in &case.takes {
            let ty = signature.sources[*at].tangent();
            let shape: Vec<_> = ty.shape.iter().map(|dim| dim.substitute(&sizes)).collect();
            operands.push(cx.or_zeros(&tangents[*at], &ty.with_shape(shape))?);
        }
        let types: Vec<_> = operands.iter().map(Array::ty).collect();
        let program = specialize(&function.program, &types)?;
        let mut results = replay(cx, &program, operands)?;
        let mut tangents = vec![None; signature.targets.len()];
        let found = case.gives.iter().zip(results.split_off(results.len() - case.gives.len()));
        found.for_each(|(at, tangent)| tangents[*at] = Some(tangent));
        Ok((results, tangents))
    }

    fn check_case(&self, case: &Case, function: &Closed) -> Result<()> {
        let CallTypes { carriers, known, sources, targets } = self.signature();
        let tangents = |positions: &[usize], types: &[Type]| {
            positions.iter().map(|at| types.get(*at).map(Type::tangent)).collect::<Option<Vec<_>>>()
        };
        let Some((takes, gives)) =
            tangents(&case.takes, sources).zip(tangents(&case.gives, targets))
        else {
            return self.cases.damaged(format_args!("lists an array that its call lacks"));
        };
        let results = if self.cases.rule().kind == RuleKind::Jvp { &targets[..] } else { &[] };
        let inputs = function.program.input_types().split_off(function.captured.len());
        for (has, needs) in [
            (inputs, [&carriers[..], known, &takes].concat()),
            (function.program.output_types(), [results, &gives].concat()),
        ] {
            if has.len() != needs.len() || has.iter().zip(&needs).any(|(a, b)| !a.matches(b)) {
                let (has, needs) = (joined(has, ", "), joined(needs, ", "));
                return self.cases.damaged(format_args!("has ({has}) in place of ({needs})"));
            }
        }
        Ok(())
    }

    fn describe(&self) -> Provenance {
        let (rule, signature) = (self.cases.rule(), self.signature());
        let library = Arc::as_ptr(&self.cases.library);
        let taken: BTreeSet<_> = rule.cases.iter().flat_map(|case| &case.takes).collect();
        let skipped = signature.carriers.len();
        let constants = (0..signature.known.len()).filter(|at| !taken.contains(at));
        Provenance {
            is_forward: false,
            name: Some(rule.name.clone()),
            identity: Some(KeyBytes::of(("saved", library, self.cases.position))),
            fills_zeros: rule.cases.len() == 1,
            constants: constants.map(|at| at + skipped).collect(),
        }
    }
}

impl primitives::Rule for SavedRule {
    fn apply(&self, cx: &Cx, operands: &[Dual]) -> Result<Vec<Dual>> {
        let primals = operands.iter().map(|dual| dual.primal.clone()).collect();
        let own = &operands[self.signature().carriers.len()..];
        let tangents: Vec<_> = own.iter().map(|dual| dual.tangent.clone()).collect();
        let (results, tangents) = self.apply_case(cx, primals, &tangents)?;
        let dual = |(primal, tangent)| Dual { primal, tangent };
        Ok(results.into_iter().zip(tangents).map(dual).collect())
    }

    fn provenance(&self) -> Result<Provenance> {
        Ok(self.describe())
    }
}

impl Pullback for SavedRule {
    fn apply(
        &self,
        cx: &Cx,
        residuals: Vec<Array>,
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        Ok(self.apply_case(cx, residuals, cotangents)?.1)
    }

    fn provenance(&self) -> Result<Provenance> {
        Ok(self.describe())
    }
}
