//! The first failure of some code, as arrays.

use std::any::Any;
use std::sync::Arc;

use crate::primitives::{ArgReduce, GE, Gather, LE, NE, StopGradient};
use crate::{Array, Combine, Cx, DType, Dim, Kinds, Result, Shape, Site};

/// What to look for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Checks {
    pub user: bool,
    pub nan: bool,
    pub division: bool,
    pub index: bool,
}

#[derive(Clone)]
pub enum Cause {
    /// The message is the embedder's own.
    User(Arc<dyn Any + Send + Sync>),
    /// In the result of this primitive.
    Nan(Arc<str>),
    Division,
    /// The payload is the index.
    Index {
        shape: Shape,
        axis: usize,
    },
}

/// One thing that may go wrong, at one place.
#[derive(Clone)]
pub struct Failure {
    pub cause: Cause,
    pub site: Site,
    /// The positions in the payload of the arrays that its message shows.
    pub slots: Vec<usize>,
}

#[derive(Clone)]
pub struct Outcome {
    pub failures: Vec<Failure>,
    /// An `I32` that counts `failures` from 1, or is 0.
    code: Array,
    /// Failures share these, as far as their types allow.
    payload: Vec<Array>,
}

impl Default for Outcome {
    fn default() -> Self {
        Self { failures: Vec::new(), code: number(0), payload: Vec::new() }
    }
}

fn number(code: usize) -> Array {
    Array::literal(code as i64, DType::I32)
}

impl Outcome {
    /// `arrays` are the code, then the payload.
    pub(super) fn new(failures: Vec<Failure>, mut arrays: Vec<Array>) -> Self {
        Self { failures, code: arrays.remove(0), payload: arrays }
    }

    /// The code, then the payload.
    pub fn arrays(&self) -> Vec<Array> {
        [std::slice::from_ref(&self.code), &self.payload].concat()
    }

    /// A failure here if any element of `wrong` is set.
    pub(super) fn of(cx: &Cx, wrong: &Array, cause: Cause, payload: Vec<Array>) -> Result<Self> {
        let code = cx.convert(&any(cx, wrong)?, DType::I32, false)?;
        let failure = Failure { cause, site: Site::NONE, slots: (0..payload.len()).collect() };
        Ok(Self { failures: vec![failure], code, payload })
    }

    fn cannot_fail(&self) -> bool {
        matches!(&self.code, Array::Literal(code) if code.bits() == 0)
    }

    pub(super) fn failed(&self, cx: &Cx) -> Result<Array> {
        cx.apply(&NE, &[&self.code, &number(0)])
    }

    /// Adds what happened next, which counts only if nothing had failed.
    pub(super) fn then(&mut self, cx: &Cx, next: Self) -> Result<()> {
        if next.failures.is_empty() {
            return Ok(());
        }
        let is_idle = next.cannot_fail();
        let failed = (!self.cannot_fail() && !is_idle).then(|| self.failed(cx)).transpose()?;
        let first = |old: &Array, new: &Array| match &failed {
            Some(failed) => cx.select(failed, old, new),
            None => Ok(if is_idle { old } else { new }.clone()),
        };
        let mut slots = Vec::new();
        for array in &next.payload {
            let fits = |at: &usize| self.payload[*at].ty().matches(array.ty());
            let slot = (0..self.payload.len()).find(|at| fits(at) && !slots.contains(at));
            slots.push(slot.unwrap_or(self.payload.len()));
            match slot {
                Some(at) => self.payload[at] = first(&self.payload[at], array)?,
                None => self.payload.push(array.clone()),
            }
        }
        let code = match (self.failures.len(), next.failures.len()) {
            (before, _) if before == 0 || is_idle => next.code.clone(),
            (before, 1) => cx.mul(&next.code, &number(before + 1))?,
            (before, _) => cx.masked(&next.failed(cx)?, &cx.add(&next.code, &number(before))?)?,
        };
        self.code = first(&self.code, &code)?;
        self.failures.extend(next.failures.into_iter().map(|failure| Failure {
            cause: failure.cause,
            site: failure.site.or(cx.site()),
            slots: failure.slots.iter().map(|at| slots[*at]).collect(),
        }));
        Ok(())
    }

    /// Without the failures that are not among `checks`.
    pub(super) fn among(mut self, cx: &Cx, checks: Checks) -> Result<Self> {
        let counts = |failure: &Failure| match failure.cause {
            Cause::User(_) => checks.user,
            Cause::Nan(_) => checks.nan,
            Cause::Division => checks.division,
            Cause::Index { .. } => checks.index,
        };
        if !self.failures.iter().any(counts) {
            return Ok(Self::default());
        }
        let mut last = 0;
        for run in self.failures.chunk_by(|a, b| counts(a) == counts(b)) {
            let first = last + 1;
            last += run.len();
            if !counts(&run[0]) {
                let later = cx.apply(&GE, &[&self.code, &number(first)])?;
                let within = cx.masked(&later, &cx.apply(&LE, &[&self.code, &number(last)])?)?;
                self.code = cx.select(&within, &number(0), &self.code)?;
            }
        }
        Ok(self)
    }

    /// Where `condition` is false, only the failures among `checks` count.
    pub(super) fn unless(self, cx: &Cx, condition: &Array, checks: Checks) -> Result<Self> {
        let code = cx.select(condition, &self.code, &self.clone().among(cx, checks)?.code)?;
        Ok(Self { code, ..self })
    }

    /// Of several examples along the leading axes, the last that failed. That is JAX's choice.
    pub(super) fn of_any_example(mut self, cx: &Cx) -> Result<Self> {
        while self.code.rank() > 0 {
            if self.code.shape()[0] == Dim::ZERO {
                return Ok(Self::default());
            }
            let size = &self.code.shape()[0];
            let failed = self.failed(cx)?;
            let failed = cx.reduce(&failed, (1..failed.rank()).collect(), Combine::Max)?;
            let last = argmax(cx, &cx.masked(&failed, &cx.positions(size, 0, 1)?)?)?;
            let arrays = self.arrays().iter().map(|x| row(cx, x, &last)).collect::<Result<_>>()?;
            self = Self::new(self.failures, arrays);
        }
        Ok(self)
    }
}

pub(super) fn any(cx: &Cx, flags: &Array) -> Result<Array> {
    cx.reduce(flags, (0..flags.rank()).collect(), Combine::Max)
}

/// The position of the first greatest element of a vector.
pub(super) fn argmax(cx: &Cx, vector: &Array) -> Result<Array> {
    let dtype = crate::primitives::index_dtype(&vector.shape()[0]);
    cx.apply(ArgReduce { combine: Combine::Max, axis: 0, dtype }, &[vector])
}

/// `x[position]`.
pub(super) fn row(cx: &Cx, x: &Array, position: &Array) -> Result<Array> {
    let window = cx.apply(Gather { axes: vec![0], window: vec![Dim::ONE] }, &[x, position])?;
    cx.reshape(&window, &x.shape()[1..])
}

/// The arrays, with no derivative passing through them.
pub(super) fn held_constant(cx: &Cx, arrays: &[Array]) -> Result<Vec<Array>> {
    let hold = |x: &Array| match x.dtype().is(Kinds::INEXACT) && !x.is_ref() {
        true => cx.apply(StopGradient {}, &[x]),
        false => Ok(x.clone()),
    };
    arrays.iter().map(hold).collect()
}
