//! The `write` of `sys.stdout` and `sys.stderr`, which `print` calls twice for each line.

use std::fs::File;
use std::io::Write;
use std::mem::{ManuallyDrop, take};
use std::os::fd::FromRawFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrax_kernel::{Stream, is_forked};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::{KernelHandle, text};

/// Long text goes out in pieces, so that a slow reader holds it up and queues stay bounded.
const PIECE_BYTES: usize = 1 << 20;

#[pyclass(frozen, module = "ferrax._core.kernel")]
pub struct Writer {
    kernel: Py<KernelHandle>,
    stream: Stream,
    /// Returns the header of the request that the caller's output is pinned to, or `None`.
    pinned: Py<PyAny>,
    /// A forked child writes to the descriptor, in whole lines so that children do not interleave.
    child_line: Mutex<Vec<u8>>,
}

impl Writer {
    /// Only ever locked in a child and with the GIL held, so no fork finds it locked.
    fn child_line(&self) -> MutexGuard<'_, Vec<u8>> {
        (self.child_line.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(kernel: Py<KernelHandle>, descriptor: i32, pinned: Py<PyAny>) -> PyResult<Self> {
        let stream = match descriptor {
            1 => Stream::Stdout,
            2 => Stream::Stderr,
            _ => return Err(PyValueError::new_err("the descriptor must be 1 or 2")),
        };
        Ok(Self { kernel, stream, pinned, child_line: Mutex::default() })
    }

    /// Prints a string, and returns its length.
    #[pyo3(signature = (text, /))]
    fn write(&self, text: &Bound<'_, PyString>) -> PyResult<usize> {
        self.write_bytes(text.py(), text::mended(text)?.as_bytes())?;
        text.len()
    }

    #[pyo3(signature = (bytes, /))]
    fn write_bytes(&self, py: Python<'_>, bytes: &[u8]) -> PyResult<()> {
        if is_forked() {
            self.child_line().extend_from_slice(bytes);
            let ends_line = bytes.contains(&b'\n') || bytes.contains(&b'\r');
            return if ends_line { self.flush() } else { Ok(()) };
        }
        let parent = self.pinned.bind(py).call0()?;
        let mut rest = bytes;
        while !rest.is_empty() {
            // Cut between characters, since another thread may print while this one waits.
            let starts_character = |&at: &usize| rest[at] & 0xc0 != 0x80;
            let end = (PIECE_BYTES..rest.len()).find(starts_character).unwrap_or(rest.len());
            self.kernel.get().output(py)?.write(self.stream, &rest[..end], parent.extract()?);
            rest = &rest[end..];
        }
        Ok(())
    }

    fn flush(&self) -> PyResult<()> {
        if !is_forked() {
            self.kernel.get().0.output().flush();
            return Ok(());
        }
        let descriptor = match self.stream {
            Stream::Stdout => 1,
            Stream::Stderr => 2,
        };
        let line = take(&mut *self.child_line());
        // SAFETY: the file only borrows a standard descriptor, since it is never dropped.
        let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        Ok(file.write_all(&line)?)
    }
}
