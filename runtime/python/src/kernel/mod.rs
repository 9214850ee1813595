//! The submodule `ferrax._core.kernel`: the Jupyter kernel, as the package `ferrax.kernel` uses it.

mod executor;
mod text;
mod writer;

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use ferrax_kernel::protocol::InputRequest;
use ferrax_kernel::{Connection, Outgoing, Prompt, Settings, is_forked};
use pyo3::exceptions::{PyEOFError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyString};

use executor::PythonExecutor;

/// How often a thread that waits in Rust lets Python handle signals.
const SIGNAL_CHECK: Duration = Duration::from_millis(10);

pub fn register(parent: &Bound<'_, PyModule>) -> PyResult<()> {
    let module = PyModule::new(parent.py(), "kernel")?;
    module.add_class::<KernelHandle>()?;
    module.add_class::<writer::Writer>()?;
    module.add_function(wrap_pyfunction!(panic, &module)?)?;
    parent.add_submodule(&module)
}

/// Lets the tests see what a panic does to a running kernel.
#[pyfunction]
fn panic(message: &str) {
    panic!("{message}");
}

/// Never dropped: a forked child must not run its destructors, and its threads never end.
#[pyclass(frozen, name = "Kernel", module = "ferrax._core.kernel")]
struct KernelHandle(&'static ferrax_kernel::JupyterKernel);

impl KernelHandle {
    fn get(&self) -> PyResult<&'static ferrax_kernel::JupyterKernel> {
        match is_forked() {
            true => Err(PyRuntimeError::new_err("a forked child has no kernel")),
            false => Ok(self.0),
        }
    }

    /// The kernel's output, once its slowest client has caught up enough to be sent more.
    fn output(&self, py: Python<'_>) -> PyResult<&'static ferrax_kernel::Output> {
        let output = self.get()?.output();
        while output.is_congested() {
            py.detach(|| std::thread::sleep(SIGNAL_CHECK));
            py.check_signals()?;
        }
        Ok(output)
    }
}

#[pymethods]
impl KernelHandle {
    #[new]
    fn new(
        connection_file: PathBuf,
        info: &str,
        launcher: Option<u32>,
        max_message_bytes: Option<usize>,
    ) -> PyResult<Self> {
        let defaults = Settings::default();
        let settings = Settings {
            info: serde_json::from_str(info).map_err(|e| PyValueError::new_err(e.to_string()))?,
            launcher,
            max_message_bytes: max_message_bytes.unwrap_or(defaults.max_message_bytes),
            ..defaults
        };
        let kernel = Connection::read(&connection_file)
            .and_then(|connection| ferrax_kernel::JupyterKernel::start(&connection, settings))
            .map_err(|error| PyOSError::new_err(error.to_string()))?;
        Ok(Self(Box::leak(Box::new(kernel))))
    }

    fn own_process(&self) -> PyResult<()> {
        Ok(self.get()?.own_process()?)
    }

    fn serve(&self, py: Python<'_>, executor: Py<PyAny>) -> PyResult<()> {
        let (kernel, executor) = (self.get()?, PythonExecutor(executor));
        py.detach(|| kernel.serve(&executor));
        Ok(())
    }

    fn serve_comm(&self, executor: Py<PyAny>) -> PyResult<()> {
        self.get()?.serve_comm(&PythonExecutor(executor));
        Ok(())
    }

    fn comm_doorbell(&self) -> PyResult<i32> {
        Ok(self.get()?.comm_doorbell().as_raw_fd())
    }

    fn is_wanted(&self) -> bool {
        self.get().is_ok_and(ferrax_kernel::JupyterKernel::is_wanted)
    }

    fn stop(&self) -> PyResult<()> {
        self.get().map(ferrax_kernel::JupyterKernel::stop)
    }

    fn close(&self, py: Python<'_>) {
        if let Ok(kernel) = self.get() {
            py.detach(|| kernel.close());
        }
    }

    fn request<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        executor::parts(py, &self.get()?.output().request())
    }

    fn publish(
        &self,
        msg_type: &str,
        content: &Bound<'_, PyString>,
        metadata: &Bound<'_, PyString>,
        buffers: Vec<PyBackedBytes>,
        parent: Option<&str>,
    ) -> PyResult<()> {
        let output = match msg_type {
            // Stop must end a cell even while a stalled client holds its output up.
            "error" => self.get()?.output(),
            _ => self.output(content.py())?,
        };
        let message = Outgoing {
            msg_type,
            content: text::mended(content)?,
            metadata: text::mended(metadata)?,
            buffers: &buffers.iter().map(|bytes| &**bytes).collect::<Vec<_>>(),
        };
        output.publish(&message, parent);
        Ok(())
    }

    /// Returns `None` if the client takes no input requests.
    fn input(&self, prompt: &Bound<'_, PyString>, password: bool) -> PyResult<Option<String>> {
        let py = prompt.py();
        let prompt = text::mended(prompt)?.into_owned();
        let Some(mut prompt) = self.get()?.prompt(&InputRequest { prompt, password }) else {
            return Ok(None);
        };
        loop {
            match py.detach(|| prompt.wait(SIGNAL_CHECK)) {
                Some(answer) if answer == Prompt::END_OF_FILE => {
                    return Err(PyEOFError::new_err("the frontend sent no more input"));
                }
                Some(answer) => return Ok(Some(answer)),
                None => py.check_signals()?,
            }
        }
    }
}
