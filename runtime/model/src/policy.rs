//! A checkpoint's policy as data: the kinds of operation whose results it keeps.
//!
//! A policy is code, so it is asked about each operation of its body when the model is saved. What
//! it keeps changes only time and memory, and no result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrax_ir::primitives::{CheckpointName, Code};
use ferrax_ir::transform::Policy;
use ferrax_ir::{Error, Field, Op, Param, Program, Result, Type};

struct Kept(BTreeSet<String>);

impl Policy for Kept {
    fn keeps(&self, op: &Op, _: &[&Type]) -> Result<bool> {
        Ok(self.0.contains(&kind(op)))
    }
}

fn kind(op: &Op) -> String {
    let named = |marker: &CheckpointName| format!("{}:{}", op.name(), marker.name);
    op.downcast().map_or_else(|| op.name().into(), named)
}

pub fn keeping(kinds: BTreeSet<String>) -> Param {
    Code::<dyn Policy>::new(Arc::new(Kept(kinds))).to_param()
}

/// The kinds of which `policy` keeps every operation in the bodies of `op`.
pub fn kept_kinds(
    policy: &dyn Policy,
    op: &Op,
    is_stop: fn(&Error) -> bool,
) -> Result<Vec<String>> {
    let (mut verdicts, mut pending): (_, Vec<&Program>) = (BTreeMap::new(), op.programs());
    while let Some(body) = pending.pop() {
        for equation in &body.equations {
            pending.extend(equation.op.programs());
            let operands: Vec<_> = equation.inputs.iter().map(|x| body.type_of(x)).collect();
            let keeps = match policy.keeps(&equation.op, &operands) {
                Err(error) if is_stop(&error) => return Err(error),
                answer => answer.unwrap_or(false),
            };
            *verdicts.entry(kind(&equation.op)).or_insert(true) &= keeps;
        }
    }
    Ok(verdicts.into_iter().filter(|(_, keeps)| *keeps).map(|(kind, _)| kind).collect())
}
