//! The CPU backend. It knows no gradients, no Python and no other device.

mod code;
mod emit;
mod execute;
mod expand;
mod flow;
mod fork;
mod interpret;
mod library;
mod math;
mod memory_limit;
mod pool;
mod streaming;
#[cfg(test)]
mod testing;
mod watch;
mod workers;

pub use code::Engine;
pub use execute::{Cpu, backend};
