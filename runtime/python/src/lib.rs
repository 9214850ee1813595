//! The extension module `ferrax._core`: the only crate that knows Python.

mod kernel;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    kernel::register(module)?;
    Ok(())
}
