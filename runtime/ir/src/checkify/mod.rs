//! Checkify: makes the failures of a Program its results, so that checked code needs no callback.
//!
//! ```text
//! check(not_positive, a)         b = log(a)
//! b = log(a)                =>   c = select(any(b != b), 2, 0)
//! return b                       return b, select(not_positive, 1, c), a
//! ```
//!
//! The code is 0, or the number of the first [`Failure`]. The payload after it holds the arrays that
//! the message shows.

mod automatic;
mod bodies;
mod outcome;
mod primitives;

pub use outcome::{Cause, Checks, Failure, Outcome};
pub use primitives::Check;
pub(crate) use primitives::IndexUse;

use std::sync::Arc;

use crate::splice::{Replacement, Rewrite, rewritten};
use crate::{Array, Cx, Label, Literal, Op, Program, Result, Type, trace};

/// Runs `program`, and gives its results with its first failure. A [`Check`] that is not among
/// `checks` is dropped.
pub fn checkify(
    cx: &Cx,
    program: &Program,
    arguments: Vec<Array>,
    checks: Checks,
) -> Result<(Vec<Array>, Outcome)> {
    let mut outcome = Outcome::default();
    let constant = |literal: &Literal| Ok(Array::Literal(literal.clone()));
    let results = program.interpret(arguments, constant, |equation, operands| {
        let (cx, op) = (&cx.at(equation.site.or(cx.site())), &equation.op);
        let (results, found) = if let Some(check) = op.downcast::<Check>() {
            (Vec::new(), check.outcome(cx, operands)?.among(cx, checks)?)
        } else if op.programs().is_empty() {
            automatic::bind(cx, op, &operands, checks)?
        } else {
            program.with_room(|| bodies::bind(cx, op, operands, checks))?
        };
        outcome.then(cx, found)?;
        Ok(results)
    })?;
    Ok((results, outcome))
}

/// A Program that returns its own results, then a code and a payload.
struct Checked {
    program: Arc<Program>,
    results: usize,
    failures: Vec<Failure>,
}

impl Checked {
    fn of(body: &Program, checks: Checks) -> Result<Arc<Self>> {
        let derive = || Self::trace(&body.input_types(), |cx, x| checkify(cx, body, x, checks));
        body.derived(("checked", checks), derive, |_| true)
    }

    fn trace(
        types: &[Type],
        function: impl FnOnce(&Cx, Vec<Array>) -> Result<(Vec<Array>, Outcome)>,
    ) -> Result<Self> {
        let (mut results, mut failures) = (0, Vec::new());
        let closed = trace(&Cx::detached(), Label::internal(), types, |cx, x| {
            let (own, outcome) = function(cx, x)?;
            let arrays = outcome.arrays();
            (results, failures) = (own.len(), outcome.failures);
            Ok([own, arrays].concat())
        })?;
        Ok(Self { program: closed.program, results, failures })
    }

    /// Takes apart what the Program returned.
    fn split(&self, mut outputs: Vec<Array>) -> (Vec<Array>, Outcome) {
        let outcome = Outcome::new(self.failures.clone(), outputs.split_off(self.results));
        (outputs, outcome)
    }

    /// The code and the payload when nothing has failed.
    fn success(&self, cx: &Cx) -> Result<Vec<Array>> {
        self.program.output_types()[self.results..].iter().map(|ty| cx.zeros(ty)).collect()
    }
}

/// The Program without what only `checkify` reads, which is how a saved model holds it.
pub fn without_marks(program: &Program) -> Result<Program> {
    let is_debug = |op: &Op| op.downcast::<Check>().is_some_and(|check| check.debug);
    rewritten(program, &mut Dropping(&|op| is_debug(op) || op.downcast::<IndexUse>().is_some()))
}

/// Removes the checks and marks that it chooses.
struct Dropping<'f>(&'f dyn Fn(&Op) -> bool);

impl Rewrite for Dropping<'_> {
    fn replace<'a>(&mut self, op: &'a Op, _: &[&Type]) -> Result<Option<Replacement<'a>>> {
        Ok(self.0(op).then_some(Replacement::Operands))
    }
}
