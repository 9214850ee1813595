//! Custom derivative rules are code, and are not saved. Differentiating the operations that are
//! left could give another answer, so a loaded model refuses wherever a rule might have applied.

use std::sync::Arc;

use ferrax_ir::primitives::{Rule, StopGradient, custom_call};
use ferrax_ir::transform::Dual;
use ferrax_ir::{Array, Atom, Cx, Equation, Kinds, Label, Op, Program, Result, Var, bail};

use crate::contains;

fn has_rule(op: &Op) -> bool {
    let is_rule = |op: &Op| op.name() == "custom_call";
    is_rule(op) || op.programs().into_iter().any(|body| contains(body, is_rule))
}

/// For each input, whether its tangent can pass through a custom rule on the way to an output.
pub fn reaching_rules(program: &Program) -> Result<Vec<bool>> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Path {
        None,
        Plain,
        ThroughRule,
    }
    let program = ferrax_ir::inline_calls(program)?;
    let mut paths = vec![Path::None; program.types.len()];
    let extend = |paths: &mut [Path], atoms: &[Atom], path: Path| {
        let varies = |var: &Var| program.types[var.index()].dtype.is(Kinds::INEXACT);
        for var in atoms.iter().filter_map(Atom::var).filter(varies) {
            paths[var.index()] = paths[var.index()].max(path);
        }
    };
    extend(&mut paths, &program.outputs, Path::Plain);
    for Equation { op, inputs, outputs, .. } in program.equations.iter().rev() {
        let onward = outputs.iter().map(|var| paths[var.index()]).max().unwrap_or(Path::None);
        if onward != Path::None && op.downcast::<StopGradient>().is_none() {
            extend(&mut paths, inputs, if has_rule(op) { Path::ThroughRule } else { onward });
        }
    }
    Ok(program.inputs.iter().map(|var| paths[var.index()] == Path::ThroughRule).collect())
}

/// Why a feed has no derivative.
#[derive(Clone, Copy)]
pub enum Missing {
    Dropped,
    /// The files do not say whether there were rules.
    Unrecorded,
}

struct Refusal {
    feed: String,
    why: Missing,
}

impl Rule for Refusal {
    fn apply(&self, _: &Cx, _: &[Dual]) -> Result<Vec<Dual>> {
        let (cause, fix) = match self.why {
            Missing::Dropped => (
                "it may pass through custom derivatives, your own or those of functions such as \
                 softplus and linalg.solve, which saved models and pickles do not carry",
                "differentiate the original function, or trace and save its `grad`",
            ),
            Missing::Unrecorded => (
                "its files do not record whether the original had custom derivatives, which are \
                 not saved",
                "save the original again, or use program.without_custom_rules() if it had none",
            ),
        };
        bail!(
            Unsupported,
            "this loaded Program cannot be differentiated by the feed `{}`: {cause}.\nFix: {fix}.",
            self.feed
        )
    }
}

/// `array` itself, but with no derivative. This is a rule too, so the next save records it.
pub fn guarded(cx: &Cx, array: Array, feed: &str, why: Missing) -> Result<Array> {
    if !array.dtype().is(Kinds::INEXACT) {
        return Ok(array);
    }
    let rule = Arc::new(Refusal { feed: feed.into(), why });
    Ok(custom_call(cx, &Label::internal(), &|_, same| Ok(same), rule, vec![array])?.swap_remove(0))
}
