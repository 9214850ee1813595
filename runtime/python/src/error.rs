//! The one place where runtime errors become Python exceptions, and back.

use std::convert::Infallible;

use ferrax_runtime::ir::Error;
use ferrax_runtime::probe::finder::NonFinite;
use pyo3::exceptions::{
    PyException, PyFloatingPointError, PyIndexError, PyMemoryError, PyNameError,
    PyNotImplementedError, PyOverflowError, PyRecursionError, PyRuntimeError, PyTypeError,
    PyValueError,
};
use pyo3::prelude::*;
use pyo3::{CastError, CastIntoError};

use crate::hooks::hook;

/// Lets `?` mix the errors of Python and of the runtime.
pub struct Failure(PyErr);

pub type Outcome<T> = Result<T, Failure>;

/// An exception of one of the classes in `ferrax.errors`.
pub fn raise(class: &str, message: String) -> PyErr {
    Python::attach(|py| {
        match hook!(py, "errors").and_then(|errors| errors.call_method1(class, (message,))) {
            Ok(exception) => PyErr::from_value(exception),
            Err(error) => error,
        }
    })
}

/// Whether an error that Python code raised is no fault of that code, as with Stop.
pub fn is_stop(error: &Error) -> bool {
    let Error::Host(error) = error else {
        return matches!(error, Error::OutOfMemory { .. });
    };
    error.downcast_ref::<PyErr>().is_some_and(|error| {
        Python::attach(|py| {
            !error.is_instance_of::<PyException>(py) || error.is_instance_of::<PyMemoryError>(py)
        })
    })
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let message = || error.to_string();
        Self(match error {
            Error::Type(_) => PyTypeError::new_err(message()),
            Error::Value(_) => PyValueError::new_err(message()),
            Error::Index(_) => PyIndexError::new_err(message()),
            Error::Overflow(_) => PyOverflowError::new_err(message()),
            Error::Name(_) => PyNameError::new_err(message()),
            Error::Unsupported(_) => PyNotImplementedError::new_err(message()),
            Error::Runtime(_) => PyRuntimeError::new_err(message()),
            Error::Recursion(_) => PyRecursionError::new_err(message()),
            Error::OutOfMemory { bytes } => crate::memory::out_of_memory(&error, bytes),
            Error::Escaped { .. } => raise("UnexpectedTracerError", message()),
            Error::ClosedOver { .. } => raise("CustomVJPException", message()),
            Error::Host(ref error) if error.is::<NonFinite>() => {
                PyFloatingPointError::new_err(message())
            }
            Error::Host(error) => error
                .downcast()
                .map_or_else(|other| PyRuntimeError::new_err(other.to_string()), |error| *error),
        })
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Host(Box::new(failure.0))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

macro_rules! from_python {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self(error.into())
            }
        }
    )*};
}

from_python!(PyErr, Infallible, CastError<'_, '_>, CastIntoError<'_>);
