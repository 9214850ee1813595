//! What reading and writing need of the runtime above.

use ferrax_ir::{Buffer, Result, Value};

pub trait Host {
    /// Uninitialised memory on the CPU.
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Buffer::heap(bytes)
    }

    /// The same elements, in row-major order on the CPU. Asked for one array at a time.
    fn dense(&self, value: &Value) -> Result<Value> {
        Ok(value.clone())
    }

    /// Called every few milliseconds. An error stops the work.
    fn poll(&self) -> Result<()> {
        Ok(())
    }
}

/// A host that allocates from the heap, is never interrupted, and writes only dense arrays.
pub struct Heap;

impl Host for Heap {}
