//! Loops and branches. Their rules transform the bodies by replay, and bind the result.

mod cond;
mod forwarding;
mod masked;
mod recompute;
mod residuals;
mod scan;
mod while_loop;

pub use cond::Cond;
pub(crate) use residuals::{with_padded_inputs, with_padded_outputs};
pub use scan::Scan;
pub use while_loop::While;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Callback;
use crate::transform::{Closed, widen};
use crate::{Array, Op, Program, Result, Type, ensure, joined};

/// Derives a loop's body until it is consistent: a carry that has a property (a tangent, a batch
/// axis, an unknown value) after one iteration must have it before the next. `derive` gets the
/// flags of the inputs and of the carries, and returns its result with the flags of the outputs.
fn settle<T>(
    inputs: &mut [bool],
    carries: Range<usize>,
    mut derive: impl FnMut(&[bool], &[bool]) -> Result<(T, Vec<bool>)>,
) -> Result<T> {
    loop {
        let (derived, outputs) = derive(inputs, &inputs[carries.clone()])?;
        if !widen(&mut inputs[carries.clone()], &outputs) {
            return Ok(derived);
        }
    }
}

/// The types of a loop's final carries, after checking that its body preserves them.
fn carry_types(name: &str, initial: &[&Type], updated: &[Type]) -> Result<Vec<Type>> {
    let preserved =
        initial.len() == updated.len() && initial.iter().zip(updated).all(|(a, b)| a.matches(b));
    ensure!(
        preserved,
        Type,
        "the body of {name} must return the carry types that it takes, ({}), but returns ({}).",
        joined(initial, ", "),
        joined(updated, ", ")
    );
    Ok(initial.iter().zip(updated).map(|(a, b)| a.with_weak(a.weak && b.weak)).collect())
}

/// When examples choose different paths, all of them run each path.
fn refuse_io(op: &Op) -> Result<()> {
    ensure!(
        !op.contains(Callback::is_io),
        Unsupported,
        "io_callback cannot be inside a `{}` whose condition differs between the examples of a vmap: \
         it would also run for those that do not reach it.\nFix: use lax.map in place of vmap.",
        op.name()
    );
    Ok(())
}

/// Gives several bodies the same inputs: what any of them captured, then their own. A symbol comes
/// once, so that all bodies are seen to return it, and so that any of them can update it in place.
fn share_captures(bodies: &[&Closed]) -> (Vec<Arc<Program>>, Vec<Array>) {
    let (mut captured, mut seen) = (Vec::new(), FxHashMap::default());
    let mut slot = |array: &Array, taken: &FxHashSet<usize>| {
        let known = array.identity().map(|key| *seen.entry(key).or_insert(captured.len()));
        let slot = known.filter(|slot| !taken.contains(slot)).unwrap_or(captured.len());
        captured.extend((slot == captured.len()).then(|| array.clone()));
        slot
    };
    let slots_of = |body: &&Closed| {
        let mut taken = FxHashSet::default();
        let place = |array| {
            let at = slot(array, &taken);
            taken.insert(at);
            at
        };
        body.captured.iter().map(place).collect::<Vec<_>>()
    };
    let slots: Vec<_> = bodies.iter().map(slots_of).collect();
    let widened = |(body, slots): (&&Closed, Vec<usize>)| {
        if slots.iter().copied().eq(0..captured.len()) {
            return body.program.clone();
        }
        let mut program = Program::clone(&body.program);
        let mut inputs = vec![None; captured.len()];
        slots.iter().zip(&program.inputs).for_each(|(at, var)| inputs[*at] = Some(*var));
        let input =
            |(var, x): (Option<_>, &Array)| var.unwrap_or_else(|| program.new_var(x.ty().clone()));
        let inputs: Vec<_> = inputs.into_iter().zip(&captured).map(input).collect();
        program.inputs.splice(..slots.len(), inputs);
        Arc::new(program)
    };
    (bodies.iter().zip(slots).map(widened).collect(), captured)
}
