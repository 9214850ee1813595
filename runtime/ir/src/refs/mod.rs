//! Refs: mutable arrays.
//!
//! A ref is a [cell](Ref) that holds an array, and belongs to the frame that made it. Above that
//! frame it is an operand like any other: a Program takes it as an input, and reads and writes it
//! with the effects [`Get`], [`Swap`] and [`AddUpdate`]. When an operation reaches the ref's own
//! frame it is [discharged](discharge()), and computes with the contents. So a ref made inside `grad`
//! holds values with tangents, and needs no derivative rules.
//!
//! It follows that no Program makes a ref, and that an operation touches only the refs among its
//! operands.

mod access;
mod bounded;
mod cell;
mod confine;
mod discharge;
mod dispatch;
mod loops;
mod rules;
mod shadow;

pub use access::{AddUpdate, Get, Swap};
pub use bounded::Trial;
pub use cell::{Claim, CommitFlag, Ref, RefOptions};
pub(crate) use confine::{apply_traced, has_rules, has_updates, masked};
pub(crate) use discharge::with_body;
pub use discharge::{Discharged, discharge};
pub(crate) use dispatch::bind;
pub(crate) use rules::{apply_rule, has_tangent};
pub use shadow::{Shadow, set_shadow};

use std::sync::Arc;

use crate::array::Payload;
use crate::context::{Role, Trace};
use crate::transform::Batched;
use crate::{Array, Cx, Label, Result, bail, ensure};

impl Cx {
    /// A ref that starts with `contents`.
    pub fn new_ref(&self, contents: &Array, options: RefOptions<'_>) -> Result<Array> {
        ensure!(!contents.is_ref(), Type, "{}a ref cannot hold a ref.", self.site());
        self.check_visible(contents)?;
        self.place_ref(contents, options, self.is_eager())
    }

    /// Makes the ref in the first frame that can own one.
    fn place_ref(
        &self,
        contents: &Array,
        options: RefOptions<'_>,
        is_lasting: bool,
    ) -> Result<Array> {
        let origin = options.origin;
        let Some((top, below)) = self.top() else {
            return Ref::make(self, contents, options, is_lasting);
        };
        match &top.role {
            Role::StandIn(_) => {
                let origin = origin.map(|ref_| top.stand_in(ref_));
                below.place_ref(
                    top.stand_in(contents),
                    RefOptions { origin, ..options },
                    is_lasting,
                )
            }
            Role::Fold => below.place_ref(contents, options, is_lasting),
            // What will be written is not known yet, so each example gets contents of its own.
            Role::Batch(axis) => {
                let (contents, origin) =
                    (Batched::of(top, contents), origin.map(|ref_| Batched::of(top, ref_)));
                let mapped = contents.mapped || origin.as_ref().is_none_or(|ref_| ref_.mapped);
                let origin = origin.filter(|ref_| ref_.mapped == mapped).map(|ref_| ref_.array);
                let contents = contents.spread_if(&below, axis, mapped)?;
                let array = below.place_ref(
                    &contents,
                    RefOptions { origin: origin.as_ref(), ..options },
                    is_lasting,
                )?;
                Ok(Batched { array, mapped }.into_array(&below, top))
            }
            _ => Ref::make(self, contents, options, is_lasting),
        }
    }

    /// The last contents of a ref, which can then no longer be used.
    pub fn freeze(&self, ref_: &Array) -> Result<Array> {
        self.check_visible(ref_)?;
        match (self.top(), ref_) {
            (None, Array::Ref(cell)) if shadow::over(cell).is_none() => cell.freeze(self),
            (Some((top, _)), Array::Ref(cell)) if cell.belongs_to(top) => cell.freeze(self),
            (Some((top, below)), _) if !matches!(top.role, Role::Stage(_) | Role::Open(_)) => {
                let Batched { array, mapped } = Batched::of(top, top.stand_in(ref_));
                Ok(Batched { array: below.freeze(&array)?, mapped }.into_array(&below, top))
            }
            _ => bail!(
                Value,
                "{}a ref can be frozen only by the function that made it.\n\
                 Fix: read it with r[...] here, and freeze it outside.",
                self.site()
            ),
        }
    }

    /// The contents of a ref as they are now. Nothing is copied, and later writes leave them alone.
    pub fn read(&self, ref_: &Array) -> Result<Array> {
        self.apply(Get {}, &[ref_])
    }

    /// Replaces the contents of a ref.
    pub fn write(&self, ref_: &Array, contents: &Array) -> Result<()> {
        let swap = Swap { axes: Vec::new(), unique: true, returns: false };
        self.bind(&swap.into(), &[ref_, contents]).map(drop)
    }

    /// A context in which the second ref of each pair takes the place of the first.
    pub fn replacing_refs(&self, pairs: Vec<(Array, Array)>) -> Self {
        self.enter(&Trace::new(Label::internal(), Role::StandIn(pairs)))
    }
}

/// The ref whose contents `ref_` shows, as far as that is known.
fn root(ref_: &Array) -> &Array {
    match ref_ {
        Array::Symbol(symbol) => match ref_.payload(symbol.trace()) {
            Some(Payload::Batch { examples, .. }) => root(examples),
            _ => ref_,
        },
        _ => ref_,
    }
}

/// The same for two refs that are known to share their contents.
pub fn address(ref_: &Array) -> Option<usize> {
    match root(ref_) {
        Array::Ref(cell) => cell.base().identity().into(),
        other => other.identity(),
    }
}

/// How often a ref has been written. Its cell must be in reach, and not behind a Program's input.
fn writes(ref_: &Array) -> u64 {
    if let Array::Ref(cell) = root(ref_) { cell.writes() } else { 0 }
}

/// Whether anything has been written to a ref that the caller made.
pub fn is_written(ref_: &Array) -> bool {
    writes(ref_) > 0
}

/// Whether the refs among `operands` hold values that a run can read and overwrite.
pub fn can_run<'a>(operands: impl IntoIterator<Item = &'a Array>) -> bool {
    operands.into_iter().all(|operand| match operand {
        Array::Ref(cell) => cell.holds_value() && shadow::over(cell).is_none(),
        other => !matches!(other, Array::Symbol(_)),
    })
}

/// The cell, if `operand` is a ref that belongs to the frame `top`. The bottom takes all the rest.
fn own<'a>(top: Option<&Arc<Trace>>, operand: &'a Array) -> Option<&'a Ref> {
    match operand {
        Array::Ref(cell) if top.is_none_or(|top| cell.belongs_to(top)) => Some(cell),
        _ => None,
    }
}

fn ref_flags(operands: &[&Array]) -> Vec<bool> {
    operands.iter().map(|operand| operand.is_ref()).collect()
}
