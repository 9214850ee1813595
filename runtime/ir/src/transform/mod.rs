//! The transformations: staging, forward derivatives, splitting, transposition and batching.
//!
//! Reverse mode is no transformation of its own. [`linearize`] runs forward mode above a recorder,
//! so that primals run while tangent operations are written down, and [`backward`] transposes the
//! record.

pub(crate) mod batch;
mod copies;
pub(crate) mod graph;
pub(crate) mod jvp;
pub(crate) mod remat;
pub(crate) mod split;
mod stage;
mod transpose;

pub use batch::{Axis, AxisKind, Batched, bind_each, bind_spread, flagged, mapped_flags, vmap};
pub use graph::Graph;
pub use jvp::{Dual, jvp, linearize};
pub use remat::Policy;
pub use split::{Recorder, record};
pub use stage::{Closed, replay, trace};
pub(crate) use stage::{Stage, StageCell};
pub(crate) use transpose::transpose_body;
pub use transpose::{Operand, backward};

use std::hash::Hash;
use std::sync::Arc;

use crate::{Array, Program, Result};

/// A Program after forward differentiation or batching.
pub(crate) struct Derived {
    pub closed: Closed,
    /// For each output of the original: whether it has a tangent, or is batched.
    pub flags: Vec<bool>,
}

impl Derived {
    /// Custom rules run during a derivation. One that captured a symbol is good only for now.
    fn cached(
        program: &Program,
        key: impl Hash,
        derive: impl FnOnce() -> Result<Self>,
    ) -> Result<Arc<Self>> {
        program.derived(key, derive, |derived| derived.closed.is_concrete())
    }
}

/// The items whose flag is set.
pub fn picked<T: Clone>(items: &[T], flags: &[bool]) -> Vec<T> {
    items.iter().zip(flags).filter(|(_, flag)| **flag).map(|(item, _)| item.clone()).collect()
}

/// Undoes [`picked`]: takes from `set` where a flag is set, and from `clear` elsewhere.
pub fn merged<T>(
    flags: &[bool],
    set: impl IntoIterator<Item = T>,
    clear: impl IntoIterator<Item = T>,
) -> Vec<T> {
    let (mut set, mut clear) = (set.into_iter(), clear.into_iter());
    flags.iter().filter_map(|flag| if *flag { set.next() } else { clear.next() }).collect()
}

/// The items where a flag is set, and `None` elsewhere.
pub fn placed<T>(flags: &[bool], items: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
    merged(flags, items.into_iter().map(Some), std::iter::repeat_with(|| None))
}

pub(crate) fn present<T>(items: &[Option<T>]) -> Vec<bool> {
    items.iter().map(Option::is_some).collect()
}

pub fn inverted(flags: &[bool]) -> Vec<bool> {
    flags.iter().map(|flag| !flag).collect()
}

pub(crate) fn count(flags: &[bool]) -> usize {
    flags.iter().filter(|flag| **flag).count()
}

/// Sets the flags that `more` sets, and tells whether that changed any.
pub(crate) fn widen(flags: &mut [bool], more: &[bool]) -> bool {
    let before = count(flags);
    flags.iter_mut().zip(more).for_each(|(flag, more)| *flag |= more);
    count(flags) != before
}

pub(crate) fn owned(arrays: &[&Array]) -> Vec<Array> {
    arrays.iter().map(|array| (*array).clone()).collect()
}

pub(crate) fn types_of(arrays: &[Array]) -> Vec<crate::Type> {
    arrays.iter().map(|array| array.ty().clone()).collect()
}
