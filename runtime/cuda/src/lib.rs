//! The CUDA backend. It knows no gradients, no Python and no other device.
//!
//! NVIDIA's driver, NVRTC and cuBLAS are loaded when a GPU is first asked for, so nothing here needs
//! them to build, and a machine without them gets an error that says what is missing.
//!
//! ```
//! use ferrax_cuda::Gpu;
//! use ferrax_ir::backend::Backend;
//!
//! match Gpu::open(0, || Ok(())) {
//!     Ok(gpu) => assert!(!gpu.allocate(64)?.address().is_null()),
//!     Err(missing) => assert!(missing.to_string().contains("cuda:0 is not available")),
//! }
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod blas;
mod disk;
mod driver;
mod exchange;
mod execute;
mod gpu;
mod graphs;
mod libraries;
mod memory;
mod modules;
mod nvrtc;
mod queue;
mod routine;
mod source;
mod survey;
mod target;

pub use exchange::{StreamLoan, index_of_address};
pub use execute::{TensorFloats, takes_from_host};
pub use gpu::{Gpu, Poll};
pub use libraries::set_package_folders;
pub use memory::Usage;
pub use survey::{GpuCard, Survey, find_blas, survey};
