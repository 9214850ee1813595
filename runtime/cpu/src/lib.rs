//! The CPU backend. It knows no gradients, no Python and no other device.
//!
//! ```
//! use ferrax_ir::backend::{Backend, Input, Session};
//! use ferrax_ir::{Cx, DType, Label, Number, Result, Shape, Type, Value, trace};
//!
//! struct Undisturbed;
//!
//! impl Session for Undisturbed {
//!     fn poll(&self) -> Result<()> {
//!         Ok(())
//!     }
//!
//!     fn call(&self, _: usize, operands: Vec<Value>) -> Result<Vec<Value>> {
//!         Ok(operands)
//!     }
//! }
//!
//! let ty = Type::new(DType::F32, Shape::SCALAR);
//! let three = Value::from_bytes(ty.clone(), &3f32.to_le_bytes())?;
//! let square = |cx: &Cx, x: Vec<_>| Ok(vec![cx.mul(&x[0], &x[0])?]);
//! let traced = trace(&Cx::detached(), Label::internal(), &[ty], square)?;
//! let executable = ferrax_cpu::backend().compile(&traced.program, &[None])?;
//! let results = executable.run(&mut [Input::Borrowed(&three)], &Undisturbed)?;
//! assert_eq!(results[0].item(), Some(Number::Float(9.0)));
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod addresses;
mod affinity;
mod callout;
mod code;
mod emit;
mod execute;
mod expand;
mod flow;
mod fork;
mod interpret;
mod library;
mod math;
pub mod memory_limit;
mod pool;
mod prefetch;
mod share;
mod streaming;
mod target;
#[cfg(test)]
mod testing;
mod watch;
mod workers;

pub use code::KernelEngine;
pub use execute::{Cpu, backend};
pub use library::{MatrixBlock, ProductFloat};
pub use pool::{release_resting, resting_bytes};
pub use share::{SharedTask, share};
pub use target::TARGET;
pub use workers::count as thread_count;
