//! Inference models: a Program with its weights and names, saved as `prefix.json` and
//! `prefix.safetensors`. `docs/model-format.md` defines the format.
//!
//! This crate knows no Python, and runs no code that a file holds. Loading builds each operation
//! anew, through the checks that a trace goes through.
//!
//! ```
//! use ferrax_ir::{Cx, DType, Dim, Label, Type, trace};
//! use ferrax_model::Model;
//! use ferrax_runtime::{from_ndarray, to_ndarray};
//! use ndarray::array;
//!
//! let rows = Type::new(DType::F32, vec![Dim::named("batch")]);
//! let square = trace(&Cx::detached(), Label::internal(), &[rows], |cx, x| {
//!     Ok(vec![cx.mul(&x[0], &x[0])?])
//! })?;
//! let folder = tempfile::tempdir()?;
//! let prefix = folder.path().join("square");
//! Model::new(square, vec!["x".into()], vec!["y".into()])?.save(&prefix)?;
//!
//! let y = Model::load(&prefix)?.run(&[from_ndarray(array![2.0f32, 3.0].view())?])?;
//! assert_eq!(to_ndarray::<f32>(&y[0])?, array![4.0, 9.0].into_dyn());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attribute;
mod columns;
mod constants;
mod document;
mod export;
mod extent;
mod feeds;
mod forests;
mod import;
mod no_derivative;
mod pair;
mod policy;
mod size;
mod version_1;

use std::collections::BTreeSet;
use std::path::Path;

pub use columns::{ColumnSource, Reading, forests_of};
pub use feeds::check_feeds;
use ferrax_formats::At;
use ferrax_ir::primitives::Call;
use ferrax_ir::{Array, Closed, Error, Op, Program, Result, Type, Value, ensure, specialize};
use ferrax_runtime::EAGER;
pub use pair::check_not_part_of_model;

/// Whether an operation of `program` passes `test`, at any depth.
fn contains(program: &Program, test: fn(&Op) -> bool) -> bool {
    let mut ops = program.equations.iter().map(|equation| &equation.op);
    let in_body = |body: &Program| body.with_room(|| contains(body, test));
    ops.any(|op| test(op) || op.programs().into_iter().any(in_body))
}

/// A Program whose arguments and results have names, and which captured only concrete arrays.
pub struct Model {
    closed: Closed,
    feeds: Vec<String>,
    fetches: Vec<String>,
}

impl Model {
    pub fn new(closed: Closed, feeds: Vec<String>, fetches: Vec<String>) -> Result<Self> {
        let program = &closed.program;
        ensure!(
            closed.is_concrete(),
            Value,
            "a model cannot hold an array that is being traced.\nFix: save it outside jit, grad and vmap."
        );
        ensure!(
            closed.captured.len() + feeds.len() == program.inputs.len()
                && fetches.len() == program.outputs.len(),
            Value,
            "a model needs one name for each feed, and one for each fetch."
        );
        ensure!(!fetches.is_empty(), Value, "a model needs at least one fetch.");
        for (kind, names) in [("feeds", &feeds), ("fetches", &fetches)] {
            let mut seen = BTreeSet::new();
            for name in names {
                ensure!(seen.insert(name), Value, "two {kind} are called `{name}`.");
            }
        }
        Ok(Self { closed, feeds, fetches })
    }

    /// Reads and verifies the two files that start with `prefix`.
    pub fn load(prefix: impl AsRef<Path>) -> ferrax_formats::Result<Self> {
        let paths = pair::Paths::new(prefix.as_ref())?;
        let (document, weights) = paths.open()?;
        let tensors = import::tensors(&document.tensors, weights, &paths.weights)?;
        import::model(&document, &tensors).at(&paths.graph)
    }

    /// Replaces the two files as one: whatever goes wrong, they hold the old model or this one.
    /// A file in their place that is no part of a model is an error, and stays.
    ///
    /// Custom derivative rules are traced. If one fails, only its derivative is left out.
    pub fn save(&self, prefix: impl AsRef<Path>) -> ferrax_formats::Result<()> {
        self.save_with(prefix, |error| matches!(error, Error::Host(_)))
    }

    /// For rules in a host's language, whose own failures `is_stop` tells from a request to stop.
    pub fn save_with(
        &self,
        prefix: impl AsRef<Path>,
        is_stop: fn(&Error) -> bool,
    ) -> ferrax_formats::Result<()> {
        let paths = pair::Paths::new(prefix.as_ref())?;
        let (document, tensors) = export::document(self, is_stop).at(&paths.graph)?;
        // Whatever would be refused later is refused now, while the old model is still there.
        import::model(&document, &tensors.iter().cloned().collect()).at(&paths.graph)?;
        paths.replace(&document, &tensors)
    }

    pub fn program(&self) -> &Closed {
        &self.closed
    }

    pub fn feeds(&self) -> Vec<(&str, Type)> {
        let types = self.closed.program.input_types().split_off(self.closed.captured.len());
        self.feeds.iter().map(String::as_str).zip(types).collect()
    }

    pub fn fetches(&self) -> Vec<(&str, Type)> {
        self.fetches.iter().map(String::as_str).zip(self.closed.program.output_types()).collect()
    }

    /// The fetches for one array of each feed, in order. Code is made once for each set of sizes.
    pub fn run(&self, feeds: &[Value]) -> Result<Vec<Value>> {
        check_feeds(&self.feeds(), &feeds.iter().map(Value::ty).collect::<Vec<_>>())?;
        let operands = self.closed.operands(feeds.iter().cloned().map(Array::Value));
        let types: Vec<_> = operands.iter().map(Array::ty).collect();
        let call = Call::new(specialize(&self.closed.program, &types)?);
        EAGER.bind_all(call, &operands)?.into_iter().map(Array::into_value).collect()
    }
}
