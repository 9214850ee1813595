//! Letting a long read be stopped.

use std::cell::Cell;

use ferrax_ir::Result;
use ferrax_ir::host::Host;

/// Polls the host as numbers and nodes are read.
pub struct Pace<'a> {
    host: &'a dyn Host,
    items: Cell<usize>,
}

impl<'a> Pace<'a> {
    const ITEMS_BETWEEN_POLLS: usize = 1 << 18;

    pub fn new(host: &'a dyn Host) -> Self {
        Self { host, items: Cell::new(0) }
    }

    pub fn count(&self, items: usize) -> Result<()> {
        self.items.set(self.items.get() + items);
        if self.items.get() < Self::ITEMS_BETWEEN_POLLS {
            return Ok(());
        }
        self.items.set(0);
        self.host.poll()
    }
}
