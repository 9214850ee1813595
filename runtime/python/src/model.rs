//! Open Programs, and saved models.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ferrax_model::{ColumnSource, Model, Reading};
use ferrax_runtime::ir::checkify::without_marks;
use ferrax_runtime::ir::primitives::Call;
use ferrax_runtime::ir::{self, Closed, inline_bodies, inline_calls};
use ferrax_runtime::{EAGER, unlocked};
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped, unwrap_all, wrap_all};
use crate::context::{current, user_site};
use crate::error::{Outcome, is_stop};
use crate::program::Program;
use crate::transform::TraceLabel;
use crate::trees::Forest;
use crate::types::ArrayType;

/// A Program that operations on its symbols add to, wherever they happen.
#[pyclass(frozen, module = "ferrax._core")]
pub struct Graph(ir::Graph);

#[pymethods]
impl Graph {
    #[new]
    fn new(subject: TraceLabel) -> Self {
        Self(ir::Graph::new(subject.0))
    }

    fn add_input(&self, py: Python<'_>, ty: ArrayType) -> Outcome<Wrapped> {
        Ok(Wrapped(self.0.add_input(&current(py).at(user_site(py)), ty.0)?))
    }

    /// Which input `array` is, if it is one.
    fn position(&self, array: AnyOperand) -> Option<usize> {
        self.0.position(&array.0)
    }

    /// Whether `array` is concrete, or computed from this graph's inputs and no others.
    fn admits(&self, array: AnyOperand) -> bool {
        self.0.admits(&array.0)
    }

    /// Adds a call of `program`, whatever transformation is at work here.
    fn call(&self, program: &Program, arguments: Vec<AnyOperand>) -> Outcome<Vec<Wrapped>> {
        let operands = program.0.operands(unwrap_all(arguments));
        Ok(wrap_all(EAGER.bind_all(Call::new(program.0.program.clone()), &operands)?))
    }

    /// All inputs and operations so far.
    fn close(&self, outputs: Vec<AnyOperand>) -> Outcome<Program> {
        Ok(Program(self.0.close(&unwrap_all(outputs))?))
    }

    /// What `outputs` need, and the positions of the inputs that this takes. Without
    /// `derivatives`, custom rules and checkpoints go too, and the pruning sees inside them.
    fn select(
        &self,
        outputs: Vec<AnyOperand>,
        available: Vec<bool>,
        derivatives: bool,
    ) -> Outcome<(Program, Vec<usize>)> {
        let Closed { program, captured } = self.0.close(&unwrap_all(outputs))?;
        let program = if derivatives { inline_calls(&program) } else { inline_bodies(&program) }?;
        let program = without_marks(&program)?;
        let (needed, inputs) = Closed { program: program.into(), captured }.needed(&available)?;
        Ok((Program(needed), inputs))
    }
}

#[pyfunction]
pub fn check_feeds(feeds: Vec<(String, ArrayType)>, arrays: Vec<AnyOperand>) -> Outcome<()> {
    let feeds: Vec<_> = feeds.iter().map(|(name, ty)| (name.as_str(), ty.0.clone())).collect();
    let given: Vec<_> = arrays.iter().map(|array| array.0.ty()).collect();
    Ok(ferrax_model::check_feeds(&feeds, &given)?)
}

/// For each column of a forest: the feed's column that it is, and the one that it is derived from.
/// Both are `None` if that is not known, and one that owes the feed nothing is left out.
type Sources = BTreeMap<usize, (Option<usize>, Option<usize>)>;

/// The forests that read something of an argument of `program`.
#[pyfunction]
pub fn forests_of(program: &Program, argument: usize) -> Outcome<Vec<(Forest, Option<Sources>)>> {
    let found = ferrax_model::forests_of(&program.0, argument)?;
    let entry = |(column, source): (usize, &ColumnSource)| match *source {
        ColumnSource::Unrelated => None,
        ColumnSource::Column(at) => Some((column, (Some(at), None))),
        ColumnSource::Derived(at) => Some((column, (None, Some(at)))),
        ColumnSource::Mixed => Some((column, (None, None))),
    };
    let convert = |Reading { forest, sources }: &Reading| {
        let sources =
            sources.as_ref().map(|all| all.iter().enumerate().filter_map(entry).collect());
        (Forest(forest.clone()), sources)
    };
    Ok(found.iter().map(convert).collect())
}

#[pyfunction]
pub fn without_rules(program: &Program) -> Outcome<Program> {
    let Closed { program, captured } = &program.0;
    Ok(Program(Closed { program: inline_bodies(program)?.into(), captured: captured.clone() }))
}

#[pyfunction]
pub fn save_model(
    prefix: PathBuf,
    program: &Program,
    feeds: Vec<String>,
    fetches: Vec<String>,
) -> Outcome<()> {
    let model = Model::new(program.0.clone(), feeds, fetches)?;
    Ok(unlocked(|| model.save_with(prefix, is_stop))?)
}

/// The Program, and the names of its feeds and of its fetches.
#[pyfunction]
pub fn load_model(prefix: PathBuf) -> Outcome<(Program, Vec<String>, Vec<String>)> {
    let model = unlocked(|| Model::load(prefix))?;
    let names = |all: Vec<(&str, _)>| all.into_iter().map(|(name, _)| name.to_owned()).collect();
    Ok((Program(model.program().clone()), names(model.feeds()), names(model.fetches())))
}
