//! Weight files.

use std::path::PathBuf;

use ferrax_formats::weights::{self, LoadOptions, WeightTree};
use ferrax_formats::{Cause, Error, Metadata, safetensors};
use ferrax_runtime::ir;
use ferrax_runtime::{Runtime, state, unlocked};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::array::{AnyOperand, Wrapped};
use crate::error::{Failure, Outcome};

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error.cause {
            Cause::Io(cause) => match cause.raw_os_error() {
                // Given a number, OSError picks its subclass.
                Some(number) => PyOSError::new_err((
                    number,
                    cause.kind().to_string(),
                    error.path.into_os_string(),
                )),
                None => PyErr::from(std::io::Error::new(cause.kind(), message)),
            }
            .into(),
            Cause::Invalid(_) => PyValueError::new_err(message).into(),
            Cause::Runtime(cause) => (*cause).into(),
        }
    }
}

fn to_python<'py>(tree: WeightTree, record: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = record.py();
    py.check_signals()?;
    let all = |items: Vec<WeightTree>| -> PyResult<Vec<_>> {
        items.into_iter().map(|item| to_python(item, record)).collect()
    };
    match tree {
        WeightTree::None => Ok(py.None().into_bound(py)),
        WeightTree::Bool(flag) => flag.into_bound_py_any(py),
        WeightTree::Int(number) => number.into_bound_py_any(py),
        WeightTree::Float(number) => number.into_bound_py_any(py),
        WeightTree::Text(text) => text.into_bound_py_any(py),
        WeightTree::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
        WeightTree::Array(value) => Wrapped((*value).into()).into_bound_py_any(py),
        WeightTree::List(items) => all(items)?.into_bound_py_any(py),
        WeightTree::Tuple(items) => Ok(PyTuple::new(py, all(items)?)?.into_any()),
        WeightTree::Record(class, fields) => record.call1((&class[0], &class[1], all(fields)?)),
        WeightTree::Dict(entries) => {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                dict.set_item(to_python(key, record)?, to_python(value, record)?)?;
            }
            Ok(dict.into_any())
        }
    }
}

/// The contents, the metadata, and the names of the arrays that were rounded. A pickle's named
/// tuples are made by `record(module, name, fields)`.
#[pyfunction]
pub fn read_weights<'py>(
    path: PathBuf,
    max_bytes: Option<u64>,
    record: &Bound<'py, PyAny>,
) -> Outcome<(Bound<'py, PyAny>, Metadata, Vec<String>)> {
    let options = LoadOptions { x64: state::resolved()?.x64(), max_bytes };
    let loaded = unlocked(|| weights::load(&path, options, &Runtime))?;
    Ok((to_python(loaded.tree, record)?, loaded.metadata, loaded.rounded))
}

#[pyfunction]
pub fn write_weights(
    path: PathBuf,
    arrays: Vec<(String, AnyOperand)>,
    metadata: Metadata,
) -> Outcome<()> {
    let values = arrays.into_iter().map(|(name, array)| Ok((name, array.0.into_value()?)));
    let values = values.collect::<ir::Result<Vec<_>>>()?;
    Ok(unlocked(|| {
        ferrax_model::check_not_part_of_model(&path)?;
        safetensors::stage(&path, &values, &metadata, &Runtime)?.commit()
    })?)
}
