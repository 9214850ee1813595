//! Weight files.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferrax_formats::{Cause, Error};
use ferrax_runtime::Host;
use ferrax_runtime::ir::{self, Buffer, Device, Value};
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::context::Interpreter;
use crate::error::Failure;

/// The runtime, as readers and writers of files see it.
pub struct Files;

impl ferrax_formats::Host for Files {
    fn allocate(&self, bytes: usize) -> ir::Result<Buffer> {
        ferrax_runtime::backend(Device::Cpu)?.allocate(bytes)
    }

    fn dense(&self, value: &Value) -> ir::Result<Value> {
        ferrax_runtime::dense(value.clone())
    }

    fn poll(&self) -> ir::Result<()> {
        // Polling takes the GIL, which a busy thread gives up only every 5 ms.
        thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
        if LAST.get().elapsed() < Duration::from_millis(20) {
            return Ok(());
        }
        LAST.set(Instant::now());
        Interpreter.poll()
    }
}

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
            Cause::Runtime(ir::Error::OutOfMemory { .. }) => {
                pyo3::exceptions::PyMemoryError::new_err(message).into()
            }
            Cause::Runtime(cause) => cause.into(),
        }
    }
}
