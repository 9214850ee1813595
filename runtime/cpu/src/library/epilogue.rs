//! A kernel that a routine runs on the rows of its result, as it finishes them.

use std::ops::Range;

use ferrax_compiler::kernel::Grid;
use ferrax_ir::Result;

use crate::addresses::SharedAddresses;
use crate::code::KernelCode;
use crate::watch::RunWatch;

/// The scalar operations between two polls.
const MOST_WORK: u64 = 1 << 20;

/// A routine calls [`rows`](Self::rows) once for each row, or else [`all`](Self::all) at its end.
pub struct Epilogue<'a> {
    pub code: &'a KernelCode,
    pub pointers: SharedAddresses<&'a [*mut u8]>,
    pub grid: Grid,
    pub units_per_row: usize,
}

impl Epilogue<'_> {
    /// Runs on this thread. Rows are counted through the whole result, whose last axis they lie along.
    ///
    /// # Safety
    /// The pointers must be the launch's, and these rows finished.
    pub unsafe fn rows(&self, rows: Range<usize>, watch: &RunWatch<'_>) -> Result<()> {
        let most = (MOST_WORK / self.grid.work.max(1)).max(1) as usize;
        let end = rows.end * self.units_per_row;
        for start in (rows.start * self.units_per_row..end).step_by(most) {
            let units = most.min(end - start);
            // SAFETY: the compiler has checked that these units touch no other rows.
            unsafe { self.code.call(self.pointers.get(), start, start + units)? };
            watch.spend(units as u64 * self.grid.work)?;
        }
        Ok(())
    }

    /// # Safety
    /// The pointers must be the launch's, and the whole result finished.
    pub unsafe fn all(&self, watch: &RunWatch<'_>) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.code.launch(self.pointers.get(), self.grid, watch) }
    }
}
