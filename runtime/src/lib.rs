//! Runs Programs: devices, the state that dispatch depends on, the caches, and their counters.
//!
//! This crate knows no Python and no Jupyter. What it needs of the program around it, it asks of
//! an [`Embedder`].
//!
//! ```
//! use ferrax_runtime::ir::primitives::TANH;
//! use ferrax_runtime::{from_ndarray, jit, to_ndarray};
//! use ndarray::array;
//!
//! let f = jit(|cx, x| Ok(vec![cx.mul(&x[0], &cx.apply(&TANH, &[&x[0]])?)?]));
//! let y = f.call(&[from_ndarray(array![0.0f32, 20.0].view())?])?;
//! assert_eq!(to_ndarray::<f32>(&y[0])?, array![0.0, 20.0].into_dyn());
//! # Ok::<(), ferrax_runtime::ir::Error>(())
//! ```

mod bounds;
mod compiled;
mod deep;
mod destination;
mod device;
mod each;
mod eager;
mod embedder;
mod interop;
mod jit;
pub mod options;
mod placement;
pub mod probe;
mod promote;
pub mod refs;
mod services;
pub mod state;
mod stats;
mod transfer;

pub use bounds::{check_narrowing, first_outside};
pub use compiled::Compiled;
pub use device::{Mirrors, backend, default_device, gpu, synchronize, uses_gpus};
pub use eager::{EAGER, dense};
pub use embedder::{Embedder, Finally, set_embedder, unlocked};
pub use ferrax_cpu as cpu;
pub use ferrax_cuda as cuda;
pub use ferrax_ir as ir;
pub use ferrax_ops as ops;
pub use interop::{ArrayElement, from_ndarray, to_ndarray};
pub use jit::{Jitted, SIGNATURES, jit};
pub use placement::{Destinations, place_new};
pub use promote::{Argument, Promotion, promote_arguments, result_type};
pub use services::Runtime;
pub use stats::{Counter, Phase, Stats, stats};
pub use transfer::{HostView, duplicate, to_device, to_host, upload};
