//! The CPU backend. It knows no gradients, no Python and no other device.

mod fork;
pub mod library;
mod memory_limit;
pub mod pool;
#[cfg(test)]
mod testing;
pub mod watch;
mod workers;
