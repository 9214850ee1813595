//! Lowering: merges equal operations, and replaces each named one with its decomposition, unless the
//! backend claims it or the host runs it. This is the first pass that knows the target.
//!
//! ```text
//! b = lu(a)                          b = lu(a)
//! c = lu(a)                     =>   d = transpose(x)
//! e = dot_general(x, c, ...)         e = matmul(d, b)
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::invariant::hoist_routines;
use crate::lanes::split_lanes;
use crate::masked_updates::{in_updating_loops, with_masked_updates};
use crate::normalize::Inliner;
use crate::real_branches::with_real_branches;
use crate::recognize::recognized;
use crate::splice::{Replacement, Rewrite, rewritten};
use crate::{Cx, Form, KeyBytes, Label, Op, Program, Result, Target, Type, ensure, joined, trace};

/// `program` has been [normalized](crate::normalize).
pub fn lower<'a>(program: &'a Program, target: &Target) -> Result<Cow<'a, Program>> {
    let mut census = Census::default();
    census.count(program, target);
    let mut lowering = Lowering { target, merges: census.costly > 1, made: FxHashMap::default() };
    let mut lowered = Cow::Borrowed(program);
    if census.decomposed > 1 {
        lowered = recognized(program, target)?;
    }
    if census.decomposed > 0 || lowering.merges {
        lowered = Cow::Owned(rewritten(&lowered, &mut lowering)?);
    }
    if census.costly > 0
        && let Some(hoisted) = hoist_routines(&lowered)?
    {
        lowered = Cow::Owned(rewritten(&hoisted, &mut lowering)?);
    }
    let pruned = |program: &Program| Cow::Owned(program.pruned(&vec![true; program.outputs.len()]));
    // A decomposition computes all its results, used or not.
    if let Cow::Owned(program) = &lowered {
        lowered = pruned(program);
    }
    if let Some(masked) = in_updating_loops(&lowered, with_masked_updates)? {
        lowered = pruned(&masked);
    }
    // A GPU wants all the lanes at once, and waits at each branch.
    if target.teams.is_some() {
        return Ok(lowered);
    }
    if let Some(split) = split_lanes(&lowered, target)? {
        lowered = pruned(&split);
    }
    if let Some(branched) = in_updating_loops(&lowered, with_real_branches)? {
        lowered = pruned(&branched);
    }
    Ok(lowered)
}

/// Tells whether there is anything to do, since most small Programs need no copy.
#[derive(Default)]
struct Census {
    decomposed: usize,
    /// Operations that the compiler, which merges only scalar code, would compute twice.
    costly: usize,
}

impl Census {
    fn count(&mut self, program: &Program, target: &Target) {
        for equation in &program.equations {
            let op = &equation.op;
            if let Op::Static(_) = op {
                continue;
            }
            let types: Vec<_> = equation.inputs.iter().map(|x| program.type_of(x)).collect();
            self.decomposed += usize::from(op.decomposes(target, &types));
            self.costly += usize::from(matches!(
                op.form(),
                Form::Named | Form::Opaque { .. } | Form::Sort { .. } | Form::Cumulative { .. }
            ));
            op.programs().into_iter().for_each(|body| body.with_room(|| self.count(body, target)));
        }
    }
}

struct Lowering<'a> {
    target: &'a Target,
    merges: bool,
    /// Decompositions by operation and operand types. The layers of a network repeat a few.
    made: FxHashMap<(Op, Box<KeyBytes>), Arc<Program>>,
}

impl Rewrite for Lowering<'_> {
    fn replace<'a>(&mut self, op: &'a Op, operands: &[&Type]) -> Result<Option<Replacement<'a>>> {
        if matches!(op.form(), Form::Transient) {
            return Inliner(|_| true).replace(op, operands);
        }
        if !op.decomposes(self.target, operands) || (self.target.claims)(op, operands) {
            return Ok(None);
        }
        let key = (op.clone(), Box::new(KeyBytes::of(operands)));
        if !self.made.contains_key(&key) {
            self.made.insert(key.clone(), decomposition(op, self.target, operands)?);
        }
        Ok(Some(Replacement::Made(self.made[&key].clone())))
    }

    fn merges(&self) -> bool {
        self.merges
    }
}

fn decomposition(op: &Op, target: &Target, operands: &[&Type]) -> Result<Arc<Program>> {
    let declared = op.infer(operands)?;
    let types: Vec<_> = operands.iter().map(|&ty| ty.clone()).collect();
    let traced = trace(&Cx::detached(), Label::internal(), &types, |cx, operands| {
        let results = op.decompose(cx, target, &operands)?;
        ensure!(
            results.len() == declared.len()
                && results.iter().zip(&declared).all(|(x, ty)| x.ty().matches(ty)),
            Runtime,
            "`{}` declares ({}), but its decomposition gives ({}).",
            op.name(),
            joined(&declared, ", "),
            joined(results.iter().map(|x| x.ty()), ", ")
        );
        results.iter().zip(&declared).map(|(x, ty)| cx.convert(x, ty.dtype, ty.weak)).collect()
    })?;
    ensure!(traced.captured.is_empty(), Runtime, "`{}` decomposes into an array.", op.name());
    Ok(traced.program)
}
