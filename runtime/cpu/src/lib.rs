//! The CPU backend. It knows no gradients, no Python and no other device.

pub mod code;
mod emit;
mod expand;
mod flow;
mod fork;
mod interpret;
pub mod library;
mod math;
mod memory_limit;
pub mod pool;
#[cfg(test)]
mod testing;
pub mod watch;
mod workers;
