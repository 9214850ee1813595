//! The primitives. Each file keeps the rules of one family together, with the [`Cx`](crate::Cx)
//! methods that bind them.

mod barrier;
mod call;
mod callback;
mod checkpoint;
mod control;
mod create;
mod cumulative;
mod custom;
mod custom_batch;
mod defined;
mod gather;
mod layout;
mod linear;
mod matmul;
mod parallel;
mod pointwise;
mod provenance;
mod reduce;
mod scatter;
mod slice;
mod sort;
mod wide_scatter;

pub use barrier::Barrier;
pub use call::Call;
pub use callback::{Callback, CallbackBatching, HostFunction, Slot};
pub use checkpoint::{Checkpoint, CheckpointName};
pub use control::{Cond, Scan, While};
pub(crate) use control::{with_padded_inputs, with_padded_outputs};
pub use create::{DimSize, Iota, index_dtype};
pub use cumulative::{Combiner, Cumulative, associative_scan};
pub use custom::{CustomCall, Rule, custom_call};
pub(crate) use defined::run_uncompiled;
pub use defined::{Defined, Definition, bind_defined, without_definitions};
pub use gather::Gather;
pub use layout::{Broadcast, Reshape, Transpose};
pub use linear::{CustomLinear, Pullback};
pub use matmul::Matmul;
pub use parallel::{ShardMap, shard_map, without_shard_maps};
pub(crate) use parallel::{bind_apart, bind_eagerly};
pub use pointwise::*;
pub use provenance::Provenance;
pub use reduce::{ArgReduce, Reduce};
pub use scatter::Scatter;
pub(crate) use scatter::batched_update;
pub use slice::{Concatenate, Pad, Slice};
pub use sort::Sort;

pub use crate::param::Code;
use crate::{Array, Kinds, Result, Tangent, Type, bail, ensure, joined};

/// Checks the number of operands.
pub fn exactly<'a, const N: usize>(name: &str, operands: &[&'a Type]) -> Result<[&'a Type; N]> {
    match operands.try_into() {
        Ok(operands) => Ok(operands),
        Err(_) => bail!(Type, "{name} takes {N} operands, but got {}.", operands.len()),
    }
}

pub fn check_kind(name: &str, ty: &Type, kinds: Kinds) -> Result<()> {
    ensure!(ty.dtype.is(kinds), Type, "{name} does not take {ty}: it needs {kinds} values.");
    Ok(())
}

pub fn check_same_dtype(name: &str, operands: &[&Type]) -> Result<()> {
    ensure!(
        operands.windows(2).all(|pair| pair[0].dtype == pair[1].dtype),
        Type,
        "{name} needs operands of one dtype, but got {}.\nFix: convert with .astype().",
        joined(operands, " and ")
    );
    Ok(())
}

/// Axes must exist and ascend.
pub fn check_axes(name: &str, ty: &Type, axes: &[usize]) -> Result<()> {
    let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|axis| *axis < ty.rank());
    ensure!(valid, Value, "{name} cannot work along the axes {axes:?} of {ty}.");
    Ok(())
}

pub fn all_weak(operands: &[&Type]) -> bool {
    operands.iter().all(|ty| ty.weak)
}

/// The cotangent of an operation's only result. Transposition skips those where it is zero.
pub fn only(cotangents: &[Tangent]) -> &Array {
    cotangents[0].as_ref().expect("a cotangent that is not zero")
}

/// The same axes once a batch axis is put in front.
pub fn shifted(axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|axis| axis + 1).collect()
}
