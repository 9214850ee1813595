//! What the extension calls in the package. The package registers it, so that no module's name is
//! written here.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

static HOOKS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Takes the object whose attributes are the hooks. Only the first call counts.
#[pyfunction]
pub fn set_hooks(py: Python<'_>, hooks: Py<PyAny>) {
    HOOKS.get_or_init(py, || hooks);
}

pub fn find<'py>(name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    let unset = || PyRuntimeError::new_err("the package has not registered its hooks.");
    HOOKS.get(name.py()).ok_or_else(unset)?.bind(name.py()).getattr(name)
}

/// The hook of this name. The first use of one may import its module.
macro_rules! hook {
    ($py:expr, $name:literal) => {
        $crate::hooks::find(pyo3::intern!($py, $name))
    };
}
pub(crate) use hook;
