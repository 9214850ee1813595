//! The primitives. Each file keeps the rules of one family together, with the [`Cx`](crate::Cx)
//! methods that bind them.

mod call;
mod callback;
mod collective;
mod control;
mod create;
mod cumulative;
mod custom;
mod gather;
mod layout;
mod linear;
mod matmul;
mod pointwise;
mod reduce;
mod scatter;
mod slice;
mod sort;
mod wide_scatter;

pub use call::Call;
pub use callback::{Callback, CallbackBatching, Opaque, Slot};
pub use control::{Cond, Scan, While};
pub use create::{DimSize, Iota};
pub use cumulative::{Cumulative, associative_scan};
pub use custom::{Rule, custom_call};
pub use gather::Gather;
pub use layout::{Broadcast, Reshape, Transpose};
pub use linear::{CustomLinear, Pullback};
pub use matmul::Matmul;
pub use pointwise::*;
pub use reduce::{ArgReduce, Reduce};
pub use scatter::Scatter;
pub use slice::{Concatenate, Pad, Slice};
pub use sort::Sort;

use self::collective::{AllGather, AxisIndex, Psum};
use self::custom::CustomCall;
pub use crate::param::Code;
use crate::{Array, Kinds, Op, Param, Result, Tangent, Type, bail, ensure, joined};

type Build = fn(&[(&str, Param)]) -> Result<Op>;

macro_rules! registry {
    ($($primitive:ty),*) => { &[$((<$primitive>::NAME, <$primitive>::build)),*] };
}

/// The primitives that have parameters.
const REGISTRY: &[(&str, Build)] = registry![
    AllGather,
    ArgReduce,
    AxisIndex,
    Bitcast,
    Broadcast,
    Call,
    Callback,
    Concatenate,
    Cond,
    Convert,
    Cumulative,
    CustomCall,
    CustomLinear,
    DimSize,
    Gather,
    IntegerPow,
    Iota,
    KeyWords,
    Matmul,
    Pad,
    Psum,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    Select,
    Slice,
    Sort,
    StopGradient,
    Threefry,
    Transpose,
    While
];

/// The name of every primitive that a trace can hold.
pub fn names() -> impl Iterator<Item = &'static str> {
    pointwise::all().map(|primitive| primitive.name).chain(REGISTRY.iter().map(|entry| entry.0))
}

/// The operation with this name and these parameters.
pub fn build(name: &str, params: &[(&str, Param)]) -> Result<Op> {
    if let Some((_, build)) = REGISTRY.iter().find(|entry| entry.0 == name) {
        return build(params);
    }
    match pointwise::all().find(|primitive| primitive.name == name) {
        Some(primitive) => Ok(primitive.into()),
        None => bail!(Value, "there is no primitive called `{name}`."),
    }
}

fn exactly<'a, const N: usize>(name: &str, operands: &[&'a Type]) -> Result<[&'a Type; N]> {
    match operands.try_into() {
        Ok(operands) => Ok(operands),
        Err(_) => bail!(Type, "{name} takes {N} operands, but got {}.", operands.len()),
    }
}

fn check_kind(name: &str, ty: &Type, kinds: Kinds) -> Result<()> {
    ensure!(ty.dtype.is(kinds), Type, "{name} does not take {ty}: it needs {kinds} values.");
    Ok(())
}

fn check_same_dtype(name: &str, operands: &[&Type]) -> Result<()> {
    ensure!(
        operands.windows(2).all(|pair| pair[0].dtype == pair[1].dtype),
        Type,
        "{name} needs operands of one dtype, but got {}.\nFix: convert with .astype().",
        joined(operands, " and ")
    );
    Ok(())
}

/// Axes must exist and ascend.
fn check_axes(name: &str, ty: &Type, axes: &[usize]) -> Result<()> {
    let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|axis| *axis < ty.rank());
    ensure!(valid, Value, "{name} cannot work along the axes {axes:?} of {ty}.");
    Ok(())
}

fn all_weak(operands: &[&Type]) -> bool {
    operands.iter().all(|ty| ty.weak)
}

/// The cotangent of an operation's only result. Transposition skips those where it is zero.
fn only(cotangents: &[Tangent]) -> &Array {
    cotangents[0].as_ref().expect("a cotangent that is not zero")
}

/// The same axes once a batch axis is put in front.
fn shifted(axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|axis| axis + 1).collect()
}
