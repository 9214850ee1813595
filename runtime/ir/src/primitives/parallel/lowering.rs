//! Turns the devices of a `shard_map` into a leading axis of its arrays, as `vmap` would.
//!
//! ```text
//! shard_map(a: f32[8,3]) { x: f32[3] ->           b: f32[8,3] = sin(a)
//!   y = sin(x); psum(y) }                   =>    c: f32[3] = sum(b, axes=[0])
//! ```

use std::sync::Arc;

use super::ShardMap;
use super::retype::invariant;
use super::summed_products::fold_summed_products;
use crate::normalize::inline_all;
use crate::primitives::Call;
use crate::splice::{Replacement, Rewrite, rewritten};
use crate::transform::{Axis, AxisKind, flagged, vmap};
use crate::{Cx, Label, Op, Program, Result, Type, ensure, inline_calls, trace};

impl ShardMap {
    /// What is compiled. Its calls are inlined first, so that no rule for `vmap` of the user's runs.
    pub(crate) fn lowered(&self) -> Result<Arc<Program>> {
        let key = ("lowered", &self.axis, &self.size, &self.mapped_in, &self.mapped_out);
        let lower = || {
            let batched =
                inline_calls(&self.batched(&inline_all(&self.body)?, AxisKind::Devices)?)?;
            Ok(fold_summed_products(batched.pruned(&vec![true; batched.outputs.len()])))
        };
        self.body.derived(key, || self.body.with_room(lower), |_| true)
    }

    fn batched(&self, body: &Program, kind: AxisKind) -> Result<Program> {
        let (axis, body) = (Axis { kind, ..self.devices() }, Arc::new(invariant(body)?));
        let whole = |(ty, mapped): (Type, &bool)| if *mapped { ty.stacked(&self.size) } else { ty };
        let types: Vec<_> =
            body.input_types().into_iter().zip(&self.mapped_in).map(whole).collect();
        let closed = trace(&Cx::detached(), Label::internal(), &types, |cx, arrays| {
            let call = |cx: &Cx, blocks: Vec<_>| cx.bind_all(Call::new(body), &blocks);
            let results =
                vmap(cx, Label::internal(), &axis, flagged(arrays, &self.mapped_in), call)?;
            let wanted = results.iter().zip(&self.mapped_out);
            wanted.map(|(result, mapped)| cx.as_mapped(&axis, result, *mapped)).collect()
        })?;
        ensure!(
            closed.captured.is_empty(),
            Unsupported,
            "a rule for vmap inside shard_map captures an array.\nFix: pass it as an argument."
        );
        Ok(Arc::unwrap_or_clone(closed.program))
    }
}

/// The Program with each `shard_map` as a `vmap`, which keeps custom derivatives. That is how a
/// saved model holds it.
pub fn without_shard_maps(program: &Program) -> Result<Program> {
    rewritten(program, &mut ToVmap)
}

struct ToVmap;

impl Rewrite for ToVmap {
    fn replace<'a>(&mut self, op: &'a Op, _: &[&Type]) -> Result<Option<Replacement<'a>>> {
        let Some(map) = op.downcast::<ShardMap>() else { return Ok(None) };
        let batched = map.batched(&without_shard_maps(&map.body)?, AxisKind::Examples)?;
        Ok(Some(Replacement::Made(Arc::new(inline_calls(&batched)?))))
    }
}
