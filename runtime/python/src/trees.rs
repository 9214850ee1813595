//! Forests: reading them, predicting with them, and what their displays show.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrax_runtime::ir::primitives::Code;
use ferrax_runtime::ir::{self, Array, DType, Device, Kinds, bail, ensure};
use ferrax_runtime::ops::ForestPrediction;
use ferrax_runtime::{Phase, Runtime, unlocked};
use ferrax_trees::{Dense, Labels, Link, NodeKind, Predict, Test, Tree, TreeNode};
use pyo3::IntoPyObjectExt;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped, unwrap_all};
use crate::context::current;
use crate::error::Outcome;

/// With less work than this, releasing the GIL would be a large share of a prediction.
const UNLOCKED_WORK: u64 = 100_000;

#[pyclass(frozen, module = "ferrax._core")]
pub struct Forest(pub Code<ferrax_trees::Forest>);

type SchemaFields<'a, 'py> = (&'a [String], &'a [String], BTreeMap<usize, Bound<'py, PyAny>>);

fn timed<T>(predict: &Predict, rows: usize, run: impl FnOnce() -> T) -> T {
    let is_long = predict.work().saturating_mul(rows as u64) > UNLOCKED_WORK;
    Phase::Run.time(|| if is_long { unlocked(run) } else { run() })
}

impl Forest {
    fn operation(&self, begin: usize, end: usize, margins: bool) -> ir::Result<Predict> {
        let mut predict = Predict::new(self.0.get().clone(), begin, end)?;
        if margins {
            predict.link = Link::Identity;
        }
        Ok(predict)
    }

    fn tree(&self, number: usize) -> ir::Result<&Tree> {
        match self.0.get().trees().get(number) {
            Some(tree) => Ok(tree),
            None => bail!(Index, "there is no tree {number}."),
        }
    }
}

#[pymethods]
impl Forest {
    #[new]
    fn new(source: &[u8]) -> Outcome<Self> {
        Ok(Self(Code::new(Arc::new(unlocked(|| ferrax_trees::Forest::read(source, &Runtime))?))))
    }

    #[staticmethod]
    fn check_size(size: usize) -> Outcome<()> {
        Ok(ferrax_trees::Forest::check_size(size)?)
    }

    /// The `base_score` that gives these starting margins under this model's objective.
    fn base_score(&self, mut margins: Vec<f32>) -> Vec<f32> {
        self.0.get().link.to_scores(&mut margins);
        margins
    }

    /// How many features, outputs, rounds and trees there are.
    fn sizes(&self) -> (usize, usize, usize, usize) {
        (
            self.0.get().schema.features,
            self.0.get().outputs(),
            self.0.get().rounds(),
            self.0.get().trees().len(),
        )
    }

    /// The writer's version, the objective and the attributes.
    fn origin(&self) -> ([i64; 3], &str, &BTreeMap<String, String>) {
        let origin = &self.0.get().origin;
        (origin.version, &origin.objective, &origin.attributes)
    }

    /// Names, types, and by feature its labels, which are `None` if they are garbled.
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<SchemaFields<'_, 'py>> {
        let schema = &self.0.get().schema;
        let convert = |labels: &Labels| match labels {
            Labels::Text(labels) => labels.into_bound_py_any(py),
            Labels::Integers(labels) => labels.into_bound_py_any(py),
            Labels::Garbled => Ok(py.None().into_bound(py)),
        };
        let labels = schema.labels.iter().map(|(at, labels)| Ok((*at, convert(labels)?)));
        Ok((&schema.names, &schema.types, labels.collect::<PyResult<_>>()?))
    }

    fn importance(&self) -> BTreeMap<u32, [f64; 3]> {
        unlocked(|| self.0.get().importance())
    }

    /// A tree's round, output, leaves and depth.
    fn outline(&self, tree: usize) -> Outcome<(usize, Option<usize>, usize, usize)> {
        let found = self.tree(tree)?;
        Ok((self.0.get().round_of(tree), found.output, found.leaves(), found.depth()))
    }

    /// A tree's first nodes, level by level, each with its gain and cover. A leaf is a list of
    /// values, and a split is (feature, threshold or list of codes, missing goes left, left child).
    fn nodes<'py>(
        &self,
        py: Python<'py>,
        tree: usize,
        most: usize,
    ) -> Outcome<Vec<(Bound<'py, PyAny>, f32, f32)>> {
        let tree = self.tree(tree)?;
        let convert = |node: &TreeNode| {
            let content = match &node.kind {
                NodeKind::Leaf(start) => {
                    tree.values[*start as usize..][..tree.width()].into_bound_py_any(py)?
                }
                NodeKind::Split(split) => {
                    let test = match &split.test {
                        Test::Below(threshold) => threshold.into_bound_py_any(py)?,
                        Test::Among(codes) => codes[..].into_bound_py_any(py)?,
                    };
                    (split.feature, test, split.missing_left, split.left).into_bound_py_any(py)?
                }
            };
            Ok((content, node.gain, node.cover))
        };
        tree.nodes.iter().take(most).map(convert).collect()
    }

    /// Reads a matrix of floats where it lies. `None` for anything else, and inside a trace.
    fn predict_in_place(
        &self,
        x: &Bound<'_, PyAny>,
        begin: usize,
        end: usize,
        margins: bool,
    ) -> Outcome<Option<Wrapped>> {
        let buffer = PyUntypedBuffer::get(x).ok().filter(|_| current(x.py()).is_eager());
        let Some(buffer) = buffer else { return Ok(None) };
        let (format @ (b"f" | b"d" | b"=f" | b"=d"), &[rows, columns], &[down, across], None) =
            (buffer.format().to_bytes(), buffer.shape(), buffer.strides(), buffer.suboffsets())
        else {
            return Ok(None);
        };
        let (start, is_double) = (buffer.buf_ptr().cast(), format.ends_with(b"d"));
        // SAFETY: this is the buffer's own description, and it is released only after the run.
        let table = unsafe { Dense::new(start, is_double, [rows, columns], [down, across]) };
        let predict = self.operation(begin, end, margins)?;
        Ok(Some(Wrapped(timed(&predict, rows, || predict.run_in_place(&Runtime, table))?.into())))
    }

    fn predict(
        &self,
        py: Python<'_>,
        operands: Vec<AnyOperand>,
        sparse: bool,
        begin: usize,
        end: usize,
        margins: bool,
    ) -> Outcome<Wrapped> {
        let (cx, mut operands) = (current(py), unwrap_all(operands));
        let mut predict = self.operation(begin, end, margins)?;
        predict.is_sparse = sparse;
        if let Some(x) =
            operands.first_mut().filter(|x| !matches!(x.dtype(), DType::F32 | DType::F64))
        {
            let is_real = x.dtype().is(Kinds::NUMBER_OR_BOOL) && !x.dtype().is(Kinds::COMPLEX);
            ensure!(is_real, Type, "a forest takes real numbers, but got {}.", x.ty());
            *x = cx.convert(x, DType::F32, false)?;
        }
        // Binding would look for a compiled Program, which takes longer than a few rows do.
        let on_host = |operand: &Array| match operand {
            Array::Value(value) if cx.is_eager() && value.device() == Device::Cpu => {
                Some(value.clone())
            }
            _ => None,
        };
        let Some(values) = operands.iter().map(on_host).collect::<Option<Vec<_>>>() else {
            let op = ForestPrediction::new(self.0.clone(), &predict);
            return Ok(Wrapped(cx.bind_all(op, &operands)?.swap_remove(0)));
        };
        let rows = values.iter().filter_map(|x| x.ty().shape.first()?.fixed()).max().unwrap_or(0);
        let mut result = timed(&predict, rows, || predict.run(&Runtime, &values))?;
        result.committed = values.iter().any(|value| value.committed);
        Ok(Wrapped(result.into()))
    }
}
