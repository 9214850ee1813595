//! The kernel's `Executor`, forwarding to the Python class of the same name. JSON crosses as text.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use ferrax_kernel::protocol::{ExecuteRequest, ReplyError};
use ferrax_kernel::{Executed, Executor, Message, Query};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use super::text;

pub struct PythonExecutor(pub Py<PyAny>);

/// A message's four JSON parts, as text, and its buffers.
pub fn parts<'py>(py: Python<'py>, message: &Message) -> PyResult<Bound<'py, PyDict>> {
    let parts = PyDict::new(py);
    parts.set_item("header", &message.header)?;
    parts.set_item("parent_header", &message.parent_header)?;
    parts.set_item("metadata", &message.metadata)?;
    parts.set_item("content", &message.content)?;
    let buffers = message.buffers.iter().map(|bytes| PyBytes::new(py, bytes));
    parts.set_item("buffers", buffers.collect::<Vec<_>>())?;
    Ok(parts)
}

fn invalid(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn json_text(returned: &Bound<'_, PyAny>) -> PyResult<String> {
    Ok(text::mended(returned.cast::<PyString>()?)?.into_owned())
}

impl PythonExecutor {
    fn call<T>(
        &self,
        call: impl FnOnce(Python<'_>, &Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T, ReplyError> {
        Python::attach(|py| {
            call(py, self.0.bind(py)).map_err(|error| {
                let name = error.get_type(py).name();
                let value = error.value(py).str();
                let frames = error.traceback(py).and_then(|frames| frames.format().ok());
                ReplyError {
                    ename: name.map(|name| name.to_string()).unwrap_or_default(),
                    evalue: value.map(|value| value.to_string()).unwrap_or_default(),
                    traceback: frames.into_iter().chain([error.to_string()]).collect(),
                }
            })
        })
    }
}

impl Executor for PythonExecutor {
    fn execution_count(&self) -> u64 {
        let count = self.call(|_, executor| {
            let shell = executor.getattr("shell")?;
            shell.getattr("execution_count")?.extract()
        });
        count.unwrap_or(0)
    }

    fn execute(
        &self,
        message: &Arc<Message>,
        cell: &ExecuteRequest,
    ) -> Result<Executed, ReplyError> {
        self.call(|py, executor| {
            let arguments = (
                parts(py, message)?,
                &cell.code,
                cell.silent,
                cell.store_history,
                cell.user_expressions.clone().unwrap_or_default(),
            );
            let outcome = executor.call_method1("execute", arguments)?;
            serde_json::from_str(&json_text(&outcome)?).map_err(invalid)
        })
    }

    fn answer(&self, message: &Arc<Message>, query: &Query) -> Result<String, ReplyError> {
        self.call(|py, executor| {
            let query = serde_json::to_string(query).map_err(invalid)?;
            json_text(&executor.call_method1("answer", (parts(py, message)?, query))?)
        })
    }

    fn comm(&self, message: &Arc<Message>) -> Result<(), ReplyError> {
        self.call(|py, executor| {
            executor.call_method1("comm", (parts(py, message)?,))?;
            Ok(())
        })
    }

    fn wait(&self, doorbell: BorrowedFd) {
        // Between requests there is nobody to report an error to.
        let _ = self.call(|_, executor| {
            executor.call_method1("wait", (doorbell.as_raw_fd(),))?;
            Ok(())
        });
    }
}
