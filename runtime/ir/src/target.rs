//! What lowering and the compiler know of the device that a Program is compiled for.

use crate::{Op, Type};

/// One record of numbers, which each backend supplies. They describe a kind of device and not the
/// machine at hand, since they decide the order of sums, and results must not vary between machines.
#[derive(Clone, Copy)]
pub struct Target {
    /// How many scalars the cost model takes a vector to hold.
    pub lanes: usize,
    /// How many threads it takes to keep the device busy.
    pub threads: usize,
    /// Where a team of threads runs each range of a kernel, and shares out its vector loops: how many
    /// teams keep the device busy. `None` where one thread runs each range.
    pub teams: Option<usize>,

    /// The cache that one core has to itself.
    pub cache_bytes: usize,
    /// How large a temporary a decomposition should work through at a time. On a CPU it stays in
    /// the last cache; on a GPU it is enough to keep every core busy.
    pub working_bytes: usize,
    /// From this size, the library multiplies a vector by a matrix more quickly than a kernel does.
    pub streamed_bytes: Option<usize>,

    /// How many times as quick as one scalar loop on a CPU each kind of step is: a parallel kernel, a
    /// matrix product, and any other library routine.
    pub kernel_speed: u64,
    pub product_speed: u64,
    pub routine_speed: u64,

    /// The narrowest scalar that the library multiplies matrices of. Narrower ones are widened.
    pub least_product_bytes: usize,
    /// How many cheap reductions one thread runs side by side, to share their loads.
    pub jammed_reductions: usize,
    /// A batch of scatters is shared out by whole examples, if each has no more work than this.
    pub most_example_work: u64,

    /// Whether a kernel may branch, and call the backend to poll or to run a step of the plan.
    pub kernels_call: bool,
    /// Whether the backend has its own code for a named operation, on operands of these types. It is
    /// then neither decomposed nor run on the host, and reaches the backend as a library routine.
    pub claims: fn(&Op, &[&Type]) -> bool,
}

impl Target {
    /// How many elements of the usual width, four bytes, fill a core's cache.
    pub fn cached_elements(&self) -> usize {
        self.cache_bytes / 4
    }

    /// Whether the library reads a matrix of so many rows as long streams when it adds them up.
    pub fn is_worth_streaming(&self, rows: usize, row_bytes: usize) -> bool {
        // A shorter row ends before the processor's prefetcher has caught up with it.
        row_bytes >= 1 << 10
            && self.streamed_bytes.is_some_and(|least| rows.saturating_mul(row_bytes) >= least)
    }
}
